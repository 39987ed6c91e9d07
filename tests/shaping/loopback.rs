//! Real servers and clients, with the limiter on a manual clock.

use std::time::Instant;

use tonic::Code;
use tonic::transport::{Channel, Server};
use tower::Layer;
use tower_sliding_window::Rule;

use crate::breaker::{opened, touchy};
use crate::rig::Rig;
use crate::stacks::grpc::{OK, Puppet, REPLY, connect, incoming, pushback, unary};
use crate::stacks::http::{get, header, hello_router, send};
use crate::stacks::net::{VERSIONS, client, serve_axum};
use crate::support::{ms, secs};

/// Lets other tasks run until this many calls wait.
async fn until_waiting(rig: &Rig, calls: u64) {
    // Only a failing test gets near this.
    let deadline = Instant::now() + secs(10);
    while rig.stats.waiting() != calls {
        assert!(Instant::now() < deadline, "{} calls wait", rig.stats.waiting());
        tokio::task::yield_now().await;
    }
}

/// For a rig that is spent for a second.
async fn goes_after_a_second<T: Send + 'static>(
    rig: &Rig,
    call: impl Future<Output = T> + Send + 'static,
) -> T {
    let call = tokio::spawn(call);
    until_waiting(rig, 1).await;
    assert_eq!(rig.stats.total().pass, 1);
    rig.clock.advance(secs(1));
    until_waiting(rig, 0).await;
    call.await.unwrap()
}

fn spent() -> Rig {
    Rig::spent(Rule::per_second(1), 1)
}

async fn puppet_that_waits(rig: &Rig) -> Channel {
    let (incoming, address) = incoming();
    let server = Server::builder().layer(rig.layer().wait_up_to(secs(1))).add_service(Puppet);
    tokio::spawn(server.serve_with_incoming(incoming));
    connect(address).await
}

#[tokio::test]
async fn an_axum_server_makes_a_request_wait() {
    for version in VERSIONS {
        let rig = spent();
        let server = serve_axum(hello_router().layer(rig.layer().wait_up_to(secs(1)))).await;
        let call = async move { send(&mut client(server, version), get("/")).await };
        assert_eq!(goes_after_a_second(&rig, call).await.body(), "hello");
    }
}

#[tokio::test]
async fn a_client_that_hangs_up_gives_up_its_place() {
    for version in VERSIONS {
        let rig = spent();
        let server = serve_axum(hello_router().layer(rig.layer().wait_up_to(secs(1)))).await;
        let call = move || async move { send(&mut client(server, version), get("/")).await };
        let waiter = tokio::spawn(call());
        until_waiting(&rig, 1).await;
        let refused = call().await;
        assert_eq!((refused.status().as_u16(), header(&refused, "retry-after")), (429, Some("2")));

        waiter.abort();
        until_waiting(&rig, 0).await;
        assert_eq!(goes_after_a_second(&rig, call()).await.status(), 200);
    }
}

#[tokio::test]
async fn a_tonic_server_makes_a_call_wait() {
    let rig = spent();
    let channel = puppet_that_waits(&rig).await;
    let reply = goes_after_a_second(&rig, async move { unary(&channel, OK).await }).await;
    assert_eq!(reply.unwrap(), REPLY);
}

#[tokio::test]
async fn a_tonic_channel_is_held_back() {
    let (rig, server) = (spent(), Rig::new(Rule::unlimited()));
    let channel = rig.layer().backpressure().layer(puppet_that_waits(&server).await);
    let reply = goes_after_a_second(&rig, async move { unary(&channel, OK).await }).await;
    assert_eq!((reply.unwrap(), server.stats.total().pass), (REPLY, 1));
}

#[tokio::test]
async fn a_hyper_client_is_held_back() {
    for version in VERSIONS {
        let (rig, server) = (spent(), serve_axum(hello_router()).await);
        let mut client = rig.layer().http_client().backpressure().layer(client(server, version));
        let call = async move { send(&mut client, get("/")).await };
        assert_eq!(goes_after_a_second(&rig, call).await.body(), "hello");
    }
}

#[tokio::test]
async fn an_open_breaker_answers_503_or_status_14_with_the_time_to_its_probe() {
    let rig = opened(Rule::breaker(touchy()));
    rig.clock.advance(ms(2500));

    let server = serve_axum(hello_router().layer(rig.layer())).await;
    let refused = send(&mut client(server, VERSIONS[0]), get("/")).await;
    assert_eq!((refused.status().as_u16(), header(&refused, "retry-after")), (503, Some("3")));

    let status = unary(&puppet_that_waits(&rig).await, OK).await.unwrap_err();
    assert_eq!((status.code(), pushback(&status)), (Code::Unavailable, Some("2500")));
}
