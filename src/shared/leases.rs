//! Calls that the store has admitted in advance, for a key that is hot and far from its limit.
//!
//! Their timestamp is the lease's end, so they count for a whole window whenever they are used.
//! Those that are unused by then are refunded.

use std::collections::HashMap;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use super::codec::ServerTime;
use crate::admission::Digest;
use crate::rule::Limit;
use crate::sync::Mutex;
use crate::time::Nanos;

/// Demand is counted in periods as long as the script's longest lease.
const PERIOD: Nanos = 10_000_000;
/// Fewer calls in a period would not pay for the refund.
const MIN_DEMAND: u64 = 16;
/// The script leases a hundredth of what is left of half a limit, so a smaller one gives too few.
const MIN_QUOTA: u64 = 200 * MIN_DEMAND;
const MAX_ENTRIES: usize = 896;

fn get_max_cost(limit: &Limit) -> u64 {
    if limit.dry_run || !limit.refund_on.is_empty() { 0 } else { limit.quota / MIN_QUOTA }
}

/// How long any process may hold a lease on `limit`; 0 if none can.
pub(super) fn get_max_lease(limit: &Limit) -> Nanos {
    if get_max_cost(limit) > 0 { PERIOD } else { 0 }
}

/// A call's key and cost.
pub(super) type LeaseKey = (Option<Digest>, u64);

#[derive(Clone, Copy, Default)]
pub(super) struct Lease {
    pub(super) calls_left: u64,
    pub(super) expires_at: Nanos,
    pub(super) charged_at: ServerTime,
}

#[derive(Default)]
struct LeaseEntry {
    lease: Lease,
    period: u64,
    /// In that period, and in the one before.
    call_counts: [u64; 2],
    /// A lease has been requested, and may arrive until then.
    requested_until: Nanos,
}

impl LeaseEntry {
    /// Returns the expected number of calls in a period.
    fn record_demand(&mut self, call_count: u64, now: Nanos) -> u64 {
        match (now / PERIOD).saturating_sub(self.period) {
            0 => {}
            1 => (self.period, self.call_counts) = (now / PERIOD, [0, self.call_counts[0]]),
            _ => (self.period, self.call_counts) = (now / PERIOD, [0, 0]),
        }
        self.call_counts[0] += call_count;
        self.call_counts[0].max(self.call_counts[1])
    }
}

#[derive(Default)]
struct LeaseTable {
    entries: HashMap<LeaseKey, LeaseEntry, ahash::RandomState>,
    next_eviction: Nanos,
}

pub(super) struct Leases {
    /// Of a call that can be leased; 0 where calls differ in more than cost.
    max_cost: u64,
    /// The latest of all leases. After it, a lookup takes no lock.
    expires_at: AtomicU64,
    table: Mutex<LeaseTable>,
}

impl Leases {
    pub(super) fn new(limits: &[Limit]) -> Self {
        let max_cost = limits.iter().map(get_max_cost).min().unwrap_or(0);
        Self { max_cost, expires_at: AtomicU64::new(0), table: Mutex::default() }
    }

    /// Admits a call on a lease, and returns when that was charged.
    pub(super) fn take_call(&self, key: LeaseKey, now: Nanos) -> Option<ServerTime> {
        if now >= self.expires_at.load(Relaxed) {
            return None;
        }
        let mut table = self.table.lock();
        let entry = table.entries.get_mut(&key).filter(|entry| now < entry.lease.expires_at)?;
        entry.lease.calls_left = entry.lease.calls_left.checked_sub(1)?;
        entry.record_demand(1, now);
        Some(entry.lease.charged_at)
    }

    /// How many calls to lease, in addition to `call_count` calls that are about to be sent.
    pub(super) fn choose_size(&self, key: LeaseKey, call_count: u64, now: Nanos) -> u64 {
        if !(1..=self.max_cost).contains(&key.1) {
            return 0;
        }
        let LeaseTable { entries, next_eviction } = &mut *self.table.lock();
        if entries.len() >= MAX_ENTRIES && now >= *next_eviction {
            *next_eviction = now + PERIOD;
            entries.retain(|_, e| e.lease.calls_left > 0 || e.record_demand(0, now) >= MIN_DEMAND);
        }
        if entries.len() >= MAX_ENTRIES && !entries.contains_key(&key) {
            return 0;
        }
        let entry = entries.entry(key).or_default();
        let demand = entry.record_demand(call_count, now);
        let has_lease = entry.lease.calls_left > 0 && now < entry.lease.expires_at;
        if demand < MIN_DEMAND || has_lease || now < entry.requested_until {
            return 0;
        }
        entry.requested_until = now + PERIOD;
        2 * demand
    }

    /// Returns the lease that `lease` replaces.
    pub(super) fn insert(&self, key: LeaseKey, lease: Lease) -> Lease {
        self.expires_at.fetch_max(lease.expires_at, Relaxed);
        let mut table = self.table.lock();
        let entry = table.entries.entry(key).or_default();
        entry.requested_until = 0;
        std::mem::replace(&mut entry.lease, lease)
    }

    /// Removes the lease that was charged at `charged_at`, unless another has replaced it.
    pub(super) fn remove(&self, key: LeaseKey, charged_at: ServerTime) -> Option<Lease> {
        let mut table = self.table.lock();
        let lease = &mut table.entries.get_mut(&key)?.lease;
        (lease.charged_at == charged_at).then(|| std::mem::take(lease))
    }
}
