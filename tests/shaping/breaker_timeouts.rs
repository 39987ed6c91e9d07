//! How a breaker counts calls that are dropped or time out.

use std::future::pending;
use std::time::Duration;

use axum::{Router, routing};
use http::StatusCode;
use tonic::Code;
use tonic::transport::Server;
use tower::{Layer, ServiceExt, timeout::TimeoutLayer};
use tower_sliding_window::BreakerState::{self, Closed, HalfOpen, Open};
use tower_sliding_window::Outcome::{self, Cancelled, ClientError, Success};
use tower_sliding_window::{Limiter, SlidingWindowLayer};

use crate::rig::Rig;
use crate::stacks::body::Script;
use crate::stacks::grpc::{End, OK, Puppet, connect, incoming, unary};
use crate::stacks::http::{get, response, send};
use crate::stacks::net::{VERSIONS, client, serve_axum, serve_hyper};
use crate::stacks::probe::{Counts, NOTHING, Probe};
use crate::support::{ms, secs};

const RULE: &str = "break at 50% errors";
/// For the system clock: no stall of the machine expires a count or starts a probe.
const REAL_TIME_RULE: &str = "break at 50% errors (window 1h, open for 1h)";
const TIMEOUT: Duration = Duration::from_millis(20);

fn create_fixture() -> Rig {
    Rig::new(RULE.parse().unwrap())
}

/// Makes `count` calls in sequence, or fewer if they are rejected.
fn run_calls(rig: &Rig, count: usize, duration: Duration, outcome: Outcome) -> BreakerState {
    for permit in (0..count).map_while(|_| rig.limiter.try_acquire().ok()) {
        rig.clock.advance(duration);
        if outcome == Cancelled { drop(permit) } else { permit.finish(outcome) }
    }
    rig.stats.breaker().unwrap()
}

#[test]
fn drops_open_the_breaker_only_if_they_outlast_the_successful_calls() {
    for idle_time in [secs(0), secs(3600)] {
        for (duration, expected) in [(1, Closed), (20, Closed), (21, Open), (1000, Open)] {
            let rig = create_fixture();
            run_calls(&rig, 100, ms(20), Success);
            rig.clock.advance(idle_time);
            assert_eq!(run_calls(&rig, 1000, ms(duration), Cancelled), expected, "{duration} ms");
        }
    }
}

#[test]
fn before_any_success_a_drop_is_a_timeout_from_10_ms_on() {
    for (duration, expected) in [(1, Closed), (9, Closed), (10, Open), (1000, Open)] {
        let rig = create_fixture();
        run_calls(&rig, 1, ms(0), ClientError);
        assert_eq!(run_calls(&rig, 1000, ms(duration), Cancelled), expected, "{duration} ms");
    }
}

#[test]
fn drops_are_not_timeouts_if_another_call_succeeded_meanwhile() {
    for (outcome, expected) in [(Success, Closed), (ClientError, Open)] {
        let rig = create_fixture();
        let long_polls = Vec::from_iter((0..1000).map(|_| rig.limiter.try_acquire().unwrap()));
        run_calls(&rig, 1, ms(20), outcome);
        rig.clock.advance(secs(60));
        drop(long_polls);
        assert_eq!(rig.stats.breaker(), Some(expected));
    }
}

#[test]
fn one_slow_success_hides_timeouts_for_one_window_only() {
    let rig = create_fixture();
    run_calls(&rig, 3, ms(20), Success);
    run_calls(&rig, 1, secs(30), Success);
    assert_eq!(run_calls(&rig, 9, secs(1), Cancelled), Closed);
    assert_eq!(run_calls(&rig, 6, secs(1), Cancelled), Open);
}

#[test]
fn a_probe_that_times_out_reopens_the_breaker_and_one_dropped_early_is_replaced() {
    let rig = create_fixture();
    run_calls(&rig, 1, ms(20), Success);
    assert_eq!(run_calls(&rig, 9, ms(100), Cancelled), Open);
    rig.clock.advance(secs(5));
    assert_eq!(run_calls(&rig, 3, ms(15), Cancelled), HalfOpen);
    assert_eq!(run_calls(&rig, 1, ms(100), Cancelled), Open);
    rig.clock.advance(secs(5));
    assert_eq!(run_calls(&rig, 1, ms(20), Success), Closed);
}

#[test]
fn a_slow_call_breaker_uses_its_own_threshold() {
    let rig = Rig::new("break at 50% slower than 1s".parse().unwrap());
    run_calls(&rig, 1, ms(20), Success);
    assert_eq!(run_calls(&rig, 100, secs(1), Cancelled), Closed);
    assert_eq!(run_calls(&rig, 5, ms(1001), Cancelled), Open);
}

#[tokio::test]
async fn a_408_counts_as_a_drop_unless_its_outcome_is_stated() {
    for (duration, stated, expected) in
        [(1, None, Closed), (100, None, Open), (100, Some(ClientError), Closed)]
    {
        let rig = create_fixture();
        run_calls(&rig, 1, ms(20), Success);
        let mut service = rig.layer().layer(tower::service_fn(async |_| {
            rig.clock.advance(ms(duration));
            let mut reply = response(408, &[], Script::default());
            stated.map(|outcome| reply.extensions_mut().insert(outcome));
            Ok::<_, ()>(reply)
        }));
        for _ in 0..9 {
            send(&mut service, get("/")).await;
        }
        assert_eq!(rig.stats.breaker(), Some(expected), "{duration} ms, {stated:?}");
    }
}

fn build_hung_router() -> Router {
    Router::new().route("/", routing::get(pending::<()>))
}

fn create_real_time_layer() -> SlidingWindowLayer {
    Limiter::new(REAL_TIME_RULE.parse().unwrap()).into()
}

fn create_408_layer() -> tower_http::timeout::TimeoutLayer {
    tower_http::timeout::TimeoutLayer::with_status_code(StatusCode::REQUEST_TIMEOUT, TIMEOUT)
}

async fn assert_opens_after_five_timeouts(app: Router) {
    let mut client = client(serve_axum(app).await, VERSIONS[0]);
    for expected in [408, 408, 408, 408, 408, 503] {
        assert_eq!(send(&mut client, get("/")).await.status(), expected);
    }
}

#[tokio::test]
async fn tower_http_timeouts_open_the_breaker_from_either_side() {
    let inner = build_hung_router().layer(create_408_layer()).layer(create_real_time_layer());
    assert_opens_after_five_timeouts(inner).await;
    // One stack, so that the timer starts when the call is admitted.
    let outer = build_hung_router().layer((create_408_layer(), create_real_time_layer()));
    assert_opens_after_five_timeouts(outer).await;
}

#[cfg(feature = "registry")]
#[tokio::test]
async fn timeouts_open_a_breaker_among_several_rules_of_a_registry() {
    for is_timeout_inside in [true, false] {
        let registry = tower_sliding_window::Registry::new();
        registry.insert("breaker", "/".parse().unwrap(), create_real_time_layer());
        registry.insert("all", "/".parse().unwrap(), Probe::unlimited().layer());
        let layer = SlidingWindowLayer::from(registry);
        assert_opens_after_five_timeouts(match is_timeout_inside {
            true => build_hung_router().layer((layer, create_408_layer())),
            false => build_hung_router().layer((create_408_layer(), layer)),
        })
        .await;
    }
}

#[tokio::test]
async fn an_outer_tower_timeout_opens_the_breaker() {
    let layers = (TimeoutLayer::new(TIMEOUT), create_real_time_layer());
    let server = serve_hyper(layers.layer(build_hung_router())).await;
    for _ in 0..5 {
        client(server, VERSIONS[0]).oneshot(get("/")).await.unwrap_err();
    }
    assert_eq!(send(&mut client(server, VERSIONS[0]), get("/")).await.status(), 503);
}

#[tokio::test]
async fn clients_that_disconnect_open_the_breaker_only_if_they_waited() {
    for version in VERSIONS {
        for (duration, expected) in [(1, Closed), (100, Open)] {
            let probe = Probe::parse(RULE);
            let server = serve_axum(build_hung_router().layer(probe.layer())).await;
            for count in 1..=5 {
                let call = tokio::spawn(client(server, version).oneshot(get("/")));
                let counts = Counts { pass: count, cancelled: count, ..NOTHING };
                probe.reaches(Counts { cancelled: count - 1, in_flight: 1, ..counts }).await;
                probe.clock.advance(ms(duration));
                call.abort();
                probe.reaches(counts).await;
            }
            assert_eq!(probe.stats.breaker(), Some(expected), "{version:?}");
        }
    }
}

#[tokio::test]
async fn grpc_deadlines_open_the_breakers_of_the_server_and_the_client() {
    let (server_layer, client_layer) = (create_real_time_layer(), create_real_time_layer());
    let (incoming, address) = incoming();
    let server = Server::builder().timeout(TIMEOUT).layer(server_layer.clone()).add_service(Puppet);
    tokio::spawn(server.serve_with_incoming(incoming));
    let channel = client_layer.layer(connect(address).await);
    for _ in 0..5 {
        assert_eq!(unary(&channel, End::Never).await.unwrap_err().code(), Code::Cancelled);
    }
    assert_eq!([server_layer, client_layer].map(|layer| layer.stats().breaker()), [Some(Open); 2]);
    assert_eq!(unary(&connect(address).await, OK).await.unwrap_err().code(), Code::Unavailable);
}
