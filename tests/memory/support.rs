//! Services and callers that allocate nothing themselves.

use std::convert::Infallible;
use std::fmt::Debug;
use std::future::{Ready, ready};
use std::pin::pin;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use bytes::Bytes;
use http::{Request, Response};
use http_body_util::Full;
use tower::Service;
use tower_sliding_window::{Call, Limiter, ManualClock, Rule};

pub(crate) const KIB: i64 = 1024;

/// Polls once, with no runtime.
pub(crate) fn now<F: Future>(future: F) -> F::Output {
    match pin!(future).poll(&mut Context::from_waker(Waker::noop())) {
        Poll::Ready(output) => output,
        Poll::Pending => panic!("the future should be ready"),
    }
}

pub(crate) fn echo(request: u64) -> Ready<Result<u64, Infallible>> {
    ready(Ok(request))
}

pub(crate) fn hello(_: Request<()>) -> Ready<Result<Response<Full<Bytes>>, Infallible>> {
    ready(Ok(Response::new(Full::new(Bytes::from_static(b"hello")))))
}

pub(crate) fn serve<Req, S: Service<Req, Error: Debug>>(
    service: &mut S,
    request: Req,
) -> S::Response {
    now(std::future::poll_fn(|cx| service.poll_ready(cx))).unwrap();
    now(service.call(request)).unwrap()
}

pub(crate) fn manual(rule: Rule) -> (Limiter, ManualClock) {
    let clock = ManualClock::new();
    (Limiter::with_clock(rule, clock.clone()), clock)
}

/// Fills the statistics of the last second and minute, which grow with traffic. It uses no quota.
pub(crate) fn fill_statistics(limiter: &Limiter, clock: &ManualClock) {
    for _ in 0..2_500 {
        clock.advance(Duration::from_millis(25));
        drop(limiter.try_acquire_with(Call::new().exempt()));
    }
}
