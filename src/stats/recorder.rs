use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::Gauges;
use super::history::{History, Span};
use super::lane::Lane;
use super::tally::Tally;
use crate::clock::Clock;
use crate::leap_array::Window;
use crate::sync::{AtomicU64, Mutex, PerThread};
use crate::time::Nanos;

/// Takes events from any thread without writing to a shared cache line, and sums them for readers.
pub(crate) struct Recorder {
    clock: Clock,
    lanes: PerThread<Arc<Lane>>,
    history: Mutex<History>,
    /// The share of calls in flight of threads that were too far into their exit to have a lane.
    stray_in_flight: AtomicU64,
    gauges: Arc<Gauges>,
}

impl Recorder {
    pub(crate) fn new(clock: Clock) -> Self {
        Self {
            clock,
            lanes: PerThread::new(),
            history: Mutex::new(History::new()),
            stray_in_flight: AtomicU64::new(0),
            gauges: Arc::default(),
        }
    }

    #[inline(always)]
    pub(crate) fn now(&self) -> Nanos {
        self.clock.now()
    }

    /// This thread's lane, if it has one yet.
    ///
    /// Reading the CPU's counter holds up the instructions behind it, so the hot paths look this up
    /// first and let the two overlap.
    #[inline(always)]
    pub(crate) fn lane(&self) -> Option<&Lane> {
        self.lanes.get().map(Arc::as_ref)
    }

    /// This thread's lane, unless the thread is exiting.
    pub(crate) fn register_thread(&self) -> Option<&Arc<Lane>> {
        self.lanes.get_or(|| Arc::new(Lane::new()))
    }

    /// Records what happened at `now`.
    #[inline(always)]
    pub(crate) fn record(&self, now: Nanos, write: impl FnOnce(&Lane)) {
        self.record_on(self.lane(), now, write);
    }

    /// The same, given this thread's lane.
    #[inline(always)]
    pub(crate) fn record_on(&self, lane: Option<&Lane>, now: Nanos, write: impl FnOnce(&Lane)) {
        match lane {
            Some(lane) if lane.covers(now) => write(lane),
            _ => self.record_across_edge(now, write),
        }
    }

    /// Frees a call's in-flight slot, which needs no reading of the clock.
    #[inline]
    pub(crate) fn decrement_in_flight(&self) {
        match self.lanes.get() {
            Some(lane) => lane.add_in_flight(-1),
            None => self.record_across_edge(self.now(), |lane| lane.add_in_flight(-1)),
        }
    }

    #[cold]
    fn record_across_edge(&self, now: Nanos, write: impl FnOnce(&Lane)) {
        let lane = self.register_thread();
        let mut history = self.history.lock();
        if let Some(lane) = lane {
            // A new lane has no bucket yet, and nothing to hand in.
            if lane.covers(lane.since()) {
                history.add(lane.since(), &lane.read());
            }
            lane.restart(now, history.next_edge(now));
            write(lane);
        } else {
            let lane = Lane::new();
            write(&lane);
            history.add(now, &lane.read());
            self.stray_in_flight.fetch_add(lane.in_flight() as u64, Relaxed);
        }
    }

    pub(crate) fn gauges(&self) -> &Arc<Gauges> {
        &self.gauges
    }

    pub(crate) fn clock(&self) -> &Clock {
        &self.clock
    }

    pub(super) fn in_flight(&self) -> u64 {
        let stray = self.stray_in_flight.load(Relaxed) as i64;
        let sum = self.lanes.iter().fold(stray, |sum, lane| sum.wrapping_add(lane.in_flight()));
        // A call that moves between threads during the read can show its end and not its start.
        sum.max(0) as u64
    }

    pub(super) fn total(&self) -> Tally {
        let history = self.history.lock();
        let mut total = history.total();
        self.lanes.iter().for_each(|lane| total.add(&lane.read()));
        total
    }

    /// Adds each live bucket of `span` to the tally that `index_of` picks for its age.
    pub(super) fn read(&self, span: Span, into: &mut [Tally], index_of: impl Fn(Nanos) -> usize) {
        let history = self.history.lock();
        let (now, window) = (self.now(), history.window(span));
        for (stamp, bucket) in history.live(span, now) {
            into[index_of(now.saturating_sub(stamp))].add(bucket);
        }
        for (stamp, lane) in self.live_lanes(window, now) {
            into[index_of(now.saturating_sub(stamp))].add(&lane.read());
        }
    }

    /// The lanes that count at `now`, with their stamps. The history must be locked.
    fn live_lanes(&self, window: Window, now: Nanos) -> impl Iterator<Item = (Nanos, &Lane)> {
        let stamped =
            self.lanes.iter().map(move |lane| (window.first_stamp(lane.since()), &**lane));
        stamped.filter(move |&(stamp, _)| stamp >= window.live_from(now))
    }

    /// Shows `visit` the age and the counts of each live bucket of `span`, and reads no histogram.
    #[cfg(feature = "dashboard")]
    pub(super) fn read_events(&self, span: Span, mut visit: impl FnMut(Nanos, &[u64])) {
        let history = self.history.lock();
        let (now, window) = (self.now(), history.window(span));
        for (stamp, bucket) in history.live(span, now) {
            visit(now.saturating_sub(stamp), &bucket.events);
        }
        for (stamp, lane) in self.live_lanes(window, now) {
            visit(now.saturating_sub(stamp), &lane.events());
        }
    }

    pub(super) fn set_short_window(&self, window: Window) {
        self.history.lock().set_short_window(window);
    }
}

#[cfg(all(test, not(feature = "_loom")))]
impl Recorder {
    pub(crate) fn poison(&self) {
        self.history.poison();
    }
}
