//! Back-pressure, waiting, priority, pacing, warm-up and the circuit breaker.

mod backpressure;
mod breaker;
mod breaker_streams;
mod breaker_timeouts;
mod deadlines;
mod extremes;
mod loopback;
mod mixed;
mod pacing;
mod priority;
mod rig;
mod rule_text;
mod runtimes;
mod waiting;
mod waiting_keys;
mod warm_up;

#[allow(dead_code, reason = "the layer's tests use the rest")]
#[path = "../layer/support/mod.rs"]
mod stacks;
#[allow(dead_code, reason = "the limiter's tests use the rest")]
#[path = "../limiter/support.rs"]
mod support;
