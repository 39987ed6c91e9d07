//! Requests, responses and small HTTP services.

use std::convert::Infallible;
use std::fmt::Debug;
use std::future::{Ready, ready};
use std::net::SocketAddr;

use axum::{Router, body::Body, routing};
use bytes::Bytes;
use futures_util::FutureExt;
use http::header::CONTENT_TYPE;
use http::{Request, Response};
use http_body_util::BodyExt;
use tower::{Layer, Service, ServiceExt, service_fn};

use super::body::Script;
use super::probe::{Probe, SERVED_THEN_REFUSED};

pub(crate) const GRPC: &str = "application/grpc";

pub(crate) fn get(path: &str) -> Request<Body> {
    Request::get(path).body(Body::empty()).unwrap()
}

pub(crate) fn head(path: &str) -> Request<Body> {
    Request::head(path).body(Body::empty()).unwrap()
}

pub(crate) fn post(content_type: &str) -> Request<Body> {
    Request::post("/").header(CONTENT_TYPE, content_type).body(Body::empty()).unwrap()
}

/// A `GET` with these header lines, whose values need not be text.
pub(crate) fn with_headers(lines: &[(&str, impl AsRef<[u8]>)]) -> Request<Body> {
    let builder =
        lines.iter().fold(Request::get("/"), |b, (n, value)| b.header(*n, value.as_ref()));
    builder.body(Body::empty()).unwrap()
}

/// Says that the request came from `peer`, as an accept loop would.
pub(crate) fn from_peer(peer: &str, mut request: Request<Body>) -> Request<Body> {
    request.extensions_mut().insert(SocketAddr::new(peer.parse().unwrap(), 4000));
    request
}

pub(crate) fn response<B>(status: u16, headers: &[(&str, &str)], body: B) -> Response<B> {
    let builder = Response::builder().status(status);
    headers.iter().fold(builder, |b, &(name, value)| b.header(name, value)).body(body).unwrap()
}

pub(crate) fn grpc_response(body: Script) -> Response<Script> {
    response(200, &[("content-type", GRPC)], body)
}

pub(crate) fn header<'a, B>(response: &'a Response<B>, name: &str) -> Option<&'a str> {
    response.headers().get(name).map(|value| value.to_str().unwrap())
}

pub(crate) async fn hello() -> &'static str {
    "hello"
}

/// Serves `hello` at the root.
pub(crate) fn hello_router() -> Router {
    Router::new().route("/", routing::get(hello))
}

/// For `service_fn`: serves `hello` to any request.
pub(crate) fn say_hello<B>(_: Request<B>) -> Ready<Result<Response<String>, Infallible>> {
    ready(Ok(Response::new("hello".to_owned())))
}

/// Gives one response to every request.
pub(crate) type Canned = tower::util::BoxCloneService<Request<Body>, Response<Script>, Infallible>;

/// Passes `response` out through `layer`, with no runtime, and leaves its body unread.
pub(crate) fn through<L, Res>(layer: L, request: Request<Body>, response: Response<Script>) -> Res
where
    L: Layer<Canned, Service: Service<Request<Body>, Response = Res, Error: Debug>>,
{
    let inner = Canned::new(service_fn(move |_| ready(Ok(response.clone()))));
    layer.layer(inner).oneshot(request).now_or_never().expect("nothing here waits").unwrap()
}

/// What `layer` answers in front of a service that says 200.
pub(crate) fn answer<L, B>(layer: L, request: Request<Body>) -> Response<B>
where
    L: Layer<Canned, Service: Service<Request<Body>, Response = Response<B>, Error: Debug>>,
{
    through(layer, request, response(200, &[], Script::default()))
}

/// How many of the requests get a 200. The rest must get a 429.
pub(crate) fn served<L, B>(layer: &L, requests: impl IntoIterator<Item = Request<Body>>) -> usize
where
    L: Layer<Canned, Service: Service<Request<Body>, Response = Response<B>, Error: Debug>>,
{
    let statuses = requests.into_iter().map(|request| answer(layer, request).status().as_u16());
    statuses.inspect(|status| assert!(matches!(status, 200 | 429))).filter(|&s| s == 200).count()
}

/// Calls the service and reads the whole response.
pub(crate) async fn send<S, Req, B>(service: &mut S, request: Req) -> Response<Bytes>
where
    S: Service<Req, Response = Response<B>, Error: Debug>,
    B: http_body::Body<Error: Debug>,
{
    let (head, body) = service.ready().await.unwrap().call(request).await.unwrap().into_parts();
    Response::from_parts(head, body.collect().await.unwrap().to_bytes())
}

/// For a `hello` service that `probe` limits to one call a second.
pub(crate) async fn assert_serves_then_refuses<S, B>(probe: &Probe, mut service: S)
where
    S: Service<Request<Body>, Response = Response<B>, Error: Debug>,
    B: http_body::Body<Error: Debug>,
{
    let served = send(&mut service, get("/")).await;
    assert_eq!(served.status(), 200);
    assert_eq!(served.body(), "hello");

    let refused = send(&mut service, get("/")).await;
    assert_eq!(refused.status(), 429);
    assert_eq!(header(&refused, "retry-after"), Some("1"));
    assert_eq!(refused.body(), "Too Many Requests\n");
    probe.reaches(SERVED_THEN_REFUSED).await;
}
