//! What gRPC says in HTTP headers.

use http::header::CONTENT_TYPE;
use http::{HeaderMap, HeaderName, HeaderValue};

use crate::outcome::Outcome;

pub(super) static STATUS: HeaderName = HeaderName::from_static("grpc-status");
pub(super) static MESSAGE: HeaderName = HeaderName::from_static("grpc-message");
pub(super) static PUSHBACK: HeaderName = HeaderName::from_static("grpc-retry-pushback-ms");

const PREFIX: &[u8] = b"application/grpc";
const UNKNOWN: u32 = 2;
const CODES: u32 = 17;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Family {
    Native,
    Web,
    WebText,
}

impl Family {
    #[inline(always)]
    pub(super) fn of(headers: &HeaderMap) -> Option<Self> {
        let content_type = headers.get(CONTENT_TYPE)?.as_bytes();
        // One byte rules out nearly every other type.
        let may_be = content_type.get(PREFIX.len() - 1)?.eq_ignore_ascii_case(&b'c');
        if may_be { Self::named(content_type) } else { None }
    }

    fn named(content_type: &[u8]) -> Option<Self> {
        let (prefix, rest) = content_type.split_at_checked(PREFIX.len())?;
        if !prefix.eq_ignore_ascii_case(PREFIX) {
            return None;
        }
        let variant = rest.split(|byte| b"+; ".contains(byte)).next()?;
        let known = [(&b""[..], Self::Native), (b"-web", Self::Web), (b"-web-text", Self::WebText)];
        known.into_iter().find(|(name, _)| variant.eq_ignore_ascii_case(name)).map(|known| known.1)
    }
}

/// The content type of a gRPC or gRPC-Web request.
pub(super) fn get_content_type(headers: &HeaderMap) -> Option<HeaderValue> {
    Family::of(headers).and_then(|_| headers.get(CONTENT_TYPE).cloned())
}

/// Whether the status is CANCELLED, which is how tonic reports an expired deadline.
pub(super) fn is_cancelled(headers: &HeaderMap) -> bool {
    headers.get(&STATUS).is_some_and(|code| code == "1")
}

/// The outcome of each status code, at two bits each, so that a body can carry the table.
#[derive(Clone, Copy, Debug)]
pub(super) struct Outcomes(u64);

const OUTCOMES: [Outcome; 4] =
    [Outcome::Success, Outcome::ClientError, Outcome::Exception, Outcome::Cancelled];

impl Outcomes {
    /// The server's errors are those that OpenTelemetry lists, except UNIMPLEMENTED (12), which any
    /// client can cause by calling a method that does not exist.
    pub(super) const USUAL: Self = {
        let (mut table, mut code) = (Self(0), 1);
        while code < CODES {
            let fault = matches!(code, 2 | 4 | 13 | 14 | 15);
            table = table.with(code, if fault { Outcome::Exception } else { Outcome::ClientError });
            code += 1;
        }
        table
    };

    const fn with(self, code: u32, outcome: Outcome) -> Self {
        Self(self.0 & !(0b11 << (2 * code)) | (outcome as u64) << (2 * code))
    }

    pub(super) fn overruled(self, classify: impl Fn(u32) -> Option<Outcome>) -> Self {
        (0..CODES).fold(self, |table, code| classify(code).map_or(table, |o| table.with(code, o)))
    }

    /// The outcome that these headers or trailers state. An unreadable status is UNKNOWN, as it is
    /// to a client.
    pub(super) fn stated_in(self, headers: &HeaderMap) -> Option<Outcome> {
        let code = headers.get(&STATUS)?.to_str().ok().and_then(|code| code.parse().ok());
        let code = code.filter(|&code| code < CODES).unwrap_or(UNKNOWN);
        Some(OUTCOMES[(self.0 >> (2 * code)) as usize & 0b11])
    }
}
