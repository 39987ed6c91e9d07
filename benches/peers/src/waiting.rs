//! Tasks that wait for quota in a loop: how much of the limit they get, and at what cost in CPU.

use std::convert::Infallible;
use std::future::ready;
use std::num::NonZeroU32;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use cpu_time::ProcessTime;
use tokio::sync::Semaphore;
use tower::buffer::Buffer;
use tower::limit::RateLimitLayer;
use tower::{Layer, Service, ServiceExt, service_fn};
use tower_sliding_window::{Limiter, Outcome, Rule, SlidingWindowLayer};

use crate::table::{Heading, is_wanted};

const WINDOW: Duration = Duration::from_millis(200);
/// The windows that it takes for all tasks to start, and those that are then measured.
const SETTLING: u32 = 3;
const MEASURED: u32 = 10;

#[derive(Clone, Copy)]
struct Load {
    limit: u32,
    is_paced: bool,
    waiters: usize,
}

impl Load {
    fn rule(self) -> Rule {
        let rule = Rule::new(self.limit.into(), WINDOW);
        if self.is_paced { rule.paced() } else { rule }
    }

    /// The peers have no pacing, so they get the burst that our pace allows after a late timer.
    fn burst(self) -> (u32, Duration) {
        let parts = if self.is_paced { 100 } else { 1 };
        (self.limit / parts, WINDOW / parts)
    }
}

/// Reads the clocks at two calls that are a whole number of windows' quota apart.
struct Tally {
    calls: AtomicU32,
    marks: [u32; 2],
    readings: mpsc::Sender<(Instant, ProcessTime)>,
}

impl Tally {
    fn count(&self) {
        if self.marks.contains(&self.calls.fetch_add(1, Relaxed)) {
            self.readings.send((Instant::now(), ProcessTime::now())).unwrap();
        }
    }
}

/// Spawns the waiters.
type Contender = fn(Load, &Arc<Tally>);

const CONTENDERS: [(&str, Contender); 5] = [
    ("`backpressure`", backpressure),
    ("`acquire`", acquire),
    ("tower `Buffer` + `RateLimit`", tower_buffer),
    ("governor `until_ready`", governor_until_ready),
    ("no limiter", semaphore),
];

fn backpressure(load: Load, tally: &Arc<Tally>) {
    let layer = SlidingWindowLayer::new(load.rule()).backpressure();
    call_from_tasks(layer.layer(service_fn(answer)), load, tally);
}

fn tower_buffer(load: Load, tally: &Arc<Tally>) {
    let (calls, period) = load.burst();
    let limited = RateLimitLayer::new(calls.into(), period).layer(service_fn(answer));
    call_from_tasks(Buffer::new(limited, load.waiters), load, tally);
}

fn acquire(load: Load, tally: &Arc<Tally>) {
    let limiter = Limiter::new(load.rule());
    for _ in 0..load.waiters {
        let (limiter, tally) = (limiter.clone(), Arc::clone(tally));
        tokio::spawn(async move {
            loop {
                limiter.acquire().await.unwrap().finish(Outcome::Success);
                tally.count();
            }
        });
    }
}

fn governor_until_ready(load: Load, tally: &Arc<Tally>) {
    let quota = governor::Quota::with_period(WINDOW / load.limit).unwrap();
    let quota = quota.allow_burst(NonZeroU32::new(load.burst().0).unwrap());
    let limiter = Arc::new(governor::RateLimiter::direct(quota));
    for _ in 0..load.waiters {
        let (limiter, tally) = (Arc::clone(&limiter), Arc::clone(tally));
        tokio::spawn(async move {
            loop {
                limiter.until_ready().await;
                tally.count();
            }
        });
    }
}

/// What it costs just to wake a task for each call. It is left out of the ratio.
fn semaphore(load: Load, tally: &Arc<Tally>) {
    let (permits, (calls, period)) = (Arc::new(Semaphore::new(0)), load.burst());
    for _ in 0..load.waiters {
        let (permits, tally) = (Arc::clone(&permits), Arc::clone(tally));
        tokio::spawn(async move {
            loop {
                permits.acquire().await.unwrap().forget();
                tally.count();
            }
        });
    }
    tokio::spawn(async move {
        let mut ticks = tokio::time::interval(period);
        loop {
            ticks.tick().await;
            permits.add_permits(calls as usize);
        }
    });
}

fn answer(number: u32) -> impl Future<Output = Result<u32, Infallible>> {
    ready(Ok(number))
}

fn call_from_tasks<S>(service: S, load: Load, tally: &Arc<Tally>)
where
    S: Service<u32, Future: Send, Error: Send> + Clone + Send + 'static,
{
    for _ in 0..load.waiters {
        let (mut service, tally) = (service.clone(), Arc::clone(tally));
        tokio::spawn(async move {
            while service.ready().await.is_ok() && service.call(0).await.is_ok() {
                tally.count();
            }
        });
    }
}

/// The whole process's CPU nanoseconds per call, and the percentage of the limit that was used.
fn measure(contender: Contender, load: Load, threads: usize) -> (f64, f64) {
    let mut builder = tokio::runtime::Builder::new_multi_thread();
    let runtime = builder.worker_threads(threads).enable_time().build().unwrap();
    let (sender, readings) = mpsc::channel();
    let marks = [SETTLING, SETTLING + MEASURED].map(|windows| windows * load.limit);
    let tally = Arc::new(Tally { calls: AtomicU32::new(0), marks, readings: sender });
    runtime.block_on(async { contender(load, &tally) });

    let read = || readings.recv_timeout(Duration::from_mins(1)).expect("the calls have stopped");
    let (from, to) = (read(), read());
    let cpu = to.1.duration_since(from.1).as_nanos() as f64 / f64::from(MEASURED * load.limit);
    (cpu, 100.0 * (WINDOW * MEASURED).div_duration_f64(to.0 - from.0))
}

pub fn run(filter: &str) {
    let names = CONTENDERS.map(|(name, _)| name);
    let heading = Heading::default();
    // Under the first and last every call waits. Under the second, most of 100 tasks' calls don't.
    for (limit, is_paced) in [(100, false), (5000, false), (5000, true)] {
        for waiters in [100, 10_000] {
            let load = Load { limit, is_paced, waiters };
            let row = format!("waiting: {}, {waiters} tasks", load.rule());
            if !is_wanted(filter, &row) {
                continue;
            }
            heading.print("CPU ns per call (share of the limit)", &names, "best peer / us");
            for threads in [1, 2, 64] {
                let results = CONTENDERS.map(|(_, contender)| measure(contender, load, threads));
                let cells = results.map(|(cpu, share)| format!("{cpu:.0} ({share:.1}%)"));
                let [backpressure, acquire, tower, governor, _] = results.map(|(cpu, _)| cpu);
                let ratio = tower.min(governor) / backpressure.max(acquire);
                println!("| {row} | {threads} | {} | {ratio:.2}x |", cells.join(" | "));
            }
        }
    }
}
