use std::fmt;
use std::sync::Arc;

use super::log::Log;
use super::queue::Wakeups;
use super::state::LimiterState;
use super::thread_cache::ThreadCache;
use crate::admission::{Call, Quota};
use crate::clock::Clock;
use crate::rule::Rule;
use crate::stats::{Recorder, Stats};
use crate::sync::{LocalArc, PerThread};

/// Enforces a [`Rule`] and measures the calls. It needs no Tower and no runtime. Clones share it.
///
/// ```
/// use tower_sliding_window::{Limiter, Outcome, Rule};
///
/// let limiter = Limiter::new(Rule::per_minute(2));
/// for job in 0..3 {
///     match limiter.try_acquire() {
///         Ok(permit) => {
///             println!("running job {job}");
///             permit.finish(Outcome::Success);
///         }
///         Err(rejected) => println!("{rejected}"),
///     }
/// }
/// let total = limiter.stats().total();
/// assert_eq!((total.success, total.block), (2, 1));
/// ```
#[derive(Clone)]
pub struct Limiter(LocalArc<LimiterInner>);

struct LimiterInner {
    /// The same as in `state`, one pointer nearer.
    recorder: Arc<Recorder>,
    state: Arc<LimiterState>,
    threads: PerThread<Box<ThreadCache>>,
    #[cfg(feature = "registry")]
    is_locked_last: std::sync::OnceLock<bool>,
}

impl Limiter {
    /// A limiter on the [system clock](Clock::system).
    pub fn new(rule: Rule) -> Self {
        Self::with_clock(rule, Clock::system())
    }

    /// A limiter on a [`ManualClock`](crate::ManualClock) or another [`Clock`].
    pub fn with_clock(rule: Rule, clock: impl Into<Clock>) -> Self {
        let recorder = Arc::new(Recorder::new(clock.into()));
        let state = LimiterState::new(Arc::clone(&recorder), rule);
        Self(LocalArc::new(LimiterInner {
            recorder,
            state,
            threads: PerThread::new(),
            #[cfg(feature = "registry")]
            is_locked_last: Default::default(),
        }))
    }

    /// The state of each limit that this call would meet, overall limits first. It uses no
    /// quota and counts as no call.
    ///
    /// ```
    /// use tower_sliding_window::{Call, Limiter, Rule};
    ///
    /// let limiter = Limiter::new(Rule::per_minute(10));
    /// let _permit = limiter.try_acquire();
    /// assert_eq!(limiter.quotas(Call::new())[0].remaining, 9);
    /// ```
    pub fn quotas(&self, call: Call) -> Vec<Quota> {
        if call.exempt {
            return Vec::new();
        }
        let (state, mut quotas, mut wakeups) =
            (self.state(), self.global_quotas(), Wakeups::default());
        if state.generation().limits_key_of(&call) {
            let now = self.recorder().now();
            let mut shard = state.lock_shard(call.key, &mut wakeups);
            let entry = shard.find(call.key);
            let mut scope = shard.open(entry, now);
            scope.append_quotas(scope.rule.tier(call.tier), &mut quotas);
        }
        quotas
    }

    /// The rule in force.
    pub fn rule(&self) -> Rule {
        self.state().rule.lock().clone()
    }

    /// Changes the rule while serving. Each call is decided wholly by the old rule or the new.
    ///
    /// Usage that still counted keeps its time and counts under the new limits; usage that had expired
    /// does not come back. Old and new limits pair by scope (overall or per key), then by equal
    /// window, then in order. A limit with no partner starts empty, and a new
    /// [`max_in_flight`](Rule::max_in_flight) counts only calls that start from now on.
    ///
    /// A change of window visits every key, a shard at a time, before it returns.
    ///
    /// ```
    /// use tower_sliding_window::{Call, Limiter, Rule};
    ///
    /// let limiter = Limiter::new(Rule::per_minute(10));
    /// let _permit = limiter.try_acquire_with(Call::new().cost(8));
    /// limiter.set_rule(Rule::per_hour(20));
    /// assert_eq!(limiter.quotas(Call::new())[0].remaining, 12);
    /// ```
    pub fn set_rule(&self, rule: Rule) {
        self.set_versioned_rule(rule, None);
    }

    /// A handle on the statistics.
    pub fn stats(&self) -> Stats {
        Stats(self.0.recorder.clone())
    }
}

impl Limiter {
    #[inline(always)]
    pub(super) fn state(&self) -> &LimiterState {
        &self.0.state
    }

    #[inline(always)]
    pub(crate) fn recorder(&self) -> &Recorder {
        &self.0.recorder
    }

    #[inline(always)]
    pub(crate) fn log(&self) -> &Log {
        &self.state().log
    }

    /// `None` before this thread's first call.
    #[inline(always)]
    pub(super) fn thread_cache(&self) -> Option<&ThreadCache> {
        self.0.threads.get().map(Box::as_ref)
    }

    /// On a thread's first call it takes the global lock.
    #[inline(always)]
    pub(super) fn with_thread_cache<T>(&self, work: impl FnOnce(&ThreadCache) -> T) -> T {
        self.0.threads.with(
            || Box::new(ThreadCache::new(&self.0.state)),
            #[inline(always)]
            |thread| work(thread),
        )
    }

    /// Changes the rule and, in the same step, the [`Call::hooks_version`] that it accepts.
    pub(crate) fn set_versioned_rule(&self, rule: Rule, hooks_version: Option<u16>) {
        let old = self.state().set_rule(rule.clone(), hooks_version);
        self.log().log_rule_change(&old, &rule);
    }

    /// The state of each global limit.
    pub(crate) fn global_quotas(&self) -> Vec<Quota> {
        let mut quotas = Vec::new();
        if self.state().generation().has_global() {
            let now = self.recorder().now();
            let mut global = self.state().global.lock();
            let mut scope = global.open(now);
            scope.append_quotas(scope.rule.tier(None), &mut quotas);
        }
        quotas
    }
}

#[cfg(any(feature = "registry", feature = "redis"))]
impl Limiter {
    /// Whether the hooks that made `call` belong to another rule than the current one.
    #[inline]
    pub(crate) fn is_stale(&self, call: &Call) -> bool {
        self.state().generation().is_stale(call)
    }

    /// Whether `call` meets a per-key limit.
    #[cfg(feature = "redis")]
    pub(crate) fn limits_key_of(&self, call: &Call) -> bool {
        self.state().generation().limits_key_of(call)
    }

    /// Whether anything could reject `call`.
    #[cfg(feature = "registry")]
    #[inline]
    pub(crate) fn has_limits(&self, call: &Call) -> bool {
        let generation = self.state().generation();
        !call.exempt && (generation.limits_key_of(call) || generation.has_global())
    }

    /// Limiters that are locked together must be locked in this order. The first `prefers_last` that a
    /// limiter is given stays, since the order must never change.
    #[cfg(feature = "registry")]
    pub(crate) fn lock_order(&self, prefers_last: bool) -> (bool, usize) {
        (
            *self.0.is_locked_last.get_or_init(|| prefers_last),
            std::ptr::from_ref(self.state()).addr(),
        )
    }
}

impl fmt::Debug for Limiter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Limiter").field("rule", &self.rule()).finish_non_exhaustive()
    }
}

#[cfg(all(test, not(feature = "_loom")))]
mod tests {
    use super::*;
    use crate::{ManualClock, Outcome};

    #[test]
    fn poisoned_locks_change_nothing() {
        let limiter = Limiter::with_clock(Rule::per_second(1), ManualClock::new());
        limiter.state().poison();
        limiter.set_rule(Rule::per_second(2).and(Rule::per_second(1).per_key()));

        limiter.try_acquire().unwrap().finish(Outcome::Success);
        assert!(limiter.try_acquire().is_err());
        let total = limiter.stats().total();
        assert_eq!((total.pass, total.success, total.block), (1, 1, 1));
    }
}
