//! Quota granted to one thread, so that its calls write no shared cache line.
//!
//! A lease counts against the limit until it is revoked. It is valid for one bucket, and stores the
//! time of its latest use, which becomes that bucket's timestamp.

use std::cell::Cell;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use crate::sync::AtomicU64;
use crate::time::Nanos;

/// The low bits hold the cost that is left, and the high bits the time from the grant to the latest
/// use. In one word, a revocation can neither miss a use nor see a time that a rejected call set.
struct Word(AtomicU64);

const COST_BITS: u32 = 24;
const MAX_COST: u64 = (1 << COST_BITS) - 1;
const MAX_AGE: Nanos = Nanos::MAX >> COST_BITS;

/// The thread's side of a lease.
pub(crate) struct Lease {
    word: Arc<Word>,
    granted_at: Cell<Nanos>,
    duration: Cell<Nanos>,
}

/// The scope's side of a lease.
struct LeaseRecord {
    word: Arc<Word>,
    granted_at: Nanos,
    cost: u64,
}

impl Lease {
    pub(crate) fn new() -> Self {
        let word = Arc::new(Word(AtomicU64::new(0)));
        Self { word, granted_at: Cell::new(0), duration: Cell::new(0) }
    }

    pub(crate) fn is_live(&self, now: Nanos) -> bool {
        now < self.granted_at.get() + self.duration.get() && self.word.0.load(Relaxed) != 0
    }

    /// Spends `cost` at `now`, if the lease covers both.
    #[inline(always)]
    pub(crate) fn spend(&self, now: Nanos, cost: u64) -> bool {
        let age = now.wrapping_sub(self.granted_at.get());
        let word = self.word.0.load(Relaxed);
        let left = word & MAX_COST;
        if age >= self.duration.get() || cost == 0 || cost > left {
            return false;
        }
        let spent = (age.max(word >> COST_BITS) << COST_BITS) | (left - cost);
        // Only a revocation can intervene, and it reads nothing but this word.
        self.word.0.compare_exchange(word, spent, Relaxed, Relaxed).is_ok()
    }
}

/// A scope's active leases. All are for the newest bucket.
#[derive(Default)]
pub(super) struct LeaseRecords {
    records: Vec<LeaseRecord>,
    leased_cost: u64,
    end: Nanos,
}

impl LeaseRecords {
    pub(super) fn preallocate(&mut self, count: usize) {
        self.records.reserve(count.saturating_sub(self.records.len()));
    }

    pub(super) fn is_allocated(&self) -> bool {
        self.records.capacity() > 0
    }

    #[inline]
    pub(super) fn leased_cost(&self) -> u64 {
        self.leased_cost
    }

    #[inline]
    pub(super) fn have_expired(&self, now: Nanos) -> bool {
        self.leased_cost > 0 && now >= self.end
    }

    /// Grants a share of `available`, small enough that it seldom has to be revoked early. Any
    /// earlier grant to `lease` must have been revoked.
    pub(super) fn grant(&mut self, lease: &Lease, available: u64, now: Nanos, until: Nanos) {
        let cost = (available / (4 + self.records.len() as u64)).min(MAX_COST);
        if cost > 0 && now < until {
            lease.granted_at.set(now);
            lease.duration.set((until - now).min(MAX_AGE));
            lease.word.0.store(cost, Relaxed);
            self.records.push(LeaseRecord { word: Arc::clone(&lease.word), granted_at: now, cost });
            self.leased_cost += cost;
            self.end = until;
        }
    }

    /// Ends this lease or any, and returns the time of its latest use and all that it spent.
    pub(super) fn revoke_one(&mut self, only: Option<&Lease>) -> Option<(Nanos, u64)> {
        let is_selected =
            |record: &LeaseRecord| only.is_none_or(|lease| Arc::ptr_eq(&lease.word, &record.word));
        let record = self.records.swap_remove(self.records.iter().position(is_selected)?);
        self.leased_cost -= record.cost;
        let word = record.word.0.swap(0, Relaxed);
        Some((record.granted_at + (word >> COST_BITS), record.cost - (word & MAX_COST)))
    }
}
