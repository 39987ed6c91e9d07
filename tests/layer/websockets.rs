//! `CallHandle`, and real WebSockets under in-flight caps.

use std::convert::Infallible;
use std::future::{pending, ready};
use std::net::SocketAddr;
use std::sync::mpsc;

use axum::extract::{Request, WebSocketUpgrade};
use axum::{Extension, Router, body::Body, response::Response, routing};
use futures_util::{FutureExt, SinkExt, StreamExt, future::join_all};
use http::{Method, Version};
use hyper::upgrade::Upgraded;
use hyper_util::rt::TokioIo;
use tokio_tungstenite::WebSocketStream;
use tokio_tungstenite::tungstenite::protocol::Role;
use tower::{Layer, Service, ServiceExt, service_fn};
use tower_sliding_window::{CallHandle, QuotaHeaders};

use crate::support::body::{Script, Step, drain};
use crate::support::http::{Canned, get, hello, send, with_headers};
use crate::support::log::Log;
use crate::support::ms;
use crate::support::net::{VERSIONS, client, serve_axum};
use crate::support::probe::{CANCELLED, Counts, FAILED, NOTHING, Probe, SUCCEEDED};

type Socket = WebSocketStream<TokioIo<Upgraded>>;

fn echo_messages(upgrade: WebSocketUpgrade, call: Option<CallHandle>) -> Response {
    upgrade.on_upgrade(async move |mut socket| {
        while let Some(Ok(message)) = socket.recv().await {
            let _closed = socket.send(message).await;
        }
        drop(call);
    })
}

fn build_router() -> Router {
    let with_handle = async |upgrade, Extension(call)| echo_messages(upgrade, Some(call));
    Router::new()
        .route("/", routing::get(hello))
        .route("/socket", routing::any(with_handle))
        .route("/unused-handle", routing::any(async |upgrade| echo_messages(upgrade, None)))
}

/// Returns a socket that has echoed one message, or the status of the rejection.
async fn open_socket(server: SocketAddr, version: Version, path: &str) -> Result<Socket, u16> {
    let mut client = client(server, version);
    let request = Request::builder().uri(path).header("sec-websocket-version", "13");
    let request = if version == Version::HTTP_2 {
        request.method(Method::CONNECT).extension(hyper::ext::Protocol::from_static("websocket"))
    } else {
        request
            .header("connection", "upgrade")
            .header("upgrade", "websocket")
            .header("sec-websocket-key", "AAAAAAAAAAAAAAAAAAAAAA==")
    };
    let request = request.version(version).body(Body::empty()).unwrap();
    let response = client.ready().await.unwrap().call(request).await.unwrap();
    if !matches!(response.status().as_u16(), 101 | 200) {
        return Err(response.status().as_u16());
    }
    let stream = TokioIo::new(hyper::upgrade::on(response).await.unwrap());
    let mut socket = WebSocketStream::from_raw_socket(stream, Role::Client, None).await;
    socket.send("text".into()).await.unwrap();
    assert_eq!(socket.next().await.unwrap().unwrap(), "text".into());
    Ok(socket)
}

/// For an `app` that `probe` limits to 4 in flight per key.
async fn assert_cap_counts_sockets(probe: &Probe, app: Router, version: Version) {
    let (server, log) = (serve_axum(app).await, Log::start());
    let results = join_all((0..200).map(|_| open_socket(server, version, "/socket"))).await;
    assert!(results.iter().all(|result| matches!(result, Ok(_) | Err(429))), "{version:?}");
    let mut sockets = Vec::from_iter(results.into_iter().flatten());
    let counts = Counts { pass: 4, success: 4, block: 196, in_flight: 4, ..NOTHING };
    assert_eq!((sockets.len(), probe.counts()), (4, counts), "{version:?}");

    probe.clock.advance(ms(60_000));
    sockets.pop();
    probe.reaches(Counts { in_flight: 3, ..counts }).await;
    sockets.push(open_socket(server, version, "/socket").await.unwrap());
    drop(sockets);
    probe.reaches(Counts { pass: 5, success: 5, in_flight: 0, ..counts }).await;
    assert_eq!(probe.stats.total().rt.unwrap().max(), ms(0));
    assert!(log.warnings().iter().all(|line| !line.contains("CallHandle")));
}

#[tokio::test]
async fn a_cap_counts_open_sockets_in_every_form_of_the_layer() {
    let forms: [fn(&Probe) -> Router; 5] = [
        |probe| build_router().layer(probe.layer()),
        |probe| build_router().layer(probe.layer().wait_up_to(ms(10))),
        |probe| build_router().layer(probe.layer().backpressure()),
        |probe| {
            let layer = probe.layer().quota_headers(QuotaHeaders::IetfDraft10);
            build_router().layer(layer.classify(|_: &Result<Response, Infallible>| None))
        },
        // The inner layer's handle replaces this one's in the extensions.
        |probe| build_router().layer(Probe::parse("9 in flight").layer()).layer(probe.layer()),
    ];
    for build_app in forms {
        for version in VERSIONS {
            let probe = Probe::parse("4 in flight per key");
            assert_cap_counts_sockets(&probe, build_app(&probe), version).await;
        }
    }
}

#[cfg(feature = "registry")]
#[tokio::test]
async fn a_cap_counts_open_sockets_in_a_registry() {
    use tower_sliding_window::{Registry, SlidingWindowLayer};

    for (version, rule_count) in VERSIONS.into_iter().flat_map(|v| [(v, 1), (v, 2)]) {
        let probes = [Probe::parse("4 in flight per key"), Probe::unlimited()];
        let registry = Registry::new();
        for (name, probe) in ["cap", "all"].into_iter().zip(&probes).take(rule_count) {
            registry.insert(name, "/socket".parse().unwrap(), probe.layer());
        }
        let app = build_router().layer(SlidingWindowLayer::from(registry));
        assert_cap_counts_sockets(&probes[0], app, version).await;
        assert_eq!(probes[1].counts().in_flight, 0);
    }
}

#[tokio::test]
async fn an_unused_handle_causes_one_warning_under_a_cap_and_none_without() {
    for version in VERSIONS {
        for (rule, expected) in
            [("1 in flight", 1), ("1 in flight per key", 1), ("9/s (refund on success)", 0)]
        {
            let (probe, log) = (Probe::parse(rule), Log::start());
            let server = serve_axum(build_router().layer(probe.layer())).await;
            send(&mut client(server, version), get("/")).await;
            probe.reaches(SUCCEEDED).await;
            let _first = open_socket(server, version, "/unused-handle").await.unwrap();
            let _second = open_socket(server, version, "/unused-handle").await.unwrap();

            let warning_count =
                log.warnings().iter().filter(|line| line.contains("CallHandle")).count();
            assert_eq!(warning_count, expected, "{rule} {version:?}");
        }
    }
}

#[test]
fn only_an_upgrade_request_has_a_handle() {
    let has_handle = |request: Request| {
        let inner = service_fn(|request: Request| {
            let status = if request.extensions().get::<CallHandle>().is_some() { 200 } else { 404 };
            ready(Response::builder().status(status).body(String::new()))
        });
        let response = Probe::unlimited().layer().layer(inner).oneshot(request).now_or_never();
        response.unwrap().unwrap().status() == 200
    };
    assert!(has_handle(with_headers(&[("upgrade", "tcp")])));
    assert!(has_handle(Request::connect("host:443").body(Body::empty()).unwrap()));
    assert!(!has_handle(get("/")));
}

/// Ends one call by a stream error and one by a drop, while clones of their handles exist.
fn assert_handle_outlasts_outcome<L, B>(build_layer: impl Fn(&Probe) -> L)
where
    L: Layer<Canned, Service: Service<Request, Response = Response<B>, Error = Infallible>>,
    B: http_body::Body<Data = bytes::Bytes> + Unpin,
{
    for (is_dropped, expected) in [(false, FAILED), (true, CANCELLED)] {
        let (probe, (sender, handles)) = (Probe::parse("1 in flight"), mpsc::channel());
        let inner = service_fn(move |request: Request| {
            sender.send(request.extensions().get::<CallHandle>().unwrap().clone()).unwrap();
            async move {
                if is_dropped {
                    pending().await
                } else {
                    Ok(Response::new(Script::new([Step::Error])))
                }
            }
        });
        let mut service = build_layer(&probe).layer(Canned::new(inner));
        if let Some(Ok(mut response)) =
            service.call(with_headers(&[("upgrade", "tcp")])).now_or_never()
        {
            drain(response.body_mut());
        }
        let handle: CallHandle = handles.recv().unwrap();
        drop(handle.clone());
        assert_eq!(probe.counts(), Counts { in_flight: 1, ..expected });

        std::thread::scope(|scope| _ = scope.spawn(|| drop(handle)));
        assert_eq!(probe.counts(), expected);
        drop(probe.layer().limiter().try_acquire().expect("the slot is free"));
    }
}

#[test]
fn the_last_handle_ends_a_call_that_failed_or_was_dropped() {
    assert_handle_outlasts_outcome(Probe::layer);
    #[cfg(feature = "registry")]
    assert_handle_outlasts_outcome(|probe| {
        let registry = tower_sliding_window::Registry::new();
        registry.insert("cap", "/".parse().unwrap(), probe.layer());
        registry.insert("all", "/".parse().unwrap(), Probe::unlimited().layer());
        tower_sliding_window::SlidingWindowLayer::from(registry)
    });
}
