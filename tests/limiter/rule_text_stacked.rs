//! Stacked, per-key, tiered, refunding and dry-run rules as text.

use proptest::collection::vec;
use proptest::option;
use proptest::prelude::*;
use proptest::sample::{select, subsequence};
use tower_sliding_window::{Outcome, Rule, Window};

use crate::support::{KINDS, check, ms};

const OUTCOMES: [Outcome; 4] =
    [Outcome::Success, Outcome::ClientError, Outcome::Exception, Outcome::Cancelled];

fn stacks() -> impl Strategy<Value = Rule> {
    let window = (select(&KINDS), select(&[500, 1_000, 90_000]), select(&[1, 2, 100, 1_000]))
        .prop_map(|(kind, millis, buckets)| Window::new(kind, ms(millis)).with_buckets(buckets));
    let limit = (0..2_000u64, option::weighted(0.8, window))
        .prop_map(|(n, window)| window.map_or(Rule::max_in_flight(n), |w| Rule::new(n, w)));
    let part = (limit, subsequence(&OUTCOMES, 0..=4), any::<[bool; 2]>()).prop_map(
        |(rule, refunded, [per_key, dry_run])| {
            let rule = refunded.into_iter().fold(rule, Rule::refund_on);
            let rule = if per_key { rule.per_key() } else { rule };
            if dry_run { rule.dry_run() } else { rule }
        },
    );
    vec(part, 0..4).prop_map(|parts| parts.into_iter().fold(Rule::unlimited(), Rule::and))
}

#[test]
fn every_stacked_rule_parses_back_from_its_own_text() {
    let names = select(&["pro", "Pro", "v1.2-beta_3", "and", "keys", "10", "größe"]);
    let rules = (stacks(), vec((names, stacks()), 0..3), option::of(any::<u64>()), stacks());
    check(300, rules, |(rule, tiers, max_keys, more)| {
        let rule = tiers.into_iter().fold(rule, |rule, (name, tier)| rule.tier(name, tier));
        let rule = max_keys.into_iter().fold(rule, Rule::max_keys).and(more);
        assert_eq!(rule.to_string().parse(), Ok(rule));
    });
}

#[test]
fn each_kind_of_rule_has_a_short_form_and_parses_as_people_type_it() {
    let per_key = || Rule::per_minute(60).per_key();
    for (rule, printed, typed) in [
        (per_key(), "60/min per key", "60 per minute Per Key"),
        (
            per_key().and(Rule::per_second(1_000)),
            "1000/s and 60/min per key",
            "60/min per key\nAND 1,000/s",
        ),
        (
            Rule::max_in_flight(4).per_key().dry_run(),
            "4 in flight per key (dry run)",
            "4 In Flight per key(Dry Run)",
        ),
        (
            per_key().refund_on(Outcome::ClientError).dry_run(),
            "60/min per key (refund on client error, dry run)",
            "60/m per key (dry run,Refund on Client Error)",
        ),
        (
            per_key().tier("pro", Rule::per_minute(600)).max_keys(10_000),
            "60/min per key; pro: 600/min per key; 10000 keys",
            "60/min per key; 10,000 keys; pro : 600/min;",
        ),
    ] {
        assert_eq!(rule.to_string(), printed);
        assert_eq!(typed.parse(), Ok(rule), "{typed:?}");
    }
}

#[test]
fn an_error_in_a_stacked_rule_names_the_part_at_fault() {
    for (text, part) in [
        ("5/s and ten/min", "ten"),
        ("5/s and", "s and"),
        ("5 per key", "5"),
        ("5/s per user", "s per user"),
        ("many in flight", "many"),
        ("5 in flight (refund on success)", "refund on success"),
        ("5/s (refund on failure)", "failure"),
        ("5/s (dry run, dry run)", "dry run"),
        ("5/s; 9/min", "9/min"),
        ("5/s; pro:", ""),
        ("5/s; a b: 9/s", "a b"),
        ("5/s; pro: 9/s; pro: 8/s", "pro"),
        ("5/s; some keys", "some"),
        ("5/s; 9 keys; 8 keys", "8 keys"),
    ] {
        let message = text.parse::<Rule>().expect_err(text).to_string();
        assert!(message.contains(&format!("{part:?}")), "{text:?}: {message}");
        assert!(message.contains("; write "), "{message}");
    }
}

#[test]
fn any_mix_of_the_words_gives_an_error_or_a_rule_that_parses_back() {
    let pieces = "5/s|5| and | per key| in flight|;|pro:|:| keys|unlimited| (dry run)|(|)|İ| ";
    let piece = select(pieces.split('|').collect::<Vec<_>>());
    check(3_000, (select(&["", "5/s", "5/s;"]), vec(piece, 0..6)), |(start, pieces)| {
        if let Ok(rule) = format!("{start}{}", pieces.concat()).parse::<Rule>() {
            assert_eq!(rule.to_string().parse(), Ok(rule));
        }
    });
}
