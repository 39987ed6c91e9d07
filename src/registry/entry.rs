use std::fmt;
use std::sync::{Arc, OnceLock};

use http::Request;

use super::Route;
#[cfg(feature = "redis")]
use crate::admission::Backend;
#[cfg(any(feature = "dashboard", feature = "metrics"))]
use crate::admission::Quota;
use crate::admission::{Call, Reservation};
use crate::http::is_preflight;
use crate::layer::{Auto, ExtractCall, Hooks, SlidingWindowLayer, WaitTimeouts, WaitingLimiter};
use crate::limiter::Limiter;
use crate::rule::Rule;
#[cfg(feature = "redis")]
use crate::shared::{SharedLayer, SharedLimiter};
use crate::time::Nanos;

/// A named rule in a [`Registry`](crate::Registry).
#[derive(Clone)]
pub struct Entry(Arc<Named>);

struct Named {
    name: Box<str>,
    route: Route,
    policy: Policy,
    /// `None` for a rule made in code, whose hooks and limiter are replaced together.
    revision: Option<Revision>,
}

/// What a reload sets on a limiter that the previous table also uses.
///
/// The table is published first. The reload, or else the first request that needs it, then
/// [activates](Entry::activate) each entry, so no request waits for the other rules.
pub(crate) struct Revision {
    rule: Rule,
    hooks_version: u16,
    /// The settings that select a request and make a [`Call`] of it, as text.
    #[cfg(feature = "rules-file")]
    hook_settings: String,
    activation: OnceLock<()>,
}

#[cfg(feature = "rules-file")]
impl Revision {
    /// `previous` is the entry whose limiter is reused. Without one, the limiter has `rule` already.
    pub(crate) fn new(previous: Option<&Entry>, rule: Rule, hook_settings: String) -> Self {
        let (hooks_version, activation) = match previous.and_then(|entry| entry.0.revision.as_ref())
        {
            Some(previous) => {
                let has_changed = previous.hook_settings != hook_settings;
                (previous.hooks_version.wrapping_add(has_changed.into()), OnceLock::new())
            }
            None => (0, OnceLock::from(())),
        };
        Self { rule, hooks_version, hook_settings, activation }
    }
}

/// How a [`Registry`](crate::Registry) applies one rule: its limiter, hooks and waits.
///
/// It converts from a [`SlidingWindowLayer`], waiting, shared or neither, whose closures take a
/// `&Request<()>`.
/// How to refuse and to classify is set on the registry's own layer.
#[derive(Clone, Debug)]
pub struct Policy {
    limiter: Limiter,
    hooks: Hooks<Request<()>>,
    timeouts: WaitTimeouts,
    #[cfg(feature = "redis")]
    shared: Option<SharedLimiter>,
}

impl Policy {
    fn new(limiter: Limiter, hooks: impl Into<Hooks<Request<()>>>, timeouts: WaitTimeouts) -> Self {
        Self {
            limiter,
            hooks: hooks.into(),
            timeouts,
            #[cfg(feature = "redis")]
            shared: None,
        }
    }
}

#[cfg(feature = "redis")]
impl<H: Into<Hooks<Request<()>>>> From<SharedLayer<H>> for Policy {
    fn from(SharedLayer { backend, hooks, .. }: SharedLayer<H>) -> Self {
        let local = Self::new(backend.local().clone(), hooks, WaitTimeouts::default());
        Self { shared: Some(backend), ..local }
    }
}

impl<H: Into<Hooks<Request<()>>>> From<SlidingWindowLayer<H>> for Policy {
    fn from(layer: SlidingWindowLayer<H>) -> Self {
        Self::new(layer.backend, layer.hooks, WaitTimeouts::default())
    }
}

impl<H: Into<Hooks<Request<()>>>> From<SlidingWindowLayer<H, Auto, WaitingLimiter>> for Policy {
    fn from(layer: SlidingWindowLayer<H, Auto, WaitingLimiter>) -> Self {
        let WaitingLimiter { limiter, timeouts } = layer.backend;
        Self::new(limiter, layer.hooks, timeouts)
    }
}

impl Entry {
    pub(crate) fn new(
        name: &str,
        route: Route,
        policy: Policy,
        revision: Option<Revision>,
    ) -> Self {
        Self(Arc::new(Named { name: name.into(), route, policy, revision }))
    }

    /// Gives the limiter the rule that belongs to this entry's hooks, once.
    pub(super) fn activate(&self) {
        if let Some(Revision { rule, hooks_version, activation, .. }) = &self.0.revision {
            activation.get_or_init(|| {
                self.limiter().set_versioned_rule(rule.clone(), Some(*hooks_version))
            });
        }
    }

    /// The name, which is its label in logs, metrics and the dashboard.
    pub fn name(&self) -> &str {
        &self.0.name
    }

    /// The requests that it applies to.
    pub fn route(&self) -> &Route {
        &self.0.route
    }

    /// Its limiter, for its statistics and its rule. A shared rule's is the one that measures this
    /// process's calls, and decides on them while the store is down.
    pub fn limiter(&self) -> &Limiter {
        &self.0.policy.limiter
    }

    /// Its shared limiter, if the rule is shared. Change such a rule here.
    #[cfg(feature = "redis")]
    pub fn shared(&self) -> Option<&SharedLimiter> {
        self.0.policy.shared.as_ref()
    }

    pub(crate) fn rule(&self) -> Rule {
        #[cfg(feature = "redis")]
        if let Some(shared) = self.shared() {
            return shared.rule();
        }
        self.limiter().rule()
    }

    /// What this process has used of each overall limit.
    #[cfg(any(feature = "dashboard", feature = "metrics"))]
    pub(crate) fn overall_quotas(&self) -> Vec<Quota> {
        let mut quotas = self.limiter().global_quotas();
        if self.is_store_up().is_some() {
            // The local limiter may have only a share of each.
            for (quota, limit) in quotas.iter_mut().zip(self.rule().overall.limits) {
                *quota = Quota::new(limit, quota.used, quota.more_in);
            }
        }
        quotas
    }

    /// `None` unless the rule is shared.
    pub(crate) fn is_store_up(&self) -> Option<bool> {
        #[cfg(feature = "redis")]
        if let Some(shared) = self.shared() {
            return Some(shared.store().is_up());
        }
        None
    }

    /// Whether a call may cost something other than 1.
    #[cfg(feature = "dashboard")]
    pub(crate) fn sets_cost(&self) -> bool {
        self.0.policy.hooks.sets_cost()
    }

    /// The warning that its key source has logged.
    #[cfg(feature = "dashboard")]
    pub(super) fn get_warning(&self) -> Option<&'static str> {
        self.0.policy.hooks.get_key_warning()
    }

    /// `request` as this rule sees it, and how long it may wait.
    #[inline(always)]
    pub(super) fn extract_call(&self, request: &Request<()>) -> (Call, Nanos) {
        let Policy { hooks, timeouts, .. } = &self.0.policy;
        let hooks_version = self.0.revision.as_ref().map(|revision| revision.hooks_version);
        let call = Call { hooks_version, ..hooks.extract_call(request) }
            .mark_preflight(is_preflight(request));
        (call, timeouts.max_wait(&call))
    }

    /// The unsent reservation of a shared rule.
    #[inline(always)]
    pub(super) fn reserve_remote(
        &self,
        call: Call,
        needs_quotas: bool,
    ) -> Option<Box<dyn Reservation>> {
        cfg_select! {
            feature = "redis" => self.shared().map(|shared| Box::new(shared.reserve(call, 0, needs_quotas)) as _),
            _ => (None, call, needs_quotas).0,
        }
    }

    /// Only the last rule of a request can use its leases, so one that sees every request goes last.
    pub(super) fn lock_order(&self) -> (bool, usize) {
        self.limiter().lock_order(self.route().is_everything())
    }
}

impl fmt::Debug for Entry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Entry")
            .field("name", &self.name())
            .field("route", &self.route().to_string())
            .field("rule", &self.rule())
            .finish()
    }
}
