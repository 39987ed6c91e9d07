//! Reads forwarding headers from the right, where proxies write. What a client wrote on the left is
//! never looked at, so it can neither spoil a good hop nor cost time.

use std::net::IpAddr;

/// The longest entry of `X-Forwarded-For`, and element of `Forwarded`, that is read.
const MAX_ENTRY: usize = 128;
const MAX_ELEMENT: usize = 1024;

/// The most empty list elements in a row that are skipped (RFC 9110, section 5.6.1.2).
const MAX_EMPTY_ELEMENTS: usize = 16;

/// The hops of one header line, nearest first. `None` is an unreadable hop.
pub(super) struct Hops<'a> {
    rest: Option<&'a [u8]>,
    max_length: usize,
    address: fn(&[u8]) -> Option<IpAddr>,
}

impl<'a> Hops<'a> {
    pub(super) fn x_forwarded_for(line: &'a [u8]) -> Self {
        Self { rest: Some(line), max_length: MAX_ENTRY, address: node }
    }

    pub(super) fn forwarded(line: &'a [u8]) -> Self {
        Self { rest: Some(line), max_length: MAX_ELEMENT, address: element }
    }
}

impl Iterator for Hops<'_> {
    type Item = Option<IpAddr>;

    fn next(&mut self) -> Option<Self::Item> {
        for _ in 0..=MAX_EMPTY_ELEMENTS {
            let Some((rest, last)) = split_last(self.rest.take()?, b',', self.max_length) else {
                break;
            };
            self.rest = rest;
            if !last.trim_ascii().is_empty() {
                return Some((self.address)(last));
            }
        }
        Some(None)
    }
}

type Split<'a> = (Option<&'a [u8]>, &'a [u8]);

/// Splits at the last `separator` outside quotes. `None` if the last part is longer than
/// `max_length` or has an open quote.
fn split_last(text: &[u8], separator: u8, max_length: usize) -> Option<Split<'_>> {
    let mut quoted = false;
    for (at, &byte) in text.iter().enumerate().rev().take(max_length + 1) {
        if byte == separator && !quoted {
            return Some((Some(&text[..at]), &text[at + 1..]));
        }
        // Inside a string, a quote is either its start or escaped, and only the latter can follow a
        // backslash.
        if byte == b'"' && !(quoted && text[..at].ends_with(b"\\")) {
            quoted = !quoted;
        }
    }
    (!quoted && text.len() <= max_length).then_some((None, text))
}

/// The address in an element's one `for` parameter.
fn element(text: &[u8]) -> Option<IpAddr> {
    let (mut rest, mut found) = (Some(text), None);
    while let Some(pairs) = rest {
        let pair;
        (rest, pair) = split_last(pairs, b';', MAX_ELEMENT)?;
        if let Some((name, value)) = pair.trim_ascii().split_at_checked(4)
            && name.eq_ignore_ascii_case(b"for=")
            && found.replace(value).is_some()
        {
            return None;
        }
    }
    let value = found?;
    node(value.strip_prefix(b"\"").and_then(|value| value.strip_suffix(b"\"")).unwrap_or(value))
}

/// An address, perhaps in brackets and perhaps with a port, which may be an obfuscated `_label`.
pub(super) fn node(text: &[u8]) -> Option<IpAddr> {
    parse_address(text).or_else(|| parse_address_with_port(text))
}

/// An address and a port. CloudFront puts no brackets around an IPv6 address.
pub(super) fn parse_address_with_port(text: &[u8]) -> Option<IpAddr> {
    let (address, port) = to_trimmed_str(text)?.rsplit_once(':')?;
    let is_port = port.starts_with('_') || port.parse::<u16>().is_ok();
    parse_address(address.as_bytes()).filter(|_| is_port)
}

fn parse_address(text: &[u8]) -> Option<IpAddr> {
    let text = to_trimmed_str(text)?;
    let address = match text.strip_circumfix('[', ']') {
        Some(bracketed) => IpAddr::V6(bracketed.parse().ok()?),
        None => text.parse().ok()?,
    };
    Some(address.to_canonical())
}

fn to_trimmed_str(text: &[u8]) -> Option<&str> {
    str::from_utf8(Some(text).filter(|text| text.len() <= MAX_ENTRY)?.trim_ascii()).ok()
}
