//! Real threads calling at once, under per-key and stacked limits.

use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::time::Duration;

use tower_sliding_window::{Limiter, Outcome};

use crate::support::{admitted, assert_at_rest, by, flood, manual, ms, race, rule, secs, used};

/// Four threads try each of `keys` this many times. Returns each key's passes.
fn race_on_keys(limiter: &Limiter, keys: u64, times: u64) -> Vec<u64> {
    let passes =
        race(4, |_| (0..keys).map(|k| admitted(limiter, by(k), times)).collect::<Vec<_>>());
    (0..keys as usize).map(|key| passes.iter().map(|thread| thread[key]).sum()).collect()
}

#[test]
fn with_the_clock_stopped_each_key_gets_exactly_its_limit() {
    let (limiter, clock) = manual(rule("50/s per key"));
    for _ in 0..3 {
        assert_eq!(race_on_keys(&limiter, 100, 20), [50; 100]);
        clock.advance(secs(1));
    }
}

#[test]
fn racing_calls_are_charged_to_both_scopes_or_to_neither() {
    // The first is just enough for all the keys, so a tentative charge would cost someone a pass.
    for overall in [5_000, 3_333] {
        let (limiter, _clock) = manual(rule(&format!("{overall}/s and 50/s per key")));
        let passes = race_on_keys(&limiter, 100, 20);
        assert_eq!(passes.iter().sum::<u64>(), overall);
        for (key, passes) in (0u64..).zip(passes) {
            assert!(passes <= 50);
            assert_eq!(used(&limiter, by(key)), [overall, passes]);
        }
    }
}

#[test]
fn racing_newcomers_never_lift_the_cap_or_get_over_their_limit() {
    let (limiter, _clock) = manual(rule("5/s per key; 100 keys"));
    let passes = race_on_keys(&limiter, 1_000, 3);
    assert_eq!(passes.iter().max(), Some(&5));
    assert_eq!(limiter.stats().keys_held(), 100);
}

#[test]
fn racing_refunds_leave_exactly_the_failures_counted() {
    let (limiter, _clock) = manual(rule("500/s and 500/s per key").refund_on(Outcome::Success));
    race(4, |_| {
        for call in 0..2_000 {
            let outcome = if call % 20 == 0 { Outcome::ClientError } else { Outcome::Success };
            limiter.try_acquire_with(by("ann")).unwrap().finish(outcome);
        }
    });
    assert_eq!(used(&limiter, by("ann")), [400, 400]);
}

#[test]
fn racing_calls_never_exceed_the_cap_in_flight() {
    for text in ["2 in flight", "2 in flight per key", "2 in flight per key; 0 keys"] {
        let ((limiter, clock), inside) = (manual(rule(text)), AtomicU64::new(0));
        race(4, |_| {
            for _ in 0..1_000 {
                clock.advance(ms(1));
                let Ok(_permit) = limiter.try_acquire_with(by("ann")) else { continue };
                assert!(inside.fetch_add(1, SeqCst) < 2, "{text}");
                std::thread::yield_now();
                inside.fetch_sub(1, SeqCst);
            }
        });
        let permits = [(); 3].map(|()| limiter.try_acquire_with(by("ann")));
        assert_eq!(permits.map(|permit| permit.is_ok()), [true, true, false]);
    }
}

/// Three threads run `work`, while a fourth goes round the rules until they are done.
fn while_rules_change(limiter: &Limiter, rules: &[&str], work: impl Fn() -> u64 + Sync) -> u64 {
    let (changes, done) = (AtomicU64::new(0), AtomicU64::new(0));
    let passes = race(4, |thread| {
        if thread == 0 {
            for text in rules.iter().cycle().take_while(|_| done.load(SeqCst) < 3) {
                limiter.set_rule(rule(text));
                changes.fetch_add(1, SeqCst);
            }
            return 0;
        }
        // Counted on a panic too, or the changes would never end.
        let passes = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| {
            let mut passes = 0;
            for round in 0.. {
                if round >= 100 && changes.load(SeqCst) >= 50 {
                    break;
                }
                passes += work();
            }
            passes
        }));
        done.fetch_add(1, SeqCst);
        passes.unwrap()
    });
    assert_at_rest(&limiter.stats());
    passes.iter().sum()
}

#[test]
fn no_use_is_lost_or_doubled_while_the_windows_change() {
    let rules = [
        "1,000,000,000/s and 1,000,000,000/min per key",
        "1,000,000,000/h (7 buckets) and 1,000,000,000/s per key",
    ];
    let (limiter, _clock) = manual(rule(rules[0]));
    let passes = while_rules_change(&limiter, &rules, || admitted(&limiter, by("ann"), 10));
    assert_eq!(used(&limiter, by("ann")), [passes, passes]);
    assert_eq!(limiter.stats().total().block, 0);
}

#[test]
fn a_key_gets_exactly_its_limit_while_the_windows_change() {
    let rules = ["2000/s per key", "2000/min per key and 9000/s", "2000/h per key; 0 keys"];
    let (limiter, _clock) = manual(rule(rules[0]));
    assert_eq!(while_rules_change(&limiter, &rules, || admitted(&limiter, by(1), 10)), 2_000);
}

#[test]
fn no_call_slips_between_an_overall_rule_and_a_per_key_one() {
    // Each rule refuses the call, and leaves the other's scope unlimited.
    let rules = ["1/s", "1/s per key"];
    let (limiter, _clock) = manual(rule(rules[0]));
    let calls = || admitted(&limiter, by("ann").cost(2), 10);
    assert_eq!(while_rules_change(&limiter, &rules, calls), 0);
}

#[test]
fn slots_in_flight_all_come_back_while_the_rule_changes_scope() {
    let rules = ["3 in flight", "3 in flight per key", "unlimited"];
    let (limiter, _clock) = manual(rule(rules[0]));
    while_rules_change(&limiter, &rules, || admitted(&limiter, by("ann"), 10));
    assert_eq!(limiter.stats().total().block, 0);

    limiter.set_rule(rule("1 in flight and 1 in flight per key"));
    assert_eq!(admitted(&limiter, by("ann"), 2), 2);
}

/// The passes of one key, each as two times that its own reading of the clock lies between.
type Passes = Vec<(Duration, Duration)>;

fn assert_never_over(mut passes: Passes, limit: usize, length: Duration) {
    passes.sort();
    for (index, &(start, _)) in passes.iter().enumerate() {
        let end = start + length;
        let inside = passes[index..].iter().take_while(|p| p.0 < end).filter(|p| p.1 < end);
        assert!(inside.count() <= limit, "over {limit} from {start:?}");
    }
    assert!(!passes.is_empty());
}

#[test]
fn with_the_clock_moving_no_key_and_no_sum_is_over_whatever_the_cap() {
    for cap in [0, 3, 1_000] {
        let text =
            |buckets| format!("100/200ms and 20/200ms per key ({buckets} buckets); {cap} keys");
        let (limiter, clock) = manual(rule(&text(10)));
        let calls = race(4, |thread| {
            let mut passes = Vec::new();
            for call in 0..4_000u64 {
                if thread == 0 && call % 200 == 0 {
                    limiter.set_rule(rule(&text(1 + call % 7)));
                    flood(&limiter, call..call + 5);
                }
                clock.advance(Duration::from_micros(250));
                // Keys come and go, so that some are reclaimed and others take their place.
                let (key, before) = ((call / 500 + call % 3) % 8, clock.now());
                if admitted(&limiter, by(key), 1) == 1 {
                    passes.push((key, (before, clock.now())));
                }
            }
            passes
        });
        let calls = calls.concat();
        assert_never_over(calls.iter().map(|call| call.1).collect(), 100, ms(200));
        for key in 0..8 {
            let own = calls.iter().filter(|call| call.0 == key).map(|call| call.1);
            assert_never_over(own.collect(), 20, ms(200));
        }
    }
}
