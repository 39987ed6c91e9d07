//! What a layer reads from a request.

use std::fmt;
use std::sync::Arc;

use super::key_source::{KeySource, WarningSlot};
use super::{LocalBackend, SingleRule, SlidingWindowLayer};
use crate::admission::{Call, Digest};
use crate::sync::LocalArc;

/// Turns a request into a [`Call`]. Implemented by [`NoHooks`] and [`Hooks`].
#[diagnostic::on_unimplemented(
    message = "the layer's closures take another type of request than `{Req}`",
    note = "annotate the closures of `key_by`, `cost_by`, `tier_by` and `exempt` with `&{Req}`"
)]
pub trait ExtractCall<Req> {
    #[doc(hidden)]
    fn extract_call(&self, request: &Req) -> Call;
}

/// A layer that reads nothing from requests, and so takes any type of them.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct NoHooks;

impl<Req> ExtractCall<Req> for NoHooks {
    #[inline(always)]
    fn extract_call(&self, _: &Req) -> Call {
        Call::new()
    }
}

/// A layer's closures over requests of type `Req`, as in `SlidingWindowLayer<Hooks<Request>>`.
pub struct Hooks<Req>(LocalArc<Closures<Req>>);

type Hook<Req, T> = Option<Arc<dyn Fn(&Req) -> T + Send + Sync>>;

/// True for a request if any of them is.
type Predicates<Req> = Vec<Arc<dyn Fn(&Req) -> bool + Send + Sync>>;

pub(crate) struct Closures<Req> {
    exempt: Predicates<Req>,
    pub(super) priority: Predicates<Req>,
    key: Hook<Req, Option<Digest>>,
    key_warning: Option<WarningSlot>,
    cost: Hook<Req, u64>,
    pub(crate) tier: Hook<Req, Option<Digest>>,
}

impl<Req> Closures<Req> {
    pub(crate) fn set_key_source(&mut self, source: impl KeySource<Req>) {
        self.key_warning = source.get_warning_slot();
        self.key = Some(Arc::new(move |request| source.call(request)?.key));
    }
}

impl<Req> From<NoHooks> for Hooks<Req> {
    fn from(_: NoHooks) -> Self {
        Self(LocalArc::new(Closures {
            exempt: Vec::new(),
            priority: Vec::new(),
            key: None,
            key_warning: None,
            cost: None,
            tier: None,
        }))
    }
}

#[cfg(feature = "dashboard")]
impl<Req> Hooks<Req> {
    pub(crate) fn sets_cost(&self) -> bool {
        self.0.cost.is_some()
    }

    pub(crate) fn get_key_warning(&self) -> Option<&'static str> {
        self.0.key_warning.as_ref()?.get().copied()
    }
}

impl<Req> ExtractCall<Req> for Hooks<Req> {
    #[inline(always)]
    fn extract_call(&self, request: &Req) -> Call {
        let Closures { exempt, priority, key, cost, tier, .. } = &*self.0;
        if exempt.iter().any(|exempt| exempt(request)) {
            return Call::new().exempt();
        }
        Call {
            key: key.as_ref().and_then(|key| key(request)),
            cost: cost.as_ref().map_or(1, |cost| cost(request)),
            tier: tier.as_ref().and_then(|tier| tier(request)),
            priority: priority.iter().any(|priority| priority(request)),
            ..Call::new()
        }
    }
}

impl<Req> Clone for Hooks<Req> {
    #[inline]
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<Req> fmt::Debug for Hooks<Req> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Hooks").finish_non_exhaustive()
    }
}

impl<H, P, D: LocalBackend> SlidingWindowLayer<H, P, D> {
    /// Says whose [per-key](crate::Rule::per_key) quota a request uses.
    ///
    /// Requests with no key share one allowance, count as [`keyless`](crate::Snapshot::keyless) and
    /// cause one warning. Take keys that a client cannot make up, or stack an overall limit.
    ///
    /// ```
    /// use axum::{Router, extract::Request};
    /// use tower_sliding_window::{Hooks, Rule, SlidingWindowLayer};
    ///
    /// #[derive(Clone, Hash)]
    /// struct UserId(u64);
    ///
    /// let layer: SlidingWindowLayer<Hooks<Request>> =
    ///     SlidingWindowLayer::new(Rule::per_minute(60).per_key())
    ///         .key_by(|request: &Request| request.extensions().get::<UserId>().cloned());
    /// let app: Router = Router::new().layer(layer);
    /// ```
    pub fn key_by<Req>(self, source: impl KeySource<Req>) -> SlidingWindowLayer<Hooks<Req>, P, D>
    where
        H: Into<Hooks<Req>>,
    {
        self.hook(|hooks| hooks.set_key_source(source))
    }
}

/// Settings that read the request. Each closure's parameter needs its type written out. A second
/// `cost_by` or `tier_by` replaces the first.
impl<H, P, D: SingleRule> SlidingWindowLayer<H, P, D> {
    /// Says how much quota a request uses, in place of 1.
    pub fn cost_by<Req>(
        self,
        cost: impl Fn(&Req) -> u64 + Send + Sync + 'static,
    ) -> SlidingWindowLayer<Hooks<Req>, P, D>
    where
        H: Into<Hooks<Req>>,
    {
        self.hook(|hooks| hooks.cost = Some(Arc::new(cost)))
    }

    /// Says which [tier](crate::Rule::tier) a request is in. `None`, or a name that the rule lacks,
    /// gets the usual limits.
    pub fn tier_by<Req, Name: AsRef<str>>(
        self,
        tier: impl Fn(&Req) -> Option<Name> + Send + Sync + 'static,
    ) -> SlidingWindowLayer<Hooks<Req>, P, D>
    where
        H: Into<Hooks<Req>>,
    {
        self.hook(|hooks| {
            hooks.tier = Some(Arc::new(move |req| Some(Digest::of(tier(req)?.as_ref()))));
        })
    }

    /// Lets the requests that the closure picks past every limit. They use no quota, and count as
    /// `pass` and [`exempt`](crate::Snapshot::exempt). Each call of this method adds exemptions.
    ///
    /// ```
    /// use axum::extract::Request;
    /// use tower_sliding_window::{Rule, SlidingWindowLayer};
    ///
    /// let layer = SlidingWindowLayer::new(Rule::per_second(100))
    ///     .exempt(|request: &Request| request.uri().path() == "/health");
    /// ```
    pub fn exempt<Req>(
        self,
        is_exempt: impl Fn(&Req) -> bool + Send + Sync + 'static,
    ) -> SlidingWindowLayer<Hooks<Req>, P, D>
    where
        H: Into<Hooks<Req>>,
    {
        self.hook(|hooks| hooks.exempt.push(Arc::new(is_exempt)))
    }

    pub(crate) fn hook<Req>(
        self,
        set: impl FnOnce(&mut Closures<Req>),
    ) -> SlidingWindowLayer<Hooks<Req>, P, D>
    where
        H: Into<Hooks<Req>>,
    {
        let old: Hooks<Req> = self.hooks.into();
        let mut closures = Closures {
            exempt: old.0.exempt.clone(),
            priority: old.0.priority.clone(),
            key: old.0.key.clone(),
            key_warning: old.0.key_warning.clone(),
            cost: old.0.cost.clone(),
            tier: old.0.tier.clone(),
        };
        set(&mut closures);
        let hooks = Hooks(LocalArc::new(closures));
        SlidingWindowLayer { backend: self.backend, hooks, protocol: self.protocol }
    }
}
