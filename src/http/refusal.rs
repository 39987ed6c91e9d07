//! The responses to a refused request.

use std::time::Duration;

use bytes::Bytes;
use http::header::{CONTENT_LENGTH, CONTENT_TYPE, RETRY_AFTER};
use http::{HeaderValue, Response, StatusCode};

use super::{grpc, whole_seconds};
use crate::admission::{Reason, Rejected};

/// How a kind of refusal is put in each protocol.
struct Wording {
    status: StatusCode,
    text: &'static str,
    grpc_status: HeaderValue,
    grpc_message: HeaderValue,
}

static QUOTA: Wording = Wording {
    status: StatusCode::TOO_MANY_REQUESTS,
    text: "Too Many Requests\n",
    grpc_status: HeaderValue::from_static("8"),
    grpc_message: HeaderValue::from_static("rate limit exceeded"),
};

static OVERLOAD: Wording = Wording {
    status: StatusCode::SERVICE_UNAVAILABLE,
    text: "Service Unavailable\n",
    grpc_status: HeaderValue::from_static("14"),
    grpc_message: HeaderValue::from_static("service unavailable"),
};

fn wording(rejected: &Rejected) -> &'static Wording {
    match rejected.reason() {
        Reason::QuotaSpent(_) | Reason::NeverFits(_) | Reason::QueueFull(_) => &QUOTA,
        // The client's own excess must not look like a server error to a load balancer.
        Reason::TooManyInFlight { per_key: true, .. } => &QUOTA,
        Reason::TooManyInFlight { per_key: false, .. }
        | Reason::BreakerOpen
        | Reason::StoreDown
        | Reason::StoreQueueFull => &OVERLOAD,
    }
}

/// `grpc_content_type` is that of the request, if it is a gRPC call.
pub(super) fn usual(
    rejected: &Rejected,
    grpc_content_type: Option<HeaderValue>,
) -> Response<Bytes> {
    match grpc_content_type {
        Some(content_type) => trailers_only(rejected, content_type),
        None => plain_text(rejected),
    }
}

/// Fills in what the user's response leaves out and a client needs.
pub(super) fn complete(
    mut response: Response<Bytes>,
    rejected: &Rejected,
    grpc_content_type: Option<HeaderValue>,
) -> Response<Bytes> {
    if let Some(content_type) = grpc_content_type {
        let mut refusal = trailers_only(rejected, content_type);
        if response.headers().contains_key(&grpc::STATUS) {
            refusal.headers_mut().remove(&grpc::MESSAGE);
            response.headers_mut().remove(CONTENT_TYPE);
            response.headers_mut().remove(CONTENT_LENGTH);
            refusal.headers_mut().extend(response.into_parts().0.headers);
        }
        return refusal;
    }
    let asks_to_wait = [QUOTA.status, OVERLOAD.status].contains(&response.status());
    if let Some(wait) = rejected.retry_after().filter(|_| asks_to_wait) {
        response.headers_mut().entry(RETRY_AFTER).or_insert_with(|| retry_after(wait));
    }
    response
}

/// Makes the response to a GET into the response to a HEAD, which states the same length.
pub(super) fn strip_body(response: &mut Response<Bytes>) {
    let length = std::mem::take(response.body_mut()).len();
    if length > 0 {
        response.headers_mut().entry(CONTENT_LENGTH).or_insert(length.into());
    }
}

fn plain_text(rejected: &Rejected) -> Response<Bytes> {
    let Wording { status, text, .. } = wording(rejected);
    let mut response = Response::new(Bytes::from_static(text.as_bytes()));
    *response.status_mut() = *status;
    let headers = response.headers_mut();
    headers.insert(CONTENT_TYPE, const { HeaderValue::from_static("text/plain") });
    if let Some(wait) = rejected.retry_after() {
        headers.insert(RETRY_AFTER, retry_after(wait));
    }
    response
}

fn retry_after(wait: Duration) -> HeaderValue {
    match whole_seconds(wait) {
        // The usual answer, without an allocation.
        0 | 1 => const { HeaderValue::from_static("1") },
        seconds => seconds.into(),
    }
}

/// A client can retry a call only if its refusal is one frame of headers.
fn trailers_only(rejected: &Rejected, content_type: HeaderValue) -> Response<Bytes> {
    let Wording { grpc_status, grpc_message, .. } = wording(rejected);
    let mut response = Response::new(Bytes::new());
    let headers = response.headers_mut();
    headers.insert(CONTENT_TYPE, content_type);
    headers.insert(&grpc::STATUS, grpc_status.clone());
    headers.insert(&grpc::MESSAGE, grpc_message.clone());
    let pushback = match (rejected.retry_after(), rejected.reason()) {
        (Some(wait), _) => Some(wait.as_nanos().div_ceil(1_000_000).try_into().unwrap_or(i32::MAX)),
        // Negative means "do not retry", and none leaves the client to its own back-off.
        (None, Reason::NeverFits(_)) => Some(-1),
        (None, _) => None,
    };
    headers.extend(pushback.map(|pushback| (grpc::PUSHBACK.clone(), pushback.into())));
    response
}
