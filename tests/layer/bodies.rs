//! Each way that a response's body ends, and the in-flight slot that it holds until then.
//!
//! Every test reads the counters while the body is still alive, since a drop frees the slot anyway.

use http::Response;
use http_body::Body;
use tower_sliding_window::ResponseBody;

use crate::support::assert_panics;
use crate::support::body::Step::{Data, Error, Panic, Stall, Trailers};
use crate::support::body::{Polled, Script, drain, poll_once};
use crate::support::http::{get, head, response, through};
use crate::support::probe::{CANCELLED, Counts, FAILED, Probe, SUCCEEDED, UNDECIDED};

const SUCCEEDED_AND_SENDING: Counts = Counts { in_flight: 1, ..SUCCEEDED };

fn open(response: Response<Script>) -> (Probe, ResponseBody<Script>) {
    let probe = Probe::unlimited();
    let body = through(probe.layer(), get("/"), response).into_body();
    (probe, body)
}

fn endless() -> Script {
    Script::new([Stall])
}

#[test]
fn a_head_request_ends_at_the_head() {
    let probe = Probe::unlimited();
    let _unread = through(probe.layer(), head("/"), Response::new(endless()));
    assert_eq!(probe.counts(), SUCCEEDED);
}

#[test]
fn a_status_that_has_no_body_ends_at_the_head() {
    for status in [100, 101, 204, 304] {
        let (probe, _unread) = open(response(status, &[("content-length", "5")], endless()));
        assert_eq!(probe.counts(), SUCCEEDED, "{status}");
    }
}

#[test]
fn an_empty_body_ends_at_the_head() {
    for empty in [
        Response::new(Script::default().announcing_its_end()),
        Response::new(endless().sized(0)),
        response(200, &[("content-length", "0")], endless()),
    ] {
        let (probe, _unread) = open(empty.clone());
        assert_eq!(probe.counts(), SUCCEEDED, "{empty:?}");
    }
}

#[test]
fn a_body_of_known_size_has_its_outcome_at_the_head_and_its_slot_until_the_last_byte() {
    let body = Script::new([Data("abc"), Data("de")]);
    for known in [
        Response::new(body.clone().sized(5).announcing_its_end()),
        response(200, &[("content-length", "5")], body),
    ] {
        let (probe, mut body) = open(known);
        assert_eq!(probe.counts(), SUCCEEDED_AND_SENDING);
        assert_eq!(poll_once(&mut body), Polled::Data("abc".into()));
        assert_eq!(probe.counts(), SUCCEEDED_AND_SENDING);
        assert_eq!(poll_once(&mut body), Polled::Data("de".into()));
        assert_eq!(probe.counts(), SUCCEEDED);
    }
}

#[test]
fn a_stream_is_undecided_until_the_poll_that_ends_it() {
    for (script, last_poll, expected) in [
        (Script::new([Data("a")]), Polled::End, SUCCEEDED),
        (Script::new([Data("a"), Trailers]), Polled::Trailers, SUCCEEDED),
        (Script::new([Data("a"), Error]), Polled::Error, FAILED),
        (
            Script::new([Data("a"), Data("z")]).announcing_its_end(),
            Polled::Data("z".into()),
            SUCCEEDED,
        ),
    ] {
        let (probe, mut body) = open(Response::new(script));
        assert_eq!(poll_once(&mut body), Polled::Data("a".into()));
        assert_eq!(probe.counts(), UNDECIDED, "before {last_poll:?}");
        assert_eq!(poll_once(&mut body), last_poll);
        assert_eq!(probe.counts(), expected, "at {last_poll:?}");

        drain(&mut body);
        drop(body);
        assert_eq!(probe.counts(), expected, "after {last_poll:?}");
    }
}

#[test]
fn a_stream_that_is_dropped_early_is_cancelled() {
    let (probe, mut body) = open(Response::new(Script::new([Data("a"), Stall])));
    drain(&mut body);
    assert_eq!(probe.counts(), UNDECIDED);

    drop(body);
    assert_eq!(probe.counts(), CANCELLED);
}

#[test]
fn a_drop_frees_the_slot_and_leaves_a_known_outcome_alone() {
    for (known, expected) in
        [(Response::new(endless().sized(5)), SUCCEEDED), (response(500, &[], endless()), FAILED)]
    {
        let (probe, body) = open(known);
        assert_eq!(probe.counts(), Counts { in_flight: 1, ..expected });
        drop(body);
        assert_eq!(probe.counts(), expected);
    }
}

#[test]
fn an_error_after_the_outcome_is_known_is_not_counted_again() {
    let (probe, mut body) = open(Response::new(Script::new([Error]).sized(5)));
    assert_eq!(poll_once(&mut body), Polled::Error);
    assert_eq!(probe.counts(), SUCCEEDED);
}

#[test]
fn an_unreadable_content_length_makes_a_stream() {
    for length in ["many", "-1", "99999999999999999999"] {
        let (probe, _unread) = open(response(200, &[("content-length", length)], endless()));
        assert_eq!(probe.counts(), UNDECIDED, "{length}");
    }
}

#[test]
fn a_panic_in_a_stream_is_an_exception_whenever_the_body_is_dropped() {
    let (probe, mut body) = open(Response::new(Script::new([Data("a"), Panic])));
    assert_panics(move || drain(&mut body));
    assert_eq!(probe.counts(), FAILED, "dropped by the unwinding");

    let (probe, mut body) = open(Response::new(Script::new([Data("a"), Panic])));
    assert_panics(|| drain(&mut body));
    drop(body);
    assert_eq!(probe.counts(), FAILED, "dropped after the panic was caught");
}

#[test]
fn the_inner_bodys_size_and_end_show_through() {
    let (_, mut body) =
        open(Response::new(Script::new([Data("abc")]).sized(3).announcing_its_end()));
    assert_eq!((body.size_hint().exact(), body.is_end_stream()), (Some(3), false));
    poll_once(&mut body);
    assert_eq!((body.size_hint().exact(), body.is_end_stream()), (Some(0), true));
}
