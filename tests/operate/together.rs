//! One request under several rules: refusals, outcomes, breakers and streams.

use tower_sliding_window::BreakerState;

use crate::layer_support::assert_panics;
use crate::layer_support::body::{Script, Step, drain, poll_once};
use crate::layer_support::http::{get, header, response, through};
use crate::limiter_support::{counts, ms, secs};
use crate::support::Rig;

/// Two rules for `/a`. The one for every request is asked last, and by another path in the code.
fn pair(route: &str, all: &str) -> Rig {
    Rig::new(&[
        format!("name='route', route='/a', limit='{route}'"),
        format!("name='all', limit='{all}'"),
    ])
}

/// The same in both orders, with the name of the rule that has `first` and of the other.
fn both_ways(first: &str, second: &str) -> [(Rig, &'static str, &'static str); 2] {
    [(pair(first, second), "route", "all"), (pair(second, first), "all", "route")]
}

#[test]
fn a_refusal_is_a_block_on_the_rule_that_refused_and_nothing_on_the_other() {
    for (rig, tight, loose) in both_ways("2/s", "5/s") {
        assert_eq!(rig.served("/a", 10), 2);
        assert_eq!((rig.passes_and_blocks(tight), rig.used(tight)), ((2, 8), 2));
        assert_eq!((rig.passes_and_blocks(loose), rig.used(loose)), ((2, 0), 2));
    }
}

#[test]
fn the_retry_time_is_the_longest_of_the_rules_that_refused() {
    for (rig, short, long) in both_ways("1/s", "1/min") {
        rig.send("/a");
        let refusal = rig.start("/a").response().unwrap();
        assert_eq!(header(&refusal, "retry-after"), Some("60"));
        assert_eq!((rig.total(short).block, rig.total(long).block), (1, 1));
        rig.clock.advance(secs(60));
        assert_eq!(rig.send("/a"), 200);
    }
}

#[test]
fn each_rule_records_the_outcome_and_the_response_time() {
    let rig = pair("9/s", "unlimited");
    let calls = [rig.start("/a"), rig.start("/a"), rig.start("/a")];
    rig.clock.advance(ms(30));
    let [served, failed, dropped] = calls;
    assert_eq!((served.end_with(200), failed.end_with(500)), (200, 500));
    drop(dropped);
    for total in [rig.total("route"), rig.total("all")] {
        assert_eq!(counts(&total), [3, 0, 1, 1, 1]);
        assert_eq!(total.rt.map(|rt| (rt.samples(), rt.mean())), Some((2, ms(30))));
    }
    rig.assert_at_rest();
}

#[test]
fn an_open_breaker_costs_the_other_rule_nothing() {
    for (rig, breaker, limit) in both_ways("break at 1 errors (min 2 calls)", "9/min") {
        rig.start("/a").end_with(500);
        rig.start("/a").end_with(500);
        assert_eq!(rig.send("/a"), 503);
        assert_eq!(rig.used(limit), 2);

        rig.clock.advance(secs(5));
        assert_eq!(rig.send("/a"), 200);
        assert_eq!(rig.stats(breaker).breaker(), Some(BreakerState::Closed));
    }
}

#[test]
fn a_request_that_another_rule_refuses_is_not_the_breakers_probe() {
    for (rig, breaker, _) in both_ways("break at 1 errors (min 2 calls)", "2/min") {
        rig.start("/a").end_with(500);
        rig.start("/a").end_with(500);
        rig.clock.advance(secs(5));
        assert_eq!(rig.send("/a"), 429);
        assert_eq!(rig.stats(breaker).breaker(), Some(BreakerState::Open));
    }
}

#[test]
fn a_stream_holds_its_slot_in_every_rule_until_it_ends() {
    let rig = pair("1 in flight", "1 in flight");
    let script = Script::new([Step::Data("a"), Step::Error]);
    let mut body = through(rig.layer(), get("/a"), response(200, &[], script)).into_body();
    poll_once(&mut body);
    assert_eq!((rig.send("/a"), rig.send("/b")), (503, 503));

    drain(&mut body);
    assert_eq!((rig.total("route").exception, rig.total("all").exception), (1, 1));
    assert_eq!(rig.send("/a"), 200);
    rig.assert_at_rest();
}

#[test]
fn a_sized_body_has_its_outcome_at_the_head_and_its_slots_until_it_is_dropped() {
    let rig = pair("1 in flight", "9/s");
    let script = Script::new([Step::Data("a")]).sized(1);
    let unread = through(rig.layer(), get("/a"), response(200, &[], script));
    assert_eq!((rig.total("all").success, rig.stats("all").in_flight()), (1, 1));
    assert_eq!(rig.send("/a"), 503);
    drop(unread);
    assert_eq!(rig.send("/a"), 200);
    rig.assert_at_rest();
}

#[test]
fn a_panic_is_an_exception_in_every_rule() {
    let rig = pair("1 in flight", "9/s");
    let script = Script::new([Step::Panic]);
    let mut body = through(rig.layer(), get("/a"), response(200, &[], script)).into_body();
    assert_panics(|| poll_once(&mut body));
    drop(body);
    assert_eq!((rig.total("route").exception, rig.total("all").exception), (1, 1));
    rig.assert_at_rest();
}
