//! A shared rule, validated and compiled.

use std::sync::Arc;

use super::codec::{MAX_BUCKETS, MAX_QUOTA, MIN_WINDOW};
use super::error::SharedError;
use super::request::{BatchKey, ScriptRequest};
use super::tier::{LimiterContext, SharedTier};
use crate::admission::Digest;
use crate::leap_array::WindowKind;
use crate::rule::{Allowance, Limit, OnFault, Rule};
use crate::sync::LocalArc;

pub(super) struct ActiveRule {
    pub(super) rule: Rule,
    default_tier: LocalArc<SharedTier>,
    tiers: Vec<(Digest, LocalArc<SharedTier>)>,
    /// For calls that skip the per-key limits.
    pub(super) overall_only: LocalArc<SharedTier>,
}

impl ActiveRule {
    pub(super) fn new(context: &Arc<LimiterContext>, rule: Rule, on_fault: OnFault) -> Self {
        let compile = |per_key: &Allowance| {
            let limits = [&rule.overall.limits[..], &per_key.limits].concat();
            LocalArc::new(SharedTier::new(context, limits, on_fault))
        };
        let tiers =
            rule.tiers.iter().map(|(name, tier)| (Digest::of(name), compile(tier))).collect();
        let overall_only = compile(&Allowance::default());
        Self { default_tier: compile(&rule.per_key), tiers, overall_only, rule }
    }

    pub(super) fn get_tier(&self, name: Option<Digest>) -> &LocalArc<SharedTier> {
        let named = self.tiers.iter().find(|(other, _)| Some(*other) == name);
        named.map_or(&self.default_tier, |(_, tier)| tier)
    }

    /// A stored key expires by the window of the last rule that wrote it. Where this rule has a longer
    /// window than `old`, this rewrites the overall key and those that are known to be exhausted.
    pub(super) fn extend_key_lifetimes(&self, old: &Self) {
        let old_tiers = old.tiers.iter().map(|(name, tier)| (Some(*name), tier));
        for (name, old_tier) in old_tiers.chain([(None, &old.default_tier)]) {
            let tier = self.get_tier(name);
            let has_grown = |per_key| {
                let [old_window, new_window] = [old_tier, tier].map(|tier| {
                    let limits = tier.limits.iter().filter(|limit| limit.per_key == per_key);
                    limits.map(|limit| limit.window.length_nanos()).max()
                });
                old_window.is_some() && old_window < new_window
            };
            let mut keys = Vec::from_iter((name.is_none() && has_grown(false)).then_some(None));
            if has_grown(true) {
                keys.extend(old_tier.cache.list_exhausted_keys(old_tier.now()));
            }
            for key in keys {
                let batch_key = BatchKey::acquire(key, 0).to_charge(tier.now());
                let _queue_full = tier.enqueue(ScriptRequest::new(batch_key));
            }
        }
    }
}

/// Fails unless the script can enforce all of `rule`.
pub(crate) fn check_shareable(rule: &Rule) -> Result<(), SharedError> {
    let find_in_limit = |limit: &Limit| match limit.window {
        _ if limit.paced => Some("pacing"),
        _ if limit.warm_up > 0 => Some("warm-up"),
        _ if limit.quota > MAX_QUOTA => Some("a quota above 10^15"),
        window if window.kind() != WindowKind::Strict => Some("a window that is not strict"),
        window if window.buckets() > MAX_BUCKETS => Some("a window of over 100 buckets"),
        window if window.length_nanos() < MIN_WINDOW => Some("a window shorter than 1 ms"),
        _ => None,
    };
    let find_in_scope = |scope: &Allowance| match scope.caps.is_empty() {
        true => scope.limits.iter().find_map(find_in_limit),
        false => Some("a cap on calls in flight"),
    };
    let breaker = (!rule.breakers.is_empty()).then_some("a circuit breaker");
    match breaker.or_else(|| rule.scopes().find_map(find_in_scope)) {
        None => Ok(()),
        Some(unsupported) => Err(SharedError::new(format!(
            "{unsupported} cannot be shared, as in `{rule}`; put that part in a rule of its own that is not shared"
        ))),
    }
}
