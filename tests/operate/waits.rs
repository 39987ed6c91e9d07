//! A request that waits for one of its rules.

use crate::limiter_support::{ms, secs};
use crate::support::Rig;

/// `/a` has used up `slow`, which it may wait for. `other` is the rest of the rule for everything.
fn spent(other: &str) -> Rig {
    let rig = Rig::new(&[
        "name='slow', route='/a', limit='1/s', wait='5s'",
        &format!("name='other', {other}"),
    ]);
    assert_eq!(rig.send("/a"), 200);
    rig
}

#[test]
fn a_waiter_is_charged_to_every_rule_when_it_goes() {
    let rig = spent("limit='9/min'");
    let mut waiter = rig.start("/a");
    rig.clock.advance(ms(999));
    assert_eq!((waiter.status(), rig.stats("slow").waiting(), rig.used("other")), (None, 1, 1));

    rig.clock.advance(ms(1));
    assert_eq!((waiter.status(), rig.used("slow"), rig.used("other")), (Some(200), 1, 2));
    assert_eq!([rig.passes_and_blocks("slow"), rig.passes_and_blocks("other")], [(2, 0); 2]);
    rig.assert_at_rest();
}

#[test]
fn a_waiter_holds_neither_quota_nor_a_slot_of_the_other_rules() {
    let rig = spent("limit='3/min and 1 in flight'");
    let mut waiter = rig.start("/a");
    assert_eq!(waiter.status(), None);
    assert_eq!(rig.served("/b", 5), 2);
}

#[test]
fn a_waiter_that_another_rule_then_refuses_gives_its_turn_back() {
    let rig = spent("limit='2/min'");
    let mut waiter = rig.start("/a");
    assert_eq!(rig.send("/b"), 200);
    rig.clock.advance(secs(1));

    assert_eq!(waiter.status(), Some(429));
    assert_eq!((rig.used("slow"), rig.passes_and_blocks("slow")), (0, (1, 0)));
    assert_eq!(rig.passes_and_blocks("other"), (2, 1));
    rig.assert_at_rest();
}

#[test]
fn a_waiter_moves_to_another_rules_queue_and_holds_nothing_of_the_first() {
    let rig = spent("limit='2/3s', wait='3s'");
    let mut waiter = rig.start("/a");
    assert_eq!(rig.send("/b"), 200);
    rig.clock.advance(secs(1));
    assert_eq!((waiter.status(), rig.used("slow"), rig.stats("other").waiting()), (None, 0, 1));

    rig.clock.advance(secs(2));
    assert_eq!((waiter.status(), rig.used("slow")), (Some(200), 1));
    rig.assert_at_rest();
}

#[test]
fn waiters_that_each_hold_what_another_needs_do_not_swap_queues_for_ever() {
    let rig = Rig::new(&[
        "name='posts', route='POST *', limit='1/s', wait='60s'",
        "name='a', route='/a', limit='1/s', wait='60s'",
    ]);
    assert_eq!(rig.send("POST /a"), 200);
    // Those that leave put the others in different queues.
    let left = rig.start("GET /a");
    let in_a = rig.start("POST /a");
    let left = (left, [(); 3].map(|()| rig.start("POST /b")));
    let mut waiters = vec![rig.start("POST /a"), in_a, rig.start("POST /a")];
    drop(left);

    for still_waiting in [2, 1, 0] {
        rig.clock.advance(secs(1));
        for _round in 0..20 {
            waiters.retain_mut(|waiter| waiter.status().is_none());
        }
        assert_eq!(waiters.len(), still_waiting);
    }
    assert_eq!([rig.passes_and_blocks("posts"), rig.passes_and_blocks("a")], [(4, 0); 2]);
    rig.assert_at_rest();
}

#[test]
fn a_waiter_with_no_key_counts_as_keyless_once() {
    let rig = spent("limit='9/min', key='header:x-key'");
    let mut waiter = rig.start("/a");
    rig.clock.advance(secs(1));
    assert_eq!(waiter.status(), Some(200));
    assert_eq!((rig.total("other").pass, rig.total("other").keyless), (2, 2));
}

#[test]
fn time_spent_in_one_queue_counts_against_the_wait_for_the_next() {
    let rig = spent("limit='2/3s', wait='2500ms'");
    let mut waiter = rig.start("/a");
    assert_eq!(rig.send("/b"), 200);
    rig.clock.advance(secs(1));
    assert_eq!(waiter.status(), Some(429));
}

#[test]
fn a_request_does_not_wait_if_a_rule_that_refused_it_allows_no_wait() {
    let rig = spent("limit='1/500ms'");
    assert_eq!(rig.send("/a"), 429);
    assert_eq!(rig.stats("slow").waiting(), 0);
}

#[test]
fn waiters_go_in_order_of_arrival_and_a_dropped_one_gives_way() {
    let rig = spent("limit='9/min'");
    let [dropped, mut first, mut second] = [(); 3].map(|()| rig.start("/a"));
    drop(dropped);
    rig.clock.advance(secs(1));
    assert_eq!((second.status(), first.status()), (None, Some(200)));
    rig.clock.advance(secs(1));
    assert_eq!(second.status(), Some(200));
    assert_eq!((rig.total("slow").abandoned, rig.total("other").abandoned), (1, 0));
}

#[test]
fn a_full_queue_refuses_and_charges_no_rule() {
    let rig =
        Rig::new(&["name='slow', limit='1/s; 1 waiters', wait='5s'", "name='b', limit='9/s'"]);
    rig.send("/");
    let _waiter = rig.start("/");
    assert_eq!(rig.send("/"), 429);
    assert_eq!((rig.total("slow").block, rig.total("b").block, rig.used("b")), (1, 0, 1));
}

#[test]
fn a_raised_limit_lets_a_waiter_go() {
    let rig = spent("limit='9/min'");
    let mut waiter = rig.start("/a");
    rig.apply(&["name='slow', route='/a', limit='2/s', wait='5s'"]).unwrap();
    assert_eq!(waiter.status(), Some(200));
}

#[test]
fn a_waiter_whose_rule_is_removed_still_gets_its_turn() {
    let rig = spent("limit='9/min'");
    let mut waiter = rig.start("/a");
    rig.apply(&["name='other', limit='9/min'"]).unwrap();
    rig.clock.advance(secs(1));
    assert_eq!((waiter.status(), rig.used("other")), (Some(200), 2));
}
