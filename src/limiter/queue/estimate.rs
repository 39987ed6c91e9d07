use crate::admission::Reason;
use crate::leap_array::Layout;
use crate::limiter::compiled_rule::CompiledTier;
use crate::limiter::evaluation::Evaluation;
use crate::limiter::scope::{Charge, Usage};
use crate::time::{MAX_DUE_TIME, Nanos};

/// A scope's usage as it will be once the last waiter has been admitted, so that estimating a new
/// call's wait takes one step however long the queue is.
pub(crate) struct WaitEstimator {
    usage: Usage,
    pub(super) last_due_time: Nanos,
    /// Grows with each event that makes the estimate wrong. Rebuilding it is then amortized.
    drift: usize,
}

/// A cancellation or refund makes the estimated wait too long. This weight keeps the estimate exact
/// for queues up to this length, and within one part in this many for longer ones.
const FREED_QUOTA_DRIFT: usize = 256;

/// A first waiter that is late makes it too short. This much delay adds 1 to `drift`.
const DELAY_PER_DRIFT: Nanos = 20_000;

impl WaitEstimator {
    pub(crate) fn new(
        mut usage: Usage,
        tier: &CompiledTier,
        reserved_cost: u64,
        now: Nanos,
    ) -> Self {
        usage.charge(
            tier,
            Charge { time: now, cost: reserved_cost, would_block: true },
            Layout::Exact,
        );
        Self { usage, last_due_time: now, drift: 0 }
    }

    pub(super) fn is_stale(&self, waiter_count: usize) -> bool {
        self.drift >= waiter_count
    }

    pub(super) fn note_freed_quota(&mut self) {
        self.drift = self.drift.saturating_add(FREED_QUOTA_DRIFT);
    }

    /// Real calls go slightly later than estimated, and that accumulates.
    pub(super) fn note_first_waiter(&mut self, delay: Nanos, is_granted: bool) {
        let drift = usize::try_from(delay / DELAY_PER_DRIFT + u64::from(is_granted));
        self.drift = self.drift.saturating_add(drift.unwrap_or(usize::MAX));
    }

    /// When a call after the last could be admitted, and the limit that it would have waited for.
    pub(super) fn estimate(
        &mut self,
        tier: &CompiledTier,
        cost: u64,
        now: Nanos,
    ) -> (Option<Reason>, Nanos) {
        let start = now.max(self.last_due_time);
        let mut evaluation = Evaluation::new(start);
        self.usage.evaluate_limits(tier, start, cost, 0, &mut evaluation);
        evaluation
            .reason_and_retry_time()
            .map_or((None, start), |(reason, due)| (Some(reason), due))
    }

    pub(super) fn push(&mut self, tier: &CompiledTier, cost: u64, due_time: Nanos) {
        self.last_due_time = due_time.min(MAX_DUE_TIME);
        let charge = Charge { time: self.last_due_time, cost, would_block: true };
        self.usage.pace(tier, charge, false, true);
        self.usage.charge(tier, charge, Layout::Exact);
    }
}
