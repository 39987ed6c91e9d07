use smallvec::SmallVec;

use crate::leap_array::{Window, WindowKind};
use crate::time::Nanos;

/// Enough for the default 100 buckets, also where they do not divide the window's length.
const MAX_BUCKETS: usize = 104;

/// Consecutive closed buckets as an array of costs, with no timestamps.
///
/// Each counts as timestamped at the latest time that its window could have given it, which is less than
/// one bucket after its true timestamp.
#[derive(Clone, Debug)]
pub(super) struct PackedBuckets {
    /// The first time that falls in the bucket at index 0.
    start: Nanos,
    width: Nanos,
    total: u64,
    kind: WindowKind,
    /// The bytes of each cost: as many as the largest has needed.
    cost_size: u8,
    /// Little-endian.
    costs: SmallVec<u8, MAX_BUCKETS>,
}

impl PackedBuckets {
    /// `buckets` are timestamps and costs, oldest first. `None` if `window` cannot be packed.
    #[cold]
    pub(super) fn new(
        window: &Window,
        buckets: impl Iterator<Item = (Nanos, u64)>,
    ) -> Option<Self> {
        // Dubbo's buckets start at any time, so an index does not identify one.
        if window.kind() == WindowKind::Dubbo || window.most_live() > MAX_BUCKETS {
            return None;
        }
        let mut buckets = buckets.peekable();
        let (start, width) = (window.opened_at(buckets.peek()?.0), window.width());
        let mut packed = Self {
            start,
            width,
            total: 0,
            kind: window.kind(),
            cost_size: 1,
            costs: SmallVec::new(),
        };
        buckets.for_each(|(timestamp, cost)| packed.push(timestamp, cost));
        Some(packed)
    }

    /// False after a change of window.
    #[inline]
    pub(super) fn is_for(&self, window: &Window) -> bool {
        (self.width, self.kind) == (window.width(), window.kind())
            && window.buckets() as usize <= MAX_BUCKETS
    }

    #[inline]
    pub(super) fn total(&self) -> u64 {
        self.total
    }

    /// Each bucket's timestamp and cost, empty ones included.
    #[inline]
    pub(super) fn iter(&self) -> impl Iterator<Item = (Nanos, u64)> {
        let first_stamp =
            self.start + if self.kind == WindowKind::Strict { self.width - 1 } else { 0 };
        let costs = self.costs.chunks(self.cost_size.into()).map(decode_cost);
        (0..).map(move |index| first_stamp + index * self.width).zip(costs)
    }

    #[inline]
    pub(super) fn expire(&mut self, live_from: Nanos) {
        // Empty buckets go too, so that the search for a retry time ends at the first.
        let expired =
            self.iter().take_while(|&(timestamp, cost)| timestamp < live_from || cost == 0);
        let (count, cost) = expired.fold((0, 0), |(count, sum), (_, cost)| (count + 1, sum + cost));
        if count > 0 {
            self.costs.drain(..count * usize::from(self.cost_size));
            self.start += count as Nanos * self.width;
            self.total -= cost;
        }
    }

    #[inline]
    pub(super) fn push(&mut self, timestamp: Nanos, cost: u64) {
        let index = (timestamp.saturating_sub(self.start) / self.width) as usize;
        self.set_cost(index, self.cost_at(index) + cost);
        self.total += cost;
    }

    pub(super) fn refund(&mut self, time: Nanos, cost: u64) {
        let Some(offset) = time.checked_sub(self.start) else { return };
        let index = (offset / self.width) as usize;
        if let charged @ 1.. = self.cost_at(index) {
            self.set_cost(index, charged.saturating_sub(cost));
            self.total -= cost.min(charged);
        }
    }

    pub(super) fn timestamp_freeing(&self, amount: u64) -> Option<Nanos> {
        let mut freed = 0;
        self.iter().find_map(|(timestamp, cost)| {
            freed += cost;
            (freed >= amount).then_some(timestamp)
        })
    }

    #[inline]
    fn cost_at(&self, index: usize) -> u64 {
        let size = usize::from(self.cost_size);
        self.costs.get(index * size..(index + 1) * size).map_or(0, decode_cost)
    }

    #[inline]
    fn set_cost(&mut self, index: usize, cost: u64) {
        let needed_size = (u64::BITS - cost.leading_zeros()).div_ceil(8) as u8;
        if needed_size > self.cost_size {
            self.widen(needed_size);
        }
        let size = usize::from(self.cost_size);
        if self.costs.len() <= index * size {
            self.costs.resize((index + 1) * size, 0);
        }
        let bytes = self.costs[index * size..].iter_mut().take(size);
        bytes.zip(cost.to_le_bytes()).for_each(|(stored, byte)| *stored = byte);
    }

    #[cold]
    fn widen(&mut self, cost_size: u8) {
        let mut costs = SmallVec::with_capacity(MAX_BUCKETS * usize::from(cost_size));
        costs.extend(
            self.iter().flat_map(|(_, cost)| cost.to_le_bytes().into_iter().take(cost_size.into())),
        );
        (self.costs, self.cost_size) = (costs, cost_size);
    }
}

#[inline]
fn decode_cost(bytes: &[u8]) -> u64 {
    bytes.iter().rfold(0, |cost, &byte| cost << 8 | u64::from(byte))
}
