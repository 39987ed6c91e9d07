//! Limits a tonic server. It serves the standard health service, so no `protoc` is needed.
//!
//! `cargo run --example tonic`

use std::time::Duration;

use futures_util::future::join_all;
use support::answers;
use tonic::transport::{Channel, Endpoint, Server, server::TcpIncoming};
use tonic_health::pb::{HealthCheckRequest, health_client::HealthClient};
use tower::BoxError;
use tower_sliding_window::{Rule, SlidingWindowLayer};

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    let layer = SlidingWindowLayer::new(Rule::per_second(5));
    let stats = layer.stats();

    // Your own generated service goes here.
    let (_reporter, service) = tonic_health::server::health_reporter();
    let incoming = TcpIncoming::bind("127.0.0.1:0".parse()?)?.with_nodelay(Some(true));
    let address = incoming.local_addr()?;
    tokio::spawn(Server::builder().layer(layer).add_service(service).serve_with_incoming(incoming));

    // The rest only makes traffic and shows it.
    println!("Serving gRPC on {address} at 5 calls a second.\n");
    let mut client =
        HealthClient::new(Endpoint::new(format!("http://{address}"))?.connect().await?);
    answers::print("20 calls at once", join_all((0..20).map(|_| check(client.clone()))).await);

    if let Err(status) = client.check(HealthCheckRequest::default()).await
        && let Some(pushback) = status.metadata().get("grpc-retry-pushback-ms")
    {
        let wait = Duration::from_millis(pushback.to_str()?.parse()?);
        println!("\nOne more is told to wait {wait:?}.");
        tokio::time::sleep(wait).await;
    }

    let stream = client.watch(HealthCheckRequest::default()).await?;
    println!("After that a stream opens. In flight: {}", stats.in_flight());
    drop(stream);
    tokio::time::sleep(Duration::from_millis(100)).await;
    println!("The client walks away from it. In flight: {}", stats.in_flight());

    println!("\nIn total: {}", stats.total());
    Ok(())
}

async fn check(mut client: HealthClient<Channel>) -> String {
    match client.check(HealthCheckRequest::default()).await {
        Ok(_) => "Ok".to_owned(),
        Err(status) => format!("{:?}: {}", status.code(), status.message()),
    }
}

mod support {
    pub(crate) mod answers;
}
