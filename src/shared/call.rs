use std::fmt;

use crate::admission::Call;

/// What a [`SharedLimiter`](crate::SharedLimiter) is told about a call.
///
/// It is a [`Call`] whose key is bytes, since those are the same on every machine and `Hash` is not.
#[derive(Clone, Copy, Default)]
#[must_use]
pub struct SharedCall<'a> {
    pub(super) key: Option<&'a [u8]>,
    pub(super) rest: Call,
}

impl<'a> SharedCall<'a> {
    /// A call of cost 1, with no key.
    pub const fn new() -> Self {
        Self { key: None, rest: Call::new() }
    }

    /// Says whose [per-key](crate::Rule::per_key) quota it uses. Only a digest is stored.
    pub fn key(self, key: &'a (impl AsRef<[u8]> + ?Sized)) -> Self {
        Self { key: Some(key.as_ref()), ..self }
    }

    /// As [`Call::cost`].
    pub const fn cost(self, cost: u64) -> Self {
        Self { rest: self.rest.cost(cost), ..self }
    }

    /// As [`Call::tier`].
    pub fn tier(self, name: &str) -> Self {
        Self { rest: self.rest.tier(name), ..self }
    }

    /// As [`Call::exempt`].
    pub const fn exempt(self) -> Self {
        Self { rest: self.rest.exempt(), ..self }
    }
}

impl fmt::Debug for SharedCall<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        Call { key: self.key.map(crate::admission::Digest::of), ..self.rest }.fmt(f)
    }
}
