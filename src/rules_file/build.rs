//! Checks a rules file as a whole, and makes registry entries of it.

use std::collections::{HashMap, HashSet};

use super::fields::{Key, Text};
use super::schema::{RuleSpec, Rules};
use super::{RulesError, RulesLoader, policy};
use crate::http::key::{ClientAddress, ProxyHeader};
use crate::limiter::Limiter;
use crate::registry::{Contents, Entry, Revision};
use crate::rule::Rule;
use crate::stats::usual_short_window;

pub(super) const MAX_RULES: usize = 10_000;

pub(super) fn too_many_rules() -> RulesError {
    RulesError::new(
        "there are over 10,000 rules; let one rule cover several routes, as `/api/*` does",
    )
}

impl RulesLoader {
    /// Returns the entries, and their source of client addresses if one has `key = "ip"`. Changes
    /// nothing unless every rule is valid.
    pub(super) fn build(
        &self,
        rules: &Rules,
        contents: &Contents,
    ) -> Result<(Vec<Entry>, Option<ClientAddress>), RulesError> {
        let no_rules = "there is no `[[rule]]`; to have no limits on purpose, write `rule = []`";
        let specs = rules.rule.as_ref().ok_or_else(|| RulesError::new(no_rules))?;
        if specs.len() > MAX_RULES {
            return Err(too_many_rules());
        }
        let previous_client = contents.client_address.as_ref();
        let client = self.client_address(rules)?.map(|client| client.keep_warning(previous_client));
        let old: HashMap<_, _> =
            contents.from_rules.iter().map(|entry| (entry.name(), entry)).collect();
        let mut names = HashSet::new();
        let mut checked = Vec::new();
        for (index, spec) in specs.iter().enumerate() {
            let name = spec.name.trim();
            let is_taken = contents.from_code.contains_key(name) && !old.contains_key(name);
            let rule = check_name(name, names.insert(name), is_taken)
                .and_then(|()| self.check_fields(spec))
                .and_then(|()| rule_of(spec))
                .and_then(|rule| self.check_sharing(spec, &rule).map(|()| rule));
            checked.push(rule.map_err(|error| error.in_rule(index, &spec.name))?);
        }

        let entry = |(spec, rule): (&RuleSpec, Rule)| {
            let name = spec.name.trim();
            // The rule that overrides this one may have taken over its limiter.
            let is_overridden = contents.from_code.contains_key(name);
            if is_overridden {
                tracing::warn!(
                    rule = name,
                    "`Registry::insert` overrides this rule of the rules file"
                );
            }
            let previous = old.get(name).copied().filter(|_| !is_overridden);
            self.build_entry(spec, rule, previous, client.as_ref())
        };
        let entries = specs.iter().zip(checked).map(entry).collect();
        let has_ip_key = specs.iter().any(|spec| matches!(spec.key, Some(Text(Key::Ip))));
        Ok((entries, client.filter(|_| has_ip_key)))
    }

    /// Reuses the limiter of `previous`, whose rule changes only when the entry is published.
    fn build_entry(
        &self,
        spec: &RuleSpec,
        rule: Rule,
        previous: Option<&Entry>,
        client: Option<&ClientAddress>,
    ) -> Entry {
        let local_rule = cfg_select! {
            feature = "redis" => super::shared::get_on_fault(spec).to_local_rule(&rule),
            _ => rule.clone(),
        };
        let limiter = match previous {
            Some(entry) => entry.limiter().clone(),
            None => Limiter::with_clock(local_rule.clone(), self.registry.clock().clone()),
        };
        let short =
            spec.short_window.as_ref().map_or_else(usual_short_window, |Text(window)| window.0);
        limiter.stats().set_short_window(short.length(), short.buckets());

        let hook_settings = policy::format_hook_settings(spec, &rule, client);
        let policy = match () {
            #[cfg(feature = "redis")]
            () if let Some(store) = self.offers.store.as_ref().filter(|_| spec.shared) => {
                super::shared::policy(spec, rule, limiter, store, client)
            }
            () => policy::local(spec, &rule, limiter, client),
        };
        let route = spec.route.clone().map(|Text(route)| route).unwrap_or_default();
        let revision = Revision::new(previous, local_rule, hook_settings);
        Entry::new(spec.name.trim(), route, policy, Some(revision))
    }

    fn client_address(&self, rules: &Rules) -> Result<Option<ClientAddress>, RulesError> {
        let proxies = rules.trusted_proxies.0.iter().cloned().reduce(|a, b| a.and(b));
        if proxies.is_none() && rules.proxy_header.is_some() {
            let fix = r#"`proxy_header` is believed only from `trusted_proxies = ["10.0.0.0/8"]`"#;
            return Err(RulesError::at("proxy_header", fix));
        }
        if rules.ipv6_prefix.is_some_and(|bits| bits > 128) {
            return Err(RulesError::at(
                "ipv6_prefix",
                "a prefix has 0 to 128 bits, as in `ipv6_prefix = 64`",
            ));
        }
        Ok(self.offers.peer.clone().map(|mut client| {
            if let Some(proxies) = proxies {
                let header = rules.proxy_header.clone().map(|Text(name)| name.0);
                client = client.behind(proxies, header.unwrap_or(ProxyHeader::XForwardedFor));
            }
            rules.ipv6_prefix.into_iter().fold(client, ClientAddress::ipv6_prefix)
        }))
    }

    fn check_fields(&self, spec: &RuleSpec) -> Result<(), RulesError> {
        if matches!(spec.key, Some(Text(Key::Ip))) && self.offers.peer.is_none() {
            let fix = "this server has no source for the peer's address; \
                       give its `RulesLoader` one, as in `.peer(ClientAddress::axum())`";
            return Err(RulesError::at("key", fix));
        }
        if spec.priority_wait.is_some() && spec.priority.is_none() {
            let fix =
                r#"nothing marks a request as priority; add `priority = "header:x-priority"`"#;
            return Err(RulesError::at("priority_wait", fix));
        }
        Ok(())
    }

    #[cfg_attr(not(feature = "redis"), expect(unused_variables))]
    fn check_sharing(&self, spec: &RuleSpec, rule: &Rule) -> Result<(), RulesError> {
        if !spec.shared {
            let fix = "only a shared rule has a store to do without; add `shared = true`";
            return spec.on_fault.as_ref().map_or(Ok(()), |_| Err(RulesError::at("on_fault", fix)));
        }
        #[cfg(feature = "redis")]
        if self.offers.store.is_some() {
            return super::shared::check(spec, rule);
        }
        let fix = "this server has no store to share a limit in; \
                   build it with the feature `redis`, and give its `RulesLoader` a `.store(..)`";
        Err(RulesError::at("shared", fix))
    }
}

fn check_name(name: &str, is_first: bool, is_taken: bool) -> Result<(), RulesError> {
    let problem = if name.is_empty() || name.len() > 200 || name.contains(char::is_control) {
        "a name is one line of 1 to 200 bytes"
    } else if !is_first {
        "an earlier rule has this name"
    } else if is_taken {
        "the server's code has made a rule of this name"
    } else {
        return Ok(());
    };
    Err(RulesError::at(
        "name",
        format!(r#"{problem}; write one of its own, as in `name = "login"`"#),
    ))
}

fn stacked(rules: &[Rule]) -> Option<Rule> {
    rules.iter().cloned().reduce(Rule::and)
}

fn rule_of(spec: &RuleSpec) -> Result<Rule, RulesError> {
    let empty =
        |field| RulesError::at(field, r#"the list is empty; write "5/min", or "unlimited""#);
    let mut rule = stacked(&spec.limit.0).ok_or_else(|| empty("limit"))?;
    // Where some limit says `per key`, the others are meant to be overall.
    if spec.key.is_some() && rule.per_key.is_empty() {
        rule = rule.per_key();
    }
    for (name, limits) in &spec.tiers {
        let tier = stacked(&limits.0).ok_or_else(|| empty("tiers"))?;
        if !tier.is_only_limits() {
            return Err(RulesError::at(
                "tiers",
                r#"a tier holds only limits, as in `pro = "600/min"`"#,
            ));
        }
        rule = rule.tier(name, tier);
    }
    if spec.key.is_none() && !(rule.per_key.is_empty() && rule.tiers.is_empty()) {
        return Err(RulesError::at(
            "limit",
            r#"limits per key and tiers need a key, such as `key = "ip"`"#,
        ));
    }
    if spec.tier.is_some() == rule.tiers.is_empty() {
        let fix = r#"`tier = "header:x-plan"` and `tiers = { pro = "600/min" }` go together"#;
        return Err(RulesError::at(if spec.tier.is_some() { "tier" } else { "tiers" }, fix));
    }
    Ok(if spec.dry_run { rule.dry_run() } else { rule })
}
