//! A call that one rule applies to.

use std::task::{Context, Poll};

use super::record::{record_abandoned, record_decision};
use crate::admission::{Call, Permit, Rejected, Reservation};
use crate::limiter::{Limiter, LocalReservation, admit, admit_from_lease};
use crate::stats::EventSet;
use crate::time::Nanos;

/// Decides a call at once, or returns `None` and sets `reservation` if it may fit within `max_wait`.
#[inline(always)]
pub(crate) fn admit_or_reserve(
    limiter: &Limiter,
    call: Call,
    max_wait: Nanos,
    reservation: Option<&mut Option<LocalReservation>>,
) -> Option<Result<Permit, Rejected>> {
    let mut rejected = None;
    match try_admit(limiter, call, max_wait, &mut rejected, reservation) {
        Some(permit) => Some(Ok(permit)),
        None => rejected.map(Err),
    }
}

/// Returns a permit, or else sets `rejected` or `reservation`. A permit moves in registers, and copying a
/// `Result` of it would stall on the bytes that only a rejection writes.
#[inline(always)]
pub(super) fn try_admit(
    limiter: &Limiter,
    call: Call,
    max_wait: Nanos,
    rejected: &mut Option<Rejected>,
    reservation: Option<&mut Option<LocalReservation>>,
) -> Option<Permit> {
    match admit_from_lease(limiter, &call) {
        Ok(permit) => Some(permit),
        Err(now) => admit_without_lease(limiter, call, now, max_wait, rejected, reservation),
    }
}

#[inline(never)]
fn admit_without_lease(
    limiter: &Limiter,
    call: Call,
    now: Nanos,
    max_wait: Nanos,
    rejected: &mut Option<Rejected>,
    reservation: Option<&mut Option<LocalReservation>>,
) -> Option<Permit> {
    let mut events = EventSet::default();
    let permit = admit(limiter, &call, now, max_wait, &mut events, rejected, reservation);
    if permit.is_some() || rejected.is_some() {
        record_decision(limiter, Some(now), events, rejected.as_ref());
    }
    permit
}

/// Commits a reservation whose `status` is `Ok`, and records the decision either way.
#[inline]
pub(crate) fn finish_reservation<R>(
    reservation: &mut R,
    status: Result<(), Rejected>,
) -> Result<Permit, Rejected>
where
    R: Reservation + AsRef<Limiter>,
{
    let result = status.map(|()| reservation.commit());
    let events = reservation.take_events();
    record_decision(reservation.as_ref(), None, events, result.as_ref().err());
    result
}

/// A call that waits for its reservation, in either backend. `R` gives the limiter that has its
/// statistics. If it is dropped undecided, the call counts as abandoned.
pub(crate) struct PendingAdmission<R: Reservation + AsRef<Limiter>> {
    pub(crate) reservation: R,
    is_decided: bool,
}

impl<R: Reservation + AsRef<Limiter>> PendingAdmission<R> {
    #[inline]
    pub(crate) fn new(mut reservation: R) -> Self {
        let events = reservation.take_events();
        record_decision(reservation.as_ref(), None, events, None);
        Self { reservation, is_decided: false }
    }

    /// The decision, if the reservation has one. Without `cx` it makes no progress.
    #[inline]
    pub(crate) fn poll(&mut self, cx: Option<&mut Context<'_>>) -> Poll<Result<Permit, Rejected>> {
        let status = match cx {
            Some(cx) => self.reservation.poll(cx),
            None => self.reservation.status(),
        };
        self.is_decided = status.is_ready();
        status.map(|status| finish_reservation(&mut self.reservation, status))
    }
}

impl<R: Reservation + AsRef<Limiter>> Drop for PendingAdmission<R> {
    fn drop(&mut self) {
        if !self.is_decided {
            let events = self.reservation.take_events();
            record_abandoned(self.reservation.as_ref(), events);
        }
    }
}
