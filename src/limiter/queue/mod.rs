//! Calls that wait for quota in one scope, first come first served.

mod estimate;
mod fifo;
mod waiter;

pub(super) use estimate::WaitEstimator;
pub(super) use fifo::WaitQueue;
pub(super) use waiter::{Deadline, Waiter, Wakeups};
