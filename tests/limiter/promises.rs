//! The promises, as properties checked against a plain log of timestamps.

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;
use tower_sliding_window::{Call, Outcome, Permit, Reason, WindowKind};

use crate::script::{Script, Step, scripts};
use crate::support::{Crew, KINDS, assert_at_rest, check, counts, manual, ns};

/// The cost in the log that is less than `span` old at `now`.
fn cost_within(log: &[Step], span: u64, now: u64) -> u64 {
    log.iter().filter(|pass| now - pass.at < span).map(|pass| pass.cost).sum()
}

#[test]
fn no_span_of_one_window_holds_more_than_the_limit() {
    check(300, scripts(&[WindowKind::Strict]), |script| {
        let mut log = Vec::new();
        for (step, _) in script.play().into_iter().filter(|(_, verdict)| verdict.is_ok()) {
            log.push(step);
            let held = cost_within(&log, script.length, step.at);
            assert!(held <= script.limit, "{held} in the window that ends with {step:?}");
        }
    });
}

#[test]
fn a_call_is_refused_only_if_the_window_plus_one_bucket_has_no_room() {
    check(300, scripts(&[WindowKind::Strict]), |script| {
        let mut log = Vec::new();
        for (step, verdict) in script.play() {
            if verdict.is_ok() {
                log.push(step);
            } else if script.limit > 0 {
                let held = cost_within(&log, script.length + script.width(), step.at);
                assert!(held + step.cost > script.limit, "{step:?} refused beside only {held}");
            }
        }
    });
}

#[test]
fn a_lone_caller_passes_after_retry_after_and_no_sooner() {
    check(200, scripts(&KINDS), |script| {
        let ((limiter, clock), crew) = (manual(script.rule()), Crew::new());
        let mut previous = 0;
        for Step { at, cost, thread } in script.steps {
            clock.advance(ns(at - previous));
            previous = at;
            let Err(rejected) = crew.call(thread, &limiter, cost) else { continue };

            let never_fits = cost > script.limit || script.limit == 0;
            assert_eq!(matches!(rejected.reason(), Reason::NeverFits(_)), never_fits);
            assert_eq!(rejected.retry_after().is_none(), never_fits);
            let Some(wait) = rejected.retry_after() else { continue };

            clock.advance(wait - ns(1));
            let early = crew.call(thread, &limiter, cost).map_err(|r| r.retry_after());
            assert_eq!(early, Err(Some(ns(1))));
            clock.advance(ns(1));
            // A client's retry may land on any thread.
            let thread = (thread + at as usize % 2) % Crew::THREADS;
            assert_eq!(crew.call(thread, &limiter, cost), Ok(()));
        }
    });
}

#[test]
fn leaving_out_refused_calls_changes_no_other_verdict() {
    check(100, scripts(&KINDS), |script| {
        let mut kept = script.play();
        // Every other refusal stays, so that its retry time would show a stamp that had moved.
        let mut refusals = 0;
        kept.retain(|(_, verdict)| {
            refusals += u32::from(verdict.is_err());
            verdict.is_ok() || refusals % 2 == 0
        });
        let (steps, verdicts): (Vec<_>, Vec<_>) = kept.into_iter().unzip();
        let replayed = Script { steps, ..script }.play();
        assert_eq!(replayed.into_iter().map(|(_, verdict)| verdict).collect::<Vec<_>>(), verdicts);
    });
}

#[derive(Clone, Copy, Debug)]
enum End {
    Finish(Outcome),
    Drop,
    Panic,
}

impl End {
    fn apply(self, permit: Permit) {
        match self {
            Self::Finish(outcome) => permit.finish(outcome),
            Self::Drop => drop(permit),
            Self::Panic => {
                // Unlike `panic!`, this prints nothing.
                let unwind = AssertUnwindSafe(|| {
                    let _held = permit;
                    resume_unwind(Box::new(()))
                });
                let _ = catch_unwind(unwind);
            }
        }
    }
}

#[test]
fn every_call_is_counted_once_however_and_wherever_it_ends() {
    // Each with its place in `counts`.
    let ends = select(vec![
        (End::Finish(Outcome::Success), 2),
        (End::Finish(Outcome::ClientError), 2),
        (End::Finish(Outcome::Exception), 3),
        (End::Panic, 3),
        (End::Finish(Outcome::Cancelled), 4),
        (End::Drop, 4),
    ]);
    let endings = vec((ends, 0..Crew::THREADS, any::<bool>()), 1..20);

    check(100, (scripts(&KINDS), endings), |(script, endings)| {
        let ((limiter, clock), crew) = (manual(script.rule()), Crew::new());
        let (stats, mut expected, mut open) = (limiter.stats(), [0; 5], Vec::new());
        let mut endings = endings.into_iter().cycle();
        let mut steps = script.steps.into_iter().peekable();

        while steps.peek().is_some() || !open.is_empty() {
            if let Some(Step { at, cost, thread }) = steps.next() {
                clock.set(ns(at));
                let limiter = limiter.clone();
                let verdict =
                    crew.on(thread, move || limiter.try_acquire_with(Call::new().cost(cost)));
                expected[usize::from(verdict.is_err())] += 1;
                open.extend(verdict);
            }
            let ((end, counter), thread, now) = endings.next().unwrap();
            if !open.is_empty() && (now || steps.peek().is_none()) {
                let permit = open.remove(0);
                crew.on(thread, move || end.apply(permit));
                expected[counter] += 1;
            }
            assert_eq!(counts(&stats.total()), expected);
            assert_eq!(stats.in_flight(), open.len() as u64);
        }
        assert_at_rest(&stats);
    });
}
