//! Carries a key's usage between tiers whose limits have different counters, as `window.lua` does.

use super::usage::{Charge, TierState, Usage, get_or_grow};
use crate::leap_array::{Layout, WindowCounter};
use crate::limiter::compiled_rule::{CompiledLimit, CompiledTier};
use crate::time::Nanos;

impl<T: Default> Usage<T> {
    /// Starts each of `tier`'s counters that is not in use from the foreign one of the nearest length.
    #[inline]
    pub(super) fn inherit_usage(&mut self, tier: &CompiledTier, now: Nanos) {
        if !tier.foreign.is_empty() {
            tier.limits.iter().for_each(|own| self.inherit_counter(own, &tier.foreign, now));
        }
    }

    fn inherit_counter(&mut self, own: &CompiledLimit, foreign: &[CompiledLimit], now: Nanos) {
        if self.tier_state(own) != TierState::Untracked {
            return;
        }
        let length = |compiled: &CompiledLimit| compiled.limit.window.length_nanos() as f64;
        let distance = |compiled| (length(compiled) / length(own)).ln().abs();
        let in_use = foreign.iter().filter(|source| self.last_charge_time(source, now).is_some());
        let Some(source) = in_use.min_by(|a, b| distance(a).total_cmp(&distance(b))) else {
            return;
        };
        if self.last_charge_time(own, now).is_some() {
            return self.set_tier_state(own, TierState::Current);
        }
        let live_from = own.limit.window.live_from(now).max(source.limit.window.live_from(now));
        if self.counter(source.counter_index).counts_from(live_from) {
            let mut inherited = self.counter(source.counter_index).clone();
            inherited.expire(live_from);
            *self.counter(own.counter_index) = inherited;
        }
        self.set_tier_state(own, TierState::Inherited);
    }

    /// Charges the counters of tiers that the key was in, each until one window after it left that
    /// tier, so that moving back and forth frees no quota.
    #[inline(never)]
    pub(super) fn charge_foreign(&mut self, tier: &CompiledTier, charge: Charge, layout: Layout) {
        self.inherit_usage(tier, charge.time);
        let mut own_state = TierState::Untracked;
        for foreign in &tier.foreign {
            let (window, last_charge) =
                (&foreign.limit.window, self.last_charge_time(foreign, charge.time));
            let last_own_charge = last_charge.and_then(|time| match self.tier_state(foreign) {
                TierState::Untracked | TierState::Current => Some(time),
                TierState::Former { last_own_charge } => Some(last_own_charge),
                TierState::Inherited => None,
            });
            let Some(last_own_charge) =
                last_own_charge.filter(|&time| time >= window.live_from(charge.time))
            else {
                self.set_tier_state(foreign, TierState::Untracked);
                if last_charge.is_some() {
                    *self.counter(foreign.counter_index) = WindowCounter::default();
                }
                continue;
            };
            own_state = TierState::Current;
            self.set_tier_state(foreign, TierState::Former { last_own_charge });
            if tier.charges_foreign(foreign) && charge.applies_to(foreign) {
                self.counter(foreign.counter_index).charge(
                    window,
                    charge.time,
                    charge.cost,
                    layout,
                );
            }
        }
        tier.limits.iter().for_each(|own| self.set_tier_state(own, own_state));
    }

    /// `None` unless the limit's counter was charged within its window.
    fn last_charge_time(&mut self, compiled: &CompiledLimit, now: Nanos) -> Option<Nanos> {
        let time = self.counters().nth(compiled.counter_index)?.newest_timestamp();
        time.filter(|&time| time >= compiled.limit.window.live_from(now))
    }

    fn tier_state(&self, compiled: &CompiledLimit) -> TierState {
        let states = self.extended.as_ref().map(|extended| &extended.tier_states);
        states.and_then(|states| states.get(compiled.counter_index)).copied().unwrap_or_default()
    }

    fn set_tier_state(&mut self, compiled: &CompiledLimit, state: TierState) {
        if self.tier_state(compiled) != state {
            let states = &mut self.extended.get_or_insert_default().tier_states;
            *get_or_grow(states, compiled.counter_index) = state;
        }
    }
}
