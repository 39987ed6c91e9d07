use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll};

use pin_project_lite::pin_project;

use super::protocol::Judge;
use crate::admission::Permit;

pin_project! {
    /// The response future of a [`SlidingWindow`](crate::SlidingWindow).
    #[must_use = "futures do nothing unless polled"]
    pub struct ResponseFuture<F, J, Out> {
        #[pin]
        state: State<F, J, Out>,
    }
}

pin_project! {
    #[project = StateProjection]
    enum State<F, J, Out> {
        Admitted { #[pin] future: F, call: Option<(Permit, J)> },
        Refused { refusal: Option<Out> },
    }
}

impl<F, J, Out> ResponseFuture<F, J, Out> {
    #[inline]
    pub(super) fn admitted(future: F, permit: Permit, judge: J) -> Self {
        Self { state: State::Admitted { future, call: Some((permit, judge)) } }
    }

    #[inline]
    pub(super) fn refused(refusal: Out) -> Self {
        Self { state: State::Refused { refusal: Some(refusal) } }
    }
}

impl<F: Future, J: Judge<F::Output, Output = Out>, Out> Future for ResponseFuture<F, J, Out> {
    type Output = Out;

    #[inline(always)]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Out> {
        const FINISHED: &str = "a response future was polled after it finished";
        match self.project().state.project() {
            StateProjection::Admitted { future, call } => {
                // Taken out first, so that a panic in the service drops the permit and is counted.
                let (permit, judge) = call.take().expect(FINISHED);
                match future.poll(cx) {
                    Poll::Ready(result) => Poll::Ready(judge.end(result, permit, None)),
                    Poll::Pending => {
                        *call = Some((permit, judge));
                        Poll::Pending
                    }
                }
            }
            StateProjection::Refused { refusal } => Poll::Ready(refusal.take().expect(FINISHED)),
        }
    }
}

impl<F, J, Out> fmt::Debug for ResponseFuture<F, J, Out> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ResponseFuture").finish_non_exhaustive()
    }
}
