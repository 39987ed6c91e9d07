//! The memory of a limiter with no keys.

use std::sync::{Barrier, Mutex};
use std::thread;
use std::time::Duration;

use allocation_counter::measure;
use http::Request;
use http_body_util::BodyExt;
use tower::{Layer, Service, service_fn};
use tower_sliding_window::{Call, Limiter, ManualClock, Outcome, Rule, SlidingWindowLayer, Window};

use crate::support::{KIB, echo, fill_statistics, hello, manual, now, serve};

fn on_threads<T: Send>(threads: usize, work: impl Fn() -> T + Sync) -> Vec<T> {
    thread::scope(|scope| {
        let threads: Vec<_> = (0..threads).map(|_| scope.spawn(&work)).collect();
        threads.into_iter().map(|thread| thread.join().unwrap()).collect()
    })
}

fn on_new_thread<T: Send>(work: impl FnOnce() -> T + Send) -> T {
    thread::scope(|scope| scope.spawn(work).join().unwrap())
}

/// The heap that `make`'s result holds, and the result itself.
fn size_of_made<T>(make: impl Fn() -> T) -> i64 {
    // The first in a process also calibrates the system clock.
    drop(make());
    let mut kept = None;
    measure(|| kept = Some(make())).bytes_current + size_of::<T>() as i64
}

#[test]
fn a_limiter_never_used_takes_under_4_kib() {
    for buckets in [100, 10_000] {
        let window = Window::from(Duration::from_secs(1)).with_buckets(buckets);
        let bytes = size_of_made(|| Limiter::new(Rule::new(1_000_000, window)));
        println!("an unused limiter of {buckets} buckets: {bytes} bytes");
        assert!(bytes < 4 * KIB);
    }
}

#[test]
fn a_layer_never_used_takes_under_4_kib_with_its_service_and_a_reader() {
    let bytes = size_of_made(|| {
        let layer = SlidingWindowLayer::new(Rule::per_second(1_000));
        let (stats, service) = (layer.stats(), layer.layer(service_fn(hello)));
        // A dashboard that polls must not make an idle limiter grow.
        drop((
            stats.total(),
            stats.last_second(),
            stats.each_second(),
            layer.limiter().quotas(Call::new()),
        ));
        (layer, stats, service)
    });
    println!("an unused layer: {bytes} bytes");
    assert!(bytes < 4 * KIB);
}

/// Calls a wrapped service for 140 seconds, which takes every ring round more than twice: first on
/// the thread that made it, then on another.
fn assert_warm_calls_allocate_nothing<S: Send>(
    wrap: impl Fn(SlidingWindowLayer) -> S,
    call: impl Fn(&mut S) + Sync,
) {
    for rule in [Rule::per_second(1_000), Rule::per_minute(20_000), Rule::unlimited()] {
        let (limiter, clock) = manual(rule.clone());
        fill_statistics(&limiter, &clock);
        let stats = limiter.stats();
        let mut service = wrap(limiter.into());
        let mut allocations = || {
            call(&mut service);
            let later_calls = measure(|| {
                for _ in 0..20_000 {
                    clock.advance(Duration::from_millis(7));
                    call(&mut service);
                }
            });
            later_calls.count_total
        };
        assert_eq!(allocations(), 0, "{rule}");
        assert_eq!(on_new_thread(allocations), 0, "{rule}");
        assert_eq!(stats.total().success, 40_002);
    }
}

#[test]
fn an_admitted_plain_call_allocates_nothing() {
    let wrap = |layer: SlidingWindowLayer| layer.layer(service_fn(echo));
    assert_warm_calls_allocate_nothing(wrap, |kept| _ = serve(kept, 1));
    assert_warm_calls_allocate_nothing(wrap, |kept| _ = serve(&mut kept.clone(), 1));
}

#[test]
fn an_admitted_http_call_allocates_nothing() {
    let wrap = |layer: SlidingWindowLayer| layer.layer(service_fn(hello));
    assert_warm_calls_allocate_nothing(wrap, |kept| {
        let mut body = serve(kept, Request::new(())).into_body();
        while now(body.frame()).is_some() {}
    });
    assert_warm_calls_allocate_nothing(wrap, |kept| {
        let mut body = serve(&mut kept.clone(), Request::new(())).into_body();
        while now(body.frame()).is_some() {}
    });
}

#[test]
fn threads_that_first_called_apart_allocate_nothing_when_they_call_together() {
    const THREADS: usize = 8;
    let (limiter, clock) = manual(Rule::per_second(1_000));
    fill_statistics(&limiter, &clock);
    let call = || limiter.try_acquire().map(|permit| permit.finish(Outcome::Success)).is_ok();
    let (turn, all_have_called) = (Mutex::new(()), Barrier::new(THREADS));

    let allocations = on_threads(THREADS, || {
        let turn = turn.lock().unwrap();
        clock.advance(Duration::from_secs(1));
        call();
        drop(turn);
        all_have_called.wait();
        measure(|| assert!(call())).count_total
    });
    assert_eq!(allocations, [0; THREADS]);
}

/// Bursts, trickles and silences, with costs that pass and costs that are refused, and response
/// times of every size.
fn mixed_traffic(limiter: &Limiter, clock: &ManualClock, calls: u64) {
    for call in 0..calls {
        let permit = limiter.try_acquire_with(Call::new().cost(call % 7 * (call % 5)));
        let longest_pause = 1 << (call / 500 % 38);
        clock.advance(Duration::from_nanos(call.wrapping_mul(0x9e37_79b9) % longest_pause));
        if let Ok(permit) = permit {
            permit.finish(Outcome::Success);
        }
    }
}

#[test]
fn no_traffic_lifts_memory_above_its_cap() {
    for (limit, buckets) in [(10, 100), (1_000, 100), (u64::MAX, 100), (u64::MAX, 10_000)] {
        let window = Window::from(Duration::from_secs(1)).with_buckets(buckets);
        let (limiter, clock) = manual(Rule::new(limit, window));
        let first = measure(|| mixed_traffic(&limiter, &clock, 2)).bytes_current;
        let later = measure(|| mixed_traffic(&limiter, &clock, 60_000)).bytes_max;

        println!("{}: {first} bytes at the first calls, {later} more later", limiter.rule());
        assert!(first < 16 * KIB + 20 * i64::from(buckets));
        // A growing array is briefly in memory twice.
        assert!(later < 144 * KIB as u64);
    }
}

#[test]
fn each_thread_adds_a_few_kib() {
    const THREADS: i64 = 8;
    let (limiter, clock) = manual(Rule::per_second(1_000));
    fill_statistics(&limiter, &clock);

    let all_have_called = Barrier::new(THREADS as usize);
    let caller = || {
        let bytes = measure(|| mixed_traffic(&limiter.clone(), &clock, 2_000)).bytes_current;
        all_have_called.wait();
        bytes
    };
    let bytes: i64 = on_threads(THREADS as usize, caller).iter().sum();
    println!("each thread: {} bytes", bytes / THREADS);
    assert!(bytes < THREADS * 4 * KIB);
}

#[test]
fn threads_that_come_and_go_reuse_the_memory_of_those_before() {
    let (limiter, clock) = manual(Rule::per_second(1_000));
    fill_statistics(&limiter, &clock);

    let caller = || measure(|| mixed_traffic(&limiter.clone(), &clock, 3)).bytes_current;
    let bytes: i64 = (0..1_000).map(|_| on_new_thread(caller)).sum();
    println!("1,000 short-lived threads: {bytes} bytes");
    // Room for as many threads as all these tests can have alive at once.
    assert!(bytes < 100 * KIB);
}

#[test]
fn dropping_a_limiter_frees_everything_whichever_threads_used_it() {
    let use_and_drop = || {
        let mut kept = None;
        let made = measure(|| {
            let (limiter, clock) = manual(Rule::per_second(100));
            mixed_traffic(&limiter, &clock, 100);
            kept = Some(SlidingWindowLayer::from(limiter).layer(service_fn(echo)));
        });
        // The first handle goes first, and the rest are clones made on another thread.
        let elsewhere = || {
            let mut clones = None;
            let cloned = measure(|| {
                let mut service = kept.take().unwrap().clone();
                clones = Some((service.call(1), service));
            });
            (cloned.bytes_current, clones)
        };
        let (cloned, clones) = on_new_thread(elsewhere);
        let cloned_here = measure(|| drop(clones.as_ref().map(|(_, service)| service.clone())));
        let freed = measure(|| drop(clones));
        made.bytes_current + cloned + cloned_here.bytes_current + freed.bytes_current
    };
    for _ in 0..20 {
        assert_eq!(use_and_drop(), 0);
    }
}

#[test]
fn a_thread_that_outlives_a_limiter_keeps_only_its_statistics_and_only_until_its_next_call() {
    let (other, _) = manual(Rule::per_hour(9).per_key());
    let call_other = || drop(other.try_acquire_with(Call::new().key(0)));
    // The first key in a process also allocates the seed.
    call_other();
    for rule in ["5/h per key", "5/h per key and 9 in flight"] {
        let mut kept = None;
        let made = measure(|| {
            let (limiter, _) = manual(rule.parse().unwrap());
            (0..10_000).for_each(|key| drop(limiter.try_acquire_with(Call::new().key(key))));
            kept = Some(limiter);
        });
        let freed = on_new_thread(|| measure(|| drop(kept)));
        let left = made.bytes_current + freed.bytes_current;
        assert!(made.bytes_current > 500 * KIB && left < 128 * KIB, "{rule}: {left} bytes");
        assert_eq!(left + measure(call_other).bytes_current, 0, "{rule}");
    }
}

/// Runs itself again alone in a process, where no other test's thread can come or go.
#[cfg(target_os = "linux")]
#[test]
fn the_default_layer_needs_no_runtime_and_starts_no_thread() {
    const ALONE: &str = "MEMORY_TEST_ALONE";
    if std::env::var_os(ALONE).is_none() {
        let output = std::process::Command::new(std::env::current_exe().unwrap())
            .args(["--exact", "overall::the_default_layer_needs_no_runtime_and_starts_no_thread"])
            .env(ALONE, "1")
            .output()
            .unwrap();
        let report = String::from_utf8_lossy(&output.stdout);
        assert!(output.status.success() && report.contains("1 passed"), "{report}");
        return;
    }

    let threads = || std::fs::read_dir("/proc/self/task").unwrap().count();
    let before = threads();
    let layer = SlidingWindowLayer::new(Rule::per_hour(1));
    let mut service = layer.layer(service_fn(hello));
    let statuses = [(); 2].map(|()| serve(&mut service, Request::new(())).status());
    assert_eq!(statuses, [200, 429]);
    assert_eq!(layer.stats().total().success, 1);
    assert_eq!(threads(), before);
}
