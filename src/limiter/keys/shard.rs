use std::sync::Arc;

use hashbrown::HashTable;

use crate::admission::Digest;
use crate::leap_array::WindowCounter;
use crate::limiter::compiled_rule::CompiledRule;
use crate::limiter::generation::RuleGeneration;
use crate::limiter::migration::Migration;
use crate::limiter::scope::{ScopeGuard, ScopeState};
use crate::limiter::scope_id::ScopeId;
use crate::rule::Rule;
use crate::stats::Gauge;
use crate::time::{Nanos, SECOND};

/// Enough that growing one or evicting from it is quick. At the default `max_keys` this count, which
/// is no power of two, leaves each one's table nearly full.
pub(super) const SHARD_COUNT: usize = 304;

/// The per-key part of a rule, which the shards share.
#[derive(Default)]
pub(crate) struct KeyRule {
    pub(crate) generation: RuleGeneration,
    pub(crate) compiled: CompiledRule,
    /// From the previous rule.
    migration: Option<Migration>,
    pub(crate) has_global_limits: bool,
    max_keys: u64,
    start_time: Nanos,
    pub(super) eviction_interval: Nanos,
}

impl KeyRule {
    pub(crate) fn new(rule: &Rule, generation: RuleGeneration, old: &Self, now: Nanos) -> Self {
        let compiled = CompiledRule::per_key(rule, &old.compiled);
        Self {
            generation,
            migration: Migration::new(&old.compiled, &compiled, now),
            has_global_limits: !rule.overall.limits.is_empty(),
            max_keys: rule.key_cap(),
            start_time: now,
            // Every key that a pass keeps was used in the last window, so at four passes a window the
            // work is a few steps for each call.
            eviction_interval: match compiled.longest_window() {
                0 => SECOND,
                longest => (longest / 4).max(SECOND / 10),
            },
            compiled,
        }
    }
}

/// Where a key's scope is, while its shard stays locked.
#[derive(Clone, Copy)]
pub(crate) enum EntryIndex {
    Own(usize),
    Overflow(usize),
    /// The key has used nothing.
    Vacant,
}

impl EntryIndex {
    #[inline]
    pub(crate) fn to_scope_id(self, key: Option<Digest>) -> ScopeId {
        match (self, key) {
            (Self::Overflow(_), Some(key)) => ScopeId::Overflow(key),
            _ => ScopeId::Key(key),
        }
    }
}

struct Entry {
    key: Option<Digest>,
    state: ScopeState,
}

#[inline]
pub(crate) fn hash_key(key: Option<Digest>) -> u64 {
    key.map_or(0, Digest::get)
}

/// `count` is zero or a power of two.
fn overflow_index(key: Digest, count: usize) -> Option<usize> {
    count.checked_sub(1).map(|mask| key.get() as usize & mask)
}

#[derive(Default)]
#[repr(C)] // What every call reads and writes is on the lock's cache line.
pub(crate) struct Shard {
    /// The latest time seen. A call that was overtaken on its way here takes this time.
    pub(crate) latest: Nanos,
    /// The low bits of the digest of the latest call's key, and how many calls in a row had that key.
    streak: (u32, u32),
    pub(crate) rule: Arc<KeyRule>,
    entries: HashTable<Entry>,
    /// Scopes that keys share once `max_keys` is reached. A key that later gets its own starts from
    /// the shared one's usage.
    overflow: Box<[ScopeState]>,
    /// Stands for a vacant entry. Nothing is charged to it.
    empty_state: ScopeState,
}

impl Shard {
    #[inline]
    pub(crate) fn extend_streak(&mut self, key: Option<Digest>) {
        let ((last_tag, count), tag) = (self.streak, hash_key(key) as u32);
        self.streak = (tag, if tag == last_tag { count.saturating_add(1) } else { 1 });
    }

    /// Whether the last few calls had one key. Only such a key is worth a lease: among many equally
    /// busy ones, the leases would only add cache misses.
    #[inline]
    pub(crate) fn has_streak(&self) -> bool {
        self.streak.1 >= 4
    }

    /// The scope that a new call of `key` is evaluated in.
    #[inline(always)]
    pub(crate) fn find(&self, key: Option<Digest>) -> EntryIndex {
        // An entry lies at or just after this slot. Reading it now overlaps that cache miss with the
        // one for the table's index, which with many keys is most of a call.
        let home = hash_key(key) as usize & (self.entries.num_buckets() - 1);
        std::hint::black_box(self.entries.get_bucket(home).map(|entry| entry.key));
        match self.entries.find_bucket_index(hash_key(key), |entry| entry.key == key) {
            Some(index) => EntryIndex::Own(index),
            None => key.map_or(EntryIndex::Vacant, |key| self.find_overflow(key)),
        }
    }

    fn find_overflow(&self, key: Digest) -> EntryIndex {
        overflow_index(key, self.overflow.len()).map_or(EntryIndex::Vacant, EntryIndex::Overflow)
    }

    pub(crate) fn find_by_id(&self, id: ScopeId) -> EntryIndex {
        match (id, self.find(id.key())) {
            (ScopeId::Overflow(key), _) => self.find_overflow(key),
            (_, own @ EntryIndex::Own(_)) => own,
            _ => EntryIndex::Vacant,
        }
    }

    #[inline(always)]
    pub(crate) fn open(&mut self, index: EntryIndex, now: Nanos) -> ScopeGuard<'_> {
        self.latest = self.latest.max(now);
        let state = match index {
            EntryIndex::Own(index) => {
                self.entries.get_bucket_mut(index).map(|entry| &mut entry.state)
            }
            EntryIndex::Overflow(index) => self.overflow.get_mut(index),
            EntryIndex::Vacant => None,
        };
        ScopeGuard::new(state.unwrap_or(&mut self.empty_state), &self.rule.compiled, self.latest)
    }

    /// Returns the scope to charge for a key that has no entry: a new one, or else a shared one.
    #[inline(never)]
    pub(crate) fn insert(
        &mut self,
        key: Option<Digest>,
        found: EntryIndex,
        key_count: &Gauge,
    ) -> EntryIndex {
        let mut shared = match found {
            EntryIndex::Overflow(index) => self.overflow.get_mut(index),
            _ => None,
        };
        // What is outstanding in a shared scope may be this key's, and must go on counting.
        let must_share = shared.as_mut().is_some_and(|state| state.has_outstanding());
        if let Some(key) = key.filter(|_| must_share || !key_count.add_if_under(self.rule.max_keys))
        {
            // An eighth of `max_keys` serves 90% of three times as many one-call keys, at a limit of
            // 30. The count cannot change while any is in use.
            if self.overflow.is_empty() {
                let count =
                    (self.rule.max_keys as usize / 8).div_ceil(SHARD_COUNT).next_power_of_two();
                self.overflow = (0..count.max(4)).map(|_| ScopeState::default()).collect();
            }
            return self.find_overflow(key);
        }
        let inherited = shared
            .map(|state| state.copy_live(&self.rule.compiled, self.latest, WindowCounter::merged));
        let entry = Entry { key, state: inherited.unwrap_or_default() };
        EntryIndex::Own(
            self.entries
                .insert_unique(hash_key(key), entry, |entry| hash_key(entry.key))
                .bucket_index(),
        )
    }

    /// Migrates every scope, and passes those with outstanding calls to `on_outstanding`.
    pub(crate) fn set_rule(
        &mut self,
        rule: Arc<KeyRule>,
        mut on_outstanding: impl FnMut(ScopeGuard<'_>),
    ) {
        let old = std::mem::replace(&mut self.rule, rule);
        self.latest = self.latest.max(self.rule.start_time);
        self.empty_state = ScopeState::default();
        let own = self.entries.iter_mut().map(|entry| &mut entry.state);
        for state in own.chain(&mut self.overflow) {
            ScopeGuard::new(state, &old.compiled, self.latest).revoke_leases(None);
            self.rule.migration.iter().for_each(|migration| state.migrate(migration));
            if state.has_outstanding() {
                on_outstanding(ScopeGuard::new(state, &self.rule.compiled, self.latest));
            }
        }
    }

    /// Returns how many scopes it visited.
    pub(super) fn evict_idle_keys(&mut self, key_count: &Gauge, now: Nanos) -> usize {
        self.latest = self.latest.max(now);
        let Self { rule, entries, overflow, latest, .. } = self;
        let (rule, now) = (&rule.compiled, *latest);
        let (visited, mut evicted) = (entries.len() + overflow.len(), 0);
        entries.retain(|Entry { key, state }| {
            ScopeGuard::new(state, rule, now).revoke_leases(None);
            // A key that was given a retry time would find others' usage in the shared scope, so it
            // keeps its own for one more window while that is busy.
            let is_idle = state.is_idle(rule, now) && {
                let shared = key.and_then(|key| overflow_index(key, overflow.len()));
                shared.is_none_or(|index| overflow[index].is_idle(rule, now))
                    || state.is_idle(rule, now.saturating_sub(rule.longest_window()))
            };
            if is_idle {
                evicted += u64::from(key.is_some());
            } else {
                state.compact(rule, now);
            }
            !is_idle
        });
        key_count.subtract(evicted);
        entries.shrink_to(entries.len() + entries.len() / 32, |entry| hash_key(entry.key));

        if overflow.iter_mut().all(|state| state.is_idle(rule, now)) {
            *overflow = Box::default();
        }
        overflow.iter_mut().for_each(|state| state.compact(rule, now));
        visited
    }
}
