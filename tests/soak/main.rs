//! Long use: nothing is miscounted, no window is over, and nothing leaks.
//!
//! Local and Redis traffic each run for a few seconds, or for `SOAK_SECONDS`, which `scripts/soak` sets.

mod clients;
mod heap;
mod ledger;
mod limiters;
#[allow(dead_code, reason = "the tests of Redis use the rest")]
#[path = "../redis/support/peak.rs"]
mod peak;
#[cfg(feature = "redis")]
#[allow(dead_code, reason = "the tests of Redis use the rest")]
#[path = "../redis/support/server.rs"]
mod redis_server;
mod round;
mod servers;
#[cfg(feature = "redis")]
mod shared;
#[allow(dead_code, reason = "the layer's tests use the rest")]
#[path = "../layer/support/mod.rs"]
mod support;
mod threads;
mod traffic;
