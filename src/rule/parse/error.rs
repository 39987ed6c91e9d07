use std::error::Error;
use std::fmt;

/// Text that is not a [`Rule`](crate::Rule). Its message names the part at fault and shows a right form.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ParseRuleError {
    part: String,
    problem: &'static str,
    right_form: &'static str,
}

impl fmt::Display for ParseRuleError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "invalid rule: {:?} {}; write {}", self.part, self.problem, self.right_form)
    }
}

impl Error for ParseRuleError {}

pub(super) fn fault(part: &str, problem: &'static str, right_form: &'static str) -> ParseRuleError {
    ParseRuleError { part: part.trim().chars().take(60).collect(), problem, right_form }
}
