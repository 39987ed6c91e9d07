//! Rejections that a process repeats without asking the store.

use std::collections::HashMap;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use super::leases::get_max_lease;
use crate::admission::Quota;
use crate::admission::{Digest, Reason, Rejected};
use crate::sync::Mutex;
use crate::time::Nanos;

const SHARD_COUNT: usize = 16;
/// The capacity of a hash table with 4,096 slots.
const KEYS_PER_SHARD: usize = 3_584;

/// A limit that had no room for a call of `cost`.
#[derive(Clone, Copy)]
pub(super) struct ExhaustedLimit {
    pub(super) quota: Quota,
    pub(super) cost: u64,
    pub(super) received_at: Nanos,
    /// When the call would fit.
    pub(super) retry_at: Nanos,
    /// When the store must be asked again.
    pub(super) expires_at: Nanos,
    /// Until then it stands in for a store that cannot be asked.
    pub(super) fallback_until: Nanos,
}

impl ExhaustedLimit {
    /// The rejection of a call that costs as much or more.
    pub(super) fn to_rejection(self, cost: u64, now: Nanos) -> Rejected {
        let limit = self.quota.limit;
        // For a costlier call, only a whole window after the latest timestamp is sure to be enough.
        let window_end = self.received_at + limit.window.length_nanos() + get_max_lease(&limit);
        let retry_at = self.retry_at.max(if cost == self.cost { 0 } else { window_end });
        Rejected::new(Reason::QuotaSpent(limit), retry_at.saturating_sub(now).max(1))
    }

    pub(super) fn get_quota_at(&self, now: Nanos) -> Quota {
        let age = Duration::from_nanos(now.saturating_sub(self.received_at));
        Quota { more_in: self.quota.more_in.map(|time| time.saturating_sub(age)), ..self.quota }
    }
}

type Shard = Mutex<HashMap<Option<Digest>, ExhaustedLimit, ahash::RandomState>>;

#[derive(Default)]
pub(super) struct RejectionCache {
    /// The latest of all entries. After it, a lookup takes no lock.
    expires_at: AtomicU64,
    /// The latest of all entries.
    retry_at: AtomicU64,
    overall: Mutex<Option<ExhaustedLimit>>,
    shards: [Shard; SHARD_COUNT],
}

impl RejectionCache {
    fn get_shard(&self, key: Option<Digest>) -> &Shard {
        &self.shards[key.map_or(0, |key| key.get() as usize % SHARD_COUNT)]
    }

    /// The overall and the per-key limit that are known to reject a call.
    pub(super) fn find_exhausted(
        &self,
        key: Option<Digest>,
        cost: u64,
        now: Nanos,
        is_fallback: bool,
    ) -> [Option<ExhaustedLimit>; 2] {
        if !is_fallback && now >= self.expires_at.load(Relaxed) {
            return [None; 2];
        }
        let applies = |entry: &ExhaustedLimit| {
            cost >= entry.cost
                && now < if is_fallback { entry.fallback_until } else { entry.expires_at }
        };
        let overall = self.overall.lock().filter(applies);
        [overall, self.get_shard(key).lock().get(&key).copied().filter(applies)]
    }

    pub(super) fn insert(&self, key: Option<Digest>, entry: ExhaustedLimit) {
        self.expires_at.fetch_max(entry.expires_at, Relaxed);
        self.retry_at.fetch_max(entry.retry_at, Relaxed);
        if !entry.quota.limit.per_key {
            *self.overall.lock() = Some(entry);
            return;
        }
        let mut shard = self.get_shard(key).lock();
        if shard.len() >= KEYS_PER_SHARD && !shard.contains_key(&key) {
            shard.retain(|_, old| entry.received_at < old.retry_at);
            // A key that is evicted early costs one more round trip.
            if shard.len() > KEYS_PER_SHARD / 2 {
                shard.clear();
            }
        }
        shard.insert(key, entry);
    }

    /// Removes the entries that would reject a call of `cost` on `key`.
    pub(super) fn invalidate(&self, key: Option<Digest>, cost: u64, now: Nanos) {
        if now < self.retry_at.load(Relaxed) {
            self.overall.lock().take_if(|entry| entry.cost <= cost);
            let mut shard = self.get_shard(key).lock();
            if shard.get(&key).is_some_and(|entry| entry.cost <= cost) {
                shard.remove(&key);
            }
        }
    }

    /// The keys whose own limit was exhausted when the store was last asked, and may still be.
    pub(super) fn list_exhausted_keys(&self, now: Nanos) -> Vec<Option<Digest>> {
        let mut keys = Vec::new();
        for shard in &self.shards {
            keys.extend(shard.lock().iter().filter(|(_, e)| now < e.retry_at).map(|(key, _)| *key));
        }
        keys
    }
}

#[cfg(all(test, not(feature = "_loom")))]
mod tests {
    use super::*;
    use crate::Rule;

    const SECOND: Nanos = 1_000_000_000;

    fn create_entry(quota: u64, retry_at: Nanos) -> ExhaustedLimit {
        let quota = Quota::new(Rule::per_second(quota).per_key().per_key.limits[0], quota, None);
        ExhaustedLimit {
            quota,
            cost: 1,
            received_at: 0,
            retry_at,
            expires_at: 1,
            fallback_until: 1,
        }
    }

    #[test]
    fn a_costlier_call_waits_for_a_lease_as_well_as_the_window() {
        let waits = [100, 10_000].map(|quota| create_entry(quota, 1).to_rejection(2, 0).wait());
        assert_eq!(waits, [SECOND, SECOND + 10_000_000]);
    }

    #[test]
    fn a_wait_does_not_underflow_after_the_window_or_the_retry_time() {
        let entry = create_entry(100, 3 * SECOND);
        assert_eq!(entry.to_rejection(2, 2 * SECOND).wait(), SECOND);
        assert_eq!([1, 2].map(|cost| entry.to_rejection(cost, 4 * SECOND).wait()), [1, 1]);
    }

    #[test]
    fn a_flood_of_keys_cannot_grow_the_cache_past_its_capacity() {
        let cache = RejectionCache::default();
        for key in (1..200_000).map(|number| Some(Digest::from_bits(number))) {
            cache.insert(key, create_entry(1, 1));
            assert!(cache.find_exhausted(key, 1, 0, false)[1].is_some());
        }
        assert!(cache.shards.iter().map(|shard| shard.lock().capacity()).sum::<usize>() <= 57_344);
    }
}
