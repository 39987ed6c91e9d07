use std::error::Error;
use std::fmt;
use std::time::Duration;

use crate::rule::Limit;
use crate::time::Nanos;

/// A rejection: why, and for how long.
///
/// Where a layer returns it as a boxed error, `error.downcast_ref::<Rejected>()` gets it back.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Rejected {
    reason: Reason,
    wait: Nanos,
}

/// Why a call was rejected.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Reason {
    /// This limit's window has no room for the call now.
    QuotaSpent(Limit),
    /// The call costs more than all of this limit, so waiting cannot help.
    NeverFits(Limit),
    /// The call could have waited for this limit, but too many others are waiting.
    QueueFull(Limit),
    /// The circuit breaker is open. The retry time is that of its next probe.
    BreakerOpen,
    /// As many calls as the rule allows are in flight. Nobody knows when one will end.
    TooManyInFlight {
        /// The most that the rule allows.
        max: u64,
        /// Whether that is for this call's key, or for all calls.
        per_key: bool,
    },
    /// The store of a shared limit gave no answer, and the limiter is set to reject then, or the
    /// call costs more than this process's share.
    StoreDown,
    /// Too many calls of this process are already waiting for the store of a shared limit.
    StoreQueueFull,
}

impl Rejected {
    /// The wait of a call that has no retry time.
    pub(crate) const FOREVER: Nanos = Nanos::MAX;

    #[inline]
    pub(crate) fn new(reason: Reason, wait: Nanos) -> Self {
        Self { reason, wait }
    }

    /// A rejection at `now` that ends at `until`.
    #[inline]
    pub(crate) fn until(reason: Reason, until: Nanos, now: Nanos) -> Self {
        Self::new(reason, if until == Self::FOREVER { until } else { until - now })
    }

    /// The more informative of two rejections, with a wait that covers both: `NeverFits`, then an open
    /// breaker, then the longer, then a per-key cap, then any other with no time.
    pub(crate) fn or_longer(self, other: Option<Self>) -> Self {
        let rank = |rejected: &Self| match rejected.reason {
            Reason::TooManyInFlight { per_key: false, .. }
            | Reason::StoreDown
            | Reason::StoreQueueFull => (0, 0),
            Reason::TooManyInFlight { per_key: true, .. } => (1, 0),
            Reason::QuotaSpent(_) | Reason::QueueFull(_) => (2, rejected.wait),
            Reason::BreakerOpen => (3, rejected.wait),
            Reason::NeverFits(_) => (4, rejected.wait),
        };
        let Some(other) = other else { return self };
        let (major, minor) =
            if rank(&other) >= rank(&self) { (other, self) } else { (self, other) };
        Self::new(major.reason, major.wait.max(rank(&minor).1))
    }

    /// Why. Of several limits that refuse, it names the one with the longest wait.
    #[inline]
    pub fn reason(&self) -> Reason {
        self.reason
    }

    /// How long until the same call would pass, if nobody else calls. `None` if it never can, or
    /// if that depends on other calls ending or on a store: the [`reason`](Self::reason) says which.
    #[inline]
    pub fn retry_after(&self) -> Option<Duration> {
        (self.wait != Self::FOREVER).then(|| Duration::from_nanos(self.wait))
    }

    /// Whether waiting in a queue would end it within `time`.
    #[inline]
    pub(crate) fn ends_within(&self, time: Nanos) -> bool {
        matches!(self.reason, Reason::QuotaSpent(_)) && self.wait <= time
    }

    #[inline]
    pub(crate) fn wait(&self) -> Nanos {
        self.wait
    }
}

impl fmt::Display for Rejected {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.reason {
            Reason::QuotaSpent(limit) => write!(f, "the rate limit of {limit} is spent")?,
            Reason::NeverFits(limit) => write!(f, "the call can never fit the limit of {limit}")?,
            Reason::QueueFull(limit) => write!(f, "the queue for the limit of {limit} is full")?,
            Reason::BreakerOpen => f.write_str("the circuit breaker is open")?,
            Reason::StoreDown => f.write_str("the store of a shared limit is down")?,
            Reason::StoreQueueFull => f.write_str("the request queue of the store is full")?,
            Reason::TooManyInFlight { max, per_key } => {
                let scope = if per_key { " per key" } else { "" };
                write!(f, "the limit of {max} in flight{scope} is reached")?;
            }
        }
        match self.retry_after() {
            Some(wait) => write!(
                f,
                "; retry after {:?}",
                Duration::from_millis(wait.as_nanos().div_ceil(1_000_000) as u64)
            ),
            None => Ok(()),
        }
    }
}

impl Error for Rejected {}
