//! The memory that keys take.

use std::net::{IpAddr, Ipv4Addr};
use std::ops::Range;
use std::time::Duration;

use allocation_counter::measure;
use http::Request;
use tower::{Layer, service_fn};
use tower_sliding_window::{Call, Limiter, ManualClock, Outcome, SlidingWindowLayer};

use crate::support::{KIB, fill_statistics, hello, manual, serve};

fn call(limiter: &Limiter, call: Call) -> bool {
    limiter.try_acquire_with(call).map(|permit| permit.finish(Outcome::Success)).is_ok()
}

fn one_call_each(limiter: &Limiter, addresses: Range<u32>) {
    for address in addresses {
        call(limiter, Call::new().key(IpAddr::from(Ipv4Addr::from_bits(address))));
    }
}

/// A limiter that has made what its first call makes.
fn warm(rule: &str) -> (Limiter, ManualClock) {
    let (limiter, clock) = manual(rule.parse().unwrap());
    call(&limiter, Call::new().key("first"));
    (limiter, clock)
}

/// Makes the limiter allocate every shard, which it does on first use, and charges nothing.
fn allocate_shards(limiter: &Limiter) {
    (0..10_000).for_each(|key| drop(limiter.quotas(Call::new().key(key))));
}

#[test]
fn an_address_that_called_once_takes_at_most_96_bytes() {
    // Tables double, so they are as full at an eighth of a million keys as at a million. They are
    // least full, on average, at about 76,000.
    for key_count in [76_000, 90_000, 125_000] {
        let (limiter, _clock) = warm("1,000,000/s and 60/min per key");
        let bytes =
            measure(|| one_call_each(&limiter, 0..key_count)).bytes_max / u64::from(key_count);
        println!("{key_count} addresses that called once: {bytes} bytes each");
        assert_eq!(limiter.stats().keys_held(), u64::from(key_count) + 1);
        assert!(bytes <= 96);
    }
}

/// The most heap per key while each key makes a call of `cost` every `gap`, `round_count` times.
fn measure_steady_keys(rule: &str, cost: u64, gap: Duration, round_count: u32) -> u64 {
    const KEY_COUNT: u32 = 7_000;
    let (limiter, clock) = warm(rule);
    let heap = measure(|| {
        for _ in 0..round_count {
            (0..KEY_COUNT).for_each(|key| assert!(call(&limiter, Call::new().key(key).cost(cost))));
            clock.advance(gap);
        }
    });
    heap.bytes_max / u64::from(KEY_COUNT)
}

#[test]
fn a_key_at_90_of_100_an_hour_takes_at_most_256_bytes() {
    let bytes = measure_steady_keys("100/h per key", 1, Duration::from_secs(40), 135);
    println!("a busy key: {bytes} bytes");
    assert!(bytes <= 256);
}

#[test]
fn a_key_with_the_largest_costs_in_every_bucket_stays_within_the_stated_worst_case() {
    let rule = format!("{}/h per key", u64::MAX);
    let bytes = measure_steady_keys(&rule, 1 << 56, Duration::from_secs(36), 110);
    println!("a key at worst: {bytes} bytes");
    assert!(bytes <= 1_100);
}

#[test]
fn a_keyed_limiter_that_was_called_once_takes_at_most_32_kib() {
    drop(warm("60/min per key"));
    let mut kept = None;
    let bytes = measure(|| kept = Some(warm("1000/s and 60/min per key"))).bytes_max;
    println!("a keyed limiter after one call: {bytes} bytes");
    assert!(bytes <= 32 * KIB as u64);
}

/// governor#171
#[test]
fn a_million_keys_leave_the_heap_flat_after_the_cap() {
    let (limiter, _clock) = warm("60/min per key; 10,000 keys");
    let stats = limiter.stats();
    let filled = measure(|| one_call_each(&limiter, 0..20_000)).bytes_current;
    let later = measure(|| {
        for start in (20_000..1_000_000).step_by(10_000) {
            one_call_each(&limiter, start..start + 10_000);
            assert_eq!(stats.keys_held(), 10_000);
        }
    });
    println!("10,000 keys and the shared windows: {filled} bytes");
    assert_eq!(later.bytes_max, 0);
}

#[test]
fn keys_that_come_and_go_at_the_cap_leave_the_heap_bounded() {
    let (limiter, clock) = warm("60/s per key; 2,000 keys");
    let stats = limiter.stats();
    let heap = measure(|| {
        for start in (0..100_000).step_by(100) {
            one_call_each(&limiter, start..start + 100);
            clock.advance(Duration::from_millis(20));
            assert!(stats.keys_held() <= 2_000);
        }
    });
    println!("2,000 keys in turnover: at most {} bytes", heap.bytes_max);
    assert!(heap.bytes_max < 2_000 * KIB as u64);
}

/// posthog#43949
#[test]
fn other_traffic_reclaims_the_memory_of_idle_keys() {
    let (limiter, clock) = warm("1,000/min per key");
    allocate_shards(&limiter);
    fill_statistics(&limiter, &clock);
    let taken = measure(|| one_call_each(&limiter, 0..100_000)).bytes_current;
    let freed = -measure(|| {
        for _ in 0..480 {
            clock.advance(Duration::from_millis(250));
            assert!(call(&limiter, Call::new().key("first")));
        }
    })
    .bytes_current;
    println!("100,000 keys took {taken} bytes, and {freed} came back");
    assert_eq!(limiter.stats().keys_held(), 1);
    assert!(taken - freed < 16 * KIB);
}

#[test]
fn a_long_key_takes_no_more_than_a_short_one() {
    let (limiter, _clock) = warm("60/min per key");
    let key = "k".repeat(1 << 20);
    assert!(measure(|| assert!(call(&limiter, Call::new().key(&key)))).bytes_max < 512);
}

#[test]
fn a_refused_newcomer_allocates_nothing() {
    for rule in ["1/min and 5/min per key", "0/min per key", "1/min and 5/min per key; 1 keys"] {
        let (limiter, _clock) = warm(rule);
        allocate_shards(&limiter);
        assert_eq!(measure(|| one_call_each(&limiter, 0..2_000)).count_total, 0, "{rule}");
        assert!(limiter.stats().total().block >= 2_000);
    }
}

#[test]
fn an_admitted_call_of_a_known_key_allocates_nothing_once_warm() {
    for rule in [
        "1000/s per key",
        "1000/s and 1000/s per key and 9000/5s per key; pro: 2000/s",
        "5 in flight",
        "1000/s per key and 5 in flight per key",
        "1000/s (refund on success)",
        "1000/s per key and 5/s per key (refund on success)",
    ] {
        let (limiter, clock) = manual(rule.parse().unwrap());
        fill_statistics(&limiter, &clock);
        let layer = SlidingWindowLayer::from(limiter).key_by(|_: &Request<()>| Some("ann"));
        let service = layer.layer(service_fn(hello));
        let ten_seconds = || {
            for _ in 0..1_400 {
                clock.advance(Duration::from_millis(7));
                assert_eq!(serve(&mut service.clone(), Request::new(())).status(), 200);
            }
        };
        ten_seconds();
        assert_eq!(measure(ten_seconds).count_total, 0, "{rule}");
    }
}

#[test]
fn a_key_that_uses_nothing_between_its_calls_allocates_only_after_a_sweep() {
    for rule in ["5 in flight per key", "5/min per key (refund on success)"] {
        let (limiter, clock) = warm(rule);
        fill_statistics(&limiter, &clock);
        let calls = measure(|| {
            for _ in 0..10_000 {
                clock.advance(Duration::from_micros(100));
                assert!(call(&limiter, Call::new().key("first")));
            }
        });
        // Such a key is idle, so each of at most ten sweeps a second forgets it.
        println!("{rule}: {} allocations in a second", calls.count_total);
        assert!(calls.count_total <= 20, "{rule}");
    }
}

#[cfg(feature = "rules-file")]
#[test]
fn ten_thousand_keyed_rules_take_at_most_32_kib_each_after_one_call() {
    use serde_json::{Value, json};
    use tower_sliding_window::{Registry, RulesLoader};

    const RULE_COUNT: i64 = 10_000;
    let make_rule = |index| {
        let (name, route) = (format!("rule-{index}"), format!("/{index}"));
        json!({ "name": name, "route": route, "limit": "60/min", "key": "header:x-api-key" })
    };
    let rules = json!({ "rule": (0..RULE_COUNT).map(make_rule).collect::<Value>() });
    let (registry, rules) = (Registry::new(), serde_json::from_value(rules).unwrap());
    let mut service = SlidingWindowLayer::from(registry.clone()).layer(service_fn(hello));

    let loaded = measure(|| RulesLoader::new(&registry).apply(&rules).unwrap()).bytes_current;
    let called = measure(|| {
        for index in 0..RULE_COUNT {
            let request = Request::get(format!("/{index}")).header("x-api-key", "ann").body(());
            assert_eq!(serve(&mut service, request.unwrap()).status(), 200);
        }
    });
    let bytes = (loaded + called.bytes_current) / RULE_COUNT;
    println!("a keyed rule: {} bytes loaded, {bytes} after one call", loaded / RULE_COUNT);
    assert!(registry.entries().iter().all(|entry| entry.limiter().stats().keys_held() == 1));
    assert!(bytes <= 32 * KIB);
}
