//! Version 1 of the stored data. A change that fails these needs a new version.
//!
//! The digests come from a separate SipHash, by the recipe in `docs/redis.md`.

use std::net::SocketAddr;

use bytes::{Buf, BufMut};
use tower_sliding_window::key::{ClientAddress, Header};
use tower_sliding_window::{Outcome, Rule, SharedLimiter, SlidingWindowLayer};

use crate::support::server::Server;
use crate::support::*;

const HOUR: f64 = 3_600e6;

fn server_time(server: &Server) -> f64 {
    let (seconds, micros): (f64, f64) = server.query("TIME");
    seconds * 1e6 + micros
}

#[tokio::test]
async fn keys_have_their_documented_names() {
    let server = Server::start();
    let limiter = replica(&server, "9/h and 5/h per key").await;
    assert_eq!(passes_at_once(&limiter, [key("ann"), ANYONE]).await, 2);
    let mut names = ["all", "none", "28c69513e54d87ce"].map(|end| format!("tsw:v1:{{api}}:{end}"));
    names.sort();
    assert_eq!(server.keys(), names);
}

#[tokio::test]
async fn a_prefix_and_a_name_are_escaped_and_a_secret_changes_digests() {
    let server = Server::start();
    let store = connected(config(server.url()).prefix("my:app").secret("pepper")).await;
    let limiter = SharedLimiter::new(&store, "{a}-_.é", Rule::per_hour(5).per_key()).unwrap();
    assert!(is_admitted(&limiter, key("ann")).await);
    assert_eq!(server.keys(), ["my%3Aapp:v1:{%7Ba%7D-_.%C3%A9}:955ea458ffac15b4"]);
}

#[tokio::test]
async fn a_layers_keys_are_digests_of_their_bytes() {
    let server = Server::start();
    let layer = SlidingWindowLayer::from(replica(&server, "9/h per key").await);
    let by_address = App::new(layer.clone().key_by(ClientAddress::socket_addr()));
    let by_header = App::new(layer.clone().key_by(Header::new("x-key")));
    let by_closure = App::new(layer.key_by(|_: &http::Request<String>| Some("ann".to_owned())));
    for (app, peer, digest) in [
        (&by_address, "203.0.113.7:1", "0fdbfaa41fc596ef"),
        (&by_address, "[::ffff:203.0.113.7]:2", "0fdbfaa41fc596ef"),
        (&by_address, "[2001:db8:1:2::9]:3", "4a7514c3d11b1097"),
        (&by_header, "203.0.113.7:1", "28c69513e54d87ce"),
        (&by_closure, "203.0.113.7:1", "28c69513e54d87ce"),
    ] {
        let mut request = request("/\nx-key: ann");
        request.extensions_mut().insert(peer.parse::<SocketAddr>().unwrap());
        server.order("FLUSHALL");
        assert_eq!(app.call(request).await.status(), 200);
        assert_eq!(server.keys(), [format!("tsw:v1:{{api}}:{digest}")]);
    }
}

#[tokio::test]
async fn a_value_has_the_documented_bytes() {
    let server = Server::start();
    let refunded = |outcome| Rule::per_hour(9).refund_on(outcome);
    let outcomes = [Outcome::Success, Outcome::ClientError, Outcome::Exception, Outcome::Cancelled];
    let rule = outcomes.map(refunded).into_iter().fold(Rule::per_hour(9).dry_run(), Rule::and);
    let limiter = SharedLimiter::new(&store(&server).await, "api", rule).unwrap();
    let before = server_time(&server);
    let _permit = limiter.try_acquire_with(ANYONE.cost(7)).await.unwrap();

    let stored: Vec<u8> = server.query("GET tsw:v1:{api}:all");
    let now = (&stored[8..]).get_f64_le();
    assert!((before..=server_time(&server)).contains(&now));
    let with_refunds =
        [2, 4, 8, 16].map(|class| ledger(class, now, &[(now - 1.0, 0.0), (now, 7.0)]));
    assert_eq!(stored, [ledger(1, now, &[(now, 7.0)]), with_refunds.concat()].concat());
}

/// Of an hour.
fn ledger(class: u8, claimed: f64, buckets: &[(f64, f64)]) -> Vec<u8> {
    let mut bytes = Vec::new();
    let used = buckets.iter().map(|(_, cost)| cost).sum();
    [HOUR, claimed, used].into_iter().for_each(|number| bytes.put_f64_le(number));
    bytes.put_slice(&[class, 100]);
    bytes.put_u16_le(buckets.len() as u16);
    buckets.iter().flat_map(|&(at, cost)| [at, cost]).for_each(|number| bytes.put_f64_le(number));
    bytes
}

#[tokio::test]
async fn a_value_that_another_release_wrote_is_read() {
    let server = Server::start();
    let now = server_time(&server);
    let buckets = [(now - HOUR, 4.0), (now - HOUR / 2.0, 2.0), (now, 1.0)];
    let value = ledger(0, now, &buckets);
    server.send::<()>(redis::cmd("SET").arg("tsw:v1:{api}:all").arg(value)).unwrap();

    let limiter = replica(&server, "5/h").await;
    assert_eq!(passes(&limiter, ANYONE, 3).await, 2);
    let wait = limiter.try_acquire().await.unwrap_err().retry_after().unwrap();
    assert!((1_700..=1_800).contains(&wait.as_secs()), "{wait:?}");
}

#[tokio::test]
async fn every_key_expires_after_its_longest_window() {
    let server = Server::start();
    let limiter = replica(&server, "9/min and 5/s per key and 5/h per key").await;
    assert!(is_admitted(&limiter, key("ann")).await);
    for (name, longest) in [("all", 60_100), ("28c69513e54d87ce", 3_600_100)] {
        let left: i64 = server.query(&format!("PTTL tsw:v1:{{api}}:{name}"));
        assert!((longest - 30_000..=longest).contains(&left), "{name}: {left}");
    }

    server.order("DEL tsw:v1:{api}:all tsw:v1:{api}:28c69513e54d87ce");
    limiter.set_rule("9/ms and 5/20ms per key (refund on success)".parse().unwrap()).unwrap();
    assert!(is_admitted(&limiter, key("ann")).await);
    drop(limiter);
    wait_until!(server.query::<Vec<String>>("KEYS *").is_empty());
}

#[tokio::test]
async fn a_refusal_and_a_look_make_no_key() {
    let server = Server::start();
    let rule = "1/h and 5/h per key";
    let (a, b) = (replica(&server, rule).await, replica(&server, rule).await);
    assert!(is_admitted(&a, key("ann")).await);
    let keys = server.keys();
    assert!(!is_admitted(&b, key("bob")).await);
    assert_eq!((used(&b, key("eve")).await, server.keys()), (vec![1, 0], keys));
}
