//! CORS preflights, which browsers send without credentials.

use std::iter::repeat_with;

use axum::body::Body;
use http::{HeaderName, HeaderValue, Method, Request, header};
use tower::ServiceBuilder;
use tower_http::cors::CorsLayer;
use tower_sliding_window::QuotaHeaders;
use tower_sliding_window::key::Header;

use crate::layer_support::http::{answer, from_peer, get, header, served, with_headers};
use crate::layer_support::log::Log;
use crate::layer_support::probe::Probe;
use crate::limiter_support::secs;
use crate::support::Rig;

const ORIGIN: (&str, &str) = ("origin", "https://app.test");
const REQUEST_METHOD: (&str, &str) = ("access-control-request-method", "POST");

fn make_options_request(headers: &[(&str, &str)]) -> Request<Body> {
    let mut request = with_headers(headers);
    *request.method_mut() = Method::OPTIONS;
    request
}

fn make_preflight() -> Request<Body> {
    make_options_request(&[ORIGIN, REQUEST_METHOD])
}

fn count_served(
    rig: &Rig,
    make_request: impl Fn() -> Request<Body>,
    request_count: usize,
) -> usize {
    (0..request_count).filter(|_| rig.send(make_request()) == 200).count()
}

#[test]
fn keyless_preflights_meet_only_the_overall_limits_of_a_rules_file() {
    for (rules, expected) in [
        (&["name='a', limit='3/min', key='header:x-api-key'"][..], 80),
        (&["name='a', limit='3/min', key='header:x-api-key', wait='1s'"], 80),
        (&["name='a', limit='0 in flight', key='header:x-api-key'"], 80),
        (&["name='a', limit='50/min and 3/min per key', key='header:x-api-key'"], 50),
        (&["name='a', limit='3/min', key='header:x-api-key'", "name='b', limit='50/min'"], 50),
    ] {
        let (log, rig) = (Log::start(), Rig::new(rules));
        assert_eq!(count_served(&rig, make_preflight, 80), expected, "{rules:?}");
        assert_eq!((rig.total("a").keyless, log.warnings()), (0, vec![]));
        rig.assert_at_rest();
    }
}

#[test]
fn preflights_and_other_keyless_requests_do_not_use_each_others_quota() {
    let probe = Probe::parse("3/min per key");
    let by_closure = |request: &Request<Body>| request.headers().get("x-api-key").cloned();
    let layer = probe.layer().key_by(by_closure);
    for expected in [3, 0] {
        assert_eq!(served(&layer, repeat_with(make_preflight).take(8)), 8);
        assert_eq!(served(&layer, repeat_with(|| get("/")).take(8)), expected);
    }
}

#[test]
fn preflights_wait_only_for_the_overall_limit_and_report_only_that() {
    let probe = Probe::parse("9/min and 1/min per key");
    let layer = probe.layer().key_by(Header::new("x-api-key")).wait_up_to(secs(1));
    let layer = layer.quota_headers(QuotaHeaders::XRateLimitResetIn);
    assert_eq!(served(&layer, repeat_with(make_preflight).take(4)), 4);
    assert_eq!(header(&answer(layer, make_preflight()), "x-ratelimit-remaining"), Some("4"));
}

#[test]
fn other_options_requests_and_preflights_with_a_key_meet_the_per_key_limit() {
    let by_header = || Rig::new(&["name='a', limit='3/min', key='header:x-api-key'"]);
    for headers in
        [&[][..], &[ORIGIN], &[REQUEST_METHOD], &[ORIGIN, REQUEST_METHOD, ("x-api-key", "k")]]
    {
        assert_eq!(count_served(&by_header(), || make_options_request(headers), 8), 3);
    }
    assert_eq!(count_served(&by_header(), || with_headers(&[ORIGIN, REQUEST_METHOD]), 8), 3);

    let by_address = Rig::new(&["name='a', limit='3/min', key='ip'"]);
    assert_eq!(count_served(&by_address, || from_peer("203.0.113.7", make_preflight()), 8), 3);
}

#[test]
fn the_cors_recipe_lets_a_page_read_a_rejection() {
    let cors = CorsLayer::new()
        .allow_origin(HeaderValue::from_static(ORIGIN.1))
        .allow_headers([HeaderName::from_static("x-api-key")])
        .expose_headers([header::RETRY_AFTER]);
    let probe = Probe::parse("0/min per key");
    let layers =
        ServiceBuilder::new().layer(cors).layer(probe.layer().key_by(Header::new("x-api-key")));

    let response = answer(layers, with_headers(&[ORIGIN, ("x-api-key", "k")]));
    assert_eq!(response.status(), 429);
    assert_eq!(header(&response, "access-control-allow-origin"), Some(ORIGIN.1));
    assert_eq!(header(&response, "access-control-expose-headers"), Some("retry-after"));
}
