//! Time as the crate computes with it.

use std::time::Duration;

/// A clock reading or a span, in nanoseconds.
pub(crate) type Nanos = u64;

pub(crate) const SECOND: Nanos = 1_000_000_000;

/// Readings stop here, at 36 years, so that a reading plus a window cannot overflow and a permit can
/// keep flags beside one.
pub(crate) const LATEST: Nanos = Nanos::MAX >> 4;

/// Later than any deadline, and early enough that adding windows to it cannot overflow.
pub(crate) const MAX_DUE_TIME: Nanos = Nanos::MAX / 4;

#[inline]
pub(crate) fn nanos(duration: Duration) -> Nanos {
    duration.as_nanos().min(LATEST.into()) as Nanos
}
