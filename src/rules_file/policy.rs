//! Turns a checked rule's fields into hooks and waits.

use std::sync::Arc;
use std::time::Duration;

use http::Request;

use super::fields::{Key, Text};
use super::schema::RuleSpec;
use crate::admission::Digest;
use crate::http::key::{AxumRoute, ClientAddress, GrpcMethod, Header, only_value};
use crate::layer::{
    Auto, HashedSource, Hooks, KeyHasher, LocalHasher, NoHooks, SingleRule, SlidingWindowLayer,
};
use crate::limiter::Limiter;
use crate::registry::{Matcher, Policy};
use crate::rule::Rule;

pub(super) fn local(
    spec: &RuleSpec,
    rule: &Rule,
    limiter: Limiter,
    client: Option<&ClientAddress>,
) -> Policy {
    let layer = add_hooks(spec, rule, client, LocalHasher, limiter.into());

    let wait = spec.wait.as_ref().map_or(Duration::ZERO, |Text(wait)| wait.0);
    let Some(Text(header)) = spec.priority.clone() else { return layer.wait_up_to(wait).into() };
    let layer = layer.prioritize(move |request| only_value(request.headers(), &header.0).is_some());
    let layer = layer.wait_up_to(wait);
    spec.priority_wait.iter().fold(layer, |layer, Text(wait)| layer.priority_wait(wait.0)).into()
}

fn key_of<'a>(spec: &'a RuleSpec, rule: &Rule) -> Option<&'a Key> {
    spec.key.as_ref().map(|Text(key)| key).filter(|_| rule.has_keys())
}

/// Formats every setting that selects a request or makes a call of it, so that a reload can tell
/// whether the hooks have changed.
pub(super) fn format_hook_settings(
    spec: &RuleSpec,
    rule: &Rule,
    client: Option<&ClientAddress>,
) -> String {
    let RuleSpec { route, cost, exempt, tier, wait, priority, priority_wait, shared, .. } = spec;
    let key = key_of(spec, rule);
    let client = client.filter(|_| matches!(key, Some(Key::Ip)));
    format!("{:?}", (route, key, client, cost, exempt, tier, wait, priority, priority_wait, shared))
}

/// Sets the key, the cost, the exemptions and the tier.
pub(super) fn add_hooks<D: SingleRule>(
    spec: &RuleSpec,
    rule: &Rule,
    client: Option<&ClientAddress>,
    hasher: impl KeyHasher,
    layer: SlidingWindowLayer<NoHooks, Auto, D>,
) -> SlidingWindowLayer<Hooks<Request<()>>, Auto, D> {
    let mut layer = layer.hook(|hooks| match (key_of(spec, rule), client) {
        (Some(Key::Ip), Some(client)) => hooks.set_key_source(HashedSource(client.clone(), hasher)),
        (Some(Key::Route), _) => hooks.set_key_source(HashedSource(AxumRoute, hasher)),
        (Some(Key::GrpcMethod), _) => hooks.set_key_source(HashedSource(GrpcMethod, hasher)),
        (Some(Key::Header(name)), _) => {
            hooks.set_key_source(HashedSource(Header::new(name), hasher))
        }
        _ => {}
    });
    if let Some(cost) = spec.cost {
        layer = layer.cost_by(move |_| cost);
    }
    if !spec.exempt.0.is_empty() {
        let exempt = Matcher::new(&spec.exempt.0);
        layer = layer.exempt(move |request| exempt.has_strict_match(request));
    }
    if let Some(Text(header)) = spec.tier.clone() {
        let tier = move |request: &Request<()>| {
            str::from_utf8(only_value(request.headers(), &header.0)?).ok().map(Digest::of)
        };
        layer = layer.hook(|hooks| hooks.tier = Some(Arc::new(tier)));
    }
    layer
}
