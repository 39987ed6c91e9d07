use std::task::{Context, Poll};

use tower_service::Service;

use super::SlidingWindowLayer;
use super::future::ResponseFuture;
use super::hooks::{ExtractCall, NoHooks};
use super::protocol::{Auto, Protocol};
use super::quotas::Quotas;
use crate::admission::{Call, Permit, Rejected};
use crate::limiter::Limiter;

/// A service behind a [`SlidingWindowLayer`]. Clones share the limit.
///
/// It decides in `call`, and passes `poll_ready` through, so polling spends no quota.
///
/// If the compiler says that it is not a `Service`, the request may be of a type that the layer
/// cannot tell how to refuse: see [`PlainRequest`](crate::PlainRequest). A layer that waits, is
/// shared or is a registry's also needs an inner service that is `Clone`.
#[derive(Clone, Debug)]
#[rustfmt::skip] // For `.ready()` the compiler prints no diagnostic note, but quotes the next line.
pub struct SlidingWindow<S, H = NoHooks, P = Auto, D = Limiter> { // Not HTTP? Try `.reject_with_error()`.
    pub(super) inner: S,
    pub(super) layer: SlidingWindowLayer<H, P, D>,
}

impl<S, H, P, D> SlidingWindow<S, H, P, D> {
    /// The inner service.
    pub fn get_ref(&self) -> &S {
        &self.inner
    }

    /// The inner service, mutably.
    pub fn get_mut(&mut self) -> &mut S {
        &mut self.inner
    }

    /// Takes the inner service out.
    pub fn into_inner(self) -> S {
        self.inner
    }
}

// One impl for every backend. With several, the compiler would not say which bound a user missed.
impl<S, H, P, D, Req> Service<Req> for SlidingWindow<S, H, P, D>
where
    S: Service<Req>,
    H: ExtractCall<Req>,
    P: Protocol<Req, S::Response, S::Error>,
    D: Dispatch<S, P, Req, Output = Result<P::Response, P::Error>>,
{
    type Response = P::Response;
    type Error = P::Error;
    type Future = D::Future;

    #[inline]
    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), P::Error>> {
        self.inner.poll_ready(cx).map_err(P::inner_error)
    }

    #[inline]
    fn call(&mut self, request: Req) -> Self::Future {
        let SlidingWindowLayer { backend, hooks, protocol } = &self.layer;
        let call = hooks.extract_call(&request).mark_preflight(P::is_preflight(&request));
        backend.dispatch(&mut self.inner, protocol, request, call)
    }
}

/// How a backend takes a request to the inner service, at once or later. Not exported.
pub trait Dispatch<S, P, Req> {
    type Output;
    type Future: Future<Output = Self::Output>;

    fn dispatch(&self, inner: &mut S, protocol: &P, request: Req, call: Call) -> Self::Future;
}

impl<S: Service<Req>, P: Protocol<Req, S::Response, S::Error>, Req> Dispatch<S, P, Req>
    for Limiter
{
    type Output = Result<P::Response, P::Error>;
    type Future = ResponseFuture<S::Future, P::Judge, Self::Output>;

    #[inline(always)]
    fn dispatch(&self, inner: &mut S, protocol: &P, request: Req, call: Call) -> Self::Future {
        let result = self.try_acquire_with(call);
        dispatch(inner, protocol, request, result, move || self.quotas(call))
    }
}

/// Hands a request to the inner service, or answers it with a refusal.
#[inline(always)]
#[expect(clippy::type_complexity, reason = "it is the service's own future")]
pub(super) fn dispatch<S: Service<Req>, P: Protocol<Req, S::Response, S::Error>, Req>(
    inner: &mut S,
    protocol: &P,
    request: Req,
    result: Result<Permit, Rejected>,
    quotas: impl Quotas,
) -> ResponseFuture<S::Future, P::Judge, Result<P::Response, P::Error>> {
    match result {
        Ok(permit) => {
            let judge = protocol.judge(&request, quotas);
            // Only the rare branch has a mutable request, since that makes the compiler copy it.
            if P::needs_handle(&request) {
                std::hint::cold_path();
                let mut request = request;
                let permit = P::attach_handle(&mut request, permit);
                return ResponseFuture::admitted(inner.call(request), permit, judge);
            }
            ResponseFuture::admitted(inner.call(request), permit, judge)
        }
        Err(rejected) => ResponseFuture::refused(protocol.refuse(request, rejected, quotas)),
    }
}

#[cfg(feature = "tonic")]
impl<S: tonic::server::NamedService, H, P, D> tonic::server::NamedService
    for SlidingWindow<S, H, P, D>
{
    const NAME: &'static str = S::NAME;
}
