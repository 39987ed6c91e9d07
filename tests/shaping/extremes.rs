//! The largest costs and the longest times.

use std::time::Duration;

use tower_sliding_window::{Reason, Rule};

use crate::rig::{Rig, Stack, job, run_woken};
use crate::support::{passes, secs};

const TEN_YEARS: Duration = secs(3650 * 86_400);

fn shapes(rule: Rule) -> [Rule; 4] {
    let warming = rule.clone().warm_up(Duration::MAX);
    [rule.clone(), rule.clone().per_key(), rule.paced(), warming.paced()]
}

#[test]
fn waiters_of_the_largest_cost_go_one_at_a_time_across_jumps_of_ten_years() {
    for rule in shapes(Rule::per_second(u64::MAX)) {
        let rig = Rig::new(rule);
        let service = rig.waiting(Duration::MAX);
        let mut tasks = [0, 1, 2, 3].map(|id| service.start(job(id).cost(u64::MAX)));
        assert_eq!(rig.used(), u64::MAX);
        for arrived in 2..=4 {
            rig.clock.advance(TEN_YEARS);
            run_woken(&mut tasks);
            assert_eq!(rig.arrivals().len(), arrived);
        }
    }
}

#[test]
fn a_call_that_can_never_fit_does_not_join_the_queue() {
    for rule in shapes(Rule::per_second(5)) {
        let rig = Rig::new(rule);
        let service = rig.waiting(Duration::MAX);
        let _waiters = service.start_all(0..8);
        let rejected = service.start(job(8).cost(u64::MAX)).refusal();
        assert!(matches!(rejected.reason(), Reason::NeverFits(_)));
        assert_eq!(rejected.retry_after(), None);
    }
}

#[test]
fn a_queue_that_is_centuries_long_overflows_nothing() {
    for rule in shapes(Rule::new(1, TEN_YEARS)) {
        let rig = Rig::new(rule.clone());
        let mut tasks = rig.backpressure().start_all(0..200);
        rig.limiter.set_rule(rule);
        rig.clock.advance(TEN_YEARS);
        run_woken(&mut tasks);
        assert_eq!((rig.arrivals().len(), rig.stats.waiting()), (2, 198));
    }
}

#[test]
fn a_clock_that_goes_back_loses_no_waiter_and_admits_no_more() {
    let rig = Rig::new(Rule::per_second(1));
    rig.clock.set(secs(5));
    let mut tasks = rig.waiting(secs(5)).start_all(0..3);
    rig.clock.set(secs(3));
    assert_eq!(passes(&rig.limiter, 1), 0);
    rig.run_until(7000, &mut tasks);
    assert_eq!(rig.arrivals(), [(0, 5000), (1, 6000), (2, 7000)]);
}
