//! Waiting in `poll_ready`.

use std::task::{Context, Poll, Waker};

use futures_util::FutureExt;
use tower::load_shed::{LoadShed, error::Overloaded};
use tower::{BoxError, Layer, Service, ServiceExt};
use tower_sliding_window::{Outcome, Reason, Rejected, Rule};

use crate::breaker::{opened, touchy};
use crate::rig::{Job, Rig, Stack, job};
use crate::stacks::log::Log;
use crate::support::{assert_at_rest, counts, ms, passes, secs};

fn is_ready(service: &mut impl Stack) -> bool {
    service.ready().now_or_never().is_some_and(|ready| ready.is_ok())
}

fn call_now(service: &mut impl Stack, id: u64) -> Result<(), BoxError> {
    assert!(is_ready(service));
    service.call(job(id)).now_or_never().expect("a call never waits")
}

fn refusal(service: &mut impl Stack) -> Rejected {
    *call_now(service, 0).unwrap_err().downcast().unwrap()
}

#[test]
fn a_full_window_is_pending_and_wakes_once_when_there_is_room() {
    let rig = Rig::spent(Rule::per_second(1), 1);
    let mut tasks = rig.backpressure().start_all(0..1);
    rig.run_until(999, &mut tasks);
    assert_eq!((tasks[0].wakes.count(), rig.stats.waiting()), (0, 1));

    rig.run_until(1000, &mut tasks);
    assert_eq!((tasks[0].wakes.count(), rig.stats.waiting()), (1, 0));
    assert_eq!(rig.arrivals(), [(0, 1000)]);
}

#[test]
fn clones_are_served_in_the_order_in_which_they_asked() {
    let rig = Rig::new(Rule::per_second(1));
    let mut tasks = rig.backpressure().start_all(0..4);
    // Being polled first gains nothing.
    tasks.reverse();
    for _ in 0..3 {
        rig.clock.advance(secs(1));
        tasks.iter_mut().filter(|task| task.is_pending()).for_each(|task| task.poll());
    }
    assert_eq!(rig.arrivals(), [(0, 0), (1, 1000), (2, 2000), (3, 3000)]);
    assert_eq!(counts(&rig.stats.total()), [4, 0, 4, 0, 0]);
}

#[test]
fn ready_reserves_once_and_the_call_counts_from_when_it_is_made() {
    let rig = Rig::new(Rule::per_second(2));
    let mut service = rig.backpressure();
    assert!((0..5).all(|_| is_ready(&mut service)));
    assert_eq!(passes(&rig.limiter, 5), 1);

    rig.clock.advance(secs(60));
    assert_eq!(passes(&rig.limiter, 5), 1, "a reservation does not expire");
    rig.clock.advance(ms(500));
    call_now(&mut service, 0).unwrap();
    rig.clock.advance(ms(999));
    assert_eq!(passes(&rig.limiter, 5), 1);
}

#[test]
fn a_clone_does_not_inherit_a_reservation_and_a_drop_hands_it_on() {
    let rig = Rig::new(Rule::per_second(1));
    let mut first = rig.backpressure();
    assert!(is_ready(&mut first));
    let mut second = [first.start(job(1))];
    assert!(second[0].is_pending());

    drop(first);
    rig.run_until(0, &mut second);
    assert_eq!(rig.arrivals(), [(1, 0)]);
    assert_eq!(counts(&rig.stats.total()), [1, 0, 1, 0, 0]);
}

#[test]
fn a_refusal_is_decided_in_poll_ready_and_counted_once_in_call() {
    let rig = Rig::spent(Rule::per_second(1), 1);
    let mut service = rig.layer().backpressure().wait_up_to(ms(999)).layer(rig.backend.clone());
    assert!((0..3).all(|_| is_ready(&mut service)));
    assert_eq!((rig.stats.total().block, rig.used()), (0, 1));

    assert_eq!(refusal(&mut service).retry_after(), Some(secs(1)));
    assert_eq!(rig.stats.total().block, 1);
    rig.clock.advance(ms(1));
    assert!(!is_ready(&mut service), "999 ms is within the wait limit");
}

#[test]
fn a_rejection_ends_with_its_cause_whether_or_not_the_service_is_polled_again() {
    for is_polled_again in [false, true] {
        let assert_recovers = |rig: &Rig, end_cause: &mut dyn FnMut()| {
            let layer = rig.layer().backpressure().wait_up_to(ms(10));
            // `ConcurrencyLimit` panics if it is called without being polled ready.
            let mut service =
                layer.layer(tower::limit::ConcurrencyLimit::new(rig.backend.clone(), 1));
            assert!(call_now(&mut service, 0).is_err());
            assert!(is_ready(&mut service));

            end_cause();
            assert!(!is_polled_again || is_ready(&mut service));
            service.call(job(1)).now_or_never().unwrap().unwrap();
            assert_eq!((rig.arrivals().len(), rig.stats.total().block), (1, 1));
            assert_at_rest(&rig.stats);
        };
        let rig = opened(Rule::breaker(touchy()));
        assert_recovers(&rig, &mut || {
            rig.clock.advance(secs(5));
            rig.limiter.try_acquire().unwrap().finish(Outcome::Success);
        });
        let rig = Rig::spent(Rule::per_second(1), 1);
        assert_recovers(&rig, &mut || rig.clock.advance(secs(1)));
        let rig = Rig::new(Rule::per_second(0));
        assert_recovers(&rig, &mut || rig.limiter.set_rule(Rule::per_second(1)));
        let rig = Rig::new(Rule::max_in_flight(1));
        let mut permit = rig.limiter.try_acquire().ok();
        assert_recovers(&rig, &mut || drop(permit.take()));
    }
}

#[test]
fn a_rejection_has_the_retry_time_of_its_call_and_leaves_no_waiter() {
    let rig = Rig::spent(Rule::per_second(1), 1);
    let mut service = rig.layer().backpressure().wait_up_to(ms(500)).layer(rig.backend.clone());
    let mut polled_again = service.clone();
    assert!(is_ready(&mut service) && is_ready(&mut polled_again));

    rig.clock.advance(ms(700));
    let error = service.call(job(0)).now_or_never().unwrap().unwrap_err();
    assert_eq!(error.downcast_ref::<Rejected>().unwrap().retry_after(), Some(ms(300)));
    assert_eq!((rig.stats.waiting(), rig.used()), (0, 1));
    assert!(!is_ready(&mut polled_again), "300 ms is within the wait limit");
}

#[test]
fn an_expired_rejection_does_not_call_an_inner_service_that_is_not_ready() {
    let rig = Rig::new(Rule::per_second(0));
    let saturated = tower::limit::ConcurrencyLimit::new(rig.backend.clone(), 0);
    let mut service = rig.layer().backpressure().layer(saturated);
    assert!(is_ready(&mut service));

    rig.limiter.set_rule(Rule::per_second(1));
    assert!(service.call(job(0)).now_or_never().unwrap().unwrap_err().is::<Rejected>());
    assert_eq!(rig.used(), 0);
}

#[test]
fn a_wait_limit_of_zero_is_never_pending() {
    let rig = Rig::new(Rule::per_second(2));
    let mut service = rig.layer().backpressure().wait_up_to(ms(0)).layer(rig.backend.clone());
    assert_eq!((0..5).filter(|&id| call_now(&mut service, id).is_ok()).count(), 2);
    assert_eq!(counts(&rig.stats.total()), [2, 3, 2, 0, 0]);
}

#[test]
fn a_full_queue_and_a_limit_of_zero_refuse_instead_of_hanging() {
    let rig = Rig::spent(Rule::per_second(1).max_waiters(2), 1);
    let _waiters = rig.backpressure().start_all(0..2);
    let full = refusal(&mut rig.backpressure());
    assert!(matches!(full.reason(), Reason::QueueFull(_)));
    assert_eq!(full.retry_after(), Some(secs(3)));

    let never = refusal(&mut Rig::new(Rule::per_second(0)).backpressure());
    assert!(matches!(never.reason(), Reason::NeverFits(_)));
}

#[test]
fn load_shed_sheds_the_excess_whether_it_is_kept_or_cloned() {
    for is_kept in [true, false] {
        let rig = Rig::new(Rule::per_second(3));
        let mut kept = LoadShed::new(rig.backpressure());
        for _ in 0..3 {
            let mut send = |id| {
                if is_kept { call_now(&mut kept, id) } else { call_now(&mut kept.clone(), id) }
            };
            let shed: Vec<_> = (0..10).filter_map(|id| send(id).err()).collect();
            assert_eq!(shed.len(), 7);
            assert!(shed.iter().all(|error| error.is::<Overloaded>()));
            rig.clock.advance(secs(1));
        }
        drop(kept);
        assert_eq!((rig.used(), rig.stats.waiting(), rig.stats.total().pass), (0, 0, 9));
    }
}

#[test]
fn an_idle_clone_first_in_line_keeps_only_its_own_share() {
    let rig = Rig::spent(Rule::per_second(2), 2);
    let mut idle = rig.backpressure();
    assert!(!is_ready(&mut idle));
    let mut others = idle.start_all(1..3);

    rig.run_until(2000, &mut others);
    call_now(&mut idle, 0).unwrap();
    assert_eq!(rig.arrivals(), [(1, 1000), (2, 2000), (0, 2000)]);
}

#[test]
fn a_reservation_keeps_its_slot_in_flight_until_it_is_dropped() {
    let rig = Rig::new(Rule::max_in_flight(1));
    let mut service = rig.backpressure();
    assert!(is_ready(&mut service));
    assert!(matches!(refusal(&mut service.clone()).reason(), Reason::TooManyInFlight { .. }));

    drop(service);
    call_now(&mut rig.backpressure(), 0).unwrap();
    assert_at_rest(&rig.stats);
}

#[test]
fn a_service_that_has_failed_keeps_no_reservation() {
    struct Dead;

    impl Service<Job> for Dead {
        type Response = ();
        type Error = BoxError;
        type Future = std::future::Pending<Result<(), BoxError>>;

        fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), BoxError>> {
            Poll::Ready(Err("gone".into()))
        }

        fn call(&mut self, _: Job) -> Self::Future {
            unreachable!("it is never ready")
        }
    }

    let rig = Rig::new(Rule::per_second(1));
    let mut service = rig.layer().backpressure().layer(Dead);
    let polled = service.poll_ready(&mut Context::from_waker(Waker::noop()));
    assert!(matches!(polled, Poll::Ready(Err(_))));
    assert_eq!(rig.used(), 0);
}

#[test]
fn a_per_key_limit_that_arrives_later_uses_the_keyless_allowance_and_warns_once() {
    let rig = Rig::new(Rule::unlimited());
    let service = rig.backpressure();
    rig.limiter.set_rule(Rule::per_second(2).per_key());

    let log = Log::start();
    rig.run_until(1000, &mut service.start_all(0..3));
    log.assert_one_warning_naming("backpressure");
    assert_eq!(rig.arrivals(), [(0, 0), (1, 0), (2, 1000)]);
    assert_eq!(rig.stats.total().keyless, 3);
}
