//! Limits an axum server, sends it a burst, and prints the statistics as they move.
//!
//! `cargo run --example axum`

use std::time::Duration;

use axum::{Router, http::StatusCode, routing::get};
use support::{answers, client::Client};
use tokio::{net::TcpListener, task::JoinSet, time};
use tower::BoxError;
use tower_sliding_window::{Rule, SlidingWindowLayer, Stats};

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    let layer = SlidingWindowLayer::new(Rule::per_second(100));
    let stats = layer.stats();

    let app = Router::new()
        .route("/", get(|| async { "hello" }))
        .route("/slow", get(|| time::sleep(Duration::from_millis(200))))
        .route("/broken", get(|| async { StatusCode::INTERNAL_SERVER_ERROR }))
        .layer(layer);

    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let address = listener.local_addr()?;
    tokio::spawn(async { axum::serve(listener, app).await });

    // The rest only makes traffic and shows it.
    println!("Serving http://{address} at 100 requests a second.\n");
    let answers = send_traffic(Client::new(address), &stats).await?;
    answers::print("\nThe client saw", answers);
    println!("\nIn total: {}", stats.total());
    Ok(())
}

/// Requests a second, for each row of the table: calm, a burst, calm, silence.
const RATES: [u32; 10] = [40, 40, 400, 400, 400, 400, 40, 40, 0, 0];
const ROW: Duration = Duration::from_millis(500);
const HEADINGS: [&str; 9] =
    ["time", "sending", "pass", "block", "success", "exception", "mean RT", "p99 RT", "in flight"];

async fn send_traffic(client: Client, stats: &Stats) -> Result<Vec<String>, BoxError> {
    let mut paths = ["/"; 8].into_iter().chain(["/slow", "/broken"]).cycle();
    let mut calls = JoinSet::new();
    let start = time::Instant::now();

    println!("{:17}{:-^48}", "", " the last second ");
    print_row(HEADINGS);
    for (row, rate) in (0..).zip(RATES) {
        let count = rate * ROW.as_millis() as u32 / 1000;
        for (n, path) in (0..count).zip(&mut paths) {
            time::sleep_until(start + ROW * row + ROW * n / count).await;
            let client = client.clone();
            calls.spawn(async move { client.get(path).await });
        }
        time::sleep_until(start + ROW * (row + 1)).await;
        print_stats(start.elapsed(), rate, stats);
    }
    calls.join_all().await.into_iter().collect()
}

fn print_stats(elapsed: Duration, rate: u32, stats: &Stats) {
    let second = stats.last_second();
    let millis = |rt: Option<Duration>| {
        rt.map_or("-".to_owned(), |rt| format!("{:.0} ms", rt.as_secs_f64() * 1e3))
    };
    print_row([
        &format!("{:.1} s", elapsed.as_secs_f64()),
        &format!("{rate}/s"),
        &second.pass.to_string(),
        &second.block.to_string(),
        &second.success.to_string(),
        &second.exception.to_string(),
        &millis(second.rt.as_ref().map(|rt| rt.mean())),
        &millis(second.rt.as_ref().map(|rt| rt.percentile(99.0))),
        &stats.in_flight().to_string(),
    ]);
}

fn print_row(cells: [&str; 9]) {
    for (cell, width) in cells.into_iter().zip([5, 9, 7, 7, 9, 11, 9, 8, 11]) {
        print!("{cell:>width$}");
    }
    println!();
}

mod support {
    pub(crate) mod answers;
    pub(crate) mod client;
}
