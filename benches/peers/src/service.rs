//! The service under every layer, and the ways to call it.

use std::convert::Infallible;
use std::future::{Ready, ready};
use std::hint::black_box;
use std::pin::pin;
use std::task::{Context, Poll, Waker};

use axum::body::Body;
use axum::response::IntoResponse;
use http::{Request, Response};
use tower::Service;

#[derive(Clone, Copy)]
pub struct Hello {
    pub with_body: bool,
}

impl<B> Service<Request<B>> for Hello {
    type Response = Response<Body>;
    type Error = Infallible;
    type Future = Ready<Result<Response<Body>, Infallible>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        Poll::Ready(Ok(()))
    }

    #[inline(never)]
    fn call(&mut self, request: Request<B>) -> Self::Future {
        black_box(&request);
        ready(Ok(if self.with_body { "hello".into_response() } else { Response::default() }))
    }
}

/// What every layer makes of [`Hello`].
pub trait HttpService<B = ()>:
    Service<Request<B>, Response = Response<Self::Body>> + Send + 'static
{
    type Body: http_body::Body + Unpin;
}

impl<S, B, ResBody> HttpService<B> for S
where
    S: Service<Request<B>, Response = Response<ResBody>> + Send + 'static,
    ResBody: http_body::Body + Unpin,
{
    type Body = ResBody;
}

/// Drives one request as a server does, and says whether it was served.
#[inline]
pub fn serve<B>(service: &mut impl HttpService<B>, request: Request<B>) -> bool {
    use http_body::Body as _;

    let cx = &mut Context::from_waker(Waker::noop());
    if service.poll_ready(cx).is_pending() {
        return false;
    }
    let Poll::Ready(Ok(response)) = &mut pin!(service.call(request)).poll(cx) else {
        panic!("the service neither waits nor fails");
    };
    let response = black_box(response);
    let mut body = std::pin::Pin::new(response.body_mut());
    while !body.is_end_stream() {
        let _frame = black_box(body.as_mut().poll_frame(cx));
    }
    response.status().is_success()
}

/// Serves as hyper's adapter and axum do: on a clone of the service.
#[inline]
pub fn serve_on_clone<B>(service: &(impl HttpService<B> + Clone), request: Request<B>) -> bool {
    serve(&mut service.clone(), request)
}
