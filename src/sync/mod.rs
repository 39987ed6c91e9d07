//! Locks, atomics and per-thread storage. The `_loom` feature swaps in loom's, so that its
//! models run the production code.

mod local_arc;
mod per_thread;

cfg_select! {
    all(test, feature = "_loom") => { use loom::sync as base; }
    _ => { use std::sync as base; }
}

pub(crate) use base::MutexGuard;
pub(crate) use base::atomic::AtomicU64;
pub(crate) use local_arc::LocalArc;
pub(crate) use per_thread::PerThread;

/// A mutex that ignores poison: one panic must not fail every later request.
#[derive(Debug, Default)]
pub(crate) struct Mutex<T>(base::Mutex<T>);

impl<T> Mutex<T> {
    pub(crate) fn new(value: T) -> Self {
        Self(base::Mutex::new(value))
    }

    #[inline]
    pub(crate) fn lock(&self) -> MutexGuard<'_, T> {
        self.0.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
    }
}

#[cfg(all(test, not(feature = "_loom")))]
impl<T> Mutex<T> {
    pub(crate) fn poison(&self) {
        let panic_while_locked = std::panic::AssertUnwindSafe(|| {
            let _guard = self.lock();
            panic!("poisoning a lock on purpose");
        });
        assert!(std::panic::catch_unwind(panic_while_locked).is_err() && self.0.is_poisoned());
    }
}
