use std::num::NonZeroU32;

/// What a process does with a call while the store is unavailable. The calls that it admits
/// meanwhile are charged to the store when that is back.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
#[cfg_attr(not(feature = "redis"), expect(unreachable_pub, reason = "a rules file only checks it"))]
pub enum OnFault {
    /// Enforces the whole rule alone, counting the calls that it admitted before the outage. Ten
    /// replicas then admit up to ten times the limit.
    #[default]
    Local,
    /// Enforces each limit divided by this number and rounded up, such as the number of replicas.
    Share(NonZeroU32),
    /// Rejects it with [`Reason::StoreDown`](crate::Reason::StoreDown): a 503, or gRPC status 14.
    Refuse,
    /// Admits it.
    Allow,
}

#[cfg(feature = "redis")]
impl OnFault {
    /// `rule` with this process's part of each quota.
    pub(crate) fn to_local_rule(self, rule: &super::Rule) -> super::Rule {
        let mut local_rule = rule.clone();
        local_rule.limits().for_each(|limit| limit.quota = self.share_of(limit.quota));
        local_rule
    }

    /// This process's part of a quota.
    pub(crate) fn share_of(self, quota: u64) -> u64 {
        match self {
            Self::Share(parts) => quota.div_ceil(parts.get().into()),
            _ => quota,
        }
    }
}
