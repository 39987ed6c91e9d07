//! A response body that plays a script, and a reader that takes one frame at a time.

use std::collections::VecDeque;
use std::io;
use std::pin::Pin;
use std::task::{Context, Poll};

use bytes::Bytes;
use futures_util::FutureExt;
use http::{HeaderMap, HeaderValue};
use http_body::{Body, Frame, SizeHint};
use http_body_util::BodyExt;

use super::planned_panic;

#[derive(Clone, Copy, Debug)]
pub(crate) enum Step {
    Data(&'static str),
    /// Trailers that say nothing of gRPC.
    Trailers,
    /// Trailers with this `grpc-status`.
    GrpcStatus(u32),
    Error,
    Panic,
    /// Pending for ever.
    Stall,
}

/// Unless told otherwise it gives no hint of its size or its end, like a stream.
#[derive(Clone, Debug, Default)]
pub(crate) struct Script {
    steps: VecDeque<Step>,
    announces_end: bool,
    size: Option<u64>,
}

impl Script {
    pub(crate) fn new(steps: impl IntoIterator<Item = Step>) -> Self {
        Self { steps: steps.into_iter().collect(), ..Self::default() }
    }

    /// Makes `is_end_stream` true once no step is left.
    pub(crate) fn announcing_its_end(self) -> Self {
        Self { announces_end: true, ..self }
    }

    /// Gives an exact size hint, which counts down.
    pub(crate) fn sized(self, size: u64) -> Self {
        Self { size: Some(size), ..self }
    }
}

impl Body for Script {
    type Data = Bytes;
    type Error = io::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        _: &mut Context<'_>,
    ) -> Poll<Option<io::Result<Frame<Bytes>>>> {
        let Some(step) = self.steps.pop_front() else { return Poll::Ready(None) };
        Poll::Ready(Some(match step {
            Step::Data(text) => {
                self.size = self.size.map(|size| size.saturating_sub(text.len() as u64));
                Ok(Frame::data(text.into()))
            }
            Step::Trailers => Ok(trailers("x-checksum", 7)),
            Step::GrpcStatus(code) => Ok(trailers("grpc-status", code)),
            Step::Error => Err(io::Error::other("the stream broke")),
            Step::Panic => planned_panic(),
            Step::Stall => {
                self.steps.push_front(step);
                return Poll::Pending;
            }
        }))
    }

    fn is_end_stream(&self) -> bool {
        self.announces_end && self.steps.is_empty()
    }

    fn size_hint(&self) -> SizeHint {
        self.size.map(SizeHint::with_exact).unwrap_or_default()
    }
}

fn trailers(name: &'static str, value: u32) -> Frame<Bytes> {
    let mut trailers = HeaderMap::new();
    trailers.insert(name, HeaderValue::from(value));
    Frame::trailers(trailers)
}

/// What one poll of a body gave.
#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Polled {
    Data(Bytes),
    Trailers,
    Error,
    End,
    Pending,
}

pub(crate) fn poll_once(body: &mut (impl Body<Data = Bytes> + Unpin)) -> Polled {
    match body.frame().now_or_never() {
        Some(Some(Ok(frame))) => frame.into_data().map_or(Polled::Trailers, Polled::Data),
        Some(Some(Err(_))) => Polled::Error,
        Some(None) => Polled::End,
        None => Polled::Pending,
    }
}

/// Polls until the body stops giving frames.
pub(crate) fn drain(body: &mut (impl Body<Data = Bytes> + Unpin)) {
    while let Polled::Data(_) | Polled::Trailers = poll_once(body) {}
}
