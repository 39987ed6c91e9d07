//! The Prometheus series.

use std::collections::HashMap;
use std::io::Write;
use std::process::{Command, Stdio};

use axum::{Router, routing::get};
use http::Version;
use prometheus_client::encoding::{prometheus_text, text};
use tower_sliding_window::{Metrics, Route};

use crate::file_following::per_minute;
use crate::layer_support::http::{hello, send};
use crate::layer_support::net::{client, serve_axum};
use crate::limiter_support::{ms, ns, secs};
use crate::support::files::{Folder, eventually};
use crate::support::{IntoRequest, Rig};

fn prometheus(rig: &Rig) -> prometheus_client::registry::Registry {
    let mut prometheus = prometheus_client::registry::Registry::default();
    prometheus.register_collector(Box::new(Metrics::new(&rig.registry)));
    prometheus
}

fn page(rig: &Rig) -> String {
    let mut page = String::new();
    prometheus_text::encode(&mut page, &prometheus(rig)).unwrap();
    page
}

/// Values by series, without the prefix and with `'` for `"`.
fn parse(page: &str) -> HashMap<String, f64> {
    let mut series = HashMap::new();
    for line in page.lines().filter(|line| !line.starts_with('#')) {
        let (name, value) = line.strip_prefix("sliding_window_").unwrap().rsplit_once(' ').unwrap();
        let earlier = series.insert(name.replace('"', "'"), value.parse().unwrap());
        assert_eq!(earlier, None, "{name} is there twice");
    }
    series
}

#[track_caller]
fn assert_series(rig: &Rig, expected: &[(&str, u32)]) {
    let page = page(rig);
    let series = parse(&page);
    for &(name, value) in expected {
        assert_eq!(series.get(name), Some(&value.into()), "{name} in\n{page}");
    }
}

#[test]
fn every_series_is_there_at_zero_before_any_call() {
    let rig = Rig::new(&["name='a', limit='5/min and break at 3 errors'"]);
    let before = parse(&page(&rig));
    let mut not_zero: Vec<_> = before.keys().filter(|&name| before[name] != 0.0).collect();
    not_zero.sort();
    let constants =
        ["breaker_state{rule='a',state='closed'}", "quota_limit{rule='a',limit='5/min'}"];
    assert_eq!(not_zero, constants);

    rig.served("/", 9);
    let after = parse(&page(&rig));
    assert!(after.len() == before.len() && after.keys().all(|name| before.contains_key(name)));
}

#[test]
fn decisions_and_outcomes_are_lifetime_counts_and_quota_is_that_of_the_window() {
    let rig = Rig::new(&["name='a', limit=['20/s', '99/h'], cost=2"]);
    let _in_flight = [(); 4].map(|()| rig.start("/"));
    drop(rig.start("/"));
    rig.start("/").end_with(500);
    rig.start("/").end_with(503);
    assert_eq!(rig.served("/", 8), 3);
    rig.clock.advance(secs(120));
    assert_series(
        &rig,
        &[
            ("decisions_total{rule='a',decision='pass'}", 10),
            ("decisions_total{rule='a',decision='block'}", 5),
            ("outcomes_total{rule='a',outcome='success'}", 3),
            ("outcomes_total{rule='a',outcome='exception'}", 2),
            ("outcomes_total{rule='a',outcome='cancelled'}", 1),
            ("in_flight{rule='a'}", 4),
            ("quota_used{rule='a',limit='20/s'}", 0),
            ("quota_used{rule='a',limit='99/h'}", 20),
            ("quota_limit{rule='a',limit='99/h'}", 99),
        ],
    );
}

#[test]
fn the_rarer_counters_and_the_gauges_each_show_their_own_number() {
    let rig = Rig::new(&[
        "name='dry', route='/dry/*', limit='0/s', dry_run=true, exempt='/dry/exempt'",
        "name='key', route='/key', limit='99/s; 1 keys', key='header:x-key'",
        "name='wait', route='/wait', limit='1/100ms', priority='header:x-vip'",
    ]);
    for (request, times) in [("/dry", 3), ("/dry/exempt", 4), ("/key\nx-key: ann", 1), ("/wait", 1)]
    {
        assert_eq!(rig.served(request, times), times);
    }
    rig.served("/key\nx-key: bob", 6);
    assert_series(&rig, &[("overflow_total{rule='key'}", 6), ("keys_held{rule='key'}", 1)]);
    rig.served("/key", 5);

    let vip = || rig.start("/wait\nx-vip: 1");
    drop([vip(), vip()]);
    let mut waiters = [vip(), vip(), vip(), vip()];
    rig.clock.advance(ms(100));
    assert_eq!(waiters[0].status(), Some(200));
    assert_series(
        &rig,
        &[
            ("occupied_pass_total{rule='wait'}", 1),
            ("abandoned_total{rule='wait'}", 2),
            ("waiting{rule='wait'}", 3),
            ("would_block_total{rule='dry'}", 3),
            ("exempt_total{rule='dry'}", 4),
            ("keyless_total{rule='key'}", 5),
        ],
    );
}

#[test]
fn exactly_one_breaker_state_is_set_and_only_for_a_rule_that_has_one() {
    let rig =
        Rig::new(&["name='a', limit='break at 0 errors (min 1 calls)'", "name='b', limit='9/s'"]);
    let states = || {
        let series = parse(&page(&rig));
        ["closed", "open", "half_open"]
            .map(|state| series[&format!("breaker_state{{rule='a',state='{state}'}}")] as u8)
    };
    rig.start("/").end_with(500);
    assert_eq!(states(), [0, 1, 0]);
    rig.clock.advance(secs(5));
    let probe = rig.start("/");
    assert_eq!(states(), [0, 0, 1]);
    probe.end_with(200);
    assert_eq!(states(), [1, 0, 0]);
    assert!(!page(&rig).contains(r#"breaker_state{rule="b""#));
}

/// The histogram's bounds with their counts, ascending.
fn buckets(rig: &Rig) -> Vec<(f64, f64)> {
    let bucket = |(name, count): (String, f64)| {
        let bound = name.split_once(",le='")?.1.split_once('\'')?.0;
        Some((bound.parse().unwrap(), count))
    };
    let mut buckets: Vec<(f64, f64)> = parse(&page(rig)).into_iter().filter_map(bucket).collect();
    buckets.sort_by(|a, b| a.0.total_cmp(&b.0));
    buckets
}

#[test]
fn a_time_7_percent_from_a_bound_falls_on_its_own_side_and_the_sum_is_exact() {
    let rig = Rig::new(&["name='a', limit='unlimited'"]);
    let bounds: Vec<_> = buckets(&rig).into_iter().map(|(bound, _)| bound).collect();
    let advised = [0.005, 0.01, 0.025, 0.05, 0.075, 0.1, 0.25, 0.5, 0.75, 1., 2.5, 5., 7.5, 10.];
    assert!(advised.iter().all(|bound| bounds.contains(bound)), "{bounds:?}");

    let near_bounds = bounds.iter().filter(|b| b.is_finite()).flat_map(|b| [b * 0.93, b * 1.07]);
    let times: Vec<_> = near_bounds.chain([0.0, 1_000.0]).map(|s| ns((s * 1e9) as u64)).collect();
    for &time in &times {
        let call = rig.start("/");
        rig.clock.advance(time);
        call.end_with(200);
    }
    for (bound, count) in buckets(&rig) {
        let within = times.iter().filter(|time| time.as_secs_f64() <= bound).count();
        assert_eq!(count, within as f64, "up to {bound}");
    }
    let series = parse(&page(&rig));
    assert_eq!(series["response_time_seconds_count{rule='a'}"], times.len() as f64);
    let sum = series["response_time_seconds_sum{rule='a'}"];
    assert!((sum - rig.clock.now().as_secs_f64()).abs() < 1e-9);
}

#[test]
fn series_follow_the_rules_and_counters_outlast_a_reload() {
    let rig = Rig::new(&["name='kept', limit='5/s'", "name='gone', limit='5/s'"]);
    rig.served("/", 2);
    rig.apply(&["name='kept', limit=['7/s', '7/s', '1/s per key'], key='ip'"]).unwrap();
    assert_series(&rig, &[("decisions_total{rule='kept',decision='pass'}", 2)]);
    let page = page(&rig);
    assert!(!page.contains("gone"));
    assert_eq!(page.matches("quota_limit{").count(), 1, "{page}");
}

#[test]
fn the_fault_gauge_is_set_while_the_file_is_broken() {
    let folder = Folder::new();
    let rig = folder.start(per_minute(1)).unwrap();
    let fault = || parse(&page(&rig))["rules_file_fault"];
    assert_eq!(fault(), 0.0);
    folder.save("");
    eventually("the gauge is set", || fault() == 1.0);
    folder.save(per_minute(2));
    eventually("the gauge is cleared", || fault() == 0.0);
}

#[test]
fn a_scrape_allocates_no_table_of_keys() {
    let rig = Rig::new(&["name='a', limit='5/min', key='ip'"]);
    let collector = prometheus(&rig);
    let scrape = || prometheus_text::encode(&mut String::new(), &collector).unwrap();
    assert_eq!(allocation_counter::measure(scrape).bytes_current, 0);
}

#[test]
fn openmetrics_has_the_same_series() {
    let rig = Rig::new(&["name='a', limit='18446744073709551615/s'"]);
    rig.send("/");
    let mut open_metrics = String::new();
    text::encode(&mut open_metrics, &prometheus(&rig)).unwrap();
    // The formats order a bucket's labels, and write its bound, in their own ways.
    let series = |page: &str| {
        let (buckets, rest): (HashMap<_, _>, _) =
            parse(page).into_iter().partition(|(name, _)| name.contains("_bucket"));
        (buckets.len(), rest)
    };
    assert_eq!(series(&open_metrics), series(&page(&rig)));
}

#[track_caller]
fn assert_promtool_accepts(page: &[u8]) {
    let mut promtool = Command::new("promtool")
        .args(["check", "metrics"])
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .expect("promtool should be on the PATH; scripts/test provides it");
    promtool.stdin.take().unwrap().write_all(page).unwrap();
    let output = promtool.wait_with_output().unwrap();
    assert!(output.status.success(), "{output:?}");
}

#[tokio::test]
async fn promtool_accepts_a_real_scrape_whatever_the_names() {
    let rig = Rig::new(&[
        "name='<script>', limit='2/min and break at 50% errors'",
        r#"name='a"} 1 \ \n é', limit='9/s (sentinel, paced)', dry_run=true"#,
    ]);
    rig.registry.insert("two\nlines\\", Route::default(), rig.in_code("unlimited"));
    let scraped = rig.clone();
    let app = Router::new().route("/", get(hello)).layer(rig.layer());
    let app = app.route("/metrics", get(async move || page(&scraped)));
    let mut client = client(serve_axum(app).await, Version::HTTP_11);
    for status in [200, 200, 429] {
        assert_eq!(send(&mut client, "/".into_request()).await.status(), status);
    }

    let scrape = send(&mut client, "/metrics".into_request()).await.into_body();
    assert_promtool_accepts(&scrape);
    let scrape = str::from_utf8(&scrape).unwrap();
    for name in ["<script>", r#"a\"} 1 \\ \\n é"#, r"two\nlines\\"] {
        let line = format!("decisions_total{{rule=\"{name}\",decision=\"pass\"}} 2\n");
        assert!(scrape.contains(&line), "no {line} in\n{scrape}");
    }
    assert_promtool_accepts(page(&Rig::empty()).as_bytes());
}
