use super::limit::{LimitEvaluator, Shaper};
use crate::leap_array::{Layout, WindowCounter};
use crate::limiter::compiled_rule::{CompiledLimit, CompiledRule, CompiledTier};
use crate::limiter::evaluation::Evaluation;
use crate::limiter::migration::Migration;
use crate::time::Nanos;

/// What one scope has used: a counter for each window of its [`CompiledRule`].
///
/// It is four words. All but the first counter is behind one pointer, `T` included.
#[derive(Default)]
pub(crate) struct Usage<T = ()> {
    first: WindowCounter,
    pub(super) extended: Option<Box<ExtendedUsage<T>>>,
}

/// The vectors are by counter index, and grow on first use.
#[derive(Default)]
pub(super) struct ExtendedUsage<T> {
    /// From index 1 on.
    counters: Vec<WindowCounter>,
    pub(super) shapers: Vec<Shaper>,
    pub(super) tier_states: Vec<TierState>,
    pub(super) extra: Option<Box<T>>,
}

/// How a counter relates to the tier of its key's latest charge.
#[derive(Clone, Copy, Default, PartialEq)]
pub(super) enum TierState {
    /// The key has not moved to or from its tier lately. Only such a counter inherits usage.
    #[default]
    Untracked,
    /// Its own tier charged it last.
    Current,
    /// It was copied for a decision or a read, and its own tier has not charged it.
    Inherited,
    /// The key has left its tier.
    Former { last_own_charge: Nanos },
}

/// An admitted call, as it is charged.
#[derive(Clone, Copy)]
pub(crate) struct Charge {
    pub(crate) time: Nanos,
    pub(crate) cost: u64,
    /// Dry-run limits are not charged for a call that one of them would have rejected.
    pub(crate) would_block: bool,
}

impl Charge {
    #[inline]
    pub(super) fn applies_to(&self, compiled: &CompiledLimit) -> bool {
        self.cost > 0 && !(self.would_block && compiled.limit.dry_run)
    }
}

pub(super) fn get_or_grow<T: Default>(items: &mut Vec<T>, index: usize) -> &mut T {
    if index >= items.len() {
        items.reserve_exact(index + 1 - items.len());
        items.resize_with(index + 1, T::default);
    }
    &mut items[index]
}

impl<T: Default> Usage<T> {
    #[inline(always)]
    pub(super) fn counter(&mut self, index: usize) -> &mut WindowCounter {
        if index == 0 { &mut self.first } else { self.extended_counter(index) }
    }

    #[inline(never)]
    fn extended_counter(&mut self, index: usize) -> &mut WindowCounter {
        get_or_grow(&mut self.extended.get_or_insert_default().counters, index - 1)
    }

    /// Those that have been allocated, by index.
    pub(super) fn counters(&mut self) -> impl Iterator<Item = &mut WindowCounter> {
        let extended = self.extended.iter_mut().flat_map(|extended| &mut extended.counters);
        std::iter::once(&mut self.first).chain(extended)
    }

    #[inline(always)]
    pub(super) fn evaluator<'a>(&'a mut self, compiled: &'a CompiledLimit) -> LimitEvaluator<'a> {
        let CompiledLimit { limit, counter_index } = compiled;
        if limit.is_shaped() {
            return self.shaped_evaluator(compiled);
        }
        LimitEvaluator { limit, counter: self.counter(*counter_index), shaper: None }
    }

    #[inline(never)]
    fn shaped_evaluator<'a>(&'a mut self, compiled: &'a CompiledLimit) -> LimitEvaluator<'a> {
        let &CompiledLimit { ref limit, counter_index: index } = compiled;
        let ExtendedUsage { counters, shapers, .. } = &mut **self.extended.get_or_insert_default();
        let counter = index.checked_sub(1).map_or(&mut self.first, |i| get_or_grow(counters, i));
        LimitEvaluator { limit, counter, shaper: Some(get_or_grow(shapers, index)) }
    }

    /// Adds each limit of `tier` that has no room for `cost` beside `reserved` to `evaluation`.
    pub(crate) fn evaluate_limits(
        &mut self,
        tier: &CompiledTier,
        now: Nanos,
        cost: u64,
        reserved: u128,
        evaluation: &mut Evaluation,
    ) {
        self.inherit_usage(tier, now);
        for compiled in &tier.limits {
            self.evaluator(compiled).evaluate(now, cost, reserved, evaluation);
        }
    }

    #[inline(always)]
    pub(crate) fn charge(&mut self, tier: &CompiledTier, charge: Charge, layout: Layout) {
        if tier.tracks_moves {
            self.charge_foreign(tier, charge, layout);
        }
        for compiled in tier.limits.iter().filter(|compiled| charge.applies_to(compiled)) {
            self.evaluator(compiled).charge(charge.time, charge.cost, layout);
        }
    }

    /// Schedules the call in each paced limit that is, or is not, a `dry_run`.
    #[inline]
    pub(crate) fn pace(
        &mut self,
        tier: &CompiledTier,
        charge: Charge,
        dry_run: bool,
        has_waited: bool,
    ) {
        for compiled @ CompiledLimit { limit, .. } in &tier.limits {
            if limit.paced && limit.dry_run == dry_run && charge.applies_to(compiled) {
                self.evaluator(compiled).pace(charge.time, charge.cost, has_waited);
            }
        }
    }

    /// Whether nothing that was charged still has an effect.
    pub(super) fn has_expired(&mut self, rule: &CompiledRule, now: Nanos) -> bool {
        self.counters()
            .zip(&rule.windows)
            .all(|(counter, window)| !counter.counts_from(window.live_from(now)))
            && self.extended.iter().flat_map(|extended| &extended.shapers).all(|s| s.is_idle(now))
    }

    /// The usage that still counts, with each counter copied by `copy`.
    pub(crate) fn copy_live<U: Default>(
        &mut self,
        rule: &CompiledRule,
        now: Nanos,
        copy: fn(&WindowCounter) -> WindowCounter,
    ) -> Usage<U> {
        let mut live = Usage::<U>::default();
        for (index, (counter, window)) in self.counters().zip(&rule.windows).enumerate() {
            counter.expire(window.live_from(now));
            *live.counter(index) = copy(counter);
        }
        if let Some(from) =
            self.extended.as_ref().filter(|e| e.shapers.len() + e.tier_states.len() > 0)
        {
            let to = live.extended.get_or_insert_default();
            (to.shapers, to.tier_states) = (from.shapers.clone(), from.tier_states.clone());
        }
        live
    }

    pub(crate) fn migrate(&mut self, migration: &Migration) {
        let mut old: Vec<_> = self.counters().map(std::mem::take).collect();
        let shapers = self.extended.as_mut().map_or(Vec::new(), |extended| {
            (extended.counters, extended.tier_states) = Default::default();
            std::mem::take(&mut extended.shapers)
        });
        for (counter, &live_from) in old.iter_mut().zip(&migration.old_live_from) {
            counter.expire(live_from);
        }
        for (index, sources) in migration.sources.iter().enumerate() {
            let live = sources.iter().filter_map(|&source| {
                let mut counter = old.get(source)?.clone();
                counter.expire(migration.new_live_from[index]);
                (counter.total() > 0).then_some(counter)
            });
            if let Some(counter) = live.reduce(WindowCounter::covering) {
                *self.counter(index) = counter;
            }
            if let Some(&shaper) = sources.iter().find_map(|&source| shapers.get(source)) {
                *get_or_grow(&mut self.extended.get_or_insert_default().shapers, index) = shaper;
            }
        }
    }

    /// Frees the memory that no longer holds anything.
    pub(super) fn shrink(&mut self, rule: &CompiledRule, now: Nanos) {
        self.counters()
            .zip(&rule.windows)
            .for_each(|(counter, window)| counter.compact(window, now));
        self.extended.take_if(|extended| {
            let ExtendedUsage { counters, shapers, tier_states, extra } = &**extended;
            counters.len() + shapers.len() + tier_states.len() == 0 && extra.is_none()
        });
    }
}
