use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::{Buf, Bytes};
use http::HeaderMap;
use http_body::{Body, Frame, SizeHint};
use pin_project_lite::pin_project;

use super::grpc::Outcomes;
use crate::admission::Permit;
use crate::outcome::Outcome;

pin_project! {
    /// The body of a limited HTTP service's response: a refusal's text, or the inner service's
    /// body, which keeps its call in flight until it ends or is dropped.
    pub struct ResponseBody<B> {
        #[pin]
        kind: Kind<B>,
    }
}

pin_project! {
    #[project = KindProjection]
    enum Kind<B> {
        Inner { #[pin] body: B, call: Option<OpenCall> },
        Refusal { text: Bytes },
    }
}

/// A call whose response has started and not ended.
pub(super) struct OpenCall {
    pub(super) permit: Permit,
    /// Bytes still to come by the Content-Length, at which hyper stops polling.
    pub(super) declared: Option<u64>,
    /// The outcome if the body ends without a gRPC status.
    pub(super) at_end: Outcome,
    pub(super) grpc: Outcomes,
}

impl OpenCall {
    fn at_trailers(&self, trailers: &HeaderMap) -> Outcome {
        self.grpc.stated_in(trailers).unwrap_or(self.at_end)
    }

    /// True once the declared length has gone by.
    fn count_down(&mut self, data: &impl Buf) -> bool {
        self.declared = self.declared.map(|left| left.saturating_sub(data.remaining() as u64));
        self.declared == Some(0)
    }
}

impl<B> ResponseBody<B> {
    #[inline]
    pub(super) fn inner(body: B, call: Option<OpenCall>) -> Self {
        Self { kind: Kind::Inner { body, call } }
    }

    #[inline]
    pub(super) fn refusal(text: Bytes) -> Self {
        Self { kind: Kind::Refusal { text } }
    }
}

impl<B: Body<Data: From<Bytes>>> Body for ResponseBody<B> {
    type Data = B::Data;
    type Error = B::Error;

    #[inline]
    fn poll_frame(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<B::Data>, B::Error>>> {
        let (mut body, open_call) = match self.project().kind.project() {
            KindProjection::Inner { body, call } => (body, call),
            KindProjection::Refusal { text } => {
                let text = Some(std::mem::take(text)).filter(|text| !text.is_empty());
                return Poll::Ready(text.map(|text| Ok(Frame::data(text.into()))));
            }
        };
        let Some(call) = open_call else { return body.poll_frame(cx) };

        let polled = ready!(call.permit.guard(|| body.as_mut().poll_frame(cx)));
        // Servers often stop polling before `None`, so the last frame has to be recognised.
        let ended = match &polled {
            Some(Ok(frame)) => match frame.data_ref() {
                Some(data) => {
                    (body.is_end_stream() || call.count_down(data)).then_some(call.at_end)
                }
                None => frame.trailers_ref().map(|trailers| call.at_trailers(trailers)),
            },
            Some(Err(_)) => Some(Outcome::Exception),
            None => Some(call.at_end),
        };
        if let Some(outcome) = ended {
            call.permit.end(outcome);
            *open_call = None;
        }
        Poll::Ready(polled)
    }

    #[inline]
    fn is_end_stream(&self) -> bool {
        match &self.kind {
            Kind::Inner { body, .. } => body.is_end_stream(),
            Kind::Refusal { text } => text.is_empty(),
        }
    }

    #[inline]
    fn size_hint(&self) -> SizeHint {
        match &self.kind {
            Kind::Inner { body, .. } => body.size_hint(),
            Kind::Refusal { text } => SizeHint::with_exact(text.len() as u64),
        }
    }
}

/// An empty body.
impl<B> Default for ResponseBody<B> {
    fn default() -> Self {
        Self::refusal(Bytes::new())
    }
}

impl<B> fmt::Debug for ResponseBody<B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ResponseBody").finish_non_exhaustive()
    }
}
