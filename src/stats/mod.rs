//! Counters and response times: recorded per thread, stored in leap arrays, read as snapshots.

mod gauge;
mod histogram;
mod history;
mod lane;
mod recorder;
mod snapshot;
mod tally;

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

pub use gauge::BreakerState;
pub(crate) use gauge::{Gauge, Gauges};
#[cfg(feature = "rules-file")]
pub(crate) use history::usual_short_window;
use history::{SECONDS, Span};
pub(crate) use lane::Lane;
pub(crate) use recorder::Recorder;
pub use snapshot::{Latency, Snapshot};
use tally::Tally;
pub(crate) use tally::{Event, EventSet};

use crate::time::SECOND;

/// A handle on a limiter's statistics. Clones share them, and reading changes nothing.
///
/// ```
/// use tower_sliding_window::{Limiter, Outcome, Rule};
///
/// let limiter = Limiter::new(Rule::per_minute(1));
/// let stats = limiter.stats();
/// assert!(stats.total().rt.is_none());
///
/// limiter.try_acquire()?.finish(Outcome::Success);
/// assert!(limiter.try_acquire().is_err());
///
/// let minute = stats.last_minute();
/// assert_eq!((minute.pass, minute.block, minute.success), (1, 1, 1));
/// println!("p99: {:?}", minute.rt.unwrap().percentile(99.0));
/// # Ok::<_, tower_sliding_window::Rejected>(())
/// ```
#[derive(Clone)]
pub struct Stats(pub(crate) Arc<Recorder>);

impl Stats {
    /// Everything since the limiter was made.
    pub fn total(&self) -> Snapshot {
        self.0.total().into()
    }

    /// The short window: one second in 40 buckets, unless [set](Self::set_short_window) otherwise.
    pub fn last_second(&self) -> Snapshot {
        self.sum(Span::Short)
    }

    /// The current second and the 59 before it.
    pub fn last_minute(&self) -> Snapshot {
        self.sum(Span::Minute)
    }

    /// Each of the last 60 seconds, oldest first. The last is the current one, and still filling.
    pub fn each_second(&self) -> Vec<Snapshot> {
        let mut seconds = vec![Tally::default(); SECONDS];
        self.0.read(Span::Minute, &mut seconds, |age| SECONDS - 1 - (age / SECOND) as usize);
        seconds.into_iter().map(Snapshot::from).collect()
    }

    /// Calls that were admitted and have not ended. An HTTP call ends with its response's body.
    pub fn in_flight(&self) -> u64 {
        self.0.in_flight()
    }

    /// Keys that have a window of their own. An idle one is forgotten as other calls go by.
    pub fn keys_held(&self) -> u64 {
        self.0.gauges().keys_held.get()
    }

    /// Calls that are waiting for quota.
    pub fn waiting(&self) -> u64 {
        self.0.gauges().waiting.get()
    }

    /// The circuit breaker's state, or `None` if the rule has none.
    pub fn breaker(&self) -> Option<BreakerState> {
        self.0.gauges().breaker()
    }

    /// Sets the window that [`last_second`](Self::last_second) reads. A new one starts again from
    /// the current bucket. Each bucket that sees traffic takes 1 KiB.
    ///
    /// # Panics
    ///
    /// If `length` is zero, or `buckets` is not from 1 to 10,000.
    #[track_caller]
    pub fn set_short_window(&self, length: Duration, buckets: u32) {
        self.0.set_short_window(history::window(length, buckets));
    }

    /// A series for each of `events`, as in [`each_second`](Self::each_second) but with no histograms.
    #[cfg(feature = "dashboard")]
    pub(crate) fn count_each_second<const N: usize>(&self, events: [Event; N]) -> [Vec<u64>; N] {
        let mut series = events.map(|_| vec![0; SECONDS]);
        self.0.read_events(Span::Minute, |age, counts| {
            for (seconds, event) in series.iter_mut().zip(events) {
                seconds[SECONDS - 1 - (age / SECOND) as usize] += counts[event as usize];
            }
        });
        series
    }

    fn sum(&self, span: Span) -> Snapshot {
        let mut sum = Tally::default();
        self.0.read(span, std::slice::from_mut(&mut sum), |_| 0);
        sum.into()
    }
}

impl fmt::Debug for Stats {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Stats")
            .field("total", &self.total())
            .field("in_flight", &self.in_flight())
            .finish()
    }
}
