//! An outage loses nothing that the process knows.

use futures_util::FutureExt;
use futures_util::future::join_all;
use tokio::time::sleep;
use tower_sliding_window::{
    OnFault, Outcome, RedisStore, Registry, RulesLoader, SharedLimiter, SlidingWindowLayer,
};

use crate::support::log::Log;
use crate::support::server::Server;
use crate::support::*;

const LOGIN: &str = "5/h per key (refund on success)";

async fn connect_with_short_deadline(server: &Server) -> RedisStore {
    connected(config(server.url()).deadline(ms(300))).await
}

async fn resume(server: &Server, store: &RedisStore) {
    server.signal("CONT");
    wait_until!(store.is_up());
}

fn load_rules(registry: &Registry, store: &RedisStore, rules: &str) {
    let rules = toml::from_str(&format!("rule = [{rules}]")).unwrap();
    RulesLoader::new(registry).store(store).apply(&rules).unwrap();
}

#[tokio::test]
async fn calls_admitted_during_a_pause_count_once_after_it() {
    let server = Server::start();
    let store = connect_with_short_deadline(&server).await;
    let limiter = limiter(&store, "100/h and 5/h per key");
    server.signal("STOP");
    // These time out, and run on the server when it resumes. The later ones are never sent.
    let calls = [[key("bob"); 7].as_slice(), &[key("ann"); 2]].concat();
    assert_eq!(passes_at_once(&limiter, calls).await, 7);
    assert_eq!(passes(&limiter, key("ann"), 3).await, 3);

    resume(&server, &store).await;
    assert_eq!(passes(&limiter, key("ann"), 10).await, 0);
    assert_eq!(used(&limiter, key("ann")).await, [10, 5]);
    assert_eq!(used(&replica(&server, "100/h and 5/h per key").await, key("bob")).await, [10, 5]);
}

#[tokio::test]
async fn usage_reaches_a_server_that_starts_later_without_any_traffic() {
    for on_fault in [OnFault::Local, OnFault::Allow] {
        let mut server = Server::stopped("");
        let rule = "5/h and 50/100ms";
        let limiter = limiter(&config(server.url()).open().unwrap(), rule).on_fault(on_fault);
        let admitted = passes(&limiter, ANYONE, 8).await as u64;
        assert_eq!(admitted, if on_fault == OnFault::Allow { 8 } else { 5 });
        sleep(ms(100)).await;

        server.run();
        wait_until!(!server.keys().is_empty());
        assert_eq!(used(&replica(&server, rule).await, ANYONE).await, [admitted, 0]);
    }
}

#[tokio::test]
async fn logins_that_succeed_during_a_pause_are_refunded() {
    // The first pause is shorter than the deadline.
    for is_outage in [false, true] {
        let server = Server::start();
        let store = connect_with_short_deadline(&server).await;
        let limiter = limiter(&store, LOGIN);
        let permits = join_all([(); 5].map(|()| limiter.try_acquire_with(key("ann")))).await;
        server.signal("STOP");
        if is_outage {
            wait_until!(!store.is_up());
        }
        permits.into_iter().for_each(|permit| permit.unwrap().finish(Outcome::Success));
        sleep(ms(100)).await;

        resume(&server, &store).await;
        assert_eq!(used(&limiter, key("ann")).await, [0]);
        assert!(is_admitted(&limiter, key("ann")).await);
    }
}

#[tokio::test]
async fn logins_whose_decisions_time_out_count_only_if_they_fail() {
    let server = Server::start();
    let store = connect_with_short_deadline(&server).await;
    let limiter = limiter(&store, &format!("{LOGIN} and 100/h per key"));
    server.signal("STOP");
    let permits = join_all([(); 5].map(|()| limiter.try_acquire_with(key("ann")))).await;
    let [first, second, third, fourth, fifth] = permits.try_into().unwrap();
    first.unwrap().finish(Outcome::Success);
    second.unwrap().finish(Outcome::Success);
    third.unwrap().finish(Outcome::ClientError);

    resume(&server, &store).await;
    assert_eq!(used(&limiter, key("ann")).await, [3, 5], "two are still in flight");
    fourth.unwrap().finish(Outcome::Success);
    fifth.unwrap().finish(Outcome::ClientError);
    assert_eq!(used(&limiter, key("ann")).await, [2, 5]);
}

#[tokio::test]
async fn logins_in_flight_through_an_outage_are_refunded_after_its_usage_is_reported() {
    let server = Server::start();
    let store = connect_with_short_deadline(&server).await;
    let limiter = limiter(&store, "5/30d per key (refund on success)");
    let permits = join_all([(); 3].map(|()| limiter.try_acquire_with(key("ann")))).await;
    server.signal("STOP");
    limiter.try_acquire_with(key("ann")).await.unwrap().finish(Outcome::ClientError);

    resume(&server, &store).await;
    assert_eq!(used(&limiter, key("ann")).await, [4]);
    permits.into_iter().for_each(|permit| permit.unwrap().finish(Outcome::Success));
    assert_eq!(used(&limiter, key("ann")).await, [1]);
}

#[tokio::test]
async fn a_registry_reports_only_the_requests_that_every_rule_admitted() {
    let (server, registry) = (Server::start(), Registry::new());
    let store = connect_with_short_deadline(&server).await;
    let rules = "{ name='api', limit='9/h (refund on exception)', shared=true },\
                 { name='tight', route='/a', limit='2/h', shared=true }";
    load_rules(&registry, &store, rules);
    let app = App::new(SlidingWindowLayer::from(registry.clone()));
    server.signal("STOP");
    assert_eq!(app.statuses("/a").await, [200, 200, 429, 429]);
    assert_eq!((app.status("/").await, app.status("/\nx-status: 500").await), (200, 500));

    resume(&server, &store).await;
    for (name, expected) in [("api", 3), ("tight", 2)] {
        assert_eq!(used(registry.get(name).unwrap().shared().unwrap(), ANYONE).await, [expected]);
    }
}

#[tokio::test]
async fn the_outage_buffer_is_bounded_and_merges_the_calls_of_one_key() {
    let (log, mut server) = (Log::start(), Server::stopped(""));
    let store = config(server.url()).open().unwrap();
    let overall = SharedLimiter::new(&store, "overall", "1000000/h".parse().unwrap()).unwrap();
    let per_key = limiter(&store, "5/h per key").on_fault(OnFault::Allow);
    assert_eq!(passes(&overall, ANYONE, 120_000).await, 120_000);
    for number in 0..120_000 {
        assert!(is_admitted(&per_key, key(&number.to_string())).await);
    }
    wait_until!(log.count(&["WARN", "outage buffer is full"]) == 1);

    server.run();
    wait_until!(store.is_up());
    assert_eq!(used(&overall, ANYONE).await, [120_000]);
    let key_count = server.keys().len();
    assert!((114_680..=114_688).contains(&key_count), "{key_count}");
}

async fn wait_until_connections_stop(server: &Server) {
    wait_until!({
        let connection_count = server.info("total_connections_received");
        sleep(ms(1_000)).await;
        server.info("total_connections_received") == connection_count
    });
}

#[tokio::test]
async fn a_store_that_is_dropped_during_an_outage_stops_reconnecting() {
    let server = Server::with("requirepass sesame");
    server.order("AUTH sesame");
    let limiter = limiter(&config(server.url()).open().unwrap(), "5/h");
    assert!(is_admitted(&limiter, ANYONE).await);
    drop(limiter);
    wait_until_connections_stop(&server).await;
}

#[tokio::test]
async fn a_store_that_is_dropped_with_a_timed_out_request_stops_reconnecting() {
    let server = Server::start();
    let limiter = limiter(&connect_with_short_deadline(&server).await, "5/h");
    // The pause holds the request, and the password makes each new connection fail at once.
    server.order("CONFIG SET requirepass sesame");
    server.order("CLIENT PAUSE 600000 WRITE");
    assert!(is_admitted(&limiter, ANYONE).await);
    assert_eq!(counts(&limiter), (1, 0, 1));
    drop(limiter);
    wait_until_connections_stop(&server).await;
}

#[tokio::test]
async fn a_key_that_other_replicas_exhausted_stays_rejected_during_an_outage() {
    // The second limit is large enough to be leased.
    for (rule, cost) in [("5/h per key", 1), ("5000/h per key", 1_000)] {
        let mut server = Server::start();
        let (first, second) = (replica(&server, rule).await, replica(&server, rule).await);
        let [ann, bob] = ["ann", "bob"].map(|name| key(name).cost(cost));
        assert_eq!((passes(&first, ann, 5).await, passes(&second, ann, 1).await), (5, 0));
        server.kill();
        sleep(ms(1_000)).await;
        let admitted = (passes(&second, ann, 5).await, passes(&second, bob, 9).await);
        assert_eq!(admitted, (0, 5), "{rule}");
    }
}

#[tokio::test]
async fn a_key_that_the_operator_deletes_passes_within_a_second() {
    let mut server = Server::start();
    let rule = "100/30d per key";
    let (other, limiter) = (replica(&server, rule).await, replica(&server, rule).await);
    assert_eq!(passes(&other, key("ann"), 99).await, 99);
    assert_eq!(passes(&limiter, key("ann"), 2).await, 1);
    server.order(&format!("DEL {}", server.keys()[0]));
    sleep(ms(1_000)).await;
    assert!(is_admitted(&limiter, key("ann")).await);

    // A later outage does not bring the old rejection back.
    server.kill();
    assert!(is_admitted(&limiter, key("ann")).await);
}

#[tokio::test]
async fn exhausted_keys_outlive_their_old_window_after_a_change_to_a_longer_one() {
    let (server, registry) = (Server::start(), Registry::new());
    let store = store(&server).await;
    let in_code = limiter(&store, "9/2s and 3/2s per key; pro: 4/2s");
    let set_file_limit = |limit: &str| {
        let rule = format!("{{ name='file', limit='{limit}', key='header:x-key', shared=true }}");
        load_rules(&registry, &store, &rule);
    };
    set_file_limit("3/2s");
    let app = App::new(SlidingWindowLayer::from(registry.clone()));
    assert_eq!(app.statuses("/\nx-key: ann").await, [200; 3]);
    set_file_limit("3/h");
    let calls = [[key("ann"); 3].as_slice(), &[key("bob").tier("pro"); 4]].concat();
    assert_eq!(passes_at_once(&in_code, calls).await, 7);
    in_code.set_rule("9/h and 3/h per key; pro: 4/h".parse().unwrap()).unwrap();

    sleep(ms(2_500)).await;
    assert_eq!(app.status("/\nx-key: ann").await, 429);
    assert_eq!(used(&in_code, key("ann")).await, [7, 3]);
    assert_eq!(used(&in_code, key("bob").tier("pro")).await, [7, 4]);
}

#[tokio::test]
async fn a_call_that_is_dropped_before_its_permit_is_refunded() {
    let server = Server::start();
    let limiter = replica(&server, "5/h").await;
    for has_response in [false, true] {
        server.signal("STOP");
        let mut call = Box::pin(limiter.try_acquire());
        assert!((&mut call).now_or_never().is_none());
        sleep(ms(50)).await;
        if has_response {
            server.signal("CONT");
            assert_eq!(used(&limiter, ANYONE).await, [1]);
        }
        drop(call);
        server.signal("CONT");
        wait_until!(used(&limiter, ANYONE).await == [0]);
    }
}
