//! The registry, the rules file, metrics and events, as an operator meets them.

mod all_or_none;
mod events;
mod file_errors;
mod file_fields;
mod file_following;
mod metrics;
mod preflights;
mod races;
mod reload_hooks;
mod reloads;
mod routers;
mod routes;
mod stacks;
mod support;
mod together;
mod waits;

#[allow(dead_code, reason = "written for another test binary")]
#[path = "../layer/support/mod.rs"]
mod layer_support;
#[allow(dead_code, reason = "written for another test binary")]
#[path = "../limiter/support.rs"]
mod limiter_support;
