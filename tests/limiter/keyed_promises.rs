//! Promises 1 to 4 per key and stacked, with costs, tiers, refunds and dry runs.

use std::cell::Cell;

use tower_sliding_window::{Limiter, ManualClock, Permit, Reason, Rejected, Rule};

use crate::oracle::{Opinion, Oracle};
use crate::scenario::{Event, Limits, Mix, Request, scenarios};
use crate::support::{Crew, assert_at_rest, check, flood, manual, ns};

/// Plays events on a limiter, and holds each decision against the oracle.
struct Player<'a> {
    limiter: Limiter,
    clock: ManualClock,
    crew: Crew,
    oracle: Oracle,
    /// Added to every rule. It may bring slack, so promise 2 is checked only without it.
    strain: Option<&'a Rule>,
    open: Vec<(usize, Permit)>,
    verdicts: Vec<Result<(), Rejected>>,
    would_block: u64,
    /// Refusals that only the strain can explain.
    early: u64,
}

impl<'a> Player<'a> {
    fn new(limits: &Limits, strain: Option<&'a Rule>) -> Self {
        let ((limiter, clock), crew) = (manual(Rule::unlimited()), Crew::new());
        let (oracle, open, verdicts) = Default::default();
        let mut player =
            Self { limiter, clock, crew, oracle, strain, open, verdicts, would_block: 0, early: 0 };
        player.set_rule(limits);
        player
    }

    fn now(&self) -> u64 {
        self.clock.now().as_nanos() as u64
    }

    fn set_rule(&mut self, limits: &Limits) {
        self.limiter.set_rule(self.strain.into_iter().cloned().fold(limits.rule(), Rule::and));
        self.oracle.set_rule(limits, self.now());
    }

    fn play(mut self, events: &[Event]) -> Self {
        for (step, event) in (0..).zip(events) {
            match event {
                Event::Pause(time) => self.clock.advance(ns(*time)),
                Event::Call(request) => _ = self.call(request),
                Event::PatientCall(request) => self.call_patiently(request),
                Event::End(_, _) if self.open.is_empty() => {}
                Event::End(which, outcome) => {
                    let (id, permit) = self.open.remove(which.index(self.open.len()));
                    let outcome = *outcome;
                    self.crew.on(id % Crew::THREADS, move || permit.finish(outcome));
                    self.oracle.end(id, outcome);
                }
                Event::SetRule(limits) => self.set_rule(limits),
                Event::Flood => {
                    flood(&self.limiter, step * 2_000..(step + 1) * 2_000);
                    self.would_block = self.limiter.stats().total().would_block;
                }
            }
        }
        self.open.clear();
        assert_at_rest(&self.limiter.stats());
        self
    }

    fn call(&mut self, request: &Request) -> Result<(), Rejected> {
        let (limiter, call, now) = (self.limiter.clone(), request.call(), self.now());
        let verdict = self.crew.on(request.thread, move || limiter.try_acquire_with(call));
        let (tried, enforced): (Vec<_>, Vec<_>) =
            self.oracle.opinions(request, now).into_iter().partition(|o| o.spec.dry_run);
        let total = self.limiter.stats().total().would_block;
        let would_block = total > std::mem::replace(&mut self.would_block, total);

        let id = self.verdicts.len();
        let verdict = verdict.map(|permit| self.open.push((id, permit)));
        match verdict {
            Ok(()) => {
                assert!(!enforced.iter().any(|o| o.must_refuse), "over: {request:?} at {now}");
                let objects = tried.iter().any(|o| o.must_refuse);
                assert!(would_block || !objects, "the dry run missed {request:?} at {now}");
                let is_fair = tried.iter().any(|o| o.may_refuse) || self.strain.is_some();
                assert!(!would_block || is_fair, "the dry run objects to {request:?} at {now}");
                self.oracle.admit(id, request, now, would_block);
            }
            Err(rejected) => {
                assert!(!would_block, "a refusal counted as a would-be one too");
                self.check_refusal(rejected, &enforced);
            }
        }
        self.verdicts.push(verdict);
        verdict
    }

    fn check_refusal(&mut self, rejected: Rejected, enforced: &[Opinion]) {
        let never_fits = enforced.iter().any(|o| o.never_fits);
        let limit = match rejected.reason() {
            Reason::NeverFits(limit) if never_fits => limit,
            Reason::QuotaSpent(limit) if !never_fits => limit,
            _ => panic!("the wrong reason: {rejected}"),
        };
        assert_eq!(rejected.retry_after().is_none(), never_fits);
        let is_named = |o: &&Opinion| {
            o.per_key == limit.is_per_key() && ns(o.spec.length) == limit.window().length()
        };
        let named = enforced.iter().find(is_named).expect("it names an enforced limit");
        let has_slack = named.per_key && self.strain.is_some();
        assert!(named.may_refuse || has_slack, "needlessly under at {}: {rejected}", self.now());
        self.early += u64::from(!named.may_refuse);
    }

    /// Promise 3.
    fn call_patiently(&mut self, request: &Request) {
        let Some(wait) = self.call(request).err().and_then(|r| r.retry_after()) else { return };
        self.clock.advance(wait - ns(1));
        assert_eq!(self.call(request).map_err(|r| r.retry_after()), Err(Some(ns(1))));
        self.clock.advance(ns(1));
        let thread = (request.thread + self.verdicts.len() % 2) % Crew::THREADS;
        assert_eq!(self.call(&Request { thread, ..*request }), Ok(()), "at its retry time");
    }
}

#[test]
fn stacked_limits_are_neither_over_nor_under_and_tell_an_honest_retry_time() {
    check(150, scenarios(Mix { retries: true, ..Mix::default() }), |(limits, events)| {
        Player::new(&limits, None).play(&events);
    });
}

#[test]
fn the_promises_hold_across_changes_of_rule() {
    let mix = Mix { retries: true, changes: true, ..Mix::default() };
    check(250, scenarios(mix), |(limits, events)| _ = Player::new(&limits, None).play(&events));
}

/// Plays the events twice, the second time without every other refused call.
fn assert_refusals_cost_nothing(limits: &Limits, mut events: Vec<Event>, strain: Option<&Rule>) {
    let mut verdicts = Player::new(limits, strain).play(&events).verdicts.into_iter();
    let (mut expected, mut refusals) = (Vec::new(), 0);
    events.retain(|event| {
        let Event::Call(_) = event else { return true };
        let verdict = verdicts.next().unwrap();
        refusals += u32::from(verdict.is_err());
        let stays = verdict.is_ok() || refusals % 2 == 0;
        expected.extend(stays.then_some(verdict));
        stays
    });
    assert_eq!(Player::new(limits, strain).play(&events).verdicts, expected);
}

#[test]
fn leaving_out_refused_calls_changes_no_verdict_for_any_key() {
    check(60, scenarios(Mix { changes: true, ..Mix::default() }), |(limits, events)| {
        assert_refusals_cost_nothing(&limits, events, None);
    });
}

#[test]
fn leaving_out_refused_calls_changes_no_verdict_in_shared_windows() {
    let no_room = Rule::unlimited().max_keys(0);
    check(30, scenarios(Mix { changes: true, ..Mix::default() }), |(limits, events)| {
        assert_refusals_cost_nothing(&limits, events, Some(&no_room));
    });
}

#[test]
fn keys_that_move_in_and_out_of_shared_windows_are_never_over() {
    check(100, (scenarios(Mix { changes: true, ..Mix::default() }), 0..3u64), |(scenario, cap)| {
        let ((limits, events), cap) = (scenario, Rule::unlimited().max_keys(cap));
        Player::new(&limits, Some(&cap)).play(&events);
    });
}

#[test]
fn under_floods_at_the_cap_no_key_is_over_and_retry_times_are_honest() {
    let mix = Mix { only_per_key: true, retries: true, floods: true, ..Mix::default() };
    let (cap, early) = (Rule::unlimited().max_keys(2), Cell::new(0));
    check(40, scenarios(mix), |(limits, events)| {
        early.set(early.get() + Player::new(&limits, Some(&cap)).play(&events).early);
    });
    assert!(early.get() > 0, "no key shared a window with a flood");
}
