//! The cap on keys, and reclaiming idle ones.

use crate::support::{admitted, by, flood, manual, refusal, rule, secs, used};

/// envoy gateway#9973
#[test]
fn a_flood_does_not_reset_a_key() {
    let (limiter, _clock) = manual(rule("5/min per key; 20 keys"));
    assert_eq!(admitted(&limiter, by("a"), 5), 5);
    flood(&limiter, 0..1_000);
    assert_eq!(admitted(&limiter, by("a"), 1), 0);

    let stats = limiter.stats();
    assert_eq!((stats.keys_held(), stats.total().overflow), (20, 981));
}

#[test]
fn a_flood_does_not_charge_a_key_that_has_its_own_window() {
    let (limiter, _clock) = manual(rule("3/min per key; 20 keys"));
    assert_eq!(admitted(&limiter, by("ann"), 1), 1);
    assert!(flood(&limiter, 0..20_000) < 5_000, "the shared windows should be full");
    assert_eq!(admitted(&limiter, by("ann"), 9), 2);
}

#[test]
fn a_key_with_its_own_window_passes_at_its_retry_time_after_a_flood() {
    let (limiter, clock) = manual(rule("1/min per key; 1 keys"));
    assert_eq!(admitted(&limiter, by("ann"), 1), 1);
    clock.advance(secs(30));
    flood(&limiter, 0..20_000);

    clock.advance(refusal(&limiter, by("ann")).retry_after().unwrap());
    // Other calls finish the sweep that is due, and take no quota.
    admitted(&limiter, by("bob").cost(2), 10);
    assert_eq!(admitted(&limiter, by("ann"), 1), 1);
}

#[test]
fn use_in_a_shared_window_follows_a_key_into_its_own() {
    let (limiter, clock) = manual(rule("5/min per key; 1 keys"));
    admitted(&limiter, by("first"), 1);
    clock.set(secs(50));
    assert_eq!(admitted(&limiter, by("ann"), 3), 3);
    assert_eq!(limiter.stats().total().overflow, 3);

    limiter.set_rule(rule("5/min per key; 2 keys"));
    assert_eq!(admitted(&limiter, by("ann"), 9), 2);
    let stats = limiter.stats();
    assert_eq!((stats.keys_held(), stats.total().overflow), (2, 3));
    assert_eq!(refusal(&limiter, by("ann")).retry_after(), Some(secs(60)));
}

#[test]
fn every_call_in_a_shared_window_counts_as_overflow_whether_it_passes_or_not() {
    let (limiter, _clock) = manual(rule("2/min per key; 0 keys"));
    assert_eq!(admitted(&limiter, by("ann"), 10), 2);
    assert_eq!(limiter.stats().total().overflow, 10);
}

#[test]
fn nine_in_ten_newcomers_are_served_after_three_times_the_cap() {
    // The smallest cap that has no more shared windows for each key than a large one.
    const CAP: u64 = 10_240;
    let (limiter, _clock) = manual(rule("30/h per key").max_keys(CAP));
    flood(&limiter, 0..3 * CAP);
    let served = flood(&limiter, 3 * CAP..3 * CAP + 1_000);
    assert!(served >= 900, "{served} of 1,000");
    assert_eq!(limiter.stats().keys_held(), CAP);
}

#[test]
fn idle_keys_make_room_for_new_ones() {
    let (limiter, clock) = manual(rule("5/min per key; 100 keys"));
    let stats = limiter.stats();
    flood(&limiter, 0..200);
    clock.advance(secs(120));
    admitted(&limiter, by("ann"), 5);
    assert_eq!(stats.keys_held(), 1);

    flood(&limiter, 200..299);
    assert_eq!((stats.keys_held(), stats.total().overflow), (100, 100));
}

#[test]
fn a_key_is_kept_while_its_longest_window_counts() {
    let (limiter, clock) = manual(rule("5/s per key and 5/h per key"));
    admitted(&limiter, by("ann"), 2);
    clock.advance(secs(3_599));
    admitted(&limiter, by("bob"), 5);
    assert_eq!(used(&limiter, by("ann")), [0, 2]);
}

#[test]
fn neither_a_refusal_nor_a_look_holds_a_key() {
    let (limiter, _clock) = manual(rule("1/min and 5/min per key"));
    refusal(&limiter, by("costly").cost(6));
    assert_eq!(used(&limiter, by("curious")), [0, 0]);
    assert_eq!(flood(&limiter, 0..100), 1);
    assert_eq!(limiter.stats().keys_held(), 1);
}

#[test]
fn long_keys_that_differ_in_one_byte_are_different_keys() {
    let (limiter, _clock) = manual(rule("1/min per key"));
    for at in [0, 30_000, 65_535] {
        let mut key = vec![b'k'; 65_536];
        key[at] = b'x';
        assert_eq!(admitted(&limiter, by(&key), 2), 1);
    }
}
