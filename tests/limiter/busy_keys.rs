//! Promises 1 to 3 for many keys that each use most of their buckets.

use std::collections::VecDeque;
use std::time::Duration;

use proptest::prelude::*;
use proptest::sample::select;
use tower_sliding_window::{Limiter, ManualClock, Outcome, Permit, Rule, Window};

use crate::support::{admitted, by, check, manual, ns, refusal, rule, secs, used};

/// Times are in nanoseconds.
#[derive(Clone, Debug)]
struct Traffic {
    length: u64,
    bucket_count: u32,
    /// In calls of the mean cost.
    quota: u64,
    /// Costs are from 0 to twice this, so that stored costs need each width.
    mean_cost: u64,
    load_percent: u64,
    seed: u64,
}

fn generate_traffic() -> impl Strategy<Value = Traffic> {
    let length = select(vec![1_000_000_000, 3_600_000_000_000, 999_999_937]);
    let bucket_count = select(vec![10, 60, 100, 100, 103, 104, 1_000]);
    let mean_cost = select(vec![1, 1, 100, 40_000, 1 << 40]);
    (length, bucket_count, 10..150u64, mean_cost, 70..200u64, any::<u64>()).prop_map(
        |(length, bucket_count, quota, mean_cost, load_percent, seed)| Traffic {
            length,
            bucket_count,
            quota,
            mean_cost,
            load_percent,
            seed,
        },
    )
}

/// An admitted call that has not been refunded.
struct LoggedCall {
    time: u64,
    cost: u64,
    permit: Permit,
}

/// The cost of the calls that are younger than `span`.
fn sum_costs(log: &VecDeque<LoggedCall>, now: u64, span: u64) -> u64 {
    log.iter().filter(|call| now < call.time + span).map(|call| call.cost).sum()
}

/// Compares each decision over four windows with a plain log for each key.
fn compare_with_log(traffic: Traffic) {
    const KEY_COUNT: u64 = 12;
    let Traffic { length, bucket_count, mean_cost, .. } = traffic;
    let (quota, slack) = (traffic.quota * mean_cost, length / u64::from(bucket_count) - 1);
    let window = Window::from(ns(length)).with_buckets(bucket_count);
    let (limiter, clock) = manual(Rule::new(quota, window).per_key().refund_on(Outcome::Success));
    let calls_per_window = KEY_COUNT * traffic.quota * traffic.load_percent / 100;
    let mut random = fastrand::Rng::with_seed(traffic.seed);
    let mut logs: Vec<VecDeque<LoggedCall>> = (0..KEY_COUNT).map(|_| VecDeque::new()).collect();

    for _ in 0..4 * calls_per_window {
        clock.advance(ns(random.u64(..=2 * length / calls_per_window)));
        let (key, cost) = (random.usize(..logs.len()), random.u64(..=2 * mean_cost));
        let (log, call) = (&mut logs[key], by(key).cost(cost));
        let mut now = clock.now().as_nanos() as u64;
        log.retain(|old| now < old.time + length + slack);
        if !log.is_empty() && random.u8(..10) == 0 {
            log.remove(random.usize(..log.len())).unwrap().permit.finish(Outcome::Success);
        }

        let mut decision = limiter.try_acquire_with(call);
        if let Err(rejected) = decision {
            assert!(sum_costs(log, now, length + slack) + cost > quota, "promise 2 at {now}");
            if random.u8(..50) > 0 {
                continue;
            }
            clock.advance(rejected.retry_after().unwrap() - ns(1));
            assert_eq!(refusal(&limiter, call).retry_after(), Some(ns(1)));
            clock.advance(ns(1));
            (now, decision) = (clock.now().as_nanos() as u64, limiter.try_acquire_with(call));
        }
        assert!(sum_costs(log, now, length) + cost <= quota, "promise 1 at {now}");
        log.push_back(LoggedCall { time: now, cost, permit: decision.expect("promise 3") });
    }
}

#[test]
fn busy_keys_are_neither_over_nor_under_through_several_windows() {
    check(60, generate_traffic(), compare_with_log);
}

/// Each key calls once every `gap`, evenly staggered. Returns how many calls were rejected.
fn run_steady_clients(rule_text: &str, key_count: u32, gap: Duration, round_count: u32) -> u64 {
    let (limiter, clock) = manual(rule(rule_text));
    for _ in 0..round_count {
        for key in 0..key_count {
            admitted(&limiter, by(key), 1);
            clock.advance(gap / key_count);
        }
    }
    limiter.stats().total().block
}

#[test]
fn sixty_thousand_steady_clients_under_their_limit_are_never_rejected() {
    assert_eq!(run_steady_clients("100/h per key", 60_000, secs(40), 120), 0);
}

#[test]
fn steady_clients_up_to_max_keys_are_rejected_only_over_their_limit() {
    assert_eq!(run_steady_clients("60/min per key; 1,000 keys", 1_000, ns(1_200_000_000), 150), 0);
    // 61 calls span 54 s, so the last of them is over the limit.
    assert_eq!(run_steady_clients("60/min per key; 1,000 keys", 1_000, ns(900_000_000), 61), 1_000);
}

/// One call a second, from 0.5 s on, so that each is alone in its bucket.
fn call_each_second(limiter: &Limiter, clock: &ManualClock, call_count: u64) {
    for second in 0..call_count {
        clock.set(secs(second) + ns(500_000_000));
        assert_eq!(admitted(limiter, by("ann"), 1), 1);
    }
}

#[test]
fn eight_buckets_expire_exactly_on_time_and_more_at_their_ends() {
    for (quota, expiry) in [(8, ns(100_500_000_000)), (9, ns(100_999_999_999))] {
        let (limiter, clock) = manual(Rule::new(quota, secs(100)).per_key());
        call_each_second(&limiter, &clock, quota);
        assert_eq!(refusal(&limiter, by("ann")).retry_after(), Some(expiry - clock.now()));
    }
}

#[test]
fn a_busy_keys_usage_carries_over_to_a_window_of_any_shape() {
    for text in ["90/200s", "90/50s", "90/100s (1,000 buckets)", "90/100s (dubbo, 50 buckets)"] {
        let (limiter, clock) = manual(Rule::new(100, secs(100)).per_key());
        call_each_second(&limiter, &clock, 40);
        limiter.set_rule(rule(text).per_key());
        for _ in 0..3 {
            clock.advance(secs(3));
            assert_eq!(admitted(&limiter, by("ann"), 1), 1);
        }
        assert_eq!(used(&limiter, by("ann")), [43], "{text}");

        // The calls from 0.5 s to 19.5 s have expired, and the one at 20.5 s has not.
        let length = limiter.quotas(by("ann"))[0].limit.window().length();
        clock.set(length + secs(20));
        assert_eq!(used(&limiter, by("ann")), [23], "{text}");
    }
}
