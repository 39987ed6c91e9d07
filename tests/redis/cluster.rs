//! A Cluster of three primaries.

use std::time::Instant;

use tower_sliding_window::{OnFault, Rule, SharedLimiter};

use crate::support::load::{Load, PER_KEY};
use crate::support::log::Log;
use crate::support::server::{Port, Server};
use crate::support::*;

const RANGES: [(u16, u16); 3] = [(0, 5_460), (5_461, 10_922), (10_923, 16_383)];

struct Cluster {
    nodes: [Server; 3],
    buses: [Port; 3],
}

impl Cluster {
    async fn start() -> Self {
        let buses = [(); 3].map(|()| Port::reserve());
        let nodes = buses.each_ref().map(node);
        for (index, (node, (first, last))) in nodes.iter().zip(RANGES).enumerate() {
            node.order(&format!("CLUSTER SET-CONFIG-EPOCH {}", index + 1));
            node.order(&format!("CLUSTER ADDSLOTSRANGE {first} {last}"));
            for (other, bus) in nodes.iter().zip(&buses).take(index) {
                meet(node, other, bus);
            }
        }
        wait_until!(nodes.iter().all(is_ready));
        Self { nodes, buses }
    }

    /// Starts to move the slot of `key` to the next node.
    fn start_moving(&self, key: &str) -> Move<'_> {
        let slot: u16 = self.nodes[0].query(&format!("CLUSTER KEYSLOT {key}"));
        let index = RANGES.iter().position(|&(_, last)| slot <= last).unwrap();
        let (from, to) = (&self.nodes[index], &self.nodes[(index + 1) % 3]);
        to.order(&format!("CLUSTER SETSLOT {slot} IMPORTING {}", id(from)));
        from.order(&format!("CLUSTER SETSLOT {slot} MIGRATING {}", id(to)));
        Move { slot, from, to }
    }

    fn keys_on_each(&self, start: &str) -> [usize; 3] {
        let count = |node: &Server| node.keys().iter().filter(|key| key.starts_with(start)).count();
        self.nodes.each_ref().map(count)
    }
}

fn node(bus: &Port) -> Server {
    Server::with(&format!("cluster-enabled yes\ncluster-port {}", bus.number()))
}

fn meet(node: &Server, other: &Server, its_bus: &Port) {
    node.order(&format!("CLUSTER MEET 127.0.0.1 {} {}", other.port(), its_bus.number()));
}

fn is_ready(node: &Server) -> bool {
    node.query::<String>("CLUSTER INFO").contains("state:ok")
}

fn id(node: &Server) -> String {
    node.query("CLUSTER MYID")
}

struct Move<'a> {
    slot: u16,
    from: &'a Server,
    to: &'a Server,
}

impl Move<'_> {
    fn carry_keys(&self) {
        let list = format!("CLUSTER GETKEYSINSLOT {} 100000", self.slot);
        let keys = self.from.query::<Vec<String>>(&list).join(" ");
        self.from.order(&format!("MIGRATE 127.0.0.1 {}  0 60000 KEYS {keys}", self.to.port()));
    }

    fn finish(self) {
        for node in [self.to, self.from] {
            node.order(&format!("CLUSTER SETSLOT {} NODE {}", self.slot, id(self.to)));
        }
    }
}

#[tokio::test]
async fn keys_spread_unless_a_limit_is_overall_and_a_dead_shard_spares_the_others() {
    let (mut cluster, dead) = (Cluster::start().await, Server::stopped(""));
    for node in &cluster.nodes {
        node.order(&format!("{} +cluster|slots +asking", crate::access::ACL));
    }
    let login = |node: &Server| node.url().replace("//", "//limiter:sesame@");
    let store = connected(config(login(&dead)).or_node(login(&cluster.nodes[0]))).await;
    let keys = Vec::from_iter((0..300).map(|number| number.to_string()));
    let calls = || keys.iter().map(|k| key(k));

    let spread = limiter(&store, "2/h per key").on_fault(OnFault::Refuse);
    assert_eq!(passes_at_once(&spread, calls()).await, 300);
    let on_each = cluster.keys_on_each("tsw:v1:api:");
    assert!(on_each.iter().all(|&keys| keys > 70), "{on_each:?}");

    let rule = Rule::per_hour(200).and(Rule::per_hour(1).per_key());
    let stacked = SharedLimiter::new(&store, "stacked", rule).unwrap();
    assert_eq!((passes_at_once(&stacked, calls()).await, counts(&stacked).2), (200, 0));
    let mut together = cluster.keys_on_each("tsw:v1:{stacked}:");
    together.sort();
    assert_eq!(together, [0, 0, 201]);

    cluster.nodes[0].kill();
    wait_until!(!store.is_up());
    assert_eq!(passes_at_once(&spread, calls()).await, on_each[1] + on_each[2]);
    cluster.nodes[0].run();
    cluster.nodes[0].order(&format!("{} +cluster|slots +asking", crate::access::ACL));
    wait_until!(store.is_up());
    assert_eq!(passes_at_once(&spread, calls()).await, on_each[0]);
}

#[tokio::test]
async fn slots_move_under_load_and_no_use_is_lost() {
    let cluster = Cluster::start().await;
    let config = config(cluster.nodes[0].url());

    // A call with one key follows it at every step.
    let store = connected(config.clone()).await;
    let lone = SharedLimiter::new(&store, "lone", Rule::per_hour(8)).unwrap();
    assert_eq!(passes(&lone, ANYONE, 2).await, 2);
    let moving = cluster.start_moving("{lone}");
    assert_eq!(passes(&lone, ANYONE, 2).await, 2);
    moving.carry_keys();
    assert_eq!(passes(&lone, ANYONE, 2).await, 2);
    moving.finish();
    assert_eq!((passes(&lone, ANYONE, 4).await, counts(&lone)), (2, (8, 2, 0)));

    let load = Load::start(config, &format!("1000000/h and {PER_KEY}")).await;
    let before = used(&load.limiters[0], ANYONE).await[0];
    let moving = cluster.start_moving("{api}");
    load.goes_on().await;
    moving.carry_keys();
    load.goes_on().await;
    let (from, to) = (moving.from, moving.to);
    moving.finish();
    load.assert_shared_within_two_seconds().await;
    assert!(used(&load.limiters[0], ANYONE).await[0] > before);
    assert!(to.keys().contains(&"tsw:v1:{api}:all".to_owned()));

    // The stores learn the new owner, and stop going by the old one.
    wait_until!({
        let redirections = from.info("errorstat_MOVED");
        load.goes_on().await;
        from.info("errorstat_MOVED") == redirections
    });
    load.finish().await;
}

#[tokio::test]
async fn a_replica_takes_over_from_the_only_node_that_the_store_was_given() {
    let (mut cluster, bus) = (Cluster::start().await, Port::reserve());
    let heir = node(&bus);
    for (other, bus) in cluster.nodes.iter().zip(&cluster.buses) {
        meet(&heir, other, bus);
    }
    let follow = redis::cmd("CLUSTER").arg("REPLICATE").arg(id(&cluster.nodes[0])).clone();
    wait_until!(heir.send::<()>(&follow).is_ok());
    wait_until!(heir.info("master_link_status") == "up" && is_ready(&heir));

    let load = Load::start(config(cluster.nodes[0].url()), PER_KEY).await;
    cluster.nodes[0].kill();
    wait_until!(load.faults() > 0);
    heir.order("CLUSTER FAILOVER TAKEOVER");
    let names_heir = |node: &Server| {
        let lines: String = node.query("CLUSTER NODES");
        lines.lines().any(|line| line.starts_with(&id(&heir)) && line.ends_with("0-5460"))
    };
    wait_until!(cluster.nodes[1..].iter().all(names_heir) && is_ready(&heir));

    let (start, before) = (Instant::now(), heir.keys().len());
    wait_until!(heir.keys().len() > before + 5);
    assert!(start.elapsed() < ms(2_000));
    load.assert_shared_within_two_seconds().await;
    load.finish().await;
}

#[tokio::test]
async fn a_seed_that_has_left_the_cluster_does_not_replace_the_slot_map() {
    let (log, cluster, bus) = (Log::start(), Cluster::start().await, Port::reserve());
    let seed = node(&bus);
    meet(&seed, &cluster.nodes[0], &cluster.buses[0]);
    wait_until!(is_ready(&seed));
    let store = connected(config(seed.url()).deadline(ms(300))).await;
    let limiter = limiter(&store, "5/h");

    // What `redis-cli --cluster del-node` does. A node that has not yet heard of the seed fails.
    let forget = redis::cmd("CLUSTER").arg("FORGET").arg(id(&seed)).clone();
    cluster.nodes.iter().for_each(|node| drop(node.send::<()>(&forget)));
    seed.order("CLUSTER RESET HARD");
    cluster.nodes.iter().for_each(|node| node.signal("STOP"));
    assert!(is_admitted(&limiter, ANYONE).await);
    tokio::time::sleep(ms(3_000)).await;

    cluster.nodes.iter().for_each(|node| node.signal("CONT"));
    wait_until!(store.is_up());
    assert_eq!(used(&limiter, ANYONE).await, [1]);
    assert_eq!(log.count(&["WARN", "`CLUSTER SLOTS` is empty"]), 1, "{}", log.text());
}

#[tokio::test]
async fn slots_without_an_owner_are_reported_and_used_once_they_have_one() {
    let (log, bus) = (Log::start(), Port::reserve());
    let node = node(&bus);
    node.order("CONFIG SET cluster-require-full-coverage no");
    node.order("CLUSTER ADDSLOTSRANGE 0 8191");
    wait_until!(is_ready(&node));
    let store = config(node.url()).open().unwrap();
    let limiter = limiter(&store, "5/h per key");
    let keys = Vec::from_iter((0..100).map(|number| number.to_string()));
    assert_eq!(passes_at_once(&limiter, keys.iter().map(|k| key(k))).await, 100);
    let error_count = counts(&limiter).2;
    assert!((30..70).contains(&error_count) && !store.is_up(), "{error_count}");
    assert_eq!(log.count(&["WARN", "no owner", "slots=8192"]), 1, "{}", log.text());

    node.order("CLUSTER ADDSLOTSRANGE 8192 16383");
    wait_until!(store.is_up());
    assert_eq!(passes_at_once(&limiter, keys.iter().map(|k| key(k).cost(5))).await, 0);
    assert_eq!((counts(&limiter).2, node.keys().len()), (error_count, 100));
}
