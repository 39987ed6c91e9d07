//! Refusals for services that do not speak HTTP.

use std::error::Error;
use std::fmt;

use super::protocol::{Auto, Judge, Protocol};
use super::quotas::Quotas;
use crate::admission::{Permit, Rejected};
use crate::outcome::Outcome;
use crate::sync::LocalArc;

pub(crate) type BoxError = Box<dyn Error + Send + Sync>;

/// Marks a request type that is not HTTP, so that the default layer refuses it with a boxed
/// [`Rejected`] error.
///
/// For a type from another crate, which you cannot mark, call
/// [`reject_with_error`](crate::SlidingWindowLayer::reject_with_error) on the layer instead.
///
/// ```
/// struct SendEmail { to: String }
///
/// impl tower_sliding_window::PlainRequest for SendEmail {}
/// ```
#[diagnostic::on_unimplemented(
    message = "the rate limiter cannot tell how to refuse a `{Self}`",
    note = "call `.reject_with_error()` or `.fallback(..)` on the layer, or write `impl PlainRequest for {Self} {{}}`"
)]
pub trait PlainRequest {}

macro_rules! plain_requests {
    ($($request:ty),*) => { $(impl PlainRequest for $request {})* };
}

plain_requests!((), bool, char, f32, f64, str, String, bytes::Bytes, bytes::BytesMut);
plain_requests!(u8, u16, u32, u64, u128, usize, i8, i16, i32, i64, i128, isize);
plain_requests!(std::net::IpAddr, std::net::SocketAddr, std::path::PathBuf, http::Uri);
impl<T> PlainRequest for [T] {}
impl<T, const N: usize> PlainRequest for [T; N] {}
impl<T> PlainRequest for Vec<T> {}
impl<T> PlainRequest for Option<T> {}
impl<A, B> PlainRequest for (A, B) {}
impl<A, B, C> PlainRequest for (A, B, C) {}
impl<T: PlainRequest + ?Sized> PlainRequest for &T {}
impl<T: PlainRequest + ?Sized> PlainRequest for Box<T> {}
impl<T: PlainRequest + ?Sized> PlainRequest for std::sync::Arc<T> {}

/// Refuses with a boxed [`Rejected`] error, and boxes the inner service's errors too.
/// See [`reject_with_error`](crate::SlidingWindowLayer::reject_with_error).
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct AsError;

macro_rules! refuse_with_error {
    ($protocol:ty, $($bound:tt)*) => {
        impl<Req: $($bound)*, Res, Err: Into<BoxError>> Protocol<Req, Res, Err> for $protocol {
            type Response = Res;
            type Error = BoxError;
            type Judge = BoxErrors<ByResult>;

            fn inner_error(error: Err) -> BoxError {
                error.into()
            }

            fn refuse(&self, _: Req, rejected: Rejected, _: impl Quotas) -> Result<Res, BoxError> {
                Err(Box::new(rejected))
            }

            #[inline]
            fn judge(&self, _: &Req, _: impl Quotas) -> Self::Judge {
                BoxErrors(ByResult)
            }
        }
    };
}

refuse_with_error!(AsError, Sized);
refuse_with_error!(Auto, PlainRequest);

/// Refuses with whatever a closure returns. See [`fallback`](crate::SlidingWindowLayer::fallback).
pub struct Fallback<Req, Res, Err> {
    refuse: LocalArc<Box<Refuse<Req, Res, Err>>>,
}

type Refuse<Req, Res, Err> = dyn Fn(Req, Rejected) -> Result<Res, Err> + Send + Sync;

impl<Req, Res, Err> Fallback<Req, Res, Err> {
    pub(super) fn new(refuse: Box<Refuse<Req, Res, Err>>) -> Self {
        Self { refuse: LocalArc::new(refuse) }
    }
}

impl<Req, Res, Err> Protocol<Req, Res, Err> for Fallback<Req, Res, Err> {
    type Response = Res;
    type Error = Err;
    type Judge = ByResult;

    fn inner_error(error: Err) -> Err {
        error
    }

    fn refuse(&self, request: Req, rejected: Rejected, _: impl Quotas) -> Result<Res, Err> {
        (self.refuse)(request, rejected)
    }

    #[inline]
    fn judge(&self, _: &Req, _: impl Quotas) -> ByResult {
        ByResult
    }
}

impl<Req, Res, Err> Clone for Fallback<Req, Res, Err> {
    fn clone(&self) -> Self {
        Self { refuse: self.refuse.clone() }
    }
}

impl<Req, Res, Err> fmt::Debug for Fallback<Req, Res, Err> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Fallback").finish_non_exhaustive()
    }
}

/// `Ok` is a success and `Err` an exception.
#[derive(Debug)]
pub struct ByResult;

impl<Res, Err> Judge<Result<Res, Err>> for ByResult {
    type Output = Result<Res, Err>;

    #[inline]
    fn end(self, result: Self::Output, permit: Permit, outcome: Option<Outcome>) -> Self::Output {
        permit.finish(outcome.unwrap_or(Outcome::of(&result)));
        result
    }
}

/// Boxes the error that another judge lets through.
#[derive(Debug)]
pub struct BoxErrors<J>(pub(crate) J);

impl<J, R, Res, Err> Judge<R> for BoxErrors<J>
where
    J: Judge<R, Output = Result<Res, Err>>,
    Err: Into<BoxError>,
{
    type Output = Result<Res, BoxError>;

    #[inline]
    fn end(self, result: R, permit: Permit, outcome: Option<Outcome>) -> Self::Output {
        self.0.end(result, permit, outcome).map_err(Into::into)
    }
}
