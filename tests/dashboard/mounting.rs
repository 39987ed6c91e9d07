//! The dashboard as an HTTP service, under axum and hyper.

use std::net::SocketAddr;

use axum::Router;
use http::{Method, Request, Response, StatusCode};
use http_body_util::BodyExt;
use hyper::server::conn::http1;
use hyper_util::client::legacy::Client;
use hyper_util::rt::{TokioExecutor, TokioIo};
use hyper_util::service::TowerToHyperService;
use serde_json::Value;
use tower::ServiceExt;

use crate::net::{listen, serve_axum};
use crate::support::Fixture;

async fn get(server: SocketAddr, path: &str) -> Response<String> {
    let client = Client::builder(TokioExecutor::new()).build_http::<String>();
    let response = client.get(format!("http://{server}{path}").parse().unwrap()).await.unwrap();
    let (head, body) = response.into_parts();
    let body = body.collect().await.unwrap().to_bytes();
    Response::from_parts(head, String::from_utf8(body.into()).unwrap())
}

async fn assert_serves(fixture: &Fixture, server: SocketAddr, path: &str) {
    let page = get(server, path).await;
    assert_eq!(page.status(), StatusCode::OK, "{path}");
    assert_eq!(page.headers()["content-type"], "text/html; charset=utf-8");
    assert!(page.body().starts_with("<!doctype html>"));

    let json = get(server, &format!("{path}?json")).await;
    assert_eq!(json.headers()["content-type"], "application/json");
    assert_eq!(serde_json::from_str::<Value>(json.body()).unwrap(), fixture.report().await);
}

async fn call(method: Method, uri: &str) -> Response<String> {
    let request = Request::builder().method(method).uri(uri).body(()).unwrap();
    Fixture::new().dashboard().oneshot(request).await.unwrap()
}

#[tokio::test]
async fn axum_serves_it_under_any_prefix() {
    let fixture = Fixture::new();
    fixture.add("a", "*", "5/s");
    let app = Router::new()
        .route_service("/routed", fixture.dashboard())
        .nest_service("/nested", fixture.dashboard())
        .nest("/ops/{zone}", Router::new().nest_service("/limits", fixture.dashboard()));
    let server = serve_axum(app).await;
    for path in ["/routed", "/nested", "/nested/", "/ops/eu/limits", "/ops/eu/limits/"] {
        assert_serves(&fixture, server, path).await;
    }
}

#[tokio::test]
async fn hyper_serves_it_at_any_path() {
    let fixture = Fixture::new();
    fixture.add("a", "*", "5/s");
    let (listener, server) = listen().await;
    let service = TowerToHyperService::new(fixture.dashboard());
    tokio::spawn(async move {
        while let Ok((stream, _)) = listener.accept().await {
            let stream = TokioIo::new(stream);
            tokio::spawn(http1::Builder::new().serve_connection(stream, service.clone()));
        }
    });
    for path in ["/", "/a/b", "/a/b/"] {
        assert_serves(&fixture, server, path).await;
    }
}

#[tokio::test]
async fn only_a_parameter_named_json_asks_for_json() {
    for (query, is_json) in
        [("json=1", true), ("token=x&json", true), ("jsonp", false), ("as=json", false)]
    {
        let response = call(Method::GET, &format!("/?{query}")).await;
        assert_eq!(response.headers()["content-type"] == "application/json", is_json, "{query}");
    }
}

#[tokio::test]
async fn it_is_read_only_and_never_cached() {
    for uri in ["/", "/?json"] {
        let (get, head) = (call(Method::GET, uri).await, call(Method::HEAD, uri).await);
        assert_eq!(get.headers()["cache-control"], "no-store");
        assert_eq!((head.status(), head.body().as_str()), (StatusCode::OK, ""));
        assert_eq!(head.headers()["content-length"], get.body().len().to_string());

        for method in [Method::POST, Method::PUT, Method::DELETE, Method::OPTIONS] {
            let refusal = call(method, uri).await;
            assert_eq!(refusal.status(), StatusCode::METHOD_NOT_ALLOWED);
            assert_eq!(refusal.headers()["allow"], "GET, HEAD");
        }
    }
}

#[tokio::test]
async fn the_policy_allows_only_this_response_s_script() {
    let (first, second) = (call(Method::GET, "/").await, call(Method::GET, "/").await);
    let policy = first.headers()["content-security-policy"].to_str().unwrap();
    assert!(policy.starts_with("default-src 'none';") && !policy.contains("unsafe"), "{policy}");

    let nonce = &policy.split_once("script-src 'nonce-").unwrap().1[..32];
    assert!(first.body().contains(&format!(r#"<script type="module" nonce="{nonce}">"#)));
    assert!(!second.body().contains(nonce));
}
