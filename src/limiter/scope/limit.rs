//! The arithmetic of one limit.

use std::time::Duration;

use super::pacer::Pacer;
use super::warm_up::WarmUpState;
use crate::admission::{Quota, Reason, Rejected};
use crate::leap_array::{Layout, WindowCounter};
use crate::limiter::evaluation::Evaluation;
use crate::rule::Limit;
use crate::time::{MAX_DUE_TIME, Nanos};

/// The state of a limit that paces or warms up, beside its counter.
#[derive(Clone, Copy, Default)]
pub(super) struct Shaper {
    pacer: Pacer,
    warm_up_state: Option<WarmUpState>,
}

impl Shaper {
    pub(super) fn cancel_reserved_pace(&mut self) {
        self.pacer.cancel_reserved();
    }

    pub(super) fn is_idle(&self, now: Nanos) -> bool {
        self.warm_up_state.is_none_or(|state| state.is_cold(now))
    }
}

/// One limit with its state. `reserved` parameters are the cost that is set aside in the scope.
pub(super) struct LimitEvaluator<'a> {
    pub(super) limit: &'a Limit,
    pub(super) counter: &'a mut WindowCounter,
    pub(super) shaper: Option<&'a mut Shaper>,
}

impl LimitEvaluator<'_> {
    /// Whether `cost` fits even if no bucket has expired.
    #[inline]
    pub(super) fn fits_total(&self, cost: u64) -> bool {
        self.shaper.is_none()
            && cost.max(1) <= self.limit.quota.saturating_sub(self.counter.total())
    }

    fn warm_up_state(&mut self, now: Nanos) -> Option<&mut WarmUpState> {
        let (limit, counter) = (self.limit, &mut *self.counter);
        let shaper = self.shaper.as_mut().filter(|_| limit.warm_up > 0)?;
        Some(shaper.warm_up_state.get_or_insert_with(|| WarmUpState::new(limit, counter, now)))
    }

    /// The limit, less what warm-up withholds.
    fn quota_at(&mut self, now: Nanos) -> u64 {
        let limit = self.limit;
        self.warm_up_state(now).map_or(limit.quota, |state| state.quota(limit, now))
    }

    /// Reservations do not count against a dry run.
    fn counted(&self, reserved: u128) -> u128 {
        if self.limit.dry_run { 0 } else { reserved }
    }

    pub(super) fn available_cost(&mut self, now: Nanos, reserved: u128) -> u64 {
        self.counter.expire(self.limit.window.live_from(now));
        let free = self.quota_at(now).saturating_sub(self.counter.total());
        u128::from(free).saturating_sub(self.counted(reserved)) as u64
    }

    pub(super) fn evaluate(
        &mut self,
        now: Nanos,
        cost: u64,
        reserved: u128,
        evaluation: &mut Evaluation,
    ) {
        let (limit, reserved) = (self.limit, self.counted(reserved));
        if !limit.can_ever_fit(cost) {
            return evaluation.add_rejection(
                Reason::NeverFits(*limit),
                Rejected::FOREVER,
                limit.dry_run,
            );
        }
        let paced_time = self.paced_time(now, cost);
        // Warm-up can take back the room that it gave, while the call waits for the pace or another limit.
        let may_cool = limit.warm_up > 0 && reserved == 0;
        let fits = cost <= self.available_cost(now, reserved) && !(may_cool && paced_time > now);
        let retry_time =
            paced_time.max(if fits { now } else { self.fit_time(now, cost, reserved) });
        if retry_time > now {
            evaluation.add_rejection(Reason::QuotaSpent(*limit), retry_time, limit.dry_run);
        } else if may_cool && !limit.dry_run {
            evaluation.delay_retry_until(self.fit_time(now, cost, 0));
        }
    }

    /// When there is sure to be room for `cost`.
    fn fit_time(&mut self, now: Nanos, cost: u64, reserved: u128) -> Nanos {
        let limit = self.limit;
        let quota = self
            .warm_up_state(now)
            .map_or(limit.quota, |state| state.guaranteed_quota(limit, now, cost));
        // A call too costly for a cold limit goes into an empty window, or it could never warm it.
        match u128::from(quota.saturating_sub(cost)).checked_sub(reserved) {
            Some(max_total) => self.time_of_total(now, max_total as u64),
            // Reservations fill the window, and will be charged no earlier than `now`.
            None => limit.window.expires_at(limit.window.first_stamp(now)),
        }
    }

    /// When the window will hold no more than `total`.
    fn time_of_total(&self, now: Nanos, total: u64) -> Nanos {
        let excess = self.counter.total().saturating_sub(total);
        let timestamp = self.counter.timestamp_freeing(excess).filter(|_| excess > 0);
        timestamp.map_or(now, |timestamp| self.limit.window.expires_at(timestamp))
    }

    /// The earliest that the last of `needed` units could go after `reserved`, with the limit fully warm.
    pub(super) fn earliest_end(&mut self, now: Nanos, needed: u128, reserved: u128) -> Nanos {
        let (window, quota) = (self.limit.window, u128::from(self.limit.quota.max(1)));
        let length = u128::from(window.length_nanos());
        self.counter.expire(window.live_from(now));
        // The last unit goes a whole number of windows after one of the first window's worth.
        let before = needed + reserved - 1;
        let first = self.time_of_total(now, (quota - 1 - before % quota) as u64);
        let by_window =
            length.saturating_mul(before / quota).saturating_add(window.first_stamp(first).into());
        let pacing = if self.limit.paced { length.saturating_mul(needed - 1) / quota } else { 0 };
        let by_pace = pacing.saturating_add(self.paced_time(now, 1).max(now).into());
        by_window.max(by_pace).min(MAX_DUE_TIME.into()) as Nanos
    }

    /// When pacing lets a call go.
    #[inline]
    fn paced_time(&mut self, now: Nanos, cost: u64) -> Nanos {
        let limit = self.limit;
        let quota = self.warm_up_state(now).map_or(limit.quota, |state| state.last_quota(limit));
        let pacer = self.shaper.as_ref().filter(|_| limit.paced && cost > 0).map(|s| s.pacer);
        pacer.map_or(0, |pacer| pacer.due(limit.window.length_nanos(), quota, cost))
    }

    /// Schedules a call in a paced limit.
    pub(super) fn pace(&mut self, now: Nanos, cost: u64, has_waited: bool) {
        let due = self.paced_time(now, cost);
        self.shaper.iter_mut().for_each(|shaper| shaper.pacer.release(due, now, has_waited));
    }

    #[inline(always)]
    pub(super) fn charge(&mut self, now: Nanos, cost: u64, layout: Layout) {
        if self.shaper.is_none() {
            return self.counter.charge(&self.limit.window, now, cost, layout);
        }
        self.charge_shaped(now, cost, layout);
    }

    #[inline(never)]
    fn charge_shaped(&mut self, now: Nanos, cost: u64, layout: Layout) {
        // A new key's first call was evaluated on an empty state, and must not count as earlier load.
        self.warm_up_state(now);
        self.counter.charge(&self.limit.window, now, cost, layout);
        if let Some(Shaper { pacer, warm_up_state }) = &mut self.shaper {
            pacer.note_charge();
            warm_up_state.iter_mut().for_each(|state| state.update(self.limit, self.counter, now));
        }
    }

    pub(super) fn into_quota(mut self, now: Nanos, reserved: u128) -> Quota {
        let (remaining, reserved) = (self.available_cost(now, reserved), self.counted(reserved));
        let used = u64::try_from(u128::from(self.counter.total()) + reserved).unwrap_or(u64::MAX);
        let can_grow = used > 0 && remaining < self.limit.quota;
        let more_in = can_grow
            .then(|| Duration::from_nanos(self.fit_time(now, remaining + 1, reserved) - now));
        Quota { limit: *self.limit, used, remaining, more_in }
    }
}
