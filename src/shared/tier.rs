//! The limits that apply to one tier's calls, with its rejection cache, leases and request queue.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use tokio::runtime::Handle;
use tokio::sync::mpsc;

use super::cache::{ExhaustedLimit, RejectionCache};
use super::client::Client;
use super::codec::{ClassMask, LimitState, Opcode, ScriptResult, encode_limits, to_class_mask};
use super::key_names::KeyNames;
use super::leases::{Leases, get_max_lease};
use super::request::{BatchKey, ScriptRequest, StoreCharge, StoreError};
use crate::admission::Quota;
use crate::admission::{Call, Reason, Rejected};
use crate::limiter::Limiter;
use crate::rule::{Limit, OnFault};
use crate::sync::{LocalArc, Mutex};
use crate::time::Nanos;

/// The most calls that wait for one store. Charges and refunds are accepted up to twice this count.
const MAX_PENDING_CALLS: usize = 131_072;
/// With a round trip of 100 ms, a key that an operator deletes still passes within a second.
const CACHE_TTL: Nanos = 900_000_000;
/// For a limit to which another process may return quota.
const REFUNDABLE_CACHE_TTL: Nanos = 100_000_000;

/// A tier whose queue has become non-empty, and the runtime of the first caller.
pub(super) type QueueNotice = (LocalArc<SharedTier>, Option<Handle>);

/// The callers' side of a store's thread, which ends when all of these have been dropped.
#[derive(Clone)]
pub(super) struct DispatcherHandle {
    pub(super) client: Client,
    pub(super) notices: mpsc::UnboundedSender<QueueNotice>,
    /// The requests that are queued or in flight.
    pub(super) pending_count: Arc<AtomicUsize>,
}

/// The part of a shared limiter that outlasts a change of rule.
pub(super) struct LimiterContext {
    pub(super) dispatcher: DispatcherHandle,
    pub(super) key_names: KeyNames,
    /// Records every call, and decides while the store is unavailable.
    pub(super) local: Limiter,
    /// Another shared rule may reject a call that this one has charged.
    pub(super) may_cancel: AtomicBool,
}

pub(super) struct SharedTier {
    pub(super) context: Arc<LimiterContext>,
    pub(super) on_fault: OnFault,
    /// The overall ones first.
    pub(super) limits: Vec<Limit>,
    pub(super) encoded_limits: Vec<u8>,
    pub(super) cache: RejectionCache,
    pub(super) leases: Leases,
    queue: RequestQueue,
}

#[derive(Default)]
#[repr(align(64))]
struct RequestQueue(Mutex<Vec<ScriptRequest>>);

impl SharedTier {
    pub(super) fn new(
        context: &Arc<LimiterContext>,
        limits: Vec<Limit>,
        on_fault: OnFault,
    ) -> Self {
        let (encoded_limits, leases) = (encode_limits(&limits), Leases::new(&limits));
        let (context, (cache, queue)) = (Arc::clone(context), Default::default());
        Self { context, on_fault, limits, encoded_limits, cache, leases, queue }
    }

    pub(super) fn now(&self) -> Nanos {
        self.context.local.recorder().now()
    }

    pub(super) fn has_overall(&self) -> bool {
        self.limits.first().is_some_and(|limit| !limit.per_key)
    }

    pub(super) fn has_keys(&self) -> bool {
        self.limits.last().is_some_and(|limit| limit.per_key)
    }

    pub(super) fn has_refunds(&self) -> bool {
        self.limits.iter().any(|limit| !limit.refund_on.is_empty())
    }

    pub(super) fn iter_enforced(&self) -> impl Iterator<Item = &Limit> {
        self.limits.iter().filter(|limit| !limit.dry_run)
    }

    pub(super) fn get_class_mask(&self, filter: impl Fn(&Limit) -> bool) -> ClassMask {
        to_class_mask(self.limits.iter().filter(|limit| filter(limit)))
    }

    pub(super) fn get_batch_key(&self, call: &Call) -> BatchKey {
        BatchKey::acquire(call.key.filter(|_| self.has_keys()), call.cost)
    }

    pub(super) fn take_requests(&self) -> Vec<ScriptRequest> {
        let mut queue = self.queue.0.lock();
        let next = Vec::with_capacity(queue.len().min(256));
        std::mem::replace(&mut queue, next)
    }

    /// A rejection that needs no round trip. The limits that cause it are added to `quotas`.
    pub(super) fn find_cached_rejection(
        &self,
        call: &Call,
        is_fallback: bool,
        mut quotas: Option<&mut Vec<Quota>>,
    ) -> Option<Rejected> {
        let (BatchKey { key, cost, .. }, now) = (self.get_batch_key(call), self.now());
        if let Some(limit) = self.iter_enforced().find(|limit| !limit.can_ever_fit(cost)) {
            return Some(Rejected::new(Reason::NeverFits(*limit), Rejected::FOREVER));
        }
        let entries = self.cache.find_exhausted(key, cost, now, is_fallback);
        entries.iter().flatten().fold(None, |longest, entry| {
            quotas.iter_mut().for_each(|quotas| quotas.push(entry.get_quota_at(now)));
            Some(entry.to_rejection(cost, now).or_longer(longest))
        })
    }

    /// Caches the limits that `result` leaves with no room for another such call, and returns the
    /// rejection that it would get.
    pub(super) fn update_cache(
        &self,
        BatchKey { key, cost, .. }: BatchKey,
        result: &ScriptResult,
        has_rejected: bool,
        now: Nanos,
    ) -> Option<Rejected> {
        if !has_rejected {
            self.cache.invalidate(key, cost, now);
        }
        let find_longest_wait = |per_key| {
            let is_exhausted = |(limit, state): &(&Limit, &LimitState)| {
                limit.per_key == per_key && !limit.dry_run && state.wait > 0 && cost > 0
            };
            let states = self.limits.iter().zip(&result.states);
            states.filter(is_exhausted).max_by_key(|(_, state)| state.wait)
        };
        let exhausted = [false, true].into_iter().filter_map(find_longest_wait);
        exhausted.fold(None, |longest, (limit, state)| {
            let has_refunds = self.context.may_cancel.load(Relaxed) || !limit.refund_on.is_empty();
            let ttl = match (has_refunds || get_max_lease(limit) > 0, has_rejected) {
                (false, _) => CACHE_TTL,
                (true, true) => REFUNDABLE_CACHE_TTL,
                // The limit was only just filled, and refunds may be on their way to it.
                (true, false) => 0,
            };
            // A lease returns too little quota to justify a whole local limit during an outage.
            let fallback_ttl = if has_refunds { ttl } else { Nanos::MAX };
            let [retry_at, expires_at, fallback_until] =
                [state.wait, ttl, fallback_ttl].map(|ttl| now.saturating_add(state.wait.min(ttl)));
            let quota = to_quota(limit, state, 0);
            let entry = ExhaustedLimit {
                quota,
                cost,
                received_at: now,
                retry_at,
                expires_at,
                fallback_until,
            };
            self.cache.insert(key, entry);
            Some(entry.to_rejection(cost, now).or_longer(longest))
        })
    }

    /// The quotas just after the call at `index` of `result`.
    pub(super) fn get_quotas(&self, result: &ScriptResult, index: u64, cost: u64) -> Vec<Quota> {
        let get_quota = |(limit, state): (&Limit, &LimitState)| {
            let charged = if limit.dry_run { result.allowed } else { result.admitted };
            to_quota(limit, state, charged.saturating_sub(index + 1) * cost)
        };
        self.limits.iter().zip(&result.states).map(get_quota).collect()
    }
}

impl LocalArc<SharedTier> {
    pub(super) fn enqueue(&self, request: ScriptRequest) -> Result<(), StoreError> {
        let DispatcherHandle { notices, pending_count, .. } = &self.context.dispatcher;
        let capacity = MAX_PENDING_CALLS * if request.caller.is_some() { 1 } else { 2 };
        if pending_count.fetch_add(1, Relaxed) >= capacity {
            pending_count.fetch_sub(1, Relaxed);
            return Err(StoreError::QueueFull);
        }
        let mut queue = self.queue.0.lock();
        queue.push(request);
        let is_first = queue.len() == 1;
        drop(queue);
        if is_first && notices.send((self.clone(), Handle::try_current().ok())).is_err() {
            pending_count.fetch_sub(self.take_requests().len(), Relaxed);
        }
        Ok(())
    }

    /// Queues a charge or a refund, unless it has no effect or the queue is full.
    pub(super) fn enqueue_update(&self, request: ScriptRequest) {
        let BatchKey { opcode, key, cost, classes, .. } = request.batch_key;
        if classes != 0 && cost > 0 {
            if opcode != Opcode::Charge {
                // The next call must not be rejected from the cache, but follow the refund.
                self.cache.invalidate(key, u64::MAX, self.now());
            }
            let _queue_full = self.enqueue(request);
        }
    }

    /// Refunds the `Acquire` with `batch_key`, in the limits that `filter` selects.
    pub(super) fn refund(
        &self,
        batch_key: BatchKey,
        charge: StoreCharge,
        filter: impl Fn(&Limit) -> bool,
    ) {
        let classes =
            self.get_class_mask(|limit| filter(limit) && !(limit.dry_run && charge.would_block));
        self.enqueue_update(ScriptRequest::new(batch_key.to_refund(charge.time, classes)));
    }
}

fn to_quota(limit: &Limit, state: &LimitState, charged_since: u64) -> Quota {
    let more_in = (state.more_in > 0).then(|| Duration::from_nanos(state.more_in));
    Quota::new(*limit, state.used.saturating_sub(charged_since), more_in)
}
