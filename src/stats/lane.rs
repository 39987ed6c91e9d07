use std::array;
use std::sync::atomic::Ordering::Relaxed;

use super::histogram::{BINS, bin_of, bins_between};
use super::tally::{EVENTS, Event, EventSet, Tally};
use crate::sync::AtomicU64;
use crate::time::Nanos;

/// What one thread has recorded since it last crossed a bucket's edge.
///
/// Only that thread writes, so a count is a plain load and store. It empties the lane under the
/// history's lock, and readers hold that lock too, so each count is seen in exactly one place.
#[repr(C, align(128))]
pub(crate) struct Lane {
    until: AtomicU64,
    /// Calls that started here less calls that ended here, wrapping. Never emptied.
    in_flight: AtomicU64,
    rt_sum: AtomicU64,
    rt_min: AtomicU64,
    rt_max: AtomicU64,
    events: [AtomicU64; EVENTS],
    since: AtomicU64,
    rt_bins: [AtomicU64; BINS],
}

#[inline]
fn update(cell: &AtomicU64, change: impl FnOnce(u64) -> u64) {
    cell.store(change(cell.load(Relaxed)), Relaxed);
}

impl Lane {
    pub(super) fn new() -> Self {
        Self {
            until: AtomicU64::new(0),
            in_flight: AtomicU64::new(0),
            events: array::from_fn(|_| AtomicU64::new(0)),
            rt_sum: AtomicU64::new(0),
            rt_min: AtomicU64::new(Nanos::MAX),
            rt_max: AtomicU64::new(0),
            since: AtomicU64::new(0),
            rt_bins: array::from_fn(|_| AtomicU64::new(0)),
        }
    }

    #[inline]
    pub(crate) fn count(&self, event: Event) {
        update(&self.events[event as usize], |count| count + 1);
    }

    #[inline]
    pub(crate) fn count_each(&self, EventSet(mut bits): EventSet) {
        while bits != 0 {
            update(&self.events[bits.trailing_zeros() as usize], |count| count + 1);
            bits &= bits - 1;
        }
    }

    #[inline]
    pub(crate) fn time(&self, rt: Nanos) {
        update(&self.rt_sum, |sum| sum.saturating_add(rt));
        update(&self.rt_min, |min| min.min(rt));
        update(&self.rt_max, |max| max.max(rt));
        update(&self.rt_bins[bin_of(rt)], |count| count + 1);
    }

    #[inline]
    pub(crate) fn add_in_flight(&self, calls: i64) {
        update(&self.in_flight, |count| count.wrapping_add_signed(calls));
    }

    pub(super) fn in_flight(&self) -> i64 {
        self.in_flight.load(Relaxed) as i64
    }

    /// Whether an event at `now` belongs with what the lane holds.
    #[inline]
    pub(super) fn covers(&self, now: Nanos) -> bool {
        now < self.until.load(Relaxed)
    }

    /// A time in the bucket that its counts belong to.
    pub(super) fn since(&self) -> Nanos {
        self.since.load(Relaxed)
    }

    pub(super) fn events(&self) -> [u64; EVENTS] {
        self.events.each_ref().map(|count| count.load(Relaxed))
    }

    pub(super) fn read(&self) -> Tally {
        let mut tally = Tally { events: self.events(), ..Tally::default() };
        tally.rt.min = self.rt_min.load(Relaxed);
        tally.rt.max = self.rt_max.load(Relaxed);
        tally.rt.sum = self.rt_sum.load(Relaxed).into();
        for bin in bins_between(tally.rt.min, tally.rt.max) {
            tally.rt.bins[bin] = self.rt_bins[bin].load(Relaxed);
        }
        tally
    }

    /// Empties the lane, for events from `since` to just before `until`.
    pub(super) fn restart(&self, since: Nanos, until: Nanos) {
        let used_bins = bins_between(self.rt_min.load(Relaxed), self.rt_max.load(Relaxed));
        let counts = self.events.iter().chain(&self.rt_bins[used_bins]);
        for count in counts.chain([&self.rt_sum, &self.rt_max]) {
            count.store(0, Relaxed);
        }
        self.rt_min.store(Nanos::MAX, Relaxed);
        self.since.store(since, Relaxed);
        self.until.store(until, Relaxed);
    }
}
