//! Decides one call under the locks of its scopes: its key's, and the global one.
//!
//! Nothing is charged until both have been evaluated, so no tentative charge can reject another call.

use super::active_calls::ActiveCall;
use super::compiled_rule::CompiledTier;
use super::evaluation::Evaluation;
use super::generation::RuleGeneration;
use super::global::GlobalScope;
use super::handle::Limiter;
use super::keys::{EntryIndex, Shard};
use super::log::Warning;
use super::queue::Wakeups;
use super::scope::ScopeGuard;
use super::thread_cache::ThreadCache;
use crate::admission::{Call, Permit, Reason, Rejected};
use crate::stats::{Event, EventSet};
use crate::sync::MutexGuard;
use crate::time::{LATEST, Nanos};

pub(super) const KEY: usize = 0;
pub(super) const GLOBAL: usize = 1;

#[derive(Default)]
pub(super) struct Locks<'a> {
    pub(super) key: Option<(MutexGuard<'a, Shard>, EntryIndex)>,
    pub(super) global: Option<MutexGuard<'a, GlobalScope>>,
}

impl Locks<'_> {
    /// The scope at index [`KEY`] or [`GLOBAL`], if it is locked.
    #[inline(always)]
    pub(super) fn open(&mut self, index: usize, now: Nanos) -> Option<ScopeGuard<'_>> {
        match index {
            KEY => self.key.as_mut().map(|(shard, entry)| shard.open(*entry, now)),
            _ => self.global.as_mut().map(|global| global.open(now)),
        }
    }
}

/// [`evaluate`](Self::evaluate) it, and then [`commit`](Self::commit) it, turn it into a
/// `LocalReservation`, or drop it, which leaves no trace.
pub(crate) struct Transaction<'a> {
    pub(super) limiter: &'a Limiter,
    pub(super) call: Call,
    /// The caller's clock reading. `active.charge.time` is later if another call overtook this one.
    pub(super) start_time: Nanos,
    generation: RuleGeneration,
    pub(super) locks: Locks<'a>,
    pub(super) evaluation: Evaluation,
    /// Whether the scope at each index rejected the call.
    pub(super) is_rejected_by: [bool; 2],
    pub(super) active: ActiveCall,
    /// For the coordinator to record.
    pub(crate) events: EventSet,
    /// After `locks`, so that it is dropped last.
    pub(super) wakeups: Wakeups,
}

impl<'a> Transaction<'a> {
    #[inline(always)]
    pub(crate) fn new(limiter: &'a Limiter, call: Call, now: Nanos) -> Self {
        Self {
            limiter,
            call,
            start_time: now,
            generation: RuleGeneration::default(),
            locks: Locks::default(),
            evaluation: Evaluation::new(now),
            is_rejected_by: [false; 2],
            active: ActiveCall::new(&call, now),
            events: EventSet::default(),
            wakeups: Wakeups::default(),
        }
    }

    /// Locks the scopes of a call that has reserved quota or waits for it.
    #[inline(always)]
    pub(super) fn resume(&mut self, active: &ActiveCall) {
        self.active = *active;
        self.active.charge.time = self.start_time;
        if let Some(id) = active.key_scope {
            let shard = self.limiter.state().lock_shard(id.key(), &mut self.wakeups);
            let entry = shard.find_by_id(id);
            self.active.charge.time = self.start_time.max(shard.latest);
            self.locks.key = Some((shard, entry));
        }
        self.lock_global();
    }

    /// An exempt call locks nothing.
    #[inline(always)]
    pub(super) fn lock_global(&mut self) {
        if self.locks.global.is_none() && !self.call.exempt {
            let global = self.locks.global.insert(self.limiter.state().global.lock());
            self.active.charge.time = self.active.charge.time.max(global.latest);
        }
    }

    /// Releases the locks. Waiters are woken only when the transaction is dropped.
    #[inline(always)]
    pub(crate) fn unlock(&mut self) {
        self.locks.key = None;
        if let Some(global) =
            self.locks.global.take().filter(|_| self.active.breaker_token.is_counted())
        {
            self.limiter.state().publish_breaker_state(global);
        }
    }

    /// Takes the locks, and returns the rejection of a call that cannot wait.
    #[cfg(any(feature = "registry", feature = "redis"))]
    pub(crate) fn evaluate(&mut self) -> Option<Rejected> {
        self.lock_and_evaluate(0, None);
        self.evaluation.rejected
    }

    /// Given `thread`, it may charge the global scope through a lease, and must then be committed.
    #[inline(always)]
    pub(super) fn lock_and_evaluate(&mut self, max_wait: Nanos, thread: Option<&ThreadCache>) {
        if self.call.exempt {
            return self.events.insert(Event::Exempt);
        }
        // A call with no deadline needs no estimate of its wait.
        while !self.try_evaluate(max_wait < LATEST, thread) {
            // The rule has changed, and one rule must decide all of a call.
            self.unlock();
            (self.evaluation, self.is_rejected_by) = (Evaluation::new(self.start_time), [false; 2]);
            self.events = EventSet::default();
        }
    }

    #[inline(always)]
    fn try_evaluate(&mut self, needs_estimate: bool, thread: Option<&ThreadCache>) -> bool {
        let (state, call) = (self.limiter.state(), self.call);
        let locked_shard = self.locks.key.as_ref().map(|(shard, _)| shard);
        let generation =
            locked_shard.map_or_else(|| state.generation(), |shard| shard.rule.generation);
        self.generation = generation;
        if generation.is_stale(&call) {
            // No client sees this: the caller checks for a stale call, and retries with new hooks.
            self.evaluation.add_rejection(Reason::StoreDown, Rejected::FOREVER, false);
            return true;
        }
        if generation.limits_key_of(&call) {
            if self.locks.key.is_none() {
                state.evict_idle_keys(self.start_time, &mut self.wakeups);
                let shard = state.lock_shard(call.key, &mut self.wakeups);
                if shard.rule.generation != generation {
                    return false;
                }
                let entry = shard.find(call.key);
                self.locks.key = Some((shard, entry));
            }
            self.events.set(Event::Keyless, call.key.is_none());
            self.events
                .set(Event::Overflow, matches!(self.locks.key, Some((_, EntryIndex::Overflow(_)))));
            self.evaluate_scope(KEY, needs_estimate);
        } else if call.key.is_some() {
            state.log.warn_once(Warning::KeyUnused);
        }

        // Even with no limit at all, the thread needs a global lease for its next calls.
        let needs_global = generation.has_global() || thread.is_some() && !generation.has_keys();
        let can_commit = self.evaluation.rejected.is_none() && !self.evaluation.would_block;
        let spend_lease =
            |thread: &ThreadCache| thread.global_lease.spend(self.active.charge.time, call.cost);
        if !needs_global || can_commit && thread.is_some_and(spend_lease) {
            return true;
        }
        self.lock_global();
        let is_current = state.generation() == generation;
        if is_current {
            self.evaluate_scope(GLOBAL, needs_estimate);
            self.evaluate_breakers();
        }
        is_current
    }

    #[inline(always)]
    fn evaluate_scope(&mut self, index: usize, needs_estimate: bool) {
        let Some(mut scope) = self.locks.open(index, self.active.charge.time) else { return };
        self.active.charge.time = scope.now;
        self.limiter.state().grant_waiters(&mut scope, &mut self.wakeups);
        let tier = scope.rule.tier(self.call.tier);
        if !scope.fits_totals(tier, self.call.cost) {
            let previous_count = self.evaluation.rejection_count;
            scope.evaluate(tier, self.call.cost, needs_estimate, &mut self.evaluation);
            self.is_rejected_by[index] = self.evaluation.rejection_count > previous_count;
        }
    }

    #[inline(always)]
    fn evaluate_breakers(&mut self) {
        if let Some(global) = &self.locks.global {
            global.circuits.evaluate(self.active.charge.time, &mut self.evaluation);
        }
    }

    /// The rejection that a new call would get behind all that are waiting in the locked scopes.
    #[cold]
    pub(super) fn estimate_rejection(&mut self) -> Option<Rejected> {
        self.evaluation = Evaluation::new(self.start_time);
        self.evaluate_scope(KEY, true);
        self.evaluate_scope(GLOBAL, true);
        self.evaluate_breakers();
        self.evaluation.rejected
    }

    /// Lets `thread` repeat the rejection without a lock, if nothing but time can end it.
    #[inline(always)]
    pub(super) fn cache_rejection(&mut self, thread: &ThreadCache) {
        let index = match &self.locks {
            Locks { key: Some((_, EntryIndex::Overflow(_))), .. } => return,
            Locks { key: Some((shard, _)), global: None }
                if shard.rule.compiled.is_window_only() =>
            {
                KEY
            }
            Locks { global: Some(global), .. }
                if global.is_window_only() && !self.generation.has_keys() =>
            {
                GLOBAL
            }
            _ => return,
        };
        let scope = self.locks.open(index, self.active.charge.time);
        if scope.is_some_and(|scope| !scope.state.has_outstanding())
            && let Some(rejection) = self.evaluation.reason_and_retry_time()
        {
            thread.cache_rejection(self.generation, &self.call, rejection);
        }
    }

    /// Runs `step` on each locked scope, with its index.
    #[inline(always)]
    fn for_each_scope(
        &mut self,
        mut step: impl FnMut(
            &mut ScopeGuard<'_>,
            &CompiledTier,
            usize,
            &mut ActiveCall,
            &mut Evaluation,
        ),
    ) {
        let Self { locks, active, evaluation, .. } = self;
        for index in [KEY, GLOBAL] {
            if let Some(mut scope) = locks.open(index, active.charge.time) {
                let tier = scope.rule.tier(active.tier);
                step(&mut scope, tier, index, active, evaluation);
            }
        }
    }

    /// Gives the key an entry if it has none.
    #[inline(always)]
    pub(super) fn insert_key(&mut self) {
        let Some((shard, entry)) = &mut self.locks.key else { return };
        if !matches!(entry, EntryIndex::Own(_)) {
            let key_count = &self.limiter.recorder().gauges().keys_held;
            *entry = shard.insert(self.call.key, *entry, key_count);
            self.events.set(Event::Overflow, matches!(entry, EntryIndex::Overflow(_)));
        }
        self.active.key_scope = Some(entry.to_scope_id(self.call.key));
    }

    /// Admits a call that has been evaluated, even if it was rejected, and releases the locks.
    #[cfg(any(feature = "registry", feature = "redis"))]
    pub(crate) fn commit(&mut self) -> Permit {
        self.charge();
        // The first call of a thread takes the global lock.
        self.unlock();
        self.limiter.with_thread_cache(|thread| self.finish(thread))
    }

    /// Overrides what the dry-run limits said of the call.
    #[cfg(feature = "redis")]
    pub(crate) fn set_would_block(&mut self, would_block: bool) {
        self.evaluation.would_block = would_block;
    }

    #[inline(always)]
    pub(super) fn charge(&mut self) {
        if self
            .locks
            .key
            .as_ref()
            .is_some_and(|(shard, _)| shard.rule.compiled.tier(self.call.tier).is_empty())
        {
            self.locks.key = None;
            self.events.set(Event::Overflow, false);
        }
        self.insert_key();
        self.acquire_breaker_token();
        self.for_each_scope(
            #[inline(always)]
            |scope, tier, index, active, _| {
                active.records[index].has_slot =
                    scope.acquire_slot(tier, active.charge.would_block);
                scope.charge(tier, active.charge, false, &mut active.records[index]);
            },
        );
    }

    #[inline(always)]
    fn acquire_breaker_token(&mut self) {
        let ActiveCall { charge, breaker_token, .. } = &mut self.active;
        charge.would_block = self.evaluation.would_block;
        if let Some(global) = &mut self.locks.global {
            *breaker_token = global.circuits.acquire(charge.time, charge.would_block);
        }
    }

    /// Renews `thread`'s leases after a charge. `is_hot_key` asks for one on the key's scope.
    #[inline(always)]
    pub(super) fn grant_leases(&mut self, thread: &ThreadCache, is_hot_key: bool) {
        let now = self.active.charge.time;
        if let Some(global) = self.locks.global.as_mut().filter(|global| global.is_window_only()) {
            global.open(now).grant_lease(&thread.global_lease);
            thread.is_global_lease_sufficient.set(!self.generation.has_keys());
        } else if is_hot_key && let Some(mut scope) = self.locks.open(KEY, now) {
            thread.renew_key_lease(self.call.key, now, |lease| scope.grant_lease(lease));
        }
    }

    /// For a call whose quota is reserved: passes the caps and breakers, which apply only at the
    /// moment that it is ready to go.
    #[inline]
    pub(super) fn acquire_slots(&mut self) -> Result<(), Rejected> {
        self.evaluation = Evaluation::new(self.start_time);
        self.evaluate_breakers();
        self.for_each_scope(|scope, tier, _, _, evaluation| scope.evaluate_caps(tier, evaluation));
        self.evaluation.rejected.map_or(Ok(()), Err)?;
        self.acquire_breaker_token();
        self.for_each_scope(|scope, tier, index, active, _| {
            active.records[index].has_slot = scope.acquire_slot(tier, active.charge.would_block);
        });
        Ok(())
    }

    /// Charges the quota that the call had reserved.
    #[inline]
    pub(super) fn charge_reserved(&mut self) {
        self.for_each_scope(|scope, tier, _, active, evaluation| {
            scope.release_reserved(active.charge.cost, false);
            scope.evaluate_dry_runs(tier, active.charge.cost, evaluation);
        });
        self.active.charge.would_block |= self.evaluation.would_block;
        let (state, mut wakeups) = (self.limiter.state(), std::mem::take(&mut self.wakeups));
        self.for_each_scope(|scope, tier, index, active, _| {
            scope.charge(tier, active.charge, true, &mut active.records[index]);
            // The next waiter's due time was set by the pace from before this call warmed the limit.
            if tier.limits.iter().any(|compiled| compiled.limit.paced && compiled.limit.warm_up > 0)
            {
                scope.queue().into_iter().for_each(|queue| queue.first_rejection = None);
                state.grant_waiters(scope, &mut wakeups);
            }
        });
        self.wakeups = wakeups;
    }

    /// Releases the locks after a charge, and returns the call's permit.
    #[inline(always)]
    pub(super) fn finish(&mut self, thread: &ThreadCache) -> Permit {
        self.unlock();
        self.events.set(Event::WouldBlock, self.active.charge.would_block);
        thread.create_permit(self.start_time, &self.active)
    }
}
