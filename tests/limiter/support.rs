//! Helpers that several topics share.

use std::hash::Hash;
use std::ops::Range;
use std::sync::{Barrier, mpsc};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use proptest::strategy::Strategy;
use proptest::test_runner::{Config, RngAlgorithm, TestRng, TestRunner};
use tower_sliding_window::{
    Call, Limiter, ManualClock, Outcome, Rejected, Rule, Snapshot, Stats, WindowKind,
};

pub(crate) const KINDS: [WindowKind; 4] =
    [WindowKind::Strict, WindowKind::Sentinel, WindowKind::Fixed, WindowKind::Dubbo];

pub(crate) const fn ns(nanos: u64) -> Duration {
    Duration::from_nanos(nanos)
}

pub(crate) const fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

pub(crate) const fn secs(seconds: u64) -> Duration {
    Duration::from_secs(seconds)
}

/// A limiter, and the clock at zero that it runs on.
pub(crate) fn manual(rule: Rule) -> (Limiter, ManualClock) {
    let clock = ManualClock::new();
    (Limiter::with_clock(rule, clock.clone()), clock)
}

/// One call, which succeeds at once if it is admitted.
pub(crate) fn call(limiter: &Limiter, cost: u64) -> Result<(), Rejected> {
    limiter.try_acquire_with(Call::new().cost(cost)).map(|permit| permit.finish(Outcome::Success))
}

/// How many of `calls` calls of cost 1 are admitted.
pub(crate) fn passes(limiter: &Limiter, calls: u64) -> u64 {
    admitted(limiter, Call::new(), calls)
}

/// A call of cost 1 with this key.
pub(crate) fn by(key: impl Hash) -> Call {
    Call::new().key(key)
}

/// How many of `times` such calls are admitted. Each succeeds at once.
pub(crate) fn admitted(limiter: &Limiter, call: Call, times: u64) -> u64 {
    let permits = (0..times).filter_map(|_| limiter.try_acquire_with(call).ok());
    permits.map(|permit| permit.finish(Outcome::Success)).count() as u64
}

/// One call from each of these keys. Returns how many are admitted.
pub(crate) fn flood(limiter: &Limiter, keys: Range<u64>) -> u64 {
    keys.map(|key| admitted(limiter, by(("flood", key)), 1)).sum()
}

#[track_caller]
pub(crate) fn refusal(limiter: &Limiter, call: Call) -> Rejected {
    limiter.try_acquire_with(call).expect_err("the call should be refused")
}

/// The use of each limit that the call would meet.
pub(crate) fn used(limiter: &Limiter, call: Call) -> Vec<u64> {
    limiter.quotas(call).iter().map(|quota| quota.used).collect()
}

#[track_caller]
pub(crate) fn rule(text: &str) -> Rule {
    text.parse().unwrap()
}

/// The retry time of a call that must be refused.
#[track_caller]
pub(crate) fn told_to_wait(limiter: &Limiter, cost: u64) -> Option<Duration> {
    call(limiter, cost).expect_err("the call should be refused").retry_after()
}

/// Pass, block, success, exception and cancelled.
pub(crate) fn counts(snapshot: &Snapshot) -> [u64; 5] {
    [snapshot.pass, snapshot.block, snapshot.success, snapshot.exception, snapshot.cancelled]
}

/// Promise 5.
#[track_caller]
pub(crate) fn assert_at_rest(stats: &Stats) {
    let total = stats.total();
    assert_eq!(total.pass, total.success + total.exception + total.cancelled, "{total}");
    assert_eq!(stats.in_flight(), 0);
}

/// Runs a property on the same cases every time. It fails by panicking.
#[track_caller]
pub(crate) fn check<S: Strategy>(cases: u32, strategy: S, property: impl Fn(S::Value)) {
    let config = Config { cases, failure_persistence: None, ..Config::default() };
    let rng = TestRng::deterministic_rng(RngAlgorithm::XorShift);
    let result = TestRunner::new_with_rng(config, rng).run(&strategy, |value| {
        property(value);
        Ok(())
    });
    if let Err(failure) = result {
        panic!("{failure}");
    }
}

/// Runs `work` on this many threads that start together, and hands each its number.
pub(crate) fn race<T: Send>(threads: usize, work: impl Fn(usize) -> T + Sync) -> Vec<T> {
    let start = Barrier::new(threads);
    let racer = |number| {
        start.wait();
        work(number)
    };
    thread::scope(|scope| {
        let racers: Vec<_> = (0..threads).map(|n| scope.spawn(move || racer(n))).collect();
        racers.into_iter().map(|racer| racer.join().unwrap()).collect()
    })
}

type Job = Box<dyn FnOnce() + Send>;

/// Real threads that take turns. Each keeps its own lease and counters between turns, so an order
/// of calls that a race would seldom hit can be played exactly.
pub(crate) struct Crew(Vec<(mpsc::Sender<Job>, JoinHandle<()>)>);

impl Crew {
    /// The caller is thread 0.
    pub(crate) const THREADS: usize = 4;

    pub(crate) fn new() -> Self {
        let member = |_| {
            let (jobs, inbox) = mpsc::channel::<Job>();
            (jobs, thread::spawn(move || inbox.into_iter().for_each(|job| job())))
        };
        Self((1..Self::THREADS).map(member).collect())
    }

    pub(crate) fn on<T: Send + 'static>(
        &self,
        thread: usize,
        job: impl FnOnce() -> T + Send + 'static,
    ) -> T {
        let Some(member) = thread.checked_sub(1) else { return job() };
        let (reply, result) = mpsc::channel();
        self.0[member].0.send(Box::new(move || reply.send(job()).unwrap())).unwrap();
        result.recv().expect("the job panicked")
    }

    pub(crate) fn call(&self, thread: usize, limiter: &Limiter, cost: u64) -> Result<(), Rejected> {
        let limiter = limiter.clone();
        self.on(thread, move || call(&limiter, cost))
    }
}

impl Drop for Crew {
    fn drop(&mut self) {
        for (jobs, thread) in self.0.drain(..) {
            drop(jobs);
            // `on` has already reported any panic.
            let _ = thread.join();
        }
    }
}
