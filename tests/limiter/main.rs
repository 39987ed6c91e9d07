//! The limiter, its rules, clocks and statistics, through the public API and without Tower.
//!
//! One binary, because each one more is another link.

mod oracle;
mod scenario;
mod script;
mod support;

mod bad_input;
mod busy_keys;
mod clocks;
mod dry_run;
mod in_flight;
mod key_cap;
mod keyed_promises;
mod keyed_races;
mod kinds;
mod latency;
mod leap_array;
mod promises;
mod quota;
mod races;
mod refunds;
mod reports;
mod rule_changes;
mod rule_text;
mod rule_text_stacked;
mod stacked;
mod stats;
mod thread_ends;
mod tier_changes;
