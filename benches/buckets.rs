//! Times a decision as the buckets of its window grow in number.
#![allow(missing_docs, reason = "criterion's macros define public items")]

use std::hint::black_box;
use std::time::Duration;

use criterion::{Criterion, criterion_group, criterion_main};
use tower_sliding_window::{Call, Limiter, ManualClock, Outcome, Rule, Window};

const SECOND: Duration = Duration::from_secs(1);
const PLENTY: u64 = 1 << 40;

fn acquire(limiter: &Limiter, call: Call) {
    if let Ok(permit) = black_box(limiter.try_acquire_with(call)) {
        permit.finish(Outcome::Success);
    }
}

fn limiter(c: &mut Criterion) {
    for buckets in [2, 100, 1_000, 10_000] {
        let window = Window::from(SECOND).with_buckets(buckets);
        let limiter = Limiter::new(Rule::new(PLENTY, window));
        c.bench_function(&format!("limiter/admit/{buckets} buckets"), |b| {
            b.iter(|| acquire(&limiter, Call::new()));
        });

        // Every bucket is in use, and the refused call needs half of them to expire.
        let clock = ManualClock::new();
        let full = Limiter::with_clock(Rule::new(buckets.into(), window), clock.clone());
        for _ in 0..buckets {
            clock.advance(SECOND / buckets);
            acquire(&full, Call::new());
        }
        let half = Call::new().cost(u64::from(buckets) / 2 + 1);
        for (name, call) in [("refuse", Call::new()), ("refuse a costly call", half)] {
            c.bench_function(&format!("limiter/{name}/{buckets} buckets"), |b| {
                b.iter(|| acquire(&full, call));
            });
        }
        c.bench_function(&format!("limiter/admit into a new bucket/{buckets} buckets"), |b| {
            b.iter(|| {
                clock.advance(SECOND / buckets);
                acquire(&full, Call::new());
            });
        });
    }
}

criterion_group! {
    name = benches;
    config = Criterion::default().warm_up_time(SECOND / 4).measurement_time(SECOND).nresamples(2_000);
    targets = limiter
}
criterion_main!(benches);
