//! Limits that start low and rise under load.

use std::time::Duration;

use proptest::collection::vec;
use tower_sliding_window::{Limiter, ManualClock, Rule};

use crate::rig::{Rig, Stack, job, run_woken};
use crate::support::{call, check, manual, ms, passes, secs};

/// What passes of a burst at the start of each of these seconds.
fn bursts(limiter: &Limiter, clock: &ManualClock, seconds: usize) -> Vec<u64> {
    (0..seconds).map(|_| (passes(limiter, 100), clock.advance(secs(1))).0).collect()
}

fn warming(limit: u64) -> Rule {
    Rule::per_second(limit).warm_up(secs(4))
}

#[test]
fn it_rises_from_a_third_to_the_whole_over_the_period() {
    for rule in [warming(90), warming(90).per_key()] {
        let (limiter, clock) = manual(rule);
        clock.advance(secs(60));
        assert_eq!(bursts(&limiter, &clock, 6), [30, 45, 60, 75, 90, 90]);
    }
}

#[test]
fn it_cools_when_idle_as_fast_as_it_warmed() {
    for (idle, expected) in [(2, 60), (4, 30), (3600, 30)] {
        let (limiter, clock) = manual(warming(90));
        bursts(&limiter, &clock, 20);
        clock.advance(secs(idle));
        assert_eq!(passes(&limiter, 100), expected);
    }
}

#[test]
fn a_trickle_does_not_warm_it() {
    let (limiter, clock) = manual(warming(90));
    for _ in 0..20 {
        passes(&limiter, 5);
        clock.advance(secs(1));
    }
    assert_eq!(passes(&limiter, 100), 30);
}

#[test]
fn a_limit_of_two_starts_at_one_overall_and_for_a_new_key() {
    for rule in [warming(2), warming(2).per_key()] {
        let (limiter, clock) = manual(rule);
        let passed = bursts(&limiter, &clock, 6);
        assert_eq!((&passed[..2], &passed[4..]), (&[1, 1][..], &[2, 2][..]), "{passed:?}");
    }
}

#[test]
fn a_limit_of_two_is_reached_by_waiters_whose_timer_is_a_little_late() {
    let rig = Rig::new(warming(2));
    let mut tasks = rig.waiting(secs(60)).start_all(0..30);
    for _ in 0..8 {
        rig.clock.advance(ms(1001));
        run_woken(&mut tasks);
    }
    assert_eq!(rig.arrivals().iter().filter(|(_, at)| *at == 8008).count(), 2);
}

#[test]
fn a_call_too_costly_for_the_cold_limit_goes_into_an_empty_window() {
    let (limiter, clock) = manual(warming(90));
    call(&limiter, 1).unwrap();
    assert!(call(&limiter, 80).is_err());
    clock.advance(secs(1));
    call(&limiter, 80).unwrap();
}

#[test]
fn adding_warm_up_to_a_busy_service_does_not_throttle_it() {
    let (limiter, clock) = manual(Rule::per_second(90));
    passes(&limiter, 50);
    limiter.set_rule(warming(90));
    assert_eq!(bursts(&limiter, &clock, 2), [40, 90]);
}

#[test]
fn the_pace_quickens_as_it_warms() {
    let rig = Rig::new(warming(30).paced());
    let mut tasks = rig.waiting(secs(60)).start_all(0..200);
    rig.run_until(7000, &mut tasks);
    let in_second = |second| rig.arrivals().iter().filter(|(_, at)| at / 1000 == second).count();
    assert!(in_second(0) <= 11 && in_second(6) >= 29, "{:?}", [0, 6].map(in_second));
}

#[test]
fn retry_times_are_honest_while_it_warms_and_cools() {
    let calls = vec((0..400_u64, 1..=12_u64, 0..3_u64), 1..80);
    check(200, (2..40_u64, 0..2, calls), |(limit, paced, calls)| {
        let (limiter, clock) =
            manual(if paced == 1 { warming(limit).paced() } else { warming(limit) });
        for (gap, cost, lateness) in calls {
            clock.advance(ms(gap));
            if let Some(wait) = call(&limiter, cost).err().and_then(|r| r.retry_after()) {
                clock.advance(wait + ms(700 * lateness));
                call(&limiter, cost).unwrap();
            }
        }
    });
}

#[test]
fn a_retry_time_allows_for_a_limit_that_has_room_now_and_cools_while_another_refuses() {
    let cooling = Rule::new(90, secs(10)).warm_up(secs(1));
    let other = Rule::new(100, secs(12));
    for rule in [
        cooling.clone().and(other.clone()),
        cooling.clone().per_key().and(other.clone()),
        cooling.and(other.per_key()),
    ] {
        let (limiter, clock) = manual(rule);
        call(&limiter, 60).unwrap();
        clock.advance(secs(9));
        call(&limiter, 1).unwrap();
        clock.advance(secs(1));
        clock.advance(call(&limiter, 50).unwrap_err().retry_after().unwrap());
        call(&limiter, 50).unwrap();
    }
}

#[test]
fn a_wait_allows_for_a_first_waiter_that_was_given_its_turn_while_the_limit_was_colder() {
    let rig = Rig::spent(Rule::per_second(6).warm_up(secs(3)), 2);
    let patient = rig.waiting(Duration::MAX);
    let mut tasks = patient.start_all(0..1);
    rig.run_until(810, &mut tasks);
    tasks.extend(patient.start_all(1..3));
    assert_eq!(rig.waiting(ms(1_100)).start(job(3)).refusal().retry_after(), Some(ms(1_190)));
    tasks.push(rig.waiting(ms(1_190)).start(job(4)));
    rig.run_until(2_000, &mut tasks);
    assert_eq!(rig.arrivals(), [(0, 1_000), (1, 1_000), (2, 1_000), (4, 2_000)]);
}
