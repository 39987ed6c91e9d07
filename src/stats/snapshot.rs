use std::fmt;
use std::time::Duration;

use super::histogram::Histogram;
use super::tally::{Event, Tally};

/// What happened in some span of time. It counts calls, whatever their cost.
///
/// An admitted call is a `pass` when it starts, and one of `success`, `exception` or `cancelled`
/// when it ends.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Snapshot {
    /// Calls admitted.
    pub pass: u64,
    /// Calls refused.
    pub block: u64,
    /// Calls that ended with no fault of the service.
    pub success: u64,
    /// Calls that the service failed.
    pub exception: u64,
    /// Calls dropped before their outcome was known.
    pub cancelled: u64,
    /// Passes of [priority](crate::SlidingWindowLayer::prioritize) calls that waited for a coming
    /// bucket.
    pub occupied_pass: u64,
    /// Calls dropped while they waited for quota or a store. They are neither passes nor blocks.
    pub abandoned: u64,
    /// Passes that a [dry run](crate::Rule::dry_run) would have refused.
    pub would_block: u64,
    /// Passes that were [exempt](crate::Call::exempt) from the limits.
    pub exempt: u64,
    /// Calls, admitted or not, that met a per-key limit with no key.
    pub keyless: u64,
    /// Calls, admitted or not, whose key had to share a window because of the
    /// [cap on keys](crate::Rule::max_keys).
    pub overflow: u64,
    /// Calls, admitted or not, on which the store of a shared limit gave no answer.
    pub store_fault: u64,
    /// Response times, or `None` if no call responded.
    pub rt: Option<Latency>,
}

impl From<Tally> for Snapshot {
    fn from(tally: Tally) -> Self {
        let count = |event: Event| tally.events[event as usize];
        Self {
            pass: count(Event::Pass),
            block: count(Event::Block),
            success: count(Event::Success),
            exception: count(Event::Exception),
            cancelled: count(Event::Cancelled),
            occupied_pass: count(Event::OccupiedPass),
            abandoned: count(Event::Abandoned),
            would_block: count(Event::WouldBlock),
            exempt: count(Event::Exempt),
            keyless: count(Event::Keyless),
            overflow: count(Event::Overflow),
            store_fault: count(Event::StoreFault),
            rt: (tally.rt.samples() > 0).then(|| Latency(Box::new(tally.rt))),
        }
    }
}

/// One line, for a log.
impl fmt::Display for Snapshot {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { pass, block, success, exception, cancelled, .. } = self;
        write!(f, "pass {pass}, block {block}, success {success}, exception {exception}, ")?;
        write!(f, "cancelled {cancelled}")?;
        let rarer = [
            ("occupied pass", self.occupied_pass),
            ("abandoned", self.abandoned),
            ("would block", self.would_block),
            ("exempt", self.exempt),
            ("keyless", self.keyless),
            ("overflow", self.overflow),
            ("store fault", self.store_fault),
        ];
        for (name, count) in rarer.into_iter().filter(|(_, count)| *count > 0) {
            write!(f, ", {name} {count}")?;
        }
        match &self.rt {
            Some(rt) => write!(f, ", rt mean {:.1?}, p99 {:.1?}", rt.mean(), rt.percentile(99.0)),
            None => Ok(()),
        }
    }
}

/// The response times of at least one call.
///
/// A call's response time runs from its admission until the inner future returns. A call that is
/// dropped or panics before then has none.
#[derive(Clone, PartialEq, Eq)]
pub struct Latency(Box<Histogram>);

impl Latency {
    /// How many calls were timed.
    pub fn samples(&self) -> u64 {
        self.0.samples()
    }

    /// The exact mean.
    pub fn mean(&self) -> Duration {
        let mean = self.0.sum / u128::from(self.samples());
        Duration::from_nanos(mean.try_into().unwrap_or(u64::MAX))
    }

    /// The exact minimum.
    pub fn min(&self) -> Duration {
        Duration::from_nanos(self.0.min)
    }

    /// The exact maximum.
    pub fn max(&self) -> Duration {
        Duration::from_nanos(self.0.max)
    }

    /// The time that `percent` of the calls stayed within: `percentile(99.0)` is the p99.
    /// It is right within 7% from 1 µs to two minutes, and above that it is the maximum.
    ///
    /// # Panics
    ///
    /// If `percent` is not from 0 to 100.
    #[track_caller]
    pub fn percentile(&self, percent: f64) -> Duration {
        assert!((0.0..=100.0).contains(&percent), "a percentile is from 0 to 100, not {percent}");
        // In whole billionths, or rounding would put the 99.9th of 1,000 samples at the 1,000th.
        let billionths = (percent * 1e7).round() as u128;
        let rank = (billionths * u128::from(self.samples())).div_ceil(1_000_000_000);
        Duration::from_nanos(self.0.ranked(rank as u64))
    }
}

#[cfg(feature = "metrics")]
impl Latency {
    pub(crate) fn total_seconds(&self) -> f64 {
        self.0.sum as f64 / 1e9
    }

    /// The middle in seconds, and the count, of each bin that holds a sample.
    pub(crate) fn bins(&self) -> impl Iterator<Item = (f64, u64)> {
        let used = self.0.bins.iter().enumerate().filter(|(_, count)| **count > 0);
        used.map(|(bin, count)| (super::histogram::middle_of(bin) as f64 / 1e9, *count))
    }
}

impl fmt::Debug for Latency {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Latency")
            .field("samples", &self.samples())
            .field("min", &self.min())
            .field("mean", &self.mean())
            .field("p99", &self.percentile(99.0))
            .field("max", &self.max())
            .finish()
    }
}
