//! Rules from text.

mod error;
mod options;
mod values;

use std::str::FromStr;

pub use error::ParseRuleError;
use error::fault;
use options::{Options, Subject};
use values::{count, length, split, without_prefix, without_suffix};

use super::print::is_plain_name;
use super::{Breaker, Rule};

/// No rule is nearly this long, and the bound keeps both the work and the message small.
const MAX_TEXT: usize = 4096;

const A_RULE: &str = "a rule such as `100/s`, `5 per minute` or `20 / 500ms`";
const SECTIONS: &str =
    "a tier or a cap, as in `60/min per key; pro: 600/min; 10,000 keys; 500 waiters`";

impl FromStr for Rule {
    type Err = ParseRuleError;

    fn from_str(text: &str) -> Result<Self, ParseRuleError> {
        if text.len() > MAX_TEXT {
            return Err(fault(text, "starts a text of over 4,096 bytes", A_RULE));
        }
        let text = text.trim_start_matches('\u{feff}').split_whitespace().collect::<Vec<_>>();
        let text = text.join(" ");
        let mut sections = text.split(';').map(str::trim);
        let first = stacked(sections.next().unwrap_or_default())?;
        let rule = sections.filter(|section| !section.is_empty()).try_fold(first, with_section)?;
        // A rule can print longer than it was typed, and what it prints must parse too.
        if rule.to_string().len() > MAX_TEXT {
            return Err(fault(&text, "starts a rule that prints as over 4,096 bytes", A_RULE));
        }
        Ok(rule)
    }
}

#[cfg(feature = "rules-file")]
pub(crate) fn parse_duration(text: &str) -> Result<std::time::Duration, ParseRuleError> {
    values::duration(text)
}

/// A length and perhaps a number of buckets: `5s (50 buckets)`.
#[cfg(feature = "rules-file")]
pub(crate) fn parse_window(text: &str) -> Result<crate::Window, ParseRuleError> {
    let (time, options) = split(text, "(").map_or((text, None), |(time, rest)| (time, Some(rest)));
    Ok(Options::parse(options, Subject::Window)?.window(length(time)?))
}

fn with_section(rule: Rule, text: &str) -> Result<Rule, ParseRuleError> {
    if let Some((name, limits)) = split(text, ":") {
        with_tier(rule, name, limits)
    } else if let Some(max) = without_suffix(text, " keys").filter(|_| rule.max_keys.is_none()) {
        Ok(rule.max_keys(count(max)?))
    } else if let Some(max) =
        without_suffix(text, " waiters").filter(|_| rule.max_waiters.is_none())
    {
        Ok(rule.max_waiters(count(max)?))
    } else {
        Err(fault(text, "cannot follow a `;`", SECTIONS))
    }
}

fn with_tier(rule: Rule, name: &str, limits: &str) -> Result<Rule, ParseRuleError> {
    if !is_plain_name(name) {
        return Err(fault(name, "is not a tier's name", "letters, digits, `_`, `-` and `.`"));
    }
    if rule.tiers.contains_key(name) {
        return Err(fault(name, "names two tiers", "one, as in `pro: 10/s and 100/min`"));
    }
    let tier = Some(stacked(limits)?).filter(Rule::is_only_limits);
    let misplaced =
        || fault(limits, "puts a breaker in a tier", "the breaker before the first `;`");
    Ok(rule.tier(name, tier.ok_or_else(misplaced)?))
}

fn stacked(mut text: &str) -> Result<Rule, ParseRuleError> {
    let mut rule = Rule::unlimited();
    while let Some((first, rest)) = split(text, " and ") {
        rule = rule.and(limit(first)?);
        text = rest;
    }
    Ok(rule.and(limit(text)?))
}

fn limit(text: &str) -> Result<Rule, ParseRuleError> {
    if text.eq_ignore_ascii_case("unlimited") {
        return Ok(Rule::unlimited());
    }
    let (text, options) = split(text, "(").map_or((text, None), |(text, rest)| (text, Some(rest)));
    let per_key = without_suffix(text, " per key");
    let rate = per_key.unwrap_or(text);

    let (rule, options) = if let Some(threshold) = without_prefix(text, "break at ") {
        let options = Options::parse(options, Subject::Breaker)?;
        (Rule::breaker(breaker(threshold, &options)?), options)
    } else if let Some(max) = without_suffix(rate, " in flight") {
        (Rule::max_in_flight(count(max)?), Options::parse(options, Subject::Cap)?)
    } else if let Some((quota, period)) = split(rate, "/").or_else(|| split(rate, " per ")) {
        let options = Options::parse(options, Subject::Limit)?;
        (Rule::new(count(quota)?, options.window(length(period)?)), options)
    } else {
        let problem = if rate.is_empty() { "is empty" } else { "has no `/` or `per` and a window" };
        return Err(fault(rate, problem, A_RULE));
    };
    let rule = rule.warm_up(options.warm_up.unwrap_or_default());
    let rule = options.refund_on.into_iter().fold(rule, Rule::refund_on);
    let rule = if options.paced { rule.paced() } else { rule };
    let rule = if options.dry_run { rule.dry_run() } else { rule };
    Ok(if per_key.is_some() { rule.per_key() } else { rule })
}

fn breaker(text: &str, options: &Options) -> Result<Breaker, ParseRuleError> {
    const FORMS: &str =
        "`break at 50% errors`, `break at 20 errors` or `break at 50% slower than 1s`";
    let ratio = |text: &str| {
        let percent = text.strip_suffix('%').and_then(|number| number.trim().parse::<f64>().ok());
        let ratio = percent.map(|percent| percent / 100.0).filter(|r| (0.0..=1.0).contains(r));
        ratio.ok_or_else(|| fault(text, "is not from 0% to 100%", FORMS))
    };
    let breaker = match (without_suffix(text, " errors"), split(text, " slower than ")) {
        (Some(share), _) if share.ends_with('%') => Breaker::error_ratio(ratio(share)?),
        (Some(errors), _) => Breaker::error_count(count(errors)?),
        (_, Some((share, time))) => Breaker::slow_ratio(ratio(share)?, length(time)?),
        _ => return Err(fault(text, "is not what a breaker counts", FORMS)),
    };
    let breaker = breaker.window(options.window(options.length.unwrap_or(breaker.window.length())));
    let breaker = options.min_calls.map_or(breaker, |calls| breaker.min_calls(calls));
    Ok(options.open_for.map_or(breaker, |time| breaker.open_for(time)))
}
