use std::fmt;
use std::future::poll_fn;
use std::sync::Arc;

use arc_swap::ArcSwap;

use super::active_rule::{ActiveRule, check_shareable};
use super::call::SharedCall;
use super::error::SharedError;
use super::key_names::{Digester, KeyNames};
use super::reservation::{StoreReservation, send_acquire};
use super::store::RedisStore;
use super::tier::{LimiterContext, SharedTier};
use crate::admission::{Backend, Call, Permit, Quota, Rejected};
use crate::coordinator::PendingAdmission;
use crate::limiter::Limiter;
use crate::rule::{OnFault, Rule};
use crate::stats::Stats;
use crate::sync::{LocalArc, Mutex};
use crate::time::Nanos;

/// Enforces a [`Rule`] across every process that uses the same store and name. Clones share it.
///
/// Its statistics are of this process's calls. For a service, use
/// [`SlidingWindowLayer::from`](crate::SharedLayer).
///
/// ```no_run
/// use tower_sliding_window::{Outcome, RedisConfig, Rule, SharedCall, SharedLimiter};
///
/// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// let store = RedisConfig::new("redis://127.0.0.1").open()?;
/// let limiter = SharedLimiter::new(&store, "exports", Rule::per_minute(10).per_key())?;
///
/// let permit = limiter.try_acquire_with(SharedCall::new().key("ann")).await?;
/// permit.finish(Outcome::Success);
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct SharedLimiter(LocalArc<Inner>);

struct Inner {
    store: RedisStore,
    name: String,
    context: Arc<LimiterContext>,
    active_rule: ArcSwap<ActiveRule>,
    /// Keeps `active_rule` and the local limiter's rule consistent.
    update_lock: Mutex<()>,
}

impl SharedLimiter {
    /// A limiter whose windows are kept in `store` under `name`.
    ///
    /// It is an error if the rule has an in-flight cap, a breaker, pacing or warm-up, or a limit
    /// that is not strict, has over 100 buckets, is shorter than 1 ms or is above 10<sup>15</sup>.
    /// Put those in a layer of their own.
    pub fn new(store: &RedisStore, name: &str, rule: Rule) -> Result<Self, SharedError> {
        if name.is_empty() {
            return Err(SharedError::new(r#"a shared limiter needs a name, such as "api""#));
        }
        check_shareable(&rule)?;
        let local = Limiter::new(rule.clone());
        Ok(Self::from_parts(local, store, name, rule, OnFault::default()))
    }

    /// Takes over `local`, with its statistics, for a rule that has passed [`check_shareable`]. The caller
    /// sets the rule of `local`, to [`OnFault::to_local_rule`].
    pub(crate) fn from_parts(
        local: Limiter,
        store: &RedisStore,
        name: &str,
        rule: Rule,
        on_fault: OnFault,
    ) -> Self {
        local.log().set_name(name);
        let context = Arc::new(LimiterContext {
            dispatcher: store.0.dispatcher.clone(),
            key_names: KeyNames::new(&store.0.prefix, name),
            local,
            may_cancel: false.into(),
        });
        let active_rule = store.register_rule(name, ActiveRule::new(&context, rule, on_fault));
        Self(LocalArc::new(Inner {
            store: store.clone(),
            name: name.to_owned(),
            context,
            active_rule: active_rule.into(),
            update_lock: Mutex::default(),
        }))
    }

    /// Sets what happens to calls while the store is unavailable, for this limiter and its clones.
    #[must_use]
    pub fn on_fault(self, on_fault: OnFault) -> Self {
        self.update_rule(|old| (old.rule.clone(), on_fault));
        self
    }

    /// Admits a call of cost 1, or rejects it. It waits for the store, never for quota.
    pub async fn try_acquire(&self) -> Result<Permit, Rejected> {
        self.try_acquire_with(SharedCall::new()).await
    }

    /// Admits this call, or rejects it. If the future is dropped, the call is refunded.
    pub async fn try_acquire_with(&self, call: SharedCall<'_>) -> Result<Permit, Rejected> {
        let mut pending = PendingAdmission::new(self.reserve(self.digest_key(call), 0, false));
        poll_fn(|cx| pending.poll(Some(cx))).await
    }

    /// The state in the store of each limit that applies to this call, or `None` if the store is
    /// unavailable. It uses no quota and counts as no call.
    pub async fn quotas(&self, call: SharedCall<'_>) -> Option<Vec<Quota>> {
        let call = self.digest_key(call.cost(0));
        let tier = self.get_tier(&call);
        if call.exempt || tier.limits.is_empty() {
            return Some(Vec::new());
        }
        Some(send_acquire(&tier, &call, true).ok()?.await.ok()?.ok()?.quotas)
    }

    /// The rule in force in this process.
    pub fn rule(&self) -> Rule {
        self.0.active_rule.load().rule.clone()
    }

    /// Changes this process's rule while serving. Usage carries over, and processes that still have
    /// the old rule go on enforcing it. If `rule` cannot be shared, the old one stays.
    ///
    /// Under a longer window, a key that is not known to be exhausted keeps its usage only if it is
    /// called again within the old window.
    pub fn set_rule(&self, rule: Rule) -> Result<(), SharedError> {
        check_shareable(&rule)?;
        self.update_rule(|old| (rule, old.get_tier(None).on_fault));
        Ok(())
    }

    /// A handle on the statistics of this process's calls.
    pub fn stats(&self) -> Stats {
        self.local().stats()
    }
}

impl SharedLimiter {
    fn update_rule(&self, update: impl FnOnce(&ActiveRule) -> (Rule, OnFault)) {
        let Inner { store, name, context, active_rule, update_lock } = &*self.0;
        let _guard = update_lock.lock();
        let (rule, on_fault) = update(&active_rule.load());
        context.local.set_rule(on_fault.to_local_rule(&rule));
        active_rule.store(store.register_rule(name, ActiveRule::new(context, rule, on_fault)));
    }

    fn digest_key(&self, call: SharedCall<'_>) -> Call {
        Call { key: call.key.map(|key| self.digester().digest(key)), ..call.rest }
    }

    fn get_tier(&self, call: &Call) -> LocalArc<SharedTier> {
        let rule = self.0.active_rule.load();
        if call.skips_key_limits { &rule.overall_only } else { rule.get_tier(call.tier) }.clone()
    }

    pub(crate) fn digester(&self) -> Digester {
        self.store().0.digester
    }

    pub(crate) fn store(&self) -> &RedisStore {
        &self.0.store
    }

    pub(crate) fn local(&self) -> &Limiter {
        &self.0.context.local
    }

    /// Sets whether another shared rule may reject a call that this one has charged.
    #[cfg(feature = "registry")]
    pub(crate) fn set_may_cancel(&self, may_cancel: bool) {
        self.0.context.may_cancel.store(may_cancel, std::sync::atomic::Ordering::Relaxed);
    }
}

/// A call's key must come from the [`digester`](Self::digester). It cannot wait for quota.
impl Backend for SharedLimiter {
    type Reservation = StoreReservation;

    #[inline]
    fn reserve(&self, call: Call, _: Nanos, needs_quotas: bool) -> StoreReservation {
        StoreReservation::new(self.get_tier(&call), call, needs_quotas)
    }
}

impl fmt::Debug for SharedLimiter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SharedLimiter").field("rule", &self.rule()).finish_non_exhaustive()
    }
}
