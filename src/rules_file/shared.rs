//! Rules with `shared = true`.

use super::RulesError;
use super::fields::Text;
use super::policy::add_hooks;
use super::schema::RuleSpec;
use crate::http::key::ClientAddress;
use crate::limiter::Limiter;
use crate::registry::Policy;
use crate::rule::{OnFault, Rule};
use crate::shared::{self, RedisStore, SharedLimiter};

pub(super) fn check(spec: &RuleSpec, rule: &Rule) -> Result<(), RulesError> {
    let waits = [("wait", spec.wait.is_some()), ("priority", spec.priority.is_some())];
    match waits.into_iter().find(|(_, is_set)| *is_set) {
        Some((field, _)) => Err(RulesError::at(
            field,
            "a call cannot wait for a shared limit; take out this line, or `shared = true`",
        )),
        None => shared::check_shareable(rule).map_err(|error| RulesError::at("limit", error)),
    }
}

pub(super) fn get_on_fault(spec: &RuleSpec) -> OnFault {
    spec.on_fault.as_ref().map(|Text(fallback)| fallback.0).unwrap_or_default()
}

pub(super) fn policy(
    spec: &RuleSpec,
    rule: Rule,
    local: Limiter,
    store: &RedisStore,
    client: Option<&ClientAddress>,
) -> Policy {
    let limiter =
        SharedLimiter::from_parts(local, store, spec.name.trim(), rule.clone(), get_on_fault(spec));
    add_hooks(spec, &rule, client, limiter.digester(), limiter.into()).into()
}
