//! Every place where tonic takes a layer, over real connections.

use std::error::Error;
use std::time::Duration;

use axum::body::Body;
use http::{Request, Version};
use tonic::service::Routes;
use tonic::transport::Server;
use tonic_web::GrpcWebLayer;
use tower::{Layer, timeout::TimeoutLayer};
use tower_http::trace::TraceLayer;
use tower_sliding_window::Rejected;

use crate::support::grpc::{self, End, OK, Puppet, assert_serves_then_refuses, connect, incoming};
use crate::support::http::{header, send};
use crate::support::net::{client, serve_axum};
use crate::support::probe::{Counts, FAILED, Probe, SERVED_THEN_REFUSED, SUCCEEDED};

#[tokio::test]
async fn server_layer_limits() {
    let probe = Probe::per_second(1);
    assert_serves_then_refuses(&probe, &grpc::serve(&probe).await).await;
}

#[tokio::test]
async fn server_layer_limits_under_tls() {
    let probe = Probe::per_second(1);
    let (server, trust) = grpc::tls();
    let (incoming, address) = incoming();
    tokio::spawn(server.layer(probe.layer()).add_service(Puppet).serve_with_incoming(incoming));
    assert_serves_then_refuses(&probe, &grpc::connect_tls(address, trust).await).await;
}

#[tokio::test]
async fn server_layer_limits_between_traces_and_timeouts() {
    let probe = Probe::per_second(1);
    let timeout = TimeoutLayer::new(Duration::from_mins(1));
    let (incoming, address) = incoming();
    let server = Server::builder()
        .layer(TraceLayer::new_for_grpc())
        .layer(timeout.clone())
        .layer(probe.layer())
        .layer(timeout)
        .layer(TraceLayer::new_for_grpc())
        .add_service(Puppet);
    tokio::spawn(server.serve_with_incoming(incoming));

    assert_serves_then_refuses(&probe, &connect(address).await).await;
}

#[cfg(feature = "tonic")]
#[tokio::test]
async fn a_limited_service_goes_to_add_service() {
    let probe = Probe::per_second(1);
    let (incoming, address) = incoming();
    let server = Server::builder().add_service(probe.layer().layer(Puppet));
    tokio::spawn(server.serve_with_incoming(incoming));

    assert_serves_then_refuses(&probe, &connect(address).await).await;
}

#[tokio::test]
async fn tonic_routes_mounted_in_axum_are_limited() {
    let probe = Probe::per_second(1);
    let address = serve_axum(Routes::new(Puppet).into_axum_router().layer(probe.layer())).await;
    assert_serves_then_refuses(&probe, &connect(address).await).await;
}

#[tokio::test]
async fn a_limited_channel_refuses_before_the_server_is_called() {
    let (probe, server) = (Probe::per_second(1), Probe::unlimited());
    let channel = probe.layer().layer(grpc::serve(&server).await);

    assert_serves_then_refuses(&probe, &channel).await;
    server.reaches(SUCCEEDED).await;
}

#[tokio::test]
async fn an_http_client_channel_reads_statuses_and_gives_its_refusal_as_the_source() {
    let probe = Probe::per_second(1);
    let channel = probe.layer().http_client().layer(grpc::serve(&Probe::unlimited()).await);

    grpc::unary(&channel, End::With(tonic::Code::Internal)).await.unwrap_err();
    let refusal = grpc::unary(&channel, OK).await.unwrap_err();
    assert!(refusal.source().is_some_and(|source| source.is::<Rejected>()), "{refusal:?}");
    assert_eq!(probe.counts(), Counts { block: 1, ..FAILED });
}

#[tokio::test]
async fn grpc_web_is_limited_inside_the_translator() {
    let probe = Probe::per_second(1);
    let (incoming, address) = incoming();
    let server = Server::builder().accept_http1(true).layer(GrpcWebLayer::new());
    tokio::spawn(server.layer(probe.layer()).add_service(Puppet).serve_with_incoming(incoming));

    assert_serves_then_refuses_grpc_web(&probe, address).await;
}

#[tokio::test]
async fn grpc_web_is_limited_outside_the_translator() {
    let probe = Probe::per_second(1);
    let (incoming, address) = incoming();
    let mut server =
        Server::builder().accept_http1(true).layer(probe.layer()).layer(GrpcWebLayer::new());
    tokio::spawn(server.add_service(Puppet).serve_with_incoming(incoming));

    assert_serves_then_refuses_grpc_web(&probe, address).await;
}

async fn assert_serves_then_refuses_grpc_web(probe: &Probe, server: std::net::SocketAddr) {
    // Five zero bytes frame an empty message, which asks for status 0.
    let call = || {
        let request =
            Request::post(grpc::UNARY).header("content-type", "application/grpc-web+proto");
        request.body(Body::from(vec![0; 5])).unwrap()
    };
    let mut browser = client(server, Version::HTTP_11);

    let served = send(&mut browser, call()).await;
    assert!(String::from_utf8_lossy(served.body()).contains("grpc-status:0"), "{served:?}");

    let refused = send(&mut browser, call()).await;
    assert_eq!(refused.status(), 200);
    assert_eq!(header(&refused, "content-type"), Some("application/grpc-web+proto"));
    assert_eq!(header(&refused, "grpc-status"), Some("8"));
    assert_eq!(refused.body(), "");
    probe.reaches(SERVED_THEN_REFUSED).await;
}
