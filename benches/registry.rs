//! Times a registry from a rules file as its rules grow in number, on 1, 2 and 64 threads: a
//! request, a load, a scrape and the dashboard. An argument picks the rows whose name contains it.

mod support;

use std::hint::black_box;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::thread;
use std::time::Instant;

use http::{Method, Request, Uri};
use prometheus_client::encoding::prometheus_text;
use support::{PLENTY, THREADS, Table, Times, caller, time, time_layer};
use tower::ServiceExt;
use tower_sliding_window::{
    Dashboard, Entry, Metrics, Registry, Rules, RulesLoader, SlidingWindowLayer,
};

fn main() {
    requests();
    operations();
    stalls();
}

fn route_rules(count: usize) -> String {
    let rule = |n| {
        format!("[[rule]]\nname = 'r{n}'\nroute = 'GET /api/r{n}/{{id}}'\nlimit = '{PLENTY}/s'\n")
    };
    (0..count).map(rule).collect()
}

fn parse(text: &str) -> Rules {
    toml::from_str(text).expect("the rules are well formed")
}

fn load(text: &str) -> Registry {
    let registry = Registry::new();
    RulesLoader::new(&registry).apply(&parse(text)).expect("the rules are valid");
    registry
}

/// Makes a request for one of the first `routes` routes.
fn requests_to(method: Method, routes: usize) -> impl Fn(u64) -> Request<u64> + Sync {
    // Static, so that a clone touches no reference count.
    let uris: Vec<_> =
        (0..routes).map(|n| Uri::from_static(format!("/api/r{n}/7").leak())).collect();
    move |number| {
        let mut request = Request::new(number);
        *request.method_mut() = method.clone();
        *request.uri_mut() = uris[number as usize % routes].clone();
        request
    }
}

fn caller_of(registry: &Registry, routes: usize) -> impl FnMut(u64) + use<> {
    caller(&SlidingWindowLayer::from(registry.clone()), requests_to(Method::GET, routes))
}

/// A registry whose every rule has statistics.
fn used(rules: usize) -> Registry {
    let registry = load(&route_rules(rules));
    (0..10 * rules as u64).for_each(caller_of(&registry, rules));
    registry
}

fn requests() {
    let columns = ["of 10", "of 1,000, 10 in use", "of 1,000, all in use"];
    let table = Table::new("ns added to a request on 1 / 2 / 64 threads", columns);
    let catch_all = format!("[[rule]]\nname = 'all'\nlimit = '{PLENTY}/s'\n");
    for (name, matching, method, more) in [
        // A POST walks all the way to a rule for GET, so it pays for choosing and for no limiter.
        ("no rule matches", 0, Method::POST, ""),
        ("one rule matches", 1, Method::GET, ""),
        ("two rules match", 2, Method::GET, &catch_all),
    ] {
        // With a thousand busy routes, the limiters no longer fit in the processor's cache.
        let cell = |(rules, busy)| {
            let (registry, request) =
                (load(&(route_rules(rules) + more)), requests_to(method.clone(), busy));
            let layer = SlidingWindowLayer::from(registry.clone());
            caller(&layer, &request)(0);
            let passes = |entry: &Entry| entry.limiter().stats().total().pass;
            assert_eq!(registry.entries().iter().map(passes).sum::<u64>(), matching, "{name}");
            time_layer(&layer, request).to_string()
        };
        table.row(name, || [(10, 10), (1_000, 10), (1_000, 1_000)].map(cell));
    }
}

fn scraper(registry: &Registry) -> impl Fn() + Sync + use<> {
    let mut prometheus = prometheus_client::registry::Registry::default();
    prometheus.register_collector(Box::new(Metrics::new(registry)));
    move || {
        let mut page = String::new();
        prometheus_text::encode(&mut page, &prometheus).expect("a string takes any text");
        black_box(page);
    }
}

fn operations() {
    let columns = ["10 rules", "1,000 rules", "10,000 rules, on 1 thread"];
    let table = Table::new("ms on 1 / 2 / 64 threads", columns);
    let row = |name, measure: fn(usize, &[usize]) -> Times| {
        // 64 loads of 10,000 rules at once would take gigabytes.
        let sizes = [(10, THREADS), (1_000, THREADS), (10_000, &[1])];
        table.row(name, || {
            sizes.map(|(rules, threads)| format!("{:.2}", measure(rules, threads) / 1e6))
        });
    };
    row("parse, load and drop", |rules, threads| {
        let text = route_rules(rules);
        time(threads, || |_| drop(load(&text)))
    });
    row("reload, with every window changed", |rules, threads| {
        let (loader, text, turn) =
            (RulesLoader::new(&used(rules)), route_rules(rules), AtomicUsize::new(1));
        let files = [parse(&text), parse(&text.replace("/s'", "/min'"))];
        time(threads, || |_| loader.apply(&files[turn.fetch_add(1, Relaxed) % 2]).unwrap())
    });
    row("scrape the metrics", |rules, threads| {
        let scrape = scraper(&used(rules));
        time(threads, || |_| scrape())
    });
    row("the dashboard's JSON", |rules, threads| {
        let dashboard = Dashboard::new(&used(rules));
        time(threads, || {
            let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
            let dashboard = dashboard.clone();
            move |_| {
                let request = Request::get("/?json").body(()).unwrap();
                let response = runtime.block_on(dashboard.clone().oneshot(request)).unwrap();
                assert!(response.body().starts_with('{'));
            }
        })
    });
}

/// Shows the slowest call as well, since a mean would hide a stall.
fn stalls() {
    const ROUNDS: u32 = 200;
    const CALLS: u32 = 10_000;
    let table = Table::new("µs per request, with 1,000 rules", ["mean", "slowest of 10,000"]);
    for (name, scrapes) in [("with no scrape", false), ("during endless scrapes", true)] {
        table.row(name, || {
            let (registry, is_scraping) = (used(1_000), AtomicBool::new(scrapes));
            let (scrape, mut call) = (scraper(&registry), caller_of(&registry, 10));
            let mut timed = |number: u32| {
                let start = Instant::now();
                call(number.into());
                start.elapsed()
            };
            thread::scope(|scope| {
                scope.spawn(|| {
                    while is_scraping.load(Relaxed) {
                        scrape();
                    }
                });
                let start = Instant::now();
                let slowest = (0..ROUNDS).filter_map(|_| (0..CALLS).map(&mut timed).max()).sum();
                is_scraping.store(false, Relaxed);
                [start.elapsed() / CALLS, slowest]
                    .map(|time| format!("{:.2}", (time / ROUNDS).as_secs_f64() * 1e6))
            })
        });
    }
}
