use std::time::Duration;

use crate::time::{Nanos, SECOND, nanos};

/// Which algorithm a window follows.
///
/// A bucket stops counting one window after its *stamp*. The kinds differ only in that stamp and in
/// their default number of buckets.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum WindowKind {
    /// Stamped by its last pass; 100 buckets. No span of one window holds more than the limit.
    #[default]
    Strict,
    /// Alibaba Sentinel's: stamped by its start; 2 buckets. Twice the limit can pass at an edge.
    Sentinel,
    /// The fixed window: stamped by its start; 1 bucket. Twice the limit can pass at an edge.
    Fixed,
    /// Dubbo's TPS limiter: opened and stamped by its first pass; 1 bucket. Twice the limit can
    /// pass at an edge.
    Dubbo,
}

impl WindowKind {
    pub(crate) fn default_buckets(self) -> u16 {
        match self {
            Self::Strict => 100,
            Self::Sentinel => 2,
            Self::Fixed | Self::Dubbo => 1,
        }
    }
}

/// How time is cut up: a length, a number of buckets and a [`WindowKind`].
///
/// A plain [`Duration`] converts to a strict window of 100 buckets.
///
/// ```
/// use std::time::Duration;
/// use tower_sliding_window::{Rule, Window, WindowKind};
///
/// let window = Window::new(WindowKind::Sentinel, Duration::from_secs(1)).with_buckets(10);
/// assert_eq!(Rule::new(100, window).to_string(), "100/s (sentinel, 10 buckets)");
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Window {
    length: Nanos,
    width: Nanos,
    buckets: u16,
    kind: WindowKind,
}

impl Window {
    pub(crate) const MAX_BUCKETS: u32 = 10_000;
    const MAX_LENGTH: Nanos = 7_300 * 86_400 * SECOND;

    /// A window with the kind's default number of buckets. A length over 20 years is cut to that.
    ///
    /// # Panics
    ///
    /// If `length` is zero.
    #[track_caller]
    pub fn new(kind: WindowKind, length: Duration) -> Self {
        assert!(!length.is_zero(), "a window must be longer than zero");
        let length = nanos(length).min(Self::MAX_LENGTH);
        Self { length, width: length, buckets: 1, kind }.with_buckets(kind.default_buckets().into())
    }

    /// Sets the number of buckets. More of them give quota back more promptly. Above 100, each
    /// bucket that a key has used takes 20 bytes.
    ///
    /// # Panics
    ///
    /// If `buckets` is not from 1 to 10,000.
    #[must_use]
    #[track_caller]
    pub fn with_buckets(self, buckets: u32) -> Self {
        assert!(
            (1..=Self::MAX_BUCKETS).contains(&buckets),
            "a window must have from 1 to 10,000 buckets, not {buckets}"
        );
        let width = (self.length / Nanos::from(buckets)).max(1);
        Self { width, buckets: buckets as u16, ..self }
    }

    /// How long a bucket counts after its stamp.
    pub fn length(&self) -> Duration {
        Duration::from_nanos(self.length)
    }

    /// The number of buckets.
    pub fn buckets(&self) -> u32 {
        self.buckets.into()
    }

    /// The algorithm.
    pub fn kind(&self) -> WindowKind {
        self.kind
    }

    /// The stamp of a bucket that opens at `now`.
    #[inline]
    pub(crate) fn first_stamp(&self, now: Nanos) -> Nanos {
        match self.kind {
            WindowKind::Strict | WindowKind::Dubbo => now,
            WindowKind::Sentinel | WindowKind::Fixed => now - now % self.width,
        }
    }

    /// The stamp of an open bucket after one more use.
    #[inline]
    pub(crate) fn next_stamp(&self, stamp: Nanos, now: Nanos) -> Nanos {
        if self.kind == WindowKind::Strict { stamp.max(now) } else { stamp }
    }

    /// The first time that no longer falls in the bucket with this stamp.
    #[inline]
    pub(crate) fn closes_at(&self, stamp: Nanos) -> Nanos {
        self.opened_at(stamp) + self.width
    }

    /// Whether `now` is before the bucket [closes](Self::closes_at). It divides `now` and not `stamp`, so
    /// that the division overlaps a cache miss on `stamp`.
    #[inline(always)]
    pub(crate) fn is_open(&self, stamp: Nanos, now: Nanos) -> bool {
        match self.kind {
            WindowKind::Dubbo => now < self.closes_at(stamp),
            _ => self.opened_at(now) <= stamp,
        }
    }

    /// The first time that falls in the bucket with this stamp.
    #[inline]
    pub(crate) fn opened_at(&self, stamp: Nanos) -> Nanos {
        if self.kind == WindowKind::Dubbo { stamp } else { stamp - stamp % self.width }
    }

    /// The length of one bucket.
    #[inline]
    pub(crate) fn width(&self) -> Nanos {
        self.width
    }

    pub(crate) fn length_nanos(&self) -> Nanos {
        self.length
    }

    /// When the bucket with this stamp stops counting.
    #[inline]
    pub(crate) fn expires_at(&self, stamp: Nanos) -> Nanos {
        stamp + self.length
    }

    /// The earliest stamp that still counts at `now`.
    #[inline]
    pub(crate) fn live_from(&self, now: Nanos) -> Nanos {
        (now + 1).saturating_sub(self.length)
    }

    /// The most buckets that count at once.
    pub(crate) fn most_live(&self) -> usize {
        self.length.div_ceil(self.width) as usize + 1
    }
}

impl From<Duration> for Window {
    #[track_caller]
    fn from(length: Duration) -> Self {
        Self::new(WindowKind::Strict, length)
    }
}
