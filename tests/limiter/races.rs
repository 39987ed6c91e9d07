//! Real threads calling at once.

use std::time::Duration;

use tower_sliding_window::{Call, Rule, Window};

use crate::support::{assert_at_rest, call, counts, manual, ms, passes, race, secs};

#[test]
fn with_the_clock_stopped_racing_threads_get_exactly_the_limit() {
    for limit in [1, 7, 100, 5_000, 39_999] {
        let (limiter, clock) = manual(Rule::per_second(limit));
        for _ in 0..3 {
            assert_eq!(race(8, |_| passes(&limiter, 5_000)).iter().sum::<u64>(), limit);
            clock.advance(secs(1));
        }
        assert_at_rest(&limiter.stats());
    }
}

#[test]
fn no_racing_thread_is_refused_while_the_calls_all_fit() {
    for _ in 0..20 {
        let (limiter, _clock) = manual(Rule::per_second(8_000));
        assert_eq!(race(8, |_| passes(&limiter, 1_000)), [1_000; 8]);
    }
}

#[test]
fn racing_calls_of_mixed_cost_fill_the_limit_exactly() {
    let (limiter, _clock) = manual(Rule::per_second(50_000));
    let spent = race(8, |thread| {
        let cost = thread as u64 + 1;
        // The thread of cost 1 takes whatever the others leave.
        (0..).take_while(|_| call(&limiter, cost).is_ok()).count() as u64 * cost
    });
    assert_eq!(spent.iter().sum::<u64>(), 50_000);
    assert_eq!(limiter.quotas(Call::new())[0].used, 50_000);
}

/// A call whose own reading of the clock lies between these two.
struct Bracket {
    before: Duration,
    after: Duration,
}

#[test]
fn with_the_clock_moving_racing_threads_are_neither_over_nor_needlessly_under() {
    const LIMIT: usize = 400;
    let (length, width) = (ms(100), ms(10));
    let (limiter, clock) = manual(Rule::new(LIMIT as u64, Window::from(length).with_buckets(10)));

    let calls = race(4, |_| {
        let timed_call = |_| {
            // 1,000 calls to a window.
            clock.advance(Duration::from_micros(100));
            let before = clock.now();
            let passed = call(&limiter, 1).is_ok();
            (Bracket { before, after: clock.now() }, passed)
        };
        (0..25_000).map(timed_call).collect::<Vec<_>>()
    });
    let (mut passed, refused): (Vec<_>, Vec<_>) = calls.iter().flatten().partition(|call| call.1);
    passed.sort_by_key(|(pass, _)| pass.before);
    let mut ends: Vec<_> = passed.iter().map(|(pass, _)| pass.after).collect();
    ends.sort();
    let started_by = |time| passed.partition_point(|(pass, _)| pass.before <= time);

    for (index, (first, _)) in passed.iter().enumerate() {
        let end = first.before + length;
        let inside = passed[index..started_by(end)].iter().filter(|(pass, _)| pass.after < end);
        assert!(inside.count() <= LIMIT, "over the limit from {:?}", first.before);
    }
    for (refusal, _) in &refused {
        let expired = ends.partition_point(|&end| end + length + width <= refusal.before);
        let may_count = started_by(refusal.after) - expired;
        assert!(may_count >= LIMIT, "refused at {:?} beside {may_count}", refusal.before);
    }
    let (pass, block) = (passed.len() as u64, refused.len() as u64);
    assert_eq!(counts(&limiter.stats().total()), [pass, block, pass, 0, 0]);
}

#[test]
fn a_reader_racing_across_bucket_edges_never_sees_a_count_fall() {
    let (limiter, clock) = manual(Rule::unlimited());
    let stats = limiter.stats();
    race(4, |thread| {
        let mut seen = 0;
        for _ in 0..5_000 {
            if thread == 0 {
                // A count that was briefly doubled or missing would make one of these fall.
                let pass = stats.total().pass;
                assert!((seen..=15_000).contains(&pass), "{pass} after {seen}");
                seen = pass;
            } else {
                clock.advance(ms(3));
                call(&limiter, 1).unwrap();
            }
        }
    });
    // All of it took 45 seconds.
    assert_eq!(counts(&stats.last_minute()), [15_000, 0, 15_000, 0, 0]);
    assert_eq!(stats.last_minute(), stats.total());
}
