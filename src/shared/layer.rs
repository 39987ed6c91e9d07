//! A shared limiter as the backend of a layer.

use super::limiter::SharedLimiter;
use crate::admission::{Backend, Call};
use crate::layer::{
    Admit, Auto, DeferredBackend, HashedSource, Hooks, MaybeReady, NoHooks, SharedKeySource,
    SingleRule, SlidingWindowLayer,
};
use crate::stats::Stats;

/// The layer of a [`SharedLimiter`], made by `SlidingWindowLayer::from(limiter)`.
///
/// The service that it wraps must be `Clone`, since a call takes it along while the store decides.
/// It cannot wait for quota.
///
/// ```no_run
/// use tower_sliding_window::{RedisConfig, Rule, SharedLimiter, SlidingWindowLayer, key};
///
/// let store = RedisConfig::new("redis://127.0.0.1").open()?;
/// let limiter = SharedLimiter::new(&store, "api", Rule::per_minute(60).per_key())?;
/// let layer = SlidingWindowLayer::from(limiter).key_by(key::Header::new("x-api-key"));
/// let app: axum::Router = axum::Router::new().layer(layer);
/// # Ok::<_, tower_sliding_window::SharedError>(())
/// ```
pub type SharedLayer<H = NoHooks, P = Auto> = SlidingWindowLayer<H, P, SharedLimiter>;

impl From<SharedLimiter> for SharedLayer {
    fn from(limiter: SharedLimiter) -> Self {
        Self::from_parts(limiter, Auto)
    }
}

/// Settings for a shared limit.
impl<H, P> SharedLayer<H, P> {
    /// Says whose [per-key](crate::Rule::per_key) quota a request uses. A closure must return bytes.
    pub fn key_by<Req>(self, source: impl SharedKeySource<Req>) -> SharedLayer<Hooks<Req>, P>
    where
        H: Into<Hooks<Req>>,
    {
        let source = HashedSource(source, self.backend.digester());
        self.hook(|hooks| hooks.set_key_source(source))
    }

    /// The limiter behind the layer, for [`set_rule`](SharedLimiter::set_rule).
    pub fn limiter(&self) -> &SharedLimiter {
        &self.backend
    }
}

impl SingleRule for SharedLimiter {
    fn stats(&self) -> Stats {
        self.stats()
    }
}

impl DeferredBackend for SharedLimiter {}

impl<Req> Admit<Req> for SharedLimiter {
    fn admit(&self, request: Req, call: Call, needs_quotas: bool) -> (Req, MaybeReady) {
        let mut reservation = self.reserve(call, 0, needs_quotas);
        reservation.send();
        (request, MaybeReady::from_reservation(reservation, needs_quotas))
    }
}
