//! Takes a call through its backends to a permit or a rejection, and records that decision.

mod acquire;
#[cfg(feature = "registry")]
mod all_rules;
mod one_rule;
mod record;

#[cfg(feature = "registry")]
pub(crate) use all_rules::{Coordinator, MatchedRule, Step, admit_alone};
pub(crate) use one_rule::{PendingAdmission, admit_or_reserve, finish_reservation};
