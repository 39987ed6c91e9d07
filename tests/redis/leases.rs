//! A hot key that is far from its limit.

use std::iter::repeat_n;
use std::pin::pin;
use std::task::Poll;
use std::time::Instant;

use futures_util::future::join_all;
use tokio::time::sleep;
use tower_sliding_window::{QuotaHeaders, SharedLimiter, SlidingWindowLayer};

use crate::support::peak::{now, sure_peak};
use crate::support::server::{PATIENCE, Server};
use crate::support::*;

#[tokio::test]
async fn most_calls_need_no_round_trip_and_what_is_left_comes_back() {
    let server = Server::start();
    let limiter = replica(&server, "1000000000/h per key").await;
    let (start, mut total) = (Instant::now(), 0);
    // A lease lasts 10 ms, and a stalled machine can miss any one.
    loop {
        total += passes_at_once(&limiter, repeat_n(key("ann"), 50)).await;
        let before = server.script_calls();
        total += passes(&limiter, key("ann"), 100).await;
        if server.script_calls() - before < 50 {
            break;
        }
        assert!(start.elapsed() < PATIENCE, "every call made a round trip");
    }
    wait_until!(used(&limiter, key("ann")).await == [total as u64]);
    assert_eq!(counts(&limiter), (total as u64, 0, 0));
    assert_eq!(used(&limiter, key("bob")).await, [0]);
}

#[tokio::test]
async fn replicas_that_lease_get_exactly_the_limit_between_them() {
    let server = Server::start();
    let (one, other) = (replica(&server, "20000/h").await, replica(&server, "20000/h").await);
    let mut total = 0;
    wait_until!({
        for _ in 0..20 {
            for limiter in [&one, &other] {
                total += passes_at_once(limiter, repeat_n(ANYONE, 100)).await;
            }
        }
        total >= 20_000
    });
    assert_eq!((total, used(&one, ANYONE).await), (20_000, vec![20_000]));
}

#[tokio::test]
async fn quota_headers_stay_exact() {
    let server = Server::start();
    let layer = SlidingWindowLayer::from(replica(&server, "1000000/h").await);
    let app = App::new(layer.quota_headers(QuotaHeaders::XRateLimitResetIn));
    join_all((0..100).map(|_| app.status("/"))).await;
    for left in (999_800..999_900).rev() {
        assert_eq!(
            app.call(request("/")).await.headers()["x-ratelimit-remaining"],
            left.to_string()
        );
    }
}

#[tokio::test]
async fn a_refusal_that_a_lease_caused_is_soon_forgotten() {
    let (server, rule) = (Server::start(), "1000000/h per key");
    let (one, other) = (replica(&server, rule).await, replica(&server, rule).await);
    let (mut client, rest) = (0_u32, 1_000_000 - 50);
    wait_until!({
        client += 1;
        assert_eq!(passes_at_once(&one, repeat_n(key(&client.to_string()), 50)).await, 50);
        !is_admitted(&other, key(&client.to_string()).cost(rest)).await
    });
    let client = client.to_string();
    wait_until!(used(&one, key(&client)).await == [50]);
    sleep(ms(101)).await;
    assert!(is_admitted(&other, key(&client).cost(rest)).await);
}

struct Pass {
    readings: (u64, u64),
    was_leased: bool,
}

/// Calls until `end`, and returns the passes and whether there was a refusal.
async fn call_until(limiter: &SharedLimiter, end: u64) -> (Vec<Pass>, bool) {
    let (mut passes, mut was_refused) = (Vec::new(), false);
    while let Some(before) = Some(now()).filter(|&time| time < end) {
        let mut call = pin!(is_admitted(limiter, ANYONE));
        let (is_admitted, was_leased) = match futures_util::poll!(&mut call) {
            Poll::Ready(is_admitted) => (is_admitted, true),
            Poll::Pending => (call.await, false),
        };
        if is_admitted {
            passes.push(Pass { readings: (before, now()), was_leased });
        } else {
            was_refused = true;
            sleep(ms(1)).await;
        }
    }
    (passes, was_refused)
}

#[tokio::test]
async fn replicas_that_lease_on_a_short_window_are_never_over() {
    const WINDOW: u64 = 500_000;
    let server = Server::start();
    let replicas = join_all((0..4).map(|_| replica(&server, "5000/500ms"))).await;
    let (mut passes, mut full_rounds) = (Vec::new(), 0);
    // Leases are given only under half the limit, so each round starts from an empty window.
    wait_until!({
        sleep(ms(WINDOW / 1_000)).await;
        let end = now() + WINDOW * 3 / 2;
        let callers = replicas.iter().cycle().take(128).map(|limiter| call_until(limiter, end));
        let (of_each, refusals): (Vec<_>, Vec<_>) = join_all(callers).await.into_iter().unzip();
        let has_leased = of_each.iter().flatten().any(|pass| pass.was_leased);
        full_rounds += usize::from(has_leased && refusals.contains(&true));
        passes.extend(of_each.iter().flatten().map(|pass| pass.readings));
        full_rounds == 3
    });
    let peak = sure_peak(&passes, WINDOW).unwrap();
    println!("peak {peak} of 5000, in {} passes", passes.len());
    assert!(peak <= 5_000);
    assert!(replicas.iter().all(|limiter| counts(limiter).2 == 0));
}
