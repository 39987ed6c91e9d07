//! Any text is an error, or a rule that parses back from its own text and that a limiter can run.

#![no_main]

use std::time::Duration;

use futures_util::FutureExt;
use fuzz::{assert_at_rest, round_trip};
use tower_sliding_window::{Call, Limiter, ManualClock, Outcome, Rule};

const STEPS: [Duration; 4] = [
    Duration::ZERO,
    Duration::from_millis(1),
    Duration::from_secs(7),
    Duration::from_secs(1 << 29),
];

libfuzzer_sys::fuzz_target!(|text: &str| {
    // Each line is a rule that replaces the one before, with calls in flight.
    let mut rules = text.splitn(3, '\n').filter_map(round_trip::<Rule>).peekable();
    let Some(first) = rules.peek() else { return };
    let clock = ManualClock::new();
    let limiter = Limiter::with_clock(first.clone(), clock.clone());

    let calls = [
        (Call::new(), Outcome::Exception),
        (Call::new().key("ann").cost(0), Outcome::Success),
        (Call::new().key("ann").tier("pro").cost(3), Outcome::ClientError),
        (Call::new().key("bob").cost(u64::MAX), Outcome::Cancelled),
    ];
    let (mut in_flight, mut made) = (Vec::new(), 0);
    for rule in rules {
        limiter.set_rule(rule);
        for step in STEPS {
            clock.advance(step);
            for (call, outcome) in calls {
                limiter.try_acquire_with(call).into_iter().for_each(|p| p.finish(outcome));
                in_flight.push(limiter.acquire_with(call, Duration::MAX).now_or_never());
                made += 2;
                for quota in limiter.quotas(call) {
                    assert!(quota.remaining <= quota.limit.quota(), "{quota:?}");
                }
            }
        }
    }
    drop(in_flight);

    let total = limiter.stats().total();
    assert_eq!(total.pass + total.block + total.abandoned, made, "{total}");
    assert_at_rest(&limiter.stats());
});
