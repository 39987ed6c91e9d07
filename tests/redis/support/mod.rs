//! Stores on real servers, and calls to make through them.

pub(crate) mod load;
pub(crate) mod log;
pub(crate) mod peak;
pub(crate) mod proxy;
pub(crate) mod server;

use std::convert::Infallible;
use std::time::{Duration, Instant};

use futures_util::future::join_all;
use http::{Request, Response};
use server::{PATIENCE, Server};
use tokio::time::timeout;
use tower::util::BoxCloneService;
use tower::{Layer, Service, ServiceExt, service_fn};
use tower_sliding_window::{Outcome, RedisConfig, RedisStore, SharedCall, SharedLimiter};

pub(crate) const fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

/// Waits until the expression, which may await, is true.
macro_rules! wait_until {
    ($holds:expr) => {{
        let start = std::time::Instant::now();
        while !$holds {
            let is_early = start.elapsed() < $crate::support::server::PATIENCE;
            assert!(is_early, "gave up waiting until {}", stringify!($holds));
            tokio::time::sleep($crate::support::ms(5)).await;
        }
    }};
}
pub(crate) use wait_until;

/// With a deadline that a busy machine does not miss.
pub(crate) fn config(url: impl Into<String>) -> RedisConfig {
    RedisConfig::new(url).deadline(PATIENCE)
}

pub(crate) async fn connected(config: RedisConfig) -> RedisStore {
    let store = config.open().unwrap();
    wait_until!(store.is_up());
    store
}

pub(crate) async fn store(server: &Server) -> RedisStore {
    connected(config(server.url())).await
}

#[track_caller]
pub(crate) fn limiter(store: &RedisStore, rule: &str) -> SharedLimiter {
    SharedLimiter::new(store, "api", rule.parse().unwrap()).unwrap()
}

/// A limiter with a store of its own, as another process would have.
pub(crate) async fn replica(server: &Server, rule: &str) -> SharedLimiter {
    limiter(&store(server).await, rule)
}

pub(crate) const ANYONE: SharedCall<'static> = SharedCall::new();

pub(crate) fn key(key: &str) -> SharedCall<'_> {
    SharedCall::new().key(key)
}

pub(crate) async fn is_admitted(limiter: &SharedLimiter, call: SharedCall<'_>) -> bool {
    limiter.try_acquire_with(call).await.map(|permit| permit.finish(Outcome::Success)).is_ok()
}

/// How many of these calls pass, made one after another.
pub(crate) async fn passes(limiter: &SharedLimiter, call: SharedCall<'_>, times: usize) -> usize {
    let mut passes = 0;
    for _ in 0..times {
        passes += usize::from(is_admitted(limiter, call).await);
    }
    passes
}

pub(crate) async fn passes_at_once(
    limiter: &SharedLimiter,
    calls: impl IntoIterator<Item = SharedCall<'_>>,
) -> usize {
    let verdicts = join_all(calls.into_iter().map(|call| is_admitted(limiter, call))).await;
    verdicts.into_iter().filter(|&is_admitted| is_admitted).count()
}

/// The use of each limit, in the store.
pub(crate) async fn used(limiter: &SharedLimiter, call: SharedCall<'_>) -> Vec<u64> {
    let quotas = limiter.quotas(call).await.expect("the store answers");
    quotas.iter().map(|quota| quota.used).collect()
}

/// Passes, blocks and store faults.
pub(crate) fn counts(limiter: &SharedLimiter) -> (u64, u64, u64) {
    let total = limiter.stats().total();
    (total.pass, total.block, total.store_fault)
}

/// The most script calls that one store's health checks have made since `start`.
pub(crate) fn health_checks_since(start: Instant) -> u64 {
    start.elapsed().as_secs() + 1
}

/// A request for `/path`, with any header lines such as `x-key: ann` below it.
pub(crate) fn request(text: &str) -> Request<String> {
    let mut lines = text.lines();
    let builder = Request::get(lines.next().unwrap());
    let headers = lines.map(|line| line.split_once(": ").unwrap());
    headers.fold(builder, |b, (name, value)| b.header(name, value)).body(String::new()).unwrap()
}

type Inner = BoxCloneService<Request<String>, Response<String>, Infallible>;

/// A layer around a service that answers with the status in `x-status`, or 200.
#[derive(Clone)]
pub(crate) struct App(BoxCloneService<Request<String>, Response<()>, Infallible>);

impl App {
    pub(crate) fn new<S, B: 'static>(layer: impl Layer<Inner, Service = S>) -> Self
    where
        S: Service<Request<String>, Response = Response<B>, Error = Infallible, Future: Send>,
        S: Clone + Send + 'static,
    {
        let inner = service_fn(|request: Request<String>| async move {
            let status = request.headers().get("x-status").map_or(&b"200"[..], |s| s.as_bytes());
            Ok(Response::builder().status(status).body(String::new()).unwrap())
        });
        let service = layer.layer(BoxCloneService::new(inner));
        Self(BoxCloneService::new(service.map_response(|response: Response<B>| response.map(drop))))
    }

    pub(crate) fn call(
        &self,
        request: Request<String>,
    ) -> impl Future<Output = Response<()>> + use<> {
        let response = timeout(PATIENCE, self.0.clone().oneshot(request));
        async { response.await.expect("no request hangs").unwrap() }
    }

    /// See [`request`].
    pub(crate) fn status(&self, text: &str) -> impl Future<Output = u16> + use<> {
        let response = self.call(request(text));
        async { response.await.status().as_u16() }
    }

    pub(crate) async fn statuses<const N: usize>(&self, text: &str) -> [u16; N] {
        let mut statuses = [0; N];
        for status in &mut statuses {
            *status = self.status(text).await;
        }
        statuses
    }
}
