//! The page in a real browser.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use axum::extract::Request;
use axum::middleware::{self, Next};
use axum::response::IntoResponse;
use axum::{Router, body::Body, routing::get};
use futures_util::FutureExt;
use http::StatusCode;
use serde_json::json;
use tower::{Service, ServiceExt};
use tower_sliding_window::{Call, Outcome, SlidingWindowLayer};

use crate::chromium::{Markup, load};
use crate::net::serve_axum;
use crate::support::Fixture;

async fn page_of(fixture: &Fixture) -> Markup {
    load(serve_axum(Router::new().nest_service("/ops", fixture.dashboard())).await, "/ops/").await
}

#[tokio::test]
async fn the_figures_match_the_traffic_sent() {
    let fixture = Fixture::new();
    fixture.add("api", "/api/*", "10/s");
    fixture.add("quiet", "POST /login", "5/min per key");
    fixture.add("trial", "/api/good", "4/s (dry run)");
    let clock = fixture.clock.clone();
    let take_10_ms = move |status: StatusCode| {
        get(async move || {
            clock.advance(Duration::from_millis(10));
            status
        })
    };
    let app = Router::new()
        .route("/api/good", take_10_ms.clone()(StatusCode::OK))
        .route("/api/bad", take_10_ms(StatusCode::BAD_GATEWAY))
        .layer(SlidingWindowLayer::from(fixture.registry.clone()))
        .nest_service("/ops/limits", fixture.dashboard());
    for (path, calls) in [("/api/good", 17), ("/api/bad", 3)] {
        fixture.clock.advance(Duration::from_secs(2));
        for _ in 0..calls {
            app.clone().oneshot(Request::get(path).body(Body::empty()).unwrap()).await.unwrap();
        }
    }

    let page = load(serve_axum(app).await, "/ops/limits").await;
    assert_eq!(page.text(r#"id="link""#), "Live");
    let summary = ["all", "failing", "blocking", "trial", "passing", "idle"]
        .map(|state| page.text(&format!(r#"<button data-state="{state}""#)));
    assert_eq!(summary, ["3", "1", "0", "1", "0", "1"]);

    let [api, quiet, trial] = page.rows().try_into().unwrap();
    assert_eq!(api.fields(["name", "route", "rule"]), ["api", "/api/*", "10/s"]);
    assert_eq!(api.fields(["pass", "block", "exception", "in_flight"]), ["13", "7", "3", "0"]);
    assert_eq!(api.fields(["p99", "quota", "peak"]), ["10 ms", "3 of 10/s", "peak 17/s"]);
    let series = ["pass", "block", "exception", "limit"];
    assert_eq!(series.map(|series| api.shapes(series)), [2, 1, 1, 1]);

    assert_eq!(quiet.fields(["state", "pass", "p50", "keys"]), ["idle", "0", "–", "0 keys"]);
    assert_eq!(series.map(|series| quiet.shapes(series)), [0; 4]);
    assert_eq!(trial.fields(["pass", "dry_run"]), ["10", "dry run: would block 6"]);
}

#[tokio::test]
async fn names_and_faults_stay_text() {
    let fixture = Fixture::new();
    fixture.add("<script>document.body.remove()</script><img src=x>", "/a<i>", "5/s");
    let _fault = fixture.break_rules_file().await;

    let page = page_of(&fixture).await;
    let name = "&lt;script&gt;document.body.remove()&lt;/script&gt;&lt;img src=x&gt;";
    assert_eq!(page.rows()[0].fields(["name", "route"]), [name, "/a&lt;i&gt;"]);
    assert!(!page.between(r#"id="fault""#, ">").contains("hidden"));
    assert!(page.text("<pre").contains("&lt;b&gt;lots"), "{page:?}");
}

#[tokio::test]
async fn waiting_calls_do_not_read_as_use_over_the_limit() {
    let fixture = Fixture::new();
    let limiter = fixture.add("a", "*", "2/s");
    fixture.send(&limiter, 2, 1, Outcome::Success);
    let layer = SlidingWindowLayer::from(limiter).wait_up_to(Duration::from_secs(5));
    let mut app = Router::new().route("/", get(async || "hello")).layer(layer);
    let mut waiter = app.call(Request::new(Body::empty()));
    assert!((&mut waiter).now_or_never().is_none());

    let page = page_of(&fixture).await;
    let shown = ["every request", "1", "2 of 2/s + queue"];
    assert_eq!(page.rows()[0].fields(["route", "waiting", "quota"]), shown);
}

#[tokio::test]
async fn it_says_when_there_are_no_rules() {
    let page = page_of(&Fixture::new()).await;
    assert!(page.text(r#"id="notice""#).starts_with("There are no rules"), "{page:?}");
    assert!(page.between(r#"id="fault""#, ">").contains("hidden"));
    assert!(page.between(r#"id="warnings""#, ">").contains("hidden"));
}

/// The page, after the polls with these numbers got a 502.
async fn page_with_outage(polls: Range<usize>) -> Markup {
    let fixture = Fixture::new();
    fixture.send(&fixture.add("a", "*", "5/s"), 3, 1, Outcome::Success);
    let (seen, first_failure) = (Arc::new(AtomicUsize::new(0)), polls.start);
    let counter = Arc::clone(&seen);
    let gateway = move |request: Request, next: Next| {
        let is_poll = request.uri().query() == Some("token=t&json");
        let is_down = is_poll && polls.contains(&counter.fetch_add(1, SeqCst));
        async move {
            if is_down { StatusCode::BAD_GATEWAY.into_response() } else { next.run(request).await }
        }
    };
    let app = Router::new().route_service("/", fixture.dashboard());
    let page = load(serve_axum(app.layer(middleware::from_fn(gateway))).await, "/?token=t").await;
    assert!(seen.load(SeqCst) > first_failure, "the page did not poll until the outage");
    page
}

#[tokio::test]
async fn it_keeps_the_last_figures_when_the_server_goes_away() {
    let page = page_with_outage(1..usize::MAX).await;
    assert_eq!(page.between(r#"data-link=""#, "\""), "lost");
    assert!(page.text(r#"id="link""#).starts_with("The server answers 502. Figures are from"));
    assert_eq!(page.rows()[0].fields(["pass"]), ["3"]);
}

#[tokio::test]
async fn it_recovers_when_the_server_is_back() {
    let page = page_with_outage(0..2).await;
    assert_eq!(page.between(r#"data-link=""#, "\""), "live");
    assert_eq!(page.rows()[0].fields(["pass"]), ["3"]);
}

#[tokio::test]
async fn an_open_breaker_and_a_store_that_is_down_are_failing() {
    let fixture = Fixture::new();
    for name in ["a", "b", "c"] {
        fixture.add(name, "*", "5/s");
    }
    let mut report = fixture.report().await;
    report["rules"][0]["store"] = json!({"state": "up", "faults": 0});
    report["rules"][1]["store"] = json!({"state": "down", "faults": 4});
    report["rules"][2]["breaker"] = json!("open");
    let with_report = move |request: Request, next: Next| {
        let report = request.uri().query().map(|_| report.to_string());
        async move {
            match report {
                Some(report) => report.into_response(),
                None => next.run(request).await,
            }
        }
    };
    let app = Router::new().route_service("/", fixture.dashboard());

    let page = load(serve_axum(app.layer(middleware::from_fn(with_report))).await, "/").await;
    let [up, down, open] = page.rows().try_into().unwrap();
    assert_eq!(up.fields(["state", "store"]), ["idle", "shared"]);
    assert_eq!(down.fields(["state", "store"]), ["failing", "⚠ shared: store down, 4 faults"]);
    assert_eq!(open.fields(["state", "breaker", "store"]), ["failing", "breaker open", ""]);
}

#[tokio::test]
async fn a_backend_that_times_out_is_failing_and_one_whose_streams_are_closed_is_not() {
    let fixture = Fixture::new();
    for name in ["hung", "impatient", "stream"] {
        fixture.add(name, &format!("/{name}"), "unlimited");
    }
    let endless_body =
        || Body::from_stream(futures_util::stream::pending::<std::io::Result<String>>());
    let app = Router::new()
        .route("/hung", get(std::future::pending::<()>))
        .route("/stream", get(async move || endless_body()))
        .layer(SlidingWindowLayer::from(fixture.registry.clone()));
    for path in ["/hung", "/stream"].repeat(4) {
        drop(app.clone().oneshot(Request::get(path).body(Body::empty()).unwrap()).now_or_never());
    }
    let limiter = fixture.registry.get("impatient").unwrap().limiter().clone();
    fixture.send(&limiter, 8, 1, Outcome::Success);
    drop(limiter.try_acquire());

    let [hung, impatient, stream] = page_of(&fixture).await.rows().try_into().unwrap();
    assert_eq!(hung.fields(["state", "exception", "cancelled"]), ["failing", "0", "4"]);
    assert_eq!(hung.shapes("cancelled"), 1);
    assert_eq!(impatient.fields(["state", "cancelled"]), ["passing", "1"]);
    assert_eq!(stream.fields(["state", "pass"]), ["passing", "4"]);
}

#[tokio::test]
async fn it_names_trusted_proxies_and_max_keys_when_clients_share_a_quota() {
    let fixture = Fixture::new();
    let limiters = ["earlier", "now"].map(|name| fixture.add(name, "/keys", "9/h per key; 2 keys"));
    for limiter in limiters {
        fixture.clock.advance(Duration::from_secs(61));
        (0..5).for_each(|key| {
            limiter.try_acquire_with(Call::new().key(key)).unwrap().finish(Outcome::Success)
        });
    }
    fixture.send_through_proxy("").await;

    let page = page_of(&fixture).await;
    assert!(!page.between(r#"id="warnings""#, ">").contains("hidden"));
    assert!(page.text(r#"id="warnings""#).contains("trusted_proxies"), "{page:?}");
    let [earlier, now, _] = page.rows().try_into().unwrap();
    assert_eq!(earlier.fields(["overflow"]), [""]);
    assert!(now.fields(["overflow"])[0].contains("max_keys (2) is reached: 3 calls"), "{now:?}");
}
