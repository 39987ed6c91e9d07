//! Time to bucket, expiry and totals. Plain data that is handed the time.

mod counter;
mod window;

use std::collections::VecDeque;
use std::time::Duration;

pub(crate) use counter::{Layout, WindowCounter};
pub use window::{Window, WindowKind};

use crate::time::{Nanos, nanos};

/// A sliding window over buckets of any type: the structure behind every limit and statistic here.
///
/// It has no clock and no lock. Each method is handed the time since an origin of your choice.
/// Only buckets that saw traffic are kept.
///
/// ```
/// use std::time::Duration;
/// use tower_sliding_window::LeapArray;
///
/// let ms = Duration::from_millis;
/// let mut bytes_sent = LeapArray::<u64>::new(ms(1000));
/// *bytes_sent.current(ms(0)) += 300;
/// *bytes_sent.current(ms(400)) += 200;
///
/// assert_eq!(bytes_sent.live(ms(999)).sum::<u64>(), 500);
/// assert_eq!(bytes_sent.live(ms(1000)).sum::<u64>(), 200);
/// ```
#[derive(Clone, Debug)]
pub struct LeapArray<B> {
    window: Window,
    /// Each with its timestamp, oldest first.
    buckets: VecDeque<(Nanos, B)>,
}

impl<B: Default> LeapArray<B> {
    /// An empty array. It allocates nothing until its first bucket opens.
    #[track_caller]
    pub fn new(window: impl Into<Window>) -> Self {
        Self { window: window.into(), buckets: VecDeque::new() }
    }

    /// The bucket to record into at `now`. A time older than the newest bucket gets that bucket.
    pub fn current(&mut self, now: Duration) -> &mut B {
        self.current_at(nanos(now))
    }

    /// The buckets that count at `now`, oldest first.
    pub fn live(&self, now: Duration) -> impl Iterator<Item = &B> {
        self.stamped(nanos(now)).map(|(_, bucket)| bucket)
    }

    fn current_at(&mut self, now: Nanos) -> &mut B {
        let window = self.window;
        if self.buckets.back().is_none_or(|&(stamp, _)| now >= window.closes_at(stamp)) {
            let expired_count = self.count_before(window.live_from(now));
            self.buckets.drain(..expired_count);
            self.insert(self.buckets.len(), window.first_stamp(now));
        }
        let (stamp, bucket) = self.buckets.back_mut().expect("the newest bucket was opened above");
        *stamp = window.next_stamp(*stamp, now);
        bucket
    }

    /// The bucket that `time` fell in, even if later ones have opened, unless it has expired.
    /// For windows whose buckets are stamped by their start.
    pub(crate) fn backdated(&mut self, time: Nanos) -> Option<&mut B> {
        let stamp = self.window.first_stamp(time);
        match self.buckets.back() {
            Some(&(newest, _)) if stamp < self.window.live_from(newest) => None,
            Some(&(newest, _)) if stamp < newest => {
                let index = self.count_before(stamp);
                if self.buckets[index].0 != stamp {
                    self.insert(index, stamp);
                }
                Some(&mut self.buckets[index].1)
            }
            _ => Some(self.current_at(time)),
        }
    }

    pub(crate) fn stamped(&self, now: Nanos) -> impl Iterator<Item = (Nanos, &B)> {
        let live = self.buckets.range(self.count_before(self.window.live_from(now))..);
        live.map(|(stamp, bucket)| (*stamp, bucket))
    }

    fn count_before(&self, time: Nanos) -> usize {
        self.buckets.partition_point(|&(stamp, _)| stamp < time)
    }

    /// The capacity doubles from one bucket up to the most that can be live, so memory follows use.
    fn insert(&mut self, index: usize, stamp: Nanos) {
        let count = self.buckets.len();
        if count == self.buckets.capacity() {
            self.buckets
                .reserve_exact(count.min(self.window.most_live().saturating_sub(count)).max(1));
        }
        self.buckets.insert(index, (stamp, B::default()));
    }
}
