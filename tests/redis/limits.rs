//! What a healthy store decides.

use std::time::Duration;

use tokio::task::JoinSet;
use tokio::time::sleep;
use tower_sliding_window::{Outcome, Reason, Rule, SharedLimiter, Window, WindowKind};

use crate::support::server::Server;
use crate::support::*;

#[tokio::test]
async fn replicas_share_one_limit_and_count_their_own_calls() {
    let server = Server::start();
    let (a, b) = (replica(&server, "5/h").await, replica(&server, "5/h").await);
    assert_eq!((passes(&a, ANYONE, 3).await, passes(&b, ANYONE, 6).await), (3, 2));
    assert_eq!(passes(&a, ANYONE, 1).await, 0);
    assert_eq!([counts(&a), counts(&b)], [(3, 1, 0), (2, 4, 0)]);
}

#[tokio::test]
async fn the_first_call_waits_for_the_connection() {
    let server = Server::start();
    let limiter = limiter(&config(server.url()).open().unwrap(), "5/h");
    assert_eq!(passes(&limiter, ANYONE, 1).await, 1);
    assert_eq!((counts(&limiter), used(&limiter, ANYONE).await), ((1, 0, 0), vec![1]));
}

#[tokio::test]
async fn stacked_limits_are_charged_together_or_not_at_all() {
    let server = Server::start();
    let rule = "15/h and 10/h per key";
    let (a, b) = (replica(&server, rule).await, replica(&server, rule).await);
    assert_eq!(passes_at_once(&a, [key("ann"); 50]).await, 10);
    assert_eq!(passes(&b, key("ann"), 5).await, 0);
    assert_eq!(passes_at_once(&b, [key("bob"); 50]).await, 5);
    assert_eq!(used(&a, key("bob")).await, [15, 5]);
}

#[tokio::test]
async fn a_cost_fits_whole_or_is_refused() {
    let server = Server::start();
    let limiter = replica(&server, "10/h").await;
    assert_eq!(passes_at_once(&limiter, [ANYONE.cost(4); 5]).await, 2);
    assert_eq!(passes(&limiter, ANYONE, 5).await, 2);
    assert_eq!(passes(&limiter, ANYONE.cost(0), 3).await, 3);

    let rejected = limiter.try_acquire_with(ANYONE.cost(u64::MAX)).await.unwrap_err();
    assert!(matches!(rejected.reason(), Reason::NeverFits(_)));
    assert_eq!((rejected.retry_after(), used(&limiter, ANYONE).await), (None, vec![10]));
}

#[tokio::test]
async fn the_largest_quota_is_exact() {
    let server = Server::start();
    let limiter = replica(&server, "1000000000000000/h").await;
    assert_eq!(passes(&limiter, ANYONE.cost(333_333_333_333_333), 4).await, 3);
    assert_eq!(passes(&limiter, ANYONE, 2).await, 1);
}

#[tokio::test]
async fn a_caller_who_returns_after_the_retry_time_passes() {
    let server = Server::start();
    let limiter = replica(&server, "3/100ms").await;
    for cost in [1, 2, 3] {
        let rejected = loop {
            let Err(rejected) = limiter.try_acquire_with(ANYONE.cost(cost)).await else { continue };
            break rejected;
        };
        let wait = rejected.retry_after().unwrap();
        assert!(wait <= ms(100), "{wait:?}");
        sleep(wait).await;
        assert!(is_admitted(&limiter, ANYONE.cost(cost)).await);
    }
}

#[tokio::test]
async fn a_dry_run_serves_all_and_its_use_counts_once_enforced() {
    let server = Server::start();
    let limiter = replica(&server, "5/h (dry run)").await;
    assert_eq!(passes_at_once(&limiter, [ANYONE; 20]).await, 20);
    assert_eq!(passes(&limiter, ANYONE.cost(u64::MAX), 1).await, 1);
    assert_eq!(limiter.stats().total().would_block, 16);

    limiter.set_rule(Rule::per_hour(6)).unwrap();
    assert_eq!(passes(&limiter, ANYONE, 5).await, 1);
}

#[tokio::test]
async fn tiers_have_their_own_quotas_and_a_key_keeps_its_use_between_them() {
    let server = Server::start();
    let limiter = replica(&server, "30/h and 2/h per key; pro: 5/h; staff: unlimited").await;
    assert_eq!(passes(&limiter, key("ann"), 9).await, 2);
    assert_eq!(passes(&limiter, key("ann").tier("pro"), 9).await, 3);
    assert_eq!(passes(&limiter, key("bob").tier("unknown"), 9).await, 2);
    assert_eq!(passes(&limiter, key("ann").tier("staff"), 30).await, 23);
}

#[tokio::test]
async fn a_key_that_changes_tier_gets_as_many_calls_as_with_a_local_limiter() {
    let server = Server::start();
    for (rule, tiers, expected) in [
        ("100/day per key; pro: 150/30d", ["free", "pro"], [100, 50]),
        ("100/day per key; pro: 150/30d", ["pro", "free"], [150, 0]),
        ("500/s per key and 100/day per key; pro: 150/30d", ["free", "pro"], [100, 50]),
        ("100/day per key; pro: 500/s and 150/30d", ["pro", "free"], [150, 0]),
    ] {
        server.order("FLUSHALL");
        let shared = replica(&server, rule).await;
        let local = tower_sliding_window::Limiter::new(rule.parse().unwrap());
        for (tier, expected) in tiers.into_iter().zip(expected) {
            let call = tower_sliding_window::Call::new().key("ann").tier(tier);
            let local_count = (0..200).filter(|_| local.try_acquire_with(call).is_ok()).count();
            let shared_count = passes(&shared, key("ann").tier(tier), 200).await;
            assert_eq!((local_count, shared_count), (expected, expected), "{rule}, {tier}");
            // The store's clock cannot be stepped, and the one-second window must be empty.
            if rule.contains("/s ") {
                tokio::time::sleep(std::time::Duration::from_millis(1_100)).await;
            }
        }
    }
}

#[tokio::test]
async fn exempt_calls_use_nothing_and_keyless_ones_share_a_window() {
    let server = Server::start();
    let limiter = replica(&server, "2/h per key").await;
    assert_eq!(passes(&limiter, key("ann").exempt(), 5).await, 5);
    assert_eq!(passes(&limiter, ANYONE, 3).await, 2);
    assert_eq!(server.keys(), ["tsw:v1:{api}:none"]);
    let total = limiter.stats().total();
    assert_eq!((total.pass, total.block, total.exempt, total.keyless), (7, 1, 5, 3));
}

#[tokio::test]
async fn a_refund_reaches_the_store_before_the_callers_next_call() {
    let server = Server::start();
    let limiter = replica(&server, "1/h per key (refund on success) and 100/h").await;
    assert_eq!(passes(&limiter, key("ann"), 50).await, 50);

    limiter.try_acquire_with(key("ann")).await.unwrap().finish(Outcome::ClientError);
    assert_eq!(passes(&limiter, key("ann"), 1).await, 0);
    assert_eq!(used(&limiter, key("ann")).await, [51, 1]);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 4)]
async fn callers_who_hold_no_more_than_the_limit_between_them_are_never_refused() {
    let server = Server::start();
    let limiter = replica(&server, "8/h (refund on success)").await;
    let caller = |limiter: SharedLimiter| async move { passes(&limiter, ANYONE, 200).await };
    let callers = JoinSet::from_iter([(); 8].map(|()| caller(limiter.clone())));
    assert_eq!(callers.join_all().await, [200; 8]);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 4)]
async fn racing_threads_get_exactly_the_limit_and_each_call_is_counted() {
    let server = Server::start();
    let limiter = replica(&server, "1000/h").await;
    let caller = |limiter: SharedLimiter| async move { passes(&limiter, ANYONE, 50).await };
    let callers = JoinSet::from_iter([(); 64].map(|()| caller(limiter.clone())));
    assert_eq!(callers.join_all().await.iter().sum::<usize>(), 1_000);
    assert_eq!((counts(&limiter), limiter.stats().total().success), ((1_000, 2_200, 0), 1_000));
}

#[tokio::test]
async fn what_cannot_be_shared_is_an_error_that_names_it() {
    let server = Server::start();
    let store = store(&server).await;
    let kept = limiter(&store, "5/h");
    let (second, text) = (Duration::from_secs(1), |text: &str| text.parse::<Rule>().unwrap());
    for (rule, part) in [
        (text("5/s and 2 in flight"), "in flight"),
        (text("5/s per key; pro: 2 in flight"), "in flight"),
        (text("break at 50% errors"), "breaker"),
        (text("5/s (paced)"), "pacing"),
        (text("5/s").warm_up(second), "warm-up"),
        (Rule::new(5, Window::new(WindowKind::Fixed, second)), "not strict"),
        (Rule::new(5, Window::from(second).with_buckets(101)), "over 100 buckets"),
        (Rule::new(5, Duration::from_micros(999)), "shorter than 1 ms"),
        (Rule::per_second(1_000_000_000_000_001), "above 10^15"),
    ] {
        let error = SharedLimiter::new(&store, "api", rule.clone()).unwrap_err();
        assert!(error.to_string().contains(part), "{error}");
        assert_eq!((kept.set_rule(rule), kept.rule()), (Err(error), Rule::per_hour(5)));
    }
    let nameless = SharedLimiter::new(&store, "", Rule::per_hour(5)).unwrap_err();
    assert!(nameless.to_string().contains("needs a name"));
}
