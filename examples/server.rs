//! A server whose limits come from a rules file, with a dashboard and Prometheus metrics.
//!
//! `cargo run --example server --features rules-file,metrics,dashboard`

use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;

use axum::response::IntoResponse;
use axum::routing::{get, post};
use axum::{Router, extract, http::StatusCode};
use http::header::CONTENT_TYPE;
use prometheus_client::encoding::prometheus_text;
use support::demo_traffic;
use tempfile::NamedTempFile;
use tokio::{net::TcpListener, signal, task, time};
use tower::BoxError;
use tower_sliding_window::key::ClientAddress;
use tower_sliding_window::{Dashboard, Metrics, Registry, RulesLoader, SlidingWindowLayer};
use tracing::Level;
use tracing_subscriber::{filter::Targets, fmt, prelude::*};

const USAGE: &str = "\
Usage: server [--rules FILE] [--listen ADDR] [--redis URL]

  --rules FILE   The rules to follow. Without it, the server follows a copy of the
                 demo's rules and, on loopback, sends itself traffic for ten minutes.
  --listen ADDR  The address to serve on [default: 127.0.0.1:3000]
  --redis URL    Where rules with `shared = true` keep their windows, as in
                 redis://127.0.0.1:6379. It needs the feature `redis`.";

#[tokio::main]
async fn main() -> ExitCode {
    match serve().await {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        }
    }
}

async fn serve() -> Result<(), BoxError> {
    let Options { rules, listen, redis } =
        Options::parse().map_err(|error| format!("{error}\n\n{USAGE}"))?;
    print_events(rules.is_none());
    let demo_rules = rules.is_none().then(copy_demo_rules).transpose()?;
    let rules = rules.as_deref().or(demo_rules.as_ref().map(NamedTempFile::path));
    let rules = rules.expect("there are given rules or the demo's");

    let registry = Registry::new();
    let loader = RulesLoader::new(&registry).peer(ClientAddress::axum());
    match redis {
        None => loader.watch(rules)?,
        #[cfg(feature = "redis")]
        Some(url) => {
            loader.store(&tower_sliding_window::RedisConfig::new(url).open()?).watch(rules)?
        }
        #[cfg(not(feature = "redis"))]
        Some(_) => return Err("--redis needs the feature `redis`; add it to --features".into()),
    }

    let listener = TcpListener::bind(listen)
        .await
        .map_err(|error| format!("cannot listen on {listen}: {error}; set another --listen"))?;
    let address = listener.local_addr()?;
    print_welcome(address, rules);
    if demo_rules.is_some() && address.ip().is_loopback() {
        tokio::spawn(demo_traffic::send(address));
    }

    let app = app(&registry).into_make_service_with_connect_info::<SocketAddr>();
    // Returning on Ctrl-C deletes the copy of the demo's rules.
    tokio::select! {
        result = axum::serve(listener, app) => Ok(result?),
        result = signal::ctrl_c() => Ok(result?),
    }
}

type Prometheus = prometheus_client::registry::Registry;

fn app(registry: &Registry) -> Router {
    let mut prometheus = Prometheus::default();
    prometheus.register_collector(Box::new(Metrics::new(registry)));

    Router::new()
        .route("/", get(|| async { "hello\n" }))
        .route("/login", post(login))
        .route("/users/{id}", get(user))
        .route("/slow", get(slow))
        .route("/fail", get(fail))
        .layer(SlidingWindowLayer::from(registry.clone()))
        // What comes after the layer is outside the limits.
        .route("/metrics", get(metrics).with_state(Arc::new(prometheus)))
        .nest_service("/dashboard", Dashboard::new(registry))
}

async fn metrics(extract::State(prometheus): extract::State<Arc<Prometheus>>) -> impl IntoResponse {
    // With many rules a scrape takes milliseconds, in which a worker would serve no request.
    let page = task::spawn_blocking(move || {
        let mut page = String::new();
        prometheus_text::encode(&mut page, &prometheus).expect("a string takes any text");
        page
    });
    ([(CONTENT_TYPE, prometheus_text::CONTENT_TYPE)], page.await.expect("a scrape does not panic"))
}

async fn login(form: String) -> (StatusCode, &'static str) {
    if form == "password=sesame" {
        (StatusCode::OK, "welcome\n")
    } else {
        (StatusCode::UNAUTHORIZED, "send password=sesame\n")
    }
}

async fn user(extract::Path(id): extract::Path<u64>) -> String {
    // Stands for a database, in which some rows take longer than others.
    time::sleep(Duration::from_millis(2 + (id % 16).pow(2) / 8)).await;
    format!("user {id}\n")
}

async fn slow() -> &'static str {
    time::sleep(Duration::from_millis(500)).await;
    "done\n"
}

/// Fails, except as `/fail?no`, so that a breaker can be seen to close again.
async fn fail(extract::RawQuery(query): extract::RawQuery) -> StatusCode {
    if query.as_deref() == Some("no") { StatusCode::OK } else { StatusCode::INTERNAL_SERVER_ERROR }
}

fn copy_demo_rules() -> Result<NamedTempFile, String> {
    let copy = tempfile::Builder::new().prefix("rules-").suffix(".toml").tempfile();
    copy.and_then(|copy| std::fs::write(&copy, include_str!("rules.toml")).map(|()| copy))
        .map_err(|error| format!("cannot copy the demo's rules to the temp folder: {error}"))
}

fn print_events(is_demo: bool) {
    // The demo's steady refusals would push the addresses off the screen.
    let from_limiters = if is_demo { Level::WARN } else { Level::INFO };
    let filter = Targets::new()
        .with_default(Level::INFO)
        .with_target("tower_sliding_window::limiter", from_limiters);
    let format = fmt::layer().with_target(false).with_ansi(false).with_writer(std::io::stderr);
    tracing_subscriber::registry().with(format).with(filter).init();
}

fn print_welcome(address: SocketAddr, rules: &Path) {
    println!("Listening on http://{address}");
    println!("  Dashboard  http://{address}/dashboard");
    println!("  Metrics    http://{address}/metrics");
    println!("  Rules      {} (edit it while this runs)", rules.display());
}

struct Options {
    rules: Option<PathBuf>,
    listen: SocketAddr,
    redis: Option<String>,
}

impl Options {
    fn parse() -> Result<Self, lexopt::Error> {
        use lexopt::prelude::*;

        let mut options = Self { rules: None, redis: None, listen: ([127, 0, 0, 1], 3000).into() };
        let mut parser = lexopt::Parser::from_env();
        while let Some(argument) = parser.next()? {
            match argument {
                Long("rules") => options.rules = Some(parser.value()?.into()),
                Long("redis") => options.redis = Some(parser.value()?.string()?),
                Long("listen") => {
                    let right_form = "write an IP address and a port, as in 127.0.0.1:3000";
                    let parse = |text: &str| text.parse().map_err(|_| right_form);
                    options.listen = parser.value()?.parse_with(parse)?;
                }
                Short('h') | Long("help") => {
                    println!("{USAGE}");
                    std::process::exit(0);
                }
                _ => return Err(argument.unexpected()),
            }
        }
        Ok(options)
    }
}

mod support {
    pub(crate) mod demo_traffic;
}
