//! The circuit breaker.

use futures_util::FutureExt;
use tower::{Layer, ServiceExt, service_fn};
use tower_sliding_window::BreakerState::{Closed, HalfOpen, Open};
use tower_sliding_window::Outcome::{Cancelled, ClientError, Exception, Success};
use tower_sliding_window::{Breaker, Outcome, Reason, Rule};

use crate::rig::{Rig, Stack, job};
use crate::support::{assert_at_rest, ms, passes, secs, told_to_wait};

fn end(rig: &Rig, outcomes: &[Outcome]) {
    outcomes.iter().for_each(|&outcome| rig.limiter.try_acquire().unwrap().finish(outcome));
}

/// Opens on the first error, for five seconds.
pub(crate) fn touchy() -> Breaker {
    Breaker::error_count(0).min_calls(1)
}

pub(crate) fn opened(rule: Rule) -> Rig {
    let rig = Rig::new(rule);
    end(&rig, &[Exception]);
    assert_eq!(rig.stats.breaker(), Some(Open));
    rig
}

fn due_for_a_probe() -> Rig {
    let rig = opened(Rule::breaker(touchy()));
    rig.clock.advance(secs(5));
    rig
}

#[test]
fn the_last_of_these_calls_opens_it_and_none_before() {
    let ratio = Breaker::error_ratio;
    for (breaker, outcomes) in [
        (ratio(0.5).min_calls(2), &[Success, ClientError, Exception, Exception, Exception][..]),
        (ratio(0.5).min_calls(4), &[Exception, Exception, Exception, Cancelled, Success]),
        (ratio(1.0).min_calls(2), &[Exception, Exception]),
        (Breaker::error_count(2).min_calls(1), &[Exception, Success, Exception, Exception]),
    ] {
        let rig = Rig::new(Rule::breaker(breaker));
        end(&rig, outcomes);
        assert_eq!(rig.stats.breaker(), Some(Open), "{breaker:?}");
    }
}

#[test]
fn slow_calls_open_it_whether_they_answer_or_time_out_and_quick_errors_do_not() {
    let rig = Rig::new(Rule::breaker(Breaker::slow_ratio(0.5, ms(50)).min_calls(1)));
    for (rt, outcome) in
        [(0, Exception), (50, Success), (51, Success), (51, Cancelled), (99, Success)]
    {
        let permit = rig.limiter.try_acquire().unwrap();
        rig.clock.advance(ms(rt));
        permit.finish(outcome);
    }
    assert_eq!(rig.stats.breaker(), Some(Open));
}

#[test]
fn errors_count_for_one_sliding_window() {
    for (gap, expected) in [(999, Open), (1000, Closed)] {
        let rig = Rig::new(Rule::breaker(Breaker::error_count(1).min_calls(1).window(secs(1))));
        for wait in [700, gap] {
            rig.clock.advance(ms(wait));
            end(&rig, &[Exception]);
        }
        assert_eq!(rig.stats.breaker(), Some(expected));
    }
}

#[test]
fn an_open_breaker_names_the_time_of_its_probe_and_spends_no_quota() {
    let rig = opened(Rule::per_minute(9).and(Rule::breaker(touchy())));
    rig.clock.advance(secs(2));
    for rejected in [
        rig.limiter.try_acquire().unwrap_err(),
        rig.waiting(secs(60)).start(job(0)).refusal(),
        rig.backpressure().start(job(0)).refusal(),
    ] {
        assert_eq!(
            (rejected.reason(), rejected.retry_after()),
            (Reason::BreakerOpen, Some(secs(3)))
        );
    }
    assert_eq!((rig.used(), rig.stats.total().block), (1, 3));
}

#[test]
fn a_fallback_answers_while_it_is_open() {
    let rig = opened(Rule::breaker(touchy()));
    let layer = rig.layer().fallback(|(), rejected| Ok(Some(rejected.reason())));
    let service = layer.layer(service_fn(|()| async { Ok::<_, ()>(None) }));
    assert_eq!(service.oneshot(()).now_or_never(), Some(Ok(Some(Reason::BreakerOpen))));
}

#[test]
fn one_probe_goes_and_its_outcome_closes_or_reopens_it() {
    for (outcome, state, passed) in [(Success, Closed, 3), (Exception, Open, 0)] {
        let rig = due_for_a_probe();
        let probe = rig.limiter.try_acquire().unwrap();
        assert_eq!((rig.stats.breaker(), passes(&rig.limiter, 3)), (Some(HalfOpen), 0));

        probe.finish(outcome);
        rig.clock.advance(ms(4999));
        assert_eq!((rig.stats.breaker(), passes(&rig.limiter, 3)), (Some(state), passed));
        assert_at_rest(&rig.stats);
    }
}

#[test]
fn a_call_from_before_the_opening_does_not_decide() {
    for outcome in [Success, Exception] {
        let rig = Rig::new(Rule::breaker(touchy()));
        let straggler = rig.limiter.try_acquire().unwrap();
        end(&rig, &[Exception]);
        rig.clock.advance(secs(5));
        let _probe = rig.limiter.try_acquire().unwrap();
        straggler.finish(outcome);
        assert_eq!(rig.stats.breaker(), Some(HalfOpen));
    }
}

#[test]
fn a_dropped_probe_is_replaced_by_the_next_call() {
    let rig = due_for_a_probe();
    drop(rig.limiter.try_acquire().unwrap());
    // So is one that was reserved and never made.
    assert!(rig.backpressure().ready().now_or_never().is_some());
    end(&rig, &[Success]);
    assert_eq!(rig.stats.breaker(), Some(Closed));
}

#[test]
fn a_hung_probe_is_replaced_and_has_no_say_in_a_later_opening() {
    let rig = due_for_a_probe();
    let hung = rig.limiter.try_acquire().unwrap();
    assert_eq!(told_to_wait(&rig.limiter, 1), Some(secs(5)));
    rig.clock.advance(secs(5));
    end(&rig, &[Exception]);

    rig.clock.advance(secs(5));
    let _probe = rig.limiter.try_acquire().unwrap();
    hung.finish(Success);
    assert_eq!(rig.stats.breaker(), Some(HalfOpen));
}

#[test]
fn a_call_refused_for_quota_is_not_the_probe() {
    let rig = opened(Rule::new(1, secs(8)).and(Rule::breaker(touchy())));
    assert_eq!(told_to_wait(&rig.limiter, 1), Some(secs(8)));
    rig.clock.advance(secs(6));
    assert_eq!((passes(&rig.limiter, 1), rig.stats.breaker()), (0, Some(Open)));
}

#[test]
fn a_dry_run_shows_its_state_and_refuses_nothing() {
    let rig = opened(Rule::breaker(touchy()).dry_run());
    assert_eq!(passes(&rig.limiter, 3), 3);
    assert_eq!((rig.stats.total().would_block, rig.stats.breaker()), (3, Some(Open)));
    rig.clock.advance(secs(5));
    end(&rig, &[Success]);
    assert_eq!(rig.stats.breaker(), Some(Closed));
}

#[test]
fn a_new_rule_leaves_it_open_until_it_has_no_breaker() {
    let rig = opened(Rule::breaker(touchy()));
    rig.limiter.set_rule(Rule::per_second(9).and(Rule::breaker(touchy().open_for(secs(2)))));
    assert_eq!(told_to_wait(&rig.limiter, 1), Some(secs(2)));

    rig.limiter.set_rule(Rule::per_second(9));
    assert_eq!((rig.stats.breaker(), passes(&rig.limiter, 3)), (None, 3));
    rig.limiter.set_rule(Rule::breaker(touchy()));
    assert_eq!(rig.stats.breaker(), Some(Closed));
}

#[test]
fn a_longer_time_to_stay_open_applies_from_the_next_failed_probe() {
    let rig = due_for_a_probe();
    rig.limiter.set_rule(Rule::breaker(touchy().open_for(secs(60))));
    end(&rig, &[Exception]);
    assert_eq!(told_to_wait(&rig.limiter, 1), Some(secs(60)));
}
