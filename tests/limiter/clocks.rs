//! The manual, tokio and system clocks.

use std::time::{Duration, Instant};

use tower_sliding_window::{Clock, Limiter, ManualClock, Outcome, Rule};

use crate::support::{call, ms, passes, secs, told_to_wait};

#[test]
fn a_manual_clock_starts_at_zero_and_is_shared_by_its_clones() {
    let clock = ManualClock::new();
    assert_eq!(clock.now(), Duration::ZERO);
    clock.clone().advance(ms(5));
    clock.advance(ms(2));
    assert_eq!(clock.now(), ms(7));
}

#[test]
fn a_manual_clock_stops_at_its_end_rather_than_wrap() {
    let clock = ManualClock::new();
    clock.advance(Duration::MAX);
    let end = clock.now();
    clock.advance(Duration::MAX);
    assert_eq!(clock.now(), end);
    assert!(end > secs(36 * 365 * 86_400));
}

#[tokio::test(start_paused = true)]
async fn the_tokio_clock_follows_paused_time() {
    let limiter = Limiter::with_clock(Rule::per_hour(2), Clock::tokio());
    let permit = limiter.try_acquire().unwrap();
    assert_eq!(passes(&limiter, 5), 1);

    tokio::time::advance(secs(600)).await;
    permit.finish(Outcome::Success);
    assert_eq!(limiter.stats().last_second().rt.unwrap().mean(), secs(600));
    assert_eq!(told_to_wait(&limiter, 1), Some(secs(3_000)));

    tokio::time::advance(secs(3_000)).await;
    assert_eq!(passes(&limiter, 5), 2);
}

#[test]
fn the_tokio_clock_needs_no_runtime() {
    let limiter = Limiter::with_clock(Rule::per_hour(2), Clock::tokio());
    assert_eq!(passes(&limiter, 5), 2);
}

/// Each of its readings lies between two of `Instant`, so a stall only widens the bounds.
#[test]
fn the_system_clock_advances_in_step_with_instant() {
    let limiter = Limiter::new(Rule::new(1, ms(10)));
    let outer = Instant::now();
    let permit = limiter.try_acquire().unwrap();
    let inner = Instant::now();
    while inner.elapsed() < ms(20) {
        std::hint::spin_loop();
    }
    let at_least = inner.elapsed();
    permit.finish(Outcome::Success);
    let at_most = outer.elapsed();

    let rt = limiter.stats().total().rt.unwrap().max();
    assert!(at_least.mul_f64(0.9) <= rt && rt <= at_most.mul_f64(1.1), "{rt:?} for {at_least:?}");
    assert_eq!(call(&limiter, 1), Ok(()));
}
