//! The values of a rules file. Each checks itself as it is read, so that the format's parser can say
//! where a bad one stands.

use std::fmt::{self, Display};
use std::marker::PhantomData;
use std::str::FromStr;
use std::time::Duration;

use http::HeaderName;
use serde::Deserialize;
use serde::de::{self, Deserializer, SeqAccess, Visitor};

use crate::http::key::{ProxyHeader, TrustedProxies};
use crate::layer::QuotaHeaders;
use crate::leap_array::Window;
use crate::registry::Route;
use crate::rule::{OnFault, Rule, parse_duration, parse_window};

/// A value that is written as text.
#[derive(Clone, Debug)]
pub(super) struct Text<T>(pub(super) T);

/// Such a value, or a list of them.
#[derive(Clone, Debug)]
pub(super) struct List<T>(pub(super) Vec<T>);

impl<T> Default for List<T> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

pub(super) trait Field: FromStr<Err: Display> {
    const RIGHT_FORM: &str;
}

struct FieldVisitor<T>(PhantomData<T>);

impl<'de, T: Field> Visitor<'de> for FieldVisitor<T> {
    type Value = Vec<T>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "text in quotes, such as {}", T::RIGHT_FORM)
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<Vec<T>, E> {
        Ok(vec![text.trim().parse().map_err(E::custom)?])
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Vec<T>, A::Error> {
        std::iter::from_fn(|| items.next_element::<Text<T>>().transpose())
            .map(|item| Ok(item?.0))
            .collect()
    }
}

impl<'de, T: Field> Deserialize<'de> for List<T> {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        from.deserialize_any(FieldVisitor(PhantomData)).map(Self)
    }
}

impl<'de, T: Field> Deserialize<'de> for Text<T> {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        let one = <[T; 1]>::try_from(List::deserialize(from)?.0);
        let [value] = one.map_err(|_| {
            de::Error::custom(format!("write one value, such as {}", T::RIGHT_FORM))
        })?;
        Ok(Self(value))
    }
}

fn unknown<T: Field>(text: &str, what: &str) -> String {
    let text: String = text.chars().take(60).collect();
    format!("{text:?} is not {what}; write {}", T::RIGHT_FORM)
}

impl Field for Route {
    const RIGHT_FORM: &str = r#""POST /login""#;
}

impl Field for TrustedProxies {
    const RIGHT_FORM: &str = r#"["10.0.0.0/8"]"#;
}

impl Field for Rule {
    const RIGHT_FORM: &str = r#""5/min" or ["10/s", "100/min"]"#;
}

#[derive(Clone, Debug)]
pub(super) enum Key {
    Ip,
    Route,
    GrpcMethod,
    Header(HeaderName),
}

impl Field for Key {
    const RIGHT_FORM: &str = r#""ip", "header:x-api-key", "route" or "grpc-method""#;
}

impl FromStr for Key {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text.to_ascii_lowercase().as_str() {
            "ip" => Ok(Self::Ip),
            "route" => Ok(Self::Route),
            "grpc-method" => Ok(Self::GrpcMethod),
            _ => text
                .parse()
                .map(|FromHeader(name)| Self::Header(name))
                .map_err(|_| unknown::<Self>(text, "a key")),
        }
    }
}

#[derive(Clone, Debug)]
pub(super) struct FromHeader(pub(super) HeaderName);

impl Field for FromHeader {
    const RIGHT_FORM: &str = r#""header:x-plan""#;
}

impl FromStr for FromHeader {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let name =
            text.split_once(':').filter(|(source, _)| source.trim().eq_ignore_ascii_case("header"));
        name.and_then(|(_, name)| name.trim().parse().ok())
            .map(Self)
            .ok_or_else(|| unknown::<Self>(text, "a header"))
    }
}

#[derive(Clone, Debug)]
pub(super) struct ProxyHeaderName(pub(super) ProxyHeader);

impl Field for ProxyHeaderName {
    const RIGHT_FORM: &str = r#""x-forwarded-for", "forwarded" or "x-real-ip""#;
}

impl FromStr for ProxyHeaderName {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let name: HeaderName =
            text.parse().map_err(|_| unknown::<Self>(text, "a header's name"))?;
        Ok(Self(match name.as_str() {
            "x-forwarded-for" => ProxyHeader::XForwardedFor,
            "forwarded" => ProxyHeader::Forwarded,
            _ => ProxyHeader::Single(name),
        }))
    }
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Wait(pub(super) Duration);

impl Field for Wait {
    const RIGHT_FORM: &str = r#""500ms" or "2s""#;
}

impl FromStr for Wait {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let has_number = text.starts_with(|c: char| c.is_ascii_digit());
        let time = parse_duration(text).ok().filter(|_| has_number);
        time.map(Self).ok_or_else(|| unknown::<Self>(text, "a length of time"))
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct ShortWindow(pub(super) Window);

impl Field for ShortWindow {
    const RIGHT_FORM: &str = r#""5s (50 buckets)""#;
}

impl FromStr for ShortWindow {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        parse_window(text).map(Self).map_err(|_| unknown::<Self>(text, "a window"))
    }
}

#[derive(Clone, Copy, Debug)]
pub(super) struct HeaderStyle(pub(super) QuotaHeaders);

impl Field for HeaderStyle {
    const RIGHT_FORM: &str = r#""ietf-draft-10", "x-ratelimit-reset-in" or "x-ratelimit-reset-at""#;
}

impl FromStr for HeaderStyle {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text.to_ascii_lowercase().as_str() {
            "ietf-draft-10" => Ok(Self(QuotaHeaders::IetfDraft10)),
            "x-ratelimit-reset-in" => Ok(Self(QuotaHeaders::XRateLimitResetIn)),
            "x-ratelimit-reset-at" => Ok(Self(QuotaHeaders::XRateLimitResetAt)),
            _ => Err(unknown::<Self>(text, "a style of quota headers")),
        }
    }
}

#[derive(Clone, Copy, Debug)]
#[cfg_attr(
    not(feature = "redis"),
    expect(dead_code, reason = "without a store it is only checked")
)]
pub(super) struct Fallback(pub(super) OnFault);

impl Field for Fallback {
    const RIGHT_FORM: &str = r#""local", "1/10" for a tenth of each limit, "refuse" or "allow""#;
}

impl FromStr for Fallback {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text.to_ascii_lowercase().replace(' ', "").as_str() {
            "local" => Ok(Self(OnFault::Local)),
            "refuse" => Ok(Self(OnFault::Refuse)),
            "allow" => Ok(Self(OnFault::Allow)),
            share => share
                .strip_prefix("1/")
                .and_then(|parts| parts.parse().ok().map(OnFault::Share).map(Self))
                .ok_or_else(|| unknown::<Self>(text, "a way to do without the store")),
        }
    }
}
