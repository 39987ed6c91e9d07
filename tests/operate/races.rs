//! Threads that race through several rules, and through changes of rules.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::thread;

use crate::limiter_support::{by, ms, race, used};
use crate::support::Rig;
use crate::support::files::eventually;

/// Turns a deadlock into a failure.
fn to_its_end(test: impl FnOnce() + Send + 'static) {
    let test = thread::spawn(test);
    eventually("the threads have finished", || test.is_finished());
    test.join().unwrap();
}

/// Sends requests on three threads for as long as `change` runs on a fourth. `change` is given a
/// way to wait for the next request, so that the two are sure to interleave.
fn under_load(send: impl Fn(u64) + Sync, change: impl Fn(&dyn Fn()) + Sync) -> u64 {
    let (sent, done) = (AtomicU64::new(0), AtomicBool::new(false));
    let await_a_request = || {
        let before = sent.load(Relaxed);
        while sent.load(Relaxed) == before {
            thread::yield_now();
        }
    };
    race(4, |thread| {
        if thread == 0 {
            change(&await_a_request);
            done.store(true, Relaxed);
        }
        while !done.load(Relaxed) {
            let number = sent.fetch_add(1, Relaxed);
            send(number);
            if number % 8 == 0 {
                thread::yield_now();
            }
        }
    });
    sent.into_inner()
}

#[test]
fn racing_threads_get_exactly_what_the_rules_allow_together() {
    to_its_end(|| {
        for _ in 0..20 {
            let rig = Rig::new(&[
                "name='a', route='/a', limit='100/s'",
                "name='key', limit='150/s', key='header:x-key'",
                "name='cap', limit='4 in flight'",
                "name='all', limit='450/s'",
            ]);
            // `a` and the keys' limits add up to `all`, so one wasted charge would show.
            let requests = ["/a\nx-key: 0", "/a\nx-key: 0", "/b\nx-key: 1", "/b\nx-key: 2"];
            let served = race(4, |thread| rig.served(requests[thread], 300));
            assert_eq!([served[0] + served[1], served[2], served[3]], [100, 150, 150]);
            assert_eq!(used(&rig.limiter("key"), by("0")), [100]);
            assert_eq!(rig.served("/b\nx-key: 3", 99), 50);
            assert_eq!(rig.passes_and_blocks("cap"), (450, 0));
            rig.assert_at_rest();
        }
    });
}

#[test]
fn requests_that_one_rule_refuses_never_crowd_others_out_of_another() {
    to_its_end(|| {
        let rig = Rig::new(&[
            "name='closed', route='/closed', limit='0/s'",
            "name='one', route='/{any}', limit='1 in flight'",
            "name='all', limit='1/s (refund on success)'",
        ]);
        let served =
            race(4, |thread| rig.served(if thread == 0 { "/a" } else { "/closed" }, 3_000));
        assert_eq!(served, [3_000, 0, 0, 0]);
    });
}

#[test]
fn a_thousand_reloads_under_load_lose_no_count_and_admit_nothing_extra() {
    to_its_end(|| {
        // The quota grows with each reload, so that calls are admitted and refused all along.
        let rules = |reload: u64| {
            let window = ["min", "h (10 buckets)"][reload as usize % 2];
            [
                format!("name='all', limit='{}/{window}'", reload + 1),
                format!("name='key', limit='1,000,000/{window}', key='header:x-key'"),
                format!("name='passing {}', route='/*', limit='1,000,000/s'", reload / 3),
            ]
        };
        let (rig, served) = (Rig::new(&rules(0)), AtomicU64::new(0));
        let send = |number| {
            let status = rig.send(&*format!("/\nx-key: {}", number % 4));
            served.fetch_add((status == 200).into(), Relaxed);
        };
        let sent = under_load(send, |await_a_request| {
            for reload in 1..=1_000 {
                rig.apply(&rules(reload)).unwrap();
                await_a_request();
            }
        });
        let served = served.into_inner();
        assert_eq!(rig.passes_and_blocks("all"), (served, sent - served));
        assert_eq!(rig.passes_and_blocks("key"), (served, 0));
        let by_keys = ["0", "1", "2", "3"].map(|key| used(&rig.limiter("key"), by(key))[0]);
        assert_eq!((rig.used("all"), by_keys.iter().sum()), (served, served));
        assert_eq!(served + rig.served("/", 1_002) as u64, 1_001);
        rig.assert_at_rest();
    });
}

#[test]
fn rules_that_change_places_and_kinds_under_load_do_not_deadlock() {
    to_its_end(|| {
        let routes = ["*", "/a", "/{any}"];
        let limits = [
            "limit='5/10ms', wait='20ms'",
            "limit='3/10ms', key='header:x-key', wait='20ms'",
            "limit='2 in flight and break at 3 errors (open for 5ms)'",
            "limit=['9/10ms', '4/10ms per key (refund on success)'], key='header:x-key'",
            "limit='unlimited'",
        ];
        let rules = |turn: usize| {
            [0, 1, 2].map(|n| {
                let (route, limit) = (routes[(turn + n) % 3], limits[(turn / 3 + n) % 5]);
                format!("name='{n}', route='{route}', {limit}")
            })
        };
        let rig = Rig::new(&rules(0));
        let send = |number: u64| {
            let mut call = rig.start(&*format!("/a\nx-key: {}", number % 5));
            if call.reached_the_service() {
                call.end_with(if number.is_multiple_of(7) { 500 } else { 200 });
            } else if call.status().is_none() {
                rig.clock.advance(ms(10));
                call.status();
            }
        };
        under_load(send, |await_a_request| {
            for turn in 1..1_000 {
                rig.apply(&rules(turn)).unwrap();
                rig.clock.advance(ms(3));
                await_a_request();
            }
        });
        rig.assert_at_rest();
        assert!(rig.total("0").pass > 0);

        // A hold or a slot that had leaked would still count.
        rig.clock.advance(ms(1_000));
        rig.apply(&[0, 1, 2].map(|n| format!("name='{n}', limit='9/s and 1 in flight'"))).unwrap();
        assert_eq!(rig.served("/a", 20), 9);
    });
}
