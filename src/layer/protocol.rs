//! The seam between the layer, which decides, and the wire, which it knows nothing of.

use super::quotas::Quotas;
use crate::admission::{Permit, Rejected};
use crate::outcome::Outcome;

/// How a refusal is delivered and how a result is judged, for one type of service.
///
/// If the compiler says that this is not implemented for your request type, the layer cannot tell
/// how to refuse it. Call [`reject_with_error`](crate::SlidingWindowLayer::reject_with_error) or
/// [`fallback`](crate::SlidingWindowLayer::fallback) on the layer, or implement
/// [`PlainRequest`](crate::PlainRequest) for the type.
///
/// It is implemented by the types in [`protocol`](crate::protocol), and is not for other crates to
/// implement.
#[diagnostic::on_unimplemented(
    message = "the rate limiter cannot tell how to refuse a `{Req}`",
    note = "call `.reject_with_error()` or `.fallback(..)` on the layer, or implement `PlainRequest` for your own request type",
    note = "an `http::Request` needs an `http::Response` whose body is an `http_body::Body`"
)]
pub trait Protocol<Req, Res, Err> {
    /// The limited service's response.
    type Response;
    /// The limited service's error.
    type Error;
    #[doc(hidden)]
    type Judge: Judge<Result<Res, Err>, Output = Result<Self::Response, Self::Error>>;

    #[doc(hidden)]
    fn reports_quotas(&self) -> bool {
        false
    }
    #[doc(hidden)]
    #[inline(always)]
    fn is_preflight(_request: &Req) -> bool {
        false
    }
    #[doc(hidden)]
    fn inner_error(error: Err) -> Self::Error;
    #[doc(hidden)]
    fn refuse(
        &self,
        request: Req,
        rejected: Rejected,
        quotas: impl Quotas,
    ) -> Result<Self::Response, Self::Error>;
    #[doc(hidden)]
    #[inline(always)]
    fn needs_handle(_request: &Req) -> bool {
        false
    }
    /// Gives an admitted request a `CallHandle`, and returns the permit to use.
    #[doc(hidden)]
    fn attach_handle(_request: &mut Req, permit: Permit) -> Permit {
        permit
    }
    #[doc(hidden)]
    fn judge(&self, request: &Req, quotas: impl Quotas) -> Self::Judge;
}

/// Travels with an admitted call, and ends it. Not exported, which seals `Protocol`.
pub trait Judge<R> {
    type Output;

    /// `outcome` is the word of the user's classifier, which overrules this judge.
    fn end(self, result: R, permit: Permit, outcome: Option<Outcome>) -> Self::Output;
}

/// The default: the request's type chooses the refusal.
///
/// An [`http::Request`] is answered as by [`Http`](crate::protocol::Http), and a
/// [`PlainRequest`](crate::PlainRequest) fails as by [`AsError`](crate::protocol::AsError).
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Auto;
