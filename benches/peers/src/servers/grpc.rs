//! tonic under its own client.

use std::net::{Ipv4Addr, SocketAddr};
use std::process::Command;
use std::sync::Arc;

use axum::body::Bytes;
use tokio::net::TcpListener;
use tonic::body::Body;
use tonic::codegen::tokio_stream;
use tonic::service::Routes;
use tonic::transport::server::TcpIncoming;
use tonic::transport::{Channel, Endpoint, Server};
use tonic::{Request, Response, Status};
use tonic_health::pb::health_client::HealthClient;
use tonic_health::pb::health_server::{Health, HealthServer};
use tonic_health::pb::{HealthCheckRequest, HealthCheckResponse};
use tower::{BoxError, Layer};
use tower_sliding_window::key::ClientAddress;

use super::setups::{Setups, StackBody};
use super::{BROWSER_HEADERS, CALLERS, KEYS, LONGEST_LOAD, PIECES, Size, Stack, Switch};

pub const TONIC: Stack = Stack { name: "tonic", serve, load };

/// The argument that makes this program the [`client`].
pub const CLIENT_COMMAND: &str = "grpc-client";
const CONNECTIONS: usize = 8;

impl StackBody for Body {
    fn wrap(
        body: impl http_body::Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
    ) -> Self {
        Self::new(body)
    }

    fn peer() -> ClientAddress {
        ClientAddress::tonic()
    }
}

struct Answers;

#[tonic::async_trait]
impl Health for Answers {
    type WatchStream = tokio_stream::Iter<std::vec::IntoIter<Result<HealthCheckResponse, Status>>>;

    async fn check(
        &self,
        _: Request<HealthCheckRequest>,
    ) -> Result<Response<HealthCheckResponse>, Status> {
        Ok(Response::new(HealthCheckResponse { status: 1 }))
    }

    async fn watch(
        &self,
        _: Request<HealthCheckRequest>,
    ) -> Result<Response<Self::WatchStream>, Status> {
        Ok(Response::new(tokio_stream::iter(vec![Ok(HealthCheckResponse { status: 1 }); PIECES])))
    }
}

fn serve(listener: TcpListener, setups: &Setups) -> Arc<Switch> {
    let routes = Routes::new(HealthServer::new(Answers)).prepare();
    let setups = setups.all("/grpc.health.v1.Health/*");
    let (switch, service) = Switch::between(setups, |setup| setup.layer.layer(routes.clone()));
    let incoming = TcpIncoming::from(listener).with_nodelay(Some(true));
    tokio::spawn(Server::builder().serve_with_incoming(service, incoming));
    switch
}

fn load(address: SocketAddr, size: Size) -> Command {
    let mut client = Command::new(std::env::current_exe().unwrap());
    client.args([CLIENT_COMMAND, &address.port().to_string()]);
    client.args((size == Size::Large).then_some("large"));
    client
}

/// Loads a port on loopback, as [`load`] has told it to.
pub fn client(mut arguments: impl Iterator<Item = String>) {
    let url = format!("http://127.0.0.1:{}", arguments.next().unwrap().parse::<u16>().unwrap());
    let size = arguments.next().map_or(Size::Small, |_| Size::Large);
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    runtime.block_on(async {
        for _ in 0..CONNECTIONS {
            let channel = Endpoint::try_from(url.clone()).unwrap().connect().await.unwrap();
            for _ in 0..CALLERS / CONNECTIONS {
                tokio::spawn(call_again_and_again(HealthClient::new(channel.clone()), size));
            }
        }
        tokio::time::sleep(LONGEST_LOAD).await;
    });
}

/// The server checks the verdicts.
async fn call_again_and_again(mut client: HealthClient<Channel>, size: Size) {
    loop {
        let mut request = Request::new(HealthCheckRequest::default());
        let key = if size == Size::Large { fastrand::u32(..KEYS) } else { 0 };
        let metadata = request.metadata_mut();
        metadata.insert("x-api-key", format!("customer_key_{key:07}").parse().unwrap());
        let address = Ipv4Addr::from_bits(10 << 24 | key);
        metadata.insert("x-forwarded-for", address.to_string().parse().unwrap());
        if size == Size::Small {
            _ = client.check(request).await;
            continue;
        }
        for (name, value) in BROWSER_HEADERS {
            metadata.insert(name, tonic::metadata::MetadataValue::from_static(value));
        }
        if let Ok(mut answer) = client.watch(request).await {
            while let Ok(Some(_)) = answer.get_mut().message().await {}
        }
    }
}
