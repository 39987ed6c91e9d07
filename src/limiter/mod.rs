//! The local backend: one rule's usage, queues and breakers in this process.
//!
//! It decides calls and leaves recording them to the coordinator.

mod active_calls;
mod admit;
mod breaker;
mod compiled_rule;
mod evaluation;
mod generation;
mod global;
mod handle;
mod keys;
mod log;
#[cfg(all(test, feature = "_loom"))]
mod loom_models;
mod migration;
mod queue;
mod reservation;
mod scope;
mod scope_id;
mod state;
mod thread_cache;
mod transaction;

#[cfg(any(feature = "registry", feature = "redis"))]
pub(crate) use admit::admit_at_once;
pub(crate) use admit::{admit, admit_from_lease};
pub use handle::Limiter;
pub(crate) use log::Warning;
pub(crate) use reservation::LocalReservation;
#[cfg(any(feature = "registry", feature = "redis"))]
pub(crate) use transaction::Transaction;
