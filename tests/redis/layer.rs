//! A shared limit as a layer.

use axum::{Router, body::Body, routing::get};
use http::{Request, Response};
use tower::ServiceExt;
use tower_sliding_window::key::Header;
use tower_sliding_window::{OnFault, QuotaHeaders, SlidingWindowLayer};

use crate::support::server::Server;
use crate::support::*;

fn header<'a>(response: &'a Response<()>, name: &str) -> &'a str {
    response.headers()[name].to_str().unwrap()
}

#[tokio::test]
async fn it_limits_an_axum_router() {
    let server = Server::start();
    let layer = SlidingWindowLayer::from(replica(&server, "2/h per key").await);
    let layer = layer.key_by(Header::new("x-key"));
    let app = Router::new().route("/", get(|| async { "hello" })).layer(layer);
    for (key, status) in [("ann", 200), ("ann", 200), ("ann", 429), ("bob", 200)] {
        let request = request(&format!("/\nx-key: {key}")).map(Body::from);
        assert_eq!(app.clone().oneshot(request).await.unwrap().status(), status);
    }
}

#[tokio::test]
async fn cost_tier_and_exemption_come_from_the_request() {
    let server = Server::start();
    let layer = SlidingWindowLayer::from(replica(&server, "4/h per key; pro: 8/h").await)
        .key_by(Header::new("x-key"))
        .cost_by(|_: &Request<String>| 2)
        .tier_by(|request: &Request<String>| (request.uri() == "/pro").then_some("pro"))
        .exempt(|request: &Request<String>| request.uri() == "/health");
    let app = App::new(layer);
    assert_eq!(app.statuses("/\nx-key: ann").await, [200, 200, 429]);
    assert_eq!(app.statuses("/pro\nx-key: ann").await, [200, 200, 429]);
    assert_eq!(app.status("/health\nx-key: ann").await, 200);
}

#[tokio::test]
async fn a_keyless_cors_preflight_meets_only_the_overall_limits() {
    let server = Server::start();
    for (rule, expected) in
        [("1/h per key", [200; 4]), ("3/h and 1/h per key", [200, 200, 200, 429])]
    {
        let limiter = replica(&server, rule).await;
        let app = App::new(SlidingWindowLayer::from(limiter.clone()).key_by(Header::new("x-key")));
        for status in expected {
            let mut preflight =
                request("/\norigin: https://app.test\naccess-control-request-method: PUT");
            *preflight.method_mut() = http::Method::OPTIONS;
            assert_eq!(app.call(preflight).await.status(), status);
        }
        assert_eq!(limiter.stats().total().keyless, 0);
    }
    assert_eq!(server.keys(), ["tsw:v1:{api}:all"]);
}

#[tokio::test]
async fn quota_headers_count_every_replicas_calls() {
    let server = Server::start();
    let (a, b) = (replica(&server, "4/h").await, replica(&server, "4/h").await);
    let app = App::new(SlidingWindowLayer::from(a).quota_headers(QuotaHeaders::IetfDraft10));
    assert_eq!(passes(&b, ANYONE, 2).await, 2);
    for (status, remaining) in [(200, 1), (200, 0), (429, 0)] {
        let response = app.call(request("/")).await;
        assert_eq!(response.status(), status);
        assert_eq!(header(&response, "ratelimit-policy"), r#""4/h";q=4;w=3600"#);
        let (state, reset) = header(&response, "ratelimit").split_once(";t=").unwrap();
        assert_eq!(state, format!(r#""4/h";r={remaining}"#));
        let retry = (status == 429).then(|| header(&response, "retry-after"));
        for seconds in retry.into_iter().chain([reset]) {
            assert!((3_500..=3_600).contains(&seconds.parse().unwrap()), "{seconds}");
        }
    }
}

#[tokio::test]
async fn calls_that_share_a_script_call_each_see_their_own_remainder() {
    let server = Server::start();
    let layer = SlidingWindowLayer::from(replica(&server, "50/h").await);
    let app = App::new(layer.quota_headers(QuotaHeaders::XRateLimitResetIn));
    let responses = futures_util::future::join_all([(); 50].map(|()| app.call(request("/")))).await;
    let remaining = |response| header(response, "x-ratelimit-remaining").parse::<u64>().unwrap();
    let mut remaining = Vec::from_iter(responses.iter().map(remaining));
    remaining.sort();
    assert_eq!(remaining, Vec::from_iter(0..50));
}

#[tokio::test]
async fn refusing_on_a_fault_is_a_503_or_grpc_status_14() {
    let server = Server::stopped("");
    let limiter = limiter(&config(server.url()).open().unwrap(), "5/h").on_fault(OnFault::Refuse);
    let app = App::new(SlidingWindowLayer::from(limiter));
    assert_eq!(app.status("/").await, 503);
    let response = app.call(request("/\ncontent-type: application/grpc")).await;
    assert_eq!((response.status().as_u16(), header(&response, "grpc-status")), (200, "14"));
}

#[tokio::test]
async fn every_call_is_counted_once_however_it_ends() {
    let server = Server::start();
    let limiter = replica(&server, "100/h").await;
    let app = App::new(SlidingWindowLayer::from(limiter.clone()));
    assert_eq!((app.status("/").await, app.status("/\nx-status: 500").await), (200, 500));
    drop(limiter.try_acquire().await.unwrap());

    server.signal("STOP");
    assert!(tokio::time::timeout(ms(10), app.status("/")).await.is_err());
    assert!(tokio::time::timeout(ms(10), limiter.try_acquire()).await.is_err());
    server.signal("CONT");

    wait_until!(used(&limiter, ANYONE).await == [3]);
    let (total, in_flight) = (limiter.stats().total(), limiter.stats().in_flight());
    assert_eq!((total.pass, total.success, total.exception, total.cancelled), (3, 1, 1, 1));
    assert_eq!((total.abandoned, total.block, total.store_fault, in_flight), (2, 0, 0, 0));
}
