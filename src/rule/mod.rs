//! What is allowed, as data.

mod breaker;
mod limit;
#[cfg(any(feature = "redis", feature = "rules-file"))]
mod on_fault;
mod parse;
mod print;

use std::collections::BTreeMap;
use std::time::Duration;

pub use breaker::Breaker;
pub use limit::Limit;
pub(crate) use limit::{Allowance, Cap};
#[cfg(any(feature = "redis", feature = "rules-file"))]
#[cfg_attr(not(feature = "redis"), expect(unreachable_pub))]
pub use on_fault::OnFault;
pub use parse::ParseRuleError;
#[cfg(feature = "rules-file")]
pub(crate) use parse::{parse_duration, parse_window};

use crate::leap_array::Window;
use crate::outcome::{Outcome, OutcomeSet};
use crate::time::Nanos;

/// A time that is no longer than a window can be, so that its text parses back.
fn span(time: Duration) -> Nanos {
    if time.is_zero() { 0 } else { Window::from(time).length_nanos() }
}

/// What a limiter allows. It holds no state.
///
/// A rule parses from text, and prints in a form that parses back, provided that this is at most
/// 4,096 bytes and its tiers' names hold only letters, digits, `_`, `-` and `.`.
///
/// ```
/// use std::time::Duration;
/// use tower_sliding_window::Rule;
///
/// assert_eq!("5 per minute".parse::<Rule>()?, Rule::per_minute(5));
/// assert_eq!("20 / 500ms".parse::<Rule>()?, Rule::new(20, Duration::from_millis(500)));
/// assert_eq!(Rule::per_second(100).to_string(), "100/s");
/// # Ok::<_, tower_sliding_window::ParseRuleError>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
#[must_use]
pub struct Rule {
    pub(crate) overall: Allowance,
    pub(crate) per_key: Allowance,
    pub(crate) tiers: BTreeMap<String, Allowance>,
    pub(crate) breakers: Vec<Breaker>,
    max_keys: Option<u64>,
    max_waiters: Option<u64>,
}

impl Rule {
    /// At most `limit` in any `window`. A limit of 0 refuses everything.
    ///
    /// A [`Duration`] gives the strict window. A [`Window`] sets the kind and the number of buckets.
    ///
    /// # Panics
    ///
    /// If the window is zero.
    #[track_caller]
    pub fn new(limit: u64, window: impl Into<Window>) -> Self {
        let (window, refund_on) = (window.into(), OutcomeSet::default());
        let mut rule = Self::unlimited();
        rule.overall.limits = vec![Limit {
            quota: limit,
            window,
            per_key: false,
            dry_run: false,
            refund_on,
            paced: false,
            warm_up: 0,
        }];
        rule
    }

    /// At most `limit` in any second.
    pub fn per_second(limit: u64) -> Self {
        Self::new(limit, Duration::from_secs(1))
    }

    /// At most `limit` in any minute.
    pub fn per_minute(limit: u64) -> Self {
        Self::new(limit, Duration::from_mins(1))
    }

    /// At most `limit` in any hour.
    pub fn per_hour(limit: u64) -> Self {
        Self::new(limit, Duration::from_hours(1))
    }

    /// Admits everything, and only measures.
    pub fn unlimited() -> Self {
        let (overall, per_key) = Default::default();
        Self {
            overall,
            per_key,
            tiers: BTreeMap::new(),
            breakers: Vec::new(),
            max_keys: None,
            max_waiters: None,
        }
    }

    /// At most `max` calls at once, whatever their cost. Others get a 503 or gRPC status 14, and
    /// under a per-key cap a 429 or status 8. A WebSocket counts while its
    /// [`CallHandle`](crate::CallHandle) exists.
    ///
    /// ```
    /// use tower_sliding_window::Rule;
    ///
    /// let rule = Rule::max_in_flight(500).and(Rule::max_in_flight(4).per_key());
    /// assert_eq!(rule.to_string(), "500 in flight and 4 in flight per key");
    /// ```
    pub fn max_in_flight(max: u64) -> Self {
        let mut rule = Self::unlimited();
        rule.overall.caps = vec![Cap { max, per_key: false, dry_run: false }];
        rule
    }

    /// Stops calling a service that fails. It watches all calls together, whatever their keys, and
    /// of several breakers any can open the circuit.
    pub fn breaker(breaker: Breaker) -> Self {
        Self { breakers: vec![breaker], ..Self::unlimited() }
    }

    /// Both rules at once. A call is charged to all their limits or to none.
    ///
    /// ```
    /// use tower_sliding_window::Rule;
    ///
    /// let rule = Rule::per_second(1000).and(Rule::per_minute(60).per_key());
    /// assert_eq!(rule.to_string(), "1000/s and 60/min per key");
    /// ```
    pub fn and(mut self, other: Self) -> Self {
        for name in other.tiers.keys() {
            self.tiers.entry(name.clone()).or_insert_with(|| self.per_key.clone());
        }
        for (name, tier) in &mut self.tiers {
            tier.extend(other.tiers.get(name).unwrap_or(&other.per_key));
        }
        self.overall.extend(&other.overall);
        self.per_key.extend(&other.per_key);
        self.breakers.extend(other.breakers);
        let max_waiters = other.max_waiters.or(self.max_waiters);
        Self { max_keys: other.max_keys.or(self.max_keys), max_waiters, ..self }
    }

    /// Gives each key this rule's limits to itself. The keys come from
    /// [`key_by`](crate::SlidingWindowLayer::key_by) or [`Call::key`](crate::Call::key).
    pub fn per_key(mut self) -> Self {
        let mut moved = std::mem::take(&mut self.overall);
        moved.limits.iter_mut().for_each(|limit| limit.per_key = true);
        moved.caps.iter_mut().for_each(|cap| cap.per_key = true);
        self.per_key.extend(&moved);
        self
    }

    /// Gives calls in the tier `name` the limits of `rule`, per key, in place of this rule's
    /// per-key limits. Overall limits apply to them as before.
    ///
    /// The tier comes from [`tier_by`](crate::SlidingWindowLayer::tier_by) or
    /// [`Call::tier`](crate::Call::tier). A key that moves between tiers keeps its usage: each limit
    /// starts from what still counts in the former tier's window of the nearest length.
    ///
    /// ```
    /// use tower_sliding_window::Rule;
    ///
    /// let rule = Rule::per_minute(60)
    ///     .per_key()
    ///     .tier("pro", Rule::per_minute(600))
    ///     .tier("staff", Rule::unlimited());
    /// assert_eq!(rule.to_string(), "60/min per key; pro: 600/min per key; staff: unlimited");
    /// ```
    ///
    /// # Panics
    ///
    /// If `rule` has more than limits and in-flight caps.
    #[track_caller]
    pub fn tier(mut self, name: impl Into<String>, rule: Self) -> Self {
        assert!(
            rule.is_only_limits(),
            "a tier holds only limits; set `tier`, `breaker`, `max_keys` and `max_waiters` on the whole rule"
        );
        self.tiers.insert(name.into(), rule.per_key().per_key);
        self
    }

    /// Gives a call's quota in this rule's limits back if it ends with `outcome`. Until then it
    /// counts, so a burst of calls cannot outrun the limit. A call that is in flight while the rule
    /// changes in more than its quotas stays charged.
    ///
    /// An HTTP redirect is refunded only if its handler states an [`Outcome`], since a failed login
    /// often redirects too.
    ///
    /// ```
    /// use tower_sliding_window::{Outcome, Rule};
    ///
    /// // A 401 is `Outcome::ClientError`, so only failed logins stay counted.
    /// let failed_logins = Rule::per_minute(5).per_key().refund_on(Outcome::Success);
    /// ```
    pub fn refund_on(mut self, outcome: Outcome) -> Self {
        self.limits().for_each(|limit| limit.refund_on.insert(outcome));
        self
    }

    /// Spaces the calls of this rule's limits evenly, at `window / limit` for each unit of cost. The
    /// window applies as well.
    ///
    /// A call that comes early is refused, so this is mostly for layers that
    /// [wait](crate::SlidingWindowLayer::wait_up_to). After a late timer, calls catch up by 2 ms at most.
    pub fn paced(mut self) -> Self {
        self.limits().for_each(|limit| limit.paced = true);
        self
    }

    /// Starts this rule's limits at a third, and raises them evenly to the whole over `period` under
    /// load. They fall back at the same speed while their windows are under a quarter full.
    pub fn warm_up(mut self, period: Duration) -> Self {
        self.limits().for_each(|limit| limit.warm_up = span(period));
        self
    }

    /// Serves the calls that this rule's limits would refuse, and counts them as
    /// [`would_block`](crate::Snapshot::would_block).
    ///
    /// ```
    /// use tower_sliding_window::Rule;
    ///
    /// // The first limit is enforced while the second is tried out.
    /// let rule = Rule::per_second(1000).and(Rule::per_minute(60).per_key().dry_run());
    /// ```
    pub fn dry_run(mut self) -> Self {
        for allowance in self.allowances() {
            allowance.limits.iter_mut().for_each(|limit| limit.dry_run = true);
            allowance.caps.iter_mut().for_each(|cap| cap.dry_run = true);
        }
        self.breakers.iter_mut().for_each(|breaker| breaker.dry_run = true);
        self
    }

    /// Sets how many keys may have a window of their own: 1,048,576 by default.
    ///
    /// Further keys share windows, picked by their digests, until idle keys make room. They can be
    /// refused early, and never get more than their limit.
    pub fn max_keys(self, max: u64) -> Self {
        Self { max_keys: Some(max), ..self }
    }

    /// Sets how many calls may wait at once, over all keys: 16,384 by default.
    pub fn max_waiters(self, max: u64) -> Self {
        Self { max_waiters: Some(max), ..self }
    }

    pub(crate) fn waiter_cap(&self) -> u64 {
        self.max_waiters.unwrap_or(1 << 14)
    }

    pub(crate) fn has_keys(&self) -> bool {
        self.scopes().skip(1).any(|scope| !scope.is_empty())
    }

    pub(crate) fn is_only_limits(&self) -> bool {
        self.tiers.is_empty()
            && self.breakers.is_empty()
            && self.max_keys.or(self.max_waiters).is_none()
    }

    /// What applies overall, per key, and in each tier.
    pub(crate) fn scopes(&self) -> impl Iterator<Item = &Allowance> + Clone {
        [&self.overall, &self.per_key].into_iter().chain(self.tiers.values())
    }

    pub(crate) fn limits(&mut self) -> impl Iterator<Item = &mut Limit> {
        self.allowances().flat_map(|allowance| &mut allowance.limits)
    }

    pub(crate) fn key_cap(&self) -> u64 {
        self.max_keys.unwrap_or(1 << 20)
    }

    fn allowances(&mut self) -> impl Iterator<Item = &mut Allowance> {
        [&mut self.overall, &mut self.per_key].into_iter().chain(self.tiers.values_mut())
    }
}
