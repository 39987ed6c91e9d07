use std::cell::{Cell, RefCell};
use std::sync::Arc;

use hashbrown::HashTable;

use super::active_calls::{ActiveCall, ObservedCall};
use super::generation::RuleGeneration;
use super::keys::hash_key;
use super::scope::Lease;
use super::state::LimiterState;
use crate::admission::{Call, Digest, ObserverTable, Permit, Reason, Rejected, ThreadRecorder};
use crate::time::Nanos;

const MAX_KEY_LEASES: usize = 3_584;
const PURGE_INTERVAL: Nanos = 10_000_000;

/// What one thread keeps of one limiter, so that it can decide most calls without a lock.
pub(super) struct ThreadCache {
    pub(super) global_lease: Lease,
    /// The rule under which `global_lease` was granted has no per-key limit.
    pub(super) is_global_lease_sufficient: Cell<bool>,
    pub(super) recorder: ThreadRecorder,
    observed_calls: ObserverTable<ObservedCall>,
    /// Only under a rule with no global limit.
    key_leases: RefCell<HashTable<(Option<Digest>, Lease)>>,
    next_purge_time: Cell<Nanos>,
    rejection: Cell<Option<CachedRejection>>,
}

/// A scope with no room for a cost of 1. Nothing can be admitted to it, so its retry time is fixed.
#[derive(Clone, Copy)]
struct CachedRejection {
    generation: RuleGeneration,
    key: Option<Digest>,
    reason: Reason,
    retry_time: Nanos,
}

impl ThreadCache {
    pub(super) fn new(state: &Arc<LimiterState>) -> Self {
        state.global.lock().register_thread();
        Self {
            global_lease: Lease::new(),
            is_global_lease_sufficient: Cell::new(false),
            recorder: ThreadRecorder::new(&state.recorder),
            observed_calls: ObserverTable::new(Arc::clone(state)),
            key_leases: RefCell::default(),
            next_purge_time: Cell::new(0),
            rejection: Cell::new(None),
        }
    }

    #[inline(always)]
    pub(super) fn create_permit(&self, now: Nanos, active: &ActiveCall) -> Permit {
        let permit = Permit::new(&self.recorder, now);
        if !active.needs_completion() {
            return permit;
        }
        self.observed_calls.insert(ObservedCall { permit, active: *active, counted_head: None })
    }

    /// Charges `call` to one of this thread's leases, if that is all that it needs.
    #[inline(always)]
    pub(super) fn spend_lease(&self, call: &Call, now: Nanos) -> bool {
        match call.key {
            _ if call.exempt => false,
            None => {
                self.is_global_lease_sufficient.get() && self.global_lease.spend(now, call.cost)
            }
            key => self.spend_key_lease(key, now, call.cost),
        }
    }

    #[inline(always)]
    pub(super) fn spend_key_lease(&self, key: Option<Digest>, now: Nanos, cost: u64) -> bool {
        let leases = self.key_leases.borrow();
        leases
            .find(hash_key(key), |entry| entry.0 == key)
            .is_some_and(|entry| entry.1.spend(now, cost))
    }

    /// Passes this thread's lease for `key` to `grant`, unless the thread has too many.
    pub(super) fn renew_key_lease(
        &self,
        key: Option<Digest>,
        now: Nanos,
        grant: impl FnOnce(&Lease),
    ) {
        let mut leases = self.key_leases.borrow_mut();
        if leases.len() >= MAX_KEY_LEASES && now >= self.next_purge_time.get() {
            self.next_purge_time.set(now + PURGE_INTERVAL);
            leases.retain(|entry| entry.1.is_live(now));
        }
        if let Some(entry) = leases.find(hash_key(key), |entry| entry.0 == key) {
            grant(&entry.1);
        } else if leases.len() < MAX_KEY_LEASES {
            let entry = (key, Lease::new());
            grant(&leases.insert_unique(hash_key(key), entry, |entry| hash_key(entry.0)).get().1);
        }
    }

    #[inline(always)]
    pub(super) fn find_rejection(
        &self,
        generation: RuleGeneration,
        call: &Call,
        now: Nanos,
    ) -> Option<Rejected> {
        let cached = self.rejection.get()?;
        let is_valid = cached.generation == generation && now < cached.retry_time;
        (is_valid && cached.key == call.key && call.cost == 1 && !call.skips_key_limits)
            .then(|| Rejected::until(cached.reason, cached.retry_time, now))
    }

    pub(super) fn cache_rejection(
        &self,
        generation: RuleGeneration,
        call: &Call,
        (reason, retry_time): (Reason, Nanos),
    ) {
        if call.cost == 1 {
            self.rejection.set(Some(CachedRejection {
                generation,
                key: call.key,
                reason,
                retry_time,
            }));
        }
    }
}
