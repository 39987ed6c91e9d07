//! The form of the layer whose decision may take time, which its response future then waits for.

use std::fmt;
use std::future::poll_fn;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use pin_project_lite::pin_project;
use tower_service::Service;

use super::future::ResponseFuture;
use super::protocol::{Judge, Protocol};
use super::quotas::{QuotaHeaders, Quotas};
use super::service::{Dispatch, dispatch};
use crate::admission::{Call, Permit, Quota, Rejected, Reservation};
use crate::coordinator::PendingAdmission;
use crate::limiter::Limiter;

/// A backend that may decide later. Not exported, and never [`Limiter`].
pub trait DeferredBackend {}

pub trait Admit<Req> {
    /// Returns the request, so that a backend may take it apart to read it.
    fn admit(&self, request: Req, call: Call, needs_quotas: bool) -> (Req, MaybeReady);
}

pub enum MaybeReady {
    Ready(Decision),
    Pending(Pin<Box<dyn Future<Output = Decision> + Send>>),
}

impl MaybeReady {
    #[inline]
    pub(crate) fn from_reservation<R>(reservation: R, needs_quotas: bool) -> Self
    where
        R: Reservation + AsRef<Limiter> + 'static,
    {
        let mut pending = PendingAdmission::new(reservation);
        let mut poll = move |cx: Option<&mut Context<'_>>| {
            let result = ready!(pending.poll(cx));
            let quotas = needs_quotas.then(|| pending.reservation.take_quotas());
            Poll::Ready(Decision::new(result, quotas, None))
        };
        match poll(None) {
            Poll::Ready(decision) => Self::Ready(decision),
            Poll::Pending => Self::Pending(Box::pin(poll_fn(move |cx| poll(Some(cx))))),
        }
    }
}

impl fmt::Debug for MaybeReady {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if matches!(self, Self::Ready(_)) { "Ready" } else { "Pending" })
    }
}

#[derive(Debug)]
pub struct Decision {
    result: Result<Permit, Rejected>,
    quotas: QuotaSnapshot,
}

impl Decision {
    /// `quotas` is `None` unless they are needed. `style` applies if the layer sets none.
    #[inline(always)]
    pub(crate) fn new(
        result: Result<Permit, Rejected>,
        quotas: Option<Vec<Quota>>,
        style: Option<QuotaHeaders>,
    ) -> Self {
        Self { result, quotas: QuotaSnapshot(quotas, style) }
    }
}

#[derive(Debug)]
struct QuotaSnapshot(Option<Vec<Quota>>, Option<QuotaHeaders>);

impl Quotas for QuotaSnapshot {
    fn style(&self) -> Option<QuotaHeaders> {
        self.1
    }

    fn get(self) -> Vec<Quota> {
        self.0.unwrap_or_default()
    }
}

impl<S, P, D, Req> Dispatch<S, P, Req> for D
where
    S: Service<Req> + Clone,
    P: Protocol<Req, S::Response, S::Error> + Clone,
    D: DeferredBackend + Admit<Req>,
{
    type Output = Result<P::Response, P::Error>;
    type Future = DeferredFuture<(S, P, Req), S::Future, P::Judge, Self::Output>;

    #[inline(always)]
    fn dispatch(&self, inner: &mut S, protocol: &P, request: Req, call: Call) -> Self::Future {
        match self.admit(request, call, protocol.reports_quotas()) {
            (request, MaybeReady::Ready(Decision { result, quotas })) => {
                let response = dispatch(inner, protocol, request, result, quotas);
                DeferredFuture { deferred: None, response: Some(response) }
            }
            (request, MaybeReady::Pending(decision)) => {
                // The call takes the service that was polled ready, and leaves a clone.
                let call = (std::mem::replace(inner, inner.clone()), protocol.clone(), request);
                DeferredFuture {
                    deferred: Some(Box::new(Deferred { decision, call })),
                    response: None,
                }
            }
        }
    }
}

/// A call that has not reached the inner service.
struct Deferred<C> {
    decision: Pin<Box<dyn Future<Output = Decision> + Send>>,
    call: C,
}

pin_project! {
    /// The response future of a layer that may wait for its decision.
    #[must_use = "futures do nothing unless polled"]
    pub struct DeferredFuture<C, F, J, Out> {
        deferred: Option<Box<Deferred<C>>>,
        #[pin]
        response: Option<ResponseFuture<F, J, Out>>,
    }
}

impl<S, P, Req, F, J, Res, Err> Future for DeferredFuture<(S, P, Req), F, J, Result<Res, Err>>
where
    S: Service<Req, Future = F>,
    P: Protocol<Req, S::Response, S::Error, Judge = J, Response = Res, Error = Err>,
    F: Future,
    J: Judge<F::Output, Output = Result<Res, Err>>,
{
    type Output = Result<Res, Err>;

    #[inline(always)]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let mut this = self.project();
        if let Some(deferred) = this.deferred {
            let Decision { result, quotas } = ready!(deferred.decision.as_mut().poll(cx));
            this.response.set(this.deferred.take().map(|deferred| {
                let (mut inner, protocol, request) = deferred.call;
                dispatch(&mut inner, &protocol, request, result, quotas)
            }));
        }
        this.response.as_pin_mut().expect("a call is deferred or dispatched").poll(cx)
    }
}

impl<C, F, J, Out> fmt::Debug for DeferredFuture<C, F, J, Out> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("DeferredFuture").finish_non_exhaustive()
    }
}
