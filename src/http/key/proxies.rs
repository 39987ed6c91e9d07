use std::error::Error;
use std::fmt;
use std::net::IpAddr;
use std::str::FromStr;

use http::header::FORWARDED;
use http::{HeaderMap, HeaderName};
use ipnet::{IpNet, Ipv4Net};

use super::forwarded::{self, Hops};
use super::only_value;

const MAX_HOPS: usize = 32;
pub(super) static X_FORWARDED_FOR: HeaderName = HeaderName::from_static("x-forwarded-for");

/// The one header in which your proxies pass on the client's address. No other is read, since a
/// proxy passes on unchanged whatever it does not set.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ProxyHeader {
    /// `X-Forwarded-For`, to which each proxy appends.
    XForwardedFor,
    /// `Forwarded` (RFC 7239), to which each proxy appends.
    Forwarded,
    /// A header that the nearest proxy overwrites with one address, such as `X-Real-IP`,
    /// `CF-Connecting-IP` or `CloudFront-Viewer-Address`. If it is repeated, it is not believed.
    Single(HeaderName),
}

impl ProxyHeader {
    pub(super) fn get_name(&self) -> &HeaderName {
        static STANDARD: HeaderName = FORWARDED;
        match self {
            Self::XForwardedFor => &X_FORWARDED_FOR,
            Self::Forwarded => &STANDARD,
            Self::Single(name) => name,
        }
    }
}

/// Where your own proxies connect from. It parses from a list of networks and addresses, such as
/// `10.0.0.0/8, 2001:db8::/32, 192.0.2.7`, and `unix` for a proxy on a Unix socket.
///
/// axum and hyper do not mark a Unix socket, so under them `unix` trusts every request that has no
/// peer address. A TCP listener of the same app must supply that address.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TrustedProxies {
    networks: Vec<IpNet>,
    pub(super) has_unix: bool,
}

impl TrustedProxies {
    #[cfg(feature = "rules-file")]
    pub(crate) fn and(mut self, other: Self) -> Self {
        self.networks.extend(other.networks);
        self.has_unix |= other.has_unix;
        self
    }

    pub(super) fn contains(&self, address: IpAddr) -> bool {
        self.networks.iter().any(|network| network.contains(&address))
    }

    /// The client that a trusted peer names in `header`, or `None` if it names no readable one.
    pub(super) fn find_client(&self, header: &ProxyHeader, headers: &HeaderMap) -> Option<IpAddr> {
        let hops = match header {
            ProxyHeader::XForwardedFor => Hops::x_forwarded_for,
            ProxyHeader::Forwarded => Hops::forwarded,
            // It always has a port, which could otherwise be read as the last group of an address.
            ProxyHeader::Single(name) if name.as_str() == "cloudfront-viewer-address" => {
                let value = only_value(headers, name)?;
                return forwarded::parse_address_with_port(value)
                    .or_else(|| forwarded::node(value));
            }
            ProxyHeader::Single(name) => return forwarded::node(only_value(headers, name)?),
        };
        let lines = headers.get_all(header.get_name()).iter().rev();
        let mut client = None;
        for hop in lines.flat_map(|line| hops(line.as_bytes())).take(MAX_HOPS).map_while(|hop| hop)
        {
            client = Some(hop);
            if !self.contains(hop) {
                break;
            }
        }
        client
    }
}

impl FromStr for TrustedProxies {
    type Err = ParseProxiesError;

    fn from_str(text: &str) -> Result<Self, ParseProxiesError> {
        let mut proxies = Self { networks: Vec::new(), has_unix: false };
        for part in text.split(|c: char| c == ',' || c.is_whitespace()).filter(|p| !p.is_empty()) {
            // nginx writes `unix:`.
            if part.strip_suffix(':').unwrap_or(part).eq_ignore_ascii_case("unix") {
                proxies.has_unix = true;
            } else {
                proxies.networks.push(network(part).ok_or_else(|| ParseProxiesError::of(part))?);
            }
        }
        let is_empty = proxies.networks.is_empty() && !proxies.has_unix;
        if is_empty { Err(ParseProxiesError::of(text)) } else { Ok(proxies) }
    }
}

fn network(text: &str) -> Option<IpNet> {
    let network = text.parse().ok().or_else(|| text.parse::<IpAddr>().ok().map(IpNet::from))?;
    // Addresses are matched in their IPv4 form, so a mapped network must be too.
    match (network, network.addr().to_canonical(), network.prefix_len().checked_sub(96)) {
        (IpNet::V6(_), IpAddr::V4(mapped), Some(bits)) => {
            Ipv4Net::new(mapped, bits).ok().map(<_>::into)
        }
        _ => Some(network),
    }
}

/// Text that is not a list of [`TrustedProxies`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ParseProxiesError(String);

impl ParseProxiesError {
    fn of(part: &str) -> Self {
        Self(part.chars().take(60).collect())
    }
}

impl fmt::Display for ParseProxiesError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let right_form = "`10.0.0.0/8`, `2001:db8::/32` or `192.0.2.7`, or `unix`";
        write!(f, "invalid trusted proxy: {:?} is not a network such as {right_form}", self.0)
    }
}

impl Error for ParseProxiesError {}
