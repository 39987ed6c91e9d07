//! Waiting in the response future, and in `Limiter::acquire`.

use std::pin::pin;
use std::sync::Arc;
use std::task::{Context, Waker};

use tower_sliding_window::{Call, Outcome, Reason, Rule, Window, WindowKind};

use crate::rig::{Rig, Stack, Task, Wakes, job, run_woken};
use crate::support::{assert_at_rest, counts, ms, passes, secs, told_to_wait};

#[test]
fn calls_that_fit_in_time_go_in_order_and_the_rest_are_refused_at_once() {
    let rig = Rig::new(Rule::per_second(2));
    let mut tasks = rig.waiting(secs(2)).start_all(0..8);
    assert_eq!(rig.arrivals(), [(0, 0), (1, 0)]);
    assert_eq!(rig.stats.waiting(), 4);
    assert!(tasks[6..].iter().all(|task| task.refusal().retry_after() == Some(secs(3))));

    rig.run_until(3000, &mut tasks);
    assert_eq!(rig.arrivals()[2..], [(2, 1000), (3, 1000), (4, 2000), (5, 2000)]);
    assert!(tasks[2..6].iter().all(|task| task.wakes.count() == 1));
    assert_eq!(counts(&rig.stats.total()), [6, 2, 6, 0, 0]);
    assert_eq!(passes(&rig.limiter, 3), 2, "the retry time was honest");
}

#[test]
fn a_cheap_call_does_not_overtake_a_costly_waiter() {
    let rig = Rig::spent(Rule::per_second(5), 3);
    let service = rig.waiting(secs(5));
    let mut tasks = [service.start(job(0).cost(5)), service.start(job(1))];
    assert_eq!(told_to_wait(&rig.limiter, 1), Some(secs(2)));

    rig.run_until(2000, &mut tasks);
    assert_eq!(rig.arrivals(), [(0, 1000), (1, 2000)]);
}

#[test]
fn waiting_is_neither_response_time_nor_in_flight() {
    let rig = Rig::spent(Rule::per_second(1), 1);
    let mut tasks = rig.waiting(secs(1)).start_all(0..1);
    assert_eq!((rig.stats.in_flight(), rig.stats.total().pass), (0, 1));

    rig.run_until(1000, &mut tasks);
    let rt = rig.stats.total().rt.unwrap();
    assert_eq!((rt.samples(), rt.max()), (1, ms(0)));
}

/// tower#71
#[test]
fn dropping_a_full_queue_makes_room_for_as_many_at_once() {
    let rig = Rig::spent(Rule::per_second(10).max_waiters(10), 10);
    let service = rig.waiting(secs(2));
    let dropped = service.start_all(0..10);
    assert!(matches!(service.start(job(10)).refusal().reason(), Reason::QueueFull(_)));

    drop(dropped);
    let mut tasks = service.start_all(20..30);
    rig.run_until(1000, &mut tasks);
    assert_eq!(rig.arrivals(), Vec::from_iter((20..30).map(|id| (id, 1000))));
    assert_eq!((rig.stats.total().abandoned, rig.stats.total().block), (10, 1));
    assert_at_rest(&rig.stats);
}

#[test]
fn the_queue_holds_16_384_by_default() {
    let rig = Rig::spent(Rule::per_second(100_000), 100_000);
    let tasks = rig.waiting(secs(1)).start_all(0..16_385);
    assert_eq!(rig.stats.waiting(), 16_384);
    assert!(matches!(tasks[16_384].refusal().reason(), Reason::QueueFull(_)));
}

#[test]
fn the_next_waiter_takes_the_place_of_one_dropped_before_or_after_its_wake_up() {
    for dropped_at in [500, 1000] {
        let rig = Rig::spent(Rule::per_second(1), 1);
        let mut tasks = rig.waiting(secs(5)).start_all(0..3);
        rig.clock.advance(ms(dropped_at));
        tasks.remove(0);

        rig.run_until(2000, &mut tasks);
        assert_eq!(rig.arrivals(), [(1, 1000), (2, 2000)]);
    }
}

#[test]
fn waiters_that_wake_late_go_in_order_and_within_the_limit() {
    // The stall may stop the timer too, or only the tasks.
    for steps in [1, 100] {
        let rig = Rig::spent(Rule::per_second(2), 2);
        let mut tasks = rig.waiting(secs(3)).start_all(0..6);
        (0..steps).for_each(|_| rig.clock.advance(secs(10) / steps));

        rig.run_until(12_000, &mut tasks);
        let expected = (0..6).map(|id| (id, 10_000 + id / 2 * 1000));
        assert_eq!(rig.arrivals(), Vec::from_iter(expected));
    }
}

#[test]
fn after_a_stall_a_newcomer_is_told_the_true_wait() {
    for steps in [1, 10] {
        let rig = Rig::spent(Rule::per_second(1), 1);
        let service = rig.waiting(secs(10));
        let mut tasks = service.start_all(0..10);
        (0..steps).for_each(|_| rig.clock.advance(secs(10) / steps));
        run_woken(&mut tasks);

        assert_eq!(told_to_wait(&rig.limiter, 1), Some(secs(10)));
    }
}

#[test]
fn waiters_on_a_fixed_window_go_at_its_edge_even_after_a_late_turn() {
    let rig = Rig::spent(Rule::new(1, Window::new(WindowKind::Fixed, secs(1))), 1);
    let mut tasks = rig.waiting(secs(5)).start_all(0..2);
    rig.clock.advance(ms(1700));
    rig.run_until(3000, &mut tasks);
    assert_eq!(rig.arrivals(), [(0, 1700), (1, 2000)]);
}

#[test]
fn a_new_waker_replaces_the_last_without_waking_it() {
    let rig = Rig::spent(Rule::per_second(1), 1);
    let mut acquire = pin!(rig.limiter.acquire());
    let wakes = [Arc::<Wakes>::default(), Arc::default()];
    for wakes in &wakes {
        let waker = Waker::from(Arc::clone(wakes));
        assert!(acquire.as_mut().poll(&mut Context::from_waker(&waker)).is_pending());
    }
    rig.clock.advance(secs(1));
    // Both may belong to one task, which would then spin.
    assert_eq!(wakes.map(|wakes| wakes.count()), [0, 1]);
}

#[test]
fn a_looser_rule_lets_waiters_go_at_once() {
    let rig = Rig::spent(Rule::per_second(1), 1);
    let mut tasks = rig.waiting(secs(5)).start_all(0..4);
    rig.limiter.set_rule(Rule::per_second(3));
    rig.run_until(1000, &mut tasks);
    assert_eq!(rig.arrivals(), [(0, 0), (1, 0), (2, 1000), (3, 1000)]);
}

#[test]
fn a_tighter_rule_refuses_the_waiters_that_it_would_keep_too_long() {
    let rig = Rig::spent(Rule::per_second(4), 4);
    let service = rig.waiting(secs(1));
    let mut tasks = [job(0).cost(2), job(1), job(2)].map(|job| service.start(job));
    rig.limiter.set_rule(Rule::per_second(1));
    run_woken(&mut tasks);
    assert!(matches!(tasks[0].refusal().reason(), Reason::NeverFits(_)));
    assert_eq!(tasks[2].refusal().retry_after(), Some(secs(2)));

    rig.run_until(2000, &mut tasks);
    assert_eq!(rig.arrivals(), [(1, 1000)]);
    assert_eq!((rig.used(), rig.stats.total().block), (0, 2));
}

#[test]
fn a_refund_wakes_the_first_waiter() {
    let rig = Rig::new(Rule::per_minute(1).refund_on(Outcome::Success));
    let permit = rig.limiter.try_acquire().unwrap();
    let mut tasks = rig.waiting(secs(60)).start_all(0..1);
    permit.finish(Outcome::Success);
    run_woken(&mut tasks);
    assert_eq!(rig.arrivals(), [(0, 0)]);
}

#[test]
fn a_dry_run_makes_nobody_wait() {
    let rig = Rig::new(Rule::per_second(1).paced().dry_run());
    rig.waiting(secs(5)).start_all(0..3);
    rig.backpressure().start_all(3..5);
    assert_eq!((rig.arrivals().len(), rig.stats.total().would_block), (5, 4));
}

#[test]
fn acquire_waits_as_long_as_it_takes_unless_it_is_given_a_limit() {
    let rig = Rig::spent(Rule::per_hour(1), 1);
    let (patient, hasty) = (rig.limiter.clone(), rig.limiter.clone());
    let hasty =
        Task::new(async move { Ok(hasty.acquire_with(Call::new(), secs(9)).await.map(drop)?) });
    assert_eq!(hasty.refusal().retry_after(), Some(secs(3600)));

    let mut patient = [Task::new(async move { Ok(patient.acquire().await.map(drop)?) })];
    rig.clock.advance(secs(3599));
    assert!(!patient[0].is_woken());
    rig.run_until(3_600_000, &mut patient);
    assert_eq!(patient[0].verdict, Some(Ok(())));
}

#[test]
fn behind_a_queue_acquire_counts_each_call_as_it_does_with_none() {
    for (rule, keyless) in [("1/s", 0), ("1/s per key", 3)] {
        let rig = Rig::spent(rule.parse().unwrap(), 1);
        let acquire = |call, max_wait| {
            let limiter = rig.limiter.clone();
            Task::new(async move { Ok(limiter.acquire_with(call, ms(max_wait)).await.map(drop)?) })
        };
        let first = acquire(Call::new(), 5_000);
        assert!(first.is_pending());
        assert_eq!(acquire(Call::new().exempt(), 5_000).verdict, Some(Ok(())), "{rule}");
        assert_eq!(acquire(Call::new(), 1_999).refusal().retry_after(), Some(ms(2_000)));
        let total = rig.stats.total();
        assert_eq!((total.pass, total.exempt, total.block, total.keyless), (2, 1, 1, keyless));
    }
}
