//! Giving quota back by outcome.

use tower_sliding_window::Outcome;

use crate::support::{admitted, by, manual, ms, refusal, rule, secs, used};

#[test]
fn only_the_named_outcomes_and_limits_give_quota_back() {
    let refunding = rule("9/min per key").refund_on(Outcome::Exception);
    let (limiter, _clock) = manual(rule("9/min").and(refunding.refund_on(Outcome::Cancelled)));
    let start = || limiter.try_acquire_with(by("ann").cost(2)).unwrap();
    start().finish(Outcome::Exception);
    drop(start());
    assert_eq!(used(&limiter, by("ann")), [4, 0]);
    start().finish(Outcome::Success);
    start().finish(Outcome::ClientError);
    assert_eq!(used(&limiter, by("ann")), [8, 4]);
}

#[test]
fn a_refund_ends_a_refusal_at_once() {
    for text in ["1/min (refund on success)", "1/min per key (refund on success)"] {
        let (limiter, _clock) = manual(rule(text));
        let permit = limiter.try_acquire_with(by("ann")).unwrap();
        assert_eq!(refusal(&limiter, by("ann")).retry_after(), Some(secs(60)));
        permit.finish(Outcome::Success);
        assert_eq!(admitted(&limiter, by("ann"), 3), 3);
    }
}

#[test]
fn a_call_that_outlasts_the_window_gives_back_nobody_elses_quota() {
    let (limiter, clock) = manual(rule("1/s per key (refund on success)"));
    let slow = limiter.try_acquire_with(by("ann")).unwrap();
    clock.advance(secs(1));
    limiter.try_acquire_with(by("ann")).unwrap().finish(Outcome::ClientError);
    slow.finish(Outcome::Success);
    assert_eq!(used(&limiter, by("ann")), [1]);
}

#[test]
fn a_refund_survives_a_change_of_quota() {
    let (limiter, _clock) = manual(rule("5/min per key (refund on success)"));
    let permit = limiter.try_acquire_with(by("ann")).unwrap();
    limiter.set_rule(rule("3/min per key (refund on success)"));
    permit.finish(Outcome::Success);
    assert_eq!(used(&limiter, by("ann")), [0]);
}

#[test]
fn a_refund_after_the_buckets_grew_wider_comes_out_of_its_own_bucket() {
    let (limiter, clock) = manual(rule("10/s per key (refund on success)"));
    for _ in 0..2 {
        limiter.try_acquire_with(by("ann")).unwrap().finish(Outcome::ClientError);
        clock.advance(ms(100));
    }
    // Both old buckets now lie in one new one.
    limiter.set_rule(rule("10/min per key (refund on success)"));
    assert_eq!(admitted(&limiter, by("ann").cost(5), 1), 1);

    clock.set(secs(60));
    assert_eq!(used(&limiter, by("ann")), [1]);
}

#[test]
fn a_call_whose_tier_is_removed_gives_back_nothing_that_it_did_not_use() {
    let (limiter, _clock) = manual(rule("2/min per key (refund on success); staff: 9 in flight"));
    limiter.try_acquire_with(by("ann")).unwrap().finish(Outcome::ClientError);
    let uncharged = limiter.try_acquire_with(by("ann").tier("staff").cost(2)).unwrap();
    limiter.set_rule(rule("2/min per key (refund on success)"));
    uncharged.finish(Outcome::Success);
    assert_eq!(used(&limiter, by("ann")), [1]);
}
