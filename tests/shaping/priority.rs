//! Calls that borrow from coming buckets.

use tower::Layer;
use tower_sliding_window::{Breaker, Outcome, Reason, Rule};

use crate::rig::{Rig, Stack, job};
use crate::support::{counts, ms, secs};

#[test]
fn a_priority_call_waits_up_to_500_ms_while_ordinary_ones_are_refused() {
    let rig = Rig::spent(Rule::per_second(1), 1);
    let service = rig.waiting(ms(0));
    rig.clock.advance(ms(499));
    assert_eq!(service.start(job(0).priority()).refusal().retry_after(), Some(ms(501)));

    rig.clock.advance(ms(1));
    assert_eq!(service.start(job(1)).refusal().retry_after(), Some(ms(500)));
    let mut borrower = [service.start(job(2).priority())];
    assert_eq!(rig.stats.waiting(), 1);

    // What was borrowed is not there for an ordinary call that gets in first.
    rig.clock.advance(ms(500));
    assert_eq!(service.start(job(3)).refusal().retry_after(), Some(secs(1)));
    rig.run_until(1000, &mut borrower);
    assert_eq!(rig.arrivals(), [(2, 1000)]);
}

#[test]
fn only_a_priority_call_that_waited_is_an_occupied_pass() {
    let rig = Rig::new(Rule::per_second(1));
    let service = rig.waiting(secs(5));
    let mut tasks = [job(0).priority(), job(1), job(2).priority()].map(|job| service.start(job));
    rig.run_until(2000, &mut tasks);

    let total = rig.stats.total();
    assert_eq!((counts(&total), total.occupied_pass), ([3, 0, 3, 0, 0], 1));
}

/// Sentinel#3508
#[test]
fn no_more_is_borrowed_than_the_coming_window_holds() {
    let rig = Rig::spent(Rule::new(10, secs(2)), 10);
    let service = rig.prioritizing().priority_wait(secs(1)).layer(rig.backend.clone());
    rig.clock.advance(ms(1500));
    let mut tasks = Vec::from_iter((0..50).map(|id| service.start(job(id).priority())));
    assert_eq!((rig.stats.waiting(), rig.stats.total().block), (10, 40));

    rig.run_until(2500, &mut tasks);
    assert_eq!(rig.arrivals(), Vec::from_iter((0..10).map(|id| (id, 2000))));
    assert_eq!(rig.stats.total().occupied_pass, 10);
}

/// Sentinel#3604
#[test]
fn a_call_that_the_breaker_refuses_keeps_nothing_borrowed() {
    for opens_first in [true, false] {
        let breaker = Breaker::error_count(0).min_calls(1);
        let rig = Rig::new(Rule::new(1, ms(400)).and(Rule::breaker(breaker)));
        let mut permit = rig.limiter.try_acquire().ok();
        let mut open = || permit.take().map(|permit| permit.finish(Outcome::Exception));
        if opens_first {
            open();
        }
        let mut task = [rig.waiting(ms(0)).start(job(0).priority())];
        assert_eq!(task[0].is_pending(), !opens_first);
        open();

        rig.run_until(400, &mut task);
        assert_eq!(task[0].refusal().reason(), Reason::BreakerOpen);
        let total = rig.stats.total();
        assert_eq!((total.pass, total.block, total.occupied_pass), (1, 1, 0));
        assert_eq!((rig.used(), rig.stats.waiting()), (0, 0));
    }
}

#[test]
fn every_prioritize_closure_applies() {
    let rig = Rig::spent(Rule::new(9, ms(100)), 9);
    let has_id = |id| move |job: &crate::rig::Job| job.id == id;
    let service =
        rig.layer().prioritize(has_id(0)).prioritize(has_id(1)).layer(rig.backend.clone());
    rig.run_until(100, &mut service.start_all(0..3));
    assert_eq!(rig.arrivals(), [(0, 100), (1, 100)]);
}
