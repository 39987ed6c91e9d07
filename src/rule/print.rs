use core::fmt::NumBuffer;
use std::fmt;

use super::breaker::Threshold;
use super::{Allowance, Breaker, Cap, Limit, Rule};
use crate::leap_array::{Window, WindowKind};
use crate::outcome::Outcome;
use crate::time::{Nanos, SECOND};

pub(super) const KIND_NAMES: [(WindowKind, &str); 4] = [
    (WindowKind::Strict, "strict"),
    (WindowKind::Sentinel, "sentinel"),
    (WindowKind::Fixed, "fixed"),
    (WindowKind::Dubbo, "dubbo"),
];

pub(super) const OUTCOME_NAMES: [(Outcome, &str); 4] = [
    (Outcome::Success, "success"),
    (Outcome::ClientError, "client error"),
    (Outcome::Exception, "exception"),
    (Outcome::Cancelled, "cancelled"),
];

/// Whether a tier's name can stand in a rule's text as it is.
pub(super) fn is_plain_name(name: &str) -> bool {
    !name.is_empty() && name.chars().all(|c| c.is_alphanumeric() || "_-.".contains(c))
}

impl fmt::Display for Rule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut text = stacked(&[&self.overall, &self.per_key], &self.breakers);
        for (name, tier) in &self.tiers {
            let name = if is_plain_name(name) { name.clone() } else { format!("{name:?}") };
            text += &format!("; {name}: {}", stacked(&[tier], &[]));
        }
        if let Some(max) = self.max_keys {
            text += &format!("; {max} keys");
        }
        if let Some(max) = self.max_waiters {
            text += &format!("; {max} waiters");
        }
        f.pad(&text)
    }
}

fn stacked(allowances: &[&Allowance], breakers: &[Breaker]) -> String {
    let cap = |cap: &Cap| qualified(format!("{} in flight", cap.max), cap.per_key, cap.dry_run, []);
    let mut parts = Vec::new();
    for allowance in allowances {
        parts.extend(allowance.limits.iter().map(Limit::to_string));
        parts.extend(allowance.caps.iter().map(cap));
    }
    parts.extend(breakers.iter().map(breaker));
    if parts.is_empty() { "unlimited".to_owned() } else { parts.join(" and ") }
}

impl fmt::Display for Limit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut options = window_options(self.window);
        options.extend(self.paced.then(|| "paced".to_owned()));
        options.extend((self.warm_up > 0).then(|| format!("warm up {}", length(self.warm_up))));
        let refunded = OUTCOME_NAMES.iter().filter(|o| self.refund_on.contains(o.0));
        options.extend(refunded.map(|(_, name)| format!("refund on {name}")));
        f.pad(&qualified(self.rate(), self.per_key, self.dry_run, options))
    }
}

impl Limit {
    /// Only the quota and the window's length: `60/min`.
    pub(crate) fn rate(&self) -> String {
        let (count, unit) = in_units(self.window.length_nanos());
        let (mut quota, mut digits) = (NumBuffer::new(), NumBuffer::new());
        let count = if count == 1 { "" } else { count.format_into(&mut digits) };
        [self.quota.format_into(&mut quota), "/", count, unit].concat()
    }
}

fn breaker(breaker: &Breaker) -> String {
    let bad =
        breaker.slower_than.map_or("errors".into(), |max| format!("slower than {}", length(max)));
    let text = match breaker.threshold {
        Threshold::Millionths(ratio) => format!("break at {}% {bad}", f64::from(ratio) / 1e4),
        Threshold::Count(count) => format!("break at {count} {bad}"),
    };
    let usual = Breaker::new(breaker.threshold);
    let mut options = window_options(breaker.window);
    if breaker.window.length() != usual.window.length() {
        options.insert(0, format!("window {}", length(breaker.window.length_nanos())));
    }
    if breaker.min_calls != usual.min_calls {
        options.push(format!("min {} calls", breaker.min_calls));
    }
    if breaker.open_for != usual.open_for {
        options.push(format!("open for {}", length(breaker.open_for)));
    }
    qualified(text, false, breaker.dry_run, options)
}

fn window_options(window: Window) -> Vec<String> {
    let (kind, buckets) = (window.kind(), window.buckets());
    let mut options = Vec::new();
    if kind != WindowKind::default() {
        options.extend(KIND_NAMES.iter().filter(|k| k.0 == kind).map(|k| k.1.to_owned()));
    }
    if buckets != u32::from(kind.default_buckets()) {
        options.push(format!("{buckets} bucket{}", if buckets == 1 { "" } else { "s" }));
    }
    options
}

fn qualified(
    mut text: String,
    per_key: bool,
    dry_run: bool,
    options: impl IntoIterator<Item = String>,
) -> String {
    if per_key {
        text += " per key";
    }
    let options: Vec<_> = options.into_iter().chain(dry_run.then(|| "dry run".into())).collect();
    if options.is_empty() { text } else { format!("{text} ({})", options.join(", ")) }
}

/// In the largest unit that divides it: `1s`, `90s`, `500ms`.
fn length(length: Nanos) -> String {
    let (count, unit) = in_units(length);
    format!("{count}{unit}")
}

fn in_units(length: Nanos) -> (u64, &'static str) {
    const UNITS: [(u64, &str); 6] = [
        (86_400 * SECOND, "d"),
        (3_600 * SECOND, "h"),
        (60 * SECOND, "min"),
        (SECOND, "s"),
        (1_000_000, "ms"),
        (1_000, "us"),
    ];
    let (size, unit) = UNITS.into_iter().find(|u| length.is_multiple_of(u.0)).unwrap_or((1, "ns"));
    (length / size, unit)
}
