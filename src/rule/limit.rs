use crate::leap_array::Window;
use crate::outcome::OutcomeSet;
use crate::time::Nanos;

/// One quota per window: the part of a [`Rule`](crate::Rule) that a refusal or a
/// [`Quota`](crate::Quota) speaks of. It prints as a rule does, such as `60/min per key`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Limit {
    pub(crate) quota: u64,
    pub(crate) window: Window,
    pub(crate) per_key: bool,
    pub(crate) dry_run: bool,
    pub(crate) refund_on: OutcomeSet,
    pub(crate) paced: bool,
    /// Zero for none.
    pub(crate) warm_up: Nanos,
}

impl Limit {
    /// The most cost that one window may hold.
    pub fn quota(&self) -> u64 {
        self.quota
    }

    /// The window.
    pub fn window(&self) -> Window {
        self.window
    }

    /// Whether each key has this quota to itself.
    pub fn is_per_key(&self) -> bool {
        self.per_key
    }

    /// Whether it only counts what it would refuse.
    pub fn is_dry_run(&self) -> bool {
        self.dry_run
    }

    #[inline]
    pub(crate) fn is_shaped(&self) -> bool {
        self.paced || self.warm_up > 0
    }

    /// Whether an empty window has room for `cost`. A limit of 0 refuses even a call that is free.
    #[inline]
    pub(crate) fn can_ever_fit(&self, cost: u64) -> bool {
        cost.max(1) <= self.quota
    }
}

/// A bound on calls in flight.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Cap {
    pub(crate) max: u64,
    pub(crate) per_key: bool,
    pub(crate) dry_run: bool,
}

/// All that applies in one scope: to every call, to a key, or to a key in some tier.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Allowance {
    pub(crate) limits: Vec<Limit>,
    pub(crate) caps: Vec<Cap>,
}

impl Allowance {
    pub(crate) fn is_empty(&self) -> bool {
        self.limits.is_empty() && self.caps.is_empty()
    }

    pub(super) fn extend(&mut self, other: &Self) {
        self.limits.extend(&other.limits);
        self.caps.extend(&other.caps);
    }
}
