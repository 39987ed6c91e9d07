//! Calls a metered API 1,000 times from 50 tasks, and is never refused.
//!
//! `cargo run --example client`

use std::time::{Duration, Instant};

use axum::{Router, routing::get};
use support::{answers, client::Client};
use tokio::{net::TcpListener, task::JoinSet};
use tower::{BoxError, Service, ServiceBuilder, ServiceExt};
use tower_sliding_window::{Rule, SlidingWindowLayer};

const LIMIT: u64 = 250;
const WINDOW: Duration = Duration::from_secs(1);

// The client's window must be longer than the server's by two margins. The server may go on
// counting a call for one bucket, a hundredth of its window, after that call's window is over. And
// it counts from when a call arrives, so a slow call and a later quick one are closer together
// there than here: allow for the most by which their times on the way can differ.
const BUCKET: Duration = Duration::from_millis(10);
const JITTER: Duration = Duration::from_millis(200);

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    let metered = SlidingWindowLayer::new(Rule::new(LIMIT, WINDOW));
    let server_stats = metered.stats();
    let app = Router::new().route("/", get(|| async { "hello" })).layer(metered);
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let client = Client::new(listener.local_addr()?);
    tokio::spawn(axum::serve(listener, app).into_future());

    let rule = Rule::new(LIMIT, WINDOW + BUCKET + JITTER);
    println!("The server allows {LIMIT}/s, so the client keeps to {rule}.\n");
    let api = ServiceBuilder::new().layer(SlidingWindowLayer::new(rule).backpressure()).service_fn(
        move |path: &'static str| {
            let client = client.clone();
            async move { client.get(path).await }
        },
    );

    let (start, mut tasks) = (Instant::now(), JoinSet::new());
    for _ in 0..50 {
        // Clones share the limit, and take their turns in order.
        let mut api = api.clone();
        tasks.spawn(async move {
            let mut answers = Vec::new();
            for _ in 0..20 {
                answers.push(api.ready().await?.call("/").await?);
            }
            Ok::<_, BoxError>(answers)
        });
    }
    let all = tasks.join_all().await.into_iter().collect::<Result<Vec<_>, _>>()?;

    answers::print(&format!("1,000 calls from 50 tasks, in {:.1?}", start.elapsed()), all.concat());
    println!("\nThe server saw: {}", server_stats.total());
    Ok(())
}

mod support {
    pub(crate) mod answers;
    pub(crate) mod client;
}
