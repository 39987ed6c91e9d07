use std::time::Duration;

use super::span;
use crate::leap_array::Window;
use crate::time::{Nanos, SECOND};

/// When to stop calling a failing service. [`Rule::breaker`](crate::Rule::breaker) makes a rule of it.
///
/// While it is open, calls get a 503 or gRPC status 14. After `open_for`, one call goes through as
/// a probe: if it is good the breaker closes, and if not it stays open as long again. A probe that
/// is dropped early is replaced by the next call, and one that hangs by a call `open_for` later.
///
/// A call fails if it is an [exception](crate::Outcome::Exception), or if it timed out: it was dropped
/// or got a 408 after it had outlasted recent successful calls, and no call succeeded meanwhile. A
/// stream is a good call from its response head on, unless it fails later.
///
/// ```
/// use std::time::Duration;
/// use tower_sliding_window::{Breaker, Rule};
///
/// let breaker = Breaker::error_ratio(0.5).min_calls(20).open_for(Duration::from_secs(30));
/// let rule = Rule::per_second(100).and(Rule::breaker(breaker));
/// assert_eq!(rule.to_string(), "100/s and break at 50% errors (min 20 calls, open for 30s)");
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub struct Breaker {
    pub(crate) threshold: Threshold,
    /// A call is bad if it is slower than this, or without it if it fails.
    pub(crate) slower_than: Option<Nanos>,
    pub(crate) min_calls: u64,
    pub(crate) window: Window,
    pub(crate) open_for: Nanos,
    pub(crate) dry_run: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Threshold {
    Millionths(u32),
    Count(u64),
}

pub(super) const MILLION: u32 = 1_000_000;

impl Breaker {
    /// Opens when more than `ratio` of the calls in the window, or all of them, fail.
    ///
    /// # Panics
    ///
    /// If `ratio` is not from 0 to 1.
    #[track_caller]
    pub fn error_ratio(ratio: f64) -> Self {
        assert!((0.0..=1.0).contains(&ratio), "a breaker's ratio is from 0 to 1, not {ratio}");
        Self::new(Threshold::Millionths((ratio * f64::from(MILLION)).round() as u32))
    }

    /// Opens when more than `count` calls in the window fail.
    pub fn error_count(count: u64) -> Self {
        Self::new(Threshold::Count(count))
    }

    /// Opens when more than `ratio` of the calls in the window, or all of them, take longer than
    /// `slower_than` to respond. A call that is dropped after that long, as by a timeout, is slow.
    ///
    /// # Panics
    ///
    /// If `ratio` is not from 0 to 1.
    #[track_caller]
    pub fn slow_ratio(ratio: f64, slower_than: Duration) -> Self {
        Self { slower_than: Some(span(slower_than).max(1)), ..Self::error_ratio(ratio) }
    }

    pub(super) fn new(threshold: Threshold) -> Self {
        let (window, open_for) = (Duration::from_secs(10).into(), 5 * SECOND);
        Self { threshold, slower_than: None, min_calls: 5, window, open_for, dry_run: false }
    }

    /// Sets how many calls must have ended in the window before it can open: 5 by default.
    pub fn min_calls(self, min_calls: u64) -> Self {
        Self { min_calls, ..self }
    }

    /// Sets the window over which calls are counted, by when they end: 10 s by default.
    ///
    /// # Panics
    ///
    /// If the window is zero.
    #[track_caller]
    pub fn window(self, window: impl Into<Window>) -> Self {
        Self { window: window.into(), ..self }
    }

    /// Sets how long it stays open before a probe: 5 s by default.
    ///
    /// # Panics
    ///
    /// If `time` is zero.
    #[track_caller]
    pub fn open_for(self, time: Duration) -> Self {
        assert!(!time.is_zero(), "a breaker must stay open for longer than zero");
        Self { open_for: span(time), ..self }
    }

    pub(crate) fn trips(&self, bad: u64, ended: u64) -> bool {
        ended >= self.min_calls
            && match self.threshold {
                Threshold::Count(count) => bad > count,
                Threshold::Millionths(ratio) => {
                    let scaled = |count: u64, by: u32| u128::from(count) * u128::from(by);
                    bad == ended || scaled(bad, MILLION) > scaled(ended, ratio)
                }
            }
    }
}
