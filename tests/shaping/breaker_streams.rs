//! How a breaker counts streams and gRPC statuses.

use std::convert::Infallible;

use axum::response::sse::{Event, Sse};
use axum::{Router, routing};
use futures_util::stream;
use http::StatusCode;
use tonic::Code;
use tonic_health::pb::{HealthCheckRequest, health_client::HealthClient};
use tower::{Layer, ServiceExt, service_fn};
use tower_sliding_window::BreakerState::{Closed, Open};
use tower_sliding_window::ResponseBody;

use crate::stacks::body::{Script, Step, drain};
use crate::stacks::grpc::{OK, serve, unary};
use crate::stacks::http::{GRPC, get, grpc_response, post, send, through};
use crate::stacks::net::{VERSIONS, client, serve_axum};
use crate::stacks::probe::Probe;
use crate::support::{ms, secs};

const RULE: &str = "break at 50% errors";

/// Returns the unread body of a gRPC stream that ends with `code`.
fn start_stream(probe: &Probe, code: u32) -> ResponseBody<Script> {
    let reply = grpc_response(Script::new([Step::GrpcStatus(code)]));
    let response = through(probe.layer(), post(GRPC), reply);
    assert!(!response.headers().contains_key("grpc-status"), "the call was rejected");
    response.into_body()
}

#[tokio::test]
async fn endless_sse_streams_are_good_calls_and_good_probes() {
    let probe = Probe::parse(RULE);
    let app = Router::new()
        .route("/", routing::get(async || Sse::new(stream::pending::<Result<Event, Infallible>>())))
        .route("/error", routing::get(async || StatusCode::INTERNAL_SERVER_ERROR));
    let mut client = client(serve_axum(app.layer(probe.layer())).await, VERSIONS[0]);
    let mut streams = Vec::new();
    for _ in 0..200 {
        streams.push(client.clone().oneshot(get("/")).await.unwrap());
    }
    for (idle_time, expected) in [(0, Closed), (10, Open)] {
        probe.clock.advance(secs(idle_time));
        for _ in 0..5 {
            assert_eq!(send(&mut client, get("/error")).await.status(), 500);
        }
        assert_eq!(probe.stats.breaker(), Some(expected));
    }
    probe.clock.advance(secs(5));
    let response = client.oneshot(get("/")).await.unwrap();
    assert_eq!((response.status().as_u16(), probe.stats.breaker()), (200, Some(Closed)));
}

#[test]
fn a_stream_counts_once_and_by_its_final_status() {
    for duration in [0, 500, 60_000] {
        for (codes, expected) in [([0, 0, 0, 13, 13], Closed), ([0, 0, 13, 13, 13], Open)] {
            let probe = Probe::parse(RULE);
            let mut streams = codes.map(|code| start_stream(&probe, code));
            probe.clock.advance(ms(duration));
            streams.iter_mut().for_each(drain);
            assert_eq!(probe.stats.breaker(), Some(expected), "{duration} ms, {codes:?}");
        }
    }
}

#[test]
fn dropped_streams_are_neither_timeouts_nor_slow_calls() {
    let probe = Probe::parse("break at 50% errors and break at 50% slower than 1s");
    let streams = [0; 50].map(|code| start_stream(&probe, code));
    probe.clock.advance(secs(60));
    drop(streams);
    assert_eq!(probe.stats.breaker(), Some(Closed));
}

#[tokio::test]
async fn a_slow_head_counts_before_its_stream_ends() {
    let probe = Probe::parse("break at 50% slower than 1s");
    let service = probe.layer().layer(service_fn(async |_| {
        probe.clock.advance(ms(1001));
        Ok::<_, ()>(http::Response::new(Script::new([Step::Stall])))
    }));
    let mut streams = Vec::new();
    for _ in 0..5 {
        streams.push(service.clone().oneshot(get("/")).await.unwrap());
    }
    assert_eq!(probe.stats.breaker(), Some(Open));
}

#[test]
fn a_probe_that_fails_after_its_head_reopens_the_breaker_only_within_open_for() {
    for (duration, expected) in [(4999, Open), (5000, Closed)] {
        let probe = Probe::parse(RULE);
        (0..5).for_each(|_| drain(&mut start_stream(&probe, 13)));
        assert_eq!(probe.stats.breaker(), Some(Open));
        probe.clock.advance(secs(5));
        let mut stream = start_stream(&probe, 13);
        assert_eq!(probe.stats.breaker(), Some(Closed));

        probe.clock.advance(ms(duration));
        drain(&mut stream);
        assert_eq!(probe.stats.breaker(), Some(expected));
    }
}

#[tokio::test]
async fn calls_to_an_unregistered_grpc_service_do_not_open_the_breaker() {
    let probe = Probe::parse(RULE);
    let channel = serve(&probe).await;
    unary(&channel, OK).await.unwrap();
    for _ in 0..40 {
        let result = HealthClient::new(channel.clone()).check(HealthCheckRequest::default()).await;
        assert_eq!(result.unwrap_err().code(), Code::Unimplemented);
    }
    assert_eq!((probe.stats.breaker(), probe.counts().exception), (Some(Closed), 0));
}
