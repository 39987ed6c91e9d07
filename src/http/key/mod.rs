//! Ready-made keys for [`key_by`](crate::SlidingWindowLayer::key_by).

mod address;
mod canonical;
mod forwarded;
mod proxies;

use std::borrow::Cow;

pub use address::ClientAddress;
use canonical::{normalize_credentials, normalize_host};
use http::header::HOST;
use http::{HeaderName, Request};
pub use proxies::{ParseProxiesError, ProxyHeader, TrustedProxies};

use super::grpc::Family;
use crate::admission::Call;
pub use crate::layer::KeySource;
#[cfg(feature = "redis")]
pub use crate::layer::SharedKeySource;
use crate::layer::{self, KeyHasher, LocalHasher, WarningSlot};

/// Keys by a header's value. For text it is the key that [`Call::key`] makes of a `&str`.
///
/// A request in which the header is missing, empty or repeated has no key. The limiter and the
/// application might otherwise each read a different line.
///
/// Spellings that HTTP defines as equal are one key, which is that of the usual spelling:
///
/// | Header | Usual spelling | The same key |
/// |---|---|---|
/// | `host`, `x-forwarded-host`, `origin` | `a.test` | `A.test`, `a.test.`, `a.test:80`, `a.test:443` |
/// | `authorization`, `proxy-authorization` | `Bearer abc` | `bearer abc`, more spaces before `abc` |
///
/// `host` is also read from the URI, where HTTP/2 has it. A request whose URI and `Host` header name
/// different hosts has no key.
///
/// ```
/// use tower_sliding_window::{Rule, SlidingWindowLayer, key};
///
/// let layer = SlidingWindowLayer::new(Rule::per_minute(60).per_key())
///     .key_by(key::Header::new("x-api-key"));
/// # let _: axum::Router = axum::Router::new().layer(layer);
/// ```
#[derive(Clone, Debug)]
pub struct Header {
    name: HeaderName,
    syntax: Syntax,
}

/// Decides which spellings of a value are equal.
#[derive(Clone, Copy, Debug)]
enum Syntax {
    Opaque,
    Host,
    Credentials,
}

impl Header {
    /// The header with this name, in any case.
    ///
    /// # Panics
    ///
    /// If `name` cannot be a header's name.
    #[track_caller]
    pub fn new(name: impl AsRef<str>) -> Self {
        let Ok(name) = name.as_ref().parse::<HeaderName>() else {
            panic!("{:?} is not a header's name", name.as_ref())
        };
        let syntax = match name.as_str() {
            "host" | "x-forwarded-host" | "origin" => Syntax::Host,
            "authorization" | "proxy-authorization" => Syntax::Credentials,
            _ => Syntax::Opaque,
        };
        Self { name, syntax }
    }

    #[inline]
    fn get_value<'a, B>(&self, request: &'a Request<B>) -> Option<Cow<'a, [u8]>> {
        // HTTP/1 parsers strip the whitespace around a value, and HTTP/2 parsers may not.
        let value = only_value(request.headers(), &self.name).map(<[u8]>::trim_ascii);
        let key = match self.syntax {
            Syntax::Opaque => value?.into(),
            Syntax::Credentials => normalize_credentials(value?),
            Syntax::Host if self.name == HOST => get_host(request, value)?,
            Syntax::Host => normalize_host(value?),
        };
        Some(key).filter(|key| !key.is_empty())
    }
}

/// The one host that the URI and the `Host` header, whose only value is `header`, agree on.
fn get_host<'a, B>(request: &'a Request<B>, header: Option<&'a [u8]>) -> Option<Cow<'a, [u8]>> {
    let from_header = header.map(normalize_host);
    let Some(authority) = request.uri().authority() else { return from_header };
    let from_uri = normalize_host(authority.as_str().rsplit('@').next()?.as_bytes());
    let is_agreed =
        !request.headers().contains_key(HOST) || from_header.as_ref() == Some(&from_uri);
    is_agreed.then_some(from_uri)
}

impl<B> layer::SharedKeySource<Request<B>> for Header {
    #[inline]
    fn extract_key(&self, request: &Request<B>, hasher: &impl KeyHasher) -> Option<Call> {
        self.get_value(request).map(|value| hasher.hash_bytes(&value))
    }
}

#[inline]
pub(crate) fn only_value<'a>(headers: &'a http::HeaderMap, name: &HeaderName) -> Option<&'a [u8]> {
    let mut values = headers.get_all(name).iter();
    values.next().filter(|_| values.next().is_none()).map(|value| value.as_bytes())
}

/// Keys by the route's template, such as `/users/{id}`. A request that matched no route has no key.
///
/// axum knows the route inside `Router::layer` and `route_layer`, and not around a whole `Router`.
#[cfg(feature = "axum")]
#[derive(Clone, Copy, Debug)]
pub struct AxumRoute;

#[cfg(feature = "axum")]
impl<B> layer::SharedKeySource<Request<B>> for AxumRoute {
    #[inline]
    fn extract_key(&self, request: &Request<B>, hasher: &impl KeyHasher) -> Option<Call> {
        let route = request.extensions().get::<axum::extract::MatchedPath>()?;
        Some(hasher.hash_bytes(route.as_str().as_bytes()))
    }
}

/// Keys a gRPC or gRPC-Web request by its method, such as `/shop.Cart/Add`. Any other request has
/// no key.
#[derive(Clone, Copy, Debug)]
pub struct GrpcMethod;

impl<B> layer::SharedKeySource<Request<B>> for GrpcMethod {
    #[inline]
    fn extract_key(&self, request: &Request<B>, hasher: &impl KeyHasher) -> Option<Call> {
        Family::of(request.headers()).map(|_| hasher.hash_bytes(request.uri().path().as_bytes()))
    }
}

/// A blanket implementation would conflict with the one for closures.
macro_rules! impl_key_source {
    ($($source:ty),*) => {$(
        impl<B> KeySource<Request<B>> for $source {
            #[inline]
            fn call(&self, request: &Request<B>) -> Option<Call> {
                layer::SharedKeySource::extract_key(self, request, &LocalHasher)
            }

            fn get_warning_slot(&self) -> Option<WarningSlot> {
                layer::SharedKeySource::<Request<B>>::get_warning_slot(self)
            }
        }
    )*};
}

impl_key_source!(Header, GrpcMethod, ClientAddress);
#[cfg(feature = "axum")]
impl_key_source!(AxumRoute);
