//! Random stacked rules, and random things that happen under them. Times are in nanoseconds.

use proptest::bool::weighted;
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::{Index, select, subsequence};
use tower_sliding_window::{Call, Outcome, Rule, Window};

use crate::support::{Crew, by, ns};

/// Windows and most pauses are whole ticks, so calls often fall on an edge or an expiry.
const TICK: u64 = 10_000_000;

/// One limit. Its quota is for the usual tier.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Spec {
    pub(crate) quota: u64,
    pub(crate) length: u64,
    pub(crate) buckets: u32,
    pub(crate) dry_run: bool,
    pub(crate) refunds_success: bool,
}

impl Spec {
    pub(crate) fn width(&self) -> u64 {
        self.length / u64::from(self.buckets)
    }

    fn rule(&self, factor: u64) -> Rule {
        let window = Window::from(ns(self.length)).with_buckets(self.buckets);
        let rule = Rule::new(self.quota * factor, window);
        let rule = if self.refunds_success { rule.refund_on(Outcome::Success) } else { rule };
        if self.dry_run { rule.dry_run() } else { rule }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Tier {
    Usual,
    /// Three times each per-key quota.
    Pro,
    /// No per-key limits.
    Staff,
}

#[derive(Clone, Debug)]
pub(crate) struct Limits {
    pub(crate) overall: Vec<Spec>,
    pub(crate) per_key: Vec<Spec>,
}

impl Limits {
    pub(crate) fn rule(&self) -> Rule {
        let stack = |specs: &[Spec], factor| {
            specs.iter().map(|spec| spec.rule(factor)).fold(Rule::unlimited(), Rule::and)
        };
        stack(&self.overall, 1)
            .and(stack(&self.per_key, 1).per_key())
            .tier("pro", stack(&self.per_key, 3))
            .tier("staff", Rule::unlimited())
    }
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Request {
    pub(crate) key: Option<u8>,
    pub(crate) tier: Tier,
    pub(crate) cost: u64,
    pub(crate) thread: usize,
}

impl Request {
    pub(crate) fn call(&self) -> Call {
        let call = self.key.map_or(Call::new(), by).cost(self.cost);
        match self.tier {
            Tier::Usual => call,
            Tier::Pro => call.tier("pro"),
            Tier::Staff => call.tier("staff"),
        }
    }
}

#[derive(Clone, Debug)]
pub(crate) enum Event {
    Pause(u64),
    Call(Request),
    /// A call that, if it is refused, comes back when it was told to.
    PatientCall(Request),
    /// One of the open calls ends.
    End(Index, Outcome),
    SetRule(Limits),
    /// Enough new keys to reach most of the windows that are shared at the cap.
    Flood,
}

/// Which rules and events to draw.
#[derive(Clone, Copy, Default)]
pub(crate) struct Mix {
    pub(crate) only_per_key: bool,
    pub(crate) retries: bool,
    pub(crate) changes: bool,
    pub(crate) floods: bool,
}

/// The lengths within a scope differ, which leaves one way to pair them across a change.
fn specs(most: usize, quota: u64) -> impl Strategy<Value = Vec<Spec>> {
    let lengths = subsequence(vec![10, 25, 100, 300], 0..=most).prop_shuffle();
    let quota = prop_oneof![1 => Just(0), 40 => 1..quota];
    let rest = (quota, select(vec![1, 2, 7, 10, 100]), weighted(0.2), weighted(0.3));
    (lengths, vec(rest, most)).prop_map(|(lengths, rest)| {
        let spec = |(ticks, (quota, buckets, dry_run, refunds_success)): (u64, _)| Spec {
            quota,
            length: ticks * TICK,
            buckets,
            dry_run,
            refunds_success,
        };
        lengths.into_iter().zip(rest).map(spec).collect()
    })
}

fn limits(mix: Mix) -> impl Strategy<Value = Limits> {
    (specs(if mix.only_per_key { 0 } else { 2 }, 60), specs(3, 12))
        .prop_map(|(overall, per_key)| Limits { overall, per_key })
}

fn requests() -> impl Strategy<Value = Request> {
    let key = prop_oneof![6 => Just(Some(0)), 6 => (1..4u8).prop_map(Some), 1 => Just(None)];
    let tier = prop_oneof![8 => Just(Tier::Usual), 3 => Just(Tier::Pro), 1 => Just(Tier::Staff)];
    let cost = prop_oneof![6 => Just(1), 3 => 0..5u64, 1 => 0..30u64];
    (key, tier, cost, 0..Crew::THREADS).prop_map(|(key, tier, cost, thread)| Request {
        key,
        tier,
        cost,
        thread,
    })
}

/// A first rule, and what happens next.
pub(crate) fn scenarios(mix: Mix) -> impl Strategy<Value = (Limits, Vec<Event>)> {
    let ticks = prop_oneof![12 => 1..4u64, 3 => select(vec![10, 25, 100]), 1 => 0..400u64];
    let pause = (ticks, select(vec![0, 0, 0, 1, TICK - 1])).prop_map(|(t, odd)| t * TICK + odd);
    let outcome = select(vec![Outcome::Success, Outcome::Success, Outcome::ClientError]);
    let event = prop_oneof![
        25 => pause.prop_map(Event::Pause),
        100 => requests().prop_map(Event::Call),
        40 => (any::<Index>(), outcome).prop_map(|(which, outcome)| Event::End(which, outcome)),
        6 => requests().prop_map(Event::PatientCall),
        6 => limits(mix).prop_map(Event::SetRule),
        2 => Just(Event::Flood),
    ];
    (limits(mix), vec(event, 1..200)).prop_map(move |(limits, mut events)| {
        events.retain(|event| match event {
            Event::PatientCall(_) => mix.retries,
            Event::SetRule(_) => mix.changes,
            Event::Flood => mix.floods,
            _ => true,
        });
        (limits, events)
    })
}
