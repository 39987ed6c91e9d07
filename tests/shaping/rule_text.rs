//! The text form of pacing, warm-up, breakers and the bound on waiters.

use std::time::Duration;

use tower_sliding_window::{Breaker, Rule, Window, WindowKind};

use crate::support::{check, ms, secs};

#[test]
fn each_rule_prints_as_the_text_that_it_parses_from() {
    let fixed = Window::new(WindowKind::Fixed, secs(60));
    let tuned = Breaker::error_count(20).window(fixed).min_calls(1000).open_for(secs(30));
    for (text, rule) in [
        ("10/s (paced)", Rule::per_second(10).paced()),
        (
            "9/s per key (paced, warm up 90s)",
            Rule::per_second(9).per_key().paced().warm_up(secs(90)),
        ),
        ("10/s; 500 waiters", Rule::per_second(10).max_waiters(500)),
        ("break at 12.5% errors", Rule::breaker(Breaker::error_ratio(0.125))),
        (
            "break at 100% slower than 250ms (dry run)",
            Rule::breaker(Breaker::slow_ratio(1.0, ms(250))).dry_run(),
        ),
        (
            "5/s and break at 20 errors (window 1min, fixed, min 1000 calls, open for 30s)",
            Rule::per_second(5).and(Rule::breaker(tuned)),
        ),
    ] {
        assert_eq!(rule.to_string(), text);
        assert_eq!(text.to_uppercase().parse(), Ok(rule));
    }
}

#[test]
fn any_ratio_survives_the_round_trip() {
    check(500, 0.0..=1.0, |ratio| {
        let rule = Rule::breaker(Breaker::error_ratio(ratio));
        assert_eq!(rule.to_string().parse(), Ok(rule));
    });
}

#[test]
fn the_shortest_and_longest_times_survive_the_round_trip() {
    for time in [Duration::ZERO, Duration::from_nanos(1), Duration::MAX] {
        let breaker = Breaker::slow_ratio(0.5, time).open_for(time.max(ms(1)));
        let rule = Rule::per_second(1).warm_up(time).and(Rule::breaker(breaker));
        assert_eq!(rule.to_string().parse(), Ok(rule));
    }
}

#[test]
fn an_error_names_the_part_at_fault() {
    for (text, part) in [
        ("break at 101% errors", "101%"),
        ("break at NaN% errors", "NaN%"),
        ("break at 0.5 errors", "0.5"),
        ("break at 5 slower than 1s", "5"),
        ("break at 50% errors per key", "50% errors per key"),
        ("break at 50% errors (open for 0s)", "0s"),
        ("break at 50% errors (window 0s)", "0s"),
        ("break at 50% errors (paced)", "paced"),
        ("10/s (open for 5s)", "open for 5s"),
        ("10/s (paced, paced)", "paced"),
        ("10/s (warm up soon)", "soon"),
        ("10 in flight (warm up 5s)", "warm up 5s"),
        ("10/s; 5 waiters; 6 waiters", "6 waiters"),
        ("10/s per key; pro: break at 5 errors", "break at 5 errors"),
    ] {
        let message = text.parse::<Rule>().unwrap_err().to_string();
        assert!(message.contains(&format!("{part:?}")), "{text}: {message}");
    }
}
