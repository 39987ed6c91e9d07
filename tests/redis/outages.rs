//! A server and its Sentinel under load: no 5xx, no hang, and the shared limit soon back.

use std::collections::HashMap;

use crate::support::load::{Load, PER_KEY};
use crate::support::server::Server;
use crate::support::*;

#[tokio::test]
async fn a_server_is_killed_and_restarted() {
    let mut server = Server::start();
    let load = Load::start(config(server.url()), PER_KEY).await;
    assert!(load.is_shared().await && load.faults() == 0);
    server.kill();
    // Long enough for the pause between retries to reach its longest.
    tokio::time::sleep(ms(1_000)).await;
    load.goes_on().await;
    assert!(!load.is_shared().await && load.faults() > 0);

    server.run();
    load.assert_shared_within_two_seconds().await;
    load.finish().await;
}

#[tokio::test]
async fn a_server_is_stopped_and_continued() {
    let server = Server::start();
    let load = Load::start(config(server.url()).deadline(ms(300)), PER_KEY).await;
    server.signal("STOP");
    // Long enough for the connection to be given up.
    tokio::time::sleep(ms(1_500)).await;
    load.goes_on().await;
    assert!(!load.is_shared().await && load.faults() > 0);

    server.signal("CONT");
    load.assert_shared_within_two_seconds().await;
    load.finish().await;
}

#[tokio::test]
async fn scripts_are_flushed_again_and_again() {
    let server = Server::start();
    let load = Load::start(config(server.url()), PER_KEY).await;
    for _ in 0..5 {
        server.order("SCRIPT FLUSH");
        assert!(load.is_shared().await);
        load.goes_on().await;
    }
    assert_eq!(load.faults(), 0);
    load.finish().await;
}

struct Watched {
    primary: Server,
    replica: Server,
    sentinel: Server,
    /// The first Sentinel that a store is given.
    _dead_sentinel: Server,
    load: Load,
}

impl Watched {
    async fn start() -> Self {
        let primary = Server::start();
        let replica = Server::with(&format!("replicaof 127.0.0.1 {}", primary.port()));
        wait_until!(replica.info("master_link_status") == "up");
        for server in [&primary, &replica] {
            server.order("CONFIG SET requirepass sesame masterauth sesame");
        }
        let sentinel = Server::with(&format!(
            "sentinel monitor Main 127.0.0.1 {} 1\nsentinel auth-pass Main sesame\n\
             sentinel down-after-milliseconds Main 1000\nsentinel failover-timeout Main 5000",
            primary.port()
        ));
        let replicas = || sentinel.query::<Vec<HashMap<String, String>>>("SENTINEL REPLICAS Main");
        wait_until!(replicas().iter().any(|replica| replica["master-link-status"] == "ok"));

        let dead = Server::stopped("");
        let config = config("redis://:sesame@Main").sentinel(dead.url()).sentinel(sentinel.url());
        let load = Load::start(config, PER_KEY).await;
        assert!(load.is_shared().await);
        Self { primary, replica, sentinel, _dead_sentinel: dead, load }
    }

    async fn replica_is_promoted(&self) {
        let named =
            || self.sentinel.query::<(String, u16)>("SENTINEL GET-MASTER-ADDR-BY-NAME Main");
        wait_until!(named().1 == self.replica.port());
    }
}

#[tokio::test]
async fn a_sentinel_replaces_a_dead_primary() {
    let mut watched = Watched::start().await;
    watched.primary.kill();
    watched.replica_is_promoted().await;
    watched.load.assert_shared_within_two_seconds().await;
    watched.load.finish().await;
}

#[tokio::test]
async fn a_sentinel_replaces_a_primary_that_still_takes_writes() {
    let watched = Watched::start().await;
    watched.sentinel.order("SENTINEL FAILOVER Main");
    watched.replica_is_promoted().await;
    // It no longer gets the old primary's keys, so any new ones come from the stores.
    let url = watched.replica.url().replace("//", "//:sesame@");
    let mut promoted = redis::Client::open(url).unwrap().get_connection().unwrap();
    let mut keys = || redis::cmd("DBSIZE").query::<u64>(&mut promoted).unwrap();
    let (start, before) = (std::time::Instant::now(), keys());
    wait_until!(keys() > before + 20);
    assert!(start.elapsed() < ms(2_000));
    watched.load.assert_shared_within_two_seconds().await;
    watched.load.finish().await;
}
