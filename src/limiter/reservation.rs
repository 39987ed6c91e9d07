//! A call that waits for quota, or has reserved it and is yet to reach the service.
//!
//! It waits in its key's queue first and in the global one second, so that a key that is over its own
//! limit delays nobody else. In the second it keeps the position that its arrival gave it. Each queue
//! can then delay the other, so such a call is rejected once it would miss its deadline.

use std::task::{Context, Poll, Waker, ready};

use super::active_calls::ActiveCall;
use super::evaluation::Evaluation;
use super::handle::Limiter;
use super::queue::{Deadline, Waiter};
use super::scope_id::ScopeId;
use super::transaction::{GLOBAL, KEY, Transaction};
use crate::admission::{
    Backend, Call, Completion, CompletionEvent, Permit, Quota, Reason, Rejected, Reservation,
};
use crate::outcome::Outcome;
use crate::stats::{Event, EventSet};
use crate::time::{LATEST, Nanos};

/// Dropping it cancels it.
pub(crate) struct LocalReservation {
    limiter: Limiter,
    state: ReservationState,
}

/// Apart from the limiter, which each transaction borrows.
struct ReservationState {
    call: Call,
    active: ActiveCall,
    id: u64,
    deadline: Deadline,
    stage: Stage,
    events: EventSet,
    /// It counts in the `waiting` gauge, from its first queue until it is ready.
    is_waiting: bool,
    has_waited: bool,
}

enum Stage {
    /// In the queue of the scope at this index, or granted there since the last poll.
    Queued(usize),
    /// It has its quota and its in-flight slots.
    Ready,
    Rejected(Box<Rejected>),
    /// Committed or cancelled.
    Ended,
}

impl Backend for Limiter {
    type Reservation = LocalReservation;

    #[inline]
    fn reserve(&self, call: Call, max_wait: Nanos, _: bool) -> LocalReservation {
        let mut transaction = Transaction::new(self, call, self.recorder().now());
        transaction.lock_and_evaluate(max_wait, None);
        LocalReservation::new(&mut transaction, max_wait)
    }
}

impl LocalReservation {
    /// Reserves quota for a call that has been evaluated, or queues it if it would fit within
    /// `max_wait`. It releases the transaction's locks.
    pub(crate) fn new(transaction: &mut Transaction<'_>, max_wait: Nanos) -> Self {
        let mut state = ReservationState {
            call: transaction.call,
            active: transaction.active,
            id: 0,
            deadline: Deadline::new(transaction.start_time.saturating_add(max_wait)),
            stage: Stage::Ended,
            events: EventSet::default(),
            is_waiting: false,
            has_waited: false,
        };
        transaction.lock_global();
        if let Err(rejected) = state.start(transaction, max_wait) {
            state.reject(transaction, rejected);
        }
        (state.active, state.events) = (transaction.active, transaction.events);
        transaction.unlock();
        Self { limiter: transaction.limiter.clone(), state }
    }
}

impl ReservationState {
    fn start(
        &mut self,
        transaction: &mut Transaction<'_>,
        max_wait: Nanos,
    ) -> Result<(), Rejected> {
        let Some(global) = &mut transaction.locks.global else {
            self.stage = Stage::Ready;
            return Ok(());
        };
        if let Some(rejected) = transaction.evaluation.rejected {
            let behind_keys =
                global.open(transaction.start_time).estimate_behind_key_queues(self.call.cost);
            // A cap that rejects alone stays the reason.
            let rejected = rejected.or_longer(rejected.retry_after().and(behind_keys));
            let can_wait = !transaction.evaluation.is_final && rejected.wait() <= max_wait;
            let reason = match rejected.reason() {
                Reason::QuotaSpent(limit) if can_wait => {
                    let waiting = &transaction.limiter.recorder().gauges().waiting;
                    (!waiting.add_if_under(global.max_waiters)).then_some(Reason::QueueFull(limit))
                }
                reason => Some(reason),
            };
            if let Some(reason) = reason {
                let estimated = (max_wait >= LATEST).then(|| transaction.estimate_rejection());
                return Err(Rejected::new(reason, rejected.or_longer(estimated.flatten()).wait()));
            }
            (self.is_waiting, self.has_waited) = (true, true);
        }
        global.last_reservation_id += 1;
        self.id = global.last_reservation_id;
        if transaction.locks.key.is_some() && !global.rule.tier(None).limits.is_empty() {
            self.deadline.enforce(transaction.limiter.recorder().clock().alarm_slack());
        }

        transaction.insert_key();
        let [key_must_wait, global_must_wait] = transaction.is_rejected_by;
        self.enter_scope(transaction, KEY, key_must_wait);
        if key_must_wait {
            let now = transaction.active.charge.time;
            if let Some(mut global) = transaction.locks.open(GLOBAL, now) {
                *global.key_queued_cost() += u128::from(self.call.cost);
            }
            return Ok(());
        }
        self.enter_scope(transaction, GLOBAL, global_must_wait);
        if global_must_wait { Ok(()) } else { self.acquire_slots(transaction) }
    }

    /// Queues the call in the scope at `index`, or reserves its quota there.
    #[inline(always)]
    fn enter_scope(&mut self, transaction: &mut Transaction<'_>, index: usize, must_wait: bool) {
        let Transaction { locks, active, .. } = transaction;
        let Some(mut scope) = locks.open(index, active.charge.time) else { return };
        let Self { call: Call { cost, tier, .. }, deadline, .. } = *self;
        self.stage = Stage::Queued(index);
        if must_wait {
            let scope_id = active.key_scope.filter(|_| index == KEY).unwrap_or(ScopeId::Global);
            let waiter = Waiter { cost, tier, scope_id, deadline, waker: None, timer_thread: None };
            scope.enqueue(self.id, waiter);
        } else {
            scope.reserve(scope.rule.tier(tier), cost, false);
        }
    }

    /// Advances as far as the queues allow.
    fn poll(
        &mut self,
        transaction: &mut Transaction<'_>,
        waker: &Waker,
        old_waker: &mut Option<Waker>,
    ) -> Poll<Result<(), Rejected>> {
        while let Stage::Queued(index) = self.stage {
            let Transaction { limiter, locks, active, wakeups, .. } = transaction;
            let mut scope =
                locks.open(index, active.charge.time).expect("`resume` locked the scope");
            let status = scope
                .queue()
                .map_or(Poll::Ready(Ok(())), |queue| queue.poll(self.id, waker, old_waker));
            limiter.state().grant_waiters(&mut scope, wakeups);
            if let Err(rejected) = ready!(status) {
                self.withdraw(transaction);
                // On a retry, it would queue behind all that are waiting now.
                return Poll::Ready(Err(rejected.or_longer(transaction.estimate_rejection())));
            }
            if index == KEY {
                self.enter_global_scope(transaction)
            } else {
                self.acquire_slots(transaction)
            }?;
        }
        Poll::Ready(Ok(()))
    }

    /// For a call that has just been granted its key's quota.
    fn enter_global_scope(&mut self, transaction: &mut Transaction<'_>) -> Result<(), Rejected> {
        let Transaction { limiter, locks, active, wakeups, .. } = transaction;
        self.deadline.enforce(limiter.recorder().clock().alarm_slack());
        let mut scope = locks.open(GLOBAL, active.charge.time).expect("`resume` locked the scope");
        limiter.state().grant_waiters(&mut scope, wakeups);
        scope.revoke_leases(None);
        let mut evaluation = Evaluation::new(scope.now);
        scope.evaluate_limits(scope.rule.tier(None), self.call.cost, &mut evaluation);
        evaluation.rejected.filter(|_| evaluation.is_final).map_or(Ok(()), Err)?;
        let must_wait = evaluation.rejected.is_some() || scope.has_waiters();
        *scope.key_queued_cost() -= u128::from(self.call.cost);
        self.enter_scope(transaction, GLOBAL, must_wait);
        Ok(())
    }

    #[inline(always)]
    fn acquire_slots(&mut self, transaction: &mut Transaction<'_>) -> Result<(), Rejected> {
        self.stop_waiting(transaction.limiter);
        transaction.acquire_slots().map(|()| self.stage = Stage::Ready)
    }

    fn stop_waiting(&mut self, limiter: &Limiter) {
        if std::mem::take(&mut self.is_waiting) {
            limiter.recorder().gauges().waiting.subtract(1);
        }
    }

    #[cold]
    fn reject(&mut self, transaction: &mut Transaction<'_>, rejected: Rejected) {
        self.withdraw(transaction);
        self.stage = Stage::Rejected(Box::new(rejected));
    }

    /// Leaves the queues and releases the reserved quota.
    fn withdraw(&mut self, transaction: &mut Transaction<'_>) {
        let Transaction { limiter, locks, active, wakeups, .. } = transaction;
        self.stop_waiting(limiter);
        let stage = std::mem::replace(&mut self.stage, Stage::Ended);
        for index in [GLOBAL, KEY] {
            let Some(mut scope) = locks.open(index, active.charge.time) else { continue };
            match (&stage, index) {
                (Stage::Ended | Stage::Rejected(_), _) => return,
                (Stage::Queued(KEY), GLOBAL) => {
                    *scope.key_queued_cost() -= u128::from(self.call.cost)
                }
                _ => scope.withdraw(self.id, self.call.cost, wakeups),
            }
            limiter.state().grant_waiters(&mut scope, wakeups);
        }
    }

    #[inline(always)]
    fn resume<T>(
        &mut self,
        limiter: &Limiter,
        step: impl FnOnce(&mut Self, &mut Transaction<'_>) -> T,
    ) -> T {
        let mut transaction = Transaction::new(limiter, self.call, limiter.recorder().now());
        transaction.resume(&self.active);
        let result = step(self, &mut transaction);
        transaction.unlock();
        result
    }
}

impl Reservation for LocalReservation {
    #[inline]
    fn status(&self) -> Poll<Result<(), Rejected>> {
        match &self.state.stage {
            Stage::Queued(_) => Poll::Pending,
            Stage::Rejected(rejected) => Poll::Ready(Err(**rejected)),
            Stage::Ready | Stage::Ended => Poll::Ready(Ok(())),
        }
    }

    /// # Panics
    ///
    /// If it must wait, on a clock other than the manual one, outside a tokio runtime.
    fn poll(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Rejected>> {
        let mut old_waker = None;
        if self.status().is_pending() {
            self.state.resume(&self.limiter, |state, transaction| {
                if let Poll::Ready(Err(rejected)) =
                    state.poll(transaction, cx.waker(), &mut old_waker)
                {
                    state.reject(transaction, rejected);
                }
                state.active = transaction.active;
            });
        }
        if self.status().is_pending() {
            self.limiter.recorder().clock().assert_can_ring();
        }
        self.status()
    }

    fn commit(&mut self) -> Permit {
        assert!(
            matches!(self.state.stage, Stage::Ready),
            "only a ready reservation can be committed"
        );
        self.state.resume(&self.limiter, |state, transaction| {
            state.stage = Stage::Ended;
            transaction.events = state.events;
            transaction.events.set(Event::OccupiedPass, state.has_waited && state.call.priority);
            transaction.charge_reserved();
            // The first call of a thread takes the global lock.
            transaction.unlock();
            let permit = self.limiter.with_thread_cache(|thread| transaction.finish(thread));
            state.events = transaction.events;
            permit
        })
    }

    #[inline]
    fn cancel(&mut self) {
        if matches!(self.state.stage, Stage::Ready) {
            let event = CompletionEvent {
                response: None,
                outcome: Some(Outcome::Cancelled),
                has_ended: true,
            };
            let completion = Completion::new(event, self.limiter.recorder().now(), 0);
            self.state.active.complete(self.limiter.state(), &completion, &mut None);
        }
        if matches!(self.state.stage, Stage::Ready | Stage::Queued(_)) {
            self.state.resume(&self.limiter, ReservationState::withdraw);
        }
    }

    fn take_events(&mut self) -> EventSet {
        std::mem::take(&mut self.state.events)
    }

    fn take_quotas(&mut self) -> Vec<Quota> {
        self.limiter.quotas(self.state.call)
    }
}

impl AsRef<Limiter> for LocalReservation {
    fn as_ref(&self) -> &Limiter {
        &self.limiter
    }
}

impl Drop for LocalReservation {
    fn drop(&mut self) {
        self.cancel();
    }
}
