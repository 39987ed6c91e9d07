//! A call that several rules apply to. It is charged to all of them or to none.
//!
//! Local rules are locked together while they decide, so nothing is charged on trial. No lock can be
//! kept through a wait or a round trip, so for those the call reserves its quota instead.

use std::borrow::Cow;
use std::task::{Context, Poll, ready};

use smallvec::SmallVec;

use super::record::{record_abandoned, record_decision};
use crate::admission::{Backend, Call, Permit, Permits, Quota, Rejected, Reservation};
use crate::limiter::{Limiter, LocalReservation, Transaction, admit_at_once};
use crate::stats::{Event, EventSet};
use crate::time::Nanos;

/// The call, as one rule sees it.
pub(crate) struct MatchedRule<'a> {
    /// It decides, or for a remote rule only keeps the statistics.
    limiter: Cow<'a, Limiter>,
    call: Call,
    max_wait: Nanos,
    is_remote: bool,
    state: RuleState,
}

#[derive(Default)]
struct RuleState {
    reservation: Option<Box<dyn Reservation>>,
    rejected: Option<Rejected>,
    events: EventSet,
}

impl<'a> MatchedRule<'a> {
    /// A `remote` reservation must have no effect until it is polled.
    #[inline(always)]
    pub(crate) fn new(
        limiter: &'a Limiter,
        call: Call,
        max_wait: Nanos,
        remote: Option<Box<dyn Reservation>>,
    ) -> Self {
        let is_remote = remote.is_some();
        let state = RuleState { reservation: remote, rejected: None, events: EventSet::default() };
        Self { limiter: Cow::Borrowed(limiter), call, max_wait, is_remote, state }
    }
}

impl RuleState {
    #[inline]
    fn status(&self) -> Option<Poll<Result<(), Rejected>>> {
        self.reservation.as_ref().map(|reservation| reservation.status())
    }

    #[inline]
    fn collect_events(&mut self) -> EventSet {
        if let Some(reservation) = &mut self.reservation {
            self.events = self.events | reservation.take_events();
        }
        self.events
    }
}

pub(crate) enum Step {
    Decided(Result<Permit, Rejected>),
    /// [Poll](Coordinator::poll) it, and then advance again.
    Pending,
    /// A reload has replaced the hooks that made the call. Nothing was charged or recorded.
    Stale,
}

/// Runs the admission of one call. If it is dropped while it is pending, the call counts as abandoned.
pub(crate) struct Coordinator<'a> {
    /// In [lock order](Limiter::lock_order).
    pub(crate) rules: SmallVec<MatchedRule<'a>, 3>,
    /// Whether the caller can handle [`Step::Stale`]. It must be able to while the call is queued.
    pub(crate) can_retry: bool,
    /// How many queues the call has entered.
    queue_count: usize,
    is_pending: bool,
}

impl Coordinator<'_> {
    #[inline(always)]
    pub(crate) fn new() -> Self {
        Self { rules: SmallVec::new(), can_retry: true, queue_count: 0, is_pending: false }
    }

    pub(crate) fn into_owned(mut self) -> Coordinator<'static> {
        let to_owned = |rule: MatchedRule<'_>| MatchedRule {
            limiter: Cow::Owned(rule.limiter.into_owned()),
            call: rule.call,
            max_wait: rule.max_wait,
            is_remote: rule.is_remote,
            state: rule.state,
        };
        let rules = self.rules.drain(..).map(to_owned).collect();
        let Self { can_retry, queue_count, is_pending, .. } = self;
        Coordinator { rules, can_retry, queue_count, is_pending }
    }

    pub(crate) fn is_queued(&self) -> bool {
        self.queue_count > 0
    }

    #[inline(always)]
    fn is_stale(&self) -> bool {
        self.can_retry && self.rules.iter().any(|rule| rule.limiter.is_stale(&rule.call))
    }

    /// Goes as far as it can for a call that has already `waited` that long.
    #[inline]
    pub(crate) fn advance(&mut self, waited: Nanos) -> Step {
        self.is_pending = false;
        if self.is_stale() {
            return Step::Stale;
        }
        if let Some(permit) = self.try_admit() {
            for MatchedRule { limiter, state, .. } in &mut self.rules {
                record_decision(limiter, None, state.collect_events(), None);
            }
            return Step::Decided(Ok(permit));
        }
        let rejections = self.rules.iter().filter_map(|rule| rule.state.rejected);
        let Some(rejected) = rejections.reduce(|a, b| a.or_longer(Some(b))) else {
            self.is_pending = true;
            return Step::Pending;
        };
        if self.is_stale() {
            return Step::Stale;
        }
        if self.try_queue(waited) {
            self.is_pending = true;
            return Step::Pending;
        }
        for MatchedRule { limiter, state, .. } in &mut self.rules {
            state.reservation.iter_mut().for_each(|reservation| reservation.cancel());
            let mut events = state.collect_events();
            // It counts the calls that passed, and another rule has rejected this one.
            events.set(Event::Exempt, false);
            record_decision(limiter, None, events, state.rejected.as_ref());
        }
        Step::Decided(Err(rejected))
    }

    /// Evaluates each rule that has no reservation. If none rejects the call, it commits them all, or
    /// reserves them if a remote rule is yet to decide.
    #[inline(always)]
    fn try_admit(&mut self) -> Option<Permit> {
        let (mut is_rejected, mut must_reserve, mut last_index) = (false, false, None);
        for (index, MatchedRule { limiter, call, state, .. }) in self.rules.iter_mut().enumerate() {
            match state.status() {
                Some(Poll::Pending) => must_reserve = true,
                Some(Poll::Ready(status)) => state.rejected = status.err(),
                None if last_index.is_none() || limiter.has_limits(call) => {
                    last_index = Some(index)
                }
                None => {}
            }
            is_rejected |= state.rejected.is_some();
        }

        let (mut transactions, mut permits) = (SmallVec::<_, 2>::new(), Permits::new());
        let rules =
            self.rules.iter_mut().enumerate().filter(|(_, rule)| rule.state.reservation.is_none());
        for (index, MatchedRule { limiter, call, state, .. }) in rules {
            // The last rule with limits keeps no lock for others, and so can use its leases.
            if Some(index) == last_index && !is_rejected && !must_reserve {
                match admit_at_once(limiter, call, &mut state.events, &mut state.rejected) {
                    Some(permit) => permits.push(permit),
                    None => is_rejected = true,
                }
                continue;
            }
            transactions.push((Transaction::new(limiter, *call, limiter.recorder().now()), state));
            let (transaction, state) = transactions.last_mut().expect("it was pushed above");
            // A later rule had no limits above, and one that has only just arrived does not apply.
            if Some(index) <= last_index || call.exempt {
                state.rejected = transaction.evaluate();
                is_rejected |= state.rejected.is_some();
            }
        }
        // In reverse, since these steps can take another lock of the same limiter.
        for (transaction, state) in transactions.iter_mut().rev() {
            if is_rejected {
                transaction.unlock();
            } else if must_reserve {
                state.reservation = Some(Box::new(LocalReservation::new(transaction, 0)));
            } else {
                permits.push(transaction.commit());
            }
            state.events = state.events | transaction.events;
        }
        drop(transactions);
        (!is_rejected && !must_reserve).then(|| {
            let reservations =
                self.rules.iter_mut().filter_map(|rule| rule.state.reservation.as_mut());
            reservations.for_each(|reservation| permits.push(reservation.commit()));
            Permit::join(permits)
        })
    }

    /// Queues the call for the rule with the longest wait, if it may wait for each that rejected it.
    ///
    /// It cancels its other local reservations. But calls that each need what another was granted
    /// could then swap queues for ever, so one that has queued more often than it has rules keeps its
    /// reservations on the rules that are locked before this one.
    fn try_queue(&mut self, waited: Nanos) -> bool {
        let remaining_wait = |rule: &MatchedRule<'_>| rule.max_wait.saturating_sub(waited);
        let may_wait = |rule: &MatchedRule<'_>| {
            let fits = |rejected: Rejected| rejected.ends_within(remaining_wait(rule));
            rule.state
                .rejected
                .is_none_or(|rejected| rule.state.reservation.is_none() && fits(rejected))
        };
        let wait_of =
            |&index: &usize| self.rules[index].state.rejected.map(|rejected| rejected.wait());
        let longest = (0..self.rules.len()).max_by_key(wait_of);
        let Some(longest) = longest.filter(|_| self.rules.iter().all(may_wait)) else {
            return false;
        };
        let kept_count = if self.queue_count > self.rules.len() { longest } else { 0 };
        self.queue_count += 1;
        for (index, MatchedRule { is_remote, state, .. }) in self.rules.iter_mut().enumerate() {
            (state.events, state.rejected) = (state.collect_events(), None);
            state.reservation.take_if(|_| index >= kept_count && !*is_remote);
        }
        let rule = &mut self.rules[longest];
        let reservation = rule.limiter.reserve(rule.call, remaining_wait(rule), false);
        rule.state.reservation = Some(Box::new(reservation));
        true
    }

    /// Ready once the reservations allow the next [`advance`](Self::advance).
    pub(crate) fn poll(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        let mut poll_all = |rules: &mut [MatchedRule<'_>], is_remote| {
            let selected = rules.iter_mut().filter(|rule| rule.is_remote == is_remote);
            let reservations = selected.filter_map(|rule| rule.state.reservation.as_mut());
            let pending_count = reservations.map(|r| r.poll(cx)).filter(Poll::is_pending).count();
            if pending_count == 0 { Poll::Ready(()) } else { Poll::Pending }
        };
        ready!(poll_all(&mut self.rules, false));
        // Remote rules are asked last, since their charges take a round trip to undo.
        let is_reserved = |rule: &MatchedRule<'_>| {
            rule.is_remote || rule.state.status() == Some(Poll::Ready(Ok(())))
        };
        if self.rules.iter().all(is_reserved) {
            poll_all(&mut self.rules, true)
        } else {
            Poll::Ready(())
        }
    }

    /// The state of every rule's limits after the decision.
    pub(crate) fn take_quotas(&mut self) -> Vec<Quota> {
        let quotas = self.rules.iter_mut().flat_map(|rule| match &mut rule.state.reservation {
            Some(reservation) => reservation.take_quotas(),
            None => rule.limiter.quotas(rule.call),
        });
        quotas.collect()
    }
}

/// Decides a call that only one local rule applies to, which needs no [`Coordinator`] unless the call is
/// stale or must wait. Then it returns `None`, with nothing charged or recorded.
#[inline(always)]
pub(crate) fn admit_alone(
    limiter: &Limiter,
    call: &Call,
    max_wait: Nanos,
) -> Option<Result<Permit, Rejected>> {
    if limiter.is_stale(call) {
        return None;
    }
    let (mut events, mut rejected) = (EventSet::default(), None);
    let result = match admit_at_once(limiter, call, &mut events, &mut rejected) {
        Some(permit) => Ok(permit),
        None => Err(rejected.filter(|_| max_wait == 0 && !limiter.is_stale(call))?),
    };
    record_decision(limiter, None, events, rejected.as_ref());
    Some(result)
}

impl Drop for Coordinator<'_> {
    #[inline]
    fn drop(&mut self) {
        if self.is_pending {
            let reserved = self.rules.iter_mut().filter(|rule| rule.state.reservation.is_some());
            reserved.for_each(|rule| record_abandoned(&rule.limiter, rule.state.collect_events()));
        }
    }
}
