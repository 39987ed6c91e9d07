//! Random rules and traffic, aimed at the instants where a window can go wrong.

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::{Index, select};
use tower_sliding_window::{Rejected, Rule, Window, WindowKind};

use crate::support::{Crew, manual, ns};

/// A rule and the calls made under it. Times are in nanoseconds.
#[derive(Clone, Debug)]
pub(crate) struct Script {
    pub(crate) limit: u64,
    pub(crate) kind: WindowKind,
    pub(crate) length: u64,
    pub(crate) buckets: u32,
    pub(crate) steps: Vec<Step>,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Step {
    pub(crate) at: u64,
    pub(crate) cost: u64,
    pub(crate) thread: usize,
}

impl Script {
    pub(crate) fn window(&self) -> Window {
        Window::new(self.kind, ns(self.length)).with_buckets(self.buckets)
    }

    pub(crate) fn rule(&self) -> Rule {
        Rule::new(self.limit, self.window())
    }

    /// The width of a bucket.
    pub(crate) fn width(&self) -> u64 {
        (self.length / u64::from(self.buckets)).max(1)
    }

    /// Makes the calls on a new limiter, and returns each with its verdict.
    pub(crate) fn play(&self) -> Vec<(Step, Result<(), Rejected>)> {
        let ((limiter, clock), crew) = (manual(self.rule()), Crew::new());
        let play = |&step: &Step| {
            clock.set(ns(step.at));
            (step, crew.call(step.thread, &limiter, step.cost))
        };
        self.steps.iter().map(play).collect()
    }

    fn time_after(&self, gap: Gap) -> u64 {
        let (now, width) = (self.steps.last().map_or(0, |step| step.at), self.width());
        match gap {
            Gap::None => now,
            Gap::PercentOfBucket(percent) => now + width * percent / 100,
            Gap::PercentOfWindow(percent) => now + self.length * percent / 100,
            Gap::ToEdge { early } => (now / width + 1) * width - u64::from(early),
            Gap::ToExpiry { of, early } => {
                let expiries = self.steps.iter().map(|step| step.at + self.length);
                let due: Vec<_> = expiries.filter(|&expiry| expiry > now).collect();
                if due.is_empty() { now } else { of.get(&due) - u64::from(early) }
            }
        }
    }
}

/// How far the clock moves before a call. `early` stops it one nanosecond short.
#[derive(Clone, Copy, Debug)]
enum Gap {
    None,
    PercentOfBucket(u64),
    PercentOfWindow(u64),
    ToEdge { early: bool },
    ToExpiry { of: Index, early: bool },
}

fn gaps() -> impl Strategy<Value = Gap> {
    prop_oneof![
        12 => Just(Gap::None),
        12 => (0..40u64).prop_map(Gap::PercentOfBucket),
        3 => (0..30u64).prop_map(Gap::PercentOfWindow),
        1 => (0..250u64).prop_map(Gap::PercentOfWindow),
        2 => any::<bool>().prop_map(|early| Gap::ToEdge { early }),
        3 => any::<(Index, bool)>().prop_map(|(of, early)| Gap::ToExpiry { of, early }),
    ]
}

/// Scripts for windows of these kinds, called from one thread or from several in turn.
pub(crate) fn scripts(kinds: &[WindowKind]) -> impl Strategy<Value = Script> + use<> {
    let limit = prop_oneof![1 => 0..5u64, 4 => 5..40u64, 1 => 40..100_000u64];
    // The last two are seldom a whole number of buckets, and can be less than a nanosecond each.
    let length = prop_oneof![Just(1_000_000_000), 1..2_000u64, 1..100_000_000_000_000u64];
    let buckets = prop_oneof![1..=3u32, 1..=100u32, select(vec![100, 1_000, 10_000])];
    // A cost is 1, or a percentage of the limit.
    let share = proptest::option::weighted(0.4, prop_oneof![3 => 0..25u64, 1 => 0..120u64]);
    let calls = vec((gaps(), share, 0..Crew::THREADS), 1..120);

    (limit, select(kinds.to_vec()), length, buckets, 1..=Crew::THREADS, calls).prop_map(
        |(limit, kind, length, buckets, threads, calls)| {
            let mut script = Script { limit, kind, length, buckets, steps: Vec::new() };
            for (gap, share, thread) in calls {
                let cost = share.map_or(1, |percent| (limit * percent).div_ceil(100));
                let step = Step { at: script.time_after(gap), cost, thread: thread % threads };
                script.steps.push(step);
            }
            script
        },
    )
}
