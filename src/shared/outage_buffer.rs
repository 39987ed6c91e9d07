//! Charges and refunds that have not run, because their server was unavailable.

use std::collections::HashMap;
use std::collections::hash_map::Entry;

use super::codec::Opcode;
use super::request::{BatchKey, LateReply, ScriptRequest};
use super::tier::SharedTier;
use crate::sync::LocalArc;

/// The capacity of a hash table with 131,072 slots.
const MAX_ENTRIES: usize = 114_688;

/// A batch key, and the ID of a late reply.
type EntryKey = (BatchKey, Option<usize>);

struct TierBuffer {
    tier: LocalArc<SharedTier>,
    requests: HashMap<EntryKey, ScriptRequest, ahash::RandomState>,
}

#[derive(Default)]
pub(super) struct OutageBuffer {
    /// By the tier's address.
    tiers: HashMap<usize, TierBuffer, ahash::RandomState>,
    entry_count: usize,
    has_logged_overflow: bool,
}

fn get_address(tier: &SharedTier) -> usize {
    std::ptr::from_ref(tier).addr()
}

fn get_entry_key(batch_key: BatchKey, request: &ScriptRequest) -> EntryKey {
    (batch_key, request.late_reply.as_ref().map(LateReply::get_id))
}

impl OutageBuffer {
    pub(super) fn insert(&mut self, tier: &LocalArc<SharedTier>, request: ScriptRequest) {
        let mut batch_key = request.batch_key;
        // Unless a refund may look for them, charges within one bucket's width merge into the latest.
        if batch_key.opcode == Opcode::Charge && !tier.has_refunds() {
            let windows = tier.limits.iter().map(|limit| limit.window);
            let widths = windows.map(|window| window.length_nanos() / u64::from(window.buckets()));
            batch_key.time /= widths.min().unwrap_or(1);
        }
        let create_buffer = || TierBuffer { tier: tier.clone(), requests: HashMap::default() };
        let buffer = self.tiers.entry(get_address(tier)).or_insert_with(create_buffer);
        match buffer.requests.entry(get_entry_key(batch_key, &request)) {
            Entry::Occupied(entry) => {
                let merged = entry.into_mut();
                merged.call_count += request.call_count;
                merged.batch_key.time = merged.batch_key.time.max(request.batch_key.time);
            }
            Entry::Vacant(entry) if self.entry_count < MAX_ENTRIES => {
                entry.insert(request);
                self.entry_count += 1;
            }
            Entry::Vacant(_) if self.has_logged_overflow => {}
            Entry::Vacant(_) => {
                self.has_logged_overflow = true;
                let message = "the Redis outage buffer is full, so further usage is not reported";
                tracing::warn!(entries = MAX_ENTRIES, "{message}");
            }
        }
    }

    /// Applies a `RefundCharge` to its `Charge`, if that is still here.
    pub(super) fn apply_refund(
        &mut self,
        tier: &LocalArc<SharedTier>,
        refund: &ScriptRequest,
    ) -> bool {
        let charge = refund.batch_key.to_charge(refund.batch_key.time);
        let Some(buffer) = self.tiers.get_mut(&get_address(tier)) else { return false };
        let Entry::Occupied(mut entry) = buffer.requests.entry(get_entry_key(charge, refund))
        else {
            return false;
        };
        let call_count = refund.call_count.min(entry.get().call_count);
        entry.get_mut().call_count -= call_count;
        if entry.get().call_count == 0 {
            entry.remove();
            self.entry_count -= 1;
        }
        let classes = tier.get_class_mask(|_| true) & !refund.batch_key.classes;
        if classes != 0 {
            let rest = ScriptRequest::new(BatchKey { classes, ..charge });
            let late_reply = refund.late_reply.clone();
            self.insert(tier, ScriptRequest { call_count, late_reply, ..rest });
        }
        true
    }

    /// Removes the calls that no longer count in any window.
    pub(super) fn remove_expired(&mut self) {
        self.tiers.retain(|_, TierBuffer { tier, requests }| {
            let longest_window = tier.limits.iter().map(|limit| limit.window.length_nanos()).max();
            let cutoff = tier.now().saturating_sub(longest_window.unwrap_or(0));
            requests.retain(|_, ScriptRequest { batch_key, .. }| {
                batch_key.opcode == Opcode::Refund || batch_key.time >= cutoff
            });
            !requests.is_empty()
        });
        self.entry_count = self.tiers.values().map(|buffer| buffer.requests.len()).sum();
        self.has_logged_overflow &= self.entry_count > 0;
    }

    pub(super) fn take_all(&mut self) -> Vec<(LocalArc<SharedTier>, Vec<ScriptRequest>)> {
        self.entry_count = 0;
        let to_requests =
            |(_, TierBuffer { tier, requests })| (tier, requests.into_values().collect());
        self.tiers.drain().map(to_requests).collect()
    }
}
