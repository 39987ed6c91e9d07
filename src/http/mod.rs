//! HTTP and gRPC: refusals, outcomes and the body that follows a call to its end.

mod body;
mod grpc;
mod head;
pub mod key;
mod protocol;
mod quota_headers;
mod refusal;

use std::time::Duration;

pub use body::ResponseBody;
use bytes::Bytes;
use http::header::{ACCESS_CONTROL_REQUEST_METHOD, ORIGIN};
use http::request::Parts;
use http::{Method, Request, Response};
pub use protocol::{Http, HttpClient};

use crate::admission::Rejected;
use crate::layer::QuotaHeaders;
use crate::layer::SlidingWindowLayer;
use crate::outcome::Outcome;
use crate::sync::LocalArc;

/// Whether a browser is asking for permission to make a cross-origin request.
#[inline(always)]
pub(crate) fn is_preflight<B>(request: &Request<B>) -> bool {
    request.method() == Method::OPTIONS
        && [ORIGIN, ACCESS_CONTROL_REQUEST_METHOD]
            .iter()
            .all(|name| request.headers().contains_key(name))
}

/// Rounded up, so that a client that obeys is not early.
fn whole_seconds(time: Duration) -> u64 {
    time.as_secs() + u64::from(time.subsec_nanos() > 0)
}

/// Settings for HTTP and gRPC.
impl<H, P: Into<Http>, D> SlidingWindowLayer<H, P, D> {
    /// Answers a refused request with your own response: another text, a redirect, a cached page.
    ///
    /// A 429 or 503 gets a `Retry-After` unless it has one. A gRPC client cannot read an HTTP
    /// refusal, so it gets the usual one, unless your response has a `grpc-status` header; then it
    /// gets your headers, with no body.
    ///
    /// ```
    /// use axum::http::{Response, StatusCode, header::CONTENT_TYPE};
    /// use tower_sliding_window::{Rule, SlidingWindowLayer};
    ///
    /// let layer = SlidingWindowLayer::new(Rule::per_second(100)).http_refusal(|_request, _why| {
    ///     Response::builder()
    ///         .status(StatusCode::TOO_MANY_REQUESTS)
    ///         .header(CONTENT_TYPE, "application/json")
    ///         .body(r#"{"error":"slow down"}"#.into())
    ///         .unwrap()
    /// });
    /// # let _: axum::Router = axum::Router::new().layer(layer);
    /// ```
    pub fn http_refusal(
        self,
        refuse: impl Fn(&Parts, Rejected) -> Response<Bytes> + Send + Sync + 'static,
    ) -> SlidingWindowLayer<H, Http, D> {
        self.map_protocol(|p| Http { refuse: Some(LocalArc::new(Box::new(refuse))), ..p.into() })
    }

    /// Tells clients their quota in the headers of every response, refusals included.
    ///
    /// Dry-run limits and exempt requests are left out. Nested layers add their IETF members to one
    /// another's, and leave the `X-RateLimit` headers of the limit with least left.
    ///
    /// ```
    /// use tower_sliding_window::{QuotaHeaders, Rule, SlidingWindowLayer};
    ///
    /// let layer =
    ///     SlidingWindowLayer::new(Rule::per_minute(60)).quota_headers(QuotaHeaders::IetfDraft10);
    /// # let _: axum::Router = axum::Router::new().layer(layer);
    /// ```
    pub fn quota_headers(self, style: QuotaHeaders) -> SlidingWindowLayer<H, Http, D> {
        self.map_protocol(|protocol| Http { quota_headers: Some(style), ..protocol.into() })
    }

    /// Decides the outcome of each gRPC status code, in headers or in trailers. `None` keeps the
    /// usual one: 0 is a success; 2, 4 and 13 to 15 are exceptions; the rest are client errors.
    ///
    /// The closure is asked here, once for each code.
    ///
    /// ```
    /// use tower_sliding_window::{Outcome, Rule, SlidingWindowLayer};
    ///
    /// let layer = SlidingWindowLayer::new(Rule::unlimited())
    ///     .classify_grpc(|code| (code == tonic::Code::Aborted as u32).then_some(Outcome::Exception));
    /// ```
    pub fn classify_grpc(
        self,
        classify: impl Fn(u32) -> Option<Outcome>,
    ) -> SlidingWindowLayer<H, Http, D> {
        self.map_protocol(|protocol| {
            let http = protocol.into();
            Http { grpc: http.grpc.overruled(classify), ..http }
        })
    }

    /// For an HTTP or gRPC client that must tell its own refusal from the server's: refuses with a
    /// boxed [`Rejected`] error, and still reads statuses and follows streams. It sends no response
    /// of its own, so it replaces `http_refusal` and `quota_headers`.
    ///
    /// ```
    /// use tonic::transport::Endpoint;
    /// use tower::Layer;
    /// use tower_sliding_window::{Rule, SlidingWindowLayer};
    ///
    /// # #[tokio::main] async fn main() {
    /// let channel = Endpoint::from_static("http://127.0.0.1:50051").connect_lazy();
    /// let limited = SlidingWindowLayer::new(Rule::per_second(10)).http_client().layer(channel);
    /// let client = tonic_health::pb::health_client::HealthClient::new(limited);
    /// # }
    /// ```
    pub fn http_client(self) -> SlidingWindowLayer<H, HttpClient, D> {
        self.map_protocol(|protocol| HttpClient(protocol.into().grpc))
    }
}
