//! One limit across many processes, stored in Redis or Valkey.
//!
//! A [`SharedLimiter`] compiles its rule into one `SharedTier` for each tier. A call's
//! `StoreReservation` is answered from that tier's rejection cache or leases, or else queues a
//! `ScriptRequest`. On the store's thread, the `dispatcher` packs requests into batches for
//! `window.lua` and hands them to the `client`. Usage that cannot be sent waits in the `OutageBuffer`.

mod active_rule;
mod batch;
mod cache;
mod call;
mod client;
mod codec;
mod config;
mod dispatcher;
mod error;
mod key_names;
mod layer;
mod leases;
mod limiter;
mod outage_buffer;
mod request;
mod reservation;
mod response_dispatch;
#[cfg(all(test, not(feature = "_loom")))]
mod script_tests;
mod store;
mod tier;

pub use crate::rule::OnFault;
#[cfg(feature = "rules-file")]
pub(crate) use active_rule::check_shareable;
pub use call::SharedCall;
pub use config::RedisConfig;
pub use error::SharedError;
pub use layer::SharedLayer;
pub use limiter::SharedLimiter;
pub use store::RedisStore;
