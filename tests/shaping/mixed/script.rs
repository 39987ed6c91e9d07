//! Random things for callers to do, and the rules that they do them under.

use std::ops::Range;

use proptest::collection::vec;
use proptest::prelude::*;

use crate::rig::Job;

/// The window of every limit in [`RULES`].
pub(super) const WINDOW_MS: u64 = 100;
pub(super) const KEYS: [Option<u8>; 4] = [None, Some(1), Some(2), Some(3)];
const ANY: u64 = u64::MAX;

/// A rule, and the most that it allows overall and to one key.
pub(super) const RULES: [(&str, u64, u64); 10] = [
    ("4/100ms", 4, ANY),
    ("12/100ms; 5 waiters", 12, ANY),
    ("2/100ms (1 bucket)", 2, ANY),
    ("3/100ms per key", ANY, 3),
    ("6/100ms and 3/100ms per key", 6, 3),
    ("5/100ms and 4/100ms per key; 1 keys", 5, 4),
    ("8/100ms (paced) and 4/100ms per key (warm up 300ms)", 8, 4),
    ("9/100ms (warm up 200ms) and 2/100ms (dry run) and 3/100ms per key (paced)", 9, 3),
    ("5/100ms and 2 in flight and 1 in flight per key", 5, ANY),
    ("6/100ms and break at 1 errors (min 1 calls, open for 50ms)", 6, ANY),
];

#[derive(Clone, Copy, Debug)]
pub(super) enum Step {
    /// A job, and how long it may wait if it has no priority.
    Call(Job, u64),
    /// Back-pressure, with a pause between `Ready` and the call.
    Reserve,
    Advance(u64),
    PollWoken,
    /// One of the pending calls, woken or not.
    Poll(usize),
    Drop(usize),
    SetRule(usize),
}

pub(super) fn script(steps: Range<usize>) -> impl Strategy<Value = Vec<Step>> {
    let cost = prop_oneof![6 => Just(1), 3 => 0..=5_u64];
    let job = (0..KEYS.len(), cost, prop::bool::weighted(0.3), prop::bool::weighted(0.2)).prop_map(
        |(key, cost, priority, fails)| Job { id: 0, key: KEYS[key], cost, priority, fails },
    );
    let patience = prop::sample::select(&[0, 120, 1000][..]);
    let step = prop_oneof![
        30 => (job, patience).prop_map(|(job, patience)| Step::Call(job, patience)),
        10 => Just(Step::Reserve),
        14 => (1..40_u64).prop_map(Step::Advance),
        3 => (100..400_u64).prop_map(Step::Advance),
        10 => Just(Step::PollWoken),
        8 => (0..64_usize).prop_map(Step::Poll),
        6 => (0..64_usize).prop_map(Step::Drop),
        1 => (0..RULES.len()).prop_map(Step::SetRule),
    ];
    vec(step, steps)
}
