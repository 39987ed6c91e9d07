//! A limiter on a manual clock, and its counters in a form that compares as a whole.

use std::time::{Duration, Instant};

use tower_sliding_window::{Limiter, ManualClock, Rule, SlidingWindowLayer, Stats};

#[derive(Clone)]
pub(crate) struct Probe {
    pub(crate) clock: ManualClock,
    pub(crate) stats: Stats,
    limiter: Limiter,
}

impl Probe {
    pub(crate) fn new(rule: Rule) -> Self {
        let clock = ManualClock::new();
        let limiter = Limiter::with_clock(rule, clock.clone());
        Self { clock, stats: limiter.stats(), limiter }
    }

    #[track_caller]
    pub(crate) fn parse(rule: &str) -> Self {
        Self::new(rule.parse().unwrap())
    }

    pub(crate) fn per_second(limit: u64) -> Self {
        Self::new(Rule::per_second(limit))
    }

    pub(crate) fn unlimited() -> Self {
        Self::new(Rule::unlimited())
    }

    /// A limiter with no quota for the next `wait`. Its statistics start with one success.
    pub(crate) fn spent_for(wait: Duration) -> Self {
        let probe = Self::new(Rule::new(1, wait));
        probe.limiter.try_acquire().unwrap().finish(tower_sliding_window::Outcome::Success);
        probe
    }

    pub(crate) fn layer(&self) -> SlidingWindowLayer {
        self.limiter.clone().into()
    }

    pub(crate) fn counts(&self) -> Counts {
        let total = self.stats.total();
        Counts {
            pass: total.pass,
            block: total.block,
            success: total.success,
            exception: total.exception,
            cancelled: total.cancelled,
            in_flight: self.stats.in_flight(),
        }
    }

    /// Waits for another task, such as a server's, to bring the counters to `expected`.
    pub(crate) async fn reaches(&self, expected: Counts) {
        // Only a failing test gets near this.
        let deadline = Instant::now() + Duration::from_secs(10);
        while self.counts() != expected && Instant::now() < deadline {
            tokio::task::yield_now().await;
        }
        assert_eq!(self.counts(), expected);
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Counts {
    pub(crate) pass: u64,
    pub(crate) block: u64,
    pub(crate) success: u64,
    pub(crate) exception: u64,
    pub(crate) cancelled: u64,
    pub(crate) in_flight: u64,
}

pub(crate) const NOTHING: Counts =
    Counts { pass: 0, block: 0, success: 0, exception: 0, cancelled: 0, in_flight: 0 };

// The counters after a single call.
pub(crate) const UNDECIDED: Counts = Counts { pass: 1, in_flight: 1, ..NOTHING };
pub(crate) const SUCCEEDED: Counts = Counts { pass: 1, success: 1, ..NOTHING };
pub(crate) const FAILED: Counts = Counts { pass: 1, exception: 1, ..NOTHING };
pub(crate) const CANCELLED: Counts = Counts { pass: 1, cancelled: 1, ..NOTHING };
pub(crate) const REFUSED: Counts = Counts { block: 1, ..NOTHING };

/// The counters after two calls against a limit of one.
pub(crate) const SERVED_THEN_REFUSED: Counts = Counts { block: 1, ..SUCCEEDED };
