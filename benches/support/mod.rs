//! Times a job on 1, 2 and 64 threads, and prints tables of the results.

use std::cell::Cell;
use std::convert::Infallible;
use std::fmt;
use std::future::{Ready, ready};
use std::hint::black_box;
use std::ops::{Div, Sub};
use std::sync::{Barrier, OnceLock};
use std::task::{Context, Waker};
use std::thread;
use std::time::{Duration, Instant};

use futures_util::FutureExt;
use http::{Request, Response};
use tower::util::ServiceFn;
use tower::{Layer, Service, service_fn};

pub(crate) const THREADS: &[usize] = &[1, 2, 64];
const ROUNDS: usize = 9;
const TURN: Duration = Duration::from_millis(30);

/// Stands for `N` in a rule's text: a limit that is out of reach.
pub(crate) const PLENTY: &str = "1000000000000";

/// For each number of threads, the nanoseconds that pass for a call, times the cores in use.
pub(crate) struct Times(Vec<f64>);

impl Sub for Times {
    type Output = Self;

    fn sub(self, less: Self) -> Self {
        Self(self.0.iter().zip(less.0).map(|(time, less)| time - less).collect())
    }
}

impl Div<f64> for Times {
    type Output = Self;

    fn div(self, unit: f64) -> Self {
        Self(self.0.iter().map(|time| time / unit).collect())
    }
}

impl fmt::Display for Times {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let digits = f.precision().unwrap_or(0);
        let times: Vec<_> = self.0.iter().map(|time| format!("{time:.digits$}")).collect();
        f.write_str(&times.join(" / "))
    }
}

/// The lower quartile of several turns, since other work on the machine only ever adds time.
/// `make` gives each thread its call, which is handed a random number.
pub(crate) fn time<C: FnMut(u64) + Send>(threads: &[usize], make: impl Fn() -> C) -> Times {
    let mut turns = vec![Vec::new(); threads.len()];
    for _ in 0..ROUNDS {
        threads.iter().zip(&mut turns).for_each(|(&count, turns)| turns.push(turn(count, &make)));
    }
    let quartile = |mut turns: Vec<f64>| {
        turns.sort_by(f64::total_cmp);
        turns[ROUNDS / 4]
    };
    Times(turns.into_iter().map(quartile).collect())
}

fn turn<C: FnMut(u64) + Send>(threads: usize, make: impl Fn() -> C) -> f64 {
    let (barrier, first_start) = (&Barrier::new(threads), &OnceLock::new());
    let run = move |mut call: C| {
        let (mut random, mut calls) = (fastrand::Rng::new(), 0_u64);
        barrier.wait();
        // Each has a turn of its own, or most of 64 threads would not get a core before it ended.
        let (first_start, start) = (first_start.get_or_init(Instant::now), Instant::now());
        while calls == 0 || start.elapsed() < TURN {
            // Slow calls look at the time after each one, and quick ones seldom.
            let batch = (calls / 16).clamp(1, 256);
            (0..batch).for_each(|_| call(random.u64(..)));
            calls += batch;
        }
        (calls, first_start.elapsed())
    };
    let (calls, took) = thread::scope(|scope| {
        let jobs = (0..threads).map(|_| make());
        let running: Vec<_> = jobs.map(|call| scope.spawn(move || run(call))).collect();
        let done = running.into_iter().map(|thread| thread.join().unwrap());
        done.fold((0, TURN), |all, (calls, took)| (all.0 + calls, all.1.max(took)))
    });
    let cores = threads.min(thread::available_parallelism().unwrap().get());
    (took.as_nanos() * cores as u128) as f64 / calls as f64
}

pub(crate) type Hello = ServiceFn<fn(Request<u64>) -> Ready<Result<Response<String>, Infallible>>>;

/// Makes a call through the layer. A request's body is the number that picks its key or route.
pub(crate) fn caller<L, S, B, R: Fn(u64) -> Request<u64> + Send>(
    layer: &L,
    request: R,
) -> impl FnMut(u64) + Send + use<L, S, B, R>
where
    L: Layer<Hello, Service = S>,
    S: Service<Request<u64>, Response = Response<B>, Error: fmt::Debug> + Send,
{
    let mut service = layer.layer(service_fn(|_| ready(Ok(Response::new(String::new())))));
    move |number| {
        assert!(service.poll_ready(&mut Context::from_waker(Waker::noop())).is_ready());
        black_box(service.call(request(number)).now_or_never().unwrap().unwrap());
    }
}

/// What the layer adds to a call.
pub(crate) fn time_layer<L, S, B>(layer: &L, request: impl Fn(u64) -> Request<u64> + Sync) -> Times
where
    L: Layer<Hello, Service = S>,
    S: Service<Request<u64>, Response = Response<B>, Error: fmt::Debug> + Send,
{
    let none = tower::layer::util::Identity::new();
    time(THREADS, || caller(layer, &request)) - time(THREADS, || caller(&none, &request))
}

/// Prints its heading with its first row.
pub(crate) struct Table<const N: usize>(Cell<Option<String>>);

impl<const N: usize> Table<N> {
    pub(crate) fn new(title: &str, columns: [&str; N]) -> Self {
        Self(
            Some(format!("\n| {title} | {} |\n|---|{}\n", columns.join(" | "), "--:|".repeat(N)))
                .into(),
        )
    }

    /// Measures and prints a row, unless the program has an argument that its name does not contain.
    pub(crate) fn row(&self, name: &str, measure: impl FnOnce() -> [String; N]) {
        let filter = std::env::args().skip(1).find(|argument| argument != "--bench");
        if filter.is_none_or(|filter| name.contains(&filter)) {
            println!("{}| {name} | {} |", self.0.take().unwrap_or_default(), measure().join(" | "));
        }
    }
}
