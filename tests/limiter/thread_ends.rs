//! Counters are kept per thread, so calls that outlive or change their thread get their own tests.

use std::cell::RefCell;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::mpsc;
use std::thread;

use tower_sliding_window::{Outcome, Rule};

use crate::support::{assert_at_rest, counts, manual, ms, passes};

fn on_new_thread<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    thread::spawn(work).join().unwrap()
}

#[test]
fn a_permit_may_end_on_another_thread_after_its_own_has_gone() {
    let (limiter, clock) = manual(Rule::per_second(10));
    let stats = limiter.stats();
    let permit = on_new_thread(move || limiter.try_acquire().unwrap());
    assert_eq!(stats.in_flight(), 1);

    clock.advance(ms(70));
    permit.finish(Outcome::Success);
    assert_eq!(counts(&stats.last_second()), [1, 0, 1, 0, 0]);
    assert_eq!(stats.last_second().rt.unwrap().mean(), ms(70));
    assert_at_rest(&stats);
}

#[test]
fn short_lived_threads_take_neither_counts_nor_quota_with_them() {
    let (limiter, clock) = manual(Rule::per_minute(1_000));
    for _ in 0..200 {
        let limiter = limiter.clone();
        assert_eq!(on_new_thread(move || passes(&limiter, 2)), 2);
        clock.advance(ms(10));
    }
    assert_eq!(passes(&limiter, 601), 600);
    assert_eq!(counts(&limiter.stats().last_minute()), [1_000, 1, 1_000, 0, 0]);
    assert_at_rest(&limiter.stats());
}

struct AtExit(Option<Box<dyn FnOnce()>>);

impl Drop for AtExit {
    fn drop(&mut self) {
        if let Some(work) = self.0.take() {
            work();
        }
    }
}

thread_local! {
    static AT_EXIT: RefCell<AtExit> = const { RefCell::new(AtExit(None)) };
}

/// Runs `work` in a thread-local destructor of a new thread. Destructors run in reverse, so what
/// `earlier` sets up is still there by then, and what `later` sets up is gone.
#[track_caller]
fn in_a_destructor(
    earlier: impl FnOnce() + Send + 'static,
    work: impl FnOnce() + Send + 'static,
    later: impl FnOnce() + Send + 'static,
) {
    let (report, survived) = mpsc::channel();
    on_new_thread(move || {
        earlier();
        // A panic that left the destructor would abort every test in the binary.
        let caught = move || report.send(catch_unwind(AssertUnwindSafe(work)).is_ok()).unwrap();
        AT_EXIT.with_borrow_mut(|at_exit| at_exit.0 = Some(Box::new(caught)));
        later();
    });
    assert!(survived.recv().unwrap(), "panicked in a thread-local destructor");
}

#[test]
fn a_destructor_may_drop_a_permit_and_make_calls_whenever_its_thread_used_the_limiter() {
    for (earlier, later) in [(0, 0), (1, 0), (0, 1)] {
        let (limiter, _clock) = manual(Rule::per_second(20));
        let permit = limiter.try_acquire().unwrap();
        let calls = |calls| {
            let limiter = limiter.clone();
            move || _ = passes(&limiter, calls)
        };
        let more_calls = calls(25 - earlier - later);
        let work = move || {
            drop(permit);
            more_calls();
        };
        in_a_destructor(calls(earlier), work, calls(later));

        assert_eq!(counts(&limiter.stats().last_second()), [20, 6, 19, 0, 1]);
        assert_at_rest(&limiter.stats());
    }
}

/// `tracing-subscriber` and others share the `thread_local` crate's record of each thread with us.
#[test]
fn a_destructor_may_drop_a_permit_after_another_crates_thread_storage_has_gone() {
    let (limiter, _clock) = manual(Rule::per_second(1));
    let permit = limiter.try_acquire().unwrap();
    let other_crate = || _ = thread_local::ThreadLocal::new().get_or(|| 0);
    in_a_destructor(|| (), move || drop(permit), other_crate);

    assert_eq!(counts(&limiter.stats().total()), [1, 0, 0, 0, 1]);
    assert_at_rest(&limiter.stats());
}
