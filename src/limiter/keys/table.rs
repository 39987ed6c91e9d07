use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};

use super::shard::{SHARD_COUNT, Shard};
use crate::admission::Digest;
use crate::stats::Gauge;
use crate::sync::Mutex;
use crate::time::Nanos;

/// One call's share of an eviction pass ends with the shard that takes it past this many keys.
const EVICTION_STEP: usize = 512;

#[derive(Default)]
#[repr(align(64))]
struct PaddedShard(Mutex<Shard>);

/// The shards, and the schedule for evicting idle keys. `update` parameters move a shard to the
/// current rule.
pub(crate) struct KeyTable {
    /// Each is allocated by the first call that needs it, so that a rule with few keys is small.
    shards: Box<[OnceLock<Box<PaddedShard>>; SHARD_COUNT]>,
    next_eviction_time: AtomicU64,
    /// That of the rule of the shard that was visited last.
    eviction_interval: AtomicU64,
    next_shard: AtomicUsize,
}

impl KeyTable {
    pub(crate) fn new() -> Self {
        let (next_eviction_time, eviction_interval, next_shard) = Default::default();
        let shards = Box::new([const { OnceLock::new() }; SHARD_COUNT]);
        Self { shards, next_eviction_time, eviction_interval, next_shard }
    }

    #[inline]
    pub(crate) fn shard(&self, key: Option<Digest>) -> &Mutex<Shard> {
        // A shard's table uses the digest's lowest and highest bits.
        let middle = key.map_or(0, |key| (key.get() >> 24) as u32);
        &self.shards[((u64::from(middle) * SHARD_COUNT as u64) >> 32) as usize]
            .get_or_init(Box::default)
            .0
    }

    #[inline]
    pub(crate) fn is_eviction_due(&self, now: Nanos) -> bool {
        now >= self.next_eviction_time.load(Relaxed)
    }

    /// Does one step of an eviction pass, so that the calls of any key free the idle ones.
    #[cold]
    pub(crate) fn evict_idle_keys(
        &self,
        key_count: &Gauge,
        now: Nanos,
        mut update: impl FnMut(&mut Shard),
    ) {
        let mut visited = 0;
        while visited < EVICTION_STEP && self.is_eviction_due(now) {
            let index = self.next_shard.fetch_add(1, Relaxed) % SHARD_COUNT;
            visited += 1;
            if let Some(shard) = self.shards[index].get() {
                let mut shard = shard.0.lock();
                update(&mut shard);
                visited += shard.evict_idle_keys(key_count, now);
                self.eviction_interval.store(shard.rule.eviction_interval, Relaxed);
            }
            if index == SHARD_COUNT - 1 {
                // Before any shard exists, the next call starts another pass.
                self.next_eviction_time.store(now + self.eviction_interval.load(Relaxed), Relaxed);
                return;
            }
        }
    }

    /// Updates one shard at a time, so that calls go on meanwhile.
    pub(crate) fn update_shards(
        &self,
        key_count: &Gauge,
        now: Nanos,
        mut update: impl FnMut(&mut Shard),
    ) {
        for shard in self.shards.iter().filter_map(OnceLock::get) {
            let mut shard = shard.0.lock();
            update(&mut shard);
            // Under a rule with no per-key limit, no later call would evict.
            if !shard.rule.generation.has_keys() {
                shard.evict_idle_keys(key_count, now);
            }
            self.next_eviction_time.fetch_min(now + shard.rule.eviction_interval, Relaxed);
        }
    }
}
