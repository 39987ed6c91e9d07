use std::fmt;

use bytes::Bytes;
use http::request::Parts;
use http::{Extensions, Method, Request, Response, Version, header::UPGRADE};
use http_body::Body;

use super::body::ResponseBody;
use super::grpc::{self, Outcomes};
use super::head::ByHead;
use super::quota_headers::{Report, Reporting};
use super::refusal;
use crate::admission::{CallHandle, Permit, Rejected};
use crate::layer::QuotaHeaders;
use crate::layer::{Auto, BoxError, BoxErrors, Protocol, Quotas};
use crate::sync::LocalArc;

type Refuse = dyn Fn(&Parts, Rejected) -> Response<Bytes> + Send + Sync;

/// Refuses with an HTTP or gRPC response, and judges a call by its status and its body's end.
#[derive(Clone)]
pub struct Http {
    pub(super) refuse: Option<LocalArc<Box<Refuse>>>,
    pub(super) grpc: Outcomes,
    pub(super) quota_headers: Option<QuotaHeaders>,
}

impl From<Auto> for Http {
    #[inline]
    fn from(_: Auto) -> Self {
        Self { refuse: None, grpc: Outcomes::USUAL, quota_headers: None }
    }
}

impl<ReqBody, B: Body, Err> Protocol<Request<ReqBody>, Response<B>, Err> for Http {
    type Response = Response<ResponseBody<B>>;
    type Error = Err;
    type Judge = Reporting<ByHead>;

    fn reports_quotas(&self) -> bool {
        self.quota_headers.is_some()
    }

    #[inline(always)]
    fn is_preflight(request: &Request<ReqBody>) -> bool {
        super::is_preflight(request)
    }

    fn inner_error(error: Err) -> Err {
        error
    }

    #[inline]
    fn refuse(
        &self,
        request: Request<ReqBody>,
        rejected: Rejected,
        quotas: impl Quotas,
    ) -> Result<Self::Response, Err> {
        let grpc = grpc::get_content_type(request.headers());
        let is_head_request = request.method() == Method::HEAD;
        let mut response = match &self.refuse {
            Some(refuse) => {
                refusal::complete(refuse(&request.into_parts().0, rejected), &rejected, grpc)
            }
            None => refusal::usual(&rejected, grpc),
        };
        if let Some(style) = self.quota_headers.or(quotas.style()) {
            Report::new(style, quotas.get()).write(response.headers_mut());
        }
        // hyper's HTTP/2 server would send the text, which a client takes for a protocol error.
        if is_head_request {
            refusal::strip_body(&mut response);
        }
        Ok(response.map(ResponseBody::refusal))
    }

    #[inline(always)]
    fn needs_handle(request: &Request<ReqBody>) -> bool {
        is_upgrade(request)
    }

    fn attach_handle(request: &mut Request<ReqBody>, permit: Permit) -> Permit {
        insert_handle(request.extensions_mut(), permit)
    }

    #[inline]
    fn judge(&self, request: &Request<ReqBody>, quotas: impl Quotas) -> Self::Judge {
        let report = self
            .quota_headers
            .or(quotas.style())
            .map(|style| Box::new(Report::new(style, quotas.get())));
        Reporting(ByHead::new(request, self.grpc), report)
    }
}

impl<ReqBody, B: Body, Err> Protocol<Request<ReqBody>, Response<B>, Err> for Auto {
    type Response = Response<ResponseBody<B>>;
    type Error = Err;
    type Judge = ByHead;

    #[inline(always)]
    fn is_preflight(request: &Request<ReqBody>) -> bool {
        super::is_preflight(request)
    }

    fn inner_error(error: Err) -> Err {
        error
    }

    #[inline]
    fn refuse(
        &self,
        request: Request<ReqBody>,
        rejected: Rejected,
        quotas: impl Quotas,
    ) -> Result<Self::Response, Err> {
        Http::from(Self).refuse(request, rejected, quotas)
    }

    #[inline(always)]
    fn needs_handle(request: &Request<ReqBody>) -> bool {
        is_upgrade(request)
    }

    fn attach_handle(request: &mut Request<ReqBody>, permit: Permit) -> Permit {
        insert_handle(request.extensions_mut(), permit)
    }

    #[inline]
    fn judge(&self, request: &Request<ReqBody>, _: impl Quotas) -> ByHead {
        ByHead::new(request, Outcomes::USUAL)
    }
}

#[inline(always)]
fn is_upgrade<B>(request: &Request<B>) -> bool {
    request.method() == Method::CONNECT
        || request.version() < Version::HTTP_2 && request.headers().contains_key(UPGRADE)
}

#[cold]
fn insert_handle(extensions: &mut Extensions, permit: Permit) -> Permit {
    let (handle, permit) = CallHandle::attach(permit, extensions.remove());
    extensions.insert(handle);
    permit
}

/// Judges a call as [`Http`] does, and refuses with a boxed [`Rejected`] error.
/// See [`http_client`](crate::SlidingWindowLayer::http_client).
#[derive(Clone, Debug)]
pub struct HttpClient(pub(super) Outcomes);

impl<ReqBody, B, Err> Protocol<Request<ReqBody>, Response<B>, Err> for HttpClient
where
    B: Body,
    Err: Into<BoxError>,
{
    type Response = Response<ResponseBody<B>>;
    type Error = BoxError;
    type Judge = BoxErrors<ByHead>;

    fn inner_error(error: Err) -> BoxError {
        error.into()
    }

    fn refuse(
        &self,
        _: Request<ReqBody>,
        rejected: Rejected,
        _: impl Quotas,
    ) -> Result<Self::Response, BoxError> {
        Err(Box::new(rejected))
    }

    #[inline]
    fn judge(&self, request: &Request<ReqBody>, _: impl Quotas) -> Self::Judge {
        BoxErrors(ByHead::new(request, self.0))
    }
}

impl fmt::Debug for Http {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Http").finish_non_exhaustive()
    }
}
