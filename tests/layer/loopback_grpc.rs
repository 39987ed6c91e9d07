//! A real tonic client against a real tonic server.

use tonic::Code;
use tower::Layer;

use crate::support::grpc::{End, OK, REPLY, pushback, serve, stream, unary};
use crate::support::ms;
use crate::support::probe::{CANCELLED, FAILED, Probe, SUCCEEDED, UNDECIDED};

#[tokio::test]
async fn a_unary_call_counts_by_its_status() {
    for (code, expected) in
        [(Code::Ok, SUCCEEDED), (Code::NotFound, SUCCEEDED), (Code::Internal, FAILED)]
    {
        let probe = Probe::unlimited();
        let result = unary(&serve(&probe).await, End::With(code)).await;

        assert_eq!(result.map_or_else(|status| status.code(), |_| Code::Ok), code);
        probe.reaches(expected).await;
    }
}

#[tokio::test]
async fn a_stream_counts_by_the_status_in_its_trailers_at_both_ends() {
    for (code, expected) in
        [(Code::Ok, SUCCEEDED), (Code::NotFound, SUCCEEDED), (Code::DataLoss, FAILED)]
    {
        let (client, server) = (Probe::unlimited(), Probe::unlimited());
        let channel = client.layer().layer(serve(&server).await);
        let mut replies = stream(&channel, End::With(code)).await.unwrap();
        assert_eq!(replies.message().await.unwrap(), Some(REPLY));

        let ended_with = loop {
            match replies.message().await {
                Ok(Some(_)) => {}
                Ok(None) => break Code::Ok,
                Err(status) => break status.code(),
            }
        };
        assert_eq!(ended_with, code);
        assert_eq!(client.counts(), expected);
        server.reaches(expected).await;
    }
}

#[tokio::test]
async fn a_client_that_walks_away_from_a_stream_cancels_it() {
    let probe = Probe::unlimited();
    let channel = serve(&probe).await;
    let mut replies = stream(&channel, End::Never).await.unwrap();
    assert_eq!(replies.message().await.unwrap(), Some(REPLY));
    assert_eq!(probe.counts(), UNDECIDED);

    drop(replies);
    probe.reaches(CANCELLED).await;
}

#[tokio::test]
async fn a_client_that_walks_away_from_a_unary_call_cancels_it() {
    let probe = Probe::unlimited();
    let channel = serve(&probe).await;

    tokio::select! {
        result = unary(&channel, End::Never) => panic!("the call ended: {result:?}"),
        () = probe.reaches(UNDECIDED) => {}
    }
    probe.reaches(CANCELLED).await;
}

#[tokio::test]
async fn a_refused_stream_never_opens_and_its_pushback_is_exact() {
    let probe = Probe::spent_for(ms(1500));
    let channel = serve(&probe).await;

    let refusal = stream(&channel, OK).await.unwrap_err();
    assert_eq!(refusal.code(), Code::ResourceExhausted);
    assert_eq!(refusal.message(), "rate limit exceeded");

    probe.clock.advance(ms(pushback(&refusal).unwrap().parse::<u64>().unwrap() - 1));
    assert_eq!(pushback(&stream(&channel, OK).await.unwrap_err()), Some("1"));
    probe.clock.advance(ms(1));
    stream(&channel, OK).await.unwrap();
}
