//! What a process does while its server gives no answer, and how it comes back.

use std::num::NonZeroU32;
use std::time::Instant;

use futures_util::FutureExt;
use tokio::time::timeout;
use tower_sliding_window::{OnFault, Reason, RedisConfig, SharedLimiter};

use crate::support::log::Log;
use crate::support::proxy::{Failure, TcpProxy};
use crate::support::server::{PATIENCE, Server};
use crate::support::*;

/// A limiter that has admitted two calls, and whose server has then died.
async fn orphaned(rule: &str, on_fault: OnFault) -> (SharedLimiter, Server) {
    let mut server = Server::start();
    let limiter = replica(&server, rule).await.on_fault(on_fault);
    assert_eq!(passes(&limiter, key("ann"), 2).await, 2);
    server.kill();
    (limiter, server)
}

#[tokio::test]
async fn by_default_the_whole_rule_is_enforced_with_what_was_used_before() {
    let (limiter, _server) = orphaned("8/h and 5/h per key", OnFault::default()).await;
    assert_eq!(passes(&limiter, key("ann"), 10).await, 3);
    assert_eq!(passes(&limiter, key("bob"), 10).await, 3);
    assert_eq!((counts(&limiter), limiter.quotas(ANYONE).await), ((8, 14, 20), None));
}

#[tokio::test]
async fn a_share_is_rounded_up_and_applies_only_during_the_fault() {
    let tenth = OnFault::Share(NonZeroU32::new(10).unwrap());
    let (limiter, mut server) = orphaned("41/h", tenth).await;
    wait_until!(limiter.quotas(ANYONE).now_or_never() == Some(None));
    assert_eq!(passes(&limiter, ANYONE, 10).await, 3);
    let too_costly = limiter.try_acquire_with(ANYONE.cost(6)).await.unwrap_err();
    assert_eq!(too_costly.reason(), Reason::StoreDown);

    server.run();
    wait_until!(limiter.quotas(ANYONE).await.is_some());
    assert_eq!(passes(&limiter, ANYONE.cost(6), 1).await, 1);
    assert_eq!(passes(&limiter, ANYONE, 50).await, 32);
}

#[tokio::test]
async fn refusing_spares_exempt_calls_and_dry_runs() {
    let (limiter, _server) = orphaned("5/h", OnFault::Refuse).await;
    let rejected = limiter.try_acquire().await.unwrap_err();
    assert_eq!((rejected.reason(), rejected.retry_after()), (Reason::StoreDown, None));
    assert!(is_admitted(&limiter, ANYONE.exempt()).await);
    limiter.set_rule("5/h (dry run)".parse().unwrap()).unwrap();
    assert_eq!(passes(&limiter, ANYONE, 10).await, 10);
    assert_eq!(counts(&limiter), (13, 1, 11));
}

#[tokio::test]
async fn a_keyless_call_that_falls_back_counts_as_keyless_once() {
    let limiter = limiter(&config(Server::stopped("").url()).open().unwrap(), "2/h per key");
    assert_eq!(passes(&limiter, ANYONE, 3).await, 2);
    assert_eq!(limiter.stats().total().keyless, 3);
}

#[tokio::test]
async fn allowing_admits_everything() {
    let (limiter, _server) = orphaned("5/h", OnFault::Allow).await;
    assert_eq!((passes(&limiter, ANYONE, 20).await, counts(&limiter)), (20, (22, 0, 20)));
}

#[tokio::test]
async fn it_starts_without_a_server_and_finds_it_with_no_traffic() {
    let (log, mut server) = (Log::start(), Server::stopped(""));
    let store = config(server.url()).open().unwrap();
    let limiter = limiter(&store, "5/h");
    assert_eq!((passes(&limiter, ANYONE, 9).await, store.is_up()), (5, false));
    assert_eq!(log.count(&["WARN", "Redis is down", "refused"]), 1, "{}", log.text());

    server.run();
    wait_until!(store.is_up());
    assert_eq!((passes(&limiter, ANYONE, 9).await, counts(&limiter)), (0, (5, 13, 9)));
    assert_eq!(log.count(&["INFO", &server.port().to_string()]), 1, "{}", log.text());
}

#[tokio::test]
async fn an_outage_and_its_end_are_noticed_and_logged_once_with_no_traffic() {
    let (log, mut server) = (Log::start(), Server::start());
    let store = store(&server).await;
    server.kill();
    wait_until!(!store.is_up());
    server.run();
    wait_until!(store.is_up());
    let lines = [log.count(&["WARN", "Redis is down"]), log.count(&["INFO", "Redis is back"])];
    assert_eq!(lines, [1, 1], "{}", log.text());
}

#[tokio::test]
async fn a_server_that_refuses_writes_is_out_of_use_until_it_takes_them() {
    let nobody = Server::stopped("");
    let follow = format!("REPLICAOF 127.0.0.1 {}", nobody.port());
    for (spoil, mend, cause) in [
        (follow.as_str(), "REPLICAOF NO ONE", "read only"),
        ("CONFIG SET maxmemory 1", "CONFIG SET maxmemory 0", "maxmemory"),
    ] {
        let (log, server) = (Log::start(), Server::start());
        let store = store(&server).await;
        let limiter = limiter(&store, "5/h");
        assert_eq!(passes(&limiter, ANYONE, 1).await, 1);

        server.order(spoil);
        assert_eq!((passes(&limiter, ANYONE, 9).await, counts(&limiter)), (4, (5, 5, 9)));
        let tried = server.script_calls();
        wait_until!(server.script_calls() >= tried + 3);
        assert_eq!((store.is_up(), log.count(&["WARN", cause])), (false, 1), "{}", log.text());

        server.order(mend);
        wait_until!(store.is_up());
        assert_eq!(used(&limiter, ANYONE).await, [5]);
    }
}

// firecrawl#3728
#[tokio::test]
async fn a_server_that_accepts_and_never_answers_leaves_the_limit_in_force() {
    let server = Server::start();
    server.signal("STOP");
    let store = RedisConfig::new(server.url()).deadline(ms(20)).open().unwrap();
    let limiter = limiter(&store, "5/s");
    // Giving up on the connection would take a second.
    let passes = timeout(ms(900), passes_at_once(&limiter, [ANYONE; 10])).await;
    assert_eq!((passes, counts(&limiter)), (Ok(5), (5, 5, 10)));
}

// new-api#6412
#[tokio::test]
async fn a_flushed_script_is_sent_again_and_is_no_fault() {
    let server = Server::start();
    let limiter = replica(&server, "5/h").await;
    let app = App::new(tower_sliding_window::SlidingWindowLayer::from(limiter.clone()));
    assert_eq!(app.statuses("/").await, [200; 3]);
    server.order("SCRIPT FLUSH");
    assert_eq!((app.statuses("/").await, counts(&limiter)), ([200, 200, 429], (5, 1, 0)));
}

#[tokio::test]
async fn only_the_first_call_of_an_outage_waits_and_each_is_charged_once() {
    let server = Server::start();
    let limiter = limiter(&connected(config(server.url()).deadline(ms(500))).await, "100/h");
    server.signal("STOP");
    assert_eq!(timeout(PATIENCE, passes(&limiter, ANYONE, 1)).await, Ok(1));
    wait_until!(limiter.quotas(ANYONE).now_or_never() == Some(None));
    assert_eq!(passes(&limiter, ANYONE, 50).now_or_never(), Some(50));

    server.signal("CONT");
    wait_until!(limiter.quotas(ANYONE).await.is_some());
    assert_eq!(used(&limiter, ANYONE).await, [51]);
}

#[tokio::test]
async fn a_spend_whose_reply_is_lost_is_not_sent_again() {
    let server = Server::start();
    let proxy = TcpProxy::start(&server, ms(0)).await;
    let limiter = limiter(&connected(config(&proxy.url)).await, "100/h");
    // A health check can meet the cut first, so it may take several tries.
    wait_until!({
        let (before, faults) = (used(&limiter, ANYONE).await[0], counts(&limiter).2);
        proxy.inject_failure(Failure::Disconnect);
        assert!(is_admitted(&limiter, ANYONE).await);
        wait_until!(limiter.quotas(ANYONE).await.is_some());
        let charged = used(&limiter, ANYONE).await[0] - before;
        assert!(charged <= 1);
        (charged, counts(&limiter).2) == (1, faults + 1)
    });
}

#[tokio::test]
async fn a_connection_that_goes_silent_is_replaced() {
    let server = Server::start();
    let proxy = TcpProxy::start(&server, ms(0)).await;
    let limiter = limiter(&connected(config(&proxy.url).deadline(ms(300))).await, "100/h");
    proxy.inject_failure(Failure::DropReplies);
    assert_eq!((passes(&limiter, ANYONE, 1).await, counts(&limiter)), (1, (1, 0, 1)));
    wait_until!(limiter.quotas(ANYONE).await.is_some());
    assert_eq!(used(&limiter, ANYONE).await, [1]);
}

#[tokio::test]
async fn the_store_ends_with_its_last_user_once_the_last_refund_is_in() {
    let server = Server::start();
    let rule = "5/h (refund on success)";
    let limiter = replica(&server, rule).await;
    let permit = limiter.try_acquire().await.unwrap();
    drop(limiter);
    permit.finish(tower_sliding_window::Outcome::Success);
    // The connection belongs to the store's thread.
    let start = Instant::now();
    wait_until!(server.info("connected_clients") == "1");
    assert!(start.elapsed() < PATIENCE / 2, "it waited out its deadline");
    assert_eq!(used(&replica(&server, rule).await, ANYONE).await, [0]);
}
