//! One call's claim on a shared rule, from the rejection cache through the store to the fallback.

use std::pin::Pin;
use std::task::{Context, Poll, ready};

use tokio::sync::oneshot;

use super::codec::Opcode;
use super::request::{
    BatchKey, Caller, LateReply, Response, ScriptRequest, ScriptResponse, StoreCharge, StoreError,
};
use super::tier::SharedTier;
use crate::admission::{
    Backend, Call, Completion, Digest, Permit, Quota, Reason, Rejected, Reservation,
};
use crate::limiter::{Limiter, LocalReservation, Transaction, admit_at_once};
use crate::outcome::Outcome;
use crate::rule::{Limit, OnFault};
use crate::stats::{Event, EventSet};
use crate::sync::LocalArc;

/// It has no effect until it is [sent](Self::send) or polled. If it is dropped before it is committed,
/// the store's charge is refunded.
pub(crate) struct StoreReservation {
    tier: LocalArc<SharedTier>,
    /// Its key is the stored digest.
    call: Call,
    needs_quotas: bool,
    state: StoreState,
    rejected: Option<Rejected>,
    /// Set if the process's own limiter decides in place of the store.
    fallback: Option<Box<LocalReservation>>,
    events: EventSet,
    /// Apart from `events`, since the local limiter reports it again.
    is_keyless: bool,
    quotas: Vec<Quota>,
}

/// What the store knows of the call.
enum StoreState {
    Unsent,
    /// It has not charged the call, and need not.
    Uncharged,
    Waiting(oneshot::Receiver<Response>),
    Charged(StoreCharge),
    /// It must be told if the call is admitted.
    Bypassed(Option<LateReply>),
}

impl StoreReservation {
    #[inline]
    pub(super) fn new(tier: LocalArc<SharedTier>, call: Call, needs_quotas: bool) -> Self {
        let (mut state, mut rejected, mut quotas) = (StoreState::Uncharged, None, Vec::new());
        let (events, mut is_keyless) = (EventSet::default(), false);
        if !call.exempt && !tier.limits.is_empty() {
            state = StoreState::Unsent;
            rejected =
                tier.find_cached_rejection(&call, false, needs_quotas.then_some(&mut quotas));
            is_keyless = call.key.is_none() && tier.context.local.limits_key_of(&call);
        }
        Self {
            tier,
            call,
            needs_quotas,
            state,
            rejected,
            fallback: None,
            events,
            is_keyless,
            quotas,
        }
    }

    /// Takes the call from a lease or sends it to the store, if it is still undecided.
    pub(super) fn send(&mut self) {
        if !matches!(self.state, StoreState::Unsent) || self.rejected.is_some() {
            return;
        }
        let BatchKey { key, cost, .. } = self.tier.get_batch_key(&self.call);
        if !self.needs_quotas
            && let Some(time) = self.tier.leases.take_call((key, cost), self.tier.now())
        {
            self.state = StoreState::Charged(StoreCharge { time, would_block: false });
            return;
        }
        match send_acquire(&self.tier, &self.call, self.needs_quotas) {
            Ok(receiver) => self.state = StoreState::Waiting(receiver),
            Err(error) => self.fall_back(error),
        }
    }

    #[cold]
    fn fall_back(&mut self, error: StoreError) {
        let (tier, on_fault) = (&self.tier, self.tier.on_fault);
        let is_enforced = tier.iter_enforced().next().is_some();
        self.state = match error {
            StoreError::QueueFull if is_enforced => {
                self.rejected = Some(Rejected::new(Reason::StoreQueueFull, Rejected::FOREVER));
                return;
            }
            StoreError::QueueFull | StoreError::ReplyLost => StoreState::Uncharged,
            StoreError::Unavailable => StoreState::Bypassed(None),
            StoreError::TimedOut(late_reply) => StoreState::Bypassed(Some(late_reply)),
        };
        self.events.insert(Event::StoreFault);
        let exceeds_share = |limit: &Limit| self.call.cost > on_fault.share_of(limit.quota);
        let store_down = Some(Rejected::new(Reason::StoreDown, Rejected::FOREVER));
        self.rejected = match on_fault {
            OnFault::Allow => return,
            OnFault::Refuse if is_enforced => store_down,
            _ if tier.iter_enforced().any(exceeds_share) => store_down,
            // The local limiter has not seen the other processes' calls.
            _ => tier.find_cached_rejection(
                &self.call,
                true,
                self.needs_quotas.then_some(&mut self.quotas),
            ),
        };
        if self.rejected.is_none() {
            let (local, call) = (&tier.context.local, self.local_call());
            let mut fallback = local.reserve(call, 0, self.needs_quotas);
            // A rule that arrived while the store was deciding does not apply.
            if fallback.status() != Poll::Ready(Ok(())) && local.is_stale(&call) {
                fallback = local.reserve(call.exempt(), 0, self.needs_quotas);
            }
            self.fallback = Some(Box::new(fallback));
        }
    }

    /// Anyone can compute a stored digest, and so could make keys collide in the local table.
    #[inline]
    fn local_call(&self) -> Call {
        Call { key: self.call.key.map(Digest::of), ..self.call }
    }

    /// Charges the process's own limiter, even past its limits, so that an outage starts from there.
    #[inline]
    fn force_admit(&mut self) -> Permit {
        let (local, call) = (&self.tier.context.local, self.local_call());
        if !self.tier.limits.iter().any(|limit| limit.dry_run)
            && let Some(permit) = admit_at_once(local, &call, &mut self.events, &mut None)
        {
            return permit;
        }
        let mut transaction = Transaction::new(local, call, local.recorder().now());
        transaction.evaluate();
        transaction.set_would_block(matches!(self.state, StoreState::Charged(c) if c.would_block));
        let permit = transaction.commit();
        self.events = self.events | transaction.events;
        permit
    }

    /// Wraps `permit`, so that `refund` gets the outcome that decides the rule's refunds.
    fn add_refund(
        &self,
        mut permit: Permit,
        refund: impl Fn(&LocalArc<SharedTier>, Outcome, u64) + Send + 'static,
    ) -> Permit {
        if !self.tier.has_refunds() {
            return permit;
        }
        let (tier, cost) = (self.tier.clone(), self.call.cost);
        Permit::from_callback(move |event| {
            let completion = Completion { cost, ..permit.report(event) };
            event
                .refund_outcome()
                .into_iter()
                .for_each(|outcome| refund(&tier, outcome, completion.cost));
            completion
        })
    }
}

impl Reservation for StoreReservation {
    #[inline]
    fn status(&self) -> Poll<Result<(), Rejected>> {
        match (self.rejected, &self.state) {
            (Some(rejected), _) => Poll::Ready(Err(rejected)),
            (None, StoreState::Unsent | StoreState::Waiting(_)) => Poll::Pending,
            _ => self.fallback.as_ref().map_or(Poll::Ready(Ok(())), |fallback| fallback.status()),
        }
    }

    #[inline]
    fn poll(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Rejected>> {
        self.send();
        if let StoreState::Waiting(receiver) = &mut self.state {
            let response =
                ready!(Pin::new(receiver).poll(cx)).unwrap_or(Err(StoreError::ReplyLost));
            self.state = StoreState::Uncharged;
            match response {
                Ok(ScriptResponse { decision, quotas }) => {
                    (self.rejected, self.quotas) = (decision.err(), quotas);
                    self.state = decision.map_or(StoreState::Uncharged, StoreState::Charged);
                }
                Err(error) => self.fall_back(error),
            }
        }
        self.status()
    }

    fn commit(&mut self) -> Permit {
        let permit = match &mut self.fallback {
            Some(fallback) => fallback.commit(),
            None => self.force_admit(),
        };
        let batch_key = self.tier.get_batch_key(&self.call);
        match std::mem::replace(&mut self.state, StoreState::Uncharged) {
            StoreState::Charged(charge) => self.add_refund(permit, move |tier, outcome, cost| {
                tier.refund(BatchKey { cost, ..batch_key }, charge, |limit| {
                    limit.refund_on.contains(outcome)
                });
            }),
            StoreState::Bypassed(late_reply) => {
                let charge = batch_key.to_charge(self.tier.now());
                let create_request = move |batch_key| ScriptRequest {
                    late_reply: late_reply.clone(),
                    ..ScriptRequest::new(batch_key)
                };
                self.tier.enqueue_update(create_request(charge));
                self.add_refund(permit, move |tier, outcome, cost| {
                    let classes = tier.get_class_mask(|limit| limit.refund_on.contains(outcome));
                    let refund = BatchKey { opcode: Opcode::RefundCharge, classes, cost, ..charge };
                    tier.enqueue_update(create_request(refund));
                })
            }
            _ => permit,
        }
    }

    fn cancel(&mut self) {
        self.fallback.iter_mut().for_each(|fallback| fallback.cancel());
        let charge = match std::mem::replace(&mut self.state, StoreState::Uncharged) {
            StoreState::Charged(charge) => charge,
            StoreState::Waiting(mut receiver) => {
                // From here on, the sender refunds a response that it cannot deliver.
                receiver.close();
                let Ok(Ok(ScriptResponse { decision: Ok(charge), .. })) = receiver.try_recv()
                else {
                    return;
                };
                charge
            }
            _ => return,
        };
        self.tier.refund(self.tier.get_batch_key(&self.call), charge, |_| true);
        for quota in &mut self.quotas {
            let used = quota.used.saturating_sub(self.call.cost);
            *quota = Quota::new(quota.limit, used, quota.more_in);
        }
    }

    #[inline]
    fn take_events(&mut self) -> EventSet {
        let fallback_events = self.fallback.as_mut().map(|fallback| fallback.take_events());
        let mut events = std::mem::take(&mut self.events) | fallback_events.unwrap_or_default();
        events.set(Event::Keyless, std::mem::take(&mut self.is_keyless));
        events
    }

    fn take_quotas(&mut self) -> Vec<Quota> {
        let fallback = self.fallback.as_mut();
        fallback.map_or_else(|| std::mem::take(&mut self.quotas), |fallback| fallback.take_quotas())
    }
}

impl AsRef<Limiter> for StoreReservation {
    fn as_ref(&self) -> &Limiter {
        &self.tier.context.local
    }
}

impl Drop for StoreReservation {
    #[inline]
    fn drop(&mut self) {
        if !matches!(self.state, StoreState::Uncharged | StoreState::Unsent) {
            self.cancel();
        }
    }
}

pub(super) fn send_acquire(
    tier: &LocalArc<SharedTier>,
    call: &Call,
    needs_quotas: bool,
) -> Result<oneshot::Receiver<Response>, StoreError> {
    if tier.context.dispatcher.client.is_down() {
        return Err(StoreError::Unavailable);
    }
    let (sender, receiver) = oneshot::channel();
    let caller = Some(Caller { sender, needs_quotas });
    tier.enqueue(ScriptRequest { caller, ..ScriptRequest::new(tier.get_batch_key(call)) })?;
    Ok(receiver)
}
