//! Finding the primary through Sentinels. `outages.rs` has the failovers.

use tower_sliding_window::RedisConfig;

use crate::access::ACL;
use crate::support::log::Log;
use crate::support::server::Server;
use crate::support::*;

fn start_sentinel(name: &str, primary: &Server) -> Server {
    Server::with(&format!("sentinel monitor {name} 127.0.0.1 {} 1", primary.port()))
}

#[tokio::test]
async fn a_writable_replica_is_not_used_as_the_primary() {
    let (log, unreachable) = (Log::start(), Server::stopped(""));
    let settings = format!("replicaof 127.0.0.1 {}\nreplica-read-only no", unreachable.port());
    let server = Server::with(&settings);
    let sentinel = start_sentinel("main", &server);
    let store = config("redis://main").sentinel(sentinel.url()).open().unwrap();
    let limiter = limiter(&store, "5/h");
    assert_eq!((passes(&limiter, ANYONE, 1).await, counts(&limiter).2), (1, 1));
    assert_eq!((server.keys().len(), log.count(&["WARN", "`ROLE`"])), (0, 1), "{}", log.text());

    server.order("REPLICAOF NO ONE");
    wait_until!(store.is_up());
    assert_eq!(used(&limiter, ANYONE).await, [1]);
}

#[tokio::test]
async fn each_distinct_discovery_error_is_logged_once() {
    let (log, primary, stopped) = (Log::start(), Server::start(), Server::stopped(""));
    let sentinel = start_sentinel("other", &primary);
    let config = config("redis://main").sentinel(stopped.url()).sentinel(sentinel.url());
    let _store = config.open().unwrap();
    let count_errors = || {
        ["refused", "no primary of this name", "permission"]
            .map(|cause| log.count(&["WARN", "discovery failed", cause]))
    };
    wait_until!(count_errors() == [1, 1, 0]);
    sentinel.order("ACL SETUSER default -sentinel");
    wait_until!(count_errors()[2] > 0);
    tokio::time::sleep(ms(1_000)).await;
    assert_eq!(count_errors(), [1, 1, 1], "{}", log.text());
}

#[tokio::test]
async fn a_hung_sentinel_does_not_make_the_first_call_fall_back() {
    let primary = Server::start();
    let [hung, healthy] = [(); 2].map(|()| start_sentinel("main", &primary));
    hung.signal("STOP");
    let config = RedisConfig::new("redis://main").sentinel(hung.url()).sentinel(healthy.url());
    let limiter = limiter(&config.open().unwrap(), "5/h");
    assert_eq!((passes(&limiter, ANYONE, 1).await, counts(&limiter).2), (1, 0));
}

#[tokio::test]
async fn users_with_only_the_documented_permissions() {
    let permission = "+sentinel|get-master-addr-by-name";
    assert!(include_str!("../../docs/redis.md").contains(&format!("`{permission}`")));
    let primary = Server::start();
    let sentinel = start_sentinel("main", &primary);
    sentinel.order(&format!("ACL SETUSER finder on >sesame {permission}"));
    let sentinel_url = sentinel.url().replace("//", "//finder:sesame@");
    // A user that was set up for version 0.1.0 lacks `+role`.
    for acl in [ACL, &format!("{ACL} +role")] {
        primary.order(acl);
        let config = config("redis://limiter:sesame@main").sentinel(&sentinel_url);
        let limiter = limiter(&config.open().unwrap(), "5/h");
        assert_eq!((passes(&limiter, ANYONE, 1).await, counts(&limiter).2), (1, 0));
    }
}
