//! The public leap array.

use std::rc::Rc;
use std::time::Duration;

use tower_sliding_window::{LeapArray, Window, WindowKind};

use crate::script::scripts;
use crate::support::{KINDS, check, ms, ns, secs};

fn live(array: &LeapArray<u64>, now: Duration) -> Vec<u64> {
    array.live(now).copied().collect()
}

#[test]
fn only_buckets_that_saw_traffic_are_listed_oldest_first() {
    let mut array = LeapArray::<u64>::new(secs(1));
    assert_eq!(array.live(ms(0)).count(), 0);
    for (at, count) in [(0, 1), (9, 2), (10, 4), (700, 8)] {
        *array.current(ms(at)) += count;
    }
    assert_eq!(live(&array, ms(700)), [3, 4, 8]);
}

#[test]
fn each_kind_expires_a_bucket_one_window_after_its_own_stamp() {
    for (kind, stamp) in [
        (WindowKind::Strict, 400),
        (WindowKind::Sentinel, 0),
        (WindowKind::Fixed, 0),
        (WindowKind::Dubbo, 300),
    ] {
        let mut array = LeapArray::<u64>::new(Window::new(kind, secs(1)).with_buckets(1));
        *array.current(ms(300)) += 1;
        *array.current(ms(400)) += 1;
        let expiry = ms(stamp) + secs(1);
        assert_eq!(live(&array, expiry - ns(1)), [2], "{kind:?}");
        assert_eq!(array.live(expiry).count(), 0, "{kind:?}");
    }
}

#[test]
fn an_older_time_falls_in_the_newest_bucket() {
    for kind in KINDS {
        let mut array = LeapArray::<u64>::new(Window::new(kind, secs(1)));
        *array.current(secs(100)) += 1;
        *array.current(secs(2)) += 1;
        assert_eq!(live(&array, secs(2)), [2], "{kind:?}");
        assert_eq!(live(&array, secs(101) - ns(1)), [2], "{kind:?}");
    }
}

#[test]
fn a_bucket_starts_empty_a_whole_number_of_windows_later() {
    for kind in KINDS {
        let mut array = LeapArray::<u64>::new(Window::new(kind, secs(1)));
        for at in [secs(0), secs(1), secs(2), secs(1_000), Duration::MAX] {
            *array.current(at) += 1;
            assert_eq!(live(&array, at), [1], "{kind:?} at {at:?}");
        }
    }
}

#[test]
fn reading_a_later_time_expires_nothing() {
    let mut array = LeapArray::<u64>::new(secs(1));
    *array.current(ms(0)) += 1;
    assert_eq!(array.live(secs(5)).count(), 0);
    assert_eq!(live(&array, ms(1)), [1]);
}

#[test]
fn expired_buckets_are_dropped() {
    let held = Rc::new(());
    let window = Window::new(WindowKind::Sentinel, secs(1)).with_buckets(10);
    let mut array = LeapArray::<Option<Rc<()>>>::new(window);
    for bucket in 0..100 {
        *array.current(ms(bucket * 100)) = Some(Rc::clone(&held));
    }
    assert_eq!(Rc::strong_count(&held) - 1, 10);
    array.current(secs(60));
    assert_eq!(Rc::strong_count(&held) - 1, 0);
}

#[test]
fn what_is_live_is_the_end_of_the_log_to_within_one_bucket() {
    check(200, scripts(&KINDS), |script| {
        let mut array = LeapArray::<Vec<u64>>::new(script.window());
        let (length, width) = (script.length, script.width());
        // The strict window errs by keeping, and the others by forgetting.
        let (surely, at_most) = match script.kind {
            WindowKind::Strict => (length, length + width),
            _ => (length - width + 1, length),
        };
        let mut log = Vec::new();
        for now in script.steps.iter().map(|step| step.at) {
            array.current(ns(now)).push(now);
            log.push(now);

            let live: Vec<_> = array.live(ns(now)).flatten().copied().collect();
            let younger_than = |age| log.iter().filter(|&at| now - at < age).count();
            assert!(log.ends_with(&live));
            assert!((younger_than(surely)..=younger_than(at_most)).contains(&live.len()));
        }
    });
}
