//! What callers send to the store's thread, and what they get back.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use tokio::sync::oneshot;

use super::codec::{ClassMask, Opcode, ServerTime};
use crate::admission::Quota;
use crate::admission::{Digest, Rejected};
use crate::time::Nanos;

pub(super) struct ScriptRequest {
    pub(super) batch_key: BatchKey,
    pub(super) call_count: u64,
    /// Only an `Acquire` has one.
    pub(super) caller: Option<Caller>,
    /// Set if the request is about a call whose own `Acquire` timed out.
    pub(super) late_reply: Option<LateReply>,
}

impl ScriptRequest {
    /// A request for one call, with no caller.
    pub(super) fn new(batch_key: BatchKey) -> Self {
        Self { batch_key, call_count: 1, caller: None, late_reply: None }
    }
}

/// Requests of one tier that agree in this are sent as one.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct BatchKey {
    pub(super) opcode: Opcode,
    pub(super) key: Option<Digest>,
    pub(super) cost: u64,
    pub(super) classes: ClassMask,
    /// When the calls were admitted: 0 for `Acquire`, a [`ServerTime`] for `Refund`, and otherwise
    /// [`Nanos`] on the limiter's clock.
    pub(super) time: u64,
}

impl BatchKey {
    pub(super) fn acquire(key: Option<Digest>, cost: u64) -> Self {
        Self { opcode: Opcode::Acquire, key, cost, classes: ClassMask::MAX, time: 0 }
    }

    pub(super) fn to_charge(self, admitted_at: Nanos) -> Self {
        Self { opcode: Opcode::Charge, classes: ClassMask::MAX, time: admitted_at, ..self }
    }

    pub(super) fn to_refund(self, charged_at: ServerTime, classes: ClassMask) -> Self {
        Self { opcode: Opcode::Refund, classes, time: charged_at, ..self }
    }
}

pub(super) struct Caller {
    /// Dropping it means [`StoreError::ReplyLost`].
    pub(super) sender: oneshot::Sender<Response>,
    pub(super) needs_quotas: bool,
}

pub(super) type Response = Result<ScriptResponse, StoreError>;

pub(super) struct ScriptResponse {
    pub(super) decision: Result<StoreCharge, Rejected>,
    pub(super) quotas: Vec<Quota>,
}

/// What it takes to refund an `Acquire`.
#[derive(Clone, Copy)]
pub(super) struct StoreCharge {
    pub(super) time: ServerTime,
    /// Then the dry-run limits were not charged.
    pub(super) would_block: bool,
}

#[derive(Clone)]
pub(super) enum StoreError {
    QueueFull,
    /// The request did not run.
    Unavailable,
    /// The request was sent, and may run later.
    TimedOut(LateReply),
    /// The request may or may not have run.
    ReplyLost,
}

/// Whether a batch that timed out has had its reply, and what it charged has been refunded. Until
/// then, to charge one of its calls could count it twice.
#[derive(Clone, Default)]
pub(super) struct LateReply(Arc<AtomicBool>);

impl LateReply {
    pub(super) fn set_arrived(&self) {
        self.0.store(true, Relaxed);
    }

    pub(super) fn has_arrived(&self) -> bool {
        self.0.load(Relaxed)
    }

    pub(super) fn get_id(&self) -> usize {
        Arc::as_ptr(&self.0).addr()
    }
}
