//! Limits for a real API: 1,000 a second overall, 60 a minute for each address, more for paying
//! customers, and five failed logins a minute. They are tried as a dry run, and then enforced
//! without a restart.
//!
//! `cargo run --example api --features axum`

use std::net::{IpAddr, SocketAddr};

use axum::extract::Request;
use axum::http::{HeaderMap, Method, StatusCode};
use axum::routing::{get, post};
use axum::{Router, body::Body};
use http_body_util::BodyExt;
use hyper_util::client::legacy::{Client, connect::HttpConnector};
use hyper_util::rt::TokioExecutor;
use support::answers;
use tokio::net::TcpListener;
use tower::BoxError;
use tower_sliding_window::key::{ClientAddress, ProxyHeader};
use tower_sliding_window::{Outcome, QuotaHeaders, Rule, SlidingWindowLayer};

#[derive(Hash)]
enum Caller {
    Customer(u64),
    Visitor(IpAddr),
}

/// Stands in for your authentication. A token is checked before it counts as a key, or a client
/// could make up a new one for each request.
fn customer(request: &Request) -> Option<u64> {
    (request.headers().get("x-api-key")? == "paid-for").then_some(7)
}

async fn login(headers: HeaderMap) -> StatusCode {
    let is_right = headers.get("x-password").is_some_and(|password| password == "right");
    if is_right { StatusCode::OK } else { StatusCode::UNAUTHORIZED }
}

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    let api_rule = Rule::per_second(1000)
        .and(Rule::per_minute(60).per_key())
        .tier("paying", Rule::per_minute(600));
    // The second limit has no refund, so it bounds the attempts whatever the handler returns.
    let login_rule =
        Rule::per_minute(5).refund_on(Outcome::Success).and(Rule::per_minute(30)).per_key();

    // Name your load balancer's network here. This program plays that part itself.
    let address = ClientAddress::axum().behind("127.0.0.1".parse()?, ProxyHeader::XForwardedFor);

    let logins = SlidingWindowLayer::new(login_rule.clone().dry_run())
        .key_by(address.clone())
        .quota_headers(QuotaHeaders::IetfDraft10);
    let api = SlidingWindowLayer::new(api_rule.clone().dry_run())
        .key_by(move |request: &Request| match customer(request) {
            Some(id) => Some(Caller::Customer(id)),
            None => address.of(request).map(Caller::Visitor),
        })
        .tier_by(|request: &Request| customer(request).map(|_| "paying"))
        .exempt(|request: &Request| request.uri().path() == "/health")
        .quota_headers(QuotaHeaders::IetfDraft10);

    let app = Router::new()
        .route("/", get(|| async { "hello" }))
        .route("/health", get(|| async { "ok" }))
        .route("/login", post(login).layer(logins.clone()))
        .layer(api.clone())
        .into_make_service_with_connect_info::<SocketAddr>();

    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let traffic = Traffic::to(listener.local_addr()?);
    tokio::spawn(async { axum::serve(listener, app).await });

    println!(
        "Trying out\n  API:    {}\n  logins: {}",
        api.limiter().rule(),
        logins.limiter().rule()
    );
    traffic.send("A scraper", 100, "/", "203.0.113.1", None).await?;
    traffic.send("A password guesser", 20, "/login", "203.0.113.2", WRONG_PASSWORD).await?;
    let (calls, guesses) = (api.stats().total().would_block, logins.stats().total().would_block);
    println!("\nAll were served. The rules would have refused {calls} calls and {guesses} logins.");

    api.limiter().set_rule(api_rule);
    logins.limiter().set_rule(login_rule);

    println!("\nEnforcing them now, with what was used still counted.");
    traffic.send("The scraper", 10, "/", "203.0.113.1", None).await?;
    traffic.send("A health check from its address", 10, "/health", "203.0.113.1", None).await?;
    traffic.send("The guesser", 10, "/login", "203.0.113.2", WRONG_PASSWORD).await?;
    traffic.send("Someone who knows the password", 10, "/login", "203.0.113.3", PASSWORD).await?;
    traffic.send("A new visitor", 100, "/", "203.0.113.4", None).await?;
    traffic.send("A paying customer", 100, "/", "203.0.113.4", API_KEY).await?;

    println!("\nAPI:    {}\nLogins: {}", api.stats().total(), logins.stats().total());
    Ok(())
}

// The rest only makes traffic and shows it.

type Credential = Option<(&'static str, &'static str)>;
const API_KEY: Credential = Some(("x-api-key", "paid-for"));
const PASSWORD: Credential = Some(("x-password", "right"));
const WRONG_PASSWORD: Credential = Some(("x-password", "wrong"));

struct Traffic {
    server: SocketAddr,
    client: Client<HttpConnector, Body>,
}

impl Traffic {
    fn to(server: SocketAddr) -> Self {
        Self { server, client: Client::builder(TokioExecutor::new()).build_http() }
    }

    /// Sends requests as a proxy would for a client at the address `from`.
    async fn send(
        &self,
        who: &str,
        count: usize,
        path: &str,
        from: &str,
        credential: Credential,
    ) -> Result<(), BoxError> {
        let (mut statuses, mut quota) = (Vec::new(), Vec::new());
        for _ in 0..count {
            let mut request = Request::builder()
                .method(if path == "/login" { Method::POST } else { Method::GET })
                .uri(format!("http://{}{path}", self.server))
                .header("x-forwarded-for", from);
            if let Some((name, value)) = credential {
                request = request.header(name, value);
            }
            let (head, body) =
                self.client.request(request.body(Body::empty())?).await?.into_parts();
            body.collect().await?;
            statuses.push(head.status.to_string());
            quota = head.headers.get_all("ratelimit").iter().cloned().collect();
        }
        answers::print(&format!("\n{who}, at {path}"), statuses);
        for line in quota {
            println!("         RateLimit: {}", line.to_str()?);
        }
        Ok(())
    }
}

mod support {
    pub(crate) mod answers;
}
