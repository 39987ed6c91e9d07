//! What a limiter tells `tracing`. No event holds a key.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use crate::admission::Rejected;
use crate::rule::Rule;
use crate::stats::BreakerState;
use crate::time::{Nanos, SECOND};

/// A likely configuration error that the limiter can only notice from a call.
#[derive(Clone, Copy)]
pub(crate) enum Warning {
    KeyMissing,
    KeyUnused,
    MaxKeysReached,
    CallHandleUnused,
}

impl Warning {
    fn message(self) -> &'static str {
        match self {
            Self::KeyMissing => {
                "a call with no key met a per-key limit, and all such calls share one quota. Give the \
                 layer a key with `key_by`, or the call one with `Call::key`. To key by address under \
                 axum, serve a TCP listener with `into_make_service_with_connect_info::<SocketAddr>()`. \
                 Behind a proxy on a Unix socket, set `trusted_proxies = [\"unix\"]`, or pass \
                 `\"unix\".parse()?` to `ClientAddress::behind`. A `backpressure` layer has no keys"
            }
            Self::KeyUnused => {
                "a call has a key, but the rule has no per-key limit, so the key is ignored. \
                 Add `.per_key()` to the limit that each key should have to itself"
            }
            Self::MaxKeysReached => {
                "the number of live keys has reached `max_keys`, so new keys share windows and can \
                 be rejected early. Raise it with `Rule::max_keys`, or in a rule's text as in \
                 `60/min per key; 5,000,000 keys`"
            }
            Self::CallHandleUnused => {
                "an upgraded connection does not count toward the in-flight cap, because its \
                 `CallHandle` was dropped. Take the handle from the request's extensions, and move it \
                 into the task that serves the connection"
            }
        }
    }
}

#[derive(Default)]
pub(crate) struct Log {
    /// The first name that the limiter was given.
    name: OnceLock<Box<str>>,
    warned: [AtomicBool; 4],
    next_rejection: AtomicU64,
    next_dry_run: AtomicU64,
}

/// True for one caller in each second.
#[inline]
fn claim_second(next: &AtomicU64, now: Nanos) -> bool {
    let due = next.load(Relaxed);
    now >= due && next.compare_exchange(due, now + SECOND, Relaxed, Relaxed).is_ok()
}

impl Log {
    #[cfg(any(feature = "registry", feature = "redis"))]
    pub(crate) fn set_name(&self, name: &str) {
        self.name.get_or_init(|| name.into());
    }

    fn name(&self) -> Option<&str> {
        self.name.get().map(Box::as_ref)
    }

    #[inline]
    pub(crate) fn warn_once(&self, warning: Warning) {
        let warned = &self.warned[warning as usize];
        if !warned.load(Relaxed) && !warned.swap(true, Relaxed) {
            std::hint::cold_path();
            tracing::warn!(rule = self.name(), "{}", warning.message());
        }
    }

    #[inline]
    pub(crate) fn log_rejection(&self, now: Nanos, rejected: &Rejected) {
        if claim_second(&self.next_rejection, now) {
            std::hint::cold_path();
            let rule = self.name();
            tracing::info!(rule, "refused a call (logged once a second at most): {rejected}");
        }
    }

    pub(crate) fn log_dry_run(&self, now: Nanos) {
        if claim_second(&self.next_dry_run, now) {
            let rule = self.name();
            tracing::info!(
                rule,
                "a dry run would have refused a call (logged once a second at most)"
            );
        }
    }

    pub(super) fn log_rule_change(&self, from: &Rule, to: &Rule) {
        if from != to {
            tracing::info!(rule = self.name(), %from, %to, "the rule changed");
        }
    }

    pub(super) fn log_breaker_state(&self, previous: BreakerState, state: BreakerState) {
        let rule = self.name();
        match state {
            _ if state == previous => {}
            BreakerState::Open => tracing::warn!(rule, "the circuit breaker opened"),
            BreakerState::HalfOpen => {
                tracing::info!(rule, "the circuit breaker let a probe through")
            }
            BreakerState::Closed => tracing::info!(rule, "the circuit breaker closed"),
        }
    }
}
