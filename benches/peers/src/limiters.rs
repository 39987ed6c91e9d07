//! Each limiter, set to a limit per second.

use std::num::NonZeroU32;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::sync::{Arc, Once};
use std::time::Duration;

use governor::middleware::NoOpMiddleware;
use rate_net::tower::{RateLimitLayer, RequestInfo};
use sentinel_core::{EntryBuilder, flow};
use tower::Layer;
use tower_governor::GovernorLayer;
use tower_governor::governor::GovernorConfigBuilder;
use tower_governor::key_extractor::{GlobalKeyExtractor, KeyExtractor};
use tower_sliding_window::{Rule, SlidingWindowLayer};

use crate::service::{Hello, HttpService};

/// A limit that no contender reaches.
pub const PLENTY: u32 = 1_000_000_000;

pub fn ours(limit: u32, inner: Hello) -> impl HttpService + Clone {
    SlidingWindowLayer::new(Rule::per_second(limit.into())).layer(inner)
}

pub fn governor_quota(limit: u32) -> governor::Quota {
    governor::Quota::per_second(NonZeroU32::new(limit).unwrap())
}

pub fn tower_governor_by<K: KeyExtractor, Body>(
    key: K,
    quota: governor::Quota,
) -> GovernorLayer<K, NoOpMiddleware, Body> {
    let mut config = GovernorConfigBuilder::default().key_extractor(key);
    config.period(quota.replenish_interval()).burst_size(quota.burst_size().get());
    GovernorLayer::new(config.finish().unwrap())
}

pub fn tower_governor(limit: u32, inner: Hello) -> impl HttpService + Clone {
    tower_governor_by(GlobalKeyExtractor, governor_quota(limit)).layer(inner)
}

pub fn rate_net(limit: u32, inner: Hello) -> impl HttpService + Clone {
    let one_key = |_: &RequestInfo<'_>| Some(rate_net::Key::from(0_u64));
    RateLimitLayer::new(rate_net::RateLimiter::per_second(limit), one_key).layer(inner)
}

/// Needs a tokio runtime in scope, and cannot be cloned or shared.
pub fn tower(limit: u32, inner: Hello) -> impl HttpService {
    tower::limit::RateLimitLayer::new(limit.into(), Duration::from_secs(1)).layer(inner)
}

/// One entry and exit. It has no layer of its own, so no service is called.
pub fn sentinel(limit: u32) -> impl Fn() -> bool + Clone + Send {
    static INIT: Once = Once::new();
    static RESOURCES: AtomicU32 = AtomicU32::new(0);
    INIT.call_once(|| {
        // Its ticker thread would take time from the other contenders, so it reads the real clock.
        let mut config = sentinel_core::config::ConfigEntity::new();
        config.config.use_cache_time = false;
        sentinel_core::config::reset_global_config(config);
    });

    let resource = format!("r{}", RESOURCES.fetch_add(1, Relaxed));
    let rule = flow::Rule { resource: resource.clone(), threshold: limit.into(), ..<_>::default() };
    flow::load_rules(vec![Arc::new(rule)]);
    move || EntryBuilder::new(resource.clone()).build().map(|entry| entry.exit()).is_ok()
}
