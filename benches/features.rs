//! Times each feature through the limiter and through the layer, on 1, 2 and 64 threads. An argument
//! picks the rows whose name contains it.

mod support;

use std::convert::Infallible;
use std::hint::black_box;
use std::net::SocketAddr;
use std::sync::Barrier;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::thread;
use std::time::Duration;

use http::{HeaderValue, Request, Response};
use support::{PLENTY, THREADS, Table, Times, time, time_layer};
use tower_sliding_window::key::{ClientAddress, ProxyHeader};
use tower_sliding_window::{
    Call, Limiter, ManualClock, Outcome, QuotaHeaders, Rule, SlidingWindowLayer, Stats,
};

const SECOND: Duration = Duration::from_secs(1);

/// A name, a rule in which `N` is out of reach, and a number of keys.
const RULES: &[(&str, &str, u64)] = &[
    ("only measuring", "unlimited", 0),
    ("one limit", "N/s", 0),
    ("three limits", "N/s and N/min and N/h", 0),
    (
        "Sentinel's, a fixed and Dubbo's window",
        "N/s (sentinel) and N/min (fixed) and N/h (dubbo)",
        0,
    ),
    ("refused", "1/h", 0),
    ("dry run, over the limit", "1/h (dry run)", 0),
    ("refund", "N/s (refund on success)", 0),
    ("in-flight cap", "N in flight", 0),
    ("warm-up", "N/s (warm up 10s)", 0),
    ("breaker", "break at 50% errors", 0),
    ("per key, 1 key", "N/min per key", 1),
    ("per key, 5,000 keys", "N/min per key", 5_000),
    ("per key, 300,000 keys", "N/min per key", 300_000),
    ("per key, refused, 5,000 keys", "1/h per key", 5_000),
    ("overall and per key, 5,000 keys", "N/s and N/min per key", 5_000),
    ("tiers, 5,000 keys", "1/min per key; pro: N/h", 5_000),
    (
        "per-key refund and cap, 5,000 keys",
        "N/min per key (refund on success) and N in flight per key",
        5_000,
    ),
];

fn main() {
    let calls = Table::new("ns per call on 1 / 2 / 64 threads", ["`Limiter`", "HTTP layer"]);
    rules(&calls);
    layer_settings(&calls);
    reads();
    changes();
}

fn limiter(rule: &str) -> Limiter {
    Limiter::new(rule.replace('N', PLENTY).parse().unwrap())
}

/// Times some use of a new limiter, and checks that the calls went as the row's name says.
fn checked(name: &str, rule: &str, measure: impl FnOnce(Limiter) -> Times) -> String {
    let limiter = limiter(rule);
    let stats = limiter.stats();
    let (times, total) = (measure(limiter), stats.total());
    let is_right =
        if name.contains("refused") { total.block > 99 * total.pass } else { total.block == 0 };
    assert!(is_right && total.pass > 0 && total.keyless == 0, "{name}: {total}");
    assert_eq!(
        (total.would_block > 0, total.exempt > 0),
        (name.contains("dry run"), name == "exempt")
    );
    times.to_string()
}

fn rules(table: &Table<2>) {
    for &(name, rule, keys) in RULES {
        let key = move |number: u64| (keys > 0).then(|| number % keys);
        let has_tier = rule.contains("pro:");
        let alone = |limiter: Limiter| {
            let call = |number| {
                let call = key(number).map_or(Call::new(), |key| Call::new().key(key));
                let call = if has_tier { call.tier(black_box("pro")) } else { call };
                _ = black_box(limiter.try_acquire_with(call)).map(|p| p.finish(Outcome::Success));
            };
            time(THREADS, || call)
        };
        let layered = |limiter: Limiter| {
            let layer = SlidingWindowLayer::from(limiter);
            let keyed = layer.clone().key_by(move |request: &Request<u64>| key(*request.body()));
            match keys {
                0 => time_layer(&layer, Request::new),
                _ if has_tier => {
                    time_layer(&keyed.tier_by(|_: &Request<u64>| Some("pro")), Request::new)
                }
                _ => time_layer(&keyed, Request::new),
            }
        };
        table.row(name, || [checked(name, rule, alone), checked(name, rule, layered)]);
    }
}

fn layer_settings(table: &Table<2>) {
    type Answer = Result<Response<String>, Infallible>;
    let row = |name, rule, measure: &dyn Fn(SlidingWindowLayer) -> Times| {
        table.row(name, || [String::new(), checked(name, rule, |limiter| measure(limiter.into()))]);
    };
    let new = Request::new;
    row("cost", "N/s", &|l| time_layer(&l.cost_by(|r: &Request<u64>| r.body() % 9 + 1), new));
    row("exempt", "N/s", &|l| time_layer(&l.exempt(|_: &Request<u64>| true), new));
    row("`classify`", "N/s", &|l| {
        time_layer(&l.classify(|_: &Answer| Some(Outcome::Success)), new)
    });
    row("`reject_with_error`", "N/s", &|l| time_layer(&l.reject_with_error(), new));
    row("refused, with a `fallback`", "1/h", &|l| {
        time_layer(&l.fallback(|_: Request<u64>, _| Answer::Ok(Response::default())), new)
    });
    row("`wait_up_to`, with room", "N/s", &|l| time_layer(&l.wait_up_to(SECOND), new));
    row("priority, with room", "N/s", &|l| time_layer(&l.prioritize(|_: &Request<u64>| true), new));
    row("`backpressure`, with room", "N/s", &|l| time_layer(&l.backpressure(), new));
    for (name, rule, style) in [
        ("IETF quota headers", "N/s", QuotaHeaders::IetfDraft10),
        ("IETF quota headers, three limits", "N/s and N/min and N/h", QuotaHeaders::IetfDraft10),
        ("`X-RateLimit` headers", "N/s", QuotaHeaders::XRateLimitResetIn),
    ] {
        row(name, rule, &|layer| time_layer(&layer.quota_headers(style), new));
    }
    for (name, forged) in
        [("address behind two proxies", 1), ("the same, in a 64 KiB header", 4_680)]
    {
        let hops = "198.51.100.7, ".repeat(forged) + "203.0.113.9, 10.0.0.2";
        let hops = HeaderValue::from_static(hops.leak());
        let request = |number| {
            let request = Request::builder().header("x-forwarded-for", hops.clone());
            request.extension(SocketAddr::from(([10, 0, 0, 1], 443))).body(number).unwrap()
        };
        let address = ClientAddress::socket_addr()
            .behind("10.0.0.0/8".parse().unwrap(), ProxyHeader::XForwardedFor);
        row(name, "N/min per key", &|layer| time_layer(&layer.key_by(address.clone()), request));
    }
}

/// A limiter that has seen a call each millisecond, taking up to 1 s, and at last one on each thread.
fn used_limiter(threads: usize, milliseconds: u64) -> Limiter {
    let clock = ManualClock::new();
    let limiter = Limiter::with_clock(format!("{PLENTY}/s").parse().unwrap(), clock.clone());
    let call = |step: u64| {
        let end = SECOND + Duration::from_millis(step);
        clock.set(end - Duration::from_micros(1 << (step % 20)));
        let permit = limiter.try_acquire().expect("the limit is out of reach");
        clock.set(end);
        permit.finish(Outcome::Success);
    };
    (1..milliseconds).for_each(call);
    // The threads stay until all have called, so that each keeps counters of its own.
    let all_have_called = Barrier::new(threads);
    thread::scope(|scope| {
        for _ in 0..threads {
            scope.spawn(|| (call(milliseconds), all_have_called.wait()));
        }
    });
    limiter
}

fn reads() {
    let table = Table::new(
        "µs per read on 1 / 2 / 64 threads",
        ["one call so far", "a minute on 64 threads"],
    );
    let limiters = [used_limiter(1, 1), used_limiter(64, 60_000)];
    let row = |name, read: fn(&Limiter, &Stats)| {
        let time = |limiter| {
            time(THREADS, || {
                let stats = Limiter::stats(limiter);
                move |_| read(limiter, &stats)
            })
        };
        table
            .row(name, || limiters.each_ref().map(|limiter| format!("{:.2}", time(limiter) / 1e3)));
    };
    row("`in_flight`", |_, stats| _ = black_box(stats.in_flight()));
    row("`quotas`", |limiter, _| _ = black_box(limiter.quotas(Call::new())));
    row("`total`", |_, stats| _ = black_box(stats.total()));
    row("`last_second`", |_, stats| _ = black_box(stats.last_second()));
    row("`last_minute`", |_, stats| _ = black_box(stats.last_minute()));
    row("`each_second`", |_, stats| _ = black_box(stats.each_second()));
}

fn changes() {
    let table = Table::new("µs per `set_rule` on 1 / 2 / 64 threads", ["1 key", "100,000 keys"]);
    for (name, other) in [("a new quota", "200/h per key"), ("a new window", "100/day per key")] {
        let rules = ["100/h per key", other].map(|rule| rule.parse::<Rule>().unwrap());
        let cell = |keys: u32| {
            let (limiter, turn) = (Limiter::new(rules[0].clone()), AtomicUsize::new(1));
            (0..keys).for_each(|key| drop(limiter.try_acquire_with(Call::new().key(key))));
            let change = |_| limiter.set_rule(rules[turn.fetch_add(1, Relaxed) % 2].clone());
            (time(THREADS, || change) / 1e3).to_string()
        };
        table.row(name, || [1, 100_000].map(cell));
    }
}
