//! Round after round of mixed traffic, on one limiter and the system clock.

use std::time::{Duration, Instant};
use std::{env, thread};

use fastrand::Rng;
use tokio::runtime::{Builder, Runtime};
use tower_sliding_window::{Limiter, Rule};

use crate::heap::{self, KIB};
use crate::ledger::{Door, Ledger, Seen};
use crate::round::{PATIENCE, ROUNDS};
use crate::servers::Servers;
use crate::support::ms;

/// What the heap may gain after the first pass through the rounds, however long the run.
const SETTLING: usize = 256 * KIB;

pub(crate) fn get_soak_duration() -> Duration {
    let parse = |text: String| text.parse().expect("SOAK_SECONDS is a whole number");
    Duration::from_secs(env::var("SOAK_SECONDS").map_or(0, parse))
}

/// Waits until the servers have noticed that every client has gone.
fn come_to_rest(runtime: &Runtime, idle_tasks: usize) {
    let start = Instant::now();
    while runtime.metrics().num_alive_tasks() > idle_tasks {
        assert!(start.elapsed() < PATIENCE, "a task outlives its connection");
        thread::sleep(ms(1));
    }
}

#[test]
fn mixed_traffic_is_counted_exactly_within_its_limits_and_in_flat_memory() {
    let _alone = heap::alone();
    let runtime = Builder::new_multi_thread().worker_threads(4).enable_all().build().unwrap();
    let limiter = Limiter::new(Rule::unlimited());
    let stats = limiter.stats();
    let servers = runtime.block_on(Servers::start(&limiter));
    let idle_tasks = runtime.metrics().num_alive_tasks();

    let (mut ledger, mut rng) = (Ledger::default(), Rng::with_seed(1));
    let mut heap_after_the_rounds = || {
        for round in &ROUNDS {
            ledger.add(round.play(&limiter, &runtime, &servers, &mut rng));
            come_to_rest(&runtime, idle_tasks);
            ledger.assert_equals(&stats.total());
            assert_eq!((stats.in_flight(), stats.waiting()), (0, 0));
        }
        heap::in_use()
    };

    let end = Instant::now() + get_soak_duration();
    let warm = heap_after_the_rounds();
    let mut most = 0;
    let last = loop {
        let now = heap_after_the_rounds();
        assert!(now <= warm + SETTLING, "the heap grew from {warm} to {now} bytes");
        most = now.max(most);
        if Instant::now() >= end {
            break now;
        }
    };
    println!("{}\nheap: {warm} bytes when warm, {most} at most, {last} at last", stats.total());

    assert!(stats.total().overflow > 0, "the flood never reached the cap on keys");
    for door in [Door::Http1, Door::Http2, Door::Grpc, Door::Thread] {
        for seen in [Seen::Served, Seen::Failed, Seen::Panicked, Seen::Left, Seen::Refused] {
            assert!(ledger.counts.contains_key(&(door, seen)), "{door:?} was never {seen:?}");
        }
    }
}
