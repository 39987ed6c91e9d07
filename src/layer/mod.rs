//! The Tower layer, service and future. Knows nothing of status codes.

mod backpressure;
mod classified;
mod deferred;
mod future;
mod hooks;
mod key_source;
mod plain;
mod protocol;
mod quotas;
mod service;
mod waiting;

pub use backpressure::{Backpressure, BackpressureLayer};
pub use classified::Classified;
#[cfg(feature = "registry")]
pub(crate) use deferred::Decision;
pub use deferred::DeferredFuture;
#[cfg(any(feature = "registry", feature = "redis"))]
pub(crate) use deferred::{Admit, DeferredBackend, MaybeReady};
pub use future::ResponseFuture;
#[cfg(feature = "registry")]
pub(crate) use hooks::ExtractCall;
pub use hooks::{Hooks, NoHooks};
#[cfg(any(feature = "rules-file", feature = "redis"))]
pub(crate) use key_source::HashedSource;
pub(crate) use key_source::{KeyHasher, LocalHasher, WarningSlot};
pub use key_source::{KeySource, SharedKeySource};
pub use plain::{AsError, Fallback, PlainRequest};
pub(crate) use plain::{BoxError, BoxErrors};
pub(crate) use protocol::Judge;
pub use protocol::{Auto, Protocol};
pub use quotas::QuotaHeaders;
pub(crate) use quotas::Quotas;
pub use service::SlidingWindow;
use tower_layer::Layer;
#[cfg(feature = "registry")]
pub(crate) use waiting::WaitTimeouts;
pub use waiting::{WaitingLayer, WaitingLimiter};

use crate::admission::Rejected;
use crate::limiter::Limiter;
use crate::outcome::Outcome;
use crate::rule::Rule;
use crate::stats::Stats;

/// Limits and measures the services that it wraps.
///
/// Its clones, and every service that it wraps, share one limit and one set of statistics. For
/// separate limits, make separate layers.
///
/// Its methods set its type parameters: the hooks that read requests, the [protocol](crate::protocol)
/// and who decides.
///
/// | Request | Refusal |
/// |---|---|
/// | HTTP | 429 with `Retry-After` |
/// | gRPC, gRPC-Web | status 8 with `grpc-retry-pushback-ms` |
/// | a [`PlainRequest`] | a boxed [`Rejected`] error |
/// | any other | choose [`reject_with_error`](Self::reject_with_error) or [`fallback`](Self::fallback) |
///
/// ```
/// use axum::{Router, routing::get};
/// use tower_sliding_window::{Rule, SlidingWindowLayer};
///
/// let layer = SlidingWindowLayer::new(Rule::per_second(100));
/// let stats = layer.stats();
/// let app: Router = Router::new().route("/", get(|| async { "hello" })).layer(layer);
/// assert_eq!(stats.total().pass, 0);
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct SlidingWindowLayer<H = NoHooks, P = Auto, D = Limiter> {
    pub(crate) backend: D,
    pub(crate) hooks: H,
    protocol: P,
}

impl SlidingWindowLayer {
    /// A layer with a limiter of its own. To share one or to set its clock, use `from(limiter)`.
    pub fn new(rule: Rule) -> Self {
        Limiter::new(rule).into()
    }
}

impl From<Limiter> for SlidingWindowLayer {
    fn from(limiter: Limiter) -> Self {
        Self::from_parts(limiter, Auto)
    }
}

impl<P, D> SlidingWindowLayer<NoHooks, P, D> {
    pub(crate) fn from_parts(backend: D, protocol: P) -> Self {
        Self { backend, hooks: NoHooks, protocol }
    }
}

impl<H, D> SlidingWindowLayer<H, Auto, D> {
    /// Refuses any type of request with a boxed [`Rejected`] error.
    ///
    /// `Ok` counts as a success, whatever it holds. For an HTTP or gRPC client, use
    /// [`http_client`](Self::http_client), which reads the status.
    ///
    /// ```
    /// use std::{convert::Infallible, process::Command};
    /// use tower::{Layer, ServiceExt, service_fn};
    /// use tower_sliding_window::{Rejected, Rule, SlidingWindowLayer};
    ///
    /// # #[tokio::main] async fn main() {
    /// let run = service_fn(|_: Command| async { Ok::<_, Infallible>(()) });
    /// let service = SlidingWindowLayer::new(Rule::per_second(0)).reject_with_error().layer(run);
    ///
    /// let error = service.oneshot(Command::new("true")).await.unwrap_err();
    /// assert!(error.is::<Rejected>());
    /// # }
    /// ```
    pub fn reject_with_error(self) -> SlidingWindowLayer<H, AsError, D> {
        self.map_protocol(|_| AsError)
    }

    /// Answers a refused request with a closure, and leaves the service's types as they are.
    ///
    /// For HTTP use [`http_refusal`](Self::http_refusal), which goes on reading statuses and
    /// following streams.
    ///
    /// ```
    /// use std::convert::Infallible;
    /// use tower::{Layer, ServiceExt, service_fn};
    /// use tower_sliding_window::{Rule, SlidingWindowLayer};
    ///
    /// # #[tokio::main] async fn main() {
    /// let translate = service_fn(|_: String| async { Ok::<_, Infallible>("hola".to_owned()) });
    /// let layer = SlidingWindowLayer::new(Rule::per_second(0)).fallback(|text, _| Ok(text));
    ///
    /// assert_eq!(layer.layer(translate).oneshot("hello".into()).await.unwrap(), "hello");
    /// # }
    /// ```
    pub fn fallback<Req, Res, Err>(
        self,
        refuse: impl Fn(Req, Rejected) -> Result<Res, Err> + Send + Sync + 'static,
    ) -> SlidingWindowLayer<H, Fallback<Req, Res, Err>, D> {
        self.map_protocol(|_| Fallback::new(Box::new(refuse)))
    }
}

/// A backend with one rule, whose layer takes hooks and has statistics. Not exported.
pub trait SingleRule {
    fn stats(&self) -> Stats;
}

/// A backend with one rule in this process. Not exported.
pub trait LocalBackend {
    fn limiter(&self) -> &Limiter;
}

impl LocalBackend for Limiter {
    fn limiter(&self) -> &Limiter {
        self
    }
}

impl<D: LocalBackend> SingleRule for D {
    fn stats(&self) -> Stats {
        self.limiter().stats()
    }
}

impl<H, P, D: SingleRule> SlidingWindowLayer<H, P, D> {
    /// A handle on the statistics. It stays valid whatever is done with the layer.
    pub fn stats(&self) -> Stats {
        self.backend.stats()
    }
}

impl<H, P, D: LocalBackend> SlidingWindowLayer<H, P, D> {
    /// The limiter behind the layer, for [`set_rule`](Limiter::set_rule) and
    /// [`quotas`](Limiter::quotas). A clone of it stays valid whatever is done with the layer.
    pub fn limiter(&self) -> &Limiter {
        self.backend.limiter()
    }
}

impl<H, P, D> SlidingWindowLayer<H, P, D> {
    /// Decides outcomes with a closure over the inner service's result. `None` leaves that result
    /// to the usual rules. Call it after choosing how to refuse.
    ///
    /// ```
    /// use std::convert::Infallible;
    /// use axum::{Router, http::StatusCode, response::Response};
    /// use tower_sliding_window::{Outcome, Rule, SlidingWindowLayer};
    ///
    /// let layer = SlidingWindowLayer::new(Rule::unlimited()).classify(
    ///     |result: &Result<Response, Infallible>| match result {
    ///         Ok(response) if response.status() == StatusCode::REQUEST_TIMEOUT => {
    ///             Some(Outcome::Exception)
    ///         }
    ///         _ => None,
    ///     },
    /// );
    /// let app: Router = Router::new().layer(layer);
    /// ```
    pub fn classify<Res, Err>(
        self,
        classify: impl Fn(&Result<Res, Err>) -> Option<Outcome> + Send + Sync + 'static,
    ) -> SlidingWindowLayer<H, Classified<Res, Err, P>, D> {
        self.map_protocol(|inner| Classified::new(Box::new(classify), inner))
    }

    pub(crate) fn map_protocol<Q>(
        self,
        change: impl FnOnce(P) -> Q,
    ) -> SlidingWindowLayer<H, Q, D> {
        SlidingWindowLayer {
            backend: self.backend,
            hooks: self.hooks,
            protocol: change(self.protocol),
        }
    }
}

impl<S, H: Clone, P: Clone, D: Clone> Layer<S> for SlidingWindowLayer<H, P, D> {
    type Service = SlidingWindow<S, H, P, D>;

    fn layer(&self, inner: S) -> Self::Service {
        SlidingWindow { inner, layer: self.clone() }
    }
}
