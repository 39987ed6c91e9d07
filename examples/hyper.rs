//! Limits a plain hyper server, with one limit for all of its connections.
//!
//! `cargo run --example hyper`

use std::convert::Infallible;
use std::time::Duration;

use futures_util::future::try_join_all;
use hyper::{Request, Response, body::Incoming, server::conn::http1};
use hyper_util::{rt::TokioIo, service::TowerToHyperService};
use support::{answers, client::Client};
use tokio::net::TcpListener;
use tower::{BoxError, ServiceBuilder};
use tower_sliding_window::{Rule, SlidingWindowLayer};

async fn hello(_: Request<Incoming>) -> Result<Response<String>, Infallible> {
    Ok(Response::new("hello".to_owned()))
}

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    // Made outside the accept loop: a new layer for each connection would be a new limit.
    let layer = SlidingWindowLayer::new(Rule::per_second(5));
    let stats = layer.stats();
    let service = TowerToHyperService::new(ServiceBuilder::new().layer(layer).service_fn(hello));

    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let address = listener.local_addr()?;
    tokio::spawn(async move {
        while let Ok((stream, _)) = listener.accept().await {
            let io = TokioIo::new(stream);
            tokio::spawn(http1::Builder::new().serve_connection(io, service.clone()));
        }
    });

    // The rest only makes traffic and shows it.
    println!("Serving http://{address} at 5 requests a second.\n");
    let client = Client::new(address);
    let burst = |calls| try_join_all((0..calls).map(|_| client.get("/")));
    answers::print("20 requests at once", burst(20).await?);
    tokio::time::sleep(Duration::from_secs(1)).await;
    answers::print("3 more, a second later", burst(3).await?);
    println!("\nIn total: {}", stats.total());
    Ok(())
}

mod support {
    pub(crate) mod answers;
    pub(crate) mod client;
}
