//! Limits that only count what they would refuse.

use tower_sliding_window::Rule;

use crate::support::{admitted, by, manual, passes, rule, secs};

/// posthog#40370
#[test]
fn a_dry_run_serves_everything_and_its_use_counts_once_it_is_enforced() {
    for enforced in [Rule::per_minute(5), Rule::per_minute(5).per_key()] {
        let (limiter, _clock) = manual(enforced.clone().dry_run());
        assert_eq!(admitted(&limiter, by("ann"), 20), 20);
        let total = limiter.stats().total();
        assert_eq!((total.pass, total.would_block, total.block), (20, 15, 0));

        limiter.set_rule(enforced);
        assert_eq!(admitted(&limiter, by("ann"), 1), 0);
    }
}

#[test]
fn a_dry_run_counts_what_the_enforced_rule_refuses() {
    let enforced = rule("7/s and 20/min and 6/10s per key");
    let [(real, real_clock), (tried, tried_clock)] =
        [enforced.clone(), enforced.dry_run()].map(manual);
    for step in 0..100u64 {
        for (limiter, clock) in [(&real, &real_clock), (&tried, &tried_clock)] {
            admitted(limiter, by(step % 3), step % 11);
            clock.advance(secs(step % 4));
        }
        assert_eq!(tried.stats().total().would_block, real.stats().total().block);
    }
    assert!(real.stats().total().block > 100);
}

#[test]
fn an_enforced_limit_still_counts_calls_that_a_dry_run_objects_to() {
    let (limiter, _clock) = manual(rule("10/s and 3/s (dry run)"));
    assert_eq!(passes(&limiter, 20), 10);
    let total = limiter.stats().total();
    assert_eq!((total.would_block, total.block), (7, 10));
}
