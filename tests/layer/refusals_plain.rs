//! What a refused caller is told when the service does not speak HTTP.

use std::cell::Cell;
use std::future::{Ready, ready};
use std::io;
use std::time::Duration;

use tower::{Layer, ServiceExt, service_fn};
use tower_sliding_window::{PlainRequest, Reason, Rejected};

use crate::support::ms;
use crate::support::probe::{Counts, FAILED, Probe, SERVED_THEN_REFUSED};

fn echo<T>(request: T) -> Ready<io::Result<T>> {
    ready(Ok(request))
}

#[tokio::test]
async fn the_error_says_which_limit_is_spent_and_for_how_long() {
    let probe = Probe::per_second(1);
    let service = probe.layer().layer(service_fn(echo));
    assert_eq!(service.clone().oneshot("first").await.unwrap(), "first");
    probe.clock.advance(ms(300));

    let error = service.oneshot("second").await.unwrap_err();
    let rejected = error.downcast_ref::<Rejected>().unwrap();
    assert!(matches!(rejected.reason(), Reason::QuotaSpent(limit) if limit.quota() == 1));
    assert_eq!(rejected.retry_after(), Some(ms(700)));
    assert_eq!(error.to_string(), "the rate limit of 1/s is spent; retry after 700ms");
    assert_eq!(probe.counts(), SERVED_THEN_REFUSED);
}

#[tokio::test]
async fn a_call_that_never_fits_says_so() {
    let service = Probe::per_second(0).layer().layer(service_fn(echo));

    let rejected = service.oneshot(()).await.unwrap_err().downcast::<Rejected>().unwrap();
    assert!(matches!(rejected.reason(), Reason::NeverFits(_)));
    assert_eq!(rejected.retry_after(), None);
}

#[tokio::test]
async fn a_refused_request_never_reaches_the_service() {
    let calls = Cell::new(0);
    let service = Probe::per_second(2).layer().layer(service_fn(|()| {
        calls.set(calls.get() + 1);
        echo(())
    }));

    for n in 0..5 {
        assert_eq!(service.clone().oneshot(()).await.is_ok(), n < 2);
    }
    assert_eq!(calls.get(), 2);
}

#[tokio::test]
async fn one_line_marks_a_request_type_of_your_own() {
    #[derive(Debug)]
    struct Job;
    impl PlainRequest for Job {}

    let service = Probe::per_second(0).layer().layer(service_fn(echo));
    assert!(service.oneshot(Job).await.unwrap_err().is::<Rejected>());
}

#[tokio::test]
async fn reject_with_error_takes_any_request_and_keeps_inner_errors_apart() {
    let probe = Probe::per_second(1);
    let failing = service_fn(|_: Duration| ready(Err::<(), _>(io::Error::other("down"))));
    let service = probe.layer().reject_with_error().layer(failing);

    assert!(service.clone().oneshot(ms(1)).await.unwrap_err().is::<io::Error>());
    assert!(service.oneshot(ms(1)).await.unwrap_err().is::<Rejected>());
    assert_eq!(probe.counts(), Counts { block: 1, ..FAILED });
}

#[tokio::test]
async fn a_fallback_sees_the_request_and_counts_as_a_block() {
    let probe = Probe::per_second(1);
    let layer = probe.layer().fallback(|request, why| Ok(request + why.retry_after().unwrap()));
    let service = layer.layer(service_fn(echo::<Duration>));

    assert_eq!(service.clone().oneshot(ms(5)).await.unwrap(), ms(5));
    assert_eq!(service.oneshot(ms(5)).await.unwrap(), ms(1005));
    assert_eq!(probe.counts(), SERVED_THEN_REFUSED);
}

#[tokio::test]
async fn a_fallback_keeps_an_error_type_that_cannot_be_boxed() {
    #[derive(Debug, PartialEq)]
    enum Fault {
        Broken,
        Busy,
    }
    let probe = Probe::per_second(1);
    let layer = probe.layer().fallback(|(), _| Err(Fault::Busy));
    let service = layer.layer(service_fn(|()| ready(Err::<(), _>(Fault::Broken))));

    assert_eq!(service.clone().oneshot(()).await, Err(Fault::Broken));
    assert_eq!(service.oneshot(()).await, Err(Fault::Busy));
    assert_eq!(probe.counts(), Counts { block: 1, ..FAILED });
}
