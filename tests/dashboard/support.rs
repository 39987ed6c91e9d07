//! A registry on a manual clock, and ways to read its dashboard.

use std::net::SocketAddr;
use std::time::Duration;

use http::Request;
use serde_json::Value;
use tower::ServiceExt;
use tower_sliding_window::key::ClientAddress;
use tower_sliding_window::{
    Dashboard, Limiter, ManualClock, Outcome, Registry, RulesLoader, SlidingWindowLayer,
};

pub(crate) struct Fixture {
    pub(crate) clock: ManualClock,
    pub(crate) registry: Registry,
}

impl Fixture {
    pub(crate) fn new() -> Self {
        let clock = ManualClock::new();
        Self { registry: Registry::with_clock(clock.clone()), clock }
    }

    pub(crate) fn add(&self, name: &str, route: &str, rule: &str) -> Limiter {
        let limiter = Limiter::with_clock(rule.parse().unwrap(), self.clock.clone());
        let layer = SlidingWindowLayer::from(limiter.clone());
        self.registry.insert(name, route.parse().unwrap(), layer);
        limiter
    }

    /// Starts `calls` at once, and ends those that are admitted `millis` later.
    pub(crate) fn send(&self, limiter: &Limiter, calls: usize, millis: u64, outcome: Outcome) {
        let permits: Vec<_> = (0..calls).filter_map(|_| limiter.try_acquire().ok()).collect();
        self.clock.advance(Duration::from_millis(millis));
        permits.into_iter().for_each(|permit| permit.finish(outcome));
    }

    /// Follows a good rules file, breaks it, and returns the fault.
    pub(crate) async fn break_rules_file(&self) -> (String, tempfile::NamedTempFile) {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, "[[rule]]\nname = 'kept'\nlimit = '5/s'").unwrap();
        RulesLoader::new(&self.registry).watch(&file).unwrap();
        std::fs::write(&file, "[[rule]]\nname = 'kept'\nlimit = '<b>lots'").unwrap();
        for _ in 0..200 {
            match self.registry.fault() {
                Some(fault) => return (fault, file),
                None => tokio::time::sleep(Duration::from_millis(50)).await,
            }
        }
        panic!("the broken file was not noticed in 10 s");
    }

    /// Loads a rule with `key = "ip"` below `settings`, and sends it a request from a private proxy.
    pub(crate) async fn send_through_proxy(&self, settings: &str) {
        let text = format!("{settings}\nrule = [{{ name = 'ip', limit = '5/s', key = 'ip' }}]");
        let loader = RulesLoader::new(&self.registry).peer(ClientAddress::socket_addr());
        loader.apply(&toml::from_str(&text).unwrap()).unwrap();
        let request = Request::get("/")
            .header("x-forwarded-for", "203.0.113.7")
            .extension(SocketAddr::from(([10, 0, 0, 1], 4000)));
        let app = axum::Router::new().layer(SlidingWindowLayer::from(self.registry.clone()));
        app.oneshot(request.body(String::new()).unwrap()).await.unwrap();
    }

    pub(crate) fn dashboard(&self) -> Dashboard {
        Dashboard::new(&self.registry)
    }

    pub(crate) async fn report(&self) -> Value {
        let request = Request::get("/?json").body(()).unwrap();
        serde_json::from_str(self.dashboard().oneshot(request).await.unwrap().body()).unwrap()
    }

    pub(crate) async fn first_rule(&self) -> Value {
        self.report().await["rules"][0].take()
    }
}
