//! A scope is what one set of limits applies to: all calls together, or the calls of one key.

mod guard;
mod lease;
mod limit;
mod pacer;
mod tier_change;
mod usage;
mod waiters;
mod warm_up;

pub(super) use guard::{ChargeRecord, ScopeGuard, ScopeState};
pub(super) use lease::Lease;
pub(super) use usage::{Charge, Usage};
