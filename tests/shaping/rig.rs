//! A limiter on a manual clock, a service that notes what reaches it, and tasks polled by hand.

use std::future::{Ready, ready};
use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, Wake, Waker};
use std::time::Duration;

use futures_util::future::BoxFuture;
use tower::{BoxError, Layer, Service, ServiceExt};
use tower_sliding_window::{
    Backpressure, Call, Hooks, Limiter, ManualClock, PlainRequest, Rejected, Rule, SlidingWindow,
    SlidingWindowLayer, Stats, WaitingLayer, WaitingLimiter, protocol::Auto,
};

#[derive(Clone, Copy, Debug)]
pub(crate) struct Job {
    pub(crate) id: u64,
    pub(crate) key: Option<u8>,
    pub(crate) cost: u64,
    pub(crate) priority: bool,
    pub(crate) fails: bool,
}

impl PlainRequest for Job {}

pub(crate) fn job(id: u64) -> Job {
    Job { id, key: None, cost: 1, priority: false, fails: false }
}

impl Job {
    pub(crate) fn key(self, key: u8) -> Self {
        Self { key: Some(key), ..self }
    }

    pub(crate) fn cost(self, cost: u64) -> Self {
        Self { cost, ..self }
    }

    pub(crate) fn priority(self) -> Self {
        Self { priority: true, ..self }
    }

    pub(crate) fn call(self) -> Call {
        let call = Call::new().cost(self.cost);
        self.key.map_or(call, |key| call.key(key))
    }
}

/// The inner service. It answers at once.
#[derive(Clone, Default)]
pub(crate) struct Backend {
    clock: ManualClock,
    arrivals: Arc<Mutex<Vec<(u64, u64)>>>,
}

impl Service<Job> for Backend {
    type Response = ();
    type Error = BoxError;
    type Future = Ready<Result<(), BoxError>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), BoxError>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, job: Job) -> Self::Future {
        self.arrivals.lock().unwrap().push((job.id, self.clock.now().as_millis() as u64));
        ready(if job.fails { Err("as asked".into()) } else { Ok(()) })
    }
}

pub(crate) struct Rig {
    pub(crate) limiter: Limiter,
    pub(crate) clock: ManualClock,
    pub(crate) stats: Stats,
    pub(crate) backend: Backend,
}

impl Rig {
    pub(crate) fn new(rule: Rule) -> Self {
        let backend = Backend::default();
        let limiter = Limiter::with_clock(rule, backend.clock.clone());
        Self { clock: backend.clock.clone(), stats: limiter.stats(), limiter, backend }
    }

    /// With `cost` already used at time zero, by a call that the backend did not see.
    pub(crate) fn spent(rule: Rule, cost: u64) -> Self {
        let rig = Self::new(rule);
        drop(rig.limiter.try_acquire_with(Call::new().cost(cost)).unwrap());
        rig
    }

    pub(crate) fn layer(&self) -> SlidingWindowLayer {
        self.limiter.clone().into()
    }

    /// Reads all that a job says. Only those with priority wait.
    pub(crate) fn prioritizing(&self) -> WaitingLayer<Hooks<Job>> {
        let layer = self.layer().key_by(|job: &Job| job.key).cost_by(|job: &Job| job.cost);
        layer.prioritize(|job: &Job| job.priority)
    }

    pub(crate) fn waiting(
        &self,
        max_wait: Duration,
    ) -> SlidingWindow<Backend, Hooks<Job>, Auto, WaitingLimiter> {
        self.prioritizing().wait_up_to(max_wait).layer(self.backend.clone())
    }

    pub(crate) fn backpressure(&self) -> Backpressure<Backend> {
        self.layer().backpressure().layer(self.backend.clone())
    }

    /// The id of each job that reached the backend, and the millisecond at which it did.
    pub(crate) fn arrivals(&self) -> Vec<(u64, u64)> {
        self.backend.arrivals.lock().unwrap().clone()
    }

    /// What the first limit counts as used, with holds and waiters.
    pub(crate) fn used(&self) -> u64 {
        self.limiter.quotas(Call::new())[0].used
    }

    /// Steps to this millisecond. Only tasks that were woken run, so a lost wake-up shows.
    pub(crate) fn run_until(&self, millis: u64, tasks: &mut [Task]) {
        run_woken(tasks);
        while self.clock.now() < Duration::from_millis(millis) {
            self.clock.advance(Duration::from_millis(1));
            run_woken(tasks);
        }
    }
}

pub(crate) fn run_woken(tasks: &mut [Task]) {
    while tasks.iter().any(Task::is_woken) {
        tasks.iter_mut().filter(|task| task.is_woken()).for_each(Task::poll);
    }
}

#[derive(Default)]
pub(crate) struct Wakes(AtomicUsize);

impl Wakes {
    pub(crate) fn count(&self) -> usize {
        self.0.load(SeqCst)
    }
}

impl Wake for Wakes {
    fn wake(self: Arc<Self>) {
        self.0.fetch_add(1, SeqCst);
    }
}

/// One call, with a waker of its own. It is polled once when it is made.
pub(crate) struct Task {
    future: BoxFuture<'static, Result<(), BoxError>>,
    pub(crate) wakes: Arc<Wakes>,
    wakes_seen: usize,
    /// `Ok` if it was admitted, whatever the backend then said.
    pub(crate) verdict: Option<Result<(), Rejected>>,
}

impl Task {
    pub(crate) fn new(future: impl Future<Output = Result<(), BoxError>> + Send + 'static) -> Self {
        let mut task =
            Self { future: Box::pin(future), wakes: Arc::default(), wakes_seen: 0, verdict: None };
        task.poll();
        task
    }

    pub(crate) fn poll(&mut self) {
        self.wakes_seen = self.wakes.count();
        let waker = Waker::from(Arc::clone(&self.wakes));
        if let Poll::Ready(result) = self.future.as_mut().poll(&mut Context::from_waker(&waker)) {
            let rejected = result.err().and_then(|error| error.downcast_ref().copied());
            self.verdict = Some(rejected.map_or(Ok(()), Err));
        }
    }

    pub(crate) fn is_pending(&self) -> bool {
        self.verdict.is_none()
    }

    pub(crate) fn is_woken(&self) -> bool {
        self.is_pending() && self.wakes.count() > self.wakes_seen
    }

    #[track_caller]
    pub(crate) fn refusal(&self) -> Rejected {
        self.verdict.expect("it is still waiting").expect_err("it was admitted")
    }
}

pub(crate) trait Stack:
    Service<Job, Response = (), Error = BoxError, Future: Send> + Clone + Send + 'static
{
    /// Sends a job through a clone.
    fn start(&self, job: Job) -> Task {
        Task::new(self.clone().oneshot(job))
    }

    fn start_all(&self, ids: Range<u64>) -> Vec<Task> {
        ids.map(|id| self.start(job(id))).collect()
    }
}

impl<S> Stack for S where
    S: Service<Job, Response = (), Error = BoxError, Future: Send> + Clone + Send + 'static
{
}
