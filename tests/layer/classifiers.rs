//! The user's own say in how a call counts.

use std::convert::Infallible;
use std::future::ready;

use http::Response;
use tower::{Layer, ServiceExt, service_fn};
use tower_sliding_window::{Outcome, Rejected};

use crate::support::body::Step::{Data, GrpcStatus};
use crate::support::body::{Script, drain};
use crate::support::http::{GRPC, get, grpc_response, post, response, through};
use crate::support::probe::{CANCELLED, Counts, FAILED, Probe, REFUSED, SUCCEEDED};

fn blame_408_and_excuse_503(result: &Result<Response<Script>, Infallible>) -> Option<Outcome> {
    match result.as_ref().ok()?.status().as_u16() {
        408 => Some(Outcome::Exception),
        503 => Some(Outcome::Success),
        _ => None,
    }
}

fn blame_aborted_and_excuse_deadlines(code: u32) -> Option<Outcome> {
    match code {
        10 => Some(Outcome::Exception),
        4 => Some(Outcome::Cancelled),
        _ => None,
    }
}

#[tokio::test]
async fn classify_overrules_a_plain_result_and_none_leaves_it() {
    for (result, expected) in [
        (Ok("degraded"), FAILED),
        (Err("not found"), SUCCEEDED),
        (Ok("fine"), SUCCEEDED),
        (Err("down"), FAILED),
    ] {
        let probe = Probe::unlimited();
        let layer = probe.layer().classify(|result: &Result<&str, &str>| match result {
            Ok("degraded") => Some(Outcome::Exception),
            Err("not found") => Some(Outcome::ClientError),
            _ => None,
        });

        let returned = layer.layer(service_fn(|()| ready(result))).oneshot(()).await;
        assert_eq!(returned.ok(), result.ok());
        assert_eq!(probe.counts(), expected, "{result:?}");
    }
}

#[test]
fn classify_overrules_an_http_status_and_none_leaves_it() {
    for (status, expected) in [(408, FAILED), (503, SUCCEEDED), (404, SUCCEEDED), (500, FAILED)] {
        let probe = Probe::unlimited();
        let layer = probe.layer().classify(blame_408_and_excuse_503);
        let answer = response(status, &[], Script::new([Data("text")]));

        drain(through(layer, get("/"), answer).body_mut());
        assert_eq!(probe.counts(), expected, "{status}");
    }
}

#[test]
fn a_classified_stream_still_holds_its_slot() {
    let probe = Probe::unlimited();
    let layer = probe.layer().classify(blame_408_and_excuse_503);

    let unread = through(layer, get("/"), response(408, &[], Script::new([Data("text")])));
    assert_eq!(probe.counts(), Counts { in_flight: 1, ..FAILED });
    drop(unread);
    assert_eq!(probe.counts(), FAILED);
}

#[tokio::test]
async fn classify_is_not_asked_about_a_refusal() {
    let probe = Probe::per_second(0);
    let layer = probe.layer().classify(|_: &Result<(), Infallible>| unreachable!());

    let error = layer.layer(service_fn(|()| ready(Ok(())))).oneshot(()).await.unwrap_err();
    assert!(error.is::<Rejected>());
    assert_eq!(probe.counts(), REFUSED);
}

#[test]
fn classify_grpc_overrules_single_codes_in_trailers_and_at_the_head() {
    for (code, expected) in [(10, FAILED), (4, CANCELLED), (5, SUCCEEDED), (13, FAILED)] {
        let headers = [("content-type", GRPC), ("grpc-status", &code.to_string())];
        for reply in [
            grpc_response(Script::new([Data("reply"), GrpcStatus(code)])),
            response(200, &headers, Script::default().announcing_its_end()),
        ] {
            let probe = Probe::unlimited();
            let layer = probe.layer().classify_grpc(blame_aborted_and_excuse_deadlines);
            drain(through(layer, post(GRPC), reply).body_mut());
            assert_eq!(probe.counts(), expected, "code {code}");
        }
    }
}

#[test]
fn settings_survive_the_ones_that_follow() {
    let aborted = || grpc_response(Script::new([GrpcStatus(10)]));
    let probe = Probe::per_second(3);
    let blaming = probe.layer().classify_grpc(blame_aborted_and_excuse_deadlines);
    let teapot = blaming.clone().http_refusal(|_, _| response(418, &[], "".into()));
    let all = teapot.classify_grpc(|_| None).classify(blame_408_and_excuse_503);

    drain(through(blaming.http_client(), post(GRPC), aborted()).body_mut());
    drain(through(all.clone(), post(GRPC), aborted()).body_mut());
    drain(through(all.clone(), get("/"), response(408, &[], Script::default())).body_mut());
    assert_eq!(through(all, get("/"), Response::default()).status(), 418);
    assert_eq!(probe.counts(), Counts { pass: 3, exception: 3, ..REFUSED });
}
