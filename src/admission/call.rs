use std::fmt;
use std::hash::Hash;
use std::num::NonZeroU64;
use std::sync::LazyLock;

/// What a limiter is told about a call.
///
/// ```
/// use tower_sliding_window::{Call, Limiter, Rule};
///
/// let limiter = Limiter::new(Rule::per_minute(10).per_key());
/// assert!(limiter.try_acquire_with(Call::new().key("ann").cost(8)).is_ok());
/// assert!(limiter.try_acquire_with(Call::new().key("ann").cost(3)).is_err());
/// assert!(limiter.try_acquire_with(Call::new().key("bob").cost(3)).is_ok());
/// ```
#[derive(Clone, Copy)]
#[must_use]
pub struct Call {
    pub(crate) cost: u64,
    pub(crate) key: Option<Digest>,
    pub(crate) tier: Option<Digest>,
    pub(crate) exempt: bool,
    pub(crate) priority: bool,
    /// It has no key and needs none, as a CORS preflight: only the overall limits apply.
    pub(crate) skips_key_limits: bool,
    /// The version of the hooks that made it, if a reload can replace them. A limiter whose rule
    /// belongs to another version does not decide it.
    pub(crate) hooks_version: Option<u16>,
}

impl Call {
    /// A call of cost 1, with no key.
    #[inline]
    pub const fn new() -> Self {
        Self {
            cost: 1,
            key: None,
            tier: None,
            exempt: false,
            priority: false,
            skips_key_limits: false,
            hooks_version: None,
        }
    }

    /// Sets how much quota it uses. The statistics still count it as one call.
    #[inline]
    pub const fn cost(self, cost: u64) -> Self {
        Self { cost, ..self }
    }

    /// Says whose [per-key](crate::Rule::per_key) quota it uses. Only a 64-bit digest is kept,
    /// under a seed that is secret to this process.
    ///
    /// Keys are the same if they hash the same. The type is not part of a key: `&str` and `String`
    /// are one key, and so can `42u32` and `42u64` be. Use a tuple or an enum to keep kinds of keys
    /// apart. Calls with no key share one quota.
    ///
    /// ```
    /// use tower_sliding_window::{Call, Limiter, Rule};
    ///
    /// let limiter = Limiter::new(Rule::per_minute(1).per_key());
    /// assert!(limiter.try_acquire_with(Call::new().key(("user", 42))).is_ok());
    /// assert!(limiter.try_acquire_with(Call::new().key(("team", 42))).is_ok());
    /// assert!(limiter.try_acquire_with(Call::new().key(("user", 42))).is_err());
    /// ```
    #[inline]
    pub fn key(self, key: impl Hash) -> Self {
        Self { key: Some(Digest::of(key)), ..self }
    }

    /// Puts it in a [tier](crate::Rule::tier). A name that the rule lacks gets the usual limits.
    #[inline]
    pub fn tier(self, name: &str) -> Self {
        Self { tier: Some(Digest::of(name)), ..self }
    }

    /// Lets it past every limit, using no quota. It is still measured.
    #[inline]
    pub const fn exempt(self) -> Self {
        Self { exempt: true, ..self }
    }
}

impl Call {
    /// Browsers send a CORS preflight without credentials, so all of them would share the keyless quota.
    #[inline(always)]
    pub(crate) fn mark_preflight(self, is_preflight: bool) -> Self {
        Self { skips_key_limits: is_preflight && self.key.is_none(), ..self }
    }
}

impl Default for Call {
    fn default() -> Self {
        Self::new()
    }
}

impl fmt::Debug for Call {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Call")
            .field("cost", &self.cost)
            .field("has_key", &self.key.is_some())
            .field("exempt", &self.exempt)
            .finish_non_exhaustive()
    }
}

/// A hash of a key of any length. It has no `Debug`, because digests would reveal the seed.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Digest(NonZeroU64);

impl Digest {
    #[inline]
    pub(crate) fn of(value: impl Hash) -> Self {
        static SEED: LazyLock<ahash::RandomState> = LazyLock::new(ahash::RandomState::new);
        Self::from_bits(SEED.hash_one(value))
    }

    #[inline]
    pub(crate) fn from_bits(bits: u64) -> Self {
        Self(NonZeroU64::new(bits).unwrap_or(NonZeroU64::MIN))
    }

    #[inline]
    pub(crate) fn get(self) -> u64 {
        self.0.get()
    }
}
