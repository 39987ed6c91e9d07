//! What a refused HTTP or gRPC caller is told.

use std::time::Duration;

use axum::body::Body;
use bytes::Bytes;
use http::{Request, Response};
use http_body::Body as _;
use tower::{Layer, ServiceExt, service_fn};
use tower_sliding_window::{Rejected, ResponseBody};

use crate::support::body::{Polled, Script, Step, drain, poll_once};
use crate::support::http::{GRPC, get, grpc_response, header, post, response, say_hello, through};
use crate::support::ms;
use crate::support::probe::{Counts, FAILED, Probe, REFUSED};

type Refusal = Response<ResponseBody<Script>>;

fn refusal(probe: &Probe, request: Request<Body>) -> Refusal {
    through(probe.layer(), request, Response::default())
}

/// What a caller with 3 s to wait gets when the user's closure answers `own`.
fn own_refusal(own: Response<Bytes>, request: Request<Body>) -> Refusal {
    let layer = Probe::spent_for(ms(3000)).layer().http_refusal(move |_, _| own.clone());
    through(layer, request, Response::default())
}

#[track_caller]
fn assert_trailers_only(mut refusal: Refusal, content_type: &str, status: &str) {
    assert_eq!(refusal.status(), 200);
    assert_eq!(header(&refusal, "content-type"), Some(content_type));
    assert_eq!(header(&refusal, "grpc-status"), Some(status));
    // This is what makes hyper end the stream with the HEADERS frame.
    assert!(refusal.body().is_end_stream());
    assert_eq!(poll_once(refusal.body_mut()), Polled::End);
}

#[test]
fn http_gets_a_429_with_a_text_of_known_size() {
    let mut refusal = refusal(&Probe::spent_for(ms(1000)), get("/"));
    assert_eq!(refusal.status(), 429);
    assert_eq!(header(&refusal, "content-type"), Some("text/plain"));

    let body = refusal.body_mut();
    assert_eq!((body.size_hint().exact(), body.is_end_stream()), (Some(18), false));
    assert_eq!(poll_once(body), Polled::Data("Too Many Requests\n".into()));
    assert_eq!((body.size_hint().exact(), body.is_end_stream()), (Some(0), true));
}

#[test]
fn retry_after_rounds_up_to_the_second_and_pushback_to_the_millisecond() {
    let nano = Duration::from_nanos(1);
    for (left, seconds, millis) in [
        (nano, "1", "1"),
        (ms(1000), "1", "1000"),
        (ms(1000) + nano, "2", "1001"),
        (ms(60_000) - nano, "60", "60000"),
    ] {
        let probe = Probe::spent_for(ms(60_000));
        probe.clock.advance(ms(60_000) - left);
        assert_eq!(header(&refusal(&probe, get("/")), "retry-after"), Some(seconds));
        assert_eq!(header(&refusal(&probe, post(GRPC)), "grpc-retry-pushback-ms"), Some(millis));
    }
}

#[test]
fn a_caller_who_obeys_retry_after_is_served() {
    let probe = Probe::spent_for(ms(2500));
    let seconds = header(&refusal(&probe, get("/")), "retry-after").unwrap().parse().unwrap();

    probe.clock.advance(Duration::from_secs(seconds));
    assert_eq!(through(probe.layer(), get("/"), Response::default()).status(), 200);
}

/// A client reads a pushback that overflows as "never retry".
#[test]
fn pushback_stops_at_the_largest_32_bit_number() {
    let refusal = refusal(&Probe::spent_for(Duration::from_secs(30 * 86_400)), post(GRPC));
    assert_eq!(header(&refusal, "grpc-retry-pushback-ms"), Some("2147483647"));
}

#[test]
fn a_call_that_never_fits_is_not_invited_back() {
    let probe = Probe::per_second(0);
    let http = refusal(&probe, get("/"));
    assert_eq!((http.status().as_u16(), header(&http, "retry-after")), (429, None));
    assert_eq!(header(&refusal(&probe, post(GRPC)), "grpc-retry-pushback-ms"), Some("-1"));
}

#[test]
fn each_grpc_family_gets_a_trailers_only_status_8_in_its_own_content_type() {
    for content_type in [
        "application/grpc",
        "application/grpc+proto",
        "application/grpc+json",
        "Application/GRPC; charset=utf-8",
        "application/grpc-web",
        "application/grpc-web+json",
        "application/grpc-web-text",
        "application/grpc-web-text+proto",
    ] {
        let refusal = refusal(&Probe::spent_for(ms(1500)), post(content_type));
        assert_eq!(header(&refusal, "grpc-retry-pushback-ms"), Some("1500"), "{content_type}");
        assert_eq!(header(&refusal, "grpc-message"), Some("rate limit exceeded"));
        assert_trailers_only(refusal, content_type, "8");

        let custom = response(503, &[("grpc-status", "14")], Bytes::new());
        assert_trailers_only(own_refusal(custom, post(content_type)), content_type, "14");
    }
}

#[test]
fn a_content_type_that_only_resembles_grpc_gets_a_429() {
    for asked in ["", "application/grp", "application/grpcx", "application/grpc-webby"] {
        assert_eq!(refusal(&Probe::per_second(0), post(asked)).status(), 429, "{asked}");
    }
}

#[test]
fn http_refusal_sees_the_request_and_the_wait() {
    let layer = Probe::spent_for(ms(3000)).layer().http_refusal(|request, why| {
        Response::new(format!("{} in {:?}", request.uri, why.retry_after().unwrap()).into())
    });
    let mut refusal = through(layer, get("/report"), Response::default());
    assert_eq!(poll_once(refusal.body_mut()), Polled::Data("/report in 3s".into()));
}

#[test]
fn http_refusal_gains_retry_after_only_where_it_asks_to_wait_and_names_no_time() {
    for (status, headers, expected) in [
        (429, &[][..], Some("3")),
        (503, &[], Some("3")),
        (429, &[("retry-after", "9")], Some("9")),
        (302, &[], None),
    ] {
        let refusal = own_refusal(response(status, headers, Bytes::new()), get("/"));
        assert_eq!(refusal.status(), status);
        assert_eq!(header(&refusal, "retry-after"), expected, "{status} {headers:?}");
    }
}

#[test]
fn http_refusal_does_not_reach_a_grpc_caller() {
    let refusal = own_refusal(response(429, &[], "slow down".into()), post(GRPC));
    assert_trailers_only(refusal, GRPC, "8");
}

#[test]
fn http_refusal_can_choose_the_grpc_status() {
    let own = response(503, &[("grpc-status", "14")], "slow down".into());
    let refusal = own_refusal(own, post(GRPC));

    assert_eq!(header(&refusal, "grpc-retry-pushback-ms"), Some("3000"));
    assert_trailers_only(refusal, GRPC, "14");
}

/// One response may be meant for both kinds of caller. The gRPC one does not get its body, and
/// would take that body's type or length for a protocol error.
#[test]
fn a_grpc_caller_is_spared_the_headers_that_describe_an_http_refusals_body() {
    let headers =
        [("grpc-status", "14"), ("content-type", "application/json"), ("content-length", "2")];
    let refusal = own_refusal(response(503, &headers, "{}".into()), post(GRPC));

    assert_eq!(header(&refusal, "content-length"), None);
    assert_trailers_only(refusal, GRPC, "14");
}

#[test]
fn http_refusal_still_follows_admitted_streams() {
    let probe = Probe::per_second(1);
    let layer = probe.layer().http_refusal(|_, _| Response::default());
    let failing = grpc_response(Script::new([Step::Data("a"), Step::GrpcStatus(13)]));

    drain(through(layer, post(GRPC), failing).body_mut());
    assert_eq!(probe.counts(), FAILED);
}

#[tokio::test]
async fn http_client_refuses_with_a_typed_error() {
    let probe = Probe::per_second(0);
    let client = probe.layer().http_client().layer(service_fn(say_hello));

    assert!(client.oneshot(get("/")).await.unwrap_err().is::<Rejected>());
    assert_eq!(probe.counts(), REFUSED);
}

#[test]
fn http_client_passes_on_the_servers_own_429_and_still_reads_statuses() {
    let probe = Probe::unlimited();
    for status in [429, 503] {
        let answer = response(status, &[], Script::default().sized(0));
        assert_eq!(through(probe.layer().http_client(), get("/"), answer).status(), status);
    }
    assert_eq!(probe.counts(), Counts { pass: 2, success: 1, ..FAILED });
}
