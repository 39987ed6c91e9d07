use std::fmt;
use std::num::NonZeroU64;

use super::completion::{Completion, CompletionEvent, ResponseKind};
use super::target::{Handle, Sink, ThreadRecorder};
use crate::outcome::Outcome;
use crate::stats::{Event, Recorder};
use crate::time::Nanos;

/// An admitted call. It is in flight until the permit is [finished](Self::finish) or dropped.
///
/// A drop counts as [`Outcome::Cancelled`], or during a panic as [`Outcome::Exception`]. The quota
/// stays spent, unless the rule [refunds](crate::Rule::refund_on) that outcome. A
/// [breaker](crate::Breaker) counts a cancelled call that timed out as a failure.
#[must_use = "call `finish` with the outcome; a dropped permit counts as cancelled"]
pub struct Permit {
    // Exactly two words, so that it moves in registers. With a third, the copies from the limiter
    // to the future to the body took a fifth of a call's time.
    handle: Handle,
    /// The time of admission, or an observer's index, shifted over the flags.
    state: NonZeroU64,
}

const FLAG_BITS: u32 = 4;
/// Always set, so that an `Option` of a permit is two words as well.
const ADMITTED: NonZeroU64 = NonZeroU64::new(8).unwrap();
/// The service's code is running, or panicked.
const IN_SERVICE: u64 = 1;
const OUTCOME_RECORDED: u64 = 2;
const ENDED: u64 = 4;

impl Permit {
    /// Counts a pass, on the thread that `recorder` belongs to.
    #[inline(always)]
    pub(crate) fn new(recorder: &ThreadRecorder, now: Nanos) -> Self {
        let handle = recorder.handle();
        if let Some(Sink::Statistics(recorder, lane)) = handle.sink() {
            recorder.record_on(lane.as_deref(), now, |lane| {
                lane.count(Event::Pass);
                lane.add_in_flight(1);
            });
        }
        Self::from_parts(handle, now)
    }

    #[inline(always)]
    pub(super) fn from_parts(handle: Handle, time_or_index: u64) -> Self {
        Self { handle, state: ADMITTED | time_or_index << FLAG_BITS }
    }

    /// Ends the call, and records its outcome and the time since it was admitted.
    #[inline(always)]
    pub fn finish(mut self, outcome: Outcome) {
        let response = Some(ResponseKind::Ordinary);
        self.report(CompletionEvent { response, outcome: Some(outcome), has_ended: true });
    }

    /// Ends a call that has responded or never will. `outcome` counts unless one already has.
    #[inline(never)]
    pub(crate) fn end(&mut self, outcome: Outcome) {
        let outcome = (self.state.get() & OUTCOME_RECORDED == 0).then_some(outcome);
        self.report(CompletionEvent { response: None, outcome, has_ended: true });
    }

    /// Every completion goes through here: to the statistics, or to an observer, which passes it on
    /// to the permit that it wraps.
    #[inline(always)]
    pub(crate) fn report(&mut self, event: CompletionEvent) -> Completion {
        self.state |= event.outcome.map_or(0, |_| OUTCOME_RECORDED);
        self.state |= if event.has_ended { ENDED } else { 0 };
        match (self.handle.sink(), self.state.get() >> FLAG_BITS) {
            (Some(Sink::Statistics(recorder, _)), time) => record_completion(recorder, time, event),
            (Some(Sink::Observers(table)), index) => table.dispatch(index as usize, event),
            (None, _) => Completion::new(event, 0, 0),
        }
    }

    /// Runs the service's code. Its panic counts as an exception, even if something catches it and
    /// the permit is dropped only later.
    #[inline(always)]
    pub(crate) fn guard<T>(&mut self, work: impl FnOnce() -> T) -> T {
        let before = self.state;
        self.state |= IN_SERVICE;
        let result = work();
        self.state = before;
        result
    }
}

#[inline(always)]
fn record_completion(
    recorder: &Recorder,
    admitted_at: Nanos,
    event: CompletionEvent,
) -> Completion {
    // A table, since a match compiles to an indirect jump.
    const EVENTS: [Event; 4] = [Event::Success, Event::Success, Event::Exception, Event::Cancelled];
    if event.is_only_end() {
        if event.has_ended {
            recorder.decrement_in_flight();
        }
        return Completion::new(event, 0, 0);
    }
    let (lane, now) = (recorder.lane(), recorder.now());
    let latency = now.saturating_sub(admitted_at);
    recorder.record_on(lane, now, move |lane| {
        if event.response.is_some() {
            lane.time(latency);
        }
        if let Some(outcome) = event.outcome {
            lane.count(EVENTS[outcome as usize]);
        }
        if event.has_ended {
            lane.add_in_flight(-1);
        }
    });
    Completion::new(event, now, latency)
}

impl Drop for Permit {
    #[inline(always)]
    fn drop(&mut self) {
        if self.state.get() & ENDED == 0 {
            let panicked = self.state.get() & IN_SERVICE != 0 || std::thread::panicking();
            self.end(if panicked { Outcome::Exception } else { Outcome::Cancelled });
        }
    }
}

impl fmt::Debug for Permit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Permit").finish_non_exhaustive()
    }
}
