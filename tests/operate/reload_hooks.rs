//! A reload changes a rule together with its route, key source, cost and tier.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Barrier};
use std::thread;

use http::Request;
use tower_sliding_window::{Call, Route};

use crate::limiter_support::{by, ms, race, secs, used};
use crate::support::Rig;

const REQUEST: &str = "/a\nx-key: ann\nx-other: ann2\nx-plan: pro";

/// The old rule and the new rule each admit [`REQUEST`]. The old hooks with the new rule do not.
const CHANGES: [[&str; 2]; 6] = [
    ["limit='unlimited'", "limit='1/min', key='header:x-key'"],
    ["limit='99/min'", "limit='1/min', key='header:x-key'"],
    ["limit='99/min', key='header:x-absent'", "limit='1/min', key='header:x-other'"],
    ["limit='99/min', cost=5", "limit='2/min'"],
    ["limit='99/min', route='/a'", "limit='0/min', route='/b'"],
    [
        "limit='99/min', key='header:x-key'",
        "limit='0/min', key='header:x-key', tier='header:x-plan', tiers={pro='9/min'}",
    ],
];

/// Returns the status of a request that has loaded the table when `reload` runs.
fn send_across_reload(rig: &Rig, reload: impl FnOnce()) -> u16 {
    let (barrier, has_stalled) = (Arc::new(Barrier::new(2)), AtomicBool::new(false));
    let stall = rig.in_code("unlimited").cost_by({
        let barrier = barrier.clone();
        move |_: &Request<()>| {
            if !has_stalled.swap(true, Relaxed) {
                barrier.wait();
                barrier.wait();
            }
            1
        }
    });
    rig.registry.insert("stall", "/a".parse::<Route>().unwrap(), stall);
    thread::scope(|scope| {
        let request = scope.spawn(|| rig.send(REQUEST));
        barrier.wait();
        reload();
        barrier.wait();
        request.join().unwrap()
    })
}

/// Applies `rules`, and then uses the quota that calls with no key share under the rule `a`.
fn apply_and_spend_keyless_quota(rig: &Rig, rules: &[impl AsRef<str>]) {
    rig.apply(rules).unwrap();
    drop(rig.limiter("a").try_acquire());
}

#[test]
fn a_stalled_request_never_meets_the_new_rule_with_the_old_hooks() {
    for other_rule in ["unlimited", "99/s"] {
        for [old, new] in CHANGES {
            let rules =
                |rule| [format!("name='a', {rule}"), format!("name='b', limit='{other_rule}'")];
            let rig = Rig::new(&rules(old));
            let status =
                send_across_reload(&rig, || apply_and_spend_keyless_quota(&rig, &rules(new)));
            assert_eq!(status, 200, "from {old} to {new}");
            assert_eq!(rig.passes_and_blocks("b"), (1, 0), "from {old} to {new}");
            rig.assert_at_rest();
        }
    }
}

#[test]
fn a_stalled_request_is_rejected_if_both_rules_reject_it() {
    let rig = Rig::new(&["name='a', limit='0/min'"]);
    let status = send_across_reload(&rig, || {
        rig.apply(&["name='a', limit='1/min', key='header:x-key'"]).unwrap();
        drop(rig.limiter("a").try_acquire_with(by("ann")).unwrap());
    });
    assert_eq!((status, rig.total("a").block, rig.total("a").keyless), (429, 1, 0));
}

#[test]
fn a_waiting_request_meets_the_other_rules_with_their_new_hooks() {
    for [old, new] in CHANGES {
        let rules =
            |rule| [format!("name='a', {rule}"), "name='queue', limit='1/s', wait='5s'".to_owned()];
        let rig = Rig::new(&rules(old));
        drop(rig.limiter("queue").try_acquire().unwrap());
        let mut waiting = rig.start(REQUEST);
        assert_eq!(waiting.status(), None);

        apply_and_spend_keyless_quota(&rig, &rules(new));
        rig.clock.advance(secs(1));
        assert_eq!(waiting.end_with(200), 200, "from {old} to {new}");
        assert_eq!(rig.passes_and_blocks("queue"), (2, 0));
        rig.assert_at_rest();
    }
}

#[test]
fn a_waiting_request_is_charged_to_its_new_key_within_its_first_deadline() {
    let rig = Rig::new(&["name='a', limit='1/s', wait='2500ms'"]);
    assert_eq!(rig.send("/"), 200);
    let mut waiting = [rig.start(REQUEST), rig.start(REQUEST)];
    assert_eq!(waiting.each_mut().map(|request| request.status()), [None, None]);

    rig.clock.advance(ms(900));
    rig.apply(&["name='a', limit='1/2s', key='header:x-key', wait='2500ms'"]).unwrap();
    assert_eq!(waiting.each_mut().map(|request| request.status()), [Some(200), Some(429)]);
    assert_eq!(used(&rig.limiter("a"), by("ann")), [1]);
    assert_eq!(used(&rig.limiter("a"), Call::new()), [0]);
}

#[test]
fn a_reload_among_three_thousand_rules_rejects_no_request_with_its_own_key() {
    let rules = |first: &str| {
        let others = (1..3_000).map(|n| format!("name='{n}', route='/{n}', limit='9/s'"));
        std::iter::once(format!("name='a', route='/a', {first}")).chain(others).collect::<Vec<_>>()
    };
    let versions = [rules("limit='unlimited'"), rules("limit='2/min', key='header:x-key'")];
    let (rig, next_key, is_done) =
        (Rig::new(&versions[0]), AtomicU64::new(0), AtomicBool::new(false));
    race(3, |thread_index| {
        if thread_index == 0 {
            [1, 0, 1].into_iter().for_each(|index| rig.apply(&versions[index]).unwrap());
            is_done.store(true, Relaxed);
        }
        while !is_done.load(Relaxed) {
            rig.send(&*format!("/a\nx-key: {}", next_key.fetch_add(1, Relaxed)));
            thread::yield_now();
        }
    });
    assert_eq!(rig.passes_and_blocks("a"), (next_key.into_inner(), 0));
    assert_eq!(rig.total("a").keyless, 0);
}

#[test]
fn a_rule_inserted_over_the_files_leaves_later_reloads_working() {
    let rules = |limit| ["name='a', limit='1/s'".to_owned(), format!("name='b', limit='{limit}'")];
    let rig = Rig::new(&rules("5/s"));
    rig.registry.insert("a", Route::default(), rig.in_code("2/s"));
    for limit in ["6/s", "7/s"] {
        rig.apply(&rules(limit)).unwrap();
        assert_eq!(rig.listing(), ["a | * | 2/s".to_owned(), format!("b | * | {limit}")]);
    }
    assert_eq!(rig.served("/", 9), 2);

    rig.registry.remove("a").unwrap();
    assert_eq!(rig.listing(), ["a | * | 1/s", "b | * | 7/s"]);
    assert_eq!(rig.served("/", 9), 1);
}
