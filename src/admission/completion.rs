//! What a permit reports as its call responds and ends.

use crate::outcome::Outcome;
use crate::time::Nanos;

/// What has just become known about a call. Its outcome and its end are each reported once.
#[derive(Clone, Copy)]
pub(crate) struct CompletionEvent {
    /// The kind of the response, if the inner future has just returned.
    pub(crate) response: Option<ResponseKind>,
    pub(crate) outcome: Option<Outcome>,
    pub(crate) has_ended: bool,
}

/// What refunds, breakers and in-flight caps must know about a response, besides its outcome.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum ResponseKind {
    Ordinary,
    /// Counts as a success without proving one: a failed login often redirects too.
    Redirect,
    /// Reports a timeout that either the client or the service may have caused.
    Timeout,
    /// The connection switches to another protocol, and outlives the response.
    Upgrade,
}

impl CompletionEvent {
    /// The outcome that decides refunds.
    #[inline]
    pub(crate) fn refund_outcome(self) -> Option<Outcome> {
        self.outcome.filter(|_| self.response != Some(ResponseKind::Redirect))
    }

    /// Whether the response and the outcome were reported earlier.
    #[inline(always)]
    pub(crate) fn is_only_end(self) -> bool {
        self.response.is_none() && self.outcome.is_none()
    }
}

/// An event that the statistics have recorded.
#[derive(Clone, Copy)]
pub(crate) struct Completion {
    pub(crate) event: CompletionEvent,
    /// The clock reading, and the time since admission. Both are 0 for an event that
    /// [is only the end](CompletionEvent::is_only_end), which reads no clock.
    pub(crate) time: Nanos,
    pub(crate) latency: Nanos,
    /// What the call is charged in the end. The observer that holds the charge sets it.
    pub(crate) cost: u64,
}

impl Completion {
    #[inline(always)]
    pub(crate) fn new(event: CompletionEvent, time: Nanos, latency: Nanos) -> Self {
        Self { event, time, latency, cost: 0 }
    }
}
