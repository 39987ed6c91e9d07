use std::task::Waker;
use std::thread::ThreadId;

use crate::admission::Digest;
use crate::limiter::scope_id::ScopeId;
use crate::time::{LATEST, Nanos};

pub(crate) struct Waiter {
    pub(crate) cost: u64,
    pub(crate) tier: Option<Digest>,
    pub(crate) scope_id: ScopeId,
    pub(crate) deadline: Deadline,
    pub(crate) waker: Option<Waker>,
    /// The thread that drives the timers of the runtime on which it was last polled.
    pub(crate) timer_thread: Option<ThreadId>,
}

/// The latest time at which a waiter may be granted.
#[derive(Clone, Copy)]
pub(crate) struct Deadline {
    pub(super) time: Nanos,
    is_enforced: bool,
}

impl Deadline {
    /// In one queue a call's estimated wait holds, so its deadline needs no enforcing.
    pub(crate) fn new(time: Nanos) -> Self {
        Self { time, is_enforced: false }
    }

    /// For a call that goes through a key's queue and the global one, since either can delay the
    /// other. `slack` allows for late timers.
    pub(crate) fn enforce(&mut self, slack: Nanos) {
        if !self.is_enforced && self.time < LATEST {
            *self = Self { time: self.time + slack, is_enforced: true };
        }
    }

    pub(super) fn enforced_time(self) -> Option<Nanos> {
        self.is_enforced.then_some(self.time)
    }
}

/// Wakes its wakers when it is dropped, which must be after every lock is released.
#[derive(Default)]
pub(crate) struct Wakeups(pub(super) Vec<Waker>);

impl Drop for Wakeups {
    #[inline]
    fn drop(&mut self) {
        if !self.0.is_empty() {
            self.0.drain(..).for_each(Waker::wake);
        }
    }
}
