//! Decides a new call in the cheapest way that applies: by a lease, by a cached rejection, by its
//! key's running totals, or else by a transaction.

use super::handle::Limiter;
use super::keys::{EntryIndex, Shard};
use super::reservation::LocalReservation;
use super::scope::{Charge, ChargeRecord, ScopeGuard};
use super::thread_cache::ThreadCache;
use super::transaction::{KEY, Transaction};
use crate::admission::{Call, Permit, Rejected};
use crate::stats::{Event, EventSet};
use crate::time::{LATEST, Nanos};

/// The permit of a call that the thread's lease covers, or else the time to pass to [`admit`].
#[inline(always)]
pub(crate) fn admit_from_lease(limiter: &Limiter, call: &Call) -> Result<Permit, Nanos> {
    match (limiter.thread_cache(), limiter.recorder().now()) {
        (Some(thread), now) if thread.spend_lease(call, now) => {
            Ok(Permit::new(&thread.recorder, now))
        }
        (_, now) => Err(now),
    }
}

/// Decides a call that cannot wait, by its lease or else by [`admit`].
#[cfg(any(feature = "registry", feature = "redis"))]
#[inline(always)]
pub(crate) fn admit_at_once(
    limiter: &Limiter,
    call: &Call,
    events: &mut EventSet,
    rejected: &mut Option<Rejected>,
) -> Option<Permit> {
    match admit_from_lease(limiter, call) {
        Ok(permit) => Some(permit),
        Err(now) => admit(limiter, call, now, 0, events, rejected, None),
    }
}

/// Returns a permit, or else sets `rejected` or `reservation`; a call that may wait for `max_wait` needs
/// the latter. It adds to `events` what the coordinator must record.
#[inline(always)]
pub(crate) fn admit(
    limiter: &Limiter,
    call: &Call,
    now: Nanos,
    max_wait: Nanos,
    events: &mut EventSet,
    rejected: &mut Option<Rejected>,
    reservation: Option<&mut Option<LocalReservation>>,
) -> Option<Permit> {
    limiter.with_thread_cache(
        #[inline(always)]
        |thread| {
            let (state, generation) = (limiter.state(), limiter.state().generation());
            let has_key_scope = generation.limits_key_of(call) && !generation.is_stale(call);
            let admit = || Some(Permit::new(&thread.recorder, now));
            if call.exempt {
                events.insert(Event::Exempt);
                return admit();
            }
            if has_key_scope && call.key.is_none() {
                events.insert(Event::Keyless);
                if thread.spend_key_lease(None, now, call.cost) {
                    return admit();
                }
            }
            // A call that has queued since would make the cached retry time too early.
            if let Some(cached) = thread.find_rejection(generation, call, now)
                && !cached.ends_within(max_wait)
                && limiter.recorder().gauges().waiting.get() == 0
            {
                *rejected = Some(cached);
                return None;
            }
            let mut key_lock = None;
            if has_key_scope && !state.keys().is_eviction_due(now) {
                let mut shard = state.keys().shard(call.key).lock();
                if shard.rule.generation == generation {
                    let entry = shard.find(call.key);
                    shard.extend_streak(call.key);
                    if charge_known_key(&mut shard, entry, thread, call, now) {
                        drop(shard);
                        return admit();
                    }
                    key_lock = Some((shard, entry));
                }
            }
            let mut transaction = Transaction::new(limiter, *call, now);
            transaction.locks.key = key_lock;
            let permit = run_transaction(&mut transaction, thread, max_wait, rejected, reservation);
            *events = *events | transaction.events;
            permit
        },
    )
}

/// Whether the key's own scope, if it is hot, may be leased.
#[inline(always)]
fn may_lease(shard: &Shard, entry: EntryIndex) -> bool {
    shard.has_streak()
        && matches!(entry, EntryIndex::Own(_))
        && !shard.rule.generation.has_global()
        && shard.rule.compiled.is_window_only()
}

/// The usual case under a per-key limit: a known key with room in every window, and nothing else to
/// do. Returns false, with nothing charged, in any other case.
#[inline(always)]
fn charge_known_key(
    shard: &mut Shard,
    entry: EntryIndex,
    thread: &ThreadCache,
    call: &Call,
    now: Nanos,
) -> bool {
    if !matches!(entry, EntryIndex::Own(_)) {
        return false;
    }
    let (may_lease, has_global) = (may_lease(shard, entry), shard.rule.generation.has_global());
    let mut scope = shard.open(entry, now);
    let tier = scope.rule.tier(call.tier);
    let fits = tier.is_window_only
        && scope.fits_totals(tier, call.cost)
        && !(may_lease && scope.is_hot())
        && (!has_global || thread.global_lease.spend(scope.now, call.cost));
    if fits {
        let charge = Charge { time: scope.now, cost: call.cost, would_block: false };
        scope.charge(tier, charge, false, &mut ChargeRecord::default());
    }
    fits
}

#[inline(never)]
fn run_transaction(
    transaction: &mut Transaction<'_>,
    thread: &ThreadCache,
    max_wait: Nanos,
    rejected: &mut Option<Rejected>,
    reservation: Option<&mut Option<LocalReservation>>,
) -> Option<Permit> {
    transaction.lock_and_evaluate(max_wait, Some(thread));
    let Some(rejection) = &transaction.evaluation.rejected else {
        let Transaction { locks, start_time, .. } = transaction;
        let is_hot_key = locks.key.as_ref().is_some_and(|(shard, entry)| may_lease(shard, *entry))
            && locks.open(KEY, *start_time).as_mut().is_some_and(ScopeGuard::is_hot);
        transaction.charge();
        transaction.grant_leases(thread, is_hot_key);
        return Some(transaction.finish(thread));
    };
    match reservation.filter(|_| rejection.ends_within(max_wait) || max_wait >= LATEST) {
        Some(slot) => *slot = Some(LocalReservation::new(transaction, max_wait)),
        None => {
            *rejected = Some(*rejection);
            transaction.cache_rejection(thread);
        }
    }
    None
}
