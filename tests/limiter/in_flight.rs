//! Caps on calls in flight.

use tower_sliding_window::Reason;

use crate::support::{admitted, by, manual, refusal, rule, secs, used};

#[test]
fn a_slot_is_held_until_its_call_ends_however_long_that_takes() {
    for (text, per_key) in [("2 in flight", false), ("2 in flight per key", true)] {
        let (limiter, clock) = manual(rule(text));
        let [first, _second] = [9, 0].map(|cost| limiter.try_acquire_with(by("ann").cost(cost)));
        clock.advance(secs(86_400));

        let rejected = refusal(&limiter, by("ann"));
        assert_eq!(rejected.reason(), Reason::TooManyInFlight { max: 2, per_key });
        assert_eq!(rejected.retry_after(), None);
        assert_eq!(admitted(&limiter, by("bob"), 1), u64::from(per_key));

        drop(first);
        assert_eq!(admitted(&limiter, by("ann"), 5), 5);
    }
}

#[test]
fn a_call_refused_for_a_slot_uses_no_quota_and_one_refused_for_quota_takes_no_slot() {
    let (limiter, clock) = manual(rule("1 in flight and 2/s per key"));
    let held = limiter.try_acquire_with(by("ann")).unwrap();
    assert_eq!(admitted(&limiter, by("ann"), 5), 0);
    assert_eq!(used(&limiter, by("ann")), [1]);

    drop(held);
    assert_eq!(admitted(&limiter, by("ann"), 5), 1);
    clock.advance(secs(1));
    assert_eq!(admitted(&limiter, by("ann"), 5), 2);
}

#[test]
fn calls_in_flight_count_under_a_changed_cap() {
    let (limiter, _clock) = manual(rule("3 in flight per key"));
    let mut held: Vec<_> = (0..3).map(|_| limiter.try_acquire_with(by("ann")).unwrap()).collect();
    limiter.set_rule(rule("2 in flight per key and 100/s per key"));
    for expected in [0, 1] {
        held.pop();
        assert_eq!(admitted(&limiter, by("ann"), 1), expected);
    }
}

#[test]
fn a_call_that_started_in_a_shared_window_still_counts_once_there_is_room_for_its_key() {
    let (limiter, _clock) = manual(rule("2 in flight per key; 0 keys"));
    let _first = limiter.try_acquire_with(by("ann")).unwrap();
    limiter.set_rule(rule("2 in flight per key"));
    let _second = limiter.try_acquire_with(by("ann")).unwrap();
    assert_eq!(admitted(&limiter, by("ann"), 1), 0);
}

#[test]
fn a_dry_run_cap_counts_the_calls_that_it_would_refuse() {
    let (limiter, _clock) = manual(rule("2 in flight (dry run)"));
    let mut held: Vec<_> = (0..5).map(|_| limiter.try_acquire().unwrap()).collect();
    // The last three would never have started, so the end of one of the first two makes room.
    drop(held.remove(0));
    assert_eq!(admitted(&limiter, by("ann"), 1), 1);
    assert_eq!(limiter.stats().total().would_block, 3);
}
