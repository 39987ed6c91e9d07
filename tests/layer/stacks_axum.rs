//! Every place where axum takes a layer.

use axum::handler::Handler;
use axum::middleware::ResponseAxumBodyLayer;
use axum::{Router, ServiceExt, extract::Request, routing};
use axum_extra::middleware::option_layer;
use http::Version;
use tower::ServiceBuilder;
use tower_sliding_window::SlidingWindowLayer;

use crate::support::http::{assert_serves_then_refuses, get, hello, hello_router, send};
use crate::support::net::{client, listen};
use crate::support::probe::{NOTHING, Probe, SUCCEEDED};

#[tokio::test]
async fn router_layer_limits() {
    let probe = Probe::per_second(1);
    assert_serves_then_refuses(&probe, hello_router().layer(probe.layer())).await;
}

#[tokio::test]
async fn router_layer_charges_for_an_unknown_path() {
    let probe = Probe::per_second(1);
    let mut app = hello_router().layer(probe.layer());

    assert_eq!(send(&mut app, get("/missing")).await.status(), 404);
    assert_eq!(probe.counts(), SUCCEEDED);
}

#[tokio::test]
async fn route_layer_limits_only_requests_that_match_a_route() {
    let probe = Probe::per_second(1);
    let mut app = hello_router().route_layer(probe.layer());

    assert_eq!(send(&mut app, get("/missing")).await.status(), 404);
    assert_serves_then_refuses(&probe, app).await;
}

#[tokio::test]
async fn method_router_layer_limits_only_its_own_route() {
    let probe = Probe::per_second(1);
    let mut app = Router::new()
        .route("/", routing::get(hello).layer(probe.layer()))
        .route("/free", routing::get(hello));

    assert_serves_then_refuses(&probe, app.clone()).await;
    assert_eq!(send(&mut app, get("/free")).await.status(), 200);
}

#[tokio::test]
async fn handler_layer_limits() {
    let probe = Probe::per_second(1);
    let app = Router::new().route("/", routing::get(hello.layer(probe.layer())));
    assert_serves_then_refuses(&probe, app).await;
}

#[tokio::test]
async fn around_a_whole_router_it_limits_under_axum_serve() {
    let probe = Probe::per_second(1);
    let app = ServiceBuilder::new()
        .layer(ResponseAxumBodyLayer)
        .layer(probe.layer())
        .service(hello_router());
    let (listener, address) = listen().await;
    let app = ServiceExt::<Request>::into_make_service(app);
    tokio::spawn(axum::serve(listener, app).into_future());

    assert_serves_then_refuses(&probe, client(address, Version::HTTP_11)).await;
}

#[tokio::test]
async fn option_layer_limits_only_when_it_is_some() {
    let probe = Probe::per_second(1);
    let app = |layer: Option<SlidingWindowLayer>| hello_router().layer(option_layer(layer));

    assert_eq!(send(&mut app(None), get("/")).await.status(), 200);
    assert_eq!(probe.counts(), NOTHING);
    assert_serves_then_refuses(&probe, app(Some(probe.layer()))).await;
}
