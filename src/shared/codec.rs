//! The wire format of `window.lua`, whose first lines give the layouts.

use std::sync::LazyLock;

use bytes::{Buf, BufMut};

use crate::rule::Limit;
use crate::time::Nanos;

pub(super) const SCRIPT_TEXT: &str = include_str!("window.lua");
pub(super) static SCRIPT: LazyLock<redis::Script> =
    LazyLock::new(|| redis::Script::new(SCRIPT_TEXT));

/// Sums of a few such costs are exact in Lua's doubles.
pub(super) const MAX_QUOTA: u64 = 1_000_000_000_000_000;
/// Each script call copies a key's buckets, so more would make it slower.
pub(super) const MAX_BUCKETS: u32 = 100;
pub(super) const MIN_WINDOW: Nanos = 1_000_000;

/// Microseconds since 1970, on the server's clock.
pub(super) type ServerTime = u64;

/// A bit for each class of ledger.
pub(super) type ClassMask = u32;

/// Limits of one window and class count the same calls, and so share a ledger.
fn get_class(limit: &Limit) -> u8 {
    limit.refund_on.bits() << 1 | u8::from(limit.dry_run)
}

pub(super) fn to_class_mask<'a>(limits: impl IntoIterator<Item = &'a Limit>) -> ClassMask {
    limits.into_iter().fold(0, |mask, limit| mask | 1 << get_class(limit))
}

pub(super) fn encode_limits(limits: &[Limit]) -> Vec<u8> {
    let mut bytes = Vec::new();
    for limit in limits {
        bytes.put_f64_le(limit.window.length_nanos().div_ceil(1_000) as f64);
        bytes.put_f64_le(limit.quota as f64);
        bytes.put_slice(&[limit.window.buckets() as u8, get_class(limit), limit.per_key.into()]);
    }
    bytes
}

/// Requests that are sent together run in this order, so that an `Acquire` sees all earlier updates.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) enum Opcode {
    /// Takes back an `Acquire`.
    Refund,
    /// Counts calls that have already been admitted, whatever the quota.
    Charge,
    /// Takes back a `Charge`.
    RefundCharge,
    /// Admits and counts as many of the calls as fit.
    Acquire,
}

/// `call_count` calls of one cost on one key.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct WireRequest {
    pub(super) opcode: Opcode,
    /// Whether the result must have the limits' states even if all calls are admitted.
    pub(super) needs_states: bool,
    /// The ledgers to update. `Acquire` ignores it.
    pub(super) classes: ClassMask,
    pub(super) cost: u64,
    pub(super) call_count: u64,
    /// For `Acquire`, the calls to lease. For `Refund`, the [`ServerTime`] of the `Acquire`. For the
    /// others, the age of the calls in microseconds.
    pub(super) argument: u64,
}

impl WireRequest {
    /// Acquires one call of cost 1.
    pub(super) const ACQUIRE: Self = Self {
        opcode: Opcode::Acquire,
        needs_states: false,
        classes: ClassMask::MAX,
        cost: 1,
        call_count: 1,
        argument: 0,
    };
}

pub(super) fn encode_requests(requests: &[WireRequest]) -> Vec<u8> {
    let mut bytes = Vec::with_capacity(32);
    for run in requests.chunk_by(|a, b| a == b) {
        let request = run[0];
        bytes.put_slice(&[request.opcode as u8, request.needs_states.into()]);
        bytes.put_u16_le(run.len() as u16);
        bytes.put_u32_le(request.classes);
        for number in [request.cost.min(MAX_QUOTA + 1), request.call_count, request.argument] {
            bytes.put_f64_le(number as f64);
        }
    }
    bytes
}

/// The script's result for one request.
#[derive(Default)]
pub(super) struct ScriptResult {
    pub(super) time: ServerTime,
    /// The first so many calls were admitted.
    pub(super) admitted: u64,
    /// The dry-run limits would have admitted the first so many of those.
    pub(super) allowed: u64,
    /// So many more were admitted in advance, for use within `lease_duration`.
    pub(super) leased: u64,
    pub(super) lease_duration: Nanos,
    /// Of each limit, after those calls. Empty if they were not needed and another call would fit.
    pub(super) states: Vec<LimitState>,
}

pub(super) struct LimitState {
    pub(super) used: u64,
    /// Zero if nothing is due to expire.
    pub(super) more_in: Nanos,
    /// Until one more such call fits.
    pub(super) wait: Nanos,
}

/// Decodes a reply's results one by one, into the same memory.
pub(super) struct ReplyDecoder<'a> {
    rest: &'a [u8],
    limit_count: usize,
    request_index: u16,
    result: ScriptResult,
}

impl<'a> ReplyDecoder<'a> {
    pub(super) fn new(reply: &'a [u8], limit_count: usize) -> Option<Self> {
        let result = ScriptResult::default();
        let mut decoder = Self { rest: reply, limit_count, request_index: 0, result };
        decoder.result.time = decoder.read_number()?;
        Some(decoder)
    }

    /// The result of the next request, which had `call_count` calls.
    pub(super) fn decode_next(&mut self, call_count: u64) -> Option<&ScriptResult> {
        let fields = self.rest.strip_prefix(&self.request_index.to_le_bytes());
        self.request_index += 1;
        self.result.states.clear();
        let Some(fields) = fields else {
            (self.result.admitted, self.result.allowed) = (call_count, call_count);
            (self.result.leased, self.result.lease_duration) = (0, 0);
            return Some(&self.result);
        };
        self.rest = fields;
        (self.result.admitted, self.result.allowed) = (self.read_number()?, self.read_number()?);
        (self.result.leased, self.result.lease_duration) =
            (self.read_number()?, self.read_nanos()?);
        for _ in 0..self.limit_count {
            let (used, more_in, wait) =
                (self.read_number()?, self.read_nanos()?, self.read_nanos()?);
            self.result.states.push(LimitState { used, more_in, wait });
        }
        Some(&self.result)
    }

    fn read_number(&mut self) -> Option<u64> {
        self.rest.try_get_f64_le().ok().map(|number| number as u64)
    }

    fn read_nanos(&mut self) -> Option<Nanos> {
        Some(self.read_number()?.saturating_mul(1_000))
    }
}
