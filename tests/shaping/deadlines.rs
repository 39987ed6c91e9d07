//! The longest wait, where a call meets its key's queue and then the overall one.

use std::time::Duration;

use futures_util::future::join_all;
use proptest::collection::vec;
use tower_sliding_window::{Clock, Limiter, Reason, Rule};

use crate::rig::{Rig, Stack, Task, job};
use crate::support::{by, check, ms, secs};

#[test]
fn calls_that_wait_for_their_keys_count_in_the_wait_for_the_overall_limit() {
    let one_key_after_another: fn(u64) -> u64 = |id| id / 15;
    for key_of in [one_key_after_another, |id| id % 6] {
        let rig = Rig::new(Rule::per_second(10).and(Rule::per_second(5).per_key()));
        let service = rig.waiting(secs(2));
        let start = |id| service.start(job(id).key(key_of(id) as u8));
        let mut tasks = Vec::from_iter((0..90).map(start));
        assert_eq!(rig.stats.total().block, 60);
        assert_eq!(tasks[89].refusal().retry_after(), Some(secs(3)));

        rig.run_until(2000, &mut tasks);
        assert_eq!((rig.arrivals().len(), rig.stats.waiting()), (30, 0));
    }
}

#[test]
fn a_waiter_that_leaves_its_keys_queue_no_longer_counts_in_the_overall_wait() {
    let rig = Rig::new(Rule::per_second(1).and(Rule::per_second(1).per_key()));
    let service = rig.waiting(secs(1));
    drop([0, 1].map(|id| service.start(job(id).key(1))));
    let mut tasks = [service.start(job(2).key(1))];
    rig.run_until(1000, &mut tasks);
    assert!(service.start(job(3).key(2)).is_pending());
    assert_eq!(rig.arrivals(), [(0, 0), (2, 1000)]);
}

#[test]
fn a_waiter_is_refused_once_the_other_limit_has_put_its_turn_out_of_reach() {
    let rig = Rig::new(Rule::per_second(1).and(Rule::new(1, secs(2)).per_key()));
    let service = rig.waiting(ms(2500));
    let mut tasks = [(0, 1), (1, 2), (2, 2)].map(|(id, key)| service.start(job(id).key(key)));
    rig.run_until(2000, &mut tasks);
    assert_eq!(rig.arrivals(), [(0, 0), (1, 1000)]);
    assert_eq!(tasks[2].refusal().retry_after(), Some(secs(1)));
}

#[test]
fn an_overall_limit_that_arrives_during_a_wait_keeps_no_call_past_its_deadline() {
    let per_key = || Rule::per_second(1).per_key();
    let rig = Rig::new(per_key());
    let calls = [(0, 0), (1, 1500), (2, 60_000), (3, 3500)];
    let mut tasks = calls.map(|(id, wait)| rig.waiting(ms(wait)).start(job(id).key(1)));
    rig.limiter.set_rule(Rule::new(1, secs(10)).and(per_key()));
    drop(rig.limiter.try_acquire_with(by(2)).unwrap());

    rig.run_until(1500, &mut tasks);
    assert!(!tasks[1].is_pending(), "it is stuck in the overall queue");
    rig.run_until(3500, &mut tasks);
    assert!(!tasks[3].is_pending(), "it is stuck in its key's queue");
    rig.run_until(10_000, &mut tasks);
    assert_eq!(rig.arrivals(), [(0, 0), (2, 10_000)]);
}

#[test]
fn a_call_that_only_a_cap_refuses_is_told_so_while_other_keys_wait() {
    let rig = Rig::new("100/s and 1 in flight and 1/s per key".parse().unwrap());
    let _waiters = [0, 1].map(|id| rig.waiting(secs(5)).start(job(id).key(1)));
    let _in_flight = rig.limiter.try_acquire_with(by(2)).unwrap();
    let rejected = rig.backpressure().start(job(2)).refusal();
    assert_eq!(rejected.reason(), Reason::TooManyInFlight { max: 1, per_key: false });
}

/// A call is the milliseconds until the next, a key, a cost and its longest wait.
fn assert_none_waits_past_its_deadline(rule: &str, calls: Vec<(u64, u8, u64, u64)>) {
    let rig = Rig::new(rule.parse().unwrap());
    let (mut calls, mut tasks, mut deadlines) = (calls.into_iter(), Vec::new(), Vec::new());
    let (mut now, mut next_call) = (0, 0);
    while calls.len() > 0 || tasks.iter().any(Task::is_pending) {
        while let Some((gap, key, cost, wait)) = (now == next_call).then(|| calls.next()).flatten()
        {
            tasks.push(rig.waiting(ms(wait)).start(job(0).key(key).cost(cost)));
            deadlines.push(now + wait);
            next_call += gap;
        }
        now += 1;
        rig.run_until(now, &mut tasks);
        for (task, &deadline) in tasks.iter().zip(&deadlines) {
            assert!(now < deadline || !task.is_pending(), "still waiting at {now} ms");
        }
    }
}

#[test]
fn a_paced_waiter_gains_from_the_warmth_that_its_wait_counted_on() {
    let calls = vec![(19, 0, 2, 0), (24, 0, 1, 15), (16, 0, 1, 0), (9, 0, 2, 25), (23, 0, 2, 56)];
    assert_none_waits_past_its_deadline("9/100ms (paced, warm up 200ms)", calls);
}

#[test]
fn no_call_waits_past_its_deadline() {
    const RULES: [&str; 7] = [
        "6/100ms (warm up 300ms)",
        "20/100ms (warm up 500ms)",
        "6/100ms and 3/100ms per key",
        "4/50ms and 3/170ms per key",
        "5/170ms and 9/400ms and 3/40ms per key",
        "8/100ms (paced) and 4/100ms per key (warm up 300ms)",
        "9/100ms (warm up 200ms) and 3/100ms per key (paced)",
    ];
    let calls = vec((0..25_u64, 0..4_u8, 1..=3_u64, 0..400_u64), 1..60);
    check(400, (0..RULES.len(), calls), |(rule, calls)| {
        assert_none_waits_past_its_deadline(RULES[rule], calls);
    });
}

#[tokio::test(start_paused = true)]
async fn a_timer_that_rounds_up_does_not_cost_a_waiter_its_turn() {
    let window = Duration::from_micros(100_500);
    let rule = Rule::new(5, window).and(Rule::new(1, window).per_key());
    let limiter = Limiter::with_clock(rule, Clock::tokio());
    let calls = [(); 3].map(|()| limiter.acquire_with(by(1), 2 * window));
    assert!(join_all(calls).await.iter().all(Result::is_ok));
}

#[test]
fn a_call_with_no_deadline_that_finds_the_queue_full_is_told_the_whole_wait() {
    let rig = Rig::new(Rule::per_second(1).max_waiters(3));
    let tasks = rig.backpressure().start_all(0..5);
    assert_eq!(tasks[4].refusal().retry_after(), Some(secs(4)));
}
