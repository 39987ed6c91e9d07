//! A reload changes a shared rule together with its key source.

use tower_sliding_window::{ManualClock, RedisStore, Registry, RulesLoader, SlidingWindowLayer};

use crate::support::server::Server;
use crate::support::*;

/// Starts three requests with distinct keys under `old`, and polls them under `new`.
async fn send_across_reload(store: &RedisStore, old: &str, new: &str) -> Vec<u16> {
    let registry = Registry::with_clock(ManualClock::new());
    let apply = |rule| {
        let rules = toml::from_str(&format!("rule = [{{ name='a', {rule} }}]")).unwrap();
        RulesLoader::new(&registry).store(store).apply(&rules).unwrap();
    };
    let inner = tower::service_fn(async |_| {
        Ok::<_, std::convert::Infallible>(http::Response::new(String::new()))
    });
    let mut service = tower::Layer::layer(&SlidingWindowLayer::from(registry.clone()), inner);
    apply(old);
    let mut start = |key| tower::Service::call(&mut service, request(&format!("/\nx-key: {key}")));
    let responses = ["ann", "bob", "cy"].map(&mut start);
    apply(new);
    let mut statuses = Vec::new();
    for response in responses {
        statuses.push(response.await.unwrap().status().as_u16());
    }
    statuses.push(start("ann").await.unwrap().status().as_u16());
    statuses
}

const OLD_RULES: [&str; 2] = ["shared=true, limit='unlimited'", "shared=true, limit='99/min'"];
const NEW_RULES: [&str; 2] =
    ["shared=true, limit='1/min', key='header:x-key'", "limit='1/min', key='header:x-key'"];

#[tokio::test]
async fn requests_in_progress_are_decided_by_the_old_rule_in_the_store() {
    let server = Server::start();
    let store = store(&server).await;
    for (old, new) in OLD_RULES.into_iter().flat_map(|old| NEW_RULES.map(|new| (old, new))) {
        assert_eq!(send_across_reload(&store, old, new).await[..3], [200; 3], "{old} to {new}");
    }
}

#[tokio::test]
async fn requests_in_progress_get_their_new_keys_while_the_store_is_down() {
    let server = Server::start();
    let store = store(&server).await;
    drop(server);
    wait_until!(!store.is_up());
    for (old, new) in OLD_RULES.into_iter().flat_map(|old| NEW_RULES.map(|new| (old, new))) {
        let statuses = send_across_reload(&store, old, new).await;
        // An unlimited rule admits a request at once, so the new rule never sees it.
        let repeat_status = if old.contains("unlimited") { 200 } else { 429 };
        assert_eq!(statuses, [200, 200, 200, repeat_status], "{old} to {new}");
    }
}
