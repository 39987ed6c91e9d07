//! The one place that puts a decision in the statistics and the log. A pass is counted with its permit,
//! which guarantees that it also ends.

use crate::admission::Rejected;
use crate::limiter::{Limiter, Warning};
use crate::stats::{Event, EventSet};
use crate::time::Nanos;

/// Without `now`, it reads the clock if there is something to record.
#[inline(always)]
pub(super) fn record_decision(
    limiter: &Limiter,
    now: Option<Nanos>,
    events: EventSet,
    rejected: Option<&Rejected>,
) {
    if rejected.is_none() && events.is_empty() {
        return;
    }
    let now = now.unwrap_or_else(|| limiter.recorder().now());
    if let Some(rejected) = rejected {
        limiter.recorder().record(now, |lane| lane.count(Event::Block));
        limiter.log().log_rejection(now, rejected);
    }
    if !events.is_empty() {
        record_events(limiter, now, events);
    }
}

/// For a call that was dropped while it waited.
pub(super) fn record_abandoned(limiter: &Limiter, mut events: EventSet) {
    events.insert(Event::Abandoned);
    record_decision(limiter, None, events, None);
}

#[inline]
fn record_events(limiter: &Limiter, now: Nanos, events: EventSet) {
    limiter.recorder().record(now, |lane| lane.count_each(events));
    if events.contains(Event::Keyless) {
        limiter.log().warn_once(Warning::KeyMissing);
    }
    if events.contains(Event::Overflow) {
        limiter.log().warn_once(Warning::MaxKeysReached);
    }
    if events.contains(Event::WouldBlock) {
        limiter.log().log_dry_run(now);
    }
}
