//! Plays scripts on one limiter, and holds what happened against the promises.

use std::sync::Mutex;
use std::task::Poll;
use std::time::Duration;

use tower::{Service, ServiceExt};

use super::script::{KEYS, RULES, Step, WINDOW_MS};
use crate::rig::{Job, Rig, Stack, Task, job};
use crate::support::{assert_at_rest, ms, secs};

pub(super) struct World {
    rig: Rig,
    is_racing: bool,
    /// Each rule so far. It is locked during a change.
    rules: Mutex<Vec<usize>>,
    ended: Mutex<Vec<Ended>>,
}

pub(super) struct Caller {
    job: Job,
    task: Task,
    first_rule: usize,
}

struct Ended {
    job: Job,
    was_admitted: bool,
    /// The clock before and after its last poll. They differ only in a race.
    between: (Duration, Duration),
    /// The first and last rule in force during its life.
    rules: (usize, usize),
}

impl World {
    pub(super) fn new(rule: usize, is_racing: bool) -> Self {
        let rig = Rig::new(RULES[rule].0.parse().unwrap());
        Self { rig, is_racing, rules: Mutex::new(vec![rule]), ended: Mutex::default() }
    }

    /// Returns the callers that are still pending.
    pub(super) fn play(&self, script: &[Step]) -> Vec<Caller> {
        let (rig, mut pending) = (&self.rig, Vec::new());
        for &step in script {
            match step {
                Step::Call(job, patience) => {
                    pending.extend(self.start(job, || rig.waiting(ms(patience)).start(job)));
                }
                Step::Reserve => pending.extend(self.start(job(0), || self.reserve())),
                Step::Advance(millis) => rig.clock.advance(ms(millis)),
                Step::PollWoken => self.poll(&mut pending, |_, task| task.is_woken()),
                Step::Poll(chosen) => {
                    let chosen = chosen.checked_rem(pending.len());
                    self.poll(&mut pending, |index, _| Some(index) == chosen);
                }
                Step::Drop(chosen) => {
                    drop(chosen.checked_rem(pending.len()).map(|index| pending.remove(index)));
                }
                Step::SetRule(rule) => {
                    let mut rules = self.rules.lock().unwrap();
                    rules.push(rule);
                    rig.limiter.set_rule(RULES[rule].0.parse().unwrap());
                }
            }
        }
        pending
    }

    fn reserve(&self) -> Task {
        let (mut service, mut has_paused) = (self.rig.backpressure(), false);
        let pause = std::future::poll_fn(move |cx| {
            cx.waker().wake_by_ref();
            if std::mem::replace(&mut has_paused, true) { Poll::Ready(()) } else { Poll::Pending }
        });
        Task::new(async move {
            service.ready().await?;
            pause.await;
            service.call(job(0)).await
        })
    }

    fn rule_in_force(&self) -> usize {
        self.rules.lock().unwrap().len() - 1
    }

    fn used(&self, job: Job) -> Vec<u64> {
        self.rig.limiter.quotas(job.call()).iter().map(|quota| quota.used).collect()
    }

    fn start(&self, job: Job, start: impl FnOnce() -> Task) -> Option<Caller> {
        let (first_rule, before, used) =
            (self.rule_in_force(), self.rig.clock.now(), self.used(job));
        let caller = Caller { job, task: start(), first_rule };
        if matches!(caller.task.verdict, Some(Err(_))) && !self.is_racing {
            assert_eq!(self.used(job), used, "promise 4");
        }
        self.note(&caller, before);
        caller.task.is_pending().then_some(caller)
    }

    fn poll(&self, pending: &mut Vec<Caller>, is_chosen: impl Fn(usize, &Task) -> bool) {
        for (index, caller) in pending.iter_mut().enumerate() {
            if is_chosen(index, &caller.task) {
                let before = self.rig.clock.now();
                caller.task.poll();
                self.note(caller, before);
            }
        }
        pending.retain(|caller| caller.task.is_pending());
    }

    fn note(&self, caller: &Caller, before: Duration) {
        let Some(verdict) = caller.task.verdict else { return };
        let (between, rules) =
            ((before, self.rig.clock.now()), (caller.first_rule, self.rule_in_force()));
        let ended = Ended { job: caller.job, was_admitted: verdict.is_ok(), between, rules };
        self.ended.lock().unwrap().push(ended);
    }

    /// Runs the last callers on their wake-ups alone, and checks the whole history.
    pub(super) fn finish(&self, mut pending: Vec<Caller>) {
        let mut idle_windows = 0;
        while !pending.is_empty() {
            let is_woken = pending.iter().any(|caller| caller.task.is_woken());
            idle_windows = if is_woken { 0 } else { idle_windows + 1 };
            assert!(idle_windows < 10, "{} waiters were lost", pending.len());
            if !is_woken {
                self.rig.clock.advance(ms(WINDOW_MS));
            }
            self.poll(&mut pending, |_, task| task.is_woken());
        }
        self.assert_never_over();
        self.assert_counted_once();
        self.assert_nothing_is_held();
    }

    /// Promise 1. A hold outlives its rule, so a span may have the loosest rule that its calls met.
    fn assert_never_over(&self) {
        let (ended, rules) = (self.ended.lock().unwrap(), self.rules.lock().unwrap());
        let admitted = || ended.iter().filter(|call| call.was_admitted);
        for first in admitted() {
            let (from, to) = (first.between.0, first.between.0 + ms(WINDOW_MS));
            let span =
                Vec::from_iter(admitted().filter(|c| c.between.0 >= from && c.between.1 < to));
            let oldest = span.iter().map(|call| call.rules.0).min().unwrap_or(0);
            let newest = span.iter().map(|call| call.rules.1).max().unwrap_or(0);
            let met = || rules[oldest..=newest].iter().map(|&rule| RULES[rule]);

            let all: u64 = span.iter().map(|call| call.job.cost).sum();
            assert!(met().any(|(_, limit, _)| all <= limit), "{all} from {from:?}");
            let of_key = span.iter().filter(|call| call.job.key == first.job.key);
            let of_key: u64 = of_key.map(|call| call.job.cost).sum();
            assert!(met().any(|(_, _, limit)| of_key <= limit), "{of_key} of a key from {from:?}");
        }
    }

    /// Promise 5.
    fn assert_counted_once(&self) {
        let (ended, total) = (self.ended.lock().unwrap(), self.rig.stats.total());
        let admitted = ended.iter().filter(|call| call.was_admitted).count();
        assert_eq!(self.rig.arrivals().len(), admitted);
        assert_eq!((total.pass, total.block), (admitted as u64, (ended.len() - admitted) as u64));
        assert_eq!(self.rig.stats.waiting(), 0);
        assert_at_rest(&self.rig.stats);
    }

    /// Under limits of one, any hold or slot that leaked would refuse a call.
    fn assert_nothing_is_held(&self) {
        let tight = "1/100ms and 1 in flight and 1/100ms per key and 1 in flight per key";
        self.rig.limiter.set_rule(tight.parse().unwrap());
        for key in KEYS {
            self.rig.clock.advance(secs(1));
            drop(self.rig.limiter.try_acquire_with(Job { key, ..job(0) }.call()).expect("a leak"));
        }
    }
}
