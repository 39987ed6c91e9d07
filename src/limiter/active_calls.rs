//! Applies a call's completion to its refunds, in-flight slots and breakers.

use std::sync::Arc;

use super::breaker::{BreakerToken, CountedHead};
use super::log::Warning;
use super::scope::{Charge, ChargeRecord};
use super::scope_id::ScopeId;
use super::state::LimiterState;
use crate::admission::{
    Call, Completion, CompletionEvent, CompletionObserver, Digest, Permit, ResponseKind,
};
use crate::time::Nanos;

/// What a call has been charged and has acquired.
#[derive(Clone, Copy)]
pub(super) struct ActiveCall {
    pub(super) charge: Charge,
    pub(super) tier: Option<Digest>,
    pub(super) key_scope: Option<ScopeId>,
    /// For the key's scope and the global one.
    pub(super) records: [ChargeRecord; 2],
    pub(super) breaker_token: BreakerToken,
}

impl ActiveCall {
    #[inline(always)]
    pub(super) fn new(call: &Call, now: Nanos) -> Self {
        let (key_scope, records, breaker_token) = Default::default();
        let charge = Charge { time: now, cost: call.cost, would_block: false };
        Self { charge, tier: call.tier, key_scope, records, breaker_token }
    }

    /// Whether its completion changes anything besides the statistics.
    #[inline]
    pub(super) fn needs_completion(&self) -> bool {
        self.records.iter().any(|record| record.has_slot || !record.refund_on.is_empty())
            || self.breaker_token.is_counted()
    }

    /// `counted_head` is `None` at first, and carries a stream's state from its head to its end.
    #[inline(always)]
    pub(super) fn complete(
        &self,
        state: &LimiterState,
        completion: &Completion,
        counted_head: &mut Option<CountedHead>,
    ) {
        let &Completion { event, time, cost, .. } = completion;
        for (id, record) in [self.key_scope, Some(ScopeId::Global)].into_iter().zip(self.records) {
            let refunded =
                event.refund_outcome().filter(|&outcome| record.refund_on.contains(outcome));
            let releases_slot = event.has_ended && record.has_slot;
            let Some(id) = id.filter(|_| refunded.is_some() || releases_slot) else { continue };
            state.update_scope(id, time, |scope| {
                if let Some(outcome) = refunded {
                    scope.refund(
                        scope.rule.tier(self.tier),
                        Charge { cost, ..self.charge },
                        record,
                        outcome,
                    );
                }
                if releases_slot {
                    scope.release_slot();
                }
            });
            if releases_slot && event.response == Some(ResponseKind::Upgrade) {
                state.log.warn_once(Warning::CallHandleUnused);
            }
        }
        if self.breaker_token.is_counted() && !event.is_only_end() {
            let mut global = state.global.lock();
            let completion = Completion { time: global.open(time).now, ..*completion };
            *counted_head = global.circuits.record(self.breaker_token, &completion, *counted_head);
            state.publish_breaker_state(global);
        }
    }
}

/// An admitted call that [needs its completion](ActiveCall::needs_completion).
pub(super) struct ObservedCall {
    pub(super) permit: Permit,
    pub(super) active: ActiveCall,
    pub(super) counted_head: Option<CountedHead>,
}

impl CompletionObserver for ObservedCall {
    type Context = Arc<LimiterState>;

    #[inline]
    fn observe(&mut self, state: &Self::Context, event: CompletionEvent) -> Completion {
        let completion = Completion { cost: self.active.charge.cost, ..self.permit.report(event) };
        self.active.complete(state, &completion, &mut self.counted_head);
        completion
    }
}
