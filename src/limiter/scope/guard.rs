//! Evaluates and charges calls in one scope.

use super::lease::{Lease, LeaseRecords};
use super::limit::Shaper;
use super::usage::{Charge, Usage};
use crate::admission::{Quota, Reason, Rejected};
use crate::leap_array::Layout;
use crate::limiter::compiled_rule::{CompiledLimit, CompiledRule, CompiledTier};
use crate::limiter::evaluation::Evaluation;
use crate::limiter::queue::WaitQueue;
use crate::outcome::{Outcome, OutcomeSet};
use crate::time::Nanos;

/// Everything that is stored for one scope.
pub(crate) type ScopeState = Usage<Outstanding>;

/// The calls of a scope that have not been charged or have not ended. None of it expires.
#[derive(Default)]
pub(crate) struct Outstanding {
    in_flight: u64,
    /// Granted to calls that have not reached the service. It counts against every enforced limit.
    pub(super) reserved_cost: u128,
    /// In the global scope, the cost that is waiting in the keys' queues.
    pub(super) key_queued_cost: u128,
    leases: LeaseRecords,
    pub(super) queue: Option<Box<WaitQueue>>,
}

impl Outstanding {
    #[inline]
    fn is_empty(&self) -> bool {
        let Self { in_flight, reserved_cost, leases, queue, .. } = self;
        *in_flight == 0 && *reserved_cost == 0 && leases.leased_cost() == 0 && queue.is_none()
    }
}

impl ScopeState {
    #[inline]
    pub(super) fn outstanding(&mut self) -> Option<&mut Outstanding> {
        self.extended.as_mut()?.extra.as_deref_mut()
    }

    pub(super) fn outstanding_or_default(&mut self) -> &mut Outstanding {
        self.extended.get_or_insert_default().extra.get_or_insert_default()
    }

    /// Whether a call is in flight or waiting, or quota is reserved or leased.
    #[inline]
    pub(crate) fn has_outstanding(&mut self) -> bool {
        self.outstanding().is_some_and(|outstanding| !outstanding.is_empty())
    }

    /// Whether evicting it would change no decision.
    pub(crate) fn is_idle(&mut self, rule: &CompiledRule, now: Nanos) -> bool {
        self.has_expired(rule, now) && !self.has_outstanding()
    }

    /// Frees the memory that is no longer needed.
    pub(crate) fn compact(&mut self, rule: &CompiledRule, now: Nanos) {
        if let Some(extended) = &mut self.extended {
            extended.extra.take_if(|extra| extra.leases.is_allocated() && extra.is_empty());
        }
        self.shrink(rule, now);
    }

    /// Allocates for every bucket and for each thread's lease, so that no later call does.
    pub(crate) fn preallocate(&mut self, rule: &CompiledRule, thread_count: usize) {
        for CompiledLimit { limit, counter_index } in &rule.tier(None).limits {
            let bucket_count = limit.quota.min(limit.window.most_live() as u64);
            self.counter(*counter_index).reserve(bucket_count as usize);
        }
        self.outstanding_or_default().leases.preallocate(thread_count);
    }
}

/// What a scope must know when a call that it admitted completes.
#[derive(Clone, Copy, Default)]
pub(crate) struct ChargeRecord {
    layout_version: u32,
    pub(crate) refund_on: OutcomeSet,
    /// The call counts toward an in-flight cap.
    pub(crate) has_slot: bool,
}

/// A locked scope at one time, with its rule.
pub(crate) struct ScopeGuard<'a> {
    pub(crate) state: &'a mut ScopeState,
    pub(crate) rule: &'a CompiledRule,
    pub(crate) now: Nanos,
    layout: Layout,
}

impl<'a> ScopeGuard<'a> {
    #[inline(always)]
    pub(crate) fn new(state: &'a mut ScopeState, rule: &'a CompiledRule, now: Nanos) -> Self {
        let outstanding = state.outstanding();
        let has_expired_leases = outstanding.as_ref().is_some_and(|o| o.leases.have_expired(now));
        // Packing delays expiry, which would make waiters later than estimated.
        let has_queue = outstanding.is_some_and(|outstanding| outstanding.queue.is_some());
        let layout = if has_queue { Layout::Exact } else { rule.bucket_layout };
        let mut scope = Self { state, rule, now, layout };
        if has_expired_leases {
            scope.revoke_leases(None);
        }
        scope
    }

    pub(super) fn reserved_cost(&mut self) -> u128 {
        self.state.outstanding().map_or(0, |outstanding| outstanding.reserved_cost)
    }

    fn leased_cost(&mut self) -> u64 {
        self.state.outstanding().map_or(0, |outstanding| outstanding.leases.leased_cost())
    }

    /// The cost that fits every limit, beside what is reserved and leased.
    fn available_cost(&mut self, tier: &CompiledTier) -> u64 {
        let (reserved, leased) = (self.reserved_cost(), self.leased_cost());
        let available =
            |compiled| self.state.evaluator(compiled).available_cost(self.now, reserved);
        tier.limits.iter().map(available).min().unwrap_or(u64::MAX).saturating_sub(leased)
    }

    /// Whether the running totals alone show that nothing rejects a new call. It reads no closed
    /// bucket, which would be a cache miss.
    #[inline(always)]
    pub(crate) fn fits_totals(&mut self, tier: &CompiledTier, cost: u64) -> bool {
        self.state.inherit_usage(tier, self.now);
        // `Iterator::all` is not inlined here, which costs a tenth of a known key's decision.
        for compiled in &tier.limits {
            if !self.state.evaluator(compiled).fits_total(cost) {
                return false;
            }
        }
        tier.caps.is_empty() && !self.state.has_outstanding()
    }

    /// Evaluates a new call against the limits, the caps and the calls that wait. Without
    /// `needs_estimate`, its retry time behind waiters is only that of the first.
    #[inline(never)]
    pub(crate) fn evaluate(
        &mut self,
        tier: &CompiledTier,
        cost: u64,
        needs_estimate: bool,
        evaluation: &mut Evaluation,
    ) {
        let can_queue = || cost > 0 && tier.limits.iter().all(|c| c.limit.can_ever_fit(cost));
        let first_waiter = self.queue().and_then(|queue| queue.first_rejection);
        let behind_waiters =
            first_waiter.filter(|_| !needs_estimate && can_queue()).or_else(|| {
                // Quota that another thread has leased and not used must reject nobody.
                if self.leased_cost() > 0 && cost.max(1) > self.available_cost(tier) {
                    self.revoke_leases(None);
                }
                self.evaluate_limits(tier, cost, evaluation);
                self.estimate_behind_waiters(tier, cost)
            });
        self.evaluate_caps(tier, evaluation);
        if let Some((reason, retry_time)) = behind_waiters {
            evaluation.add_rejection(reason, retry_time, false);
        }
    }

    pub(crate) fn evaluate_limits(
        &mut self,
        tier: &CompiledTier,
        cost: u64,
        evaluation: &mut Evaluation,
    ) {
        let reserved = self.reserved_cost();
        self.state.evaluate_limits(tier, self.now, cost, reserved, evaluation);
    }

    #[inline]
    pub(crate) fn evaluate_caps(&mut self, tier: &CompiledTier, evaluation: &mut Evaluation) {
        for cap in &tier.caps {
            if self.state.outstanding().map_or(0, |outstanding| outstanding.in_flight) >= cap.max {
                let reason = Reason::TooManyInFlight { max: cap.max, per_key: cap.per_key };
                evaluation.add_rejection(reason, Rejected::FOREVER, cap.dry_run);
            }
        }
    }

    /// For a call whose quota was reserved, which dry-run limits take no part in.
    #[inline]
    pub(crate) fn evaluate_dry_runs(
        &mut self,
        tier: &CompiledTier,
        cost: u64,
        evaluation: &mut Evaluation,
    ) {
        for compiled in tier.limits.iter().filter(|compiled| compiled.limit.dry_run) {
            self.revoke_leases(None);
            self.state.evaluator(compiled).evaluate(self.now, cost, 0, evaluation);
        }
    }

    /// Counts the call toward the in-flight caps, and returns whether there are any.
    #[inline]
    pub(crate) fn acquire_slot(&mut self, tier: &CompiledTier, would_block: bool) -> bool {
        let has_slot = tier.caps.iter().any(|cap| !(would_block && cap.dry_run));
        if has_slot {
            self.state.outstanding_or_default().in_flight += 1;
        }
        has_slot
    }

    pub(crate) fn release_slot(&mut self) {
        self.state.outstanding_or_default().in_flight -= 1;
    }

    /// Charges a call as it goes to the service. A call that `was_reserved` has been paced already.
    #[inline(always)]
    pub(crate) fn charge(
        &mut self,
        tier: &CompiledTier,
        charge: Charge,
        was_reserved: bool,
        record: &mut ChargeRecord,
    ) {
        if !tier.is_window_only {
            if !was_reserved {
                self.state.pace(tier, charge, false, false);
            }
            self.state.pace(tier, charge, true, false);
            (record.layout_version, record.refund_on) = (self.rule.layout_version, tier.refund_on);
        }
        self.state.charge(tier, charge, self.layout);
    }

    /// Refunds the limits that do so for `outcome`. After a change of layout it is unknown which
    /// counters have the charge, so it stays.
    pub(crate) fn refund(
        &mut self,
        tier: &CompiledTier,
        charge: Charge,
        record: ChargeRecord,
        outcome: Outcome,
    ) {
        if record.layout_version != self.rule.layout_version {
            return;
        }
        let foreign = tier.foreign.iter().filter(|foreign| tier.charges_foreign(foreign));
        for compiled @ CompiledLimit { limit, counter_index } in tier.limits.iter().chain(foreign) {
            if charge.applies_to(compiled) && limit.refund_on.contains(outcome) {
                self.state.counter(*counter_index).refund(&limit.window, charge.time, charge.cost);
            }
        }
        self.note_freed_quota();
    }

    /// Sets quota aside for a call that fits now and reaches the service later.
    pub(crate) fn reserve(&mut self, tier: &CompiledTier, cost: u64, has_waited: bool) {
        self.state.pace(
            tier,
            Charge { time: self.now, cost, would_block: false },
            false,
            has_waited,
        );
        self.state.outstanding_or_default().reserved_cost += u128::from(cost);
    }

    /// Ends a reservation. If the last one `is_cancelled`, the pace goes back to the last charge.
    pub(crate) fn release_reserved(&mut self, cost: u64, is_cancelled: bool) {
        let Some(outstanding) = self.state.outstanding() else { return };
        outstanding.reserved_cost -= u128::from(cost);
        if is_cancelled && outstanding.reserved_cost == 0 {
            let shapers = self.state.extended.iter_mut().flat_map(|extended| &mut extended.shapers);
            shapers.for_each(Shaper::cancel_reserved_pace);
        }
    }

    /// Whether a key calls so often, with so much quota left, that a lease would pay for its memory.
    #[inline]
    pub(crate) fn is_hot(&mut self) -> bool {
        const MAX_GAP: Nanos = 500_000;
        const MIN_AVAILABLE_COST: u64 = 256;
        let (first, counter) = (self.rule.tier(None).limits.first(), self.state.counter(0));
        first.is_some_and(|c| c.limit.quota.saturating_sub(counter.total()) >= MIN_AVAILABLE_COST)
            && counter.newest_timestamp().is_some_and(|time| self.now < time + MAX_GAP)
    }

    /// Lets a thread spend from this scope without its lock, until the newest bucket closes. The rule
    /// must be [window-only](CompiledRule::is_window_only).
    pub(crate) fn grant_lease(&mut self, lease: &Lease) {
        self.revoke_leases(Some(lease));
        if self.has_waiters() {
            return;
        }
        let tier = self.rule.tier(None);
        let closes_at =
            |c: &CompiledLimit| self.state.counter(c.counter_index).closes_at(&c.limit.window);
        let until = tier.limits.iter().map(closes_at).min().unwrap_or(Nanos::MAX);
        let available = self.available_cost(tier);
        self.state.outstanding_or_default().leases.grant(lease, available, self.now, until);
    }

    /// Ends one thread's lease or all of them, and charges what they spent.
    pub(crate) fn revoke_leases(&mut self, only: Option<&Lease>) {
        while let Some((time, cost)) =
            self.state.outstanding().and_then(|o| o.leases.revoke_one(only))
        {
            let charge = Charge { time, cost, would_block: false };
            self.state.charge(self.rule.tier(None), charge, self.layout);
        }
    }

    pub(crate) fn append_quotas(&mut self, tier: &CompiledTier, quotas: &mut Vec<Quota>) {
        self.revoke_leases(None);
        self.state.inherit_usage(tier, self.now);
        let reserved = self.reserved_cost() + self.queued_cost();
        quotas.extend(
            tier.limits.iter().map(|c| self.state.evaluator(c).into_quota(self.now, reserved)),
        );
    }
}
