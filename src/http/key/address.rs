use std::fmt;
use std::net::{IpAddr, Ipv6Addr, SocketAddr};
use std::sync::Arc;

use http::header::FORWARDED;
use http::{Extensions, HeaderMap, HeaderName, Request};

use super::proxies::{ProxyHeader, TrustedProxies, X_FORWARDED_FOR};
use crate::admission::Call;
use crate::layer::{KeyHasher, SharedKeySource, WarningSlot};

/// Keys by the client's IP address: the socket's peer, unless that is a proxy that you trust.
///
/// IPv6 clients are grouped by /64, since one host usually has all of it. The constructor names
/// where the server leaves the peer's address; a request without one has no key, unless
/// [`unix`](TrustedProxies) is trusted.
///
/// It logs one warning if a private address that is not trusted sends a forwarding header, since
/// all the clients of that proxy then share one key.
///
/// ```
/// use tower_sliding_window::key::{ClientAddress, ProxyHeader};
/// use tower_sliding_window::{Rule, SlidingWindowLayer};
///
/// let client = ClientAddress::socket_addr().behind("10.0.0.0/8".parse()?, ProxyHeader::XForwardedFor);
/// let layer = SlidingWindowLayer::new(Rule::per_minute(60).per_key()).key_by(client);
/// # let _: axum::Router = axum::Router::new().layer(layer);
/// # Ok::<_, Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone)]
#[must_use]
pub struct ClientAddress {
    peer: fn(&Extensions) -> Option<SocketAddr>,
    /// Whether a request with no peer address may have come over a Unix socket.
    is_unix: fn(&Extensions) -> bool,
    proxies: Option<(TrustedProxies, ProxyHeader)>,
    ipv6_mask: u128,
    /// Shared by clones that trust the same proxies.
    warning: WarningSlot,
}

const UNTRUSTED_PROXY_WARNING: &str = "A private address that is not in `trusted_proxies` sent a \
    forwarding header such as X-Forwarded-For. If it is your proxy, all its clients share one key. \
    Add its network to `trusted_proxies` in the rules file, or to `ClientAddress::behind` in code.";

impl ClientAddress {
    /// The peer is axum's `ConnectInfo<SocketAddr>`, or else `MockConnectInfo`. Serve the app with
    /// `into_make_service_with_connect_info::<SocketAddr>()`.
    #[cfg(feature = "axum")]
    pub fn axum() -> Self {
        use axum::extract::connect_info::{ConnectInfo, MockConnectInfo};
        Self::new(|extensions| {
            let real = extensions.get::<ConnectInfo<SocketAddr>>().map(|info| info.0);
            real.or_else(|| Some(extensions.get::<MockConnectInfo<SocketAddr>>()?.0))
        })
    }

    /// The peer is tonic's `TcpConnectInfo`, which its server sets with or without TLS.
    #[cfg(feature = "tonic")]
    pub fn tonic() -> Self {
        use tonic::transport::server::TcpConnectInfo;
        let is_unix = cfg_select! {
            unix => |extensions: &Extensions| extensions.get::<tonic::transport::server::UdsConnectInfo>().is_some(),
            _ => |_: &Extensions| false,
        };
        Self {
            is_unix,
            ..Self::new(|extensions| extensions.get::<TcpConnectInfo>()?.remote_addr())
        }
    }

    /// The peer is a [`SocketAddr`] that your accept loop puts in the request's extensions.
    pub fn socket_addr() -> Self {
        Self::new(|extensions| extensions.get().copied())
    }

    fn new(peer: fn(&Extensions) -> Option<SocketAddr>) -> Self {
        Self { peer, is_unix: |_| true, proxies: None, ipv6_mask: 0, warning: Arc::default() }
            .ipv6_prefix(64)
    }

    /// Believes `header` when it comes from one of `proxies`.
    ///
    /// A list of hops is read from the right, and the first that is not trusted is the client. An
    /// unreadable hop ends the walk at the last trusted one, as does the 32nd. Empty list elements
    /// are skipped.
    ///
    /// ```
    /// use tower_sliding_window::key::{ClientAddress, ProxyHeader};
    ///
    /// // For a proxy that connects over a Unix socket.
    /// let client = ClientAddress::socket_addr().behind("unix".parse()?, ProxyHeader::XForwardedFor);
    /// let request = http::Request::builder().header("x-forwarded-for", "203.0.113.7").body(())?;
    /// assert_eq!(client.of(&request), Some("203.0.113.7".parse()?));
    /// # Ok::<_, Box<dyn std::error::Error>>(())
    /// ```
    pub fn behind(self, proxies: TrustedProxies, header: ProxyHeader) -> Self {
        Self { proxies: Some((proxies, header)), warning: Arc::default(), ..self }
    }

    /// Groups IPv6 clients by this many leading bits, in place of 64.
    ///
    /// # Panics
    ///
    /// If `bits` is over 128.
    #[track_caller]
    pub fn ipv6_prefix(self, bits: u8) -> Self {
        assert!(bits <= 128, "an IPv6 prefix has at most 128 bits, not {bits}");
        Self { ipv6_mask: !u128::MAX.unbounded_shr(bits.into()), ..self }
    }

    /// The address that is the request's key, with an IPv6 one cut to its prefix. Use it to build a
    /// wider key, such as the address and the route.
    #[inline]
    pub fn of<B>(&self, request: &Request<B>) -> Option<IpAddr> {
        let (extensions, headers) = (request.extensions(), request.headers());
        let peer = (self.peer)(extensions).map(|address| address.ip().to_canonical());
        let client = match (&self.proxies, peer) {
            (Some((proxies, header)), Some(peer)) if proxies.contains(peer) => {
                proxies.find_client(header, headers).unwrap_or(peer)
            }
            (Some((proxies, header)), None) if proxies.has_unix && (self.is_unix)(extensions) => {
                proxies.find_client(header, headers)?
            }
            (_, peer) => peer.inspect(|&peer| self.warn_if_proxy(peer, headers))?,
        };
        Some(match client {
            IpAddr::V6(address) => Ipv6Addr::from_bits(address.to_bits() & self.ipv6_mask).into(),
            IpAddr::V4(_) => client,
        })
    }

    /// Warns once if the untrusted `peer` looks like a proxy.
    #[inline]
    fn warn_if_proxy(&self, peer: IpAddr, headers: &HeaderMap) {
        static X_REAL_IP: HeaderName = HeaderName::from_static("x-real-ip");
        let has_forwarding_header = || match &self.proxies {
            Some((_, header)) => headers.contains_key(header.get_name()),
            None => [&X_FORWARDED_FOR, &FORWARDED, &X_REAL_IP]
                .into_iter()
                .any(|name| headers.contains_key(name)),
        };
        if is_private(peer) && self.warning.get().is_none() && has_forwarding_header() {
            self.warning.get_or_init(log_untrusted_proxy);
        }
    }

    /// Takes over whether `previous` has warned, if both trust the same proxies.
    #[cfg(feature = "rules-file")]
    pub(crate) fn keep_warning(mut self, previous: Option<&Self>) -> Self {
        if let Some(previous) = previous.filter(|previous| previous.proxies == self.proxies) {
            self.warning = Arc::clone(&previous.warning);
        }
        self
    }
}

#[cold]
fn log_untrusted_proxy() -> &'static str {
    tracing::warn!("{UNTRUSTED_PROXY_WARNING}");
    UNTRUSTED_PROXY_WARNING
}

/// Whether `address` cannot be a client on the internet.
#[inline]
fn is_private(address: IpAddr) -> bool {
    match address {
        IpAddr::V4(address) => {
            let is_shared_space = matches!(address.octets(), [100, 64..128, ..]);
            address.is_private()
                || address.is_loopback()
                || address.is_link_local()
                || is_shared_space
        }
        IpAddr::V6(address) => {
            address.is_unique_local() || address.is_loopback() || address.is_unicast_link_local()
        }
    }
}

/// Shows only the settings, which a reload compares.
impl fmt::Debug for ClientAddress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ClientAddress")
            .field("proxies", &self.proxies)
            .field("ipv6_prefix", &self.ipv6_mask.leading_ones())
            .finish_non_exhaustive()
    }
}

/// Constructors whose feature is off, which cannot be called. If they were absent, the compiler
/// would name no feature and suggest `socket_addr`, which finds no peer under axum or tonic.
#[cfg(not(all(feature = "axum", feature = "tonic")))]
mod without_feature {
    #[diagnostic::on_unimplemented(
        message = "this constructor needs the feature of its name",
        note = "run `cargo add tower-sliding-window --features axum`, or the same with `tonic`"
    )]
    pub trait FeatureIsOn {}

    // `for<'a>` puts off the check of the bound until a call.
    #[doc(hidden)]
    impl super::ClientAddress {
        #[cfg(not(feature = "axum"))]
        pub fn axum() -> Self
        where
            for<'a> &'a Self: FeatureIsOn,
        {
            unreachable!("nothing implements the bound")
        }

        #[cfg(not(feature = "tonic"))]
        pub fn tonic() -> Self
        where
            for<'a> &'a Self: FeatureIsOn,
        {
            unreachable!("nothing implements the bound")
        }
    }
}

impl<B> SharedKeySource<Request<B>> for ClientAddress {
    #[inline]
    fn extract_key(&self, request: &Request<B>, hasher: &impl KeyHasher) -> Option<Call> {
        self.of(request).map(|address| hasher.hash_address(address))
    }

    fn get_warning_slot(&self) -> Option<WarningSlot> {
        Some(Arc::clone(&self.warning))
    }
}
