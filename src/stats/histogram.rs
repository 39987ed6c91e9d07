use std::ops::Range;

use crate::time::Nanos;

/// Eight bins to each doubling put a bin's middle within 6.25% of all that it holds.
const SUB_BITS: u32 = 3;
/// The bins span 512 ns to 137 s. The first also holds all below that, and the last all above.
const LOW_BITS: u32 = 9;
const HIGH_BITS: u32 = 37;
pub(super) const BINS: usize = ((HIGH_BITS - LOW_BITS) << SUB_BITS) as usize;

/// A float's exponent and first mantissa bits are just such a scale.
const DROPPED_BITS: u32 = f64::MANTISSA_DIGITS - 1 - SUB_BITS;
const FIRST_BIN: u64 = ((1_u64 << LOW_BITS) as f64).to_bits() >> DROPPED_BITS;

#[inline]
pub(super) fn bin_of(rt: Nanos) -> usize {
    // Times fit an `i64`, which converts in one instruction.
    let scaled = (rt as i64 as f64).to_bits() >> DROPPED_BITS;
    (scaled.saturating_sub(FIRST_BIN) as usize).min(BINS - 1)
}

pub(super) fn middle_of(bin: usize) -> Nanos {
    let start = (bin as u64 + FIRST_BIN) << DROPPED_BITS;
    f64::from_bits(start | 1 << (DROPPED_BITS - 1)) as Nanos
}

/// The bins that samples from `min` to `max` fall in: none, if there is no sample.
pub(super) fn bins_between(min: Nanos, max: Nanos) -> Range<usize> {
    if min > max { 0..0 } else { bin_of(min)..bin_of(max) + 1 }
}

/// A bin's counter.
pub(super) trait Count: Copy + Default + Into<u64> + TryFrom<u64> {
    const MAX: Self;
}

impl Count for u32 {
    const MAX: Self = Self::MAX;
}

impl Count for u64 {
    const MAX: Self = Self::MAX;
}

/// Response times.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Histogram<C = u64> {
    pub(super) sum: u128,
    pub(super) min: Nanos,
    pub(super) max: Nanos,
    pub(super) bins: [C; BINS],
}

impl<C: Count> Default for Histogram<C> {
    fn default() -> Self {
        Self { sum: 0, min: Nanos::MAX, max: 0, bins: [C::default(); BINS] }
    }
}

impl<C: Count> Histogram<C> {
    pub(super) fn add(&mut self, other: &Histogram<impl Count>) {
        self.sum += other.sum;
        self.min = self.min.min(other.min);
        self.max = self.max.max(other.max);
        for bin in bins_between(other.min, other.max) {
            let sum = self.bins[bin].into() + other.bins[bin].into();
            self.bins[bin] = C::try_from(sum).unwrap_or(C::MAX);
        }
    }
}

impl Histogram {
    pub(super) fn samples(&self) -> u64 {
        self.bins.iter().sum()
    }

    /// The `rank`th smallest sample, counting from one.
    pub(super) fn ranked(&self, rank: u64) -> Nanos {
        let mut seen = 0;
        let reaches_rank = |count: &u64| {
            seen += count;
            seen >= rank
        };
        match self.bins.iter().position(reaches_rank) {
            _ if rank <= 1 => self.min,
            // The last bin has no upper end, and so no middle.
            Some(bin) if rank < self.samples() && bin < BINS - 1 => {
                middle_of(bin).max(self.min).min(self.max)
            }
            _ => self.max,
        }
    }
}
