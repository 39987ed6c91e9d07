//! Lets more than the statistics follow a call, while its permit stays two words.

use std::sync::Arc;
use std::thread::LocalKey;

use slab::Slab;

use super::completion::{Completion, CompletionEvent};
use super::permit::Permit;
use super::target::{Dispatch, Handle};
use crate::sync::Mutex;

/// Wraps a call's permit, and acts on each of its events.
pub(crate) trait CompletionObserver: Send + 'static {
    /// What the observers in one table share.
    type Context: Send + Sync;

    /// Must [report](Permit::report) `event` to the permit that it wraps.
    fn observe(&mut self, context: &Self::Context, event: CompletionEvent) -> Completion;
}

/// The observers of the calls that one thread admitted. Their permits carry an index into it.
pub(crate) struct ObserverTable<O: CompletionObserver> {
    handle: Handle,
    slots: Arc<Slots<O>>,
}

#[repr(align(64))]
struct Slots<O: CompletionObserver> {
    context: O::Context,
    /// An observer is `None` while it runs.
    observers: Mutex<Slab<Option<O>>>,
}

impl<O: CompletionObserver> ObserverTable<O> {
    pub(crate) fn new(context: O::Context) -> Self {
        let slots = Arc::new(Slots { context, observers: Mutex::default() });
        Self { handle: Handle::for_observers(slots.clone()), slots }
    }

    /// Returns a permit whose events go to `observer`.
    #[inline]
    pub(crate) fn insert(&self, observer: O) -> Permit {
        let index = self.slots.observers.lock().insert(Some(observer));
        Permit::from_parts(self.handle.clone(), index as u64)
    }
}

impl<O: CompletionObserver> Dispatch for Slots<O> {
    fn dispatch(&self, index: usize, event: CompletionEvent) -> Completion {
        // It runs outside the lock, since it can wake other calls.
        let mut slot = match event.has_ended {
            true => self.observers.lock().try_remove(index).flatten(),
            false => self.observers.lock()[index].take(),
        };
        let observer = slot.as_mut().expect("a permit reports one event at a time");
        let completion = observer.observe(&self.context, event);
        if !event.has_ended {
            self.observers.lock()[index] = slot;
        }
        completion
    }
}

fn insert_in_thread_table<O>(table: &'static LocalKey<ObserverTable<O>>, observer: O) -> Permit
where
    O: CompletionObserver<Context = ()>,
{
    match table.try_with(|_| ()) {
        Ok(()) => table.with(|table| table.insert(observer)),
        Err(_thread_is_exiting) => ObserverTable::new(()).insert(observer),
    }
}

type Callback = Box<dyn FnMut(CompletionEvent) -> Completion + Send>;

impl CompletionObserver for Callback {
    type Context = ();

    fn observe(&mut self, (): &(), event: CompletionEvent) -> Completion {
        self(event)
    }
}

/// One call's permits from several rules.
#[cfg(feature = "registry")]
pub(crate) type Permits = smallvec::SmallVec<Permit, 2>;

#[cfg(feature = "registry")]
impl CompletionObserver for Permits {
    type Context = ();

    fn observe(&mut self, (): &(), event: CompletionEvent) -> Completion {
        self.iter_mut().fold(Completion::new(event, 0, 0), |_, permit| permit.report(event))
    }
}

impl Permit {
    /// A permit whose events go to `callback`, which must report them to the permit that it owns.
    pub(crate) fn from_callback(
        callback: impl FnMut(CompletionEvent) -> Completion + Send + 'static,
    ) -> Self {
        thread_local!(static TABLE: ObserverTable<Callback> = ObserverTable::new(()));
        insert_in_thread_table(&TABLE, Box::new(callback))
    }

    /// One permit that stands for all of `permits`, which may be none.
    #[cfg(feature = "registry")]
    #[inline]
    pub(crate) fn join(mut permits: Permits) -> Self {
        thread_local!(static TABLE: ObserverTable<Permits> = ObserverTable::new(()));
        match permits.len() {
            0 | 1 => permits.pop().unwrap_or_else(|| Self::from_parts(Handle::default(), 0)),
            _ => insert_in_thread_table(&TABLE, permits),
        }
    }
}
