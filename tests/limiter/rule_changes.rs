//! `set_rule` while serving.

use crate::support::{admitted, by, manual, ms, refusal, rule, secs, used};

const SCOPES: [&str; 2] = ["", " per key"];

/// governor#273
#[test]
fn use_stays_when_the_limit_is_lowered_and_raised() {
    for scope in SCOPES {
        let (limiter, _clock) = manual(rule(&format!("10/min{scope}")));
        assert_eq!(admitted(&limiter, by("ann"), 8), 8);
        limiter.set_rule(rule(&format!("5/min{scope}")));
        assert_eq!(admitted(&limiter, by("ann"), 1), 0);
        limiter.set_rule(rule(&format!("20/min{scope}")));
        assert_eq!(admitted(&limiter, by("ann"), 50), 12);
    }
}

#[test]
fn a_longer_window_keeps_live_use_at_its_own_time_and_brings_none_back() {
    for scope in SCOPES {
        let (limiter, clock) = manual(rule(&format!("10/s{scope}")));
        admitted(&limiter, by("ann"), 4);
        clock.set(ms(500));
        admitted(&limiter, by("ann"), 3);
        clock.set(secs(1));

        limiter.set_rule(rule(&format!("3/min{scope}")));
        assert_eq!(used(&limiter, by("ann")), [3]);
        assert_eq!(refusal(&limiter, by("ann")).retry_after(), Some(ms(59_500)));
    }
}

#[test]
fn limits_pair_by_scope_then_by_window_then_in_order() {
    for (text, expected) in [
        ("9/min and 9/s", [5, 2]),
        ("9/h and 9/s", [5, 2]),
        ("9/h and 9/d", [2, 5]),
        ("9/min and 9/min per key", [5, 0]),
    ] {
        let (limiter, clock) = manual(rule("9/s and 9/min"));
        admitted(&limiter, by("ann"), 3);
        clock.advance(secs(1));
        admitted(&limiter, by("ann"), 2);

        limiter.set_rule(rule(text));
        assert_eq!(used(&limiter, by("ann")), expected, "{text}");
    }
}

#[test]
fn a_tier_keeps_its_use_when_it_changes_or_goes() {
    for text in ["5/min per key; pro: 20/d", "20/min per key"] {
        let (limiter, _clock) = manual(rule("5/min per key; pro: 50/h"));
        admitted(&limiter, by("ann").tier("pro"), 12);
        limiter.set_rule(rule(text));
        assert_eq!(admitted(&limiter, by("ann").tier("pro"), 50), 8, "{text}");
    }
}

#[test]
fn older_use_in_a_removed_tier_does_not_displace_a_keys_recent_use() {
    for pause in [secs(60), secs(600)] {
        let (limiter, clock) = manual(rule("5/min per key; pro: 50/h"));
        admitted(&limiter, by("ann").tier("pro"), 12);
        clock.advance(pause);
        assert_eq!(admitted(&limiter, by("ann"), 9), 5);

        limiter.set_rule(rule("5/min per key"));
        clock.advance(secs(1));
        assert_eq!(admitted(&limiter, by("ann"), 9), 0);
    }
}

#[test]
fn a_rule_with_no_per_key_limit_lets_every_key_go() {
    let (limiter, _clock) = manual(rule("5/min per key"));
    admitted(&limiter, by("ann"), 1);
    assert_eq!(limiter.stats().keys_held(), 1);
    limiter.set_rule(rule("5/min"));
    assert_eq!(limiter.stats().keys_held(), 0);
    assert_eq!(limiter.rule(), rule("5/min"));
}
