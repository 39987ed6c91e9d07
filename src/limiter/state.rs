//! What a limiter's threads share: its locks, and the change of rule that spans them.
//!
//! A key's shard is always locked before the global scope.

use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::{Arc, OnceLock, Weak};

use super::generation::RuleGeneration;
use super::global::GlobalScope;
use super::keys::{KeyRule, KeyTable, Shard};
use super::log::Log;
use super::queue::Wakeups;
use super::scope::ScopeGuard;
use super::scope_id::ScopeId;
use crate::admission::Digest;
use crate::rule::Rule;
use crate::stats::Recorder;
use crate::sync::{AtomicU64, Mutex, MutexGuard};
use crate::time::Nanos;

pub(super) struct LimiterState {
    /// Changes only under the global lock.
    generation: AtomicU64,
    pub(super) recorder: Arc<Recorder>,
    /// Allocated by the first call that needs it.
    keys: OnceLock<KeyTable>,
    pub(super) log: Log,
    /// Boxed, to keep its writes off the cache line that every call reads.
    pub(super) global: Box<Mutex<GlobalScope>>,
    key_rule: Mutex<Arc<KeyRule>>,
    /// Locked for all of a change of rule, so that no shard falls two rules behind.
    pub(super) rule: Mutex<Rule>,
    this: Weak<Self>,
}

impl LimiterState {
    pub(super) fn new(recorder: Arc<Recorder>, rule: Rule) -> Arc<Self> {
        let state = Arc::new_cyclic(|this| Self {
            generation: AtomicU64::new(0),
            recorder,
            keys: OnceLock::new(),
            log: Log::default(),
            global: Box::default(),
            key_rule: Mutex::default(),
            rule: Mutex::new(Rule::unlimited()),
            this: this.clone(),
        });
        let _unlimited = state.set_rule(rule, None);
        state
    }

    #[inline(always)]
    pub(super) fn generation(&self) -> RuleGeneration {
        RuleGeneration(self.generation.load(Acquire))
    }

    #[inline(always)]
    pub(super) fn keys(&self) -> &KeyTable {
        self.keys.get_or_init(KeyTable::new)
    }

    #[inline(always)]
    pub(super) fn evict_idle_keys(&self, now: Nanos, wakeups: &mut Wakeups) {
        if self.keys().is_eviction_due(now) {
            let key_count = &self.recorder.gauges().keys_held;
            self.keys().evict_idle_keys(key_count, now, |shard| self.update_shard(shard, wakeups));
        }
    }

    #[inline]
    pub(super) fn lock_shard(
        &self,
        key: Option<Digest>,
        wakeups: &mut Wakeups,
    ) -> MutexGuard<'_, Shard> {
        let mut shard = self.keys().shard(key).lock();
        self.update_shard(&mut shard, wakeups);
        shard
    }

    /// Moves a shard to the rule in force.
    #[inline]
    fn update_shard(&self, shard: &mut Shard, wakeups: &mut Wakeups) {
        if shard.rule.generation == self.generation() {
            return;
        }
        std::hint::cold_path();
        let rule = self.key_rule.lock().clone();
        let has_global_limits = rule.has_global_limits;
        shard.set_rule(rule, |mut scope| {
            if let Some(queue) = scope.queue().filter(|_| has_global_limits) {
                queue.enforce_deadlines(self.recorder.clock().alarm_slack());
            }
            scope.reject_late_waiters(wakeups);
            self.grant_waiters(&mut scope, wakeups);
        });
    }

    /// Grants the scope's waiters that fit, and sets a timer that does so again for the next.
    #[inline(always)]
    pub(super) fn grant_waiters(&self, scope: &mut ScopeGuard<'_>, wakeups: &mut Wakeups) {
        if scope.queue().is_none() {
            return;
        }
        scope.grant_waiters(wakeups, |due, previous, first| {
            let (state, id) = (self.this.clone(), first.scope_id);
            let callback = move || {
                if let Some(state) = state.upgrade() {
                    state.update_scope(id, state.recorder.now(), |_| ());
                }
            };
            self.recorder.clock().alarm(due, previous, first.waker.as_ref(), Box::new(callback))
        });
    }

    /// Runs `update` on one scope under its lock, and then grants its waiters.
    pub(super) fn update_scope(
        &self,
        id: ScopeId,
        now: Nanos,
        update: impl FnOnce(&mut ScopeGuard<'_>),
    ) {
        let mut wakeups = Wakeups::default();
        let (mut global, mut shard);
        let mut scope = if matches!(id, ScopeId::Global) {
            global = self.global.lock();
            global.open(now)
        } else {
            shard = self.lock_shard(id.key(), &mut wakeups);
            let index = shard.find_by_id(id);
            shard.open(index, now)
        };
        update(&mut scope);
        self.grant_waiters(&mut scope, &mut wakeups);
    }

    /// Copies the breaker's state to the statistics, and logs a change once the lock is released.
    pub(super) fn publish_breaker_state(&self, global: MutexGuard<'_, GlobalScope>) {
        let state = global.circuits.state();
        let previous = self.recorder.gauges().set_breaker(state);
        drop(global);
        if let (Some(previous), Some(state)) = (previous, state) {
            self.log.log_breaker_state(previous, state);
        }
    }

    /// Returns the previous rule. A `hooks_version` of `None` keeps the current version.
    pub(super) fn set_rule(&self, new: Rule, hooks_version: Option<u16>) -> Rule {
        let mut wakeups = Wakeups::default();
        let mut rule = self.rule.lock();
        let (now, old) = (self.recorder.now(), self.key_rule.lock().clone());
        let generation = old.generation.next(&new, hooks_version);
        let key_rule = Arc::new(KeyRule::new(&new, generation, &old, now));

        let mut global = self.global.lock();
        global.set_rule(&new, now, &mut wakeups);
        {
            let mut published = self.key_rule.lock();
            *published = key_rule;
            self.generation.store(generation.0, Release);
        }
        self.grant_waiters(&mut global.open(now), &mut wakeups);
        self.recorder.gauges().set_breaker(global.circuits.state());
        drop(global);

        if let Some(keys) = self.keys.get() {
            let key_count = &self.recorder.gauges().keys_held;
            keys.update_shards(key_count, now, |shard| self.update_shard(shard, &mut wakeups));
        }
        std::mem::replace(&mut rule, new)
    }
}

#[cfg(all(test, not(feature = "_loom")))]
impl LimiterState {
    pub(super) fn poison(&self) {
        self.global.poison();
        self.key_rule.poison();
        self.rule.poison();
        self.recorder.poison();
        self.keys().shard(None).poison();
    }
}
