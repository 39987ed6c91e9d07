//! The form of the layer whose calls wait for quota in the response future.

use std::sync::Arc;
use std::time::Duration;

use super::deferred::{Admit, Decision, DeferredBackend, MaybeReady};
use super::hooks::{Hooks, NoHooks};
use super::protocol::Auto;
use super::{LocalBackend, SlidingWindowLayer};
use crate::admission::Call;
use crate::coordinator::admit_or_reserve;
use crate::limiter::Limiter;
use crate::time::{Nanos, nanos};

/// A layer whose calls may wait for quota, made by [`wait_up_to`](SlidingWindowLayer::wait_up_to) or
/// [`prioritize`](SlidingWindowLayer::prioritize).
///
/// The service that it wraps must be `Clone`, since a waiting call takes it along.
pub type WaitingLayer<H = NoHooks, P = Auto> = SlidingWindowLayer<H, P, WaitingLimiter>;

/// The backend of a [`WaitingLayer`]: a limiter, and how long calls may wait for it.
#[derive(Clone, Debug)]
pub struct WaitingLimiter {
    pub(crate) limiter: Limiter,
    pub(crate) timeouts: WaitTimeouts,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct WaitTimeouts {
    ordinary: Nanos,
    priority: Nanos,
}

impl Default for WaitTimeouts {
    fn default() -> Self {
        Self { ordinary: 0, priority: 500_000_000 }
    }
}

impl WaitTimeouts {
    #[inline]
    pub(crate) fn max_wait(self, call: &Call) -> Nanos {
        if call.priority { self.priority.max(self.ordinary) } else { self.ordinary }
    }
}

impl From<Limiter> for WaitingLimiter {
    fn from(limiter: Limiter) -> Self {
        Self { limiter, timeouts: WaitTimeouts::default() }
    }
}

impl LocalBackend for WaitingLimiter {
    fn limiter(&self) -> &Limiter {
        &self.limiter
    }
}

impl DeferredBackend for WaitingLimiter {}

impl<Req> Admit<Req> for WaitingLimiter {
    #[inline(always)]
    fn admit(&self, request: Req, call: Call, needs_quotas: bool) -> (Req, MaybeReady) {
        let (max_wait, mut reservation) = (self.timeouts.max_wait(&call), None);
        let decision = match admit_or_reserve(&self.limiter, call, max_wait, Some(&mut reservation))
        {
            Some(result) => MaybeReady::Ready(Decision::new(
                result,
                needs_quotas.then(|| self.limiter.quotas(call)),
                None,
            )),
            None => MaybeReady::from_reservation(
                reservation.expect("an undecided call has a reservation"),
                needs_quotas,
            ),
        };
        (request, decision)
    }
}

/// Waiting.
impl<H, P, D: Into<WaitingLimiter> + LocalBackend> SlidingWindowLayer<H, P, D> {
    /// Lets a call that would fit within `max_wait` wait its turn. Any other is refused at once.
    ///
    /// The inner service sees the call only when it goes, and the wait is not part of its response
    /// time. A waiter that is dropped gives its place back. The queue is bounded by
    /// [`Rule::max_waiters`](crate::Rule::max_waiters). Waiting needs a tokio runtime with timers,
    /// except on a [`ManualClock`](crate::ManualClock).
    ///
    /// ```
    /// use std::time::Duration;
    /// use tower_sliding_window::{Rule, SlidingWindowLayer};
    ///
    /// let layer = SlidingWindowLayer::new(Rule::per_second(100)).wait_up_to(Duration::from_millis(500));
    /// # let _: axum::Router = axum::Router::new().layer(layer);
    /// ```
    pub fn wait_up_to(self, max_wait: Duration) -> WaitingLayer<H, P> {
        let mut layer = self.into_waiting();
        layer.backend.timeouts.ordinary = nanos(max_wait);
        layer
    }

    /// Lets the requests that the closure picks borrow from coming buckets: they wait for them, up
    /// to 500 ms, while ordinary calls are refused. One that does counts as `pass` and as
    /// [`occupied_pass`](crate::Snapshot::occupied_pass). Each call of this method adds to those
    /// requests.
    ///
    /// ```
    /// use std::time::Duration;
    /// use axum::extract::Request;
    /// use tower_sliding_window::{Rule, SlidingWindowLayer};
    ///
    /// let layer = SlidingWindowLayer::new(Rule::per_second(100))
    ///     .prioritize(|request: &Request| request.uri().path() == "/checkout")
    ///     .priority_wait(Duration::from_secs(1));
    /// # let _: axum::Router = axum::Router::new().layer(layer);
    /// ```
    pub fn prioritize<Req>(
        self,
        has_priority: impl Fn(&Req) -> bool + Send + Sync + 'static,
    ) -> WaitingLayer<Hooks<Req>, P>
    where
        H: Into<Hooks<Req>>,
    {
        self.hook(|hooks| hooks.priority.push(Arc::new(has_priority))).into_waiting()
    }

    fn into_waiting(self) -> WaitingLayer<H, P> {
        SlidingWindowLayer {
            backend: self.backend.into(),
            hooks: self.hooks,
            protocol: self.protocol,
        }
    }
}

impl<H, P> WaitingLayer<H, P> {
    /// Sets how long a priority call may wait, in place of 500 ms. It may always wait as long as an
    /// ordinary one.
    pub fn priority_wait(mut self, max_wait: Duration) -> Self {
        self.backend.timeouts.priority = nanos(max_wait);
        self
    }
}
