//! Keys, tiers, costs, exemptions and refunds through the layer.

use std::iter::repeat_with;

use axum::body::Body;
use futures_util::future::join_all;
use http::Request;
use tower::{Layer, ServiceExt, service_fn};

use crate::support::http::{answer, get, header, response, served};
use crate::support::probe::Probe;

fn path(request: &Request<Body>) -> Option<String> {
    Some(request.uri().path().to_owned())
}

fn query(request: &Request<Body>) -> Option<String> {
    request.uri().query().map(str::to_owned)
}

fn many(uri: &str) -> impl Iterator<Item = Request<Body>> {
    repeat_with(move || get(uri)).take(20)
}

#[test]
fn hooks_work_together_in_any_order() {
    let cost = |request: &Request<Body>| if request.uri().path() == "/heavy" { 2 } else { 1 };
    let is_health = |request: &Request<Body>| request.uri() == "/health";
    let new = || Probe::parse("4/s per key; pro: 10/s").layer();
    for layer in [
        new().key_by(path).tier_by(query).cost_by(cost).exempt(is_health),
        new().exempt(is_health).cost_by(cost).tier_by(query).key_by(query).key_by(path),
    ] {
        let uris = ["/ann", "/bob?pro", "/eve?gold", "/heavy?pro", "/health"];
        assert_eq!(uris.map(|uri| served(&layer, many(uri))), [4, 10, 4, 5, 20]);
        let total = layer.stats().total();
        assert_eq!((total.pass, total.exempt), (43, 20));
    }
}

#[test]
fn every_exemption_applies() {
    let has_path = |path| move |request: &Request<Body>| request.uri() == path;
    let layer = Probe::per_second(1).layer().exempt(has_path("/a")).cost_by(|_: &Request<Body>| 1);
    let extended = layer.clone().exempt(has_path("/b")).exempt(has_path("/c"));
    assert_eq!(["/a", "/b", "/c", "/d"].map(|uri| served(&extended, many(uri))), [20, 20, 20, 1]);
    assert_eq!(["/a", "/b"].map(|uri| served(&layer, many(uri))), [20, 0]);
}

#[test]
fn a_request_that_costs_more_than_the_limit_is_not_told_to_retry() {
    let layer = Probe::per_second(4).layer().cost_by(|_: &Request<Body>| u64::MAX);
    let refused = answer(&layer, get("/"));
    assert_eq!((refused.status().as_u16(), header(&refused, "retry-after")), (429, None));
}

#[test]
fn a_rule_set_through_the_layer_reaches_services_that_it_made_before() {
    let layer = Probe::parse("5/min per key (dry run)").layer().key_by(path);
    let earlier = layer.clone();
    assert_eq!(served(&earlier, many("/ann")), 20);
    layer.limiter().set_rule("7/min per key".parse().unwrap());
    assert_eq!(served(&earlier, many("/ann")), 2);
}

/// tower-governor#34
#[tokio::test]
async fn only_failed_logins_count_and_a_burst_of_guesses_cannot_outrun_the_limit() {
    let layer = Probe::parse("5/min per key (refund on success)").layer().key_by(path);
    let login = layer.layer(service_fn(|request: Request<Body>| async move {
        // Every guess is then under way before the first is answered.
        tokio::task::yield_now().await;
        let status = if request.uri().query() == Some("right") { 200 } else { 401 };
        Ok::<_, std::convert::Infallible>(response(status, &[], String::new()))
    }));
    let attempt = async |uri| login.clone().oneshot(get(uri)).await.unwrap().status().as_u16();

    for _ in 0..20 {
        assert_eq!(attempt("/ann?right").await, 200);
    }
    let mut statuses = join_all((0..50).map(|_| attempt("/ann?wrong"))).await;
    statuses.sort_unstable();
    assert_eq!(statuses, [[401; 5].as_slice(), &[429; 45]].concat());
    assert_eq!([attempt("/ann?right").await, attempt("/bob?right").await], [429, 200]);
}
