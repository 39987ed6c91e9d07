use std::fmt;

use super::protocol::{Auto, Judge, Protocol};
use super::quotas::Quotas;
use crate::admission::{Permit, Rejected};
use crate::outcome::Outcome;
use crate::sync::LocalArc;

type Classify<Res, Err> = dyn Fn(&Result<Res, Err>) -> Option<Outcome> + Send + Sync;

/// Refuses as `P` does, and asks a closure for each outcome first.
/// See [`classify`](crate::SlidingWindowLayer::classify).
pub struct Classified<Res, Err, P = Auto> {
    classify: LocalArc<Box<Classify<Res, Err>>>,
    inner: P,
}

impl<Res, Err, P> Classified<Res, Err, P> {
    pub(super) fn new(classify: Box<Classify<Res, Err>>, inner: P) -> Self {
        Self { classify: LocalArc::new(classify), inner }
    }

    #[inline]
    fn around<Q>(&self, inner: Q) -> Classified<Res, Err, Q> {
        Classified { classify: self.classify.clone(), inner }
    }
}

impl<Req, Res, Err, P> Protocol<Req, Res, Err> for Classified<Res, Err, P>
where
    P: Protocol<Req, Res, Err>,
{
    type Response = P::Response;
    type Error = P::Error;
    type Judge = Classified<Res, Err, P::Judge>;

    fn reports_quotas(&self) -> bool {
        self.inner.reports_quotas()
    }

    #[inline(always)]
    fn is_preflight(request: &Req) -> bool {
        P::is_preflight(request)
    }

    fn inner_error(error: Err) -> P::Error {
        P::inner_error(error)
    }

    fn refuse(
        &self,
        request: Req,
        rejected: Rejected,
        quotas: impl Quotas,
    ) -> Result<P::Response, P::Error> {
        self.inner.refuse(request, rejected, quotas)
    }

    #[inline(always)]
    fn needs_handle(request: &Req) -> bool {
        P::needs_handle(request)
    }

    fn attach_handle(request: &mut Req, permit: Permit) -> Permit {
        P::attach_handle(request, permit)
    }

    #[inline]
    fn judge(&self, request: &Req, quotas: impl Quotas) -> Self::Judge {
        self.around(self.inner.judge(request, quotas))
    }
}

impl<Res, Err, J: Judge<Result<Res, Err>>> Judge<Result<Res, Err>> for Classified<Res, Err, J> {
    type Output = J::Output;

    #[inline]
    fn end(self, result: Result<Res, Err>, permit: Permit, outcome: Option<Outcome>) -> J::Output {
        let outcome = outcome.or_else(|| (self.classify)(&result));
        self.inner.end(result, permit, outcome)
    }
}

impl<Res, Err, P: Clone> Clone for Classified<Res, Err, P> {
    fn clone(&self) -> Self {
        self.around(self.inner.clone())
    }
}

impl<Res, Err, P: fmt::Debug> fmt::Debug for Classified<Res, Err, P> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Classified").field(&self.inner).finish()
    }
}
