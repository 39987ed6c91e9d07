//! How a call counts when it ends in `call`, in its future or at the response's head.

use std::convert::Infallible;
use std::future::{Ready, pending, ready};
use std::io;

use axum::{Router, routing};
use futures_util::FutureExt;
use http::Response;
use tokio::sync::oneshot;
use tower::{Layer, Service, ServiceExt, service_fn};
use tower_http::catch_panic::CatchPanicLayer;

use crate::support::body::{Script, Step, drain};
use crate::support::http::{get, response, send, through};
use crate::support::probe::{CANCELLED, FAILED, Probe, REFUSED, SUCCEEDED, UNDECIDED};
use crate::support::{assert_panics, ms, planned_panic};

async fn panicking() -> Result<(), Infallible> {
    planned_panic()
}

#[tokio::test]
async fn ok_is_a_success_and_err_an_exception_and_both_are_timed() {
    for (result, expected) in [(Ok(()), SUCCEEDED), (Err("down"), FAILED)] {
        let probe = Probe::unlimited();
        let service = probe.layer().layer(service_fn(|()| ready(result)));

        assert_eq!(service.oneshot(()).await.is_ok(), result.is_ok());
        assert_eq!(probe.counts(), expected);
        assert_eq!(probe.stats.total().rt.unwrap().samples(), 1);
    }
}

#[tokio::test]
async fn an_http_services_error_is_an_exception_and_keeps_its_type() {
    let probe = Probe::unlimited();
    let failing = service_fn(|_| ready(Err::<Response<String>, _>(io::ErrorKind::TimedOut)));

    let error = probe.layer().layer(failing).oneshot(get("/")).await.unwrap_err();
    assert_eq!(error, io::ErrorKind::TimedOut);
    assert_eq!(probe.counts(), FAILED);
}

#[test]
fn only_a_5xx_status_is_an_exception() {
    let fine = [200, 201, 302, 400, 404, 429, 499].map(|status| (status, SUCCEEDED));
    let faults = [500, 503, 599].map(|status| (status, FAILED));
    for (status, expected) in fine.into_iter().chain(faults) {
        let stream = Script::new([Step::Data("text")]);
        for body in [stream.clone().sized(4), stream] {
            let probe = Probe::unlimited();
            drain(through(probe.layer(), get("/"), response(status, &[], body)).body_mut());
            assert_eq!(probe.counts(), expected, "{status}");
        }
    }
}

#[test]
fn a_dropped_future_is_cancelled_untimed_and_keeps_its_quota_spent() {
    for was_polled in [false, true] {
        let probe = Probe::per_second(1);
        let mut service = probe.layer().layer(service_fn(|()| pending::<io::Result<()>>()));
        let mut call = service.call(());
        if was_polled {
            assert!((&mut call).now_or_never().is_none());
        }
        assert_eq!(probe.counts(), UNDECIDED);

        drop(call);
        assert_eq!(probe.counts(), CANCELLED);
        assert_eq!(probe.stats.total().rt, None);
        assert!(service.call(()).now_or_never().unwrap().is_err());
    }
}

#[test]
fn a_panic_in_call_is_an_exception() {
    let probe = Probe::unlimited();
    let inner = service_fn(|()| -> Ready<io::Result<()>> { planned_panic() });

    assert_panics(|| probe.layer().layer(inner).call(()));
    assert_eq!(probe.counts(), FAILED);
}

#[tokio::test]
async fn a_panic_that_ends_its_task_is_an_exception() {
    let probe = Probe::unlimited();
    let call = probe.layer().layer(service_fn(|()| panicking())).oneshot(());

    assert!(tokio::spawn(call).await.unwrap_err().is_panic());
    assert_eq!(probe.counts(), FAILED);
}

/// The drop comes after the unwinding, so it looks like any other.
#[test]
fn a_panic_in_a_future_that_is_dropped_later_is_an_exception() {
    let probe = Probe::unlimited();
    let mut call = Box::pin(probe.layer().layer(service_fn(|()| panicking())).call(()));

    assert_panics(|| call.as_mut().now_or_never());
    drop(call);
    assert_eq!(probe.counts(), FAILED);
}

#[tokio::test]
async fn a_panic_is_one_exception_on_either_side_of_catch_panic() {
    let app = Router::new().route("/", routing::get(panicking));
    let (inside, outside) = (Probe::unlimited(), Probe::unlimited());
    let mut app = app.layer(inside.layer()).layer(CatchPanicLayer::new()).layer(outside.layer());

    assert_eq!(send(&mut app, get("/")).await.status(), 500);
    assert_eq!((inside.counts(), outside.counts()), (FAILED, FAILED));
}

#[test]
fn rt_is_the_time_of_the_inner_future_alone() {
    let probe = Probe::unlimited();
    let (respond, responded) = oneshot::channel();
    let mut responded = Some(responded);
    let mut service = probe.layer().layer(service_fn(|_| responded.take().unwrap()));

    service.ready().now_or_never().unwrap().unwrap();
    probe.clock.advance(ms(500));
    let mut call = service.call(get("/"));
    assert!((&mut call).now_or_never().is_none());
    probe.clock.advance(ms(20));
    respond.send(Response::new(Script::new([Step::Data("slowly read")]))).unwrap();
    let mut response = call.now_or_never().unwrap().unwrap();
    probe.clock.advance(ms(3_600_000));
    drain(response.body_mut());

    let rt = probe.stats.total().rt.unwrap();
    assert_eq!((rt.samples(), rt.max()), (1, ms(20)));
    assert_eq!(probe.counts(), SUCCEEDED);
}

#[test]
fn a_refusal_is_neither_timed_nor_in_flight() {
    let probe = Probe::per_second(0);
    let _unread = through(probe.layer(), get("/"), Response::default());

    assert_eq!(probe.counts(), REFUSED);
    assert_eq!(probe.stats.total().rt, None);
}
