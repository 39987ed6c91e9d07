//! Fewer round trips than requests, as the server counts them.

use std::iter::repeat_n;
use std::pin::pin;
use std::time::Instant;

use tokio::time::sleep;
use tower_sliding_window::{Outcome, Rule};

use crate::support::server::Server;
use crate::support::*;

/// The result of `calls`, and how many script calls of one store it took at least.
async fn counting<T>(server: &Server, calls: impl Future<Output = T>) -> (T, u64) {
    let (start, before) = (Instant::now(), server.script_calls());
    let result = calls.await;
    (result, (server.script_calls() - before).saturating_sub(health_checks_since(start)))
}

/// Holds the server until all the calls have begun, so that they are concurrent on any machine.
async fn all_begun<T>(server: &Server, calls: impl Future<Output = T>) -> T {
    let mut calls = pin!(calls);
    server.signal("STOP");
    assert!(futures_util::poll!(&mut calls).is_pending());
    server.signal("CONT");
    calls.await
}

#[tokio::test]
async fn concurrent_calls_share_script_calls() {
    let server = Server::start();
    let limiter = replica(&server, "1500/h per key").await;
    let calls = passes_at_once(&limiter, repeat_n(key("ann"), 2_000));
    let on_one_key = counting(&server, all_begun(&server, calls)).await;
    assert!(matches!(on_one_key, (1_500, ..200)), "{on_one_key:?}");

    let keys = Vec::from_iter((0..2_000).map(|number| number.to_string()));
    let calls = passes_at_once(&limiter, keys.iter().map(|k| key(k)));
    let on_many = counting(&server, all_begun(&server, calls)).await;
    assert!(matches!(on_many, (2_000, ..200)), "{on_many:?}");
    assert_eq!(server.keys().len(), 2_001);
}

#[tokio::test]
async fn a_flood_does_not_reach_the_server() {
    let server = Server::start();
    let limiter = replica(&server, "8/h and 5/h per key").await;
    assert_eq!(passes(&limiter, key("ann"), 5).await, 5);
    // A cached rejection expires within a second, and one script call renews it.
    let assert_cached = async |call| {
        let start = Instant::now();
        let (admitted, script_calls) = counting(&server, passes(&limiter, call, 1_000)).await;
        assert!(
            admitted == 0 && script_calls <= 1 + 2 * start.elapsed().as_secs(),
            "{script_calls}"
        );
    };
    assert_cached(key("ann")).await;
    assert_cached(key("ann").cost(3)).await;

    assert_eq!(passes(&limiter, key("bob"), 3).await, 3);
    assert_cached(key("eve")).await;
    assert_eq!(counts(&limiter), (8, 3_000, 0));
}

#[tokio::test]
async fn a_refusal_is_not_remembered_for_a_cheaper_call_or_another_key() {
    let server = Server::start();
    let limiter = replica(&server, "5/h per key").await;
    assert_eq!(passes(&limiter, key("ann").cost(3), 2).await, 1);
    assert_eq!(passes(&limiter, key("ann").cost(2), 2).await, 1);
    assert_eq!(passes(&limiter, key("bob").cost(3), 2).await, 1);
}

#[tokio::test]
async fn a_change_of_rule_forgets_refusals() {
    let server = Server::start();
    let limiter = replica(&server, "2/h").await;
    assert_eq!(passes(&limiter, ANYONE, 5).await, 2);
    limiter.set_rule(Rule::per_hour(5)).unwrap();
    assert_eq!(passes(&limiter, ANYONE, 5).await, 3);
}

#[tokio::test]
async fn another_replicas_refund_is_seen_within_100_ms() {
    let server = Server::start();
    let rule = "1/h (refund on success)";
    let (a, b) = (replica(&server, rule).await, replica(&server, rule).await);
    let permit = a.try_acquire().await.unwrap();
    assert!(!is_admitted(&b, ANYONE).await);
    permit.finish(Outcome::Success);
    assert_eq!(used(&a, ANYONE).await, [0]);
    sleep(ms(101)).await;
    assert!(is_admitted(&b, ANYONE).await);
}

#[test]
fn answers_do_not_pile_up_in_a_runtime_that_runs_no_tasks() {
    let server = Server::start();
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    let limiter = runtime.block_on(replica(&server, "100/h per key"));
    let keys = Vec::from_iter((0..20_000).map(|number| number.to_string()));
    for keys in keys.chunks(50) {
        let calls = passes_at_once(&limiter, keys.iter().map(|k| key(k)));
        assert_eq!(runtime.handle().block_on(calls), 50);
    }
    let tasks = runtime.metrics().num_alive_tasks();
    assert!(tasks <= 64, "{tasks}");
}
