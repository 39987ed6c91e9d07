//! What the tests share.

pub(crate) mod body;
pub(crate) mod grpc;
pub(crate) mod http;
pub(crate) mod log;
pub(crate) mod net;
pub(crate) mod probe;

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::time::Duration;

pub(crate) const fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

/// A panic that prints nothing, since it is part of a test's plan.
pub(crate) fn planned_panic() -> ! {
    resume_unwind(Box::new("a planned panic"))
}

#[track_caller]
pub(crate) fn assert_panics<T>(work: impl FnOnce() -> T) {
    assert!(catch_unwind(AssertUnwindSafe(work)).is_err(), "the panic was swallowed");
}
