//! Worked examples of the strict window, and looking at its quota.

use tower_sliding_window::{Call, Rule, Snapshot};

use crate::script::scripts;
use crate::support::{Crew, KINDS, call, check, manual, ms, ns, passes, secs, told_to_wait};

#[test]
fn a_call_stops_counting_exactly_one_window_later() {
    let (limiter, clock) = manual(Rule::per_second(1));
    clock.set(ms(3));
    assert_eq!(passes(&limiter, 2), 1);
    clock.advance(secs(1) - ns(1));
    assert_eq!(told_to_wait(&limiter, 1), Some(ns(1)));
    clock.advance(ns(1));
    assert_eq!(passes(&limiter, 2), 1);
}

#[test]
fn a_client_just_under_its_rate_is_never_refused() {
    let (limiter, clock) = manual(Rule::per_second(1));
    for _ in 0..1_000 {
        assert_eq!(call(&limiter, 1), Ok(()));
        clock.advance(ms(1001));
    }
}

#[test]
fn quota_leased_by_idle_threads_is_taken_back_before_anyone_is_refused() {
    let ((limiter, _clock), crew) = (manual(Rule::per_second(1_000)), Crew::new());
    for thread in 1..=3 {
        crew.call(thread, &limiter, 1).unwrap();
    }
    assert_eq!(call(&limiter, 997), Ok(()));
    for thread in 1..=3 {
        assert!(crew.call(thread, &limiter, 1).is_err());
    }
}

#[test]
fn the_quota_tells_what_is_used_and_when_more_comes() {
    let (limiter, clock) = manual(Rule::new(10, secs(10)));
    let look = || {
        limiter.quotas(Call::new()).pop().map(|quota| (quota.used, quota.remaining, quota.more_in))
    };
    assert_eq!(look(), Some((0, 10, None)));
    assert_eq!(limiter.stats().total(), Snapshot::default());

    call(&limiter, 2).unwrap();
    clock.set(secs(3));
    assert_eq!(passes(&limiter, 3), 3);
    assert_eq!(look(), Some((5, 5, Some(secs(7)))));
    clock.set(secs(10));
    assert_eq!(look(), Some((3, 7, Some(secs(3)))));
    clock.set(secs(13));
    assert_eq!(look(), Some((0, 10, None)));
}

#[test]
fn the_remaining_quota_predicts_each_verdict_and_looking_changes_none() {
    check(100, scripts(&KINDS), |script| {
        let ((limiter, clock), crew) = (manual(script.rule()), Crew::new());
        for (step, unobserved) in script.play() {
            clock.set(ns(step.at));
            let quota = limiter.quotas(Call::new())[0];
            assert_eq!(quota.used + quota.remaining, script.limit);
            assert_eq!(script.limit > 0 && step.cost <= quota.remaining, unobserved.is_ok());
            assert_eq!(crew.call(step.thread, &limiter, step.cost), unobserved);
        }
    });
}

#[test]
fn an_unlimited_rule_has_no_quota_and_still_measures() {
    let (limiter, _clock) = manual(Rule::unlimited());
    assert_eq!(passes(&limiter, 1_000), 1_000);
    assert_eq!(limiter.quotas(Call::new()), []);
    assert_eq!(limiter.stats().total().success, 1_000);
}

#[test]
fn a_refusal_says_which_limit_and_for_how_long() {
    let (limiter, clock) = manual(Rule::per_minute(5));
    call(&limiter, 5).unwrap();
    clock.advance(secs(15));
    let message = |cost| call(&limiter, cost).unwrap_err().to_string();
    assert_eq!(message(1), "the rate limit of 5/min is spent; retry after 45s");
    assert_eq!(message(6), "the call can never fit the limit of 5/min");
}
