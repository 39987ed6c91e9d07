//! The headers that tell clients their quota.

use std::time::SystemTime;

use axum::body::Body;
use http::{Request, Response};
use tower::layer::util::Stack;
use tower_sliding_window::QuotaHeaders::{IetfDraft10, XRateLimitResetAt, XRateLimitResetIn};
use tower_sliding_window::key::Header;

use crate::support::http::{GRPC, answer, get, header, post, response, with_headers};
use crate::support::ms;
use crate::support::probe::Probe;

/// `RateLimit-Policy` and `RateLimit`, each with its lines joined.
fn ietf<B>(response: &Response<B>) -> [String; 2] {
    ["ratelimit-policy", "ratelimit"].map(|name| {
        let lines = response.headers().get_all(name).iter().map(|line| line.to_str().unwrap());
        lines.collect::<Vec<_>>().join(", ")
    })
}

/// The limit, what remains, and the reset.
fn x_rate_limit<B>(response: &Response<B>) -> [u64; 3] {
    ["limit", "remaining", "reset"].map(|name| {
        let name = format!("x-ratelimit-{name}");
        assert_eq!(response.headers().get_all(&name).iter().count(), 1);
        header(response, &name).unwrap().parse().unwrap()
    })
}

#[test]
fn there_are_none_unless_asked_for() {
    assert!(answer(Probe::per_second(1).layer(), get("/")).headers().is_empty());
}

#[test]
fn ietf_fields_follow_the_quota_down_to_a_refusal() {
    let probe = Probe::parse("2/min");
    let layer = probe.layer().quota_headers(IetfDraft10);
    for (status, state, retry_after) in [
        (200, r#""2/min";r=1;t=60"#, None),
        (200, r#""2/min";r=0;t=50"#, None),
        (429, r#""2/min";r=0;t=39"#, Some("39")),
    ] {
        let response = answer(&layer, get("/"));
        assert_eq!(response.status(), status);
        assert_eq!(ietf(&response), [r#""2/min";q=2;w=60"#, state]);
        assert_eq!(header(&response, "retry-after"), retry_after);
        probe.clock.advance(ms(10_600));
    }
}

#[test]
fn ietf_fields_state_only_what_the_draft_can_and_the_rule_enforces() {
    for (rule, policy, state) in [
        ("5/1500ms", r#""5/1500ms";q=5"#, r#""5/1500ms";r=4;t=2"#),
        ("0/s", r#""0/s";q=0;w=1"#, r#""0/s";r=0"#),
        (
            "9000000000000000/s",
            r#""9000000000000000/s";q=999999999999999;w=1"#,
            r#""9000000000000000/s";r=999999999999999;t=1"#,
        ),
        (
            "5/s and 5/s per key",
            r#""5/s";q=5;w=1, "5/s-2";q=5;w=1"#,
            r#""5/s";r=4;t=1, "5/s-2";r=4;t=1"#,
        ),
        ("5/s (dry run) and 5 in flight", "", ""),
        ("unlimited", "", ""),
    ] {
        let layer = Probe::parse(rule).layer().quota_headers(IetfDraft10);
        assert_eq!(ietf(&answer(layer, get("/"))), [policy, state]);
    }
}

#[test]
fn each_client_sees_its_own_key_and_tier_and_an_exempt_one_sees_nothing() {
    let layer = Probe::parse("9/s and 2/min per key; pro: 5/min")
        .layer()
        .quota_headers(IetfDraft10)
        .key_by(Header::new("user"))
        .tier_by(|request: &Request<Body>| (request.headers()["user"] == "bob").then_some("pro"))
        .exempt(|request: &Request<Body>| request.uri() == "/health");
    for (user, state) in [
        ("ann", r#""9/s";r=8;t=1, "2/min";r=1;t=60"#),
        ("bob", r#""9/s";r=7;t=1, "5/min";r=4;t=60"#),
        ("ann", r#""9/s";r=6;t=1, "2/min";r=0;t=60"#),
        ("ann", r#""9/s";r=6;t=1, "2/min";r=0;t=60"#),
    ] {
        assert_eq!(ietf(&answer(&layer, with_headers(&[("user", user)])))[1], state);
    }
    assert_eq!(ietf(&answer(&layer, get("/health"))), ["", ""]);
}

#[test]
fn x_rate_limit_speaks_of_the_limit_with_least_left_and_then_the_latest_reset() {
    let probe = Probe::parse("2/s and 4/min");
    let layer = probe.layer().quota_headers(XRateLimitResetIn);
    let next = || x_rate_limit(&answer(&layer, get("/")));
    assert_eq!([next(), next(), next()], [[2, 1, 1], [2, 0, 1], [2, 0, 1]]);
    probe.clock.advance(ms(1_000));
    assert_eq!([next(), next(), next()], [[4, 1, 59], [4, 0, 59], [4, 0, 59]]);
}

#[test]
fn the_reset_can_be_a_unix_time() {
    let unix_time = || SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs();
    let layer = Probe::parse("5/h").layer().quota_headers(XRateLimitResetAt);
    let before = unix_time();
    let [limit, remaining, reset] = x_rate_limit(&answer(layer, get("/")));
    assert_eq!((limit, remaining), (5, 4));
    assert!((before + 3_600..=unix_time() + 3_601).contains(&reset));
}

#[test]
fn nested_layers_add_ietf_members_under_different_names() {
    let layer = |rule| Probe::parse(rule).layer().quota_headers(IetfDraft10);
    let nested = Stack::new(layer("1/s and 5/min"), layer("5/min"));
    let policy = r#""1/s";q=1;w=1, "5/min";q=5;w=60, "5/min-2";q=5;w=60"#;
    for state in [
        r#""1/s";r=0;t=1, "5/min";r=4;t=60, "5/min-2";r=4;t=60"#,
        // The inner layer refuses a call that the outer has admitted.
        r#""1/s";r=0;t=1, "5/min";r=4;t=60, "5/min-2";r=3;t=60"#,
    ] {
        assert_eq!(ietf(&answer(&nested, get("/"))), [policy, state]);
    }
}

#[test]
fn nested_layers_leave_the_tightest_x_rate_limit_whichever_is_outside() {
    let layer = |rule| Probe::parse(rule).layer().quota_headers(XRateLimitResetIn);
    for (tight, loose, expected) in [("2/s", "9/min", [2, 1, 1]), ("2/min", "2/s", [2, 1, 60])] {
        for (inner, outer) in [(tight, loose), (loose, tight)] {
            let nested = Stack::new(layer(inner), layer(outer));
            assert_eq!(x_rate_limit(&answer(nested, get("/"))), expected);
        }
    }
}

#[test]
fn grpc_answers_and_custom_refusals_carry_them_too() {
    let layer = Probe::parse("1/min").layer().quota_headers(XRateLimitResetIn);
    let layer = layer.http_refusal(|_, _| response(420, &[], "calm down".into()));
    for grpc_status in [None, Some("8")] {
        let response = answer(&layer, post(GRPC));
        assert_eq!(header(&response, "grpc-status"), grpc_status);
        assert_eq!(x_rate_limit(&response), [1, 0, 60]);
    }
    let refused = answer(&layer, get("/"));
    assert_eq!((refused.status().as_u16(), x_rate_limit(&refused)), (420, [1, 0, 60]));
}
