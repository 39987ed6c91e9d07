use smallvec::SmallVec;

use crate::leap_array::Window;
use crate::time::Nanos;

/// Closed buckets with their timestamps, oldest first.
///
/// Each holds the wrapping sum of all cost up to its end. The total is then one subtraction, and the
/// bucket whose expiry frees a given amount is found by binary search.
#[derive(Clone, Debug, Default)]
#[repr(C)] // The scalar fields share a cache line with the first buckets.
pub(super) struct ExactBuckets {
    /// The sum of the last bucket that expired.
    expired_sum: u64,
    /// The expired buckets at the front of `buckets`, which are removed when it is full.
    expired_count: usize,
    buckets: SmallVec<Bucket, { Self::INLINE_COUNT }>,
}

#[derive(Clone, Copy, Debug)]
struct Bucket {
    timestamp: Nanos,
    sum: u64,
}

impl ExactBuckets {
    /// As many as fit in the size of `PackedBuckets`.
    pub(super) const INLINE_COUNT: usize = 7;

    #[inline]
    fn live(&self) -> &[Bucket] {
        &self.buckets[self.expired_count..]
    }

    #[inline]
    fn sum_before(&self, live_index: usize) -> u64 {
        self.live()[..live_index].last().map_or(self.expired_sum, |bucket| bucket.sum)
    }

    #[inline]
    pub(super) fn len(&self) -> usize {
        self.live().len()
    }

    #[inline]
    pub(super) fn total(&self) -> u64 {
        self.sum_before(self.len()).wrapping_sub(self.expired_sum)
    }

    /// Each bucket's timestamp and cost.
    pub(super) fn iter(&self) -> impl Iterator<Item = (Nanos, u64)> {
        let buckets = self.live().iter().enumerate();
        buckets.map(|(index, bucket)| {
            (bucket.timestamp, bucket.sum.wrapping_sub(self.sum_before(index)))
        })
    }

    #[inline]
    pub(super) fn expire(&mut self, live_from: Nanos) {
        let count = count_leading(self.live(), |bucket| bucket.timestamp < live_from);
        self.expired_sum = self.sum_before(count);
        self.expired_count += count;
    }

    #[inline]
    pub(super) fn push(&mut self, timestamp: Nanos, cost: u64) {
        let sum = self.sum_before(self.len()).wrapping_add(cost);
        if self.buckets.len() == self.buckets.capacity() {
            self.buckets.drain(..std::mem::take(&mut self.expired_count));
            if self.buckets.spilled() {
                self.reserve(self.len());
            }
        }
        self.buckets.push(Bucket { timestamp, sum });
    }

    /// The spare quarter makes removing expired buckets take constant amortized time.
    pub(super) fn reserve(&mut self, bucket_count: usize) {
        let capacity = bucket_count + bucket_count / 4;
        self.buckets.reserve_exact(capacity.saturating_sub(self.buckets.len()));
    }

    pub(super) fn refund(&mut self, window: &Window, time: Nanos, cost: u64) {
        // After a change of window several timestamps can lie in one bucket, and the last took the cost.
        let end = self.live().partition_point(|bucket| window.opened_at(bucket.timestamp) <= time);
        let is_own = |&index: &usize| time < window.closes_at(self.live()[index].timestamp);
        let Some(index) = end.checked_sub(1).filter(is_own) else { return };
        let cost = cost.min(self.sum_before(end).wrapping_sub(self.sum_before(index)));
        for bucket in &mut self.buckets[self.expired_count + index..] {
            bucket.sum = bucket.sum.wrapping_sub(cost);
        }
    }

    pub(super) fn timestamp_freeing(&self, amount: u64) -> Option<Nanos> {
        let frees_less = |bucket: &Bucket| bucket.sum.wrapping_sub(self.expired_sum) < amount;
        Some(self.live().get(count_leading(self.live(), frees_less))?.timestamp)
    }
}

/// The run is nearly always empty or one long, so the search looks there first.
#[inline]
fn count_leading(buckets: &[Bucket], predicate: impl Fn(&Bucket) -> bool) -> usize {
    (0..2)
        .find(|&index| !buckets.get(index).is_some_and(&predicate))
        .unwrap_or_else(|| buckets.partition_point(predicate))
}
