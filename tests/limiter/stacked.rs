//! Stacked limits, keys and tiers.

use tower_sliding_window::{Call, Reason, Rule};

use crate::support::{admitted, by, manual, passes, refusal, rule, secs, used};

/// governor#167
#[test]
fn calls_that_their_key_refuses_use_no_overall_quota() {
    let (limiter, _clock) = manual(Rule::per_minute(100).and(Rule::per_minute(10).per_key()));
    assert_eq!(admitted(&limiter, by("a"), 50), 10);
    assert_eq!((0..200).map(|key| admitted(&limiter, by(key), 1)).sum::<u64>(), 90);
}

#[test]
fn calls_that_the_overall_limit_refuses_use_none_of_their_keys_quota() {
    let (limiter, clock) = manual(rule("2/s and 5/min per key"));
    for expected in [2, 2, 1, 0] {
        assert_eq!(admitted(&limiter, by("ann"), 50), expected);
        clock.advance(secs(1));
    }
}

#[test]
fn a_refusal_names_the_limit_with_the_longest_wait() {
    for (text, named) in [
        ("1/s and 1/h and 1/min", "1/h"),
        ("1/h and 1/s per key", "1/h"),
        ("1/s and 1/min per key and 1/h per key", "1/h per key"),
        ("1 in flight and 1/h per key and 1 in flight per key", "1/h per key"),
        ("1/d (dry run) and 1/h and 2/d", "1/h"),
    ] {
        let (limiter, _clock) = manual(rule(text));
        let _held = limiter.try_acquire_with(by("ann")).unwrap();
        let rejected = refusal(&limiter, by("ann"));
        assert!(matches!(rejected.reason(), Reason::QuotaSpent(l) if l.to_string() == named));
        assert_eq!(rejected.retry_after(), Some(secs(3_600)), "{text}");
        assert!(rejected.to_string().contains(named), "{rejected}");
    }
}

#[test]
fn a_call_that_can_never_fit_one_limit_is_not_told_to_wait_for_another() {
    for text in ["5/s and 3/min per key", "3/min and 5/s per key"] {
        let (limiter, _clock) = manual(rule(text));
        assert_eq!(admitted(&limiter, by("ann"), 3), 3);
        let rejected = refusal(&limiter, by("ann").cost(4));
        assert!(matches!(rejected.reason(), Reason::NeverFits(limit) if limit.quota() == 3));
        assert_eq!(rejected.retry_after(), None);
    }
}

/// governor#193
#[test]
fn a_tier_has_its_own_limit() {
    let rule = Rule::per_minute(10).per_key().tier("pro", Rule::per_minute(100));
    let (limiter, _clock) = manual(rule);
    assert_eq!(admitted(&limiter, by("free"), 200), 10);
    assert_eq!(admitted(&limiter, by("pro").tier("pro"), 200), 100);
    assert_eq!(admitted(&limiter, by("typo").tier("Pro"), 200), 10);
}

#[test]
fn a_key_that_changes_tier_keeps_its_use() {
    let (limiter, _clock) = manual(rule("10/min per key; pro: 25/min"));
    assert_eq!(admitted(&limiter, by("ann"), 50), 10);
    assert_eq!(admitted(&limiter, by("ann").tier("pro"), 50), 15);
    assert_eq!(admitted(&limiter, by("ann"), 50), 0);
}

#[test]
fn an_unlimited_tier_meets_the_overall_limit_and_holds_no_key() {
    let (limiter, _clock) = manual(rule("30/min and 1/min per key; staff: unlimited"));
    assert_eq!(admitted(&limiter, by("ann").tier("staff"), 50), 30);
    assert_eq!(limiter.stats().keys_held(), 0);
}

#[test]
fn a_per_key_limit_stacked_on_a_tiered_rule_applies_to_every_tier() {
    let (tiered, burst) = (rule("10/min per key; pro: 100/min"), rule("20/s per key"));
    for rule in [tiered.clone().and(burst.clone()), burst.and(tiered)] {
        let (limiter, _clock) = manual(rule);
        assert_eq!(admitted(&limiter, by("ann"), 200), 10);
        assert_eq!(admitted(&limiter, by("bob").tier("pro"), 200), 20);
    }
}

#[test]
fn calls_with_no_key_share_one_allowance_and_are_counted() {
    let (limiter, _clock) = manual(rule("5/s per key; 0 keys"));
    assert_eq!(passes(&limiter, 8), 5);
    assert_eq!(admitted(&limiter, by(""), 8), 5);
    assert_eq!(limiter.stats().total().keyless, 8);
}

#[test]
fn an_exempt_call_passes_every_limit_and_uses_none() {
    let (limiter, _clock) = manual(rule("1/s and 1/s per key and 1 in flight"));
    let exempt = [Call::new(), by("ann")].map(|call| limiter.try_acquire_with(call.exempt()));
    assert!(exempt.iter().all(Result::is_ok));
    assert_eq!(used(&limiter, by("ann")), [0, 0]);
    assert_eq!(admitted(&limiter, by("ann"), 2), 1);
    assert_eq!(admitted(&limiter, by("ann").exempt(), 2), 2);

    let total = limiter.stats().total();
    assert_eq!((total.pass, total.exempt, total.keyless), (5, 4, 0));
}
