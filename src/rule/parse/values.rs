//! Words, numbers and lengths of time, as people type them.

use std::time::Duration;

use super::error::{ParseRuleError, fault};

const A_WINDOW: &str = "a window as in `100/s`, `5/min`, `1000/h` or `20/500ms`";
const A_WINDOW_AND_MORE: &str =
    "what follows a window as in `60/min per key`, `100/s (paced)` or `10/s and 100/min`";

/// Splits at the first `separator`, which is lower case, whatever its case in `text`.
pub(super) fn split<'a>(text: &'a str, separator: &str) -> Option<(&'a str, &'a str)> {
    let at = text.to_ascii_lowercase().find(separator)?;
    Some((text[..at].trim(), text[at + separator.len()..].trim()))
}

/// What comes after `prefix`, which is lower case, whatever its case in `text`.
pub(super) fn without_prefix<'a>(text: &'a str, prefix: &str) -> Option<&'a str> {
    split(text, prefix).filter(|(before, _)| before.is_empty()).map(|(_, after)| after)
}

/// What comes before `suffix`, which is lower case, whatever its case in `text`.
pub(super) fn without_suffix<'a>(text: &'a str, suffix: &str) -> Option<&'a str> {
    text.to_ascii_lowercase().strip_suffix(suffix).map(|rest| text[..rest.len()].trim())
}

/// A whole number, whose digits may be in groups of three.
pub(super) fn count(text: &str) -> Result<u64, ParseRuleError> {
    let groups: Vec<_> = text.split([',', '_', ' ']).collect();
    let is_digits = |group: &&str| !group.is_empty() && group.bytes().all(|b| b.is_ascii_digit());
    let grouped_right = groups.len() == 1
        || (groups[0].len() <= 3
            && !groups[0].starts_with('0')
            && groups[1..].iter().all(|group| group.len() == 3));
    if !groups.iter().all(is_digits) || !grouped_right {
        let form = "a count as in `100/s` or `1,000/s`; for half a call a second, `1/2s`";
        return Err(fault(text, "is not a whole number", form));
    }
    groups.concat().parse().map_err(|_| fault(text, "is too large", "`unlimited` for no limit"))
}

pub(super) fn length(text: &str) -> Result<Duration, ParseRuleError> {
    let length = Some(duration(text)?).filter(|length| !length.is_zero());
    length.ok_or_else(|| fault(text, "is a window of no length", A_WINDOW))
}

pub(super) fn duration(text: &str) -> Result<Duration, ParseRuleError> {
    // To humantime `m` is a minute and `M` a month, but people capitalise either.
    if text.split(|c: char| !c.is_alphabetic()).any(|unit| unit == "M") {
        return Err(fault(text, "could be minutes or months", "`min` or `month`"));
    }
    // humantime panics on some sums just past `Duration::MAX`, which take more digits than this.
    if text.bytes().filter(u8::is_ascii_digit).count() > 18 {
        return Err(fault(text, "is not a length of time", A_WINDOW));
    }
    let count = if text.starts_with(char::is_alphabetic) { "1" } else { "" };
    let form = if text.contains([' ', ',']) { A_WINDOW_AND_MORE } else { A_WINDOW };
    humantime::parse_duration(&format!("{count}{}", text.to_lowercase()))
        .map_err(|_| fault(text, "is not a length of time", form))
}
