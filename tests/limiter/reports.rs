//! Faults that users reported against other limiters.

use std::sync::Barrier;

use tower_sliding_window::{Outcome, Rule, Window, WindowKind};

use crate::support::{call, counts, manual, ms, passes, race, secs, told_to_wait};

/// dotnet/runtime#131225
#[test]
fn the_retry_time_depends_on_the_cost() {
    let (limiter, clock) = manual(Rule::new(10, secs(10)));
    call(&limiter, 2).unwrap();
    clock.set(secs(3));
    call(&limiter, 8).unwrap();
    clock.set(secs(4));
    assert_eq!(told_to_wait(&limiter, 1), Some(secs(6)));
    assert_eq!(told_to_wait(&limiter, 5), Some(secs(9)));
}

/// Sentinel#1620
#[test]
fn sixty_four_threads_get_exactly_the_limit() {
    let (limiter, _clock) = manual(Rule::per_second(20));
    assert_eq!(race(64, |_| passes(&limiter, 10_000)).iter().sum::<u64>(), 20);
    assert_eq!(counts(&limiter.stats().total()), [20, 639_980, 20, 0, 0]);
}

/// Sentinel#2949
#[test]
fn no_count_is_lost_or_inherited_when_threads_cross_an_edge_together() {
    const EDGES: usize = 10_000;
    let (limiter, clock) = manual(Rule::unlimited());
    let stats = limiter.stats();
    stats.set_short_window(secs(1), 2);
    // Uneven, so that a count in the wrong bucket shows.
    let calls_in = |bucket: usize| bucket as u64 % 3 + 1;

    let turn = Barrier::new(8);
    // Checked afterwards, because a panic here would leave the others at the barrier.
    let readings = race(8, |thread| {
        let mut readings = Vec::new();
        for bucket in 0..EDGES {
            passes(&limiter, calls_in(bucket));
            turn.wait();
            if thread == 0 {
                readings.push(stats.last_second().pass);
                clock.advance(ms(500));
            }
            turn.wait();
        }
        readings
    });

    for (bucket, &read) in readings[0].iter().enumerate().skip(1) {
        assert_eq!(read, 8 * (calls_in(bucket - 1) + calls_in(bucket)), "in bucket {bucket}");
    }
    assert_eq!(stats.total().pass, 8 * (0..EDGES).map(calls_in).sum::<u64>());
}

/// Sentinel#2859
#[test]
fn two_bursts_half_a_window_apart_share_one_limit() {
    for (kind, expected) in [(WindowKind::Strict, 5), (WindowKind::Sentinel, 10)] {
        let (limiter, clock) = manual(Rule::new(5, Window::new(kind, secs(1))));
        clock.set(ms(499));
        let first = passes(&limiter, 5);
        clock.set(ms(1000));
        assert_eq!(first + passes(&limiter, 5), expected, "{kind:?}");
    }
}

/// governor#299
#[test]
fn a_clock_that_keeps_stepping_back_gives_no_extra_quota_and_no_negative_time() {
    for start in [ms(1_600), ms(60_500)] {
        let (limiter, clock) = manual(Rule::per_minute(10));
        let readings = [start, start - ms(1_600)];
        for turn in 0..100 {
            clock.set(readings[turn % 2]);
            if let Ok(permit) = limiter.try_acquire() {
                clock.set(readings[(turn + 1) % 2]);
                permit.finish(Outcome::Success);
            }
        }
        let total = limiter.stats().total();
        assert_eq!(counts(&total), [10, 90, 10, 0, 0]);
        let rt = total.rt.unwrap();
        assert_eq!((rt.min(), rt.max()), (ms(0), ms(1_600)));
    }
}
