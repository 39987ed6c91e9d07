//! The form of the layer that waits in `poll_ready`.

use std::fmt;
use std::task::{Context, Poll, Waker, ready};
use std::time::Duration;

use tower_layer::Layer;
use tower_service::Service;

use super::future::ResponseFuture;
use super::hooks::NoHooks;
use super::protocol::{Auto, Protocol};
use super::service::dispatch;
use super::{SlidingWindow, SlidingWindowLayer};
use crate::admission::{Backend, Call, Reservation};
use crate::coordinator::finish_reservation;
use crate::limiter::{Limiter, LocalReservation};
use crate::stats::Stats;
use crate::time::{Nanos, nanos};

/// A [`SlidingWindowLayer`] that is not ready while the window is full, made by
/// [`backpressure`](SlidingWindowLayer::backpressure).
#[derive(Clone, Debug)]
#[must_use]
pub struct BackpressureLayer<P = Auto> {
    layer: SlidingWindowLayer<NoHooks, P>,
    max_wait: Nanos,
}

/// Only [`NoHooks`]. A bound, so that the compiler can give the reason. Not exported.
#[diagnostic::on_unimplemented(
    message = "`backpressure` waits in `poll_ready`, which has no request for the layer's closures to read",
    note = "use `wait_up_to` in its place, or leave out `key_by`, `cost_by`, `tier_by` and `exempt`"
)]
pub trait ReadsNoRequest {}

impl ReadsNoRequest for NoHooks {}

impl<H, P> SlidingWindowLayer<H, P> {
    /// Makes `poll_ready` wait while the window is full, for a client of a metered API. It comes
    /// last, and not after `key_by` or `cost_by`: `poll_ready` has no request to read.
    ///
    /// Clones are served in the order in which they asked. `Ready` reserves quota, so the next call
    /// goes through, and a service that is dropped gives it back. If the queue is full, the
    /// [wait](BackpressureLayer::wait_up_to) would be too long, or a cap or breaker says no,
    /// `poll_ready` is `Ready` and the next call is rejected, unless the cause has ended by then.
    /// Waiting needs a tokio runtime with timers, except on a [`ManualClock`](crate::ManualClock).
    ///
    /// ```
    /// use std::convert::Infallible;
    /// use tower::{Layer, Service, ServiceExt, service_fn};
    /// use tower_sliding_window::{Rule, SlidingWindowLayer};
    ///
    /// # #[tokio::main] async fn main() -> Result<(), tower::BoxError> {
    /// let api = service_fn(|page: u32| async move { Ok::<_, Infallible>(page) });
    /// let mut api = SlidingWindowLayer::new("2/10ms".parse::<Rule>()?).backpressure().layer(api);
    /// for page in 0..5 {
    ///     api.ready().await?.call(page).await?;
    /// }
    /// # Ok(()) }
    /// ```
    ///
    /// ```compile_fail,E0277
    /// use tower_sliding_window::{Rule, SlidingWindowLayer};
    ///
    /// SlidingWindowLayer::new(Rule::per_second(1)).key_by(|id: &u32| Some(*id)).backpressure();
    /// ```
    pub fn backpressure(self) -> BackpressureLayer<P>
    where
        H: ReadsNoRequest,
    {
        let layer = SlidingWindowLayer::from_parts(self.backend, self.protocol);
        BackpressureLayer { layer, max_wait: Nanos::MAX - 1 }
    }
}

impl<P> BackpressureLayer<P> {
    /// Refuses a call that would wait longer than this. By default there is no such limit.
    pub fn wait_up_to(self, max_wait: Duration) -> Self {
        Self { max_wait: nanos(max_wait), ..self }
    }

    /// A handle on the statistics.
    pub fn stats(&self) -> Stats {
        self.layer.stats()
    }

    /// The limiter behind the layer.
    pub fn limiter(&self) -> &Limiter {
        self.layer.limiter()
    }
}

impl<S, P: Clone> Layer<S> for BackpressureLayer<P> {
    type Service = Backpressure<S, P>;

    fn layer(&self, inner: S) -> Self::Service {
        Backpressure {
            limited: self.layer.layer(inner),
            max_wait: self.max_wait,
            reservation: None,
        }
    }
}

/// A service behind a [`BackpressureLayer`]. Clones share the limit, and not a reservation.
pub struct Backpressure<S, P = Auto> {
    limited: SlidingWindow<S, NoHooks, P>,
    max_wait: Nanos,
    reservation: Option<LocalReservation>,
}

impl<S, P, Req> Service<Req> for Backpressure<S, P>
where
    S: Service<Req>,
    P: Protocol<Req, S::Response, S::Error>,
{
    type Response = P::Response;
    type Error = P::Error;
    type Future = <SlidingWindow<S, NoHooks, P> as Service<Req>>::Future;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), P::Error>> {
        // A rejection reserves nothing, and its cause may have ended since the last poll.
        self.take_rejection();
        self.poll_reservation(cx, self.max_wait).map_err(P::inner_error)
    }

    fn call(&mut self, request: Req) -> Self::Future {
        if let Err(error) = self.refresh_rejection() {
            return ResponseFuture::refused(Err(P::inner_error(error)));
        }
        let SlidingWindow { inner, layer } = &mut self.limited;
        let status = self.reservation.as_ref().map_or(Poll::Pending, Reservation::status);
        let result = match (&mut self.reservation, status) {
            (Some(reservation), Poll::Ready(status)) => {
                Some(finish_reservation(reservation, status))
            }
            _ => None,
        };
        self.reservation = None;
        // A caller that did not wait for readiness is decided like any other.
        let result = result.unwrap_or_else(|| layer.backend.try_acquire());
        dispatch(inner, &layer.protocol, request, result, || layer.backend.quotas(Call::new()))
    }
}

impl<S, P> Backpressure<S, P> {
    fn take_rejection(&mut self) -> Option<LocalReservation> {
        self.reservation.take_if(|reservation| matches!(reservation.status(), Poll::Ready(Err(_))))
    }

    /// Ready once the next call is rejected, or has quota and a ready inner service.
    fn poll_reservation<Req>(
        &mut self,
        cx: &mut Context<'_>,
        max_wait: Nanos,
    ) -> Poll<Result<(), S::Error>>
    where
        S: Service<Req>,
    {
        let limiter = &self.limited.layer.backend;
        let reservation =
            self.reservation.get_or_insert_with(|| limiter.reserve(Call::new(), max_wait, false));
        if ready!(reservation.poll(cx)).is_err() {
            return Poll::Ready(Ok(()));
        }
        // A dead service will never make its call, and must not sit on quota.
        self.limited.inner.poll_ready(cx).map_err(|error| (self.reservation = None, error).1)
    }

    /// Decides again, without waiting, a call that `poll_ready` rejected. The earlier rejection
    /// remains only if the inner service is not ready, since it must not be called then.
    fn refresh_rejection<Req>(&mut self) -> Result<(), S::Error>
    where
        S: Service<Req>,
    {
        let Some(earlier) = self.take_rejection() else {
            return Ok(());
        };
        // `self.max_wait` comes first, so that a full queue is still reported as the reason.
        for max_wait in [self.max_wait, 0] {
            match self.poll_reservation(&mut Context::from_waker(Waker::noop()), max_wait) {
                Poll::Ready(result) => return result,
                Poll::Pending => self.reservation = None,
            }
        }
        self.reservation = Some(earlier);
        Ok(())
    }
}

impl<S: Clone, P: Clone> Clone for Backpressure<S, P> {
    fn clone(&self) -> Self {
        Self { limited: self.limited.clone(), max_wait: self.max_wait, reservation: None }
    }
}

impl<S: fmt::Debug, P: fmt::Debug> fmt::Debug for Backpressure<S, P> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Backpressure").field(&self.limited).finish()
    }
}

#[cfg(feature = "tonic")]
impl<S: tonic::server::NamedService, P> tonic::server::NamedService for Backpressure<S, P> {
    const NAME: &'static str = S::NAME;
}
