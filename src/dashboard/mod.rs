//! A service that shows a registry's statistics, as a page and as JSON.

mod page;
mod report;

use std::convert::Infallible;
use std::pin::Pin;
use std::task::{Context, Poll};

use http::header::{
    ALLOW, CACHE_CONTROL, CONTENT_LENGTH, CONTENT_SECURITY_POLICY, CONTENT_TYPE,
    X_CONTENT_TYPE_OPTIONS,
};
use http::{HeaderValue, Method, Request, Response, StatusCode};
use page::Page;
use tower_service::Service;

use crate::registry::Registry;

/// A read-only service that shows what each rule of a [`Registry`] is doing: as a live page, or as
/// JSON if the query has `json`. It ignores the path, so it can be mounted anywhere.
///
/// It has no authentication of its own. Put it behind yours, or on a private port.
///
/// ```
/// use axum::{Router, routing::get};
/// use tower_sliding_window::{Dashboard, Registry, SlidingWindowLayer};
///
/// let registry = Registry::new();
/// let app: Router = Router::new()
///     .route("/", get(|| async { "hello" }))
///     .layer(SlidingWindowLayer::from(registry.clone()))
///     // After the layer, so that it answers while the limits refuse everything else.
///     .nest_service("/dashboard", Dashboard::new(&registry));
/// ```
#[derive(Clone, Debug)]
pub struct Dashboard {
    registry: Registry,
}

impl Dashboard {
    /// A dashboard of this registry, including the rules that it is given later.
    pub fn new(registry: &Registry) -> Self {
        Self { registry: registry.clone() }
    }
}

impl<B> Service<Request<B>> for Dashboard {
    type Response = Response<String>;
    type Error = Infallible;
    type Future = Pin<Box<dyn Future<Output = Result<Response<String>, Infallible>> + Send>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<B>) -> Self::Future {
        let (registry, method) = (self.registry.clone(), request.method().clone());
        let wants_json = request.uri().query().is_some_and(asks_for_json);
        Box::pin(async move {
            let mut response = match method {
                Method::GET | Method::HEAD if wants_json => {
                    uncached("application/json", report::json(&registry).await)
                }
                Method::GET | Method::HEAD => page(),
                _ => method_not_allowed(),
            };
            if method == Method::HEAD {
                response.body_mut().clear();
            }
            Ok(response)
        })
    }
}

fn asks_for_json(query: &str) -> bool {
    query.split('&').any(|pair| pair.split('=').next() == Some("json"))
}

fn page() -> Response<String> {
    let Page { html, security_policy } = Page::new();
    let mut response = uncached("text/html; charset=utf-8", html);
    response.headers_mut().insert(CONTENT_SECURITY_POLICY, security_policy);
    response
}

fn method_not_allowed() -> Response<String> {
    let mut response = uncached("text/plain", "The dashboard is read-only.\n".to_owned());
    *response.status_mut() = StatusCode::METHOD_NOT_ALLOWED;
    response.headers_mut().insert(ALLOW, HeaderValue::from_static("GET, HEAD"));
    response
}

fn uncached(content_type: &'static str, body: String) -> Response<String> {
    let length = body.len();
    let mut response = Response::new(body);
    response.headers_mut().extend([
        (CONTENT_TYPE, HeaderValue::from_static(content_type)),
        (CONTENT_LENGTH, length.into()),
        (CACHE_CONTROL, HeaderValue::from_static("no-store")),
        (X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff")),
    ]);
    response
}
