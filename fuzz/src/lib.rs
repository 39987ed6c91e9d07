//! What the targets share.

use std::convert::Infallible;
use std::fmt::{Debug, Display};
use std::future::ready;
use std::str::FromStr;

use futures_util::FutureExt;
use http::{Request, Response, StatusCode};
use tower::{Layer, ServiceExt, service_fn};
use tower_sliding_window::{Registry, SlidingWindowLayer, Stats};

/// The value, which must print and parse back equal. An error must be short, however long the text.
pub fn round_trip<T>(text: &str) -> Option<T>
where
    T: FromStr<Err: Display + Debug + PartialEq> + Display + Debug + PartialEq,
{
    let parsed = text.parse::<T>();
    match &parsed {
        Ok(value) => assert_eq!(value.to_string().parse(), parsed),
        Err(error) => assert!(error.to_string().len() < 1_000, "{error}"),
    }
    parsed.ok()
}

/// What the registry answers in front of a service that says 200. `None` if the request would wait.
pub fn status(registry: &Registry, request: Request<()>) -> Option<StatusCode> {
    let inner = service_fn(|_| ready(Ok::<_, Infallible>(Response::new(String::new()))));
    let service = SlidingWindowLayer::from(registry.clone()).layer(inner);
    let Ok(response) = service.oneshot(request).now_or_never()?;
    Some(response.status())
}

pub fn assert_at_rest(stats: &Stats) {
    let total = stats.total();
    assert_eq!(total.pass, total.success + total.exception + total.cancelled, "{total}");
    assert_eq!((stats.in_flight(), stats.waiting()), (0, 0));
}
