//! Waiting on tokio's timers, in one runtime and across several.

use std::convert::Infallible;
use std::sync::mpsc;
use std::thread;

use futures_util::FutureExt;
use futures_util::future::{join, join_all};
use tokio::runtime::{Builder, Runtime};
use tokio::time::{Instant, timeout};
use tower::{BoxError, Layer, ServiceExt, service_fn};
use tower_sliding_window::{Clock, Limiter, Rule, SlidingWindowLayer};

use crate::support::{assert_at_rest, counts, ms, passes, secs};

/// Only a failing test gets near this.
const HANG: std::time::Duration = secs(10);

#[tokio::test(start_paused = true)]
async fn spawned_calls_go_on_time_and_one_that_times_out_gives_up_its_place() {
    let (limiter, start) =
        (Limiter::with_clock(Rule::per_second(1), Clock::tokio()), Instant::now());
    let now = service_fn(move |()| async move { Ok::<_, BoxError>(start.elapsed().as_millis()) });
    let service = SlidingWindowLayer::from(limiter).wait_up_to(secs(5)).layer(now);

    let spawn = |patience| tokio::spawn(timeout(ms(patience), service.clone().oneshot(())));
    let ended = join_all([9000, 500, 9000, 9000].map(spawn)).await;
    let times = ended.into_iter().map(|task| task.unwrap().ok().map(Result::unwrap));
    assert_eq!(Vec::from_iter(times), [Some(0), None, Some(1000), Some(2000)]);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 4)]
async fn on_the_system_clock_every_call_of_many_tasks_is_served() {
    let layer = SlidingWindowLayer::new(Rule::new(20, ms(5))).backpressure();
    let service = layer.layer(service_fn(|()| async { Ok::<_, Infallible>(()) }));
    let caller = |_| {
        let service = service.clone();
        tokio::spawn(async move {
            for _ in 0..10 {
                service.clone().oneshot(()).await.unwrap();
            }
        })
    };
    timeout(HANG, join_all((0..50).map(caller))).await.unwrap();
    assert_eq!(counts(&layer.stats().total()), [500, 0, 500, 0, 0]);
    assert_at_rest(&layer.stats());
}

fn runtime(mut builder: Builder) -> Runtime {
    builder.enable_time().build().unwrap()
}

/// Joins the queue from inside `runtime`, and says on the channel when it has gone.
fn wait_on(runtime: Runtime, limiter: &Limiter) -> mpsc::Receiver<()> {
    let (limiter, (report, reports)) = (limiter.clone(), mpsc::channel());
    thread::spawn(move || {
        // `join` polls in order, so the first report comes once the call is in line.
        let (permit, ()) =
            runtime.block_on(join(limiter.acquire(), async { report.send(()).unwrap() }));
        drop(permit.unwrap());
        report.send(()).unwrap();
    });
    reports.recv().unwrap();
    reports
}

#[test]
fn a_waiter_does_not_depend_on_a_runtime_that_nobody_drives_any_more() {
    let limiter = Limiter::new(Rule::new(1, ms(50)));
    passes(&limiter, 1);
    let blocking_client = runtime(Builder::new_current_thread());
    let other = blocking_client.block_on(async {
        let behind = async { wait_on(runtime(Builder::new_current_thread()), &limiter) };
        join(limiter.acquire(), behind).await.1
    });
    other.recv_timeout(HANG).unwrap();
}

#[test]
fn a_waiter_outlives_the_runtime_of_the_one_before_it() {
    let limiter = Limiter::new(Rule::new(1, ms(100)));
    passes(&limiter, 1);
    let doomed = runtime(Builder::new_multi_thread());
    let mut first = Box::pin(limiter.acquire());
    doomed.block_on(async { first.as_mut().now_or_never() });
    let other = wait_on(runtime(Builder::new_multi_thread()), &limiter);

    // The alarm is left with the doomed runtime, and was set for a waiter that is gone.
    drop(first);
    drop(doomed);
    other.recv_timeout(HANG).unwrap();
}

#[test]
#[should_panic = "needs a tokio runtime"]
fn waiting_with_no_runtime_says_what_it_needs() {
    let limiter = Limiter::new(Rule::per_hour(1));
    passes(&limiter, 1);
    limiter.acquire().now_or_never();
}
