//! axum and tonic servers that share one limiter, and end each call as its client asks.

use std::future::pending;
use std::net::SocketAddr;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Instant;

use axum::{Router, body::Body, routing::get, serve::ListenerExt};
use futures_util::future::BoxFuture;
use http::{Request, StatusCode};
use tokio::sync::watch;
use tonic::transport::Server;
use tower::{Service, layer::layer_fn};
use tower_sliding_window::{Hooks, Limiter, SlidingWindowLayer};

use crate::clients::Plan;
use crate::support::body::Script;
use crate::support::body::Step::{Data, Error, Panic, Stall};
use crate::support::grpc::{Puppet, incoming};
use crate::support::{ms, net, planned_panic};

pub(crate) const CLIENTS: usize = 18;

pub(crate) const CLIENT: &str = "x-client";
pub(crate) const KEY: &str = "x-key";
pub(crate) const PLAN: &str = "x-plan";

/// For each client, when its latest call reached a service.
type Arrivals = Arc<[watch::Sender<Instant>; CLIENTS]>;

pub(crate) struct Servers {
    pub(crate) http: Vec<SocketAddr>,
    pub(crate) grpc: Vec<SocketAddr>,
    pub(crate) arrivals: Arrivals,
}

impl Servers {
    /// One server for each form of the layer.
    pub(crate) async fn start(limiter: &Limiter) -> Self {
        let arrivals: Arrivals = Arc::new([Instant::now(); CLIENTS].map(watch::Sender::new));
        let tap = {
            let arrivals = arrivals.clone();
            move |inner| Tap { inner, arrivals: arrivals.clone() }
        };
        let app = || routes().layer(layer_fn(tap.clone()));
        let http = vec![
            serve(app().layer(keyed(limiter))).await,
            serve(app().layer(keyed(limiter).wait_up_to(ms(10)))).await,
            #[cfg(feature = "registry")]
            serve(app().layer(registry(limiter))).await,
        ];

        let puppet = Tap { inner: Puppet, arrivals: arrivals.clone() };
        let ((immediate, first), (waiting, second)) = (incoming(), incoming());
        let server = Server::builder().layer(keyed(limiter));
        tokio::spawn(server.serve_with_incoming(puppet.clone(), immediate));
        let server = Server::builder().layer(keyed(limiter).wait_up_to(ms(10)));
        tokio::spawn(server.serve_with_incoming(puppet, waiting));

        Self { http, grpc: vec![first, second], arrivals }
    }
}

fn number<B>(request: &Request<B>, header: &str) -> u64 {
    request.headers()[header].to_str().unwrap().parse().unwrap()
}

fn keyed<B: 'static>(limiter: &Limiter) -> SlidingWindowLayer<Hooks<Request<B>>> {
    SlidingWindowLayer::from(limiter.clone())
        .key_by(|request: &Request<B>| Some(number(request, KEY)))
}

/// Its second rule refuses nothing, but makes each request one that two limiters decide together.
#[cfg(feature = "registry")]
fn registry(limiter: &Limiter) -> tower_sliding_window::RegistryLayer {
    use tower_sliding_window::{Registry, Route, Rule};

    let registry = Registry::new();
    registry.insert("shared", Route::default(), keyed::<()>(limiter).wait_up_to(ms(10)));
    registry.insert("roomy", Route::default(), SlidingWindowLayer::new(Rule::per_second(1 << 40)));
    registry.into()
}

fn routes() -> Router {
    let stream = |last| get(move || async move { Body::new(Script::new([Data("a"), last])) });
    Router::new()
        .route("/text", get("hello"))
        .route("/fault", get(StatusCode::INTERNAL_SERVER_ERROR))
        .route("/stream", stream(Data("b")))
        .route("/stream/breaks", stream(Error))
        .route("/stream/panics", stream(Panic))
        .route("/stream/stalls", stream(Stall))
}

async fn serve(app: Router) -> SocketAddr {
    let (listener, address) = net::listen().await;
    let listener = listener.tap_io(|stream| drop(stream.set_nodelay(true)));
    tokio::spawn(axum::serve(listener, app).into_future());
    address
}

/// Stands just inside the limiter. It tells a client that its call got in, and panics or hangs
/// if asked to.
#[derive(Clone)]
struct Tap<S> {
    inner: S,
    arrivals: Arrivals,
}

impl<S: Service<Request<B>, Future: Send + 'static>, B> Service<Request<B>> for Tap<S> {
    type Response = S::Response;
    type Error = S::Error;
    type Future = BoxFuture<'static, Result<S::Response, S::Error>>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        self.inner.poll_ready(cx)
    }

    fn call(&mut self, request: Request<B>) -> Self::Future {
        self.arrivals[number(&request, CLIENT) as usize].send_replace(Instant::now());
        let plan = number(&request, PLAN);
        let response = self.inner.call(request);
        Box::pin(async move {
            if plan == Plan::Panic as u64 {
                planned_panic()
            }
            // Not in the handler: tonic answers INTERNAL if the client leaves while it reads the request.
            if plan == Plan::LeaveBeforeAnswer as u64 {
                pending().await
            }
            response.await
        })
    }
}
