//! Refunds of redirects, and outcomes that a handler states in its response.

use std::convert::Infallible;

use axum::response::{IntoResponse, Redirect};
use axum::{Extension, Router, extract::RawQuery, routing};
use http::Response;
use tower_sliding_window::Outcome;

use crate::support::body::Step::{Data, GrpcStatus};
use crate::support::body::{Script, drain};
use crate::support::http::{get, grpc_response, response, send, through};
use crate::support::net::{VERSIONS, client, serve_axum};
use crate::support::probe::{FAILED, Probe, SUCCEEDED};

const LOGIN_RULE: &str = "5/min (refund on success)";

async fn log_in(RawQuery(password): RawQuery) -> impl IntoResponse {
    let outcome = (password.as_deref() == Some("correct")).then_some(Extension(Outcome::Success));
    (outcome, Redirect::to("/"))
}

fn build_login_router() -> Router {
    Router::new().route("/", routing::get(log_in))
}

async fn assert_only_failed_logins_count(app: Router) {
    let mut client = client(serve_axum(app).await, VERSIONS[0]);
    for (uri, expected) in [("/?correct", 300), ("/?wrong", 5), ("/?correct", 0)] {
        let mut served_count = 0;
        for _ in 0..300 {
            served_count += u32::from(send(&mut client, get(uri)).await.status() == 303);
        }
        assert_eq!(served_count, expected, "{uri}");
    }
}

#[tokio::test]
async fn a_redirect_is_refunded_only_if_its_handler_states_success() {
    let probe = Probe::parse(LOGIN_RULE);
    assert_only_failed_logins_count(build_login_router().layer(probe.layer())).await;
    assert_eq!(probe.counts().success, 305);
}

#[cfg(feature = "rules-file")]
#[tokio::test]
async fn a_stated_outcome_applies_under_a_rules_file() {
    use tower_sliding_window::{ManualClock, Registry, RulesLoader, SlidingWindowLayer};

    let login = format!("{{ name = 'login', limit = '{LOGIN_RULE}' }}");
    for rules in [login.clone(), login + ", { name = 'all', limit = '999/min' }"] {
        let registry = Registry::with_clock(ManualClock::new());
        let rules = toml::from_str(&format!("rule = [{rules}]")).unwrap();
        RulesLoader::new(&registry).apply(&rules).unwrap();
        let layer = SlidingWindowLayer::from(registry);
        assert_only_failed_logins_count(build_login_router().layer(layer)).await;
    }
}

#[test]
fn no_redirect_is_refunded_and_a_304_is_a_success() {
    let stream = Script::new([Data("text")]);
    for status in [200, 300, 301, 302, 303, 304, 307, 308] {
        for body in [stream.clone().sized(4), stream.clone()] {
            let probe = Probe::parse("1/min (refund on success, refund on client error)");
            drain(through(probe.layer(), get("/"), response(status, &[], body)).body_mut());
            assert_eq!(probe.counts(), SUCCEEDED, "{status}");

            let is_refunded = through(probe.layer(), get("/"), Response::default()).status() == 200;
            assert_eq!(is_refunded, matches!(status, 200 | 304), "{status}");
        }
    }
}

#[test]
fn a_stated_outcome_overrides_the_status_and_classify_overrides_both() {
    for (mut reply, outcome, expected) in [
        (response(200, &[], Script::new([Data("text")])), Outcome::Exception, FAILED),
        (response(503, &[], Script::default().sized(0)), Outcome::ClientError, SUCCEEDED),
        (grpc_response(Script::new([GrpcStatus(0)])), Outcome::Exception, FAILED),
    ] {
        reply.extensions_mut().insert(outcome);
        let (plain, classified) = (Probe::unlimited(), Probe::unlimited());
        drain(through(plain.layer(), get("/"), reply.clone()).body_mut());
        assert_eq!(plain.counts(), expected);

        let classify = |_: &Result<Response<Script>, Infallible>| Some(Outcome::Success);
        drain(through(classified.layer().classify(classify), get("/"), reply).body_mut());
        assert_eq!(classified.counts(), SUCCEEDED);
    }
}
