//! Extremes never panic on the request path; mistakes in code panic at construction.

use std::time::Duration;

use proptest::collection::vec;
use proptest::sample::select;
use tower_sliding_window::{Call, LeapArray, Outcome, Reason, Rule, Window};

use crate::support::{
    KINDS, assert_at_rest, call, check, counts, manual, ns, passes, secs, told_to_wait,
};

const TEN_YEARS: Duration = secs(10 * 365 * 86_400);

#[test]
fn the_largest_cost_never_fits_and_spends_nothing() {
    let (limiter, _clock) = manual(Rule::per_second(10));
    assert_eq!(passes(&limiter, 1), 1);
    assert_eq!(told_to_wait(&limiter, u64::MAX), None);
    assert_eq!(passes(&limiter, 20), 9);
}

#[test]
fn the_largest_limit_is_exact_window_after_window() {
    let (limiter, clock) = manual(Rule::per_second(u64::MAX));
    for _ in 0..3 {
        call(&limiter, 1).unwrap();
        assert_eq!(told_to_wait(&limiter, u64::MAX), Some(secs(1)));
        call(&limiter, u64::MAX - 2).unwrap();
        assert_eq!(passes(&limiter, 2), 1);
        assert_eq!(limiter.quotas(Call::new())[0].used, u64::MAX);
        clock.advance(secs(1));
    }
    assert_eq!(call(&limiter, u64::MAX), Ok(()));
}

#[test]
fn an_unlimited_rule_admits_any_cost_any_number_of_times() {
    let (limiter, _clock) = manual(Rule::unlimited());
    for cost in [u64::MAX, 1, u64::MAX, 0, u64::MAX] {
        assert_eq!(call(&limiter, cost), Ok(()));
    }
}

#[test]
fn a_free_call_passes_a_full_window_and_does_not_prolong_it() {
    let (limiter, clock) = manual(Rule::per_second(10));
    assert_eq!(passes(&limiter, 11), 10);
    clock.advance(ns(500));
    assert_eq!(call(&limiter, 0), Ok(()));
    clock.set(secs(1));
    assert_eq!(passes(&limiter, 11), 10);
}

#[test]
fn a_limit_of_zero_refuses_everything_for_ever() {
    let (limiter, clock) = manual(Rule::per_second(0));
    for cost in [0, 1, 1, 0, u64::MAX] {
        let rejected = call(&limiter, cost).unwrap_err();
        assert!(matches!(rejected.reason(), Reason::NeverFits(limit) if limit.quota() == 0));
        assert_eq!(rejected.retry_after(), None);
        clock.advance(TEN_YEARS);
    }
    assert_eq!(counts(&limiter.stats().total()), [0, 5, 0, 0, 0]);
}

#[test]
fn a_jump_ten_years_ahead_gives_one_window_of_quota() {
    for kind in KINDS {
        let (limiter, clock) = manual(Rule::new(10, Window::new(kind, secs(1))));
        let permit = limiter.try_acquire().unwrap();
        clock.advance(TEN_YEARS);
        assert_eq!(passes(&limiter, 30), 10, "{kind:?}");
        permit.finish(Outcome::Success);

        let minute = limiter.stats().last_minute();
        assert_eq!(counts(&minute), [10, 20, 11, 0, 0]);
        assert_eq!(minute.rt.unwrap().max(), TEN_YEARS);
    }
}

#[test]
fn a_jump_ten_years_back_resets_nothing_and_keeps_the_retry_time_honest() {
    for kind in KINDS {
        let (limiter, clock) = manual(Rule::new(10, Window::new(kind, secs(1))));
        clock.set(TEN_YEARS);
        let permit = limiter.try_acquire().unwrap();
        clock.set(Duration::ZERO);
        assert_eq!(passes(&limiter, 30), 9, "{kind:?}");
        permit.finish(Outcome::Success);

        let total = limiter.stats().total();
        assert_eq!(counts(&total), [10, 21, 10, 0, 0]);
        assert_eq!(total.rt.unwrap().max(), Duration::ZERO);
        clock.advance(told_to_wait(&limiter, 1).unwrap());
        assert_eq!(call(&limiter, 1), Ok(()));
    }
}

#[test]
fn the_longest_window_still_limits() {
    let (limiter, clock) = manual(Rule::new(10, Duration::MAX));
    assert_eq!(passes(&limiter, 11), 10);
    clock.advance(TEN_YEARS);
    clock.advance(told_to_wait(&limiter, 1).unwrap());
    assert_eq!(passes(&limiter, 11), 10);
}

#[test]
fn no_mix_of_extremes_panics_or_loses_a_count() {
    let amounts = || select(&[0, 1, 2, 1 << 24, u64::MAX / 2, u64::MAX - 1, u64::MAX]);
    let lengths = || select(vec![ns(1), secs(1), TEN_YEARS, Duration::MAX]);
    let times = select(vec![ns(0), ns(1), secs(61), TEN_YEARS, TEN_YEARS * 29, Duration::MAX]);
    let rule = (amounts(), select(&KINDS), lengths(), select(&[1, 3, 10_000]));
    let calls = vec((times, amounts()), 1..12);

    check(300, (rule, lengths(), calls), |((limit, kind, length, buckets), short, calls)| {
        let window = Window::new(kind, length).with_buckets(buckets);
        let (limiter, clock) = manual(Rule::new(limit, window));
        let stats = limiter.stats();
        stats.set_short_window(short, 3);

        let mut open = None;
        for &(time, cost) in &calls {
            clock.set(time);
            let permit = limiter.try_acquire_with(Call::new().cost(cost)).ok();
            if let Some(earlier) = std::mem::replace(&mut open, permit) {
                earlier.finish(Outcome::Success);
            }
            assert!(limiter.quotas(Call::new())[0].used <= limit);
            assert!(stats.last_second().pass <= stats.total().pass);
        }
        drop(open);
        let by_second: u64 = stats.each_second().iter().map(|second| second.pass).sum();
        assert_eq!(by_second, stats.last_minute().pass);
        assert_eq!(stats.total().pass + stats.total().block, calls.len() as u64);
        assert_at_rest(&stats);
    });
}

#[test]
#[should_panic(expected = "a window must be longer than zero")]
fn a_rule_with_a_zero_window_panics() {
    let _ = Rule::new(1, Duration::ZERO);
}

#[test]
#[should_panic(expected = "a window must be longer than zero")]
fn a_leap_array_with_a_zero_window_panics() {
    LeapArray::<u64>::new(Duration::ZERO);
}

#[test]
#[should_panic(expected = "from 1 to 10,000 buckets, not 0")]
fn zero_buckets_panic() {
    let _ = Window::from(secs(1)).with_buckets(0);
}

#[test]
#[should_panic(expected = "from 1 to 10,000 buckets, not 10001")]
fn too_many_buckets_panic() {
    let _ = Window::from(secs(1)).with_buckets(10_001);
}

#[test]
#[should_panic(expected = "a window must be longer than zero")]
fn a_zero_short_window_panics() {
    manual(Rule::unlimited()).0.stats().set_short_window(Duration::ZERO, 2);
}

#[test]
#[should_panic(expected = "a percentile is from 0 to 100, not 999")]
fn a_percentile_out_of_range_panics() {
    let (limiter, _clock) = manual(Rule::unlimited());
    call(&limiter, 1).unwrap();
    limiter.stats().total().rt.unwrap().percentile(999.0);
}
