//! Traffic that the demo server sends to itself, so that each of its rules has something to show.

use std::f64::consts::TAU;
use std::net::SocketAddr;
use std::time::Duration;

use http::{Request, request::Builder};
use http_body_util::BodyExt;
use hyper_util::client::legacy::{Client, connect::HttpConnector};
use hyper_util::rt::TokioExecutor;
use tokio::time::{self, Instant, MissedTickBehavior};
use tower::BoxError;

const LASTS: Duration = Duration::from_mins(10);
const TICK: Duration = Duration::from_millis(10);
/// Bounds the open connections, whatever waits the rules are edited to.
const GIVE_UP_AFTER: Duration = Duration::from_secs(3);

/// One kind of caller.
struct Flow {
    /// Requests a second, at so many seconds from the start.
    rate: fn(f64) -> f64,
    /// The `n`th request and its body, at so many seconds from the start.
    request: fn(u64, f64) -> (Builder, &'static str),
}

const FLOWS: [Flow; 6] = [
    // Waves that crest over the limit.
    Flow { rate: |time| wave(time, 23.0, 15.0, 80.0), request: |_, _| (Request::get("/"), "") },
    // People who know their password, and one address that keeps guessing.
    Flow {
        rate: |time| wave(time, 13.0, 2.0, 6.0),
        request: |n, _| login(n % 40, "password=sesame"),
    },
    Flow {
        rate: |time| if time % 20.0 < 7.0 { 5.0 } else { 0.0 },
        request: |_, _| login(200, "password=guess"),
    },
    // API customers, who are within their limits but not within the one on trial.
    Flow {
        rate: |time| wave(time, 31.0, 16.0, 42.0),
        request: |n, _| {
            let key = format!("customer-{}", n % 7);
            (Request::get(format!("/users/{n}")).header("x-api-key", key), "")
        },
    },
    // Slow calls, which queue at the crest.
    Flow { rate: |time| wave(time, 17.0, 3.0, 13.0), request: |_, _| (Request::get("/slow"), "") },
    // A dependency that is down for 12 seconds in every 40.
    Flow {
        rate: |time| wave(time, 9.0, 12.0, 16.0),
        request: |_, time| {
            let is_down = (8.0..20.0).contains(&(time % 40.0));
            (Request::get(if is_down { "/fail" } else { "/fail?no" }), "")
        },
    },
];

fn wave(time: f64, period: f64, low: f64, high: f64) -> f64 {
    low + (high - low) * (1.0 - (TAU * time / period).cos()) / 2.0
}

fn login(host: u64, form: &'static str) -> (Builder, &'static str) {
    (Request::post("/login").header("x-forwarded-for", format!("203.0.113.{host}")), form)
}

/// Sends every flow to `server` for ten minutes.
pub(crate) async fn send(server: SocketAddr) {
    println!("Sending demo traffic to this server for ten minutes.");
    let client = Client::builder(TokioExecutor::new()).build_http();
    let mut ticks = time::interval(TICK);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Skip);
    let (start, mut due) = (Instant::now(), [0.0; FLOWS.len()]);

    while ticks.tick().await < start + LASTS {
        let time = start.elapsed().as_secs_f64();
        for (flow, due) in FLOWS.iter().zip(&mut due) {
            let sent = *due as u64;
            *due += (flow.rate)(time) * TICK.as_secs_f64();
            for n in sent..*due as u64 {
                let (head, body) = (flow.request)(n, time);
                let call = call(client.clone(), server, head, body);
                tokio::spawn(time::timeout(GIVE_UP_AFTER, call));
            }
        }
    }
    println!("The demo traffic has ended. The server goes on.");
}

async fn call(
    client: Client<HttpConnector, String>,
    server: SocketAddr,
    head: Builder,
    body: &str,
) -> Result<(), BoxError> {
    let mut request = head.body(body.to_owned())?;
    *request.uri_mut() = format!("http://{server}{}", request.uri()).parse()?;
    client.request(request).await?.into_body().collect().await?;
    Ok(())
}
