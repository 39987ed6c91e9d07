//! Rules as text.

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;
use tower_sliding_window::{Rule, Window, WindowKind};

use crate::support::{KINDS, check, ms, ns, secs};

fn with_buckets(limit: u64, kind: WindowKind, buckets: u32) -> Rule {
    Rule::new(limit, Window::new(kind, secs(1)).with_buckets(buckets))
}

#[test]
fn every_rule_parses_back_from_its_own_text() {
    let limit = prop_oneof![0..2_000u64, any::<u64>(), Just(u64::MAX)];
    let units = select(vec![ns(1), ns(1_000), ms(1), secs(1), secs(60), secs(3_600), secs(86_400)]);
    let length = prop_oneof![
        (prop_oneof![Just(1), 1..100_000u32], units).prop_map(|(count, unit)| unit * count),
        (1..=u64::MAX).prop_map(ns),
    ];
    let buckets = proptest::option::of(prop_oneof![1..=3u32, 1..=10_000u32]);

    check(1_000, (limit, select(&KINDS), length, buckets), |(limit, kind, length, buckets)| {
        let window = Window::new(kind, length);
        let rule = Rule::new(limit, buckets.map_or(window, |buckets| window.with_buckets(buckets)));
        assert_eq!(rule.to_string().parse(), Ok(rule));
    });
}

#[test]
fn a_rule_prints_in_its_shortest_form() {
    for (rule, text) in [
        (Rule::per_second(100), "100/s"),
        (Rule::per_minute(5), "5/min"),
        (Rule::per_hour(0), "0/h"),
        (Rule::new(20, ms(500)), "20/500ms"),
        (Rule::new(1, secs(90)), "1/90s"),
        (Rule::unlimited(), "unlimited"),
        (with_buckets(9, WindowKind::Strict, 1), "9/s (1 bucket)"),
        (with_buckets(9, WindowKind::Dubbo, 1), "9/s (dubbo)"),
        (with_buckets(9, WindowKind::Sentinel, 10), "9/s (sentinel, 10 buckets)"),
    ] {
        assert_eq!(rule.to_string(), text);
    }
}

#[test]
fn text_parses_as_people_type_it() {
    let typed: &[(Rule, &[&str])] = &[
        (Rule::per_second(100), &["100/s", "100/sec", "100 / second", "100/1s", "100/1000ms"]),
        (Rule::per_second(100), &[" 100/s\r\n", "\u{feff}100/s", "100\u{a0}/\ts", "100/S"]),
        (
            Rule::per_minute(5),
            &["5 per minute", "5 PER Minute", "5/min", "5/m", "5 per 60 seconds"],
        ),
        (Rule::per_hour(1_000), &["1000/h", "1,000/hour", "1_000/hr", "1 000 per hour"]),
        (Rule::new(20, ms(500)), &["20 / 500ms", "20/500 ms", "20/0.5s"]),
        (Rule::new(3, secs(90)), &["3/90s", "3 per 1m 30s", "3/1.5min"]),
        (Rule::new(7, secs(86_400)), &["7/day", "7/d", "7 per 24 hours"]),
        (Rule::unlimited(), &["unlimited", " Unlimited "]),
        (with_buckets(9, WindowKind::Fixed, 1), &["9/s (fixed)", "9/s(FIXED)"]),
        (
            with_buckets(9, WindowKind::Sentinel, 1_000),
            &["9/s (sentinel, 1,000 buckets)", "9 per second ( 1000 Buckets,Sentinel )"],
        ),
    ];
    for (rule, texts) in typed {
        for text in *texts {
            assert_eq!(text.parse().as_ref(), Ok(rule), "{text:?}");
        }
    }
}

#[test]
fn words_after_a_window_get_the_forms_that_may_stand_there() {
    for (text, form) in [("60/min per ip", "per key`"), ("10/s, 100/min", "`10/s and 100/min`")] {
        let message = text.parse::<Rule>().expect_err(text).to_string();
        assert!(message.contains(form), "{text:?}: {message}");
    }
}

#[test]
fn an_error_names_the_part_at_fault_and_shows_a_right_form() {
    for (text, part) in [
        ("", ""),
        ("100", "100"),
        ("ten/s", "ten"),
        ("-5/s", "-5"),
        ("0.5/s", "0.5"),
        ("1,5/s", "1,5"),
        ("18446744073709551616/s", "18446744073709551616"),
        ("100/fortnight", "fortnight"),
        ("100/60", "60"),
        ("100/0s", "0s"),
        ("100/-1s", "-1s"),
        ("100/M", "M"),
        ("100/s/s", "s/s"),
        ("100/s burst 20", "s burst 20"),
        ("100/s (leaky)", "leaky"),
        ("100/s (fixed", "fixed"),
        ("100/s (fixed, dubbo)", "dubbo"),
        ("100/s (0 buckets)", "0"),
        ("100/s (10001 buckets)", "10001"),
    ] {
        let message = text.parse::<Rule>().expect_err(text).to_string();
        assert!(message.contains(&format!("{part:?}")), "{text:?}: {message}");

        // What it shows in backquotes must itself parse, as a rule or as a rule's window.
        let (_, advice) = message.split_once("; write ").expect(&message);
        let forms: Vec<_> = advice.split('`').skip(1).step_by(2).collect();
        assert!(!forms.is_empty(), "{message}");
        for form in forms {
            let parsed = form.parse::<Rule>().or_else(|_| format!("1/{form}").parse());
            assert!(parsed.is_ok(), "{message}");
        }
    }
}

#[test]
fn a_huge_text_gets_a_short_error() {
    let message = "é".repeat(1_000_000).parse::<Rule>().unwrap_err().to_string();
    assert!(message.len() < 400, "{message}");
}

#[test]
fn a_rule_is_an_error_if_its_printed_text_would_be_too_long_to_parse() {
    let typed = |limits| vec!["1/m"; limits].join(" and ");
    let longest = typed(410).parse::<Rule>().unwrap();
    assert_eq!(longest.to_string().parse(), Ok(longest));

    let message = typed(411).parse::<Rule>().unwrap_err().to_string();
    assert!(message.contains("prints as over 4,096 bytes"), "{message}");
}

#[test]
fn a_window_that_overflows_a_duration_is_an_error() {
    for window in ["99999999999999999999s", "9999999999999y", "18446744073709551615s 1000ms"] {
        let message = format!("1/{window}").parse::<Rule>().unwrap_err().to_string();
        assert!(message.contains(window), "{message}");
    }
}

#[test]
fn any_text_gives_an_error_or_a_rule_that_prints_and_parses_back() {
    let pieces = "0|1|500|18446744073709551615|.|,|_|-| |/| per |(|)|s|ms|ns|M|y|µ|İ|fixed|buckets";
    let piece = select(pieces.split('|').collect::<Vec<_>>());
    check(3_000, (select(&["", "5/", "5/s ("]), vec(piece, 0..6)), |(start, pieces)| {
        if let Ok(rule) = format!("{start}{}", pieces.concat()).parse::<Rule>() {
            assert_eq!(rule.to_string().parse(), Ok(rule));
        }
    });
}

#[test]
fn an_option_that_ends_in_a_digit_can_be_followed_by_another() {
    let parse = |options| format!("break at 50% errors ({options})").parse::<Rule>().unwrap();
    for (options, reordered) in [
        ("min 20, open for 5s", "open for 5s, min 20"),
        ("min 20,open for 5s", "open for 5s, min 20"),
        ("min 1,000, 100 buckets", "100 buckets, min 1000"),
        ("min 20,10 buckets", "10 buckets, min 20"),
        ("min 20, 1,000 buckets", "1000 buckets, min 20"),
    ] {
        assert_eq!(parse(options), parse(reordered), "{options}");
    }
}
