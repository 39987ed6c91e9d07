//! The rules file as TOML, with the line of each fault.

use std::fs::File;
use std::io::Read;
use std::ops::Range;
use std::path::Path;

use serde::Deserialize;
use toml::de::{DeTable, DeValue, Deserializer};

use super::advice::{not_toml, with_right_form};
use super::build::{MAX_RULES, too_many_rules};
use super::{Rules, RulesError};

const MAX_BYTES: u64 = 4 << 20;

pub(super) fn read(path: &Path) -> Result<String, RulesError> {
    let mut bytes = Vec::new();
    let read = File::open(path).and_then(|file| file.take(MAX_BYTES + 1).read_to_end(&mut bytes));
    if read.map_err(|error| RulesError::new(format!("cannot read it: {error}")))? as u64 > MAX_BYTES
    {
        return Err(RulesError::new("it is larger than 4 MiB"));
    }
    String::from_utf8(bytes).map_err(|error| {
        let line = line_at(error.as_bytes(), error.utf8_error().valid_up_to());
        RulesError::new("it is not UTF-8; save it in that encoding").on_line(Some(line))
    })
}

fn line_at(text: &[u8], offset: usize) -> usize {
    1 + text.iter().take(offset).filter(|&&byte| byte == b'\n').count()
}

/// Parses `text`, and hands its rules to `apply`.
pub(super) fn with_rules(
    text: &str,
    apply: impl FnOnce(&Rules) -> Result<(), RulesError>,
) -> Result<(), RulesError> {
    let line = |span: Option<Range<usize>>| span.map(|span| line_at(text.as_bytes(), span.start));
    let table = DeTable::parse(text).map_err(|error| {
        let number = line(error.span());
        let at_fault = number.and_then(|number| text.lines().nth(number - 1));
        RulesError::new(not_toml(error.message(), at_fault.unwrap_or_default())).on_line(number)
    })?;
    if rule_tables(table.get_ref()).len() > MAX_RULES {
        return Err(too_many_rules());
    }
    let rules = Rules::deserialize(Deserializer::from(table)).map_err(|error| {
        RulesError::new(with_right_form(error.message())).on_line(line(error.span()))
    })?;
    apply(&rules).map_err(|error| {
        // Parsed again, so that a good file does not pay for a copy.
        let span = DeTable::parse(text).ok().and_then(|t| span_of(t.get_ref(), error.place()));
        error.on_line(line(span))
    })
}

fn rule_tables<'a, 'i>(table: &'a DeTable<'i>) -> &'a [toml::Spanned<DeValue<'i>>] {
    table.get("rule").and_then(|rules| rules.get_ref().as_array()).map_or(&[], |rules| rules)
}

fn span_of(
    table: &DeTable<'_>,
    (rule, field): (Option<usize>, Option<&str>),
) -> Option<Range<usize>> {
    let Some(rule) = rule.and_then(|index| rule_tables(table).get(index)) else {
        return Some(table.get(field?)?.span());
    };
    Some(field.and_then(|field| rule.get_ref().get(field)).unwrap_or(rule).span())
}
