use crate::time::{LATEST, Nanos};

/// Timers tick each millisecond, so a faster pace can be kept only by catching up after each tick.
const CATCH_UP: Nanos = 2_000_000;

/// Spaces calls evenly. A call pays for its own cost before it goes, and idle time earns nothing.
#[derive(Clone, Copy, Default)]
pub(super) struct Pacer {
    /// The time given to the latest call.
    last: Option<Nanos>,
    /// That call went later than its time because its timer was late.
    is_behind: bool,
    /// What `last` was when a call last reached the service. Later times were given to reservations.
    used: Option<Nanos>,
}

impl Pacer {
    pub(super) fn due(self, window: Nanos, quota: u64, cost: u64) -> Nanos {
        let quota = u128::from(quota.max(1));
        let gap = (u128::from(window) * u128::from(cost) + quota / 2) / quota;
        self.last.map_or(0, |last| last + gap.min(LATEST.into()) as Nanos)
    }

    /// A call that was `due` goes at `now`.
    pub(super) fn release(&mut self, due: Nanos, now: Nanos, has_waited: bool) {
        let earliest = now.saturating_sub(CATCH_UP);
        let catches_up = self.last.is_some() && (has_waited || self.is_behind && due >= earliest);
        let last = if catches_up { due.clamp(earliest, now) } else { now };
        (self.last, self.is_behind) = (Some(last), last < now);
    }

    pub(super) fn note_charge(&mut self) {
        self.used = self.last;
    }

    pub(super) fn cancel_reserved(&mut self) {
        self.last = self.used;
    }
}

#[cfg(test)]
#[path = "../../../tests/sentinel/trace.rs"]
#[allow(dead_code, reason = "the other replays use the rest")]
mod trace;

#[cfg(test)]
mod tests {
    use super::trace::{number, traces};
    use super::*;

    const MS: Nanos = 1_000_000;

    #[test]
    fn sentinels_traces_replay_without_a_difference() {
        for trace in traces("pace") {
            let [interval, limit, max_wait] =
                ["interval", "limit", "max_wait"].map(|field| number(&trace.header, field));
            let mut pacer = Pacer::default();
            for (place, line) in &trace.lines {
                let now = number(line, "t") * MS;
                let due = pacer.due(interval * MS, limit, number(line, "cost"));
                let ours = match due.saturating_sub(now) {
                    0 => ("pass", None),
                    wait if wait <= max_wait * MS => ("wait", Some(wait)),
                    _ => ("block", None),
                };
                if ours.0 != "block" {
                    pacer.release(due, due.max(now), due > now);
                }
                let theirs = (line["verdict"].as_str().unwrap(), line["wait_ns"].as_u64());
                assert_eq!(ours, theirs, "ours, then Sentinel's, at {place}");
            }
        }
    }
}
