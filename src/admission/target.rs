//! What a permit reports to. Each thread has its own, so that threads share no reference count.

use std::cell::Cell;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use super::completion::{Completion, CompletionEvent};
use crate::stats::{Lane, Recorder};

/// Delivers an event to the observer at `index`.
pub(super) trait Dispatch: Send + Sync {
    fn dispatch(&self, index: usize, event: CompletionEvent) -> Completion;
}

pub(super) enum Sink {
    /// With the counters of the thread that admits.
    Statistics(Arc<Recorder>, Option<Arc<Lane>>),
    Observers(Arc<dyn Dispatch>),
}

#[repr(align(64))]
struct Target {
    sink: Sink,
    /// Its `ThreadRecorder` still exists. Observers are never cached, since they can keep a whole
    /// limiter alive.
    is_cacheable: AtomicBool,
}

thread_local! {
    /// The handle of the last permit to end on this thread. The next one takes it over, which saves
    /// two of a call's three atomic operations. So a thread can keep the statistics of one dropped
    /// limiter in memory, until its next call or its exit.
    static CACHED_HANDLE: Cell<Option<Arc<Target>>> = const { Cell::new(None) };
}

#[inline(always)]
fn replace_cached_handle(handle: Option<Arc<Target>>) -> Option<Arc<Target>> {
    CACHED_HANDLE.try_with(|cached| cached.replace(handle)).ok()?
}

/// One thread's source of handles on a limiter's statistics.
pub(crate) struct ThreadRecorder(Arc<Target>);

impl ThreadRecorder {
    pub(crate) fn new(recorder: &Arc<Recorder>) -> Self {
        let sink = Sink::Statistics(Arc::clone(recorder), recorder.register_thread().cloned());
        Self(Arc::new(Target { sink, is_cacheable: true.into() }))
    }

    #[inline(always)]
    pub(super) fn handle(&self) -> Handle {
        let cached = replace_cached_handle(None).filter(|cached| Arc::ptr_eq(cached, &self.0));
        Handle(cached.or_else(|| Some(Arc::clone(&self.0))))
    }
}

impl Drop for ThreadRecorder {
    fn drop(&mut self) {
        self.0.is_cacheable.store(false, Relaxed);
        replace_cached_handle(None);
    }
}

/// The default reports to nothing.
#[derive(Clone, Default)]
pub(super) struct Handle(Option<Arc<Target>>);

impl Handle {
    pub(super) fn for_observers(table: Arc<dyn Dispatch>) -> Self {
        Self(Some(Arc::new(Target { sink: Sink::Observers(table), is_cacheable: false.into() })))
    }

    #[inline(always)]
    pub(super) fn sink(&self) -> Option<&Sink> {
        self.0.as_ref().map(|target| &target.sink)
    }
}

impl Drop for Handle {
    #[inline(always)]
    fn drop(&mut self) {
        if let Some(target) = self.0.take().filter(|target| target.is_cacheable.load(Relaxed)) {
            replace_cached_handle(Some(target));
        }
    }
}
