//! The cost that counts against one window.

mod closed;
mod exact;
mod packed;

use std::num::NonZeroU64;

use closed::ClosedBuckets;
pub(crate) use closed::Layout;

use super::Window;
use crate::time::Nanos;

/// A leap array of costs with a running total.
///
/// It is three words. A call in the newest bucket reads nothing else, and only a second bucket
/// allocates.
#[derive(Clone, Debug, Default)]
pub(crate) struct WindowCounter {
    /// The newest bucket's timestamp plus one, which makes the `Option` free.
    newest: Option<NonZeroU64>,
    /// Of all buckets. The newest holds what the closed ones do not.
    total: u64,
    closed: Option<Box<ClosedBuckets>>,
}

impl WindowCounter {
    /// What is charged, including buckets that are due to expire but have not been asked to.
    #[inline]
    pub(crate) fn total(&self) -> u64 {
        self.total
    }

    #[inline]
    pub(crate) fn newest_timestamp(&self) -> Option<Nanos> {
        self.newest.map(|stored| stored.get() - 1)
    }

    #[inline]
    fn newest_cost(&self) -> u64 {
        self.total - self.closed.as_ref().map_or(0, |closed| closed.total())
    }

    /// Forgets the buckets timestamped before `live_from`.
    #[inline]
    pub(crate) fn expire(&mut self, live_from: Nanos) {
        if let Some(closed) = &mut self.closed {
            self.total -= closed.expire(live_from);
        }
        if self.newest_timestamp() < Some(live_from) {
            (self.newest, self.total) = (None, 0);
        }
    }

    /// Whether any cost may be timestamped at `live_from` or later.
    #[inline]
    pub(crate) fn counts_from(&self, live_from: Nanos) -> bool {
        self.total > 0 && self.newest_timestamp() >= Some(live_from)
    }

    /// A time older than the newest bucket falls in that bucket. The total stops at `u64::MAX`,
    /// which only reservations from before a change of rule can reach.
    #[inline(always)]
    pub(crate) fn charge(&mut self, window: &Window, now: Nanos, cost: u64, layout: Layout) {
        let timestamp = match self.newest_timestamp() {
            Some(timestamp) if window.is_open(timestamp, now) => window.next_stamp(timestamp, now),
            _ => {
                self.close_newest(window, now, layout);
                window.first_stamp(now)
            }
        };
        self.newest = Some(NonZeroU64::MIN.saturating_add(timestamp));
        self.total = self.total.saturating_add(cost);
    }

    #[inline(never)]
    fn close_newest(&mut self, window: &Window, now: Nanos, layout: Layout) {
        self.expire(window.live_from(now));
        if let (Some(timestamp), cost @ 1..) = (self.newest_timestamp(), self.newest_cost()) {
            self.closed.get_or_insert_default().push(window, timestamp, cost, layout);
        }
    }

    /// Takes back `cost` that was charged at `time`, unless its bucket is gone.
    pub(crate) fn refund(&mut self, window: &Window, time: Nanos, cost: u64) {
        let Some(newest) = self.newest_timestamp() else { return };
        self.total -= if window.opened_at(newest) > time {
            self.closed.as_mut().map_or(0, |closed| closed.refund(window, time, cost))
        } else if time < window.closes_at(newest) {
            cost.min(self.newest_cost())
        } else {
            0
        };
    }

    /// The timestamp of the bucket by whose expiry `amount` has been freed.
    pub(crate) fn timestamp_freeing(&self, amount: u64) -> Option<Nanos> {
        let closed = self.closed.as_ref().and_then(|closed| closed.timestamp_freeing(amount));
        closed.or(self.newest_timestamp().filter(|_| amount <= self.total))
    }

    /// The first time that is not in the newest bucket.
    pub(crate) fn closes_at(&self, window: &Window) -> Nanos {
        self.newest_timestamp().map_or(0, |timestamp| window.closes_at(timestamp))
    }

    /// The same total in one bucket, under the latest timestamp.
    pub(crate) fn merged(&self) -> Self {
        Self { closed: None, ..*self }
    }

    /// One bucket that at no time counts less than either counter.
    pub(crate) fn covering(self, other: Self) -> Self {
        Self {
            newest: self.newest.max(other.newest),
            total: self.total.max(other.total),
            closed: None,
        }
    }

    /// Frees memory that is no longer needed.
    pub(crate) fn compact(&mut self, window: &Window, now: Nanos) {
        // A counter in recent use expires its own buckets, and reading them would be a cache miss.
        if self.newest_timestamp() < Some(now.saturating_sub(window.length_nanos() / 2)) {
            self.expire(window.live_from(now));
            self.closed.take_if(|closed| closed.total() == 0);
        }
    }

    /// Makes room for this many buckets in [`Layout::Exact`], so that opening them allocates nothing.
    pub(crate) fn reserve(&mut self, bucket_count: usize) {
        self.closed.get_or_insert_default().unpack().reserve(bucket_count);
    }
}
