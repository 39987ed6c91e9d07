use std::collections::BTreeMap;
use std::fmt;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use super::callback::TimerCallback;
use crate::time::{Nanos, nanos};

/// A clock that moves only when told to, for testing rules. It starts at zero; clones share it.
/// Moving it wakes the calls that wait on it, and needs no runtime.
///
/// ```
/// use std::time::Duration;
/// use tower_sliding_window::{Limiter, ManualClock, Rule};
///
/// let clock = ManualClock::new();
/// let limiter = Limiter::with_clock(Rule::per_minute(1), clock.clone());
/// assert!(limiter.try_acquire().is_ok());
/// assert!(limiter.try_acquire().is_err());
///
/// clock.advance(Duration::from_mins(1));
/// assert!(limiter.try_acquire().is_ok());
/// ```
#[derive(Clone, Default)]
pub struct ManualClock(Arc<Shared>);

#[derive(Default)]
struct Shared {
    now: AtomicU64,
    registrations: AtomicU64,
    alarms: Mutex<BTreeMap<(Nanos, u64), TimerCallback>>,
}

impl ManualClock {
    /// A clock at zero.
    pub fn new() -> Self {
        Self::default()
    }

    /// The time that it shows.
    pub fn now(&self) -> Duration {
        Duration::from_nanos(self.0.now.load(SeqCst))
    }

    /// Moves it forward. It stops at 36 years.
    pub fn advance(&self, by: Duration) {
        let later = |now| nanos(Duration::from_nanos(now).saturating_add(by));
        self.0.now.update(SeqCst, SeqCst, later);
        self.ring();
    }

    /// Moves it to any time, even backwards, as a faulty clock would.
    pub fn set(&self, to: Duration) {
        self.0.now.store(nanos(to), SeqCst);
        self.ring();
    }

    fn alarms(&self) -> MutexGuard<'_, BTreeMap<(Nanos, u64), TimerCallback>> {
        self.0.alarms.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn ring(&self) {
        let next_due = || {
            let now = self.0.now.load(SeqCst);
            self.alarms().first_entry().filter(|first| first.key().0 <= now).map(|due| due.remove())
        };
        std::iter::from_fn(next_due).for_each(|ring| ring());
    }

    /// `None` if another thread has moved the clock past `at` meanwhile.
    pub(super) fn register(&self, at: Nanos, ring: TimerCallback) -> Option<Registration> {
        let key = (at, self.0.registrations.fetch_add(1, SeqCst));
        self.alarms().insert(key, ring);
        let registration = Registration(self.clone(), key);
        (at > self.0.now.load(SeqCst)).then_some(registration)
    }
}

/// Takes its alarm off the clock when dropped.
pub(super) struct Registration(ManualClock, (Nanos, u64));

impl Drop for Registration {
    fn drop(&mut self) {
        let _dropped_after_the_lock = { self.0.alarms().remove(&self.1) };
    }
}

impl fmt::Debug for ManualClock {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("ManualClock").field(&self.now()).finish()
    }
}
