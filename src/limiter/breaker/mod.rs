//! The state of a rule's breakers.

mod timeouts;

use timeouts::TimeoutDetector;

use super::evaluation::Evaluation;
use crate::admission::{Completion, Reason, ResponseKind};
use crate::leap_array::{Layout, WindowCounter};
use crate::outcome::Outcome;
use crate::rule::Breaker;
use crate::stats::BreakerState;
use crate::time::Nanos;

/// One circuit for the enforced breakers, and one for those in a dry run.
#[derive(Default)]
pub(super) struct Circuits([Circuit; 2]);

/// What a call is to each circuit.
#[derive(Clone, Copy, Default)]
pub(super) struct BreakerToken([CallKind; 2]);

#[derive(Clone, Copy, Default, PartialEq)]
enum CallKind {
    #[default]
    Uncounted,
    Counted,
    /// A probe after this opening.
    Probe(u32),
}

/// Records that a stream's response head was counted as a good call, so that the stream's outcome
/// can replace that count.
#[derive(Clone, Copy)]
pub(super) struct CountedHead {
    counted_at: Nanos,
    /// Each circuit's `generation` before the count.
    generations: [u32; 2],
}

/// One event of a call, as a circuit counts it.
#[derive(Clone, Copy)]
enum Sample {
    /// The inner future returned or was dropped, `rt` after admission.
    Call { outcome: Outcome, rt: Nanos },
    /// A stream ended. `head_counted_at` is `None` if the counters no longer include its head.
    StreamEnd { has_failed: bool, head_counted_at: Option<Nanos> },
}

/// Any of its breakers can open it.
#[derive(Default)]
struct Circuit {
    counters: Vec<BreakerCounters>,
    state: BreakerState,
    /// While not closed, when the next probe may go.
    next_probe: Nanos,
    open_for: Nanos,
    openings: u32,
    /// Incremented whenever a breaker starts to count from zero.
    generation: u32,
}

struct BreakerCounters {
    breaker: Breaker,
    ended: WindowCounter,
    bad: WindowCounter,
    timeouts: TimeoutDetector,
}

impl BreakerToken {
    pub(super) fn is_counted(self) -> bool {
        self.0 != [CallKind::Uncounted; 2]
    }
}

impl Circuits {
    /// An open circuit stays open, and a breaker that counts the same thing keeps its counts.
    pub(super) fn set_rule(&mut self, breakers: &[Breaker]) {
        for (circuit, dry_run) in self.0.iter_mut().zip([false, true]) {
            let mut old = std::mem::take(&mut circuit.counters);
            for &breaker in breakers.iter().filter(|breaker| breaker.dry_run == dry_run) {
                let counts = |b: &Breaker| (b.window, b.slower_than);
                let same =
                    old.iter().position(|counters| counts(&counters.breaker) == counts(&breaker));
                let kept = same.map(|i| old.remove(i)).map(|w| (w.ended, w.bad, w.timeouts));
                circuit.generation = circuit.generation.wrapping_add(kept.is_none().into());
                let (ended, bad, timeouts) = kept.unwrap_or_default();
                circuit.counters.push(BreakerCounters { breaker, ended, bad, timeouts });
            }
            match circuit.counters.iter().map(|counters| counters.breaker.open_for).max() {
                Some(longest) if longest < circuit.open_for => {
                    circuit.next_probe =
                        circuit.next_probe.saturating_sub(circuit.open_for - longest);
                    circuit.open_for = longest;
                }
                Some(_) => {}
                None => circuit.state = BreakerState::Closed,
            }
        }
    }

    /// The enforced circuit's, or failing that the dry run's.
    pub(super) fn state(&self) -> Option<BreakerState> {
        self.0.iter().find(|circuit| !circuit.counters.is_empty()).map(|circuit| circuit.state)
    }

    pub(super) fn evaluate(&self, now: Nanos, evaluation: &mut Evaluation) {
        for (circuit, dry_run) in self.0.iter().zip([false, true]) {
            if circuit.state != BreakerState::Closed && now < circuit.next_probe {
                evaluation.add_rejection(Reason::BreakerOpen, circuit.next_probe, dry_run);
            }
        }
    }

    /// Counts an admitted call, as a probe where one is due.
    pub(super) fn acquire(&mut self, now: Nanos, would_block: bool) -> BreakerToken {
        let [enforced, dry_run] = &mut self.0;
        BreakerToken([
            enforced.acquire(now),
            if would_block { CallKind::Uncounted } else { dry_run.acquire(now) },
        ])
    }

    /// Counts a response, a drop, or with `counted_head` the end of a stream.
    ///
    /// A response with no outcome yet counts as a good call, since a stream may never end.
    pub(super) fn record(
        &mut self,
        token: BreakerToken,
        completion: &Completion,
        counted_head: Option<CountedHead>,
    ) -> Option<CountedHead> {
        let &Completion { event, time: now, latency: rt, .. } = completion;
        let generations = self.0.each_ref().map(|circuit| circuit.generation);
        let outcome = match event.response {
            Some(ResponseKind::Timeout) => Outcome::Cancelled,
            _ => event.outcome.unwrap_or(Outcome::Success),
        };
        for (index, (circuit, kind)) in self.0.iter_mut().zip(token.0).enumerate() {
            let sample = match counted_head {
                _ if kind == CallKind::Uncounted => continue,
                None => Sample::Call { outcome, rt },
                // Closing a stream is no timeout, however long it was open.
                Some(_) if outcome == Outcome::Cancelled => continue,
                Some(head) => Sample::StreamEnd {
                    has_failed: outcome == Outcome::Exception,
                    head_counted_at: (head.generations[index] == circuit.generation)
                        .then_some(head.counted_at),
                },
            };
            circuit.record(kind, now, sample);
        }
        event.outcome.is_none().then_some(CountedHead { counted_at: now, generations })
    }
}

impl Circuit {
    fn acquire(&mut self, now: Nanos) -> CallKind {
        if self.counters.is_empty() {
            CallKind::Uncounted
        } else if self.state == BreakerState::Closed {
            CallKind::Counted
        } else {
            (self.state, self.next_probe) = (BreakerState::HalfOpen, now + self.open_for);
            CallKind::Probe(self.openings)
        }
    }

    fn record(&mut self, kind: CallKind, now: Nanos, sample: Sample) {
        // How long the breakers that find the call bad, and those that trip, would stay open.
        let (mut failed, mut tripped) = (None, None);
        for counters in &mut self.counters {
            let Some(bad) = counters.count(now, sample) else { continue };
            failed = failed.max(bad.then_some(counters.breaker.open_for));
            if counters.breaker.trips(counters.bad.total(), counters.ended.total()) {
                tripped = tripped.max(Some(counters.breaker.open_for));
            }
        }
        let is_probe = kind == CallKind::Probe(self.openings);
        match self.state {
            BreakerState::Closed => {
                // A probe whose head closed the circuit reopens it by failing within `open_for`.
                let is_recent_probe =
                    is_probe && now < self.next_probe && matches!(sample, Sample::StreamEnd { .. });
                if let Some(time) = tripped.max(failed.filter(|_| is_recent_probe)) {
                    self.open(now, time);
                }
            }
            // Any probe of this opening decides, so that one slower than `open_for` can close it.
            BreakerState::HalfOpen if is_probe => {
                if let Some(time) = failed {
                    self.open(now, time);
                } else if matches!(sample, Sample::Call { outcome: Outcome::Cancelled, .. }) {
                    self.next_probe = now;
                } else {
                    self.state = BreakerState::Closed;
                    self.generation = self.generation.wrapping_add(1);
                    self.counters.iter_mut().for_each(|w| (w.ended, w.bad) = Default::default());
                }
            }
            BreakerState::HalfOpen | BreakerState::Open => {}
        }
    }

    fn open(&mut self, now: Nanos, open_for: Nanos) {
        (self.state, self.next_probe, self.open_for) =
            (BreakerState::Open, now + open_for, open_for);
        self.openings = self.openings.wrapping_add(1);
    }
}

impl BreakerCounters {
    /// Counts `sample` and returns whether it is bad, or `None` if it says nothing of the service.
    fn count(&mut self, now: Nanos, sample: Sample) -> Option<bool> {
        let window = &self.breaker.window;
        let is_bad = match (sample, self.breaker.slower_than) {
            (Sample::Call { outcome, rt }, slower_than) => {
                if outcome == Outcome::Success {
                    self.timeouts.record_success(now, rt);
                }
                let is_bad = match (slower_than, outcome) {
                    (Some(max), _) => rt > max,
                    (None, Outcome::Cancelled) => self.timeouts.is_timeout(window, now, rt),
                    (None, _) => outcome == Outcome::Exception,
                };
                if outcome == Outcome::Cancelled && !is_bad {
                    return None;
                }
                is_bad
            }
            // The response time was final at the head.
            (Sample::StreamEnd { .. }, Some(_)) => return None,
            (Sample::StreamEnd { has_failed, head_counted_at }, None) => {
                head_counted_at.into_iter().for_each(|time| self.ended.refund(window, time, 1));
                has_failed
            }
        };
        // Both are timestamped by every call, so that their buckets expire together.
        for (counter, count) in [(&mut self.ended, 1), (&mut self.bad, u64::from(is_bad))] {
            counter.expire(window.live_from(now));
            counter.charge(window, now, count, Layout::Exact);
        }
        Some(is_bad)
    }
}
