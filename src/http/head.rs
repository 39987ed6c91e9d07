//! What a response's head says about the end of its call.

use http::header::CONTENT_LENGTH;
use http::response::Parts;
use http::{HeaderMap, Method, Request, Response, StatusCode};
use http_body::Body;

use super::body::{OpenCall, ResponseBody};
use super::grpc::{self, Family, Outcomes};
use crate::admission::{CompletionEvent, Permit, ResponseKind};
use crate::layer::Judge;
use crate::outcome::Outcome;

/// Ends the call at the head if it can, and otherwise hands it to the body.
#[derive(Debug)]
pub struct ByHead {
    is_head_request: bool,
    is_connect_request: bool,
    grpc: Outcomes,
}

impl ByHead {
    #[inline]
    pub(super) fn new<B>(request: &Request<B>, grpc: Outcomes) -> Self {
        let method = request.method();
        Self {
            is_head_request: method == Method::HEAD,
            is_connect_request: method == Method::CONNECT,
            grpc,
        }
    }

    /// Returns the response's kind, and the outcome that the user or a gRPC status gives it.
    fn classify_head(
        &self,
        head: &Parts,
        is_grpc: bool,
        classified: Option<Outcome>,
    ) -> (ResponseKind, Option<Outcome>) {
        let stated = classified.or_else(|| head.extensions.get::<Outcome>().copied());
        let by_grpc_status = is_grpc.then(|| self.grpc.stated_in(&head.headers)).flatten();
        let kind = match head.status.as_u16() {
            101 => ResponseKind::Upgrade,
            200..300 if self.is_connect_request => ResponseKind::Upgrade,
            _ if stated.is_some() => ResponseKind::Ordinary,
            300..=303 | 305..=399 => ResponseKind::Redirect,
            408 => ResponseKind::Timeout,
            _ if by_grpc_status == Some(Outcome::ClientError)
                && grpc::is_cancelled(&head.headers) =>
            {
                ResponseKind::Timeout
            }
            _ => ResponseKind::Ordinary,
        };
        (kind, stated.or(by_grpc_status))
    }

    #[inline(always)]
    fn follow<B: Body>(
        self,
        head: &Parts,
        body: &B,
        mut permit: Permit,
        classified: Option<Outcome>,
    ) -> Option<OpenCall> {
        let (status, headers) = (head.status, &head.headers);
        let family = Family::of(headers);
        let size = body.size_hint().exact();
        let declared = match (size, family) {
            (None, None) => declared_length(headers),
            _ => None,
        };
        // A gRPC body of no bytes may still have trailers.
        let size = size.or(declared).filter(|_| family.is_none());
        let is_empty = size.map_or_else(|| body.is_end_stream(), |size| size == 0);

        let is_plain_success = status.is_success()
            && !self.is_connect_request
            && family.is_none()
            && head.extensions.is_empty();
        let (kind, explicit_outcome) = match is_plain_success {
            true => (ResponseKind::Ordinary, classified),
            false => self.classify_head(head, family.is_some(), classified),
        };
        let has_ended = self.is_head_request
            || has_no_body(status)
            || is_empty
            || kind == ResponseKind::Upgrade;

        let at_end = match status.as_u16() {
            500.. => Outcome::Exception,
            400.. => Outcome::ClientError,
            // To a client, a gRPC response that ends with no status has failed.
            _ if family == Some(Family::Native) => Outcome::Exception,
            _ => Outcome::Success,
        };
        let is_known = has_ended
            || size.is_some()
            || status.is_server_error()
            || kind != ResponseKind::Ordinary;
        let outcome = explicit_outcome.or(is_known.then_some(at_end));
        permit.report(CompletionEvent { response: Some(kind), outcome, has_ended });
        if has_ended { None } else { Some(OpenCall { permit, declared, at_end, grpc: self.grpc }) }
    }
}

impl<B: Body, Err> Judge<Result<Response<B>, Err>> for ByHead {
    type Output = Result<Response<ResponseBody<B>>, Err>;

    #[inline(always)]
    fn end(
        self,
        result: Result<Response<B>, Err>,
        permit: Permit,
        classified: Option<Outcome>,
    ) -> Self::Output {
        match result {
            Ok(response) => {
                let (head, body) = response.into_parts();
                let call = self.follow(&head, &body, permit, classified);
                Ok(Response::from_parts(head, ResponseBody::inner(body, call)))
            }
            Err(error) => {
                permit.finish(classified.unwrap_or(Outcome::Exception));
                Err(error)
            }
        }
    }
}

#[inline]
fn has_no_body(status: StatusCode) -> bool {
    matches!(status.as_u16(), ..200 | 204 | 304)
}

fn declared_length(headers: &HeaderMap) -> Option<u64> {
    headers.get(CONTENT_LENGTH)?.to_str().ok()?.parse().ok()
}
