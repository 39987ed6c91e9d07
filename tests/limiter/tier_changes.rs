//! Keys that move between tiers with different windows.

use tower_sliding_window::Outcome;

use crate::support::{admitted, by, manual, rule, secs, used};

const DAY: u64 = 86_400;

#[test]
fn a_key_that_uses_up_one_tier_and_then_the_other_gets_the_larger_quota_in_all() {
    for (tiers, expected) in [(["free", "pro"], [100, 50]), (["pro", "free"], [150, 0])] {
        let (limiter, _clock) = manual(rule("100/day per key; pro: 150/30d"));
        assert_eq!(tiers.map(|tier| admitted(&limiter, by("ann").tier(tier), 300)), expected);
        assert_eq!(admitted(&limiter, by("bob").tier("pro"), 300), 150);
    }
}

#[test]
fn alternating_between_tiers_frees_no_quota() {
    let (limiter, _clock) = manual(rule("100/day per key; pro: 150/30d"));
    let alternate = |tier: &&str| admitted(&limiter, by("ann").tier(tier), 1);
    assert_eq!(["free", "pro"].iter().cycle().take(1_000).map(alternate).sum::<u64>(), 150);
}

#[test]
fn a_new_tier_inherits_only_the_usage_that_still_counts() {
    let (limiter, clock) = manual(rule("100/day per key; pro: 150/30d"));
    assert_eq!(admitted(&limiter, by("ann"), 100), 100);
    clock.advance(secs(DAY));
    assert_eq!(admitted(&limiter, by("ann"), 30), 30);
    assert_eq!(used(&limiter, by("ann").tier("pro")), [30]);
}

#[test]
fn a_limit_inherits_from_the_window_of_the_nearest_length() {
    let (limiter, clock) = manual(rule("10/s per key and 100/day per key; pro: 150/30d"));
    for _ in 0..10 {
        clock.advance(secs(1));
        assert_eq!(admitted(&limiter, by("ann"), 10), 10);
    }
    assert_eq!(admitted(&limiter, by("ann").tier("pro"), 300), 50);
}

#[test]
fn a_former_tier_counts_calls_for_one_window_after_its_last() {
    let (limiter, clock) = manual(rule("100/day per key; pro: 150/30d"));
    admitted(&limiter, by("ann").tier("pro"), 1);
    for day in 1..=40 {
        clock.set(secs(day * DAY));
        assert_eq!(admitted(&limiter, by("ann"), 10), 10);
        if day == 20 {
            assert_eq!(used(&limiter, by("ann").tier("pro")), [201]);
        }
    }
    assert_eq!(used(&limiter, by("ann").tier("pro")), [10]);
}

#[test]
fn an_unlimited_tier_charges_no_other() {
    let (limiter, _clock) = manual(rule("5/day per key; pro: 9/30d; staff: unlimited"));
    admitted(&limiter, by("ann"), 1);
    assert_eq!(admitted(&limiter, by("ann").tier("staff"), 50), 50);
    assert_eq!(used(&limiter, by("ann")), [1]);
}

#[test]
fn a_refund_reaches_the_former_tiers_limit_too() {
    let (limiter, _clock) =
        manual(rule("5/min per key (refund on success); pro: 9/h (refund on success)"));
    limiter.try_acquire_with(by("ann")).unwrap().finish(Outcome::ClientError);
    assert_eq!(admitted(&limiter, by("ann").tier("pro"), 50), 50);
    assert_eq!([by("ann"), by("ann").tier("pro")].map(|call| used(&limiter, call)), [[1], [1]]);
}

#[test]
fn a_key_that_stays_in_one_tier_inherits_usage_only_once() {
    for limit in ["10/s per key (fixed)", "10/s per key (dubbo)", "10/s per key (dry run)"] {
        let (limiter, clock) = manual(rule(&format!("{limit}; pro: 1000000/30d")));
        admitted(&limiter, by("ann").tier("pro"), 1);
        clock.advance(secs(5));
        admitted(&limiter, by("ann"), 20);
        clock.advance(secs(1) / 2);
        admitted(&limiter, by("ann"), 1);
        clock.advance(secs(1) / 2);
        let would_block_count = limiter.stats().total().would_block;
        for _ in 0..100 {
            assert_eq!(admitted(&limiter, by("ann"), 1), 1, "{limit}");
            clock.advance(secs(1) / 3);
        }
        assert_eq!(limiter.stats().total().would_block, would_block_count, "{limit}");
    }
}

#[test]
fn a_rejection_or_a_quota_read_does_not_start_a_tiers_window() {
    let (limiter, clock) = manual(rule("100/day per key; pro: 150/30d"));
    for key in ["ann", "bob"] {
        admitted(&limiter, by(key), 1);
    }
    assert_eq!(admitted(&limiter, by("ann").tier("pro").cost(151), 1), 0);
    assert_eq!(used(&limiter, by("bob").tier("pro")), [1]);
    for _ in 0..5 {
        clock.advance(secs(DAY));
        assert_eq!(["ann", "bob"].map(|key| admitted(&limiter, by(key), 50)), [50, 50]);
    }
    assert_eq!(["ann", "bob"].map(|key| admitted(&limiter, by(key).tier("pro"), 200)), [100, 100]);
}

#[test]
fn a_call_in_a_tier_with_fewer_limits_does_not_reset_the_others() {
    let (limiter, clock) = manual(rule("1000/s per key; pro: 2000/s and 100/day"));
    admitted(&limiter, by("ann").tier("pro"), 1);
    admitted(&limiter, by("ann"), 1);
    for _ in 0..4 {
        clock.advance(secs(DAY / 2));
        admitted(&limiter, by("ann").tier("pro"), 1);
    }
    assert_eq!(admitted(&limiter, by("ann").tier("pro"), 200), 98);
    admitted(&limiter, by("ann"), 1);
    assert_eq!(admitted(&limiter, by("ann").tier("pro"), 200), 0);
}

#[test]
fn a_retry_time_holds_after_a_move_between_kinds_of_window() {
    let (limiter, clock) = manual(rule("50/min per key; pro: 50/2s (fixed); trial: 5/2s"));
    admitted(&limiter, by("ann").tier("pro"), 1);
    clock.advance(secs(1));
    admitted(&limiter, by("ann"), 20);
    let rejected = limiter.try_acquire_with(by("ann").tier("trial")).unwrap_err();
    clock.advance(rejected.retry_after().unwrap());
    assert_eq!(admitted(&limiter, by("ann").tier("trial"), 1), 1);
}
