//! The methods of [`Limiter`] that decide calls.

use std::future::poll_fn;
use std::task::Poll;
use std::time::Duration;

use super::one_rule::{PendingAdmission, admit_or_reserve, try_admit};
use crate::admission::{Call, Permit, Rejected};
use crate::limiter::Limiter;
use crate::time::{LATEST, Nanos, nanos};

impl Limiter {
    /// Admits a call of cost 1 now, or rejects it.
    #[inline(always)]
    pub fn try_acquire(&self) -> Result<Permit, Rejected> {
        self.try_acquire_with(Call::new())
    }

    /// Admits this call now, or rejects it. A rejection uses no quota.
    #[inline(always)]
    pub fn try_acquire_with(&self, call: Call) -> Result<Permit, Rejected> {
        let mut rejected = None;
        match try_admit(self, call, 0, &mut rejected, None) {
            Some(permit) => Ok(permit),
            None => Err(rejected.expect("a call with no reservation is decided")),
        }
    }

    /// Waits for a call of cost 1 to be admitted, first come first served.
    ///
    /// It is rejected only if it can never fit, the [queue](crate::Rule::max_waiters) is full, or a cap or a
    /// breaker rejects it. Dropping the future takes it out of the queue.
    ///
    /// ```
    /// use tower_sliding_window::{Limiter, Outcome, Rule};
    ///
    /// # #[tokio::main] async fn main() -> Result<(), tower_sliding_window::Rejected> {
    /// let limiter = Limiter::new(Rule::per_second(500).paced());
    /// for _ in 0..5 {
    ///     limiter.acquire().await?.finish(Outcome::Success);
    /// }
    /// # Ok(()) }
    /// ```
    ///
    /// # Panics
    ///
    /// If it must wait outside a tokio runtime with timers, unless the clock is a manual one.
    pub async fn acquire(&self) -> Result<Permit, Rejected> {
        wait_for_permit(self, Call::new(), LATEST).await
    }

    /// As [`acquire`](Self::acquire) for this call, which is rejected at once if it would not fit
    /// within `max_wait`.
    pub async fn acquire_with(&self, call: Call, max_wait: Duration) -> Result<Permit, Rejected> {
        wait_for_permit(self, call, nanos(max_wait)).await
    }
}

/// Thousands of these futures can wait at once, and their size is what a wake-up costs in cache
/// misses, so this one holds its reservation only once.
fn wait_for_permit(
    limiter: &Limiter,
    call: Call,
    max_wait: Nanos,
) -> impl Future<Output = Result<Permit, Rejected>> {
    let mut pending = None;
    poll_fn(move |cx| {
        if pending.is_none() {
            let mut reservation = None;
            if let Some(result) = admit_or_reserve(limiter, call, max_wait, Some(&mut reservation))
            {
                return Poll::Ready(result);
            }
            pending = reservation.map(PendingAdmission::new);
        }
        pending.as_mut().expect("an undecided call has a reservation").poll(Some(cx))
    })
}
