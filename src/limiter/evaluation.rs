use crate::admission::{Reason, Rejected};
use crate::time::Nanos;

/// Collects what the limits, caps and breakers have against one call.
pub(super) struct Evaluation {
    /// The time from which `rejected` counts its wait.
    origin: Nanos,
    pub(super) rejected: Option<Rejected>,
    pub(super) rejection_count: u32,
    /// A dry-run limit would have rejected the call.
    pub(super) would_block: bool,
    /// Something rejected it that waiting in a queue would not change.
    pub(super) is_final: bool,
    /// The earliest retry time, whichever limit rejects.
    min_retry_time: Nanos,
}

impl Evaluation {
    #[inline(always)]
    pub(super) fn new(origin: Nanos) -> Self {
        let (would_block, is_final) = (false, false);
        Self {
            origin,
            rejected: None,
            rejection_count: 0,
            would_block,
            is_final,
            min_retry_time: 0,
        }
    }

    /// `retry_time` is a clock reading, or [`Rejected::FOREVER`].
    pub(super) fn add_rejection(&mut self, reason: Reason, retry_time: Nanos, dry_run: bool) {
        if dry_run {
            self.would_block = true;
            return;
        }
        let rejected = Rejected::until(reason, retry_time.max(self.min_retry_time), self.origin);
        self.rejected = Some(rejected.or_longer(self.rejected));
        self.rejection_count += 1;
        self.is_final |= !matches!(reason, Reason::QuotaSpent(_));
    }

    /// For a limit that has room now, but may have none from later on until `time`.
    pub(super) fn delay_retry_until(&mut self, time: Nanos) {
        self.min_retry_time = self.min_retry_time.max(time);
        if let Some((reason, retry_time)) = self.reason_and_retry_time() {
            self.rejected = Some(Rejected::until(reason, retry_time.max(time), self.origin));
        }
    }

    pub(super) fn reason_and_retry_time(&self) -> Option<(Reason, Nanos)> {
        self.rejected
            .map(|rejected| (rejected.reason(), self.origin.saturating_add(rejected.wait())))
    }
}
