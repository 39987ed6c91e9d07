//! The counters, and the spans of time that they are read over.

use proptest::collection::vec;
use proptest::prelude::*;
use tower_sliding_window::{Call, Outcome, Rule, Snapshot};

use crate::support::{Crew, call, check, counts, manual, ms, ns, passes, secs};

/// governor#66
#[test]
fn each_outcome_has_its_own_counter_and_reading_changes_none() {
    let (limiter, clock) = manual(Rule::per_second(10));
    let stats = limiter.stats();
    let permits: Vec<_> = (0..15).filter_map(|_| limiter.try_acquire().ok()).collect();
    assert_eq!(stats.in_flight(), 10);

    clock.advance(ms(20));
    for (index, permit) in permits.into_iter().enumerate() {
        permit.finish(if index < 3 { Outcome::Exception } else { Outcome::Success });
    }
    for _ in 0..2 {
        let current_second = stats.each_second().pop().unwrap();
        for snapshot in [stats.total(), stats.last_second(), stats.last_minute(), current_second] {
            assert_eq!(counts(&snapshot), [10, 5, 7, 3, 0]);
            assert_eq!(snapshot.rt.unwrap().mean(), ms(20));
        }
    }
    assert_eq!(stats.in_flight(), 0);
}

#[test]
fn statistics_count_calls_where_quota_counts_cost() {
    let (limiter, _clock) = manual(Rule::per_second(10));
    call(&limiter, 8).unwrap();
    call(&limiter, 8).unwrap_err();
    assert_eq!(counts(&limiter.stats().total()), [1, 1, 1, 0, 0]);
    assert_eq!(limiter.quotas(Call::new())[0].used, 8);
}

#[test]
fn a_steady_load_reads_as_its_true_rate_at_any_instant() {
    for rate in [1, 2, 7, 19, 20, 39, 41, 59, 100, 333, 2_500] {
        let (limiter, clock) = manual(Rule::unlimited());
        let stats = limiter.stats();
        let assert_true_rate = || {
            let read = stats.last_second().pass;
            assert!(read.abs_diff(rate) <= (rate / 20).max(1), "{read} for {rate} at {clock:?}");
        };
        // Read at every millisecond, which includes the worst instants: the edges of buckets.
        let mut made = 0;
        for now in (0..2_200).map(ms) {
            let due = |index: u64| ns(300_000 + index * 1_000_000_000 / rate);
            while due(made) <= now {
                clock.set(due(made));
                call(&limiter, 1).unwrap();
                made += 1;
            }
            clock.set(now);
            if now > secs(1) {
                assert_true_rate();
            }
        }
    }
}

#[test]
fn a_steady_load_reads_as_its_true_rate_over_the_minute() {
    let (limiter, clock) = manual(Rule::unlimited());
    for made in 0..1_300 {
        clock.advance(ms(100));
        call(&limiter, 1).unwrap();
        if made >= 600 {
            let read = limiter.stats().last_minute().pass;
            assert!(read.abs_diff(600) <= 30, "{read} at {clock:?}");
        }
    }
}

#[test]
fn a_limiter_never_used_reads_zero() {
    let (limiter, clock) = manual(Rule::per_second(1));
    clock.advance(secs(90));
    let stats = limiter.stats();
    for snapshot in [stats.total(), stats.last_second(), stats.last_minute()] {
        assert_eq!((counts(&snapshot), snapshot.rt), ([0; 5], None));
    }
    assert_eq!(stats.each_second(), vec![Snapshot::default(); 60]);
    assert_eq!(stats.in_flight(), 0);
}

#[test]
fn an_idle_limiter_reads_zero_with_no_call_to_move_it_on() {
    let ((limiter, clock), crew) = (manual(Rule::per_second(3)), Crew::new());
    let stats = limiter.stats();
    for thread in 0..4 {
        let _ = crew.call(thread, &limiter, 1);
    }
    let burst = stats.total();
    assert_eq!(counts(&burst), [3, 1, 3, 0, 0]);

    clock.set(secs(1) - ns(1));
    assert_eq!(stats.last_second(), burst);
    clock.set(secs(1));
    assert_eq!(stats.last_second(), Snapshot::default());
    clock.set(secs(60) - ns(1));
    assert_eq!(stats.last_minute(), burst);
    clock.set(secs(60));
    assert_eq!(stats.last_minute(), Snapshot::default());
    assert_eq!(stats.each_second(), vec![Snapshot::default(); 60]);
    assert_eq!(stats.total(), burst);
}

#[test]
fn each_second_runs_from_the_oldest_to_the_current_one() {
    let (limiter, clock) = manual(Rule::unlimited());
    for second in 0..100 {
        clock.set(secs(second) + ms(500));
        passes(&limiter, second);
    }
    let read: Vec<_> = limiter.stats().each_second().iter().map(|second| second.pass).collect();
    assert_eq!(read, (40..100).collect::<Vec<_>>());
}

#[test]
fn a_call_passes_in_the_second_that_it_starts_and_succeeds_in_the_one_that_it_ends() {
    let (limiter, clock) = manual(Rule::unlimited());
    let permit = limiter.try_acquire().unwrap();
    clock.advance(secs(2));
    permit.finish(Outcome::Success);
    let seconds: Vec<_> = limiter.stats().each_second()[57..].iter().map(counts).collect();
    assert_eq!(seconds, [[1, 0, 0, 0, 0], [0; 5], [0, 0, 1, 0, 0]]);
}

/// A thread hands in its counts only at its next call, which can be long after the others.
#[test]
fn every_span_agrees_with_a_log_whichever_threads_call() {
    let gap = prop_oneof![6 => 0..30u64, 3 => 0..1_500u64, 1 => 0..70_000u64];
    let calls = vec((gap, 0..Crew::THREADS), 1..40);
    // The width in milliseconds, which need not divide a second, and the number of buckets.
    let short_window = prop_oneof![Just(None), (1..3_000u64, 1..20u64).prop_map(Some)];

    check(60, (calls, short_window), |(calls, short_window)| {
        let ((limiter, clock), crew) = (manual(Rule::unlimited()), Crew::new());
        let stats = limiter.stats();
        if let Some((width, buckets)) = short_window {
            stats.set_short_window(ms(width * buckets), buckets as u32);
        }
        let (width, buckets) = short_window.unwrap_or((25, 40));

        let (mut now, mut log) = (0, Vec::new());
        for (gap, thread) in calls {
            crew.call(thread, &limiter, 1).unwrap();
            log.push(now);
            now += gap;
            clock.set(ms(now));

            let logged = |width: u64, ages: std::ops::Range<u64>| {
                log.iter().filter(|&at| ages.contains(&(now / width - at / width))).count() as u64
            };
            assert_eq!(stats.last_second().pass, logged(width, 0..buckets));
            assert_eq!(stats.last_minute().pass, logged(1_000, 0..60));
            for (age, second) in (0..).zip(stats.each_second().iter().rev()) {
                assert_eq!(second.pass, logged(1_000, age..age + 1));
            }
        }
    });
}

#[test]
fn setting_the_short_window_in_use_leaves_the_other_spans_alone() {
    let (limiter, clock) = manual(Rule::unlimited());
    let stats = limiter.stats();
    passes(&limiter, 3);
    clock.set(secs(20));
    stats.set_short_window(secs(10), 5);
    passes(&limiter, 4);

    clock.set(secs(30) - ns(1));
    assert_eq!(stats.last_second().pass, 4);
    clock.set(secs(30));
    assert_eq!(stats.last_second().pass, 0);
    assert_eq!((stats.last_minute().pass, stats.total().pass), (7, 7));
}

#[test]
fn a_handle_and_a_permit_outlive_their_limiter() {
    let (limiter, _clock) = manual(Rule::per_second(1));
    let (stats, permit) = (limiter.stats(), limiter.try_acquire().unwrap());
    drop(limiter);
    permit.finish(Outcome::Exception);
    assert_eq!(counts(&stats.total()), [1, 0, 0, 1, 0]);
}
