use std::sync::atomic::{AtomicU8, AtomicU64, Ordering::Relaxed};

/// Where a circuit [breaker](crate::Breaker) stands.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum BreakerState {
    /// Calls go through.
    #[default]
    Closed,
    /// Calls are refused. The first one after `open_for` is a probe.
    Open,
    /// A probe has gone through, and other calls are refused until it ends.
    HalfOpen,
}

/// What a limiter keeps up to date for the statistics to read.
#[derive(Default)]
pub(crate) struct Gauges {
    pub(crate) keys_held: Gauge,
    pub(crate) waiting: Gauge,
    breaker: AtomicU8,
}

const STATES: [Option<BreakerState>; 4] =
    [None, Some(BreakerState::Closed), Some(BreakerState::Open), Some(BreakerState::HalfOpen)];

impl Gauges {
    pub(crate) fn breaker(&self) -> Option<BreakerState> {
        STATES[usize::from(self.breaker.load(Relaxed))]
    }

    /// Returns the state before. Callers take turns.
    pub(crate) fn set_breaker(&self, state: Option<BreakerState>) -> Option<BreakerState> {
        let before = self.breaker();
        if before != state {
            self.breaker.store(state.map_or(0, |state| state as u8 + 1), Relaxed);
        }
        before
    }
}

/// A bounded count, on a cache line of its own.
#[derive(Default)]
#[repr(align(64))]
pub(crate) struct Gauge(AtomicU64);

impl Gauge {
    pub(crate) fn get(&self) -> u64 {
        self.0.load(Relaxed)
    }

    /// Adds one, unless that would take it over `max`.
    pub(crate) fn add_if_under(&self, max: u64) -> bool {
        self.0.try_update(Relaxed, Relaxed, |count| (count < max).then(|| count + 1)).is_ok()
    }

    pub(crate) fn subtract(&self, count: u64) {
        if count > 0 {
            self.0.fetch_sub(count, Relaxed);
        }
    }
}
