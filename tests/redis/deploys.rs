//! Replicas whose rules differ, as in a rolling deploy.

use tower_sliding_window::{Outcome, Rule, SharedLimiter};

use crate::support::server::Server;
use crate::support::*;

async fn old_and_new(server: &Server, old: &str, new: &str) -> (SharedLimiter, SharedLimiter) {
    (replica(server, old).await, replica(server, new).await)
}

#[tokio::test]
async fn each_applies_its_own_quota_to_the_common_count() {
    let server = Server::start();
    let (old, new) = old_and_new(&server, "5/h", "8/h").await;
    assert_eq!((passes(&old, ANYONE, 3).await, passes(&new, ANYONE, 3).await), (3, 3));
    assert_eq!((passes(&old, ANYONE, 9).await, passes(&new, ANYONE, 9).await), (0, 2));
}

#[tokio::test]
async fn a_new_window_starts_from_the_old_use_and_each_sees_the_others_calls() {
    let server = Server::start();
    let (old, new) = old_and_new(&server, "10/h per key", "12/2h per key").await;
    assert_eq!(passes(&old, key("ann"), 4).await, 4);
    assert_eq!(passes(&new, key("ann"), 3).await, 3);
    assert_eq!(passes(&old, key("ann"), 9).await, 3);
    assert_eq!(passes(&new, key("ann"), 9).await, 2);
}

#[tokio::test]
async fn a_shorter_window_does_not_cut_the_life_of_the_longer_ones_key() {
    let server = Server::start();
    let (old, new) = old_and_new(&server, "3/h", "100/10ms").await;
    assert_eq!((passes(&old, ANYONE, 1).await, passes(&new, ANYONE, 1).await), (1, 1));
    assert!(server.query::<i64>("PTTL tsw:v1:{api}:all") > 3_000_000);
    assert_eq!(passes(&old, ANYONE, 3).await, 1);
}

#[tokio::test]
async fn a_ledger_that_no_rule_claims_is_dropped() {
    let server = Server::start();
    let (old, new) = old_and_new(&server, "5/100ms", "5/h (1 bucket)").await;
    assert!(is_admitted(&old, ANYONE).await && is_admitted(&new, ANYONE).await);
    let first_window = || server.query::<Vec<u8>>("GETRANGE tsw:v1:{api}:all 0 7");
    wait_until!(
        !used(&new, ANYONE).await.is_empty() && first_window() == 3_600e6_f64.to_le_bytes()
    );
}

#[tokio::test]
async fn a_rule_that_gains_refunds_still_charges_the_old_one() {
    let server = Server::start();
    let (old, new) = old_and_new(&server, "6/h", "6/h (refund on success)").await;
    assert_eq!((passes(&old, ANYONE, 2).await, passes(&new, ANYONE, 3).await), (2, 3));
    assert_eq!((used(&new, ANYONE).await, used(&old, ANYONE).await), (vec![2], vec![5]));
    new.try_acquire().await.unwrap().finish(Outcome::Exception);
    assert_eq!(passes(&old, ANYONE, 1).await, 0);
}

#[tokio::test]
async fn an_added_limit_starts_empty_and_a_new_name_starts_afresh() {
    let server = Server::start();
    let store = store(&server).await;
    let limiter = limiter(&store, "10/h");
    assert_eq!(passes(&limiter, ANYONE, 4).await, 4);
    limiter.set_rule("10/h and 20/2h".parse().unwrap()).unwrap();
    assert_eq!(used(&limiter, ANYONE).await, [4, 0]);

    let renamed = SharedLimiter::new(&store, "other", Rule::per_hour(10)).unwrap();
    assert_eq!(used(&renamed, ANYONE).await, [0]);
}
