//! The JSON against known traffic.

use std::pin::pin;
use std::time::Duration;

use futures_util::poll;
use http::Request;
use serde_json::{Value, json};
use tower_sliding_window::{Call, Outcome, Route, Rule, SlidingWindowLayer};

use crate::support::Fixture;

/// Sixty seconds that end with these.
fn seconds(latest: &[u64]) -> Value {
    json!([&vec![0; 60 - latest.len()], latest].concat())
}

#[tokio::test]
async fn every_field_matches_the_traffic() {
    let fixture = Fixture::new();
    let limiter = fixture.add("orders", "post /orders/{id}", "5/s and 100/min");
    fixture.send(&limiter, 8, 20, Outcome::Success);
    fixture.clock.advance(Duration::from_secs(2));
    fixture.send(&limiter, 2, 20, Outcome::Exception);
    let _in_flight = limiter.try_acquire().unwrap();

    let counts = json!({"pass": 8, "block": 3, "exception": 2, "cancelled": 0, "would_block": 0, "overflow": 0});
    let rule = json!({
        "name": "orders",
        "route": "POST /orders/{id}",
        "rule": "5/s and 100/min",
        "per_key": false,
        "dry_run": null,
        "calls_per_second": 5.0,
        "quotas": [
            {"limit": "5/s", "quota": 5, "used": 3, "remaining": 2, "dry_run": false},
            {"limit": "100/min", "quota": 100, "used": 8, "remaining": 92, "dry_run": false},
        ],
        "in_flight": 1,
        "waiting": 0,
        "keys_held": 0,
        "max_keys": null,
        "breaker": null,
        "store": null,
        "total": counts,
        "last_minute": counts,
        "each_second": {
            "pass": seconds(&[5, 0, 3]),
            "block": seconds(&[3, 0, 0]),
            "exception": seconds(&[2]),
            "cancelled": seconds(&[]),
            "would_block": seconds(&[]),
            "overflow": seconds(&[]),
        },
        "latency_ms": {"samples": 7, "p50": 20.0, "p90": 20.0, "p99": 20.0, "max": 20.0},
    });
    assert_eq!(fixture.report().await, json!({"fault": null, "warnings": [], "rules": [rule]}));
}

#[tokio::test]
async fn an_empty_registry_has_no_rules() {
    assert_eq!(Fixture::new().report().await, json!({"fault": null, "warnings": [], "rules": []}));
}

#[tokio::test]
async fn calls_leave_the_minute_and_stay_in_the_total() {
    let fixture = Fixture::new();
    fixture.send(&fixture.add("a", "*", "unlimited"), 4, 5, Outcome::Success);
    fixture.clock.advance(Duration::from_secs(59));
    assert_eq!(fixture.first_rule().await["each_second"]["pass"][0], 4);

    fixture.clock.advance(Duration::from_secs(1));
    let rule = fixture.first_rule().await;
    assert_eq!(rule["each_second"]["pass"], seconds(&[]));
    assert_eq!((&rule["last_minute"]["pass"], &rule["total"]["pass"]), (&json!(0), &json!(4)));
    assert_eq!(rule["latency_ms"], Value::Null, "no sample is not a zero");
}

#[tokio::test]
async fn each_percentile_is_its_own() {
    let fixture = Fixture::new();
    let limiter = fixture.add("a", "*", "unlimited");
    (1..=100).for_each(|millis| fixture.send(&limiter, 1, millis, Outcome::Success));
    let latency = &fixture.first_rule().await["latency_ms"];
    for (field, exact) in [("p50", 50.0), ("p90", 90.0), ("p99", 99.0), ("max", 100.0)] {
        let error = latency[field].as_f64().unwrap() / exact - 1.0;
        assert!(error.abs() < 0.07, "{field} in {latency}");
    }
}

#[tokio::test]
async fn only_a_limit_on_every_second_gives_a_rate() {
    for (rule, rate) in [
        ("50/s and 20/s", json!(20.0)),
        ("10/500ms", json!(20.0)),
        ("600/min (paced)", json!(10.0)),
        ("600/min", Value::Null),
        ("50/s per key", Value::Null),
        ("50/s (refund on success)", Value::Null),
        ("50 in flight", Value::Null),
    ] {
        let fixture = Fixture::new();
        fixture.add("a", "*", rule);
        assert_eq!(fixture.first_rule().await["calls_per_second"], rate, "{rule}");
    }

    let fixture = Fixture::new();
    let by_cost = SlidingWindowLayer::new(Rule::per_second(50)).cost_by(|_: &Request<()>| 5);
    fixture.registry.insert("a", Route::default(), by_cost);
    assert_eq!(fixture.first_rule().await["calls_per_second"], Value::Null);
}

#[tokio::test]
async fn a_limit_per_key_shows_its_keys_and_no_quota() {
    let fixture = Fixture::new();
    let limiter = fixture.add("a", "*", "5/min per key");
    for key in ["ann", "bob", "ann"] {
        limiter.try_acquire_with(Call::new().key(key)).unwrap().finish(Outcome::Success);
    }
    let rule = fixture.first_rule().await;
    assert_eq!(json!([rule["per_key"], rule["keys_held"], rule["quotas"]]), json!([true, 2, []]));
}

#[tokio::test]
async fn a_dry_run_counts_what_it_would_block() {
    for (text, extent) in [("2/s (dry run)", "all"), ("2/s (dry run) and 9 in flight", "part")] {
        let fixture = Fixture::new();
        fixture.send(&fixture.add("a", "*", text), 5, 1, Outcome::Success);
        let rule = fixture.first_rule().await;
        assert_eq!(rule["dry_run"], extent);
        assert_eq!(rule["quotas"][0]["dry_run"], true);
        assert_eq!(rule["each_second"]["would_block"], seconds(&[3]));
        let counts = json!({"pass": 5, "block": 0, "exception": 0, "cancelled": 0, "would_block": 3, "overflow": 0});
        assert_eq!(rule["last_minute"], counts);
    }
}

#[tokio::test]
async fn a_breaker_shows_each_state() {
    let fixture = Fixture::new();
    let limiter = fixture.add("a", "*", "break at 50% errors (min 2 calls, open for 5s)");
    assert_eq!(fixture.first_rule().await["breaker"], "closed");
    fixture.send(&limiter, 2, 1, Outcome::Exception);
    assert_eq!(fixture.first_rule().await["breaker"], "open");
    fixture.clock.advance(Duration::from_secs(5));
    let _probe = limiter.try_acquire().unwrap();
    assert_eq!(fixture.first_rule().await["breaker"], "half_open");
}

#[tokio::test]
async fn a_queued_call_is_waiting() {
    let fixture = Fixture::new();
    let limiter = fixture.add("a", "*", "1/s");
    fixture.send(&limiter, 1, 1, Outcome::Success);
    let mut queued = pin!(limiter.acquire());
    assert!(poll!(&mut queued).is_pending());
    assert_eq!(fixture.first_rule().await["waiting"], 1);
}

#[tokio::test]
async fn a_broken_file_shows_beside_the_last_good_rules() {
    let fixture = Fixture::new();
    let (fault, _file) = fixture.break_rules_file().await;
    let report = fixture.report().await;
    assert_eq!(report["fault"], fault);
    assert_eq!(report["rules"][0]["rule"], "5/s");
}

#[tokio::test]
async fn a_long_report_lets_other_tasks_run() {
    let fixture = Fixture::new();
    let names: Vec<_> = (0..200).map(|n| format!("rule \"{n:03}\"")).collect();
    names.iter().for_each(|name| drop(fixture.add(name, "*", "5/s")));

    let mut report = pin!(fixture.report());
    assert!(poll!(&mut report).is_pending());
    let report = report.await;
    let listed = report["rules"].as_array().unwrap().iter().map(|rule| &rule["name"]);
    assert_eq!(json!(listed.collect::<Vec<_>>()), json!(names));
}

#[tokio::test]
async fn an_untrusted_proxy_is_a_warning_until_a_reload_trusts_it() {
    let fixture = Fixture::new();
    for (settings, expected_count) in [
        ("", 1),
        ("trusted_proxies = ['192.0.2.0/24']", 1),
        ("trusted_proxies = ['unix', '10.0.0.0/8']", 0),
    ] {
        fixture.send_through_proxy(settings).await;
        let warnings = fixture.report().await["warnings"].take();
        assert_eq!(warnings.as_array().unwrap().len(), expected_count, "{settings}");
    }
}

#[tokio::test]
async fn a_proxy_warning_remains_after_a_reload_with_the_same_proxies() {
    use tower_sliding_window::{RulesLoader, key::ClientAddress};

    let (fixture, settings) = (Fixture::new(), "trusted_proxies = ['192.0.2.0/24']");
    fixture.send_through_proxy(settings).await;
    let text = format!("{settings}\nrule = [{{ name = 'ip', limit = '6/s', key = 'ip' }}]");
    let loader = RulesLoader::new(&fixture.registry).peer(ClientAddress::socket_addr());
    loader.apply(&toml::from_str(&text).unwrap()).unwrap();
    assert_eq!(fixture.report().await["warnings"].as_array().unwrap().len(), 1);
}

#[tokio::test]
async fn a_rule_made_in_code_warns_about_an_untrusted_proxy() {
    use tower_sliding_window::{Rule, SlidingWindowLayer, key::ClientAddress};

    let (fixture, client) = (Fixture::new(), ClientAddress::socket_addr());
    for name in ["a", "b"] {
        let layer = SlidingWindowLayer::new(Rule::per_second(5).per_key()).key_by(client.clone());
        fixture.registry.insert(name, "/*".parse().unwrap(), layer);
    }
    assert_eq!(fixture.report().await["warnings"].as_array().unwrap().len(), 0);

    let peer: std::net::SocketAddr = "10.0.0.2:40000".parse().unwrap();
    let request = http::Request::builder().extension(peer).header("x-forwarded-for", "203.0.113.7");
    client.of(&request.body(()).unwrap());
    assert_eq!(fixture.report().await["warnings"].as_array().unwrap().len(), 1);
}
