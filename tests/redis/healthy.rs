//! A healthy server is never bypassed. These tests use the default `deadline`.

use futures_util::FutureExt;
use futures_util::future::{join, join_all};
use tokio::task::JoinSet;
use tokio::task::coop::unconstrained;
use tower_sliding_window::{OnFault, Reason, RedisConfig, Rule, SharedLimiter, SlidingWindowLayer};

use crate::support::log::Log;
use crate::support::proxy::TcpProxy;
use crate::support::server::Server;
use crate::support::*;

/// Makes `call_count` calls at once, each with its own key, and returns how many are admitted.
async fn send_burst(limiter: SharedLimiter, call_count: usize) -> usize {
    let call = |number: usize| {
        let limiter = limiter.clone();
        async move { is_admitted(&limiter, key(&number.to_string())).await }
    };
    let results = JoinSet::from_iter((0..call_count).map(call)).join_all().await;
    results.into_iter().filter(|&is_admitted| is_admitted).count()
}

#[tokio::test]
async fn a_burst_of_100_000_keys_causes_no_store_error() {
    let server = Server::start();
    let limiter = limiter(&RedisConfig::new(server.url()).open().unwrap(), "5/h per key");
    assert_eq!(send_burst(limiter.clone(), 100_000).await, 100_000);
    assert_eq!((counts(&limiter), server.keys().len()), ((100_000, 0, 0), 100_000));
}

#[tokio::test]
async fn a_login_limit_holds_on_two_replicas_during_a_burst() {
    let server = Server::start();
    let run_replica = async || {
        let store = connected(RedisConfig::new(server.url())).await;
        let login = SharedLimiter::new(&store, "login", Rule::per_hour(5).per_key()).unwrap();
        let api = limiter(&store, "5/h per key");
        let keys = Vec::from_iter((0..10_000).map(|number| number.to_string()));
        // The logins are queued behind the burst.
        let burst = passes_at_once(&api, keys.iter().map(|number| key(number)));
        let logins = passes_at_once(&login, [key("ann"); 20]);
        let (burst_admitted, admitted) = unconstrained(join(burst, logins)).await;
        assert_eq!((burst_admitted, counts(&api).2, counts(&login).2), (10_000, 0, 0));
        admitted
    };
    assert_eq!(join_all([run_replica(), run_replica()]).await.iter().sum::<usize>(), 5);
}

#[tokio::test]
async fn the_first_call_of_a_process_waits_for_a_handshake_of_many_round_trips() {
    for (round_trip, process_count) in [(ms(12), 10), (ms(100), 3)] {
        let server = Server::start();
        server.order("CONFIG SET requirepass sesame");
        let proxy = TcpProxy::start(&server, round_trip).await;
        let config = RedisConfig::new(proxy.url.replace("//", "//:sesame@") + "/1");
        for index in 0..process_count {
            let limiter = limiter(&config.open().unwrap(), "1/24h");
            assert_eq!((is_admitted(&limiter, ANYONE).await, counts(&limiter).2), (index == 0, 0));
        }
    }
}

#[tokio::test]
async fn three_replicas_share_one_limit_on_a_server_100_ms_away() {
    let server = Server::start();
    let proxy = TcpProxy::start(&server, ms(100)).await;
    let run_replica = async |_| {
        let limiter = limiter(&RedisConfig::new(&proxy.url).open().unwrap(), "20/h");
        let admitted = passes(&limiter, ANYONE, 20).await;
        assert_eq!(counts(&limiter).2, 0);
        admitted
    };
    assert_eq!(join_all((0..3).map(run_replica)).await.iter().sum::<usize>(), 20);
}

#[tokio::test]
async fn a_hung_server_delays_calls_by_the_default_deadline_once() {
    let (log, server) = (Log::start(), Server::start());
    let running = limiter(&connected(RedisConfig::new(server.url())).await, "100/h");
    server.signal("STOP");
    let starting = limiter(&RedisConfig::new(server.url()).open().unwrap(), "100/h");
    for limiter in [starting, running] {
        assert_eq!(passes_at_once(&limiter, [ANYONE; 10]).await, 10);
        // Spans several attempts to reconnect.
        for _ in 0..10 {
            assert_eq!(is_admitted(&limiter, ANYONE).now_or_never(), Some(true));
            tokio::time::sleep(ms(100)).await;
        }
    }
    assert_eq!(log.count(&["Redis is down", "no reply within 400ms"]), 2, "{}", log.text());
}

#[tokio::test]
async fn a_call_that_finds_the_queue_full_is_rejected() {
    const CAPACITY: usize = 131_072;
    let server = Server::start();
    let store = store(&server).await;
    let enforced = limiter(&store, "1000000/h (refund on exception)").on_fault(OnFault::Allow);
    let dry_run = SharedLimiter::new(&store, "dry", Rule::per_hour(1).dry_run()).unwrap();
    server.signal("STOP");
    let mut calls = Vec::from_iter((0..CAPACITY).map(|_| Box::pin(is_admitted(&enforced, ANYONE))));
    assert!(calls.iter_mut().all(|call| unconstrained(call).now_or_never().is_none()));

    let rejected = enforced.try_acquire().now_or_never().expect("it does not wait").unwrap_err();
    assert_eq!((rejected.reason(), rejected.retry_after()), (Reason::StoreQueueFull, None));
    assert_eq!(App::new(SlidingWindowLayer::from(enforced.clone())).status("/").await, 503);
    assert!(is_admitted(&dry_run, ANYONE).await);

    server.signal("CONT");
    for call in calls {
        assert!(call.await);
    }
    assert!(is_admitted(&enforced, ANYONE).await);
    assert_eq!(counts(&enforced), (CAPACITY as u64 + 1, 2, 0));
}

#[tokio::test]
async fn a_foreign_value_affects_only_its_key_and_is_replaced() {
    let server = Server::start();
    let store = connected(RedisConfig::new(server.url())).await;
    let name = "tsw:v1:{api}:28c69513e54d87ce";
    let long_text = "x".repeat(500);
    for (command, value) in [("SET", "x"), ("SET", &long_text), ("SET", ""), ("LPUSH", "x")] {
        server.order("FLUSHALL");
        server.order(&format!("{command} {name} {value}"));
        let limiter = limiter(&store, "3/h per key");
        assert_eq!(passes_at_once(&limiter, [key("ann"), key("bob")].repeat(5)).await, 6);
        assert_eq!((counts(&limiter).2, used(&limiter, key("ann")).await), (0, vec![3]));
        assert!(server.query::<i64>(&format!("PTTL {name}")) > 0);

        server.order(&format!("APPEND {name} x"));
        assert_eq!(used(&limiter, key("ann")).await, [3], "the intact part still counts");
    }
}

#[tokio::test]
async fn an_error_on_one_rules_keys_leaves_the_other_rules_in_redis() {
    let (log, server) = (Log::start(), Server::start());
    server.order("ACL SETUSER limiter on >sesame ~tsw:v1:probe* ~tsw:v1:{api}* +@all");
    let store = connected(RedisConfig::new(server.url().replace("//", "//limiter:sesame@"))).await;
    let allowed = limiter(&store, "100/h");
    let denied = SharedLimiter::new(&store, "denied", Rule::per_hour(100).per_key()).unwrap();
    for _ in 0..20 {
        assert!(is_admitted(&denied, key("ann")).await && is_admitted(&allowed, ANYONE).await);
    }
    assert_eq!([counts(&allowed), counts(&denied)], [(20, 0, 0), (20, 0, 20)]);
    let log_counts = [log.count(&["WARN", "permission"]), log.count(&["28c69513e54d87ce"])];
    assert_eq!(log_counts, [1, 0], "{}", log.text());
}

#[tokio::test]
async fn a_connection_that_the_server_closes_while_idle_is_reopened_for_the_next_call() {
    let server = Server::start();
    let limiter = limiter(&connected(RedisConfig::new(server.url())).await, "100/h");
    assert!(is_admitted(&limiter, ANYONE).await);
    server.order("CLIENT KILL TYPE normal");
    // The store's thread must read the end of the stream before the call is written.
    tokio::time::sleep(ms(300)).await;
    assert!(is_admitted(&limiter, ANYONE).await);
    assert_eq!((counts(&limiter), used(&limiter, ANYONE).await), ((2, 0, 0), vec![2]));
}
