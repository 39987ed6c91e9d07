//! Ready-made keys under real axum and tonic servers.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};

use axum::extract::connect_info::MockConnectInfo;
use http::Version;
use tonic::Code;
use tonic::transport::Server;
use tower_sliding_window::Call;
use tower_sliding_window::key::{ClientAddress, GrpcMethod, ProxyHeader};

use crate::support::grpc::{self, OK, Puppet, assert_serves_then_refuses, connect, incoming};
use crate::support::http::{get, hello_router, send, with_headers};
use crate::support::log::Log;
use crate::support::net::{VERSIONS, client, listen, serve_axum};
use crate::support::probe::Probe;

fn used_by(probe: &Probe, address: impl Into<IpAddr>) -> u64 {
    probe.layer().limiter().quotas(Call::new().key(address.into()))[0].used
}

async fn serve_with_peers(probe: &Probe, source: ClientAddress) -> SocketAddr {
    let (listener, address) = listen().await;
    let app = hello_router().layer(probe.layer().key_by(source));
    let app = app.into_make_service_with_connect_info::<SocketAddr>();
    tokio::spawn(axum::serve(listener, app).into_future());
    address
}

/// status-list-server#216
#[tokio::test]
async fn with_no_peer_address_requests_share_one_allowance_and_one_warning_names_the_fix() {
    let (log, probe) = (Log::start(), Probe::parse("5/s per key"));
    let app = hello_router().layer(probe.layer().key_by(ClientAddress::axum()));
    let mut client = client(serve_axum(app).await, Version::HTTP_11);
    for expected in [200, 200, 200, 200, 200, 429] {
        assert_eq!(send(&mut client, get("/")).await.status(), expected);
    }
    assert_eq!(probe.stats.total().keyless, 6);
    log.assert_one_warning_naming("into_make_service_with_connect_info");
}

#[tokio::test]
async fn under_axum_new_connections_from_one_address_share_its_limit() {
    let probe = Probe::parse("2/s per key");
    let server = serve_with_peers(&probe, ClientAddress::axum()).await;
    for (version, expected) in VERSIONS.into_iter().cycle().zip([200, 200, 429, 429]) {
        assert_eq!(send(&mut client(server, version), get("/")).await.status(), expected);
    }
    assert_eq!(used_by(&probe, Ipv4Addr::LOCALHOST), 2);
}

#[tokio::test]
async fn under_axum_a_trusted_peer_passes_on_the_clients_address() {
    for version in VERSIONS {
        let probe = Probe::parse("1/s per key");
        let proxies = "127.0.0.1".parse().unwrap();
        let source = ClientAddress::axum().behind(proxies, ProxyHeader::XForwardedFor);
        let mut client = client(serve_with_peers(&probe, source).await, version);
        for (invented, expected) in [(b"\xff\"".as_slice(), 200), (b"198.51.100.1", 429)] {
            let lines = [invented, b"203.0.113.7"].map(|line| ("x-forwarded-for", line));
            assert_eq!(send(&mut client, with_headers(&lines)).await.status(), expected);
        }
        assert_eq!(used_by(&probe, [203, 0, 113, 7]), 1);
    }
}

#[tokio::test]
async fn axums_mock_peer_is_a_key() {
    let probe = Probe::parse("1/s per key");
    let app = hello_router().layer(probe.layer().key_by(ClientAddress::axum()));
    let mut app = app.layer(MockConnectInfo(SocketAddr::from(([192, 0, 2, 1], 80))));
    assert_eq!(send(&mut app, get("/")).await.status(), 200);
    assert_eq!(used_by(&probe, [192, 0, 2, 1]), 1);
}

#[tokio::test]
async fn under_tonic_the_peer_is_the_key_with_or_without_tls() {
    let (secure, trust) = grpc::tls();
    for (server, trust) in [(Server::builder(), None), (secure, Some(trust))] {
        let (probe, (incoming, address)) = (Probe::parse("1/s per key"), incoming());
        let mut server = server.layer(probe.layer().key_by(ClientAddress::tonic()));
        tokio::spawn(server.add_service(Puppet).serve_with_incoming(incoming));
        let channel = match trust {
            Some(trust) => grpc::connect_tls(address, trust).await,
            None => connect(address).await,
        };
        assert_serves_then_refuses(&probe, &channel).await;
        assert_eq!(used_by(&probe, Ipv4Addr::LOCALHOST), 1);
    }
}

#[tokio::test]
async fn under_tonic_each_method_has_its_own_limit() {
    let (probe, (incoming, address)) = (Probe::parse("1/s per key"), incoming());
    let mut server = Server::builder().layer(probe.layer().key_by(GrpcMethod));
    tokio::spawn(server.add_service(Puppet).serve_with_incoming(incoming));
    let channel = connect(address).await;

    assert_serves_then_refuses(&probe, &channel).await;
    grpc::stream(&channel, OK).await.unwrap();
    assert_eq!(grpc::stream(&channel, OK).await.unwrap_err().code(), Code::ResourceExhausted);
}

#[tokio::test]
async fn a_host_is_one_key_over_http_1_and_http_2() {
    let probe = Probe::parse("1/s per key");
    let source = tower_sliding_window::key::Header::new("host");
    let server = serve_axum(hello_router().layer(probe.layer().key_by(source))).await;
    for (version, expected) in VERSIONS.into_iter().zip([200, 429]) {
        assert_eq!(send(&mut client(server, version), get("/")).await.status(), expected);
    }
    assert_eq!(probe.stats.total().keyless, 0);
}
