//! What the callers saw, kept apart from the limiter's own statistics.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use tower_sliding_window::Snapshot;

use crate::peak::sure_peak;

/// How a call reaches the limiter.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Door {
    Http1,
    Http2,
    Grpc,
    Thread,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Seen {
    Served,
    Failed,
    Panicked,
    Left,
    Refused,
    GaveUpWaiting,
}

/// A call that was admitted at some moment from `earliest` to `latest`.
#[derive(Clone, Copy)]
pub(crate) struct Pass {
    pub(crate) key: u64,
    pub(crate) earliest: Instant,
    pub(crate) latest: Instant,
}

#[derive(Default)]
pub(crate) struct Ledger {
    pub(crate) counts: BTreeMap<(Door, Seen), u64>,
    pub(crate) passes: Vec<Pass>,
}

impl Ledger {
    pub(crate) fn count(&mut self, door: Door, seen: Seen) {
        *self.counts.entry((door, seen)).or_default() += 1;
    }

    pub(crate) fn add(&mut self, other: Self) {
        for (kind, count) in other.counts {
            *self.counts.entry(kind).or_default() += count;
        }
        self.passes.extend(other.passes);
    }

    #[track_caller]
    pub(crate) fn assert_equals(&self, total: &Snapshot) {
        let seen = |kinds: &[Seen]| -> u64 {
            self.counts.iter().filter(|((_, seen), _)| kinds.contains(seen)).map(|(_, n)| n).sum()
        };
        let mut tally = total.clone();
        tally.success = seen(&[Seen::Served]);
        tally.exception = seen(&[Seen::Failed, Seen::Panicked]);
        tally.cancelled = seen(&[Seen::Left]);
        tally.pass = tally.success + tally.exception + tally.cancelled;
        tally.block = seen(&[Seen::Refused]);
        tally.abandoned = seen(&[Seen::GaveUpWaiting]);
        assert_eq!(*total, tally, "the statistics, and the callers' tally");
    }
}

/// The most passes that surely fell within one window. A slow machine can only make it smaller.
pub(crate) fn peak(passes: &[Pass], window: Duration) -> usize {
    // The limiter's clock can differ from `Instant` by some microseconds.
    let window = window - Duration::from_micros(100);
    let spans = Vec::from_iter(passes.iter().map(|pass| (pass.earliest, pass.latest)));
    sure_peak(&spans, window).unwrap_or(0)
}

pub(crate) fn peak_of_any_key(passes: &[Pass], window: Duration) -> usize {
    let mut passes = passes.to_vec();
    passes.sort_by_key(|pass| pass.key);
    passes.chunk_by(|a, b| a.key == b.key).map(|passes| peak(passes, window)).max().unwrap_or(0)
}
