//! The heap of the whole process, since memory is often freed on another thread than took it.

use std::alloc::System;
use std::sync::{Mutex, MutexGuard, PoisonError};

use cap::Cap;

pub(crate) const KIB: usize = 1024;

#[global_allocator]
static HEAP: Cap<System> = Cap::new(System, usize::MAX);

pub(crate) fn in_use() -> usize {
    HEAP.allocated()
}

/// Keeps the other tests waiting, so that their memory is not counted.
pub(crate) fn alone() -> MutexGuard<'static, ()> {
    static TURN: Mutex<()> = Mutex::new(());
    TURN.lock().unwrap_or_else(PoisonError::into_inner)
}
