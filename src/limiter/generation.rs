use crate::admission::Call;
use crate::rule::Rule;

/// Identifies the rule in force. From the low bits: whether it has per-key limits, whether it has
/// global ones, a count of rule changes, and the version of the hooks that belong to it.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) struct RuleGeneration(pub(super) u64);

const VERSION_SHIFT: u32 = u64::BITS - u16::BITS;

impl RuleGeneration {
    /// A `hooks_version` of `None` keeps the current one.
    pub(super) fn next(self, rule: &Rule, hooks_version: Option<u16>) -> Self {
        let has_global = !rule.overall.is_empty() || !rule.breakers.is_empty();
        let change_count = ((self.0 & u64::MAX >> u16::BITS) | 3) + 1;
        let version = u64::from(hooks_version.unwrap_or(self.hooks_version())) << VERSION_SHIFT;
        Self(version | change_count | u64::from(has_global) << 1 | u64::from(rule.has_keys()))
    }

    #[inline(always)]
    fn hooks_version(self) -> u16 {
        (self.0 >> VERSION_SHIFT) as u16
    }

    /// Whether the hooks that made `call` belong to another rule.
    #[inline(always)]
    pub(super) fn is_stale(self, call: &Call) -> bool {
        call.hooks_version.is_some_and(|version| version != self.hooks_version())
    }

    #[inline(always)]
    pub(super) fn has_keys(self) -> bool {
        self.0 & 1 != 0
    }

    /// Whether `call` meets a per-key limit.
    #[inline(always)]
    pub(super) fn limits_key_of(self, call: &Call) -> bool {
        self.has_keys() && !call.skips_key_limits
    }

    #[inline(always)]
    pub(super) fn has_global(self) -> bool {
        self.0 & 2 != 0
    }
}
