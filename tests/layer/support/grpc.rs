//! A gRPC service and its client, written by hand so that no `protoc` is needed.

use std::convert::Infallible;
use std::fmt::Debug;
use std::future::pending;
use std::net::SocketAddr;
use std::task::{Context, Poll};

use futures_util::{StreamExt, future::BoxFuture, stream};
use http::uri::PathAndQuery;
use tonic::body::Body;
use tonic::client::GrpcService;
use tonic::server::NamedService;
use tonic::transport::{Certificate, ClientTlsConfig, Identity, ServerTlsConfig};
use tonic::transport::{Channel, Endpoint, Server, server::TcpIncoming};
use tonic::{Code, Request, Response, Status, Streaming};
use tonic_prost::ProstCodec;
use tower::{BoxError, Service, service_fn};

use super::probe::{Probe, SERVED_THEN_REFUSED};

pub(crate) const UNARY: &str = "/test.Puppet/Unary";
const STREAM: &str = "/test.Puppet/Stream";

/// The message that the service answers with.
pub(crate) const REPLY: i32 = 42;

/// How the caller wants its call to end.
#[derive(Clone, Copy)]
pub(crate) enum End {
    With(Code),
    Never,
}

pub(crate) const OK: End = End::With(Code::Ok);

impl End {
    fn request(self) -> Request<i32> {
        Request::new(match self {
            Self::With(code) => code as i32,
            Self::Never => -1,
        })
    }
}

/// Ends each call as its request says. The streaming method sends one reply first.
#[derive(Clone)]
pub(crate) struct Puppet;

impl NamedService for Puppet {
    const NAME: &'static str = "test.Puppet";
}

impl Service<http::Request<Body>> for Puppet {
    type Response = http::Response<Body>;
    type Error = Infallible;
    type Future = BoxFuture<'static, Result<Self::Response, Infallible>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: http::Request<Body>) -> Self::Future {
        let unary = service_fn(|request| async { end(request).await.map(Response::new) });
        let streaming = service_fn(|request| async {
            let replies = stream::iter([Ok(REPLY)]).chain(stream::once(end(request)));
            Ok(Response::new(replies))
        });
        Box::pin(async move {
            let mut grpc = tonic::server::Grpc::new(ProstCodec::<i32, i32>::default());
            Ok(match request.uri().path() {
                STREAM => grpc.server_streaming(streaming, request).await,
                _ => grpc.unary(unary, request).await,
            })
        })
    }
}

async fn end(request: Request<i32>) -> Result<i32, Status> {
    match request.into_inner() {
        ..0 => pending().await,
        0 => Ok(REPLY),
        code => Err(Status::new(code.into(), "as asked")),
    }
}

/// What a client can call through: a channel, with or without layers.
pub(crate) trait Transport:
    GrpcService<
        Body,
        Error: Debug,
        ResponseBody: http_body::Body<Error: Into<BoxError>> + Send + 'static,
    > + Clone
{
}

impl<T> Transport for T where
    T: GrpcService<
            Body,
            Error: Debug,
            ResponseBody: http_body::Body<Error: Into<BoxError>> + Send + 'static,
        > + Clone
{
}

async fn ready<T: Transport>(transport: &T) -> tonic::client::Grpc<T> {
    let mut client = tonic::client::Grpc::new(transport.clone());
    client.ready().await.unwrap();
    client
}

pub(crate) async fn unary(transport: &impl Transport, end: End) -> Result<i32, Status> {
    let (mut client, path) = (ready(transport).await, PathAndQuery::from_static(UNARY));
    client.unary(end.request(), path, ProstCodec::default()).await.map(Response::into_inner)
}

pub(crate) async fn stream(transport: &impl Transport, end: End) -> Result<Streaming<i32>, Status> {
    let (mut client, path) = (ready(transport).await, PathAndQuery::from_static(STREAM));
    let response = client.server_streaming(end.request(), path, ProstCodec::default()).await;
    response.map(Response::into_inner)
}

/// A free loopback port, for `serve_with_incoming`.
pub(crate) fn incoming() -> (TcpIncoming, SocketAddr) {
    let incoming = TcpIncoming::bind(([127, 0, 0, 1], 0).into()).unwrap().with_nodelay(Some(true));
    let address = incoming.local_addr().unwrap();
    (incoming, address)
}

pub(crate) async fn connect(server: SocketAddr) -> Channel {
    Endpoint::new(format!("http://{server}")).unwrap().connect().await.unwrap()
}

/// A server with a new certificate, and the settings of a client that trusts it.
pub(crate) fn tls() -> (Server, ClientTlsConfig) {
    let issued = rcgen::generate_simple_self_signed(["localhost".to_owned()]).unwrap();
    let identity = Identity::from_pem(issued.cert.pem(), issued.signing_key.serialize_pem());
    let server = Server::builder().tls_config(ServerTlsConfig::new().identity(identity)).unwrap();
    let trust = ClientTlsConfig::new().ca_certificate(Certificate::from_pem(issued.cert.pem()));
    (server, trust.domain_name("localhost"))
}

pub(crate) async fn connect_tls(server: SocketAddr, trust: ClientTlsConfig) -> Channel {
    let endpoint = Endpoint::new(format!("https://{server}")).unwrap();
    endpoint.tls_config(trust).unwrap().connect().await.unwrap()
}

/// Serves a [`Puppet`] behind the probe's layer, and connects to it.
pub(crate) async fn serve(probe: &Probe) -> Channel {
    let (incoming, address) = incoming();
    let server = Server::builder().layer(probe.layer()).add_service(Puppet);
    tokio::spawn(server.serve_with_incoming(incoming));
    connect(address).await
}

pub(crate) fn pushback(status: &Status) -> Option<&str> {
    status.metadata().get("grpc-retry-pushback-ms").map(|value| value.to_str().unwrap())
}

/// For a [`Puppet`] that `probe` limits to one call a second.
pub(crate) async fn assert_serves_then_refuses(probe: &Probe, transport: &impl Transport) {
    assert_eq!(unary(transport, OK).await.unwrap(), REPLY);

    let refusal = unary(transport, OK).await.unwrap_err();
    assert_eq!(refusal.code(), Code::ResourceExhausted, "{refusal:?}");
    assert_eq!(pushback(&refusal), Some("1000"));
    probe.reaches(SERVED_THEN_REFUSED).await;
}
