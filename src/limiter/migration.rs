//! Which counters carry over when a rule changes.

use super::compiled_rule::{CompiledLimit, CompiledRule};
use crate::rule::Limit;
use crate::time::Nanos;

pub(super) struct Migration {
    /// For each old counter, the earliest timestamp that still counted at the change.
    pub(super) old_live_from: Vec<Nanos>,
    pub(super) new_live_from: Vec<Nanos>,
    /// For each new counter, the old ones that it may take over. Tiers can make that several.
    pub(super) sources: Vec<Vec<usize>>,
}

impl Migration {
    /// `None` if both rules use the same counters.
    pub(super) fn new(old: &CompiledRule, new: &CompiledRule, now: Nanos) -> Option<Self> {
        if old.layout_version == new.layout_version {
            return None;
        }
        let mut sources = vec![Vec::new(); new.windows.len()];
        for name in new.tier_names().chain(old.tier_names()) {
            for (new, old) in pair_limits(&new.tier(name).limits, &old.tier(name).limits) {
                if !sources[new.counter_index].contains(&old.counter_index) {
                    sources[new.counter_index].push(old.counter_index);
                }
            }
        }
        let [old_live_from, new_live_from] = [old, new]
            .map(|rule| rule.windows.iter().map(|window| window.live_from(now)).collect());
        Some(Self { old_live_from, new_live_from, sources })
    }
}

/// Pairs limits by equal window, and the rest in order. Among equal windows, equal options pair first,
/// so that adding a dry run does not take an enforced limit's usage.
fn pair_limits<'a>(
    new: &'a [CompiledLimit],
    old: &'a [CompiledLimit],
) -> Vec<(&'a CompiledLimit, &'a CompiledLimit)> {
    let (mut new, mut old): (Vec<_>, Vec<_>) = (new.iter().collect(), old.iter().collect());
    let mut pairs = Vec::new();
    let tests: [fn(&Limit, &Limit) -> bool; 4] = [
        |a, b| {
            a.window.length() == b.window.length()
                && a.refund_on == b.refund_on
                && a.dry_run == b.dry_run
        },
        |a, b| a.window.length() == b.window.length() && a.refund_on == b.refund_on,
        |a, b| a.window.length() == b.window.length(),
        |_, _| true,
    ];
    for is_partner in tests {
        new.retain(|&compiled| {
            let partner = old.iter().position(|old| is_partner(&compiled.limit, &old.limit));
            pairs.extend(partner.map(|index| (compiled, old.remove(index))));
            partner.is_none()
        });
    }
    pairs
}
