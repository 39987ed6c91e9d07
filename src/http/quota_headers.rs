use core::fmt::NumBuffer;
use std::cmp::Reverse;
use std::time::{Duration, SystemTime};

use http::{HeaderMap, HeaderName, HeaderValue, Response};

use super::whole_seconds;
use crate::admission::Permit;
use crate::admission::Quota;
use crate::layer::Judge;
use crate::layer::QuotaHeaders;
use crate::outcome::Outcome;

static POLICY: HeaderName = HeaderName::from_static("ratelimit-policy");
static STATE: HeaderName = HeaderName::from_static("ratelimit");
static X_LIMIT: HeaderName = HeaderName::from_static("x-ratelimit-limit");
static X_REMAINING: HeaderName = HeaderName::from_static("x-ratelimit-remaining");
static X_RESET: HeaderName = HeaderName::from_static("x-ratelimit-reset");

/// The largest integer of RFC 9651.
const MAX_INTEGER: u64 = 999_999_999_999_999;

/// The quotas as they stood just after a decision.
#[derive(Debug)]
pub(super) struct Report {
    style: QuotaHeaders,
    quotas: Vec<Quota>,
    /// What a reset counts from.
    origin: Duration,
}

impl Report {
    pub(super) fn new(style: QuotaHeaders, mut quotas: Vec<Quota>) -> Self {
        quotas.retain(|quota| !quota.limit.is_dry_run());
        let origin = match style {
            QuotaHeaders::XRateLimitResetAt => SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default(),
            _ => Duration::ZERO,
        };
        Self { style, quotas, origin }
    }

    /// Adds to what an inner layer may have written.
    pub(super) fn write(&self, headers: &mut HeaderMap) {
        if self.style == QuotaHeaders::IetfDraft10 {
            self.quotas.iter().for_each(|quota| append_member(quota, headers));
        } else {
            self.write_tightest(headers);
        }
    }

    fn write_tightest(&self, headers: &mut HeaderMap) {
        let reset = |quota: &Quota| whole_seconds(self.origin + quota.more_in.unwrap_or_default());
        let slack = |quota: &Quota| (quota.remaining, Reverse(reset(quota)));
        let Some(quota) = self.quotas.iter().min_by_key(|quota| slack(quota)) else { return };

        let number = |name| headers.get(name)?.to_str().ok()?.parse::<u64>().ok();
        let inner = number(&X_REMAINING).map(|left| (left, Reverse(number(&X_RESET).unwrap_or(0))));
        if inner.is_none_or(|inner| slack(quota) < inner) {
            put(headers, &X_LIMIT, quota.limit.quota());
            put(headers, &X_REMAINING, quota.remaining);
            put(headers, &X_RESET, reset(quota));
        }
    }
}

/// An inner service can fill the map, and a missing header is better than a panic.
fn put(headers: &mut HeaderMap, name: &HeaderName, value: u64) {
    let _full = headers.try_insert(name, value.into());
}

fn append_member(quota: &Quota, headers: &mut HeaderMap) {
    let (rate, mut text) = (quota.limit.rate(), String::with_capacity(96));
    text.extend(["\"", &rate, "\""]);
    // A client matches the two fields by name, so no other limit may have it.
    let lines = || headers.get_all(&POLICY).into_iter().filter_map(|line| line.to_str().ok());
    let mut count = 1;
    while lines().any(|line| line.contains(&text)) {
        count += 1;
        text = format!("\"{rate}-{count}\"");
    }

    // The draft has no way to state a window that is not whole seconds.
    let window = Some(quota.limit.window().length()).filter(|length| length.subsec_nanos() == 0);
    let policy = [(";q=", Some(quota.limit.quota())), (";w=", window.map(whole_seconds))];
    let state = [(";r=", Some(quota.remaining)), (";t=", quota.more_in.map(whole_seconds))];
    let name_length = text.len();
    for (field, parameters) in [(&POLICY, policy), (&STATE, state)] {
        text.truncate(name_length);
        for (key, value) in parameters.into_iter().filter_map(|(key, value)| Some((key, value?))) {
            text.extend([key, value.min(MAX_INTEGER).format_into(&mut NumBuffer::new())]);
        }
        let _full = headers.try_append(field, HeaderValue::from_str(&text).expect("it is ASCII"));
    }
}

/// Adds the headers to the response that another judge lets through.
#[derive(Debug)]
pub struct Reporting<J>(pub(super) J, pub(super) Option<Box<Report>>);

impl<J: Judge<R, Output = Result<Response<B>, Err>>, R, B, Err> Judge<R> for Reporting<J> {
    type Output = J::Output;

    #[inline(always)]
    fn end(self, result: R, permit: Permit, outcome: Option<Outcome>) -> J::Output {
        let mut output = self.0.end(result, permit, outcome);
        if let (Some(report), Ok(response)) = (self.1, &mut output) {
            report.write(response.headers_mut());
        }
        output
    }
}
