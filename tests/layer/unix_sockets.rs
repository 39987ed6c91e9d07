//! A proxy on a real Unix socket, under axum and tonic.

use std::path::{Path, PathBuf};

use axum::body::Body;
use hyper_util::rt::{TokioExecutor, TokioIo};
use tokio::net::{UnixListener, UnixStream};
use tonic::transport::Server;
use tower_sliding_window::key::{ClientAddress, ProxyHeader};

use crate::support::grpc::{self, Puppet};
use crate::support::http::{GRPC, header, hello_router, with_headers};
use crate::support::probe::Probe;

fn bind_socket() -> (UnixListener, PathBuf, tempfile::TempDir) {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("server.sock");
    (UnixListener::bind(&path).unwrap(), path, directory)
}

/// Whether the limiter rejects each of five requests: three clients, of which the first calls again
/// with an invented hop, and then one with no address.
async fn list_rejections(socket: &Path, content_type: &str) -> Vec<bool> {
    let stream = TokioIo::new(UnixStream::connect(socket).await.unwrap());
    let handshake =
        hyper::client::conn::http2::handshake::<_, _, Body>(TokioExecutor::new(), stream);
    let (mut client, connection) = handshake.await.unwrap();
    tokio::spawn(connection);
    let mut rejections = Vec::new();
    for hops in
        ["203.0.113.7", "203.0.113.8", "203.0.113.9, 10.0.0.2", "192.0.2.1, 203.0.113.7", "unknown"]
    {
        let mut request =
            with_headers(&[("x-forwarded-for", hops), ("content-type", content_type)]);
        *request.uri_mut() = "http://localhost/".parse().unwrap();
        let response = client.send_request(request).await.unwrap();
        rejections.push(response.status() == 429 || header(&response, "grpc-status") == Some("8"));
    }
    rejections
}

/// The trusted proxies, the expected rejections and the expected count of keyless calls.
const CASES: [(&str, [bool; 5], u64); 2] = [
    ("unix, 10.0.0.0/8", [false, false, false, true, false], 1),
    ("10.0.0.0/8", [false, true, true, true, true], 5),
];

#[tokio::test]
async fn under_axum_a_trusted_unix_peer_passes_on_the_clients_address() {
    for (proxies, expected, keyless_count) in CASES {
        let (probe, (listener, path, _directory)) = (Probe::parse("1/s per key"), bind_socket());
        let source =
            ClientAddress::axum().behind(proxies.parse().unwrap(), ProxyHeader::XForwardedFor);
        let app = hello_router().layer(probe.layer().key_by(source));
        tokio::spawn(axum::serve(listener, app).into_future());
        assert_eq!(list_rejections(&path, "text/plain").await, expected, "{proxies}");
        assert_eq!(probe.stats.total().keyless, keyless_count);
    }
}

#[tokio::test]
async fn under_tonic_a_trusted_unix_peer_passes_on_the_clients_address() {
    for (proxies, expected, keyless_count) in CASES {
        let (probe, (listener, path, _directory)) = (Probe::parse("1/s per key"), bind_socket());
        let source =
            ClientAddress::tonic().behind(proxies.parse().unwrap(), ProxyHeader::XForwardedFor);
        let incoming = futures_util::stream::poll_fn(move |cx| {
            listener.poll_accept(cx).map(|result| Some(result.map(|(stream, _)| stream)))
        });
        let server = Server::builder().layer(probe.layer().key_by(source)).add_service(Puppet);
        tokio::spawn(server.serve_with_incoming(incoming));
        assert_eq!(list_rejections(&path, GRPC).await, expected, "{proxies}");
        assert_eq!(probe.stats.total().keyless, keyless_count);
    }
}

#[tokio::test]
async fn trusting_unix_does_not_trust_a_tcp_peer() {
    let (probe, (incoming, address)) = (Probe::parse("1/s per key"), grpc::incoming());
    let source = ClientAddress::tonic().behind("unix".parse().unwrap(), ProxyHeader::XForwardedFor);
    assert_eq!(source.of(&with_headers(&[("x-forwarded-for", "203.0.113.7")])), None);

    let server = Server::builder().layer(probe.layer().key_by(source)).add_service(Puppet);
    tokio::spawn(server.serve_with_incoming(incoming));
    let mut client = crate::support::net::client(address, http::Version::HTTP_2);
    for hop in ["203.0.113.7", "203.0.113.8"] {
        crate::support::http::send(&mut client, with_headers(&[("x-forwarded-for", hop)])).await;
    }
    assert_eq!(probe.stats.total().block, 1);
}
