//! The clocks that a limiter can run on.

mod alarm;
mod callback;
#[cfg(feature = "tsc")]
mod counter;
mod manual;
mod system;

use std::task::Waker;
use std::time::Duration;

pub(crate) use alarm::Alarm;
pub use manual::ManualClock;
use system::SystemClock;

use crate::time::{Nanos, nanos};

/// Where a [`Limiter`](crate::Limiter) reads the time: the system, tokio or a [`ManualClock`].
#[derive(Clone, Debug)]
pub struct Clock(Source);

#[derive(Clone, Debug)]
enum Source {
    System(SystemClock),
    Tokio(tokio::time::Instant),
    Manual(ManualClock),
}

impl Clock {
    /// The time of [`std::time::Instant`], and the default.
    ///
    /// With the `tsc` feature, on a Linux kernel that itself keeps time by the CPU's counter, that
    /// counter fills in between one real reading a millisecond. The first such clock in a process
    /// blocks to calibrate, for 200 ms at most.
    pub fn system() -> Self {
        Self(Source::System(SystemClock::new()))
    }

    /// Tokio's time, from now, so that a test under `tokio::time::pause` moves the limiter too.
    pub fn tokio() -> Self {
        Self(Source::Tokio(tokio::time::Instant::now()))
    }

    /// Has `ring` called at `at`, or returns `None` if no timer is within this thread's reach.
    /// `waiter` is woken if the timer goes away first.
    pub(crate) fn alarm(
        &self,
        at: Nanos,
        before: Option<Alarm>,
        waiter: Option<&Waker>,
        ring: callback::TimerCallback,
    ) -> Option<Alarm> {
        match &self.0 {
            Source::Manual(clock) => Alarm::on_manual(clock, at, waiter, ring),
            _ => {
                let wait = Duration::from_nanos(at.saturating_sub(self.now()));
                Alarm::on_tokio(at, wait, before, waiter, ring)
            }
        }
    }

    pub(crate) fn assert_can_ring(&self) {
        assert!(
            matches!(self.0, Source::Manual(_)) || tokio::runtime::Handle::try_current().is_ok(),
            "waiting for quota needs a tokio runtime; without one, use `Limiter::try_acquire`"
        );
    }

    #[inline(always)]
    pub(crate) fn now(&self) -> Nanos {
        match &self.0 {
            Source::System(clock) => clock.now(),
            Source::Tokio(origin) => nanos(origin.elapsed()),
            Source::Manual(clock) => nanos(clock.now()),
        }
    }
}

impl From<ManualClock> for Clock {
    fn from(clock: ManualClock) -> Self {
        Self(Source::Manual(clock))
    }
}
