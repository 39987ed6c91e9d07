use std::collections::BTreeMap;

use serde::Deserialize;

use super::fields::{
    Fallback, FromHeader, HeaderStyle, Key, List, ProxyHeaderName, ShortWindow, Text, Wait,
};
use crate::http::key::TrustedProxies;
use crate::registry::Route;
use crate::rule::Rule;

/// The contents of a rules file. It deserializes from any format that serde reads, for
/// [`RulesLoader::apply`](crate::RulesLoader::apply).
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table of rules")]
pub struct Rules {
    #[serde(default)]
    pub(super) trusted_proxies: List<TrustedProxies>,
    pub(super) proxy_header: Option<Text<ProxyHeaderName>>,
    pub(super) ipv6_prefix: Option<u8>,
    pub(super) quota_headers: Option<Text<HeaderStyle>>,
    /// Missing in a file that is empty or cut short, which is not the same as `rule = []`.
    pub(super) rule: Option<Vec<RuleSpec>>,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a rule, under `[[rule]]`")]
pub(super) struct RuleSpec {
    pub(super) name: String,
    pub(super) route: Option<Text<Route>>,
    pub(super) limit: List<Rule>,
    pub(super) key: Option<Text<Key>>,
    pub(super) cost: Option<u64>,
    #[serde(default)]
    pub(super) exempt: List<Route>,
    pub(super) tier: Option<Text<FromHeader>>,
    #[serde(default)]
    pub(super) tiers: BTreeMap<String, List<Rule>>,
    pub(super) wait: Option<Text<Wait>>,
    pub(super) priority: Option<Text<FromHeader>>,
    pub(super) priority_wait: Option<Text<Wait>>,
    #[serde(default)]
    pub(super) dry_run: bool,
    #[serde(default)]
    pub(super) shared: bool,
    pub(super) on_fault: Option<Text<Fallback>>,
    pub(super) short_window: Option<Text<ShortWindow>>,
}
