/// How an admitted call ended.
///
/// An HTTP or gRPC handler can state it by inserting it in the response's extensions. That overrides
/// the status, and only [`classify`](crate::SlidingWindowLayer::classify) overrides it in turn.
///
/// ```
/// use axum::{Extension, response::{IntoResponse, Redirect}};
/// use tower_sliding_window::Outcome;
///
/// async fn log_in() -> impl IntoResponse {
///     (Extension(Outcome::Success), Redirect::to("/account"))
/// }
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Outcome {
    /// It did what was asked. Counts as `success`.
    Success,
    /// The service worked, and turned the request down, as with a 4xx. Counts as `success`.
    ClientError,
    /// The service failed. Counts as `exception`.
    Exception,
    /// It was dropped before its outcome was known. Counts as `cancelled`.
    Cancelled,
}

impl Outcome {
    #[inline]
    pub(crate) fn of<T, E>(result: &Result<T, E>) -> Self {
        if result.is_ok() { Self::Success } else { Self::Exception }
    }
}

/// A set of outcomes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct OutcomeSet(u8);

impl FromIterator<Self> for OutcomeSet {
    fn from_iter<I: IntoIterator<Item = Self>>(sets: I) -> Self {
        Self(sets.into_iter().fold(0, |all, set| all | set.0))
    }
}

impl OutcomeSet {
    pub(crate) fn insert(&mut self, outcome: Outcome) {
        self.0 |= 1 << outcome as u8;
    }

    pub(crate) fn contains(self, outcome: Outcome) -> bool {
        self.0 & 1 << outcome as u8 != 0
    }

    /// Stored in Redis, so the outcomes keep their order.
    #[cfg(feature = "redis")]
    pub(crate) fn bits(self) -> u8 {
        self.0
    }

    pub(crate) fn is_empty(self) -> bool {
        self.0 == 0
    }
}
