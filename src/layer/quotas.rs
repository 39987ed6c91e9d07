//! How a backend passes quotas to a protocol that reports them.

use crate::admission::Quota;

/// Which headers tell clients about their quota.
/// See [`quota_headers`](crate::SlidingWindowLayer::quota_headers).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum QuotaHeaders {
    /// `RateLimit-Policy` and `RateLimit`, as in draft-ietf-httpapi-ratelimit-headers-10, with one
    /// member for each limit: `"60/min";q=60;w=60` and `"60/min";r=40;t=12`.
    IetfDraft10,
    /// `X-RateLimit-Limit`, `-Remaining` and `-Reset` for the limit with least left. The reset is
    /// in seconds from now, as Envoy's is.
    XRateLimitResetIn,
    /// The same, with the reset as a Unix time, as GitHub's is.
    XRateLimitResetAt,
}

/// Looks up the call's quotas, for a protocol that reports them.
pub trait Quotas {
    /// How the backend would have them reported, if the layer does not say.
    fn style(&self) -> Option<QuotaHeaders> {
        None
    }

    fn get(self) -> Vec<Quota>;
}

impl<F: FnOnce() -> Vec<Quota>> Quotas for F {
    fn get(self) -> Vec<Quota> {
        self()
    }
}
