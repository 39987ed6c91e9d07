//! A real hyper client against real servers, on HTTP/1 and HTTP/2.

use std::future::pending;

use axum::{Router, body::Body, routing};
use http::{Response, Version};
use http_body_util::BodyExt;
use tower::{Layer, ServiceExt, service_fn};

use crate::support::body::Script;
use crate::support::body::Step::{Data, Error, Panic, Stall};
use crate::support::http::{
    assert_serves_then_refuses, get, head, header, hello_router, response, say_hello, send,
};
use crate::support::ms;
use crate::support::net::{Client, VERSIONS, client, serve_axum, serve_hyper};
use crate::support::probe::{CANCELLED, FAILED, Probe, SUCCEEDED, UNDECIDED};

async fn connect(probe: &Probe, app: Router, version: Version) -> Client {
    client(serve_axum(app.layer(probe.layer())).await, version)
}

fn answering(response: Response<Script>) -> Router {
    Router::new().route("/", routing::get(|| async { response.map(Body::new) }))
}

#[tokio::test]
async fn a_refused_client_is_served_again_when_the_window_has_moved_on() {
    for version in VERSIONS {
        let probe = Probe::per_second(1);
        let mut client = connect(&probe, hello_router(), version).await;
        assert_serves_then_refuses(&probe, &mut client).await;

        probe.clock.advance(ms(1000));
        let served = send(&mut client, get("/")).await;
        assert_eq!((served.status().as_u16(), served.version()), (200, version));
        assert_eq!(header(&served, "content-length"), Some("5"));
    }
}

#[tokio::test]
async fn no_complete_response_is_taken_for_a_cancelled_one() {
    let stream = || Script::new([Data("abc"), Data("de")]);
    for version in VERSIONS {
        for (request, answer, text, expected) in [
            (get("/"), Response::new(stream()), "abcde", SUCCEEDED),
            (get("/"), Response::new(stream().sized(5)), "abcde", SUCCEEDED),
            (get("/"), Response::new(stream().announcing_its_end()), "abcde", SUCCEEDED),
            (get("/"), response(200, &[("content-length", "5")], stream()), "abcde", SUCCEEDED),
            (get("/"), response(404, &[], stream()), "abcde", SUCCEEDED),
            (get("/"), response(500, &[], stream()), "abcde", FAILED),
            (get("/"), response(204, &[], Script::default()), "", SUCCEEDED),
            (get("/"), response(304, &[], Script::default()), "", SUCCEEDED),
            (head("/"), Response::new(stream()), "", SUCCEEDED),
        ] {
            let probe = Probe::unlimited();
            let mut client = connect(&probe, answering(answer), version).await;
            assert_eq!(send(&mut client, request).await.body(), text);
            probe.reaches(expected).await;
        }
    }
}

#[tokio::test]
async fn a_stream_that_breaks_or_panics_is_an_exception() {
    for version in VERSIONS {
        for fault in [Error, Panic] {
            let probe = Probe::unlimited();
            let app = answering(Response::new(Script::new([Data("a"), fault])));

            // The fault may overtake the head.
            if let Ok(response) = connect(&probe, app, version).await.oneshot(get("/")).await {
                response.into_body().collect().await.unwrap_err();
            }
            probe.reaches(FAILED).await;
        }
    }
}

#[tokio::test]
async fn a_client_that_leaves_before_the_response_cancels() {
    for version in VERSIONS {
        let probe = Probe::unlimited();
        let app = Router::new().route("/", routing::get(pending::<()>));
        let client = connect(&probe, app, version).await;
        let call = tokio::spawn(client.clone().oneshot(get("/")));
        probe.reaches(UNDECIDED).await;

        call.abort();
        probe.reaches(CANCELLED).await;
    }
}

#[tokio::test]
async fn a_client_that_leaves_in_mid_stream_cancels() {
    for version in VERSIONS {
        let probe = Probe::unlimited();
        let app = answering(Response::new(Script::new([Data("a"), Stall])));
        let client = connect(&probe, app, version).await;
        let mut body = client.clone().oneshot(get("/")).await.unwrap().into_body();
        body.frame().await.unwrap().unwrap();
        assert_eq!(probe.counts(), UNDECIDED);

        drop(body);
        probe.reaches(CANCELLED).await;
    }
}

#[tokio::test]
async fn an_upgraded_connection_holds_no_slot() {
    let upgrade = [("connection", "upgrade"), ("upgrade", "websocket")];
    let probe = Probe::unlimited();
    let app = answering(response(101, &upgrade, Script::new([Stall])));
    let mut request = get("/");
    *request.headers_mut() = response(200, &upgrade, ()).into_parts().0.headers;

    let client = connect(&probe, app, Version::HTTP_11).await;
    let _socket = hyper::upgrade::on(client.oneshot(request).await.unwrap()).await.unwrap();
    assert_eq!(probe.counts(), SUCCEEDED);
}

/// On HTTP/2, content in the answer to a HEAD is a protocol error, and no router is here to strip it.
#[tokio::test]
async fn a_refused_head_request_gets_a_429_with_no_content() {
    for version in VERSIONS {
        let server = serve_hyper(Probe::per_second(0).layer().layer(service_fn(say_hello))).await;

        let refused = send(&mut client(server, version), head("/")).await;
        assert_eq!(refused.status(), 429);
        assert_eq!(refused.body(), "", "{version:?}");
    }
}

#[tokio::test]
async fn a_rejected_head_request_gets_the_content_length_of_a_get() {
    let layer = Probe::per_second(0).layer();
    let custom = layer.clone().http_refusal(|_, _| response(429, &[], "later".into()));
    for (server, expected) in [
        (serve_axum(hello_router().layer(layer.clone())).await, "18"),
        (serve_hyper(layer.layer(service_fn(say_hello))).await, "18"),
        (serve_axum(hello_router().layer(custom)).await, "5"),
    ] {
        for version in VERSIONS {
            let mut client = client(server, version);
            for request in [head("/"), get("/")] {
                let rejected = send(&mut client, request).await;
                assert_eq!(header(&rejected, "content-length"), Some(expected), "{version:?}");
            }
        }
    }
}
