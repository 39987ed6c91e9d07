use std::time::Duration;

use crate::rule::Limit;

/// How much of a limit is in use at one moment.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Quota {
    /// The limit.
    pub limit: Limit,
    /// The cost that counts against it.
    pub used: u64,
    /// The cost that it still has room for.
    pub remaining: u64,
    /// How long until `remaining` grows, or `None` if nothing is due to expire that would raise it.
    pub more_in: Option<Duration>,
}

#[cfg(any(feature = "redis", feature = "dashboard", feature = "metrics"))]
impl Quota {
    /// For a limit with no warm-up, whose whole quota is there to use.
    pub(crate) fn new(limit: Limit, used: u64, more_in: Option<Duration>) -> Self {
        Self { limit, used, remaining: limit.quota.saturating_sub(used), more_in }
    }
}
