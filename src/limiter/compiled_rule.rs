//! The limits of one scope, laid out for evaluation.

use crate::admission::Digest;
use crate::leap_array::{Layout, Window};
use crate::outcome::OutcomeSet;
use crate::rule::{Allowance, Cap, Limit, Rule};
use crate::time::Nanos;

/// The global or the per-key part of a rule.
#[derive(Default)]
pub(super) struct CompiledRule {
    /// The window of each of a scope's counters.
    pub(super) windows: Vec<Window>,
    pub(super) bucket_layout: Layout,
    default_tier: CompiledTier,
    /// Sorted by the digest of the name.
    named_tiers: Vec<(Digest, CompiledTier)>,
    /// Equal in successive rules that charge each call to the same counters.
    pub(super) layout_version: u32,
}

#[derive(Default)]
pub(super) struct CompiledTier {
    pub(super) limits: Vec<CompiledLimit>,
    /// The counters that only other tiers have, with quotas of 0. Empty for a tier with no limits.
    pub(super) foreign: Vec<CompiledLimit>,
    /// It has limits, and some tier of the rule has foreign counters.
    pub(super) tracks_moves: bool,
    pub(super) caps: Vec<Cap>,
    /// The outcomes that some limit refunds.
    pub(super) refund_on: OutcomeSet,
    /// It has no cap, refund, pacing or warm-up.
    pub(super) is_window_only: bool,
}

pub(super) struct CompiledLimit {
    pub(super) limit: Limit,
    pub(super) counter_index: usize,
}

impl CompiledRule {
    pub(super) fn global(rule: &Rule, old: &Self) -> Self {
        Self::new(&rule.overall, [], old)
    }

    pub(super) fn per_key(rule: &Rule, old: &Self) -> Self {
        let named = rule.tiers.iter().map(|(name, limits)| (Digest::of(name), limits));
        Self { bucket_layout: Layout::Compact, ..Self::new(&rule.per_key, named, old) }
    }

    fn new<'a>(
        default: &Allowance,
        named: impl IntoIterator<Item = (Digest, &'a Allowance)>,
        old: &Self,
    ) -> Self {
        let mut counters = Vec::new();
        let mut rule =
            Self { default_tier: CompiledTier::new(default, &mut counters), ..Self::default() };
        let compile = |(name, limits)| (name, CompiledTier::new(limits, &mut counters));
        rule.named_tiers = named.into_iter().map(compile).collect();
        rule.named_tiers.sort_by_key(|(name, _)| *name);
        let has_foreign = rule
            .tier_names()
            .any(|name| (1..counters.len()).contains(&rule.tier(name).limits.len()));
        for tier in
            rule.named_tiers.iter_mut().map(|(_, tier)| tier).chain([&mut rule.default_tier])
        {
            tier.set_foreign(&counters);
            tier.tracks_moves = has_foreign && !tier.limits.is_empty();
        }
        rule.windows = counters.iter().map(|limit| limit.window).collect();
        rule.layout_version = old.layout_version.wrapping_add((!rule.has_same_layout(old)).into());
        rule
    }

    /// A name that the rule lacks gets the default tier.
    #[inline]
    pub(super) fn tier(&self, name: Option<Digest>) -> &CompiledTier {
        let find = |name| self.named_tiers.binary_search_by_key(&name, |(name, _)| *name).ok();
        name.and_then(find).map_or(&self.default_tier, |index| &self.named_tiers[index].1)
    }

    pub(super) fn tier_names(&self) -> impl Iterator<Item = Option<Digest>> {
        std::iter::once(None).chain(self.named_tiers.iter().map(|(name, _)| Some(*name)))
    }

    /// Whether calls differ only in cost and only time frees quota, so that a thread may lease quota
    /// and cache a rejection.
    #[inline]
    pub(super) fn is_window_only(&self) -> bool {
        self.named_tiers.is_empty() && self.default_tier.is_window_only
    }

    pub(super) fn longest_window(&self) -> Nanos {
        self.windows.iter().map(Window::length_nanos).max().unwrap_or(0)
    }

    /// Whether both rules charge a call of any tier to the same counters.
    fn has_same_layout(&self, other: &Self) -> bool {
        let target = |compiled: &CompiledLimit| (compiled.counter_index, compiled.limit.dry_run);
        self.windows == other.windows
            && self.tier_names().chain(other.tier_names()).all(|name| {
                self.tier(name).limits.iter().map(target).eq(other
                    .tier(name)
                    .limits
                    .iter()
                    .map(target))
            })
    }
}

impl CompiledTier {
    /// `counters` has each counter's limit, with a quota of 0. Tiers share the counter of limits that
    /// differ only in quota.
    fn new(allowance: &Allowance, counters: &mut Vec<Limit>) -> Self {
        let mut limits: Vec<CompiledLimit> = Vec::new();
        for &limit in &allowance.limits {
            let shape = Limit { quota: 0, ..limit };
            let is_free = |index: usize| limits.iter().all(|other| other.counter_index != index);
            let shared =
                (0..counters.len()).find(|&index| counters[index] == shape && is_free(index));
            let counter_index = shared.unwrap_or_else(|| {
                counters.push(shape);
                counters.len() - 1
            });
            limits.push(CompiledLimit { limit, counter_index });
        }
        let refund_on: OutcomeSet = allowance.limits.iter().map(|limit| limit.refund_on).collect();
        let is_window_only = allowance.caps.is_empty()
            && refund_on.is_empty()
            && !allowance.limits.iter().any(Limit::is_shaped);
        Self { limits, caps: allowance.caps.clone(), refund_on, is_window_only, ..Self::default() }
    }

    fn set_foreign(&mut self, counters: &[Limit]) {
        let is_foreign = |index| self.limits.iter().all(|own| own.counter_index != index);
        let foreign =
            (0..counters.len()).filter(|&index| !self.limits.is_empty() && is_foreign(index));
        self.foreign = foreign
            .map(|index| CompiledLimit { limit: counters[index], counter_index: index })
            .collect();
    }

    /// Whether this tier's calls count in a foreign counter. One with refunds or in a dry run counts
    /// only the calls of tiers that have such a limit too.
    pub(super) fn charges_foreign(&self, foreign: &CompiledLimit) -> bool {
        let class = |compiled: &CompiledLimit| (compiled.limit.refund_on, compiled.limit.dry_run);
        class(foreign) == Default::default()
            || self.limits.iter().any(|own| class(own) == class(foreign))
    }

    pub(super) fn is_empty(&self) -> bool {
        self.limits.is_empty() && self.caps.is_empty()
    }
}
