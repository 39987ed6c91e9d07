//! The layer beside other middleware, under hyper, and around services that promise little.

use std::convert::Infallible;
use std::future::{Ready, pending, ready};
use std::task::{Context, Poll};
use std::time::Duration;

use axum::error_handling::HandleErrorLayer;
use axum::{Router, routing};
use futures_util::FutureExt;
use http::{Request, Response, StatusCode};
use tower::util::BoxService;
use tower::{BoxError, Layer, Service, ServiceBuilder, ServiceExt, service_fn};
use tower_http::{timeout::TimeoutLayer, trace::TraceLayer};
use tower_sliding_window::protocol::{AsError, Http};
use tower_sliding_window::{NoHooks, Rejected, SlidingWindow, SlidingWindowLayer};

use crate::support::http::{assert_serves_then_refuses, get, hello_router, say_hello, send};
use crate::support::net::{VERSIONS, client, serve_axum, serve_hyper};
use crate::support::probe::{
    CANCELLED, Counts, FAILED, NOTHING, Probe, REFUSED, SERVED_THEN_REFUSED, SUCCEEDED,
};

const MINUTE: Duration = Duration::from_mins(1);

fn http_timeout() -> TimeoutLayer {
    TimeoutLayer::with_status_code(StatusCode::GATEWAY_TIMEOUT, MINUTE)
}

fn stalled_router() -> Router {
    Router::new().route("/", routing::get(pending::<()>))
}

#[tokio::test]
async fn a_hyper_server_is_limited() {
    for version in VERSIONS {
        let probe = Probe::per_second(1);
        let server = serve_hyper(probe.layer().layer(service_fn(say_hello))).await;
        assert_serves_then_refuses(&probe, client(server, version)).await;
    }
}

#[tokio::test]
async fn a_hyper_util_client_is_limited_before_the_server_is_called() {
    for version in VERSIONS {
        let (probe, server) = (Probe::per_second(1), Probe::unlimited());
        let address = serve_axum(hello_router().layer(server.layer())).await;

        assert_serves_then_refuses(&probe, probe.layer().layer(client(address, version))).await;
        server.reaches(SUCCEEDED).await;
    }
}

#[tokio::test]
async fn it_limits_with_trace_and_timeout_on_both_sides() {
    let probe = Probe::per_second(1);
    let stack = ServiceBuilder::new()
        .layer(TraceLayer::new_for_http())
        .layer(http_timeout())
        .layer(probe.layer())
        .layer(TraceLayer::new_for_http())
        .layer(http_timeout());
    assert_serves_then_refuses(&probe, hello_router().layer(stack)).await;
}

/// If the inner error type chose the refusal, this would be a 408.
#[tokio::test]
async fn tower_timeout_on_both_sides_leaves_an_axum_refusal_a_429() {
    let probe = Probe::per_second(1);
    let stack = ServiceBuilder::new()
        .layer(HandleErrorLayer::new(|_: BoxError| async { StatusCode::REQUEST_TIMEOUT }))
        .timeout(MINUTE)
        .layer(probe.layer())
        .timeout(MINUTE);
    assert_serves_then_refuses(&probe, hello_router().layer(stack)).await;
}

/// If the inner error type chose the refusal, hyper would close the connection.
#[tokio::test]
async fn tower_timeout_inside_leaves_a_hyper_refusal_a_429() {
    for version in VERSIONS {
        let probe = Probe::per_second(1);
        let stack = ServiceBuilder::new().layer(probe.layer()).timeout(MINUTE);
        let server = serve_hyper(stack.service_fn(say_hello)).await;
        assert_serves_then_refuses(&probe, client(server, version)).await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_timeout_inside_is_an_exception() {
    let probe = Probe::unlimited();
    let mut app = stalled_router().layer(http_timeout()).layer(probe.layer());
    assert_eq!(send(&mut app, get("/")).await.status(), 504);
    assert_eq!(probe.counts(), FAILED);

    let probe = Probe::unlimited();
    let app = ServiceBuilder::new().layer(probe.layer()).timeout(MINUTE).service(stalled_router());
    app.oneshot(get("/")).await.unwrap_err();
    assert_eq!(probe.counts(), FAILED);
}

#[tokio::test(start_paused = true)]
async fn a_timeout_outside_cancels() {
    let probe = Probe::unlimited();
    let mut app = stalled_router().layer(probe.layer()).layer(http_timeout());
    assert_eq!(send(&mut app, get("/")).await.status(), 504);
    assert_eq!(probe.counts(), CANCELLED);

    let probe = Probe::unlimited();
    let app = ServiceBuilder::new().timeout(MINUTE).layer(probe.layer()).service(stalled_router());
    app.oneshot(get("/")).await.unwrap_err();
    assert_eq!(probe.counts(), CANCELLED);
}

#[tokio::test]
async fn the_service_need_not_be_clone() {
    let probe = Probe::per_second(1);
    let not_clone = BoxService::new(service_fn(say_hello));
    assert_serves_then_refuses(&probe, probe.layer().layer(not_clone)).await;
}

#[tokio::test]
async fn the_request_body_needs_no_bounds() {
    /// Not a `Body`, `Send`, `Clone`, `Debug` or `'static`.
    struct Opaque<'a>(std::marker::PhantomData<*const &'a ()>);
    let request = || Request::new(Opaque(std::marker::PhantomData));
    let probe = Probe::per_second(1);
    let mut service = probe.layer().layer(service_fn(say_hello));

    assert_eq!(send(&mut service, request()).await.status(), 200);
    assert_eq!(send(&mut service, request()).await.status(), 429);
}

/// `tokio::spawn` needs a proof of `Send`, which the compiler often fails to find when a future's
/// type has a bound on a `BoxError`. As with `tower::timeout`, `oneshot` compiles here only if the
/// service's own type does not spell that error, while `ready` and `call` compile either way.
#[tokio::test]
async fn boxed_errors_cross_an_await_in_a_spawned_task() {
    async fn add_one(n: u32) -> Result<u32, BoxError> {
        Ok(n + 1)
    }
    let probe = Probe::per_second(5);
    let layer = probe.layer();
    let task = tokio::spawn(async move {
        assert_eq!(layer.layer(service_fn(add_one)).oneshot(1).await?, 2);

        let http = ServiceBuilder::new().layer(layer.clone().http_client()).timeout(MINUTE);
        assert_eq!(http.service(hello_router()).oneshot(get("/")).await?.status(), 200);

        let mut classified = layer.clone().classify(|_| None).layer(service_fn(add_one));
        assert_eq!(classified.ready().await?.call(1).await?, 2);

        let mut with_fallback = layer.clone().fallback(|n, _| Ok(n)).layer(service_fn(add_one));
        assert_eq!(with_fallback.ready().await?.call(1).await?, 2);

        let mut boxed = layer.layer(BoxService::new(service_fn(add_one)));
        assert_eq!(boxed.ready().await?.call(1).await?, 2);
        boxed.ready().await?.call(1).await
    });

    assert!(task.await.unwrap().unwrap_err().is::<Rejected>());
    assert_eq!(probe.counts(), Counts { pass: 5, success: 5, ..REFUSED });
}

/// Always answers `poll_ready` in one way.
struct Readiness(Poll<Result<(), &'static str>>);

impl Service<()> for Readiness {
    type Response = ();
    type Error = &'static str;
    type Future = Ready<Result<(), &'static str>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), &'static str>> {
        self.0
    }

    fn call(&mut self, (): ()) -> Self::Future {
        ready(Ok(()))
    }
}

#[test]
fn readiness_is_the_inner_services_even_with_no_quota() {
    let probe = Probe::per_second(0);
    let readiness = |inner| {
        let mut service = probe.layer().layer(Readiness(inner));
        service.ready().now_or_never().map(|ready| ready.map(drop).map_err(|e| e.to_string()))
    };

    assert_eq!(readiness(Poll::Ready(Ok(()))), Some(Ok(())));
    assert_eq!(readiness(Poll::Pending), None);
    assert_eq!(readiness(Poll::Ready(Err("down"))), Some(Err("down".to_owned())));
    assert_eq!(probe.counts(), NOTHING);
}

#[tokio::test]
async fn configured_layers_can_be_named_in_a_struct_and_keep_their_statistics() {
    struct Limits {
        http: SlidingWindowLayer<NoHooks, Http>,
        jobs: SlidingWindow<BoxService<(), (), Infallible>, NoHooks, AsError>,
    }
    let probe = Probe::per_second(1);
    let job = BoxService::new(service_fn(|()| ready(Ok(()))));
    let limits = Limits {
        http: probe.layer().http_refusal(|_, _| Response::new("busy".into())),
        jobs: probe.layer().reject_with_error().layer(job),
    };

    limits.jobs.oneshot(()).await.unwrap();
    assert_eq!(send(&mut hello_router().layer(limits.http), get("/")).await.body(), "busy");
    assert_eq!(probe.counts(), SERVED_THEN_REFUSED);
}
