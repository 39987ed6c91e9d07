//! Limiters that are made, used and dropped leave nothing behind.

use std::sync::mpsc::{Receiver, sync_channel};
use std::thread;

use futures_util::FutureExt;
use tower_sliding_window::{Call, Limiter, ManualClock, Outcome, Rule};

use crate::heap::{self, KIB};
use crate::support::ms;

const LIMITERS: usize = 100_000;

/// Uses each limiter that comes, and passes it on. `None` follows a batch, to show that it is through.
fn worker(limiters: Receiver<Option<Limiter>>, pass_on: impl Fn(Option<Limiter>)) {
    let call = Call::new().key(thread::current().id());
    for limiter in limiters {
        let permit = limiter.as_ref().map(|limiter| limiter.try_acquire_with(call).unwrap());
        // The permit may now outlive every handle.
        pass_on(limiter);
        permit.into_iter().for_each(|permit| permit.finish(Outcome::Success));
    }
}

fn used_limiter(number: usize, rules: &[Rule; 3]) -> Limiter {
    let [plain, guarded, keyed] = rules;
    match number % 20 {
        0 => {
            let limiter = Limiter::with_clock(keyed.clone(), ManualClock::new());
            let ann = Call::new().key("ann");
            limiter.try_acquire_with(ann).unwrap().finish(Outcome::Exception);
            let waiter = limiter.acquire_with(ann, ms(1_000));
            assert!(waiter.now_or_never().is_none(), "it waits for quota, and then gives up");
            limiter
        }
        1 => {
            let limiter = Limiter::new(keyed.clone());
            let _permit = limiter.try_acquire().unwrap();
            limiter.set_rule(guarded.clone());
            limiter
        }
        2..10 => Limiter::new(guarded.clone()),
        _ => Limiter::new(plain.clone()),
    }
}

#[test]
fn making_and_dropping_100_000_limiters_leaks_nothing() {
    let _alone = heap::alone();
    let rules = ["1000/s", "9/s and 9 in flight and break at 9 errors", "9/s and 1/s per key"];
    let rules = rules.map(|text| text.parse().unwrap());

    // The threads outlive the limiters, as a server's do, so nothing is freed by their end.
    thread::scope(|scope| {
        let (to_first, first) = sync_channel(16);
        let (to_second, second) = sync_channel(16);
        let (to_maker, through) = sync_channel(1);
        scope.spawn(|| worker(first, move |limiter| to_second.send(limiter).unwrap()));
        scope.spawn(|| {
            worker(second, move |limiter| {
                if limiter.is_none() {
                    to_maker.send(()).unwrap()
                }
            })
        });
        let heap_after = |limiters: usize| {
            let batch = (0..limiters).map(|number| Some(used_limiter(number, &rules)));
            batch.chain([None]).for_each(|limiter| to_first.send(limiter).unwrap());
            through.recv().unwrap();
            heap::in_use()
        };

        let (before, after) = (heap_after(100), heap_after(LIMITERS));
        println!("heap: {before} bytes before {LIMITERS} limiters, {after} after");
        // The test harness allocates a little meanwhile.
        assert!(after < before + 16 * KIB, "from {before} to {after} bytes");
    });
}
