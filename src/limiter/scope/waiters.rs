//! Moves calls through one scope's queue.

use super::guard::ScopeGuard;
use crate::admission::{Reason, Rejected};
use crate::clock::Alarm;
use crate::leap_array::WindowCounter;
use crate::limiter::compiled_rule::CompiledTier;
use crate::limiter::evaluation::Evaluation;
use crate::limiter::queue::{WaitEstimator, WaitQueue, Waiter, Wakeups};
use crate::time::Nanos;

impl ScopeGuard<'_> {
    #[inline]
    pub(crate) fn queue(&mut self) -> Option<&mut WaitQueue> {
        self.state.outstanding()?.queue.as_deref_mut()
    }

    #[inline]
    pub(crate) fn has_waiters(&mut self) -> bool {
        self.queue().is_some_and(|queue| queue.first().is_some())
    }

    pub(super) fn queued_cost(&mut self) -> u128 {
        self.queue().map_or(0, |queue| queue.total_cost())
    }

    /// Queues a call that has just been rejected for quota, in the order of its `id`.
    pub(crate) fn enqueue(&mut self, id: u64, waiter: Waiter) {
        self.revoke_leases(None);
        let queue = self.state.outstanding_or_default().queue.get_or_insert_default();
        queue.insert(id, waiter, self.rule, self.now);
    }

    /// Removes a waiter, or cancels its reservation if it has been granted one.
    pub(crate) fn withdraw(&mut self, id: u64, cost: u64, wakeups: &mut Wakeups) {
        if !self.queue().is_some_and(|queue| queue.withdraw(id, wakeups)) {
            self.release_reserved(cost, true);
        }
        self.note_freed_quota();
    }

    pub(super) fn note_freed_quota(&mut self) {
        self.queue().into_iter().for_each(WaitQueue::note_freed_quota);
    }

    /// Reserves quota for the first waiters while they fit, and wakes them. `set_timer` is handed the
    /// next one's due time, the previous timer and that waiter.
    #[inline(never)]
    pub(crate) fn grant_waiters(
        &mut self,
        wakeups: &mut Wakeups,
        set_timer: impl FnOnce(Nanos, Option<Alarm>, &Waiter) -> Option<Alarm>,
    ) {
        let (rule, now) = (self.rule, self.now);
        while let Some((tier, cost)) = self.queue().and_then(|queue| queue.first_due(now)) {
            let (tier, mut evaluation) = (rule.tier(tier), Evaluation::new(now));
            self.evaluate_limits(tier, cost, &mut evaluation);
            let rejection = evaluation.reason_and_retry_time();
            self.queue().into_iter().for_each(|queue| queue.update_first(rejection, now, wakeups));
            if rejection.is_none() {
                self.reserve(tier, cost, true);
            }
        }
        if let Some(outstanding) = self.state.outstanding() {
            if let Some(queue) = &mut outstanding.queue {
                queue.update_timer(wakeups, set_timer);
            }
            outstanding.queue.take_if(|queue| queue.is_empty());
        }
    }

    /// The usage as it will be once every reservation has been committed.
    fn create_estimator(&mut self) -> Option<WaitEstimator> {
        let (rule, now) = (self.rule, self.now);
        let usage = self.state.copy_live(rule, now, WindowCounter::clone);
        let reserved = u64::try_from(self.reserved_cost()).unwrap_or(u64::MAX);
        let tier = rule.tier(self.queue()?.first()?.tier);
        Some(WaitEstimator::new(usage, tier, reserved, now))
    }

    /// Why a new call must queue behind the waiters, and until when, if there are any.
    pub(super) fn estimate_behind_waiters(
        &mut self,
        tier: &CompiledTier,
        cost: u64,
    ) -> Option<(Reason, Nanos)> {
        let (rule, now) = (self.rule, self.now);
        if cost == 0 || !self.has_waiters() {
            return None;
        }
        if !self.queue()?.has_estimate() {
            let estimator = self.create_estimator()?;
            self.queue()?.simulate(estimator, rule, now, None);
        }
        self.queue()?.estimate_new_call(tier, cost, now)
    }

    /// Rejects the waiters that a new rule would keep past their deadlines.
    pub(crate) fn reject_late_waiters(&mut self, wakeups: &mut Wakeups) {
        let (rule, now) = (self.rule, self.now);
        if self.has_waiters()
            && let Some((estimator, queue)) = self.create_estimator().zip(self.queue())
        {
            queue.simulate(estimator, rule, now, Some(wakeups));
        }
    }

    /// For the global scope: the cost that waits in the keys' queues, and comes here next.
    pub(crate) fn key_queued_cost(&mut self) -> &mut u128 {
        &mut self.state.outstanding_or_default().key_queued_cost
    }

    /// A lower bound on the wait of a new call that goes after those in the keys' queues.
    pub(crate) fn estimate_behind_key_queues(&mut self, cost: u64) -> Option<Rejected> {
        let key_queued = self.state.outstanding()?.key_queued_cost;
        if key_queued == 0 || cost == 0 {
            return None;
        }
        self.revoke_leases(None);
        let (needed, reserved) =
            (key_queued + self.queued_cost() + u128::from(cost), self.reserved_cost());
        let enforced =
            self.rule.tier(None).limits.iter().filter(|compiled| !compiled.limit.dry_run);
        let rejections = enforced.map(|compiled| {
            let due = self.state.evaluator(compiled).earliest_end(self.now, needed, reserved);
            Rejected::until(Reason::QuotaSpent(compiled.limit), due, self.now)
        });
        rejections.max_by_key(Rejected::wait)
    }
}
