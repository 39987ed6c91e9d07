//! Shared rules in a registry and a rules file, beside local ones.

use std::pin::pin;

use futures_util::{FutureExt, future::join_all};
use http::Request;
use prometheus_client::encoding::prometheus_text;
use serde_json::{Value, json};
use tower::ServiceExt;
use tower_sliding_window::{
    Call, Dashboard, ManualClock, Metrics, RedisStore, Registry, Route, RulesError, RulesLoader,
    SharedLimiter, SlidingWindowLayer,
};

use crate::support::server::Server;
use crate::support::*;

/// One process, whose own clock stands still.
struct Node {
    clock: ManualClock,
    registry: Registry,
    store: RedisStore,
    app: App,
}

/// Each rule is the inside of an inline table.
fn apply(loader: RulesLoader, rules: &[&str]) -> Result<(), RulesError> {
    let tables: String = rules.iter().map(|rule| format!("{{ {rule} }},")).collect();
    let file = format!("quota_headers = 'ietf-draft-10'\nrule = [{tables}]");
    loader.apply(&toml::from_str(&file).unwrap())
}

impl Node {
    async fn new(server: &Server, rules: &[&str]) -> Self {
        let clock = ManualClock::new();
        let registry = Registry::with_clock(clock.clone());
        let app = App::new(SlidingWindowLayer::from(registry.clone()));
        let node = Self { clock, registry, store: store(server).await, app };
        node.apply(rules).unwrap();
        node
    }

    fn apply(&self, rules: &[&str]) -> Result<(), RulesError> {
        apply(RulesLoader::new(&self.registry).store(&self.store), rules)
    }

    fn shared(&self, name: &str) -> SharedLimiter {
        self.registry.get(name).unwrap().shared().unwrap().clone()
    }

    /// Of the rule's first limit: in the store if it is shared.
    async fn used(&self, name: &str) -> u64 {
        let entry = self.registry.get(name).unwrap();
        match entry.shared() {
            Some(shared) => used(shared, ANYONE).await[0],
            None => entry.limiter().quotas(Call::new())[0].used,
        }
    }

    /// Passes and blocks of each rule, all of whose calls must have ended.
    fn counts<const N: usize>(&self) -> [(u64, u64); N] {
        let entries = self.registry.entries();
        std::array::from_fn(|index| {
            let stats = entries[index].limiter().stats();
            let total = stats.total();
            assert_eq!(total.pass, total.success + total.exception + total.cancelled);
            assert_eq!((stats.in_flight(), stats.waiting()), (0, 0));
            (total.pass, total.block)
        })
    }
}

const SHARED: &str = "name='shared', limit='3/h', shared=true";

#[tokio::test]
async fn a_files_rule_is_shared_by_name_with_other_files_and_with_code() {
    let server = Server::start();
    let rule = "name='api', limit='5/h', key='header:x-key', cost=2, shared=true";
    let (a, b) = (Node::new(&server, &[rule]).await, Node::new(&server, &[]).await);
    let in_code = SlidingWindowLayer::from(limiter(&b.store, "5/h per key"));
    let by_key = tower_sliding_window::key::Header::new("x-key");
    b.registry.insert("api", Route::default(), in_code.key_by::<Request<()>>(by_key));
    assert_eq!(a.app.statuses("/\nx-key: ann").await, [200, 200, 429]);
    assert_eq!(b.app.statuses("/\nx-key: ann").await, [200, 429]);
    assert_eq!(a.app.statuses("/").await, [200, 200, 429]);
    assert_eq!(a.shared("api").stats().total().keyless, 3);
}

#[tokio::test]
async fn a_local_refusal_costs_the_store_nothing() {
    let server = Server::start();
    let node = Node::new(&server, &[SHARED, "name='local', route='/a', limit='1/h'"]).await;
    assert_eq!(node.app.statuses("/a").await, [200, 429, 429]);
    assert_eq!((node.used("shared").await, node.counts()), (1, [(1, 0), (1, 2)]));
}

#[tokio::test]
async fn a_shared_refusal_costs_the_local_rules_nothing() {
    let server = Server::start();
    let local = "name='local', limit='30/h and 30 in flight'";
    let node = Node::new(&server, &[SHARED, local, "name='seen', limit='unlimited'"]).await;
    let statuses = join_all([(); 20].map(|()| node.app.status("/"))).await;
    assert_eq!(statuses.iter().filter(|&&status| status == 200).count(), 3);
    assert_eq!(node.app.status("/").await, 429);
    assert_eq!((node.used("local").await, node.counts()), (3, [(3, 18), (3, 0), (3, 0)]));
}

#[tokio::test]
async fn a_call_with_no_key_counts_as_keyless_once_in_each_rule() {
    let server = Server::start();
    let keyed = "limit='9/h', key='header:x-key'";
    let rules = [format!("name='a', {keyed}, shared=true"), format!("name='b', {keyed}")];
    let node = Node::new(&server, &[&rules[0], &rules[1]]).await;
    assert_eq!(node.app.status("/").await, 200);
    for entry in node.registry.entries() {
        assert_eq!(entry.limiter().stats().total().keyless, 1, "{entry:?}");
    }
}

#[tokio::test]
async fn one_shared_rule_gives_back_what_another_refused() {
    let server = Server::start();
    let rules = [SHARED, "name='tight', route='/a', limit='1/h', shared=true"];
    let (a, b) = (Node::new(&server, &rules).await, Node::new(&server, &rules).await);
    assert_eq!((a.app.status("/a").await, a.app.status("/").await), (200, 200));
    let refused = b.app.call(request("/a")).await;
    assert_eq!(refused.status(), 429);
    let mut states = refused.headers().get_all("ratelimit").iter();
    assert!(states.any(|state| state.as_bytes().starts_with(br#""3/h";r=1;"#)));

    assert_eq!((b.used("shared").await, b.counts()), (2, [(0, 0), (0, 1)]));
    assert_eq!(b.app.statuses("/").await, [200, 429]);
}

#[tokio::test]
async fn a_waiter_asks_the_store_only_when_its_turn_comes() {
    let server = Server::start();
    let node =
        Node::new(&server, &[SHARED, "name='slow', route='/a', limit='1/s', wait='5s'"]).await;
    assert_eq!(node.app.status("/a").await, 200);
    let [mut second, mut third] = [(); 2].map(|()| node.app.status("/a").boxed_local());
    assert_eq!([&mut second, &mut third].map(FutureExt::now_or_never), [None; 2]);
    assert_eq!(node.used("shared").await, 1);

    node.clock.advance(ms(1_000));
    assert_eq!((second.await, node.app.status("/").await), (200, 200));
    node.clock.advance(ms(1_000));
    assert_eq!((third.await, node.used("slow").await), (429, 0));
    assert_eq!(node.counts(), [(3, 1), (2, 0)]);
}

#[tokio::test]
async fn a_request_dropped_while_the_store_decides_frees_its_local_holds() {
    let server = Server::start();
    let node = Node::new(&server, &[SHARED, "name='local', limit='1/h and 1 in flight'"]).await;
    server.signal("STOP");
    {
        let mut first = pin!(node.app.status("/"));
        assert_eq!((first.as_mut().now_or_never(), node.used("local").await), (None, 1));
    }
    server.signal("CONT");
    assert_eq!((node.app.status("/").await, node.counts()), (200, [(1, 0); 2]));
}

#[tokio::test]
async fn each_rule_falls_back_in_its_own_way_and_still_all_or_none() {
    let mut server = Server::start();
    let rule =
        |way| format!("name='{way}', route='/{way}/*', limit='3/h', shared=true, on_fault='{way}'");
    let rules = ["local", "1/2", "refuse", "allow"].map(rule);
    let mut rules = Vec::from_iter(rules.iter().map(String::as_str));
    rules.push("name='all', limit='99/h'");
    let node = Node::new(&server, &rules).await;
    server.kill();
    assert_eq!(node.app.statuses("/local/a").await, [200, 200, 200, 429]);
    assert_eq!(node.app.statuses("/1/2/a").await, [200, 200, 429, 429]);
    assert_eq!(node.app.statuses("/refuse/a").await, [503; 4]);
    assert_eq!(node.app.statuses("/allow/a").await, [200; 4]);
    assert_eq!(node.counts(), [(3, 1), (2, 2), (0, 4), (4, 0), (9, 0)]);
    assert_eq!(node.used("all").await, 9);
}

#[tokio::test]
async fn what_a_file_cannot_share_is_an_error_and_changes_nothing() {
    let server = Server::start();
    let node = Node::new(&server, &[SHARED]).await;
    for (fields, cause) in [
        ("limit='5/s', on_fault='allow'", "add `shared = true`"),
        ("limit='5/s', shared=true, wait='1s'", "cannot wait"),
        ("limit='5/s', shared=true, priority='header:x-vip'", "cannot wait"),
        ("limit='5 in flight', shared=true", "cannot be shared"),
    ] {
        let error = node.apply(&[&format!("name='new', {fields}")]).unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    }
    let error = apply(RulesLoader::new(&node.registry), &[SHARED]).unwrap_err().to_string();
    assert!(error.contains("no store"), "{error}");
    assert_eq!(node.app.statuses("/").await, [200, 200, 200, 429]);

    for way in ["1/0", "2/3", "open"] {
        let file = format!("rule = [{{ {SHARED}, on_fault='{way}' }}]");
        let error = toml::from_str::<tower_sliding_window::Rules>(&file).unwrap_err();
        assert!(error.message().contains("refuse"), "{error}");
    }
}

#[tokio::test]
async fn a_reload_turns_sharing_on_and_off_and_keeps_the_statistics() {
    let server = Server::start();
    let node = Node::new(&server, &["name='api', limit='4/h'"]).await;
    assert_eq!((node.app.status("/").await, server.keys().len()), (200, 0));

    node.apply(&["name='api', limit='2/h', shared=true, on_fault='1/2'"]).unwrap();
    assert_eq!(node.app.statuses("/").await, [200, 200, 429]);
    node.apply(&["name='api', limit='3/h', shared=true, on_fault='1/2'"]).unwrap();
    assert_eq!(node.app.statuses("/").await, [200, 429]);

    node.apply(&["name='api', limit='5/h'"]).unwrap();
    assert_eq!((node.app.statuses("/").await, node.counts()), ([200, 429], [(5, 3)]));
}

#[tokio::test]
async fn metrics_and_the_dashboard_show_the_stores_state_and_faults() {
    let mut server = Server::start();
    let shared = "name='shared', limit='10/h', shared=true, on_fault='1/2'";
    let node = Node::new(&server, &[shared, "name='local', limit='9/h'"]).await;
    let mut metrics = prometheus_client::registry::Registry::default();
    metrics.register_collector(Box::new(Metrics::new(&node.registry)));

    for (state, is_up, faults) in [("up", 1, 0), ("down", 0, 2)] {
        assert_eq!(node.app.statuses("/").await, [200; 2]);
        let mut page = String::new();
        prometheus_text::encode(&mut page, &metrics).unwrap();
        let of_stores = page.lines().filter_map(|line| line.strip_prefix("sliding_window_store_"));
        let expected = [("faults_total", faults), ("up", is_up)];
        let expected = expected.map(|(name, value)| format!(r#"{name}{{rule="shared"}} {value}"#));
        assert_eq!(Vec::from_iter(of_stores), expected);

        let report = Dashboard::new(&node.registry).oneshot(request("/?json")).await.unwrap();
        let rules = serde_json::from_str::<Value>(report.body()).unwrap()["rules"].take();
        assert_eq!(rules[0]["store"], json!({ "state": state, "faults": faults }));
        assert!(rules[1]["store"].is_null());
        assert!(rules[0].to_string().contains("10/h") && !rules[0].to_string().contains("5/h"));

        server.kill();
        wait_until!(!node.store.is_up());
    }
}
