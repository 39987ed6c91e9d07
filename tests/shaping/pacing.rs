//! Calls spaced evenly.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_util::FutureExt;
use tokio::time::Instant;
use tower::ServiceExt;
use tower_sliding_window::{Clock, Limiter, Outcome, Rule};

use crate::rig::{Rig, Stack, job};
use crate::support::{call, manual, ms, passes, secs, told_to_wait};

/// When each call went, with this many tasks calling in a loop on tokio's 1 ms timer.
async fn releases(rule: Rule, tasks: usize, time: Duration) -> Vec<Duration> {
    let (limiter, start) = (Limiter::with_clock(rule, Clock::tokio()), Instant::now());
    let times = Arc::new(Mutex::new(Vec::new()));
    let mut callers = tokio::task::JoinSet::new();
    for _ in 0..tasks {
        let (limiter, times) = (limiter.clone(), Arc::clone(&times));
        callers.spawn(async move {
            loop {
                limiter.acquire().await.unwrap().finish(Outcome::Success);
                times.lock().unwrap().push(start.elapsed());
            }
        });
    }
    tokio::time::sleep(time).await;
    callers.shutdown().await;
    let times = times.lock().unwrap();
    times.iter().copied().filter(|&at| at < time).collect()
}

fn peak(times: &[Duration], span: Duration) -> usize {
    let from = |(i, &start): (usize, _)| times[i..].partition_point(|&at| at < start + span);
    times.iter().enumerate().map(from).max().unwrap()
}

#[tokio::test(start_paused = true)]
async fn a_pace_of_0_4_a_second_is_exact() {
    for tasks in [1, 20] {
        let times = releases(Rule::per_minute(24).paced(), tasks, secs(150)).await;
        assert_eq!(times, Vec::from_iter((0..60).map(|n| ms(2500) * n)));
    }
}

#[tokio::test(start_paused = true)]
async fn a_pace_of_50_000_a_second_is_kept_on_a_millisecond_timer() {
    for tasks in [1, 500] {
        let times = releases(Rule::per_second(50_000).paced(), tasks, ms(1200)).await;
        assert!((59_400..=60_000).contains(&times.len()), "{} calls", times.len());
        assert!(peak(&times, secs(1)) <= 50_000);
        // One tick's worth, and 2 ms of catching up.
        assert!(peak(&times, ms(1)) <= 150);
    }
}

#[test]
fn idle_time_earns_no_burst() {
    let (limiter, clock) = manual(Rule::per_second(10).paced());
    for _ in 0..2 {
        assert_eq!(passes(&limiter, 5), 1);
        assert_eq!(told_to_wait(&limiter, 1), Some(ms(100)));
        clock.advance(secs(60));
    }
}

#[test]
fn a_stall_is_made_up_by_two_milliseconds_at_most() {
    let rig = Rig::new(Rule::per_second(1000).paced());
    let mut tasks = rig.waiting(secs(1)).start_all(0..6);
    rig.clock.advance(ms(500));
    rig.run_until(510, &mut tasks);
    assert_eq!(rig.arrivals(), [(0, 0), (1, 500), (2, 500), (3, 500), (4, 501), (5, 502)]);
}

#[test]
fn a_call_pays_for_its_own_cost_and_is_refused_if_that_takes_too_long() {
    let rig = Rig::new(Rule::per_second(10).paced());
    let service = rig.waiting(ms(400));
    let mut tasks = [job(0), job(1).cost(3), job(2).cost(2), job(3)].map(|job| service.start(job));
    assert_eq!(tasks[2].refusal().retry_after(), Some(ms(500)));

    rig.run_until(400, &mut tasks);
    assert_eq!(rig.arrivals(), [(0, 0), (1, 300), (3, 400)]);
}

#[test]
fn the_window_applies_as_well() {
    let (limiter, _) = manual(Rule::per_second(10).paced());
    call(&limiter, 10).unwrap();
    assert_eq!(told_to_wait(&limiter, 1), Some(secs(1)));
}

#[test]
fn each_key_has_its_own_pace() {
    let rig = Rig::new(Rule::per_second(10).per_key().paced());
    let service = rig.waiting(secs(1));
    let mut tasks = [0, 1, 2, 3].map(|id| service.start(job(id).key(id as u8 / 2)));
    rig.run_until(100, &mut tasks);
    assert_eq!(rig.arrivals(), [(0, 0), (2, 0), (1, 100), (3, 100)]);
}

#[test]
fn a_reservation_that_is_dropped_gives_back_its_place_in_the_pace() {
    let rig = Rig::new(Rule::per_second(10).paced());
    for _ in 0..2 {
        let mut service = rig.backpressure();
        assert!(service.ready().now_or_never().is_some());
        assert_eq!(told_to_wait(&rig.limiter, 1), Some(ms(100)));
        drop(service);
        assert_eq!(passes(&rig.limiter, 5), 1);
        rig.clock.advance(ms(100));
    }
}

#[test]
fn a_waiter_that_is_dropped_at_its_turn_leaves_the_turn_to_the_next() {
    let rig = Rig::new(Rule::per_second(10).paced());
    let mut tasks = rig.waiting(secs(1)).start_all(0..4);
    rig.clock.advance(ms(100));
    tasks.remove(1);
    rig.run_until(300, &mut tasks);
    assert_eq!(rig.arrivals(), [(0, 0), (2, 100), (3, 200)]);
}
