use super::breaker::Circuits;
use super::compiled_rule::CompiledRule;
use super::migration::Migration;
use super::queue::Wakeups;
use super::scope::{ScopeGuard, ScopeState};
use crate::rule::Rule;
use crate::time::Nanos;

/// The state that all of a limiter's calls share, under one lock.
#[derive(Default)]
pub(super) struct GlobalScope {
    pub(super) rule: CompiledRule,
    state: ScopeState,
    /// The latest time seen. A call that was overtaken on its way here takes this time.
    pub(super) latest: Nanos,
    thread_count: usize,
    pub(super) circuits: Circuits,
    pub(super) max_waiters: u64,
    pub(super) last_reservation_id: u64,
}

impl GlobalScope {
    #[inline(always)]
    pub(super) fn open(&mut self, now: Nanos) -> ScopeGuard<'_> {
        self.latest = self.latest.max(now);
        ScopeGuard::new(&mut self.state, &self.rule, self.latest)
    }

    /// Whether threads may lease its quota and cache its rejections.
    #[inline]
    pub(super) fn is_window_only(&self) -> bool {
        self.rule.is_window_only() && self.circuits.state().is_none()
    }

    /// Allocates all that a new thread's calls will need.
    pub(super) fn register_thread(&mut self) {
        self.thread_count += 1;
        self.state.preallocate(&self.rule, self.thread_count);
    }

    pub(super) fn set_rule(&mut self, rule: &Rule, now: Nanos, wakeups: &mut Wakeups) {
        self.open(now).revoke_leases(None);
        let compiled = CompiledRule::global(rule, &self.rule);
        if let Some(migration) = Migration::new(&self.rule, &compiled, self.latest) {
            self.state.migrate(&migration);
        }
        self.rule = compiled;
        if self.thread_count > 0 {
            self.state.preallocate(&self.rule, self.thread_count);
        }
        self.circuits.set_rule(&rule.breakers);
        self.max_waiters = rule.waiter_cap();
        self.open(now).reject_late_waiters(wakeups);
    }
}
