use crate::leap_array::WindowCounter;
use crate::rule::Limit;
use crate::time::Nanos;

/// How far a limit has warmed up. It gains a second for each second in which the window holds at
/// least a quarter of the limit, and loses one for each other second.
#[derive(Clone, Copy)]
pub(super) struct WarmUpState {
    /// From zero to the warm-up period, as of `at`.
    level: Nanos,
    at: Nanos,
    /// When the window falls under a quarter, if no more calls come.
    loaded_until: Nanos,
}

fn cold_quota(limit: &Limit) -> u64 {
    (limit.quota / 3).max(1).min(limit.quota)
}

fn load_threshold(limit: &Limit) -> u64 {
    (limit.quota / 4).max(1)
}

impl WarmUpState {
    /// Cold, unless warm-up was added to the rule of a service that is under load.
    pub(super) fn new(limit: &Limit, counter: &mut WindowCounter, now: Nanos) -> Self {
        let mut state = Self { level: 0, at: now, loaded_until: now };
        state.update(limit, counter, now);
        Self { level: if state.loaded_until > now { limit.warm_up } else { 0 }, ..state }
    }

    fn level_at(&self, limit: &Limit, now: Nanos) -> Nanos {
        let gained = now.min(self.loaded_until).saturating_sub(self.at);
        let lost = now.saturating_sub(self.loaded_until);
        (self.level + gained).min(limit.warm_up).saturating_sub(lost)
    }

    pub(super) fn is_cold(&self, now: Nanos) -> bool {
        now >= self.loaded_until + self.level + (self.loaded_until - self.at)
    }

    pub(super) fn quota(&self, limit: &Limit, now: Nanos) -> u64 {
        let withheld = u128::from(limit.quota - cold_quota(limit));
        // To the nearest, or the moment between two windows' calls would always cost the last unit.
        let period = u128::from(limit.warm_up);
        let earned = (withheld * u128::from(self.level_at(limit, now)) + period / 2) / period;
        cold_quota(limit) + earned as u64
    }

    /// The quota at the latest call, which sets the pace of the next.
    pub(super) fn last_quota(&self, limit: &Limit) -> u64 {
        self.quota(limit, self.at)
    }

    /// A quota that a call of this cost can count on however late it comes back. The quota falls
    /// only while the window is under a quarter full, when a small call fits even the cold one.
    pub(super) fn guaranteed_quota(&self, limit: &Limit, now: Nanos, cost: u64) -> u64 {
        let is_small = cost.saturating_add(load_threshold(limit) - 1) <= cold_quota(limit);
        if is_small { self.quota(limit, now) } else { cold_quota(limit) }
    }

    /// Called after each charge.
    pub(super) fn update(&mut self, limit: &Limit, counter: &mut WindowCounter, now: Nanos) {
        counter.expire(limit.window.live_from(now));
        let spare = counter.total().checked_sub(load_threshold(limit));
        let timestamp = spare.and_then(|spare| counter.timestamp_freeing(spare + 1));
        let loaded_until = timestamp.map_or(now, |timestamp| limit.window.expires_at(timestamp));
        *self = Self { level: self.level_at(limit, now), at: now, loaded_until };
    }
}
