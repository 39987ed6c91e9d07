//! Times several contenders at one job, in turns, so that noise falls on all of them.

use std::sync::Barrier;
use std::thread;
use std::time::{Duration, Instant};

const ROUNDS: usize = 41;
const TURN: Duration = Duration::from_millis(6);
const BATCH: u32 = 64;

/// Makes one batch of calls.
type Worker = Box<dyn FnMut() + Send>;

pub struct Contender {
    pub name: &'static str,
    /// One for each thread that it can run on.
    workers: Vec<Worker>,
}

impl Contender {
    /// `make` is handed a thread's number, and returns what makes one call and says if it passed.
    /// Unless nearly every call does as `admits` says, the row measures the wrong thing.
    pub fn new<C>(name: &'static str, admits: bool, mut make: impl FnMut(usize) -> C) -> Self
    where
        C: FnMut() -> bool + Send + 'static,
    {
        let worker = |thread| -> Worker {
            let mut call = make(thread);
            let (mut calls, mut wrong) = (0_u64, 0_u64);
            Box::new(move || {
                wrong += (0..BATCH).filter(|_| call() != admits).count() as u64;
                calls += u64::from(BATCH);
                assert!(wrong <= 5_000 + calls / 1_000, "{name}: {wrong} wrong verdicts");
            })
        };
        Self { name, workers: (0..2).map(worker).collect() }
    }

    pub fn on_one_thread_only(mut self) -> Self {
        self.workers.truncate(1);
        self
    }

    /// Nanoseconds per call on each thread.
    fn turn(&mut self, threads: usize) -> Option<f64> {
        let workers = self.workers.get_mut(..threads)?;
        let cores = core_affinity::get_core_ids().unwrap_or_default();
        let start = &Barrier::new(threads);
        let run = |(worker, core): (&mut Worker, Option<_>)| {
            core.map(core_affinity::set_for_current);
            start.wait();
            let (began, mut calls) = (Instant::now(), 0);
            while began.elapsed() < TURN {
                (0..16).for_each(|_| worker());
                calls += 16 * BATCH;
            }
            (began.elapsed(), calls)
        };
        let (time, calls) = thread::scope(|scope| {
            let jobs = workers.iter_mut().enumerate().map(|(i, w)| (w, cores.get(i).copied()));
            let running: Vec<_> = jobs.map(|job| scope.spawn(move || run(job))).collect();
            let done = running.into_iter().map(|thread| thread.join().unwrap());
            done.fold((Duration::ZERO, 0), |sum, done| (sum.0 + done.0, sum.1 + done.1))
        });
        Some(time.as_nanos() as f64 / f64::from(calls))
    }
}

/// Each contender's median, or `None` where it cannot run on that many threads.
pub fn medians(contenders: &mut [Contender], threads: usize) -> Vec<Option<f64>> {
    let mut turns = vec![Vec::new(); contenders.len()];
    for _ in 0..ROUNDS {
        for (contender, turns) in contenders.iter_mut().zip(&mut turns) {
            turns.extend(contender.turn(threads));
        }
    }
    turns.into_iter().map(median).collect()
}

pub fn median(mut turns: Vec<f64>) -> Option<f64> {
    turns.sort_by(f64::total_cmp);
    turns.get(turns.len() / 2).copied()
}
