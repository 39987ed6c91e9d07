//! One server takes every set-up in turn, a few milliseconds each, under a load that never pauses.
//! A limiter costs less than the machine's speed drifts in a second, so longer turns show nothing.

use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::thread::sleep;
use std::time::{Duration, Instant};

use cpu_time::ProcessTime;
use http::{Request, Response};
use tower::util::BoxCloneSyncService;
use tower::{Service, ServiceExt, service_fn};

use super::CALLERS;
use super::setups::Setup;
use crate::measure::median;

const ROUNDS: usize = 121;
const TURN: Duration = Duration::from_millis(4);

type Switched<B> = BoxCloneSyncService<Request<B>, Response<B>, Infallible>;

pub struct Switch {
    /// Each set-up's name, and whether it should refuse. The first has no limiter.
    rows: Vec<(&'static str, bool)>,
    current: AtomicUsize,
    requests: AtomicU64,
    wrong_verdicts: AtomicU64,
}

impl Switch {
    /// Also returns a service that sends each request to the set-up whose turn it is. `apply` puts
    /// a set-up's layer around the server's own service.
    pub fn between<Inner, S, B: Send + 'static>(
        setups: Vec<Setup<Inner, B>>,
        apply: impl Fn(Setup<Inner, B>) -> S,
    ) -> (Arc<Self>, Switched<B>)
    where
        S: Service<Request<B>, Response = Response<B>, Error = Infallible, Future: Send>,
        S: Clone + Send + Sync + 'static,
    {
        let rows = setups.iter().map(|setup| (setup.name, setup.refuses)).collect();
        let services: Arc<[S]> = setups.into_iter().map(apply).collect();
        let this = Arc::new(Self {
            rows,
            current: 0.into(),
            requests: 0.into(),
            wrong_verdicts: 0.into(),
        });
        let switch = Arc::clone(&this);
        let service = BoxCloneSyncService::new(service_fn(move |request| {
            let (switch, current) = (Arc::clone(&switch), switch.current.load(Relaxed));
            let response = services[current].clone().oneshot(request);
            async move {
                let response = response.await?;
                let is_refusal = !response.status().is_success()
                    || response.headers().contains_key("grpc-status");
                if is_refusal != switch.rows[current].1 {
                    switch.wrong_verdicts.fetch_add(1, Relaxed);
                }
                switch.requests.fetch_add(1, Relaxed);
                Ok(response)
            }
        }));
        (this, service)
    }

    /// The process's CPU microseconds for a request: whole for the first set-up, and for the others
    /// what they add to it in the same round. Each is the median of the rounds.
    pub fn measure(&self) -> Vec<(&'static str, f64)> {
        let round = |_| {
            // In a new order each time, so that no row always follows the same one.
            let mut order: Vec<_> = (0..self.rows.len()).collect();
            fastrand::shuffle(&mut order);
            let mut costs = vec![0.0; order.len()];
            order.into_iter().for_each(|row| costs[row] = self.turn(row));
            costs
        };
        let rounds: Vec<Vec<f64>> = (0..ROUNDS).map(round).collect();
        // A limit of one lets one call through.
        let refusers = self.rows.iter().filter(|(_, refuses)| *refuses).count();
        assert!(
            self.wrong_verdicts.load(Relaxed) <= refusers as u64,
            "a row times the wrong thing"
        );

        let cost = |row: usize| {
            let added = |round: &Vec<f64>| round[row] - if row > 0 { round[0] } else { 0.0 };
            median(rounds.iter().map(added).collect()).expect("there are rounds")
        };
        self.rows.iter().enumerate().map(|(row, (name, _))| (*name, cost(row))).collect()
    }

    fn turn(&self, row: usize) -> f64 {
        self.current.store(row, Relaxed);
        // The calls of the turn before end first.
        self.watch(Duration::from_millis(1));
        let start = ProcessTime::now();
        let requests = self.watch(TURN);
        start.elapsed().as_secs_f64() * 1e6 / requests as f64
    }

    /// Sleeps in such steps until each caller has had about two answers, and counts the answers.
    fn watch(&self, step: Duration) -> u64 {
        let (start, before) = (Instant::now(), self.requests.load(Relaxed));
        loop {
            sleep(step);
            let requests = self.requests.load(Relaxed) - before;
            if requests >= 2 * CALLERS as u64 {
                return requests;
            }
            assert!(start.elapsed() < Duration::from_secs(10), "the load has stopped");
        }
    }
}
