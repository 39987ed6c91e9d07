//! An exact sliding-window rate limiter with statistics, as [Tower](https://docs.rs/tower)
//! middleware for axum, tonic, hyper and any other service.
//!
//! ```
//! use axum::{Router, routing::get};
//! use tower_sliding_window::{Rule, SlidingWindowLayer};
//!
//! let layer = SlidingWindowLayer::new(Rule::per_second(100));
//! let stats = layer.stats();
//! let app: Router = Router::new().route("/", get(|| async { "hello" })).layer(layer);
//!
//! println!("{}", stats.last_second());
//! ```
//!
//! - A [`Rule`] says what is allowed.
//! - A [`SlidingWindowLayer`] enforces it around a service, and a [`Limiter`] anywhere else.
//! - [`Stats`] reads what happened.
//! - A [`ManualClock`] lets tests step time.
//! - [`LeapArray`] is the window itself, for your own counters.
//!
//! # Features
//!
//! | Feature | Default | Gives |
//! |---|---|---|
//! | `tsc` | yes | a faster [system clock](Clock::system) |
//! | `axum` | no | [keys](key) from axum's peer address and route |
//! | `tonic` | no | keys from tonic's peer address, and `add_service` for a limited service |
//! | `registry` | no | `Registry`: named rules that one layer applies by route |
//! | `rules-file` | no | `RulesLoader`: those rules from a TOML file that reloads |
//! | `metrics` | no | `Metrics`: a registry's statistics for prometheus-client |
//! | `dashboard` | no | `Dashboard`: a live page of them |
//! | `redis` | no | `SharedLimiter`: one limit across many processes |
//!
//! The layer itself needs no feature in any stack. The manual is in the repository's `docs/`.

#![forbid(unsafe_code)]

mod admission;
mod clock;
mod coordinator;
#[cfg(feature = "dashboard")]
mod dashboard;
mod http;
mod layer;
mod leap_array;
mod limiter;
#[cfg(feature = "metrics")]
mod metrics;
mod outcome;
#[cfg(feature = "registry")]
mod registry;
mod rule;
#[cfg(feature = "rules-file")]
mod rules_file;
#[cfg(feature = "redis")]
mod shared;
mod stats;
mod sync;
mod time;

pub use admission::{Call, CallHandle, Permit, Quota, Reason, Rejected};
pub use clock::{Clock, ManualClock};
#[cfg(feature = "dashboard")]
pub use dashboard::Dashboard;
pub use layer::{
    Backpressure, BackpressureLayer, Hooks, NoHooks, PlainRequest, QuotaHeaders, SlidingWindow,
    SlidingWindowLayer, WaitingLayer, WaitingLimiter,
};
pub use leap_array::{LeapArray, Window, WindowKind};
pub use limiter::Limiter;
#[cfg(feature = "metrics")]
pub use metrics::Metrics;
pub use outcome::Outcome;
#[cfg(feature = "registry")]
pub use registry::{Entry, ParseRouteError, Policy, Registry, RegistryLayer, Route};
pub use rule::{Breaker, Limit, ParseRuleError, Rule};
#[cfg(feature = "rules-file")]
pub use rules_file::{Rules, RulesError, RulesLoader};
#[cfg(feature = "redis")]
pub use shared::{
    OnFault, RedisConfig, RedisStore, SharedCall, SharedError, SharedLayer, SharedLimiter,
};
pub use stats::{BreakerState, Latency, Snapshot, Stats};

pub use crate::http::{ResponseBody, key};

/// The response futures of the layer's services.
pub mod future {
    pub use crate::layer::{DeferredFuture, ResponseFuture};
}

/// The ways to refuse and to judge a call. The layer's methods choose among them, so you name one
/// only to write down a configured layer's type.
pub mod protocol {
    pub use crate::http::{Http, HttpClient};
    pub use crate::layer::{AsError, Auto, Classified, Fallback, Protocol};
}

/// Compiles and runs the manual's snippets.
#[cfg(all(doctest, feature = "rules-file", feature = "metrics", feature = "dashboard"))]
mod manual {
    macro_rules! pages {
        ($($name:ident: $path:literal,)*) => { $(#[doc = include_str!($path)] mod $name {})* };
    }
    pages! {
        readme: "../README.md",
        dashboard: "../docs/dashboard.md",
        metrics: "../docs/metrics.md",
        migrating: "../docs/migrating.md",
        recipes: "../docs/recipes.md",
        rules_file: "../docs/rules-file.md",
        shaping: "../docs/shaping.md",
        statistics: "../docs/statistics.md",
    }
    #[cfg(feature = "redis")]
    pages! { redis: "../docs/redis.md", }
}
