use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::task::Waker;
use std::thread::{self, ThreadId};
use std::time::Duration;

use tokio::runtime::{Handle, RuntimeFlavor};
use tokio::task::AbortHandle;

use super::callback::TimerCallback;
use super::manual::Registration;
use super::{Clock, Source};
use crate::time::Nanos;

impl Clock {
    /// How late its alarms may make a waiter when nothing has stalled. A timer rings a millisecond
    /// or two late, and that adds up over each window that the waiter sits through.
    pub(crate) fn alarm_slack(&self) -> Nanos {
        if matches!(self.0, Source::Manual(_)) { 0 } else { 10_000_000 }
    }
}

/// A call that a clock will make at a set time. Dropping it calls that off.
///
/// It belongs to a queue and not to the first waiter, because a service that was polled once, as
/// `load_shed` does, can stand first in line and never be polled again.
pub(crate) struct Alarm {
    at: Nanos,
    state: Arc<State>,
    timer: Timer,
    /// A copy of the state's waiter, to compare without its lock.
    served: Option<Waker>,
}

enum Timer {
    Task { runtime: Handle, task: AbortHandle, driver: Option<ThreadId> },
    Manual(#[expect(dead_code, reason = "kept for its drop")] Registration),
}

struct State {
    is_over: AtomicBool,
    waiter: Mutex<Option<Waker>>,
}

impl State {
    fn new(waiter: Option<&Waker>) -> Arc<Self> {
        Arc::new(Self { is_over: AtomicBool::new(false), waiter: Mutex::new(waiter.cloned()) })
    }

    /// True for the first to end it.
    fn end(&self) -> bool {
        !self.is_over.swap(true, SeqCst)
    }

    fn waiter(&self) -> MutexGuard<'_, Option<Waker>> {
        self.waiter.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Wakes a waiter if the runtime drops the alarm's task, so that it can set another on its own.
struct Watchdog(Arc<State>);

impl Watchdog {
    fn ring(self, ring: TimerCallback) {
        if self.0.end() {
            ring();
        }
    }
}

impl Drop for Watchdog {
    fn drop(&mut self) {
        let waiter = if self.0.end() { self.0.waiter().take() } else { None };
        waiter.into_iter().for_each(Waker::wake);
    }
}

fn driver_of(runtime: &Handle) -> Option<ThreadId> {
    (runtime.runtime_flavor() == RuntimeFlavor::CurrentThread).then(|| thread::current().id())
}

impl Alarm {
    /// On this thread's runtime, or else that of the alarm before.
    pub(super) fn on_tokio(
        at: Nanos,
        wait: Duration,
        before: Option<Self>,
        waiter: Option<&Waker>,
        ring: TimerCallback,
    ) -> Option<Self> {
        let here = Handle::try_current().ok().map(|runtime| (driver_of(&runtime), runtime));
        let (driver, runtime) = here.or_else(|| match &before?.timer {
            Timer::Task { runtime, driver, .. } => Some((*driver, runtime.clone())),
            Timer::Manual(_) => None,
        })?;
        let sleep = {
            let _entered = runtime.enter();
            tokio::time::sleep(wait)
        };
        let state = State::new(waiter);
        let watchdog = Watchdog(Arc::clone(&state));
        let task = runtime.spawn(async move {
            sleep.await;
            watchdog.ring(ring);
        });
        let timer = Timer::Task { runtime, task: task.abort_handle(), driver };
        Some(Self { at, state, timer, served: None })
    }

    pub(super) fn on_manual(
        clock: &super::ManualClock,
        at: Nanos,
        waiter: Option<&Waker>,
        ring: TimerCallback,
    ) -> Option<Self> {
        let state = State::new(waiter);
        let watchdog = Watchdog(Arc::clone(&state));
        let registration = clock.register(at, Box::new(move || watchdog.ring(ring)))?;
        Some(Self { at, state, timer: Timer::Manual(registration), served: None })
    }

    pub(crate) fn will_ring_by(&self, time: Nanos) -> bool {
        self.at <= time && !self.state.is_over.load(SeqCst)
    }

    /// This thread, if it is in a runtime whose timers run only while it stays in `block_on`.
    pub(crate) fn driver_here() -> Option<ThreadId> {
        driver_of(&Handle::try_current().ok()?)
    }

    /// Whether its timer runs for as long as a waiter with this driver does.
    pub(crate) fn is_driven_by(&self, waiters: Option<ThreadId>) -> bool {
        !matches!(self.timer, Timer::Task { driver: Some(own), .. } if Some(own) != waiters)
    }

    /// Has `waiter` woken if the timer goes away, and says whether it can rely on that.
    pub(crate) fn serves(&mut self, waiter: &Waker, driver: Option<ThreadId>) -> bool {
        if self.served.as_ref().is_none_or(|served| !served.will_wake(waiter)) {
            self.served = Some(waiter.clone());
            self.state.waiter().clone_from(&self.served);
        }
        self.is_driven_by(driver) && !self.state.is_over.load(SeqCst)
    }
}

impl Drop for Alarm {
    fn drop(&mut self) {
        if let (true, Timer::Task { task, .. }) = (self.state.end(), &self.timer) {
            task.abort();
        }
    }
}
