//! The buckets before the newest, and the choice of their layout.

use super::exact::ExactBuckets;
use super::packed::PackedBuckets;
use crate::leap_array::Window;
use crate::time::Nanos;

/// How closed buckets may be stored.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum Layout {
    /// Each with its timestamp, in 16 bytes.
    #[default]
    Exact,
    /// Exact while they are few, and then as [`PackedBuckets`] if the window allows it.
    Compact,
}

#[derive(Clone, Debug)]
pub(super) enum ClosedBuckets {
    Exact(ExactBuckets),
    Packed(PackedBuckets),
}

impl Default for ClosedBuckets {
    fn default() -> Self {
        Self::Exact(ExactBuckets::default())
    }
}

impl ClosedBuckets {
    #[inline]
    pub(super) fn total(&self) -> u64 {
        match self {
            Self::Exact(exact) => exact.total(),
            Self::Packed(packed) => packed.total(),
        }
    }

    /// Drops the buckets timestamped before `live_from`, and returns their cost.
    #[inline]
    pub(super) fn expire(&mut self, live_from: Nanos) -> u64 {
        let before = self.total();
        match self {
            Self::Exact(exact) => exact.expire(live_from),
            Self::Packed(packed) => packed.expire(live_from),
        }
        before - self.total()
    }

    /// Appends a bucket. Every stored bucket must be live in `window`.
    #[inline]
    pub(super) fn push(&mut self, window: &Window, timestamp: Nanos, cost: u64, layout: Layout) {
        if let Self::Packed(packed) = self
            && layout == Layout::Compact
            && packed.total() > 0
            && packed.is_for(window)
        {
            return packed.push(timestamp, cost);
        }
        let exact = self.unpack();
        if layout == Layout::Compact
            && exact.len() >= ExactBuckets::INLINE_COUNT
            && let Some(packed) =
                PackedBuckets::new(window, exact.iter().chain([(timestamp, cost)]))
        {
            *self = Self::Packed(packed);
        } else {
            self.unpack().push(timestamp, cost);
        }
    }

    #[inline]
    pub(super) fn unpack(&mut self) -> &mut ExactBuckets {
        if let Self::Packed(packed) = self {
            std::hint::cold_path();
            let mut exact = ExactBuckets::default();
            let used = packed.iter().filter(|&(_, cost)| cost > 0);
            used.for_each(|(timestamp, cost)| exact.push(timestamp, cost));
            *self = Self::Exact(exact);
        }
        let Self::Exact(exact) = self else { unreachable!("packed buckets were converted above") };
        exact
    }

    /// Takes up to `cost` from the bucket that `time` fell in, and returns how much that was.
    pub(super) fn refund(&mut self, window: &Window, time: Nanos, cost: u64) -> u64 {
        let before = self.total();
        match self {
            Self::Exact(exact) => exact.refund(window, time, cost),
            Self::Packed(packed) => packed.refund(time, cost),
        }
        before - self.total()
    }

    pub(super) fn timestamp_freeing(&self, amount: u64) -> Option<Nanos> {
        match self {
            Self::Exact(exact) => exact.timestamp_freeing(amount),
            Self::Packed(packed) => packed.timestamp_freeing(amount),
        }
    }
}
