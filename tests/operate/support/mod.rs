//! A registry on a manual clock, and requests to send through its layer.

pub(crate) mod files;

use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU16, Ordering::Relaxed};
use std::task::{Context, Poll, Wake, Waker};

use axum::body::Body;
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use http::{Request, Response};
use tower::{Layer, Service, service_fn};
use tower_sliding_window::key::ClientAddress;
use tower_sliding_window::{
    Call, Entry, Limiter, ManualClock, Registry, RegistryLayer, RulesError, RulesLoader,
    SlidingWindowLayer, Snapshot, Stats,
};

use crate::layer_support::http::response;
use crate::limiter_support::{assert_at_rest, used};

#[derive(Clone)]
pub(crate) struct Rig {
    pub(crate) clock: ManualClock,
    pub(crate) registry: Registry,
}

/// A rules file with one rule for each item, which is the inside of an inline table.
pub(crate) fn file_of(rules: &[impl AsRef<str>]) -> String {
    let tables: String = rules.iter().map(|rule| format!("{{ {} }},\n", rule.as_ref())).collect();
    format!("rule = [\n{tables}]\n")
}

impl Rig {
    pub(crate) fn empty() -> Self {
        let clock = ManualClock::new();
        Self { registry: Registry::with_clock(clock.clone()), clock }
    }

    /// See [`file_of`].
    #[track_caller]
    pub(crate) fn new(rules: &[impl AsRef<str>]) -> Self {
        Self::from_toml(&file_of(rules))
    }

    #[track_caller]
    pub(crate) fn from_toml(text: &str) -> Self {
        let rig = Self::empty();
        rig.loader().apply(&toml::from_str(text).unwrap()).unwrap();
        rig
    }

    pub(crate) fn loader(&self) -> RulesLoader {
        RulesLoader::new(&self.registry).peer(ClientAddress::socket_addr())
    }

    pub(crate) fn apply(&self, rules: &[impl AsRef<str>]) -> Result<(), RulesError> {
        self.loader().apply(&toml::from_str(&file_of(rules)).unwrap())
    }

    /// A layer to insert, on the registry's clock.
    pub(crate) fn in_code(&self, rule: &str) -> SlidingWindowLayer {
        Limiter::with_clock(rule.parse().unwrap(), self.clock.clone()).into()
    }

    pub(crate) fn layer(&self) -> RegistryLayer {
        self.registry.clone().into()
    }

    /// Calls the layer, and leaves the response future unpolled.
    pub(crate) fn start(&self, request: impl IntoRequest) -> Started {
        let order = Arc::new(Order { status: 200.into(), was_served: false.into() });
        let inner = service_fn({
            let order = order.clone();
            move |_: Request<Body>| {
                order.was_served.store(true, Relaxed);
                let order = order.clone();
                async move {
                    Ok::<_, Infallible>(response(order.status.load(Relaxed), &[], String::new()))
                }
            }
        });
        let future = self.layer().layer(inner).call(request.into_request());
        Started { order, future: future.map(|result| result.unwrap().map(drop)).boxed() }
    }

    /// The status of a request that does not wait.
    #[track_caller]
    pub(crate) fn send(&self, request: impl IntoRequest) -> u16 {
        self.start(request).end_with(200)
    }

    /// How many of `times` such requests get a 200.
    pub(crate) fn served(&self, request: impl IntoRequest + Copy, times: usize) -> usize {
        (0..times).filter(|_| self.send(request) == 200).count()
    }

    #[track_caller]
    pub(crate) fn limiter(&self, name: &str) -> Limiter {
        self.registry.get(name).expect("there is such a rule").limiter().clone()
    }

    #[track_caller]
    pub(crate) fn stats(&self, name: &str) -> Stats {
        self.limiter(name).stats()
    }

    #[track_caller]
    pub(crate) fn total(&self, name: &str) -> Snapshot {
        self.stats(name).total()
    }

    #[track_caller]
    pub(crate) fn passes_and_blocks(&self, name: &str) -> (u64, u64) {
        let total = self.total(name);
        (total.pass, total.block)
    }

    /// The use of the rule's first limit.
    #[track_caller]
    pub(crate) fn used(&self, name: &str) -> u64 {
        used(&self.limiter(name), Call::new())[0]
    }

    /// Each rule as `name | route | limits`.
    pub(crate) fn listing(&self) -> Vec<String> {
        let line = |e: &Entry| format!("{} | {} | {}", e.name(), e.route(), e.limiter().rule());
        self.registry.entries().iter().map(line).collect()
    }

    #[track_caller]
    pub(crate) fn assert_at_rest(&self) {
        for entry in self.registry.entries() {
            assert_at_rest(&entry.limiter().stats());
            assert_eq!(entry.limiter().stats().waiting(), 0);
        }
    }
}

/// What the inner service is to answer, and whether it was asked.
struct Order {
    status: AtomicU16,
    was_served: AtomicBool,
}

/// A future may wake itself while it is polled, and must then be polled again.
struct Woken(AtomicBool);

impl Wake for Woken {
    fn wake(self: Arc<Self>) {
        self.0.store(true, Relaxed);
    }
}

/// A request that is in flight, waiting or refused.
pub(crate) struct Started {
    order: Arc<Order>,
    future: BoxFuture<'static, Response<()>>,
}

impl Started {
    pub(crate) fn reached_the_service(&self) -> bool {
        self.order.was_served.load(Relaxed)
    }

    /// The response, unless the request is waiting.
    pub(crate) fn response(&mut self) -> Option<Response<()>> {
        let woken = Arc::new(Woken(true.into()));
        let waker = Waker::from(woken.clone());
        while woken.0.swap(false, Relaxed) {
            if let Poll::Ready(response) = self.future.poll_unpin(&mut Context::from_waker(&waker))
            {
                return Some(response);
            }
        }
        None
    }

    pub(crate) fn status(&mut self) -> Option<u16> {
        self.response().map(|response| response.status().as_u16())
    }

    /// Has the service answer with `status`, and returns what the client gets.
    #[track_caller]
    pub(crate) fn end_with(mut self, status: u16) -> u16 {
        self.order.status.store(status, Relaxed);
        self.status().expect("the request is waiting")
    }
}

pub(crate) trait IntoRequest {
    fn into_request(self) -> Request<Body>;
}

impl IntoRequest for Request<Body> {
    fn into_request(self) -> Self {
        self
    }
}

/// `/path` or `POST /path`, and then any header lines such as `x-key: ann`.
impl IntoRequest for &str {
    fn into_request(self) -> Request<Body> {
        let mut lines = self.lines();
        let target = lines.next().unwrap();
        let (method, path) = target.split_once(' ').unwrap_or(("GET", target));
        let headers = lines.map(|line| line.split_once(": ").unwrap());
        let builder = Request::builder().method(method).uri(path);
        headers.fold(builder, |b, (name, value)| b.header(name, value)).body(Body::empty()).unwrap()
    }
}
