//! One limit for all calls.

use std::hint::black_box;
use std::sync::Arc;
use std::time::Duration;

use http::Request;
use tower::Layer;
use tower_sliding_window::{Limiter, Outcome, Rule, SlidingWindowLayer, Window};

use crate::limiters::{self, PLENTY};
use crate::measure::Contender;
use crate::peak;
use crate::service::{Hello, HttpService, serve, serve_on_clone};
use crate::table::{BARE, Table, US};

pub const GOVERNOR: &str = "governor";
pub const TOWER_GOVERNOR: &str = "tower_governor";
pub const RATE_NET: &str = "rate-net";
pub const TOWER: &str = "tower RateLimit";
pub const SENTINEL: &str = "sentinel-core";

pub const EMPTY: Hello = Hello { with_body: false };

pub fn run(filter: &str) {
    let columns = &[US, GOVERNOR, TOWER_GOVERNOR, RATE_NET, TOWER, SENTINEL];
    let table = Table::new(filter, columns, &[TOWER]);

    table.time("layer, admitted, service kept", || {
        let mut all = layers(PLENTY, EMPTY, false);
        let tower = |_| {
            let mut service = limiters::tower(PLENTY, EMPTY);
            move || serve(&mut service, Request::new(()))
        };
        all.push(Contender::new(TOWER, true, tower).on_one_thread_only());
        all
    });
    table.time("layer, admitted, cloned per call", || layers(PLENTY, EMPTY, true));
    table.time("layer, admitted, cloned, body read", || {
        layers(PLENTY, Hello { with_body: true }, true)
    });
    table.time("layer, refused, service kept", || layers(1, EMPTY, false));
    table.time("layer, refused, cloned per call", || layers(1, EMPTY, true));
    table.time("no layer, admitted", || direct(PLENTY));
    table.time("no layer, refused", || direct(1));
    let row = "most calls in any second, set to 100/s";
    if table.wants(row) {
        let traces = peak::of_each();
        table.row(
            row,
            1,
            false,
            |name| Some(traces.iter().find(|t| t.name == name)?.peak() as f64),
        );
    }
}

/// The ratio is our time with 2 buckets over that with 1,000.
pub fn run_buckets(filter: &str) {
    const FEW: &str = "with 2 buckets";
    Table::new(filter, &[US, FEW], &[]).time("layer, admitted, kept, 1,000 buckets", || {
        let with = |name, buckets| {
            let window = Window::from(Duration::from_secs(1)).with_buckets(buckets);
            layer(
                name,
                true,
                SlidingWindowLayer::new(Rule::new(PLENTY.into(), window)).layer(EMPTY),
                false,
            )
        };
        vec![layer(BARE, true, EMPTY, false), with(US, 1_000), with(FEW, 2)]
    });
}

fn layers(limit: u32, inner: Hello, cloned: bool) -> Vec<Contender> {
    let admits = limit == PLENTY;
    let sentinel = limiters::sentinel(limit);
    let with_service = |_| {
        let (sentinel, mut inner) = (sentinel.clone(), inner);
        move || sentinel() & serve(&mut inner, Request::new(()))
    };
    vec![
        layer(BARE, true, inner, cloned),
        layer(US, admits, limiters::ours(limit, inner), cloned),
        layer(TOWER_GOVERNOR, admits, limiters::tower_governor(limit, inner), cloned),
        layer(RATE_NET, admits, limiters::rate_net(limit, inner), cloned),
        Contender::new(SENTINEL, admits, with_service),
    ]
}

fn layer(
    name: &'static str,
    admits: bool,
    service: impl HttpService + Clone,
    cloned: bool,
) -> Contender {
    Contender::new(name, admits, |_| {
        let mut service = service.clone();
        move || match cloned {
            true => serve_on_clone(&service, Request::new(())),
            false => serve(&mut service, Request::new(())),
        }
    })
}

/// Ours also times the call and records its outcome, as Sentinel's does.
fn direct(limit: u32) -> Vec<Contender> {
    let admits = limit == PLENTY;
    let ours = Limiter::new(Rule::per_second(limit.into()));
    let governor = Arc::new(governor::RateLimiter::direct(limiters::governor_quota(limit)));
    let rate_net = Arc::new(rate_net::DirectLimiter::per_second(limit));
    let sentinel = limiters::sentinel(limit);
    vec![
        Contender::new(US, admits, |_| {
            let ours = ours.clone();
            move || black_box(&ours).try_acquire().map(|p| p.finish(Outcome::Success)).is_ok()
        }),
        Contender::new(GOVERNOR, admits, |_| {
            let governor = governor.clone();
            move || governor.check().is_ok()
        }),
        Contender::new(RATE_NET, admits, |_| {
            let rate_net = rate_net.clone();
            move || rate_net.check().is_allow()
        }),
        Contender::new(SENTINEL, admits, |_| sentinel.clone()),
    ]
}
