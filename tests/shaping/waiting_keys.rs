//! Waiting under per-key limits, alone and stacked on an overall one.

use tower_sliding_window::{Reason, Rule};

use crate::rig::{Rig, Stack, Task, job, run_woken};
use crate::support::{passes, secs};

/// A job for each of these keys, numbered in order.
fn start(service: &impl Stack, keys: impl IntoIterator<Item = u8>) -> Vec<Task> {
    (0..).zip(keys).map(|(id, key)| service.start(job(id).key(key))).collect()
}

fn stacked(overall: u64, per_key: u64) -> Rule {
    Rule::per_second(overall).and(Rule::per_second(per_key).per_key())
}

#[test]
fn a_key_over_its_limit_holds_nobody_else_up() {
    for rule in [Rule::per_second(1).per_key(), stacked(10, 1)] {
        let rig = Rig::new(rule);
        let mut tasks = start(&rig.waiting(secs(2)), [1, 1, 1, 1, 2, 2]);
        assert_eq!(tasks[3].refusal().retry_after(), Some(secs(3)));

        rig.run_until(3000, &mut tasks);
        assert_eq!(rig.arrivals(), [(0, 0), (4, 0), (1, 1000), (5, 1000), (2, 2000)]);
    }
}

#[test]
fn a_keys_quota_counts_from_the_end_of_its_wait_for_the_overall_limit() {
    let rule = Rule::per_second(1).and(Rule::new(1, secs(2)).per_key());
    let rig = Rig::new(rule);
    let mut tasks = start(&rig.waiting(secs(5)), [1, 2, 2]);
    rig.run_until(3000, &mut tasks);
    assert_eq!(rig.arrivals(), [(0, 0), (1, 1000), (2, 3000)]);
}

#[test]
fn a_dropped_waiter_gives_back_both_its_keys_quota_and_the_overall() {
    for dropped_at in [0, 1] {
        let rig = Rig::new(stacked(1, 1));
        let tasks = start(&rig.waiting(secs(5)), [1, 2, 2]);
        rig.clock.advance(secs(dropped_at));
        drop(tasks);

        let used = rig.limiter.quotas(job(0).key(2).call()).into_iter().map(|quota| quota.used);
        assert_eq!(Vec::from_iter(used), [1 - dropped_at, 0]);
    }
}

#[test]
fn the_bound_on_waiters_is_over_all_keys() {
    let rig = Rig::new(Rule::per_second(1).per_key().max_waiters(2));
    let tasks = start(&rig.waiting(secs(5)), [1, 2, 3, 1, 2, 3]);
    assert_eq!(rig.stats.waiting(), 2);
    assert!(matches!(tasks[5].refusal().reason(), Reason::QueueFull(_)));
}

#[test]
fn keys_beyond_the_cap_wait_too_and_never_get_more_than_their_limit() {
    let rig = Rig::new(Rule::per_second(1).per_key().max_keys(2));
    let mut tasks = start(&rig.waiting(secs(60)), (0..3).flat_map(|_| 0..20));
    assert_eq!(rig.stats.keys_held(), 2);
    (1..=60).for_each(|_| (rig.clock.advance(secs(1)), run_woken(&mut tasks)).1);

    let arrivals = rig.arrivals();
    for key in 0..20 {
        let times = Vec::from_iter(arrivals.iter().filter(|a| a.0 % 20 == key).map(|a| a.1));
        assert!(times.len() == 3 && times.windows(2).all(|t| t[1] >= t[0] + 1000), "{times:?}");
    }
}

#[test]
fn a_key_with_a_late_waiter_is_not_swept_away() {
    let rig = Rig::new(Rule::per_second(1).per_key());
    let mut tasks = start(&rig.waiting(secs(5)), [1, 1, 1]);
    rig.clock.advance(secs(60));
    // Other traffic drives the sweep.
    passes(&rig.limiter, 10);

    rig.run_until(61_000, &mut tasks);
    assert_eq!(rig.arrivals(), [(0, 0), (1, 60_000), (2, 61_000)]);
}

#[test]
fn waiters_go_when_a_new_rule_has_no_keys() {
    let rig = Rig::new(Rule::per_minute(1).per_key());
    let mut tasks = start(&rig.waiting(secs(600)), [1, 1, 1]);
    rig.limiter.set_rule(Rule::per_second(1));
    rig.run_until(1000, &mut tasks);
    assert_eq!(rig.arrivals(), [(0, 0), (1, 0), (2, 1000)]);
}
