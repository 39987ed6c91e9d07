//! Packs a tier's requests into as few script calls as the servers allow, and handles the replies.

use std::cell::RefCell;
use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use redis::Cmd;
use redis::cluster_routing::Slot;
use smallvec::SmallVec;
use tokio::sync::oneshot;

use super::client::{ScriptCall, Topology};
use super::codec::{Opcode, ReplyDecoder, ScriptResult, WireRequest, encode_requests};
use super::leases::Lease;
use super::outage_buffer::OutageBuffer;
use super::request::{
    BatchKey, Caller, LateReply, ScriptRequest, ScriptResponse, StoreCharge, StoreError,
};
use super::response_dispatch::{PendingResponse, ResponseDispatcher};
use super::tier::SharedTier;
use crate::sync::LocalArc;
use crate::time::Nanos;

/// A script blocks its server, and this many groups take it under a millisecond.
const MAX_GROUPS: usize = 128;

/// The state of a store's thread.
pub(super) struct BatchContext {
    pub(super) topology: Rc<Topology>,
    pub(super) outage_buffer: RefCell<OutageBuffer>,
    pub(super) responses: Rc<ResponseDispatcher>,
}

/// Counts requests as pending until all their batches have completed or timed out.
pub(super) struct PendingGuard {
    pub(super) request_count: usize,
    pub(super) pending_count: Arc<AtomicUsize>,
    /// Its receiver learns of the drop.
    pub(super) _on_drop: oneshot::Sender<()>,
}

impl Drop for PendingGuard {
    fn drop(&mut self) {
        self.pending_count.fetch_sub(self.request_count, Relaxed);
    }
}

/// Requests with one batch key, which the script decides as one.
struct Group {
    batch_key: BatchKey,
    call_count: u64,
    /// In order of arrival.
    callers: SmallVec<Caller, 1>,
}

/// One call of the script: groups of one tier, whose keys share a Cluster slot.
struct Batch {
    context: Rc<BatchContext>,
    tier: LocalArc<SharedTier>,
    slot: Option<Slot>,
    has_hash_tag: bool,
    groups: Vec<Group>,
    encoded_requests: Vec<u8>,
    /// On the limiter's clock, a time before the script runs.
    created_at: Nanos,
    guard: Option<Rc<PendingGuard>>,
    late_reply: Option<LateReply>,
}

pub(super) fn send_batches(
    context: &Rc<BatchContext>,
    tier: &LocalArc<SharedTier>,
    mut requests: Vec<ScriptRequest>,
    guard: Option<&Rc<PendingGuard>>,
) {
    requests.sort_by_key(|request| request.batch_key.opcode);
    let (key_names, topology) = (&tier.context.key_names, &context.topology);
    let (is_cluster, created_at) = (topology.is_cluster(), tier.now());
    // Keys that are charged together must share a slot. Others spread over a Cluster.
    let has_hash_tag = !is_cluster || tier.has_overall();
    let mut key_name = Vec::new();
    let mut get_slot = |key| {
        if has_hash_tag {
            return Slot::for_key(&key_names.overall);
        }
        key_names.write_client_key(&mut key_name, key, false);
        Slot::for_key(&key_name)
    };

    let (mut batches, mut failures) = (Vec::<Box<Batch>>::new(), Vec::new());
    let hasher = ahash::RandomState::new();
    let mut group_indexes = HashMap::with_capacity_and_hasher(requests.len(), hasher.clone());
    let mut open_batches = HashMap::with_hasher(hasher);
    for request in requests {
        let batch_key = request.batch_key;
        if request.caller.as_ref().is_some_and(|caller| caller.sender.is_closed())
            || batch_key.opcode == Opcode::RefundCharge
                && context.outage_buffer.borrow_mut().apply_refund(tier, &request)
        {
            continue;
        }
        let slot = is_cluster.then(|| get_slot(batch_key.key));
        if !topology.is_available(slot) {
            match request.caller {
                Some(caller) => {
                    failures.push(to_failure(caller, batch_key, StoreError::Unavailable))
                }
                None => context.outage_buffer.borrow_mut().insert(tier, request),
            }
            continue;
        }
        if request.late_reply.is_some_and(|late_reply| !late_reply.has_arrived()) {
            continue;
        }
        let (batch_index, group_index): (usize, usize) = match group_indexes.entry(batch_key) {
            Entry::Occupied(entry) => *entry.get(),
            Entry::Vacant(entry) => {
                let index = open_batches.entry(slot).or_insert(batches.len());
                if batches.get(*index).is_none_or(|batch| batch.groups.len() >= MAX_GROUPS) {
                    *index = batches.len();
                    batches.push(Box::new(Batch {
                        context: Rc::clone(context),
                        tier: tier.clone(),
                        slot,
                        has_hash_tag,
                        groups: Vec::new(),
                        encoded_requests: Vec::new(),
                        created_at,
                        guard: guard.cloned(),
                        late_reply: None,
                    }));
                }
                let groups = &mut batches[*index].groups;
                groups.push(Group { batch_key, call_count: 0, callers: SmallVec::new() });
                *entry.insert((*index, groups.len() - 1))
            }
        };
        let group = &mut batches[batch_index].groups[group_index];
        group.call_count += request.call_count;
        group.callers.extend(request.caller);
    }
    context.responses.add(tier, failures);
    for mut batch in batches {
        let requests =
            Vec::from_iter(batch.groups.iter().map(|group| batch.to_wire_request(group)));
        batch.encoded_requests = encode_requests(&requests);
        topology.send(batch);
    }
}

fn to_failure(caller: Caller, batch_key: BatchKey, error: StoreError) -> PendingResponse {
    PendingResponse { sender: caller.sender, batch_key, response: Err(error) }
}

impl Batch {
    fn to_wire_request(&self, group: &Group) -> WireRequest {
        let &Group { batch_key: BatchKey { opcode, key, cost, classes, time }, call_count, .. } =
            group;
        let needs_states = group.callers.iter().any(|caller| caller.needs_quotas);
        let argument = match opcode {
            // Quota headers need a result for each call.
            Opcode::Acquire if needs_states => 0,
            Opcode::Acquire => {
                self.tier.leases.choose_size((key, cost), call_count, self.created_at)
            }
            Opcode::Refund => time,
            Opcode::Charge | Opcode::RefundCharge => self.created_at.saturating_sub(time) / 1_000,
        };
        WireRequest { opcode, needs_states, classes, cost, call_count, argument }
    }

    fn fail_callers(&mut self, error: &StoreError) {
        let mut responses = Vec::new();
        for Group { batch_key, callers, .. } in &mut self.groups {
            let callers = callers.drain(..);
            responses.extend(callers.map(|caller| to_failure(caller, *batch_key, error.clone())));
        }
        self.context.responses.add(&self.tier, responses);
    }

    /// Returns `None` if `reply` is truncated.
    fn handle_reply(&mut self, reply: &[u8]) -> Option<()> {
        let mut decoder = ReplyDecoder::new(reply, self.tier.limits.len())?;
        let (mut responses, now) = (Vec::with_capacity(self.groups.len()), self.tier.now());
        for group in std::mem::take(&mut self.groups) {
            let result = decoder.decode_next(group.call_count)?;
            match group.batch_key.opcode {
                Opcode::Acquire => self.handle_acquire(group, result, now, &mut responses),
                Opcode::Charge => {}
                _ => self.tier.cache.invalidate(group.batch_key.key, u64::MAX, now),
            }
        }
        self.context.responses.add(&self.tier, responses);
        Some(())
    }

    fn handle_acquire(
        &self,
        Group { batch_key, call_count, callers }: Group,
        result: &ScriptResult,
        now: Nanos,
        responses: &mut Vec<PendingResponse>,
    ) {
        let tier = &self.tier;
        if result.leased > 0 {
            let expires_at = self.created_at + result.lease_duration;
            let lease = Lease { calls_left: result.leased, expires_at, charged_at: result.time };
            start_lease(tier.clone(), batch_key, lease);
        }
        // The script lets a call of cost 0 past a dry-run limit of 0.
        let never_fits = tier.limits.iter().any(|limit| !limit.can_ever_fit(batch_key.cost));
        let get_charge = |index| StoreCharge {
            time: result.time,
            would_block: never_fits || index >= result.allowed,
        };
        if self.late_reply.is_some() {
            // The callers have fallen back, and report the calls that they admitted.
            (0..result.admitted)
                .for_each(|index| tier.refund(batch_key, get_charge(index), |_| true));
            return;
        }
        let rejected = tier.update_cache(batch_key, result, result.admitted < call_count, now);
        for (index, Caller { sender, needs_quotas }) in (0..).zip(callers) {
            let decision = if index < result.admitted {
                Some(Ok(get_charge(index)))
            } else {
                rejected.map(Err)
            };
            let quotas = if needs_quotas {
                tier.get_quotas(result, index, batch_key.cost)
            } else {
                Vec::new()
            };
            let response = decision.map(|decision| ScriptResponse { decision, quotas });
            let response = response.ok_or(StoreError::Unavailable);
            responses.push(PendingResponse { sender, batch_key, response });
        }
    }
}

impl ScriptCall for Batch {
    fn get_slot(&self) -> Option<Slot> {
        self.slot
    }

    fn write_arguments(&self, command: &mut Cmd) {
        let (tier, mut key_name) = (&self.tier, Vec::with_capacity(64));
        let overall_key = tier.has_overall().then_some(&tier.context.key_names.overall);
        let keyed_groups = if tier.has_keys() { &self.groups[..] } else { &[] };
        command.arg(usize::from(overall_key.is_some()) + keyed_groups.len()).arg(overall_key);
        for Group { batch_key, .. } in keyed_groups {
            tier.context.key_names.write_client_key(
                &mut key_name,
                batch_key.key,
                self.has_hash_tag,
            );
            command.arg(&key_name);
        }
        command.arg(&tier.encoded_limits).arg(&self.encoded_requests);
    }

    fn time_out(&mut self) {
        let late_reply = self.late_reply.get_or_insert_default().clone();
        self.fail_callers(&StoreError::TimedOut(late_reply));
        self.guard = None;
    }

    fn complete(mut self: Box<Self>, reply: Option<&[u8]>) {
        if let Some(reply) = reply {
            self.handle_reply(reply);
        } else {
            self.fail_callers(&StoreError::Unavailable);
            let mut outage_buffer = self.context.outage_buffer.borrow_mut();
            for &Group { batch_key, call_count, .. } in &self.groups {
                if batch_key.opcode != Opcode::Acquire {
                    let request = ScriptRequest { call_count, ..ScriptRequest::new(batch_key) };
                    outage_buffer.insert(&self.tier, request);
                }
            }
        }
        self.late_reply.iter().for_each(LateReply::set_arrived);
    }
}

/// Lets callers use `lease` until it expires, and then refunds the rest.
fn start_lease(tier: LocalArc<SharedTier>, batch_key: BatchKey, lease: Lease) {
    let lease_key = (batch_key.key, batch_key.cost);
    let refund_rest = move |tier: &LocalArc<SharedTier>, lease: Lease| {
        let rest = BatchKey { cost: lease.calls_left * batch_key.cost, ..batch_key };
        tier.refund(rest, StoreCharge { time: lease.charged_at, would_block: false }, |_| true);
    };
    refund_rest(&tier, tier.leases.insert(lease_key, lease));
    tokio::task::spawn_local(async move {
        tokio::time::sleep(Duration::from_nanos(lease.expires_at.saturating_sub(tier.now()))).await;
        if let Some(lease) = tier.leases.remove(lease_key, lease.charged_at) {
            refund_rest(&tier, lease);
        }
    });
}
