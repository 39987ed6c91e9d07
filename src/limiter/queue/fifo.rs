use std::collections::{BTreeMap, BTreeSet};
use std::task::{Poll, Waker};

use super::estimate::WaitEstimator;
use super::waiter::{Waiter, Wakeups};
use crate::admission::{Digest, Reason, Rejected};
use crate::clock::Alarm;
use crate::limiter::compiled_rule::{CompiledRule, CompiledTier};
use crate::time::{MAX_DUE_TIME, Nanos};

/// Only the first waiter has a timer.
#[derive(Default)]
pub(crate) struct WaitQueue {
    /// By id, which is their order of arrival.
    waiters: BTreeMap<u64, Waiter>,
    /// The enforced deadlines, with their waiters' ids.
    deadlines: BTreeSet<(Nanos, u64)>,
    total_cost: u128,
    /// Waiters that were rejected, until they withdraw.
    rejected: BTreeMap<u64, Rejected>,
    estimator: Option<WaitEstimator>,
    /// Why the first waiter must wait, and until when. `None` has it evaluated again.
    pub(crate) first_rejection: Option<(Reason, Nanos)>,
    timer: Option<Alarm>,
}

impl WaitQueue {
    #[inline]
    pub(crate) fn first(&self) -> Option<&Waiter> {
        self.waiters.values().next()
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.waiters.is_empty() && self.rejected.is_empty()
    }

    pub(crate) fn total_cost(&self) -> u128 {
        self.total_cost
    }

    pub(crate) fn insert(&mut self, id: u64, waiter: Waiter, rule: &CompiledRule, now: Nanos) {
        self.estimator.take_if(|estimator| estimator.is_stale(self.waiters.len()));
        if let Some(estimator) = &mut self.estimator {
            let tier = rule.tier(waiter.tier);
            let (_, due) = estimator.estimate(tier, waiter.cost, now);
            estimator.push(tier, waiter.cost, due);
        }
        if let Some(deadline) = waiter.deadline.enforced_time() {
            self.deadlines.insert((deadline, id));
            self.first_rejection.take_if(|(_, due)| *due > deadline);
        }
        if self.waiters.first_key_value().is_none_or(|(&first, _)| id < first) {
            self.first_rejection = None;
        }
        self.total_cost += u128::from(waiter.cost);
        self.waiters.insert(id, waiter);
    }

    fn remove(&mut self, id: u64, wakeups: &mut Wakeups) -> bool {
        let Some(waiter) = self.waiters.remove(&id) else { return false };
        self.total_cost -= u128::from(waiter.cost);
        if let Some(deadline) = waiter.deadline.enforced_time() {
            self.deadlines.remove(&(deadline, id));
        }
        wakeups.0.extend(waiter.waker);
        true
    }

    fn reject(&mut self, id: u64, rejected: Rejected, wakeups: &mut Wakeups) {
        self.remove(id, wakeups);
        self.rejected.insert(id, rejected);
    }

    /// Returns false if the waiter has been granted already.
    pub(crate) fn withdraw(&mut self, id: u64, wakeups: &mut Wakeups) -> bool {
        self.remove(id, wakeups) || self.rejected.remove(&id).is_some()
    }

    /// Ready with `Ok` once the waiter has been granted. Until then it stores `waker`, and moves the
    /// previous one to `old_waker`, which must be dropped after the lock is released.
    pub(crate) fn poll(
        &mut self,
        id: u64,
        waker: &Waker,
        old_waker: &mut Option<Waker>,
    ) -> Poll<Result<(), Rejected>> {
        let Some(waiter) = self.waiters.get_mut(&id) else {
            return Poll::Ready(self.rejected.get(&id).copied().map_or(Ok(()), Err));
        };
        if waiter.waker.as_ref().is_none_or(|old| !old.will_wake(waker)) {
            *old_waker = waiter.waker.replace(waker.clone());
        }
        let thread = Alarm::driver_here();
        waiter.timer_thread = thread;
        let is_first = || self.waiters.keys().next() == Some(&id);
        self.timer.take_if(|timer| !timer.is_driven_by(thread) && is_first());
        Poll::Pending
    }

    /// For a key's waiters, under a new rule that has global limits too.
    pub(crate) fn enforce_deadlines(&mut self, slack: Nanos) {
        for (&id, waiter) in &mut self.waiters {
            waiter.deadline.enforce(slack);
            self.deadlines.extend(waiter.deadline.enforced_time().map(|deadline| (deadline, id)));
        }
    }

    pub(crate) fn note_freed_quota(&mut self) {
        self.first_rejection = None;
        self.estimator.iter_mut().for_each(WaitEstimator::note_freed_quota);
    }

    /// The tier and cost of the first waiter, if it must be evaluated at `now`.
    #[inline]
    pub(crate) fn first_due(&self, now: Nanos) -> Option<(Option<Digest>, u64)> {
        let is_due = self.first_rejection.is_none_or(|(_, due)| now >= due);
        is_due.then(|| self.first().map(|first| (first.tier, first.cost)))?
    }

    /// Takes the first waiter's new evaluation. With no `rejection` it leaves the queue, granted.
    pub(crate) fn update_first(
        &mut self,
        rejection: Option<(Reason, Nanos)>,
        now: Nanos,
        wakeups: &mut Wakeups,
    ) {
        let Some((&first_id, first)) = self.waiters.first_key_value() else { return };
        let due = rejection.map_or(now, |(_, due)| due);
        let previous = std::mem::replace(&mut self.first_rejection, rejection);
        if let Some(estimator) = &mut self.estimator {
            estimator
                .note_first_waiter(previous.map_or(0, |(_, old)| due - old), rejection.is_none());
        }
        let Some((reason, _)) = rejection else {
            self.remove(first_id, wakeups);
            return;
        };
        if let Some(&(_, earliest_id)) = self.deadlines.first().filter(|(time, _)| *time < due) {
            // The first is preferred, since the others may be in time without it.
            let is_first_late = first.deadline.enforced_time().is_some_and(|time| time < due);
            let id = if is_first_late { first_id } else { earliest_id };
            self.reject(id, Rejected::until(reason, due, now), wakeups);
            self.note_freed_quota();
        }
    }

    pub(crate) fn update_timer(
        &mut self,
        wakeups: &mut Wakeups,
        set_timer: impl FnOnce(Nanos, Option<Alarm>, &Waiter) -> Option<Alarm>,
    ) {
        let Some((first, (_, due))) = self.waiters.values_mut().next().zip(self.first_rejection)
        else {
            (self.timer, self.estimator) = (None, None);
            return;
        };
        if self.timer.as_ref().is_none_or(|timer| !timer.will_ring_by(due)) {
            self.timer = set_timer(due, self.timer.take(), first);
        }
        // With no timer that it can rely on, the first waiter is woken to set one on its own runtime.
        let (timer, thread) = (self.timer.as_mut(), first.timer_thread);
        let needs_timer =
            |waker: &mut Waker| !timer.is_some_and(|timer| timer.serves(waker, thread));
        wakeups.0.extend(first.waker.take_if(needs_timer));
    }

    pub(crate) fn has_estimate(&self) -> bool {
        self.estimator.as_ref().is_some_and(|estimator| !estimator.is_stale(self.waiters.len()))
    }

    /// Runs every waiter through `estimator`, and keeps it. Given `wakeups`, it evaluates the first
    /// waiter afresh and rejects each one that would miss its deadline.
    pub(crate) fn simulate(
        &mut self,
        mut estimator: WaitEstimator,
        rule: &CompiledRule,
        now: Nanos,
        wakeups: Option<&mut Wakeups>,
    ) {
        self.first_rejection.take_if(|_| wakeups.is_some());
        // The first waiter is not evaluated before it is due, even if warm-up has made room since.
        estimator.last_due_time =
            self.first_rejection.map_or(now, |(_, due)| due.min(MAX_DUE_TIME));
        let (mut late, mut last_reason) = (Vec::new(), None);
        for (&id, waiter) in &self.waiters {
            let tier = rule.tier(waiter.tier);
            let (reason, due) = estimator.estimate(tier, waiter.cost, now);
            let is_late = due > waiter.deadline.time.max(now) || due == Rejected::FOREVER;
            match reason.or(last_reason) {
                Some(reason) if is_late && wakeups.is_some() => {
                    late.push((id, Rejected::until(reason, due, now)));
                }
                reason => {
                    estimator.push(tier, waiter.cost, due);
                    last_reason = reason;
                }
            }
        }
        self.estimator = Some(estimator);
        if let Some(wakeups) = wakeups {
            late.into_iter().for_each(|(id, rejected)| self.reject(id, rejected, wakeups));
        }
    }

    pub(crate) fn estimate_new_call(
        &mut self,
        tier: &CompiledTier,
        cost: u64,
        now: Nanos,
    ) -> Option<(Reason, Nanos)> {
        let (reason, due) = self.estimator.as_mut()?.estimate(tier, cost, now);
        let (first_reason, first_due) = self.first_rejection?;
        Some((reason.unwrap_or(first_reason), due.max(first_due).max(now + 1)))
    }
}
