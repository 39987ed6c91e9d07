//! Threads that call the limiter in a burst and end, some with calls still in flight.

use std::thread;
use std::time::Instant;

use fastrand::Rng;
use futures_util::FutureExt;
use tokio::runtime::Handle;
use tower_sliding_window::{Call, Limiter, Outcome, Permit};

use crate::ledger::{Door, Ledger, Pass, Seen};
use crate::round::pick_key;
use crate::support::{assert_panics, ms, planned_panic};

const WAVES: usize = 20;
const THREADS_IN_A_WAVE: usize = 3;
const CALLS_EACH: usize = 60;

pub(crate) fn run(limiter: &Limiter, runtime: &Handle, mut rng: Rng) -> Ledger {
    let mut ledger = Ledger::default();
    for _ in 0..WAVES {
        thread::sleep(ms(rng.u64(..40)));
        let wave = [(); THREADS_IN_A_WAVE].map(|()| {
            let (limiter, runtime, rng) = (limiter.clone(), runtime.clone(), rng.fork());
            thread::spawn(move || burst(&limiter, &runtime, rng))
        });
        for thread in wave {
            let (seen, in_flight) = thread.join().unwrap();
            ledger.add(seen);
            for permit in in_flight {
                ledger.count(Door::Thread, end(permit, &mut rng));
            }
        }
    }
    ledger
}

fn burst(limiter: &Limiter, runtime: &Handle, mut rng: Rng) -> (Ledger, Vec<Permit>) {
    let _timers = runtime.enter();
    let (mut ledger, mut in_flight) = (Ledger::default(), Vec::new());
    for _ in 0..CALLS_EACH {
        let (key, earliest) = (pick_key(&mut rng), Instant::now());
        let verdict = match rng.u8(..8) {
            0 => limiter.acquire_with(Call::new().key(key), ms(500)).now_or_never(),
            _ => Some(limiter.try_acquire_with(Call::new().key(key))),
        };
        match verdict {
            None => ledger.count(Door::Thread, Seen::GaveUpWaiting),
            Some(Err(_)) => ledger.count(Door::Thread, Seen::Refused),
            Some(Ok(permit)) => {
                ledger.passes.push(Pass { key, earliest, latest: Instant::now() });
                match rng.u8(..8) {
                    0 => in_flight.push(permit),
                    _ => ledger.count(Door::Thread, end(permit, &mut rng)),
                }
            }
        }
    }
    (ledger, in_flight)
}

fn end(permit: Permit, rng: &mut Rng) -> Seen {
    match rng.u8(..10) {
        0 => {
            permit.finish(Outcome::Exception);
            Seen::Failed
        }
        1 => {
            assert_panics(move || {
                let _permit = permit;
                planned_panic()
            });
            Seen::Panicked
        }
        2 => Seen::Left,
        _ => {
            permit.finish(Outcome::Success);
            Seen::Served
        }
    }
}
