//! Caps on calls in flight, through the layer.

use tonic::Code;

use crate::support::body::{Script, Step, drain};
use crate::support::grpc::{End, OK, REPLY, pushback, serve, stream, unary};
use crate::support::http::{GRPC, get, grpc_response, header, post, response, through};
use crate::support::probe::{Counts, NOTHING, Probe};

/// tower-http#447
#[test]
fn a_third_stream_is_refused_until_one_of_two_ends_or_is_dropped() {
    for (rule, status) in [
        ("2 in flight", 503),
        ("2 in flight per key", 429),
        ("2 in flight and 2 in flight per key", 429),
        ("2 in flight and 3 in flight per key", 503),
    ] {
        let layer = Probe::parse(rule).layer();
        let open = || through(&layer, get("/"), response(200, &[], Script::new([Step::Data("a")])));
        let (mut first, second) = (open(), open());
        let refused = open();
        assert_eq!(
            (refused.status().as_u16(), header(&refused, "retry-after")),
            (status, None),
            "{rule}"
        );

        drain(first.body_mut());
        let third = open();
        assert_eq!([third.status(), open().status()], [200, status]);
        drop(second);
        assert_eq!(open().status(), 200);
    }
}

#[tokio::test]
async fn a_grpc_call_gets_status_14_at_an_overall_cap_and_status_8_at_its_own() {
    for (rule, code) in
        [("1 in flight", Code::Unavailable), ("1 in flight per key", Code::ResourceExhausted)]
    {
        let probe = Probe::parse(rule);
        let channel = serve(&probe).await;
        let mut replies = stream(&channel, End::Never).await.unwrap();
        assert_eq!(replies.message().await.unwrap(), Some(REPLY));

        let refusal = unary(&channel, OK).await.unwrap_err();
        assert_eq!((refusal.code(), pushback(&refusal)), (code, None));

        drop(replies);
        probe.reaches(Counts { pass: 1, block: 1, cancelled: 1, ..NOTHING }).await;
        assert_eq!(unary(&channel, OK).await.unwrap(), REPLY);
    }
}

#[test]
fn a_streams_quota_comes_back_with_the_status_in_its_trailers() {
    let layer = Probe::parse("1/min (refund on success)").layer();
    let open =
        |code| through(&layer, post(GRPC), grpc_response(Script::new([Step::GrpcStatus(code)])));
    let is_refused = || header(&open(0), "grpc-status") == Some("8");

    let mut succeeding = open(0);
    assert!(is_refused());
    drain(succeeding.body_mut());

    let mut unauthenticated = open(16);
    assert_eq!(header(&unauthenticated, "grpc-status"), None);
    drain(unauthenticated.body_mut());
    assert!(is_refused());
}
