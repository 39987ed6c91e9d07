//! The interface between the coordinator and whatever enforces a rule.

use std::task::{Context, Poll};

use super::call::Call;
use super::permit::Permit;
use super::quota::Quota;
use super::rejected::Rejected;
use crate::stats::EventSet;
use crate::time::Nanos;

/// Enforces one rule: `Limiter` in this process, and `SharedLimiter` in Redis.
pub(crate) trait Backend {
    type Reservation: Reservation;

    /// Starts to obtain quota for a call that may wait for `max_wait`. It records no statistics.
    fn reserve(&self, call: Call, max_wait: Nanos, needs_quotas: bool) -> Self::Reservation;
}

/// One call's claim on one rule's quota. Dropping it cancels it.
pub(crate) trait Reservation: Send {
    /// `Ok` once the quota is reserved, `Err` if the call is rejected, and pending until then.
    fn status(&self) -> Poll<Result<(), Rejected>>;

    /// Makes progress, and returns the status.
    fn poll(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Rejected>>;

    /// Charges the reserved quota, as the call goes to the service.
    fn commit(&mut self) -> Permit;

    /// Frees whatever has been reserved and not committed.
    fn cancel(&mut self);

    /// What the coordinator has yet to record, besides a pass or a block.
    fn take_events(&mut self) -> EventSet;

    /// The state of the call's limits after the decision, if `needs_quotas` was set.
    fn take_quotas(&mut self) -> Vec<Quota>;
}
