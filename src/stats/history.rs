use std::time::Duration;

use super::tally::Tally;
use crate::leap_array::{LeapArray, Window, WindowKind};
use crate::time::Nanos;

/// A span of time that can be read.
#[derive(Clone, Copy)]
pub(super) enum Span {
    Short,
    Minute,
}

pub(super) const SECONDS: usize = 60;

/// What the threads have handed in.
pub(super) struct History {
    windows: [Window; 2],
    /// Allocated when a thread first hands in its counts, so that idle limiters are small.
    stored: Option<Box<Stored>>,
}

struct Stored {
    arrays: [LeapArray<Tally<u32>>; 2],
    total: Tally,
}

/// Buckets stamped by their start, so that a read never includes an event older than the window.
#[track_caller]
pub(super) fn window(length: Duration, buckets: u32) -> Window {
    Window::new(WindowKind::Sentinel, length).with_buckets(buckets)
}

/// A read misses up to one bucket, so 40 of them keep it within 2.5% of the true rate.
pub(crate) fn usual_short_window() -> Window {
    window(Duration::from_secs(1), 40)
}

impl History {
    pub(super) fn new() -> Self {
        let minute = window(Duration::from_secs(SECONDS as u64), SECONDS as u32);
        Self { windows: [usual_short_window(), minute], stored: None }
    }

    pub(super) fn window(&self, span: Span) -> Window {
        self.windows[span as usize]
    }

    pub(super) fn set_short_window(&mut self, window: Window) {
        let old = std::mem::replace(&mut self.windows[Span::Short as usize], window);
        if let Some(stored) = self.stored.as_mut().filter(|_| old != window) {
            stored.arrays[Span::Short as usize] = LeapArray::new(window);
        }
    }

    /// The first edge of any bucket after `now`.
    pub(super) fn next_edge(&self, now: Nanos) -> Nanos {
        let [short, minute] = self.windows.map(|window| window.closes_at(now));
        short.min(minute)
    }

    pub(super) fn add(&mut self, time: Nanos, tally: &Tally) {
        let stored = self.stored.get_or_insert_with(|| {
            let arrays = self.windows.map(LeapArray::new);
            Box::new(Stored { arrays, total: Tally::default() })
        });
        stored.total.add(tally);
        for bucket in stored.arrays.iter_mut().filter_map(|array| array.backdated(time)) {
            bucket.add(tally);
        }
    }

    pub(super) fn total(&self) -> Tally {
        self.stored.as_ref().map(|stored| stored.total.clone()).unwrap_or_default()
    }

    /// The buckets that count at `now`, with their stamps.
    pub(super) fn live(
        &self,
        span: Span,
        now: Nanos,
    ) -> impl Iterator<Item = (Nanos, &Tally<u32>)> {
        self.stored.iter().flat_map(move |stored| stored.arrays[span as usize].stamped(now))
    }
}
