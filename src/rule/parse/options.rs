//! What stands in parentheses after a limit, a cap or a breaker.

use std::time::Duration;

use super::error::{ParseRuleError, fault};
use super::values::{count, length, split, without_prefix, without_suffix};
use crate::leap_array::{Window, WindowKind};
use crate::outcome::Outcome;
use crate::rule::print::{KIND_NAMES, OUTCOME_NAMES};

/// What the options belong to.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Subject {
    Limit,
    Cap,
    Breaker,
    /// A length, which takes only a number of buckets.
    Window,
}

impl Subject {
    pub(super) fn right_form(self) -> &'static str {
        match self {
            Self::Limit => {
                "strict, sentinel, fixed, dubbo, a number of buckets, paced, warm up, refund on an \
                 outcome or dry run, as in `100/s (sentinel, 10 buckets, warm up 10s)`"
            }
            Self::Window => "as in `5s (50 buckets)`",
            Self::Cap => "`10 in flight` or `10 in flight (dry run)`",
            Self::Breaker => "as in `break at 50% errors (window 10s, min 20 calls, open for 5s)`",
        }
    }
}

#[derive(Default)]
pub(super) struct Options {
    kind: Option<WindowKind>,
    buckets: Option<u32>,
    pub(super) dry_run: bool,
    pub(super) refund_on: Vec<Outcome>,
    pub(super) paced: bool,
    pub(super) warm_up: Option<Duration>,
    pub(super) length: Option<Duration>,
    pub(super) min_calls: Option<u64>,
    pub(super) open_for: Option<Duration>,
}

impl Options {
    /// `text` is what follows the opening parenthesis, if there is one.
    pub(super) fn parse(text: Option<&str>, subject: Subject) -> Result<Self, ParseRuleError> {
        let mut options = Self::default();
        let Some(text) = text else { return Ok(options) };
        let unclosed = || fault(text, "does not end with `)`", subject.right_form());
        for option in split_options(text.strip_suffix(')').ok_or_else(unclosed)?) {
            if options.set(option, subject)? {
                return Err(fault(option, "sets what an earlier option set", subject.right_form()));
            }
        }
        Ok(options)
    }

    /// True if it was set already.
    fn set(&mut self, option: &str, subject: Subject) -> Result<bool, ParseRuleError> {
        let after = |prefix, of| without_prefix(option, prefix).filter(|_| subject == of);
        let has_window = subject != Subject::Cap;
        let has_kind = matches!(subject, Subject::Limit | Subject::Breaker);
        Ok(if option.eq_ignore_ascii_case("dry run") && subject != Subject::Window {
            std::mem::replace(&mut self.dry_run, true)
        } else if let Some(kind) = named(&KIND_NAMES, option).filter(|_| has_kind) {
            self.kind.replace(kind).is_some()
        } else if let Some((count, "" | "s" | "S")) = split(option, "bucket").filter(|_| has_window)
        {
            self.buckets.replace(bucket_count(count)?).is_some()
        } else if after("paced", Subject::Limit) == Some("") {
            std::mem::replace(&mut self.paced, true)
        } else if let Some(period) = after("warm up ", Subject::Limit) {
            self.warm_up.replace(length(period)?).is_some()
        } else if let Some(outcome) = after("refund on ", Subject::Limit) {
            let names = "success, client error, exception or cancelled";
            let unknown = || fault(outcome, "is not an outcome", names);
            self.refund_on.push(named(&OUTCOME_NAMES, outcome).ok_or_else(unknown)?);
            false
        } else if let Some(window) = after("window ", Subject::Breaker) {
            self.length.replace(length(window)?).is_some()
        } else if let Some(calls) = after("min ", Subject::Breaker) {
            self.min_calls
                .replace(count(without_suffix(calls, "calls").unwrap_or(calls))?)
                .is_some()
        } else if let Some(time) = after("open for ", Subject::Breaker) {
            self.open_for.replace(length(time)?).is_some()
        } else {
            return Err(fault(option, "is not an option", subject.right_form()));
        })
    }

    pub(super) fn window(&self, length: Duration) -> Window {
        let window = Window::new(self.kind.unwrap_or_default(), length);
        self.buckets.map_or(window, |buckets| window.with_buckets(buckets))
    }
}

fn named<T: Copy>(names: &[(T, &str)], text: &str) -> Option<T> {
    names.iter().find(|(_, name)| text.eq_ignore_ascii_case(name)).map(|(value, _)| *value)
}

/// Splits at commas, except those between a digit and a group of three digits.
fn split_options(text: &str) -> impl Iterator<Item = &str> {
    let is_in_number = |index: usize| {
        let group_length = text[index + 1..].bytes().take_while(u8::is_ascii_digit).count();
        text[..index].ends_with(|c: char| c.is_ascii_digit()) && group_length == 3
    };
    let commas = text.match_indices(',').map(|(index, _)| index);
    let mut start = 0;
    commas
        .filter(move |&index| !is_in_number(index))
        .chain([text.len()])
        .map(move |end| text[std::mem::replace(&mut start, end + 1)..end].trim())
}

fn bucket_count(text: &str) -> Result<u32, ParseRuleError> {
    let buckets = count(text).ok().and_then(|count| u32::try_from(count).ok());
    let form = "a number as in `100/s (10 buckets)`";
    buckets
        .filter(|buckets| (1..=Window::MAX_BUCKETS).contains(buckets))
        .ok_or_else(|| fault(text, "is not from 1 to 10,000 buckets", form))
}
