//! What is said about mistakes in the wiring, and what is never said about keys.

use std::iter::repeat_with;

use axum::body::Body;
use http::Request;
use tower::{Layer, Service, service_fn};
use tower_sliding_window::key::Header;
use tower_sliding_window::{Call, QuotaHeaders};

use crate::support::http::{get, say_hello, send, served, with_headers};
use crate::support::log::Log;
use crate::support::probe::Probe;

const SECRET: &str = "sk-live-hunter2";

fn with_secret() -> Request<Body> {
    with_headers(&[("x-api-key", SECRET)])
}

#[test]
fn a_per_key_limit_with_no_key_by_warns_once_and_still_limits() {
    let (log, probe) = (Log::start(), Probe::parse("5/s per key"));
    assert_eq!(served(&probe.layer(), repeat_with(with_secret).take(8)), 5);
    assert_eq!(probe.stats.total().keyless, 8);
    log.assert_one_warning_naming("`key_by`");
}

#[test]
fn key_by_with_no_per_key_limit_warns_once_and_still_limits() {
    let (log, probe) = (Log::start(), Probe::parse("5/s"));
    let layer = probe.layer().key_by(Header::new("x-api-key"));
    assert_eq!(served(&layer, repeat_with(with_secret).take(8)), 5);
    assert_eq!(probe.stats.total().keyless, 0);
    log.assert_one_warning_naming("`.per_key()`");
}

#[test]
fn right_wiring_warns_of_nothing_even_when_an_exempt_request_has_no_key() {
    let (log, probe) = (Log::start(), Probe::parse("9/s and 1/s per key"));
    let layer = probe.layer().key_by(Header::new("x-api-key"));
    let layer = layer.exempt(|request: &Request<Body>| request.uri() == "/health");
    assert_eq!(served(&layer, [with_secret(), with_secret(), get("/health")]), 2);
    assert_eq!(log.warnings(), [""; 0]);
}

#[tokio::test]
async fn no_key_shows_in_a_response_a_log_line_or_debug_output() {
    let (log, mut shown) = (Log::start(), Vec::new());
    for rule in ["1/s", "1/s per key", "1/s per key (dry run); 0 keys", "0 in flight per key"] {
        let probe = Probe::parse(rule);
        let layer = probe.layer().key_by(Header::new("x-api-key"));
        let layer = layer.quota_headers(QuotaHeaders::IetfDraft10);
        let mut service = layer.layer(service_fn(say_hello));
        for _ in 0..2 {
            shown.push(format!("{:?}", send(&mut service, with_secret()).await));
        }
        let (limiter, call) = (layer.limiter(), Call::new().key(SECRET));
        let verdict = limiter.try_acquire_with(call);
        let future = service.call(with_secret());
        shown.push(format!("{layer:?} {service:?} {future:?} {limiter:?} {:?}", probe.stats));
        shown.push(format!("{call:?} {verdict:?} {:?}", limiter.quotas(call)));
        shown.extend(verdict.err().map(|rejected| rejected.to_string()));
    }
    shown.extend(log.lines());
    assert!(shown.iter().any(|text| text.starts_with("WARN")));
    assert!(!shown.iter().any(|text| text.contains("hunter2")), "{shown:#?}");
    // Nor does a digest, which would differ between keys.
    assert_eq!(format!("{:?}", Call::new().key(SECRET)), format!("{:?}", Call::new().key(1)));
}
