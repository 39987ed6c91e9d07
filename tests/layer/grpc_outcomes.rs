//! How a gRPC status counts, wherever in the response it comes.

use crate::support::body::Step::{Data, GrpcStatus, Trailers};
use crate::support::body::{Polled, Script, drain, poll_once};
use crate::support::http::{GRPC, grpc_response, post, response, through};
use crate::support::probe::{Counts, FAILED, Probe, SUCCEEDED, UNDECIDED};

/// Every code, with how it should count.
fn codes() -> impl Iterator<Item = (u32, Counts)> {
    use tonic::Code::{DataLoss, DeadlineExceeded, Internal, Unavailable, Unknown};
    let faults = [Unknown, DeadlineExceeded, Internal, Unavailable, DataLoss];
    let faults = faults.map(|code| code as u32);
    (0..=16).map(move |code| (code, if faults.contains(&code) { FAILED } else { SUCCEEDED }))
}

fn counts_at_the_head(content_type: &str, status: &str) -> Counts {
    let probe = Probe::unlimited();
    let headers = [("content-type", content_type), ("grpc-status", status)];
    let trailers_only = response(200, &headers, Script::default().announcing_its_end());
    let _unread = through(probe.layer(), post(content_type), trailers_only);
    probe.counts()
}

#[test]
fn in_trailers_only_the_five_server_errors_are_exceptions() {
    for (code, expected) in codes() {
        let probe = Probe::unlimited();
        let reply = grpc_response(Script::new([Data("reply"), GrpcStatus(code)]));
        let mut body = through(probe.layer(), post(GRPC), reply).into_body();

        poll_once(&mut body);
        assert_eq!(probe.counts(), UNDECIDED);
        assert_eq!(poll_once(&mut body), Polled::Trailers);
        assert_eq!(probe.counts(), expected, "code {code}");
    }
}

#[test]
fn a_trailers_only_status_counts_at_the_head_in_every_family() {
    for family in [GRPC, "application/grpc-web+proto", "application/grpc-web-text"] {
        for (code, expected) in codes() {
            assert_eq!(counts_at_the_head(family, &code.to_string()), expected, "{family} {code}");
        }
    }
}

#[test]
fn an_unreadable_status_is_an_exception() {
    for status in ["", "ok", "-1", "17", "32", "4294967296"] {
        assert_eq!(counts_at_the_head(GRPC, status), FAILED, "{status:?}");
    }
}

#[test]
fn a_response_that_ends_with_no_status_is_an_exception() {
    for script in [Script::new([Data("reply")]), Script::new([Data("reply"), Trailers])] {
        let probe = Probe::unlimited();
        drain(through(probe.layer(), post(GRPC), grpc_response(script)).body_mut());
        assert_eq!(probe.counts(), FAILED);
    }
}

#[test]
fn a_known_size_does_not_decide_a_grpc_call_before_its_trailers() {
    for script in [
        Script::new([GrpcStatus(13)]).sized(0),
        Script::new([Data("reply"), GrpcStatus(13)]).sized(5),
    ] {
        let probe = Probe::unlimited();
        let mut body = through(probe.layer(), post(GRPC), grpc_response(script)).into_body();
        assert_eq!(probe.counts(), UNDECIDED);
        drain(&mut body);
        assert_eq!(probe.counts(), FAILED);
    }
}

#[test]
fn the_last_byte_of_a_sized_reply_does_not_end_a_grpc_call() {
    let probe = Probe::unlimited();
    let headers = [("content-type", GRPC), ("content-length", "5")];
    let reply = response(200, &headers, Script::new([Data("reply"), GrpcStatus(0)]).sized(5));

    drain(through(probe.layer(), post(GRPC), reply).body_mut());
    assert_eq!(probe.counts(), SUCCEEDED);
}
