//! One spelling for header values that HTTP defines as equal.
//!
//! The canonical spelling is the usual one, which is returned without allocation.

use std::borrow::Cow;

/// Schemes whose usual spelling is not one capital and then lower case, as `Bearer` is.
const IRREGULAR_SCHEMES: [&str; 14] = [
    "ApiKey",
    "AWS",
    "AWS4-HMAC-SHA256",
    "DPoP",
    "GNAP",
    "HMAC",
    "HOBA",
    "JWT",
    "NTLM",
    "OAuth",
    "PrivateToken",
    "SCRAM-SHA-1",
    "SCRAM-SHA-256",
    "vapid",
];

/// A host or an origin in lower case, with no default port, trailing dot or needless escape
/// (RFC 9110, section 4.2.3). Behind a proxy the scheme is unknown, so 80 and 443 are both defaults.
pub(super) fn normalize_host(value: &[u8]) -> Cow<'_, [u8]> {
    let digit_count = value.iter().rev().take_while(|byte| byte.is_ascii_digit()).count();
    let (before_digits, digits) = value.split_at(value.len() - digit_count);
    let (host, mut port) =
        before_digits.strip_suffix(b":").map_or((value, &[][..]), |host| (host, digits));
    while let [b'0', rest @ ..] = port
        && !rest.is_empty()
    {
        port = rest;
    }
    let port = if matches!(port, b"80" | b"443") { &[] } else { port };

    if !host.iter().any(|byte| byte.is_ascii_uppercase() || *byte == b'%') {
        if port.is_empty() {
            return host.strip_suffix(b".").unwrap_or(host).into();
        } else if port == digits && !host.ends_with(b".") {
            return value.into();
        }
    }
    let mut canonical = decode_unreserved(host);
    canonical.make_ascii_lowercase();
    canonical.pop_if(|last| *last == b'.');
    if !port.is_empty() {
        canonical.push(b':');
        canonical.extend(port);
    }
    canonical.into()
}

fn decode_unreserved(mut text: &[u8]) -> Vec<u8> {
    let parse_hex = |digit: u8| char::from(digit).to_digit(16).map(|value| value as u8);
    let mut decoded = Vec::with_capacity(text.len());
    while let [first, rest @ ..] = text {
        if let [b'%', high, low, after_escape @ ..] = text
            && let Some(byte) =
                parse_hex(*high).zip(parse_hex(*low)).map(|(high, low)| high << 4 | low)
            && (byte.is_ascii_alphanumeric() || b"-._~".contains(&byte))
        {
            decoded.push(byte);
            text = after_escape;
        } else {
            decoded.push(*first);
            text = rest;
        }
    }
    decoded
}

/// Credentials with the scheme in its usual case and one space after it (RFC 9110, section 11). A
/// value with no space is a bare token, whose case matters.
pub(super) fn normalize_credentials(value: &[u8]) -> Cow<'_, [u8]> {
    let Some(index) = value.iter().position(u8::is_ascii_whitespace) else { return value.into() };
    let (scheme, token) = (&value[..index], value[index..].trim_ascii_start());
    let irregular = IRREGULAR_SCHEMES
        .map(str::as_bytes)
        .into_iter()
        .find(|name| name.eq_ignore_ascii_case(scheme));
    let canonical_scheme = scheme.iter().enumerate().map(|(index, byte)| match irregular {
        Some(name) => name[index],
        None if index == 0 => byte.to_ascii_uppercase(),
        None => byte.to_ascii_lowercase(),
    });
    let prefix = canonical_scheme.chain(*b" ");
    if prefix.clone().eq(value[..value.len() - token.len()].iter().copied()) {
        return value.into();
    }
    prefix.chain(token.iter().copied()).collect()
}
