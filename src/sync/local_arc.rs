use std::cell::RefCell;
use std::ops::Deref;
use std::sync::{Arc, Mutex, PoisonError, Weak};

use super::PerThread;

/// An `Arc` whose clones count on the cloning thread's own cache line.
///
/// Servers clone a service for every request. With one reference count, that clone costs more on
/// two threads than all the rest of a call.
pub(crate) struct LocalArc<T: Send + Sync>(Arc<Node<T>>);

/// One thread's reference count.
#[repr(align(64))]
struct Node<T: Send + Sync> {
    shared: Arc<Shared<T>>,
    /// Keeps the nodes made from this one alive between requests. They are all younger than it,
    /// so there is no cycle.
    offspring: Mutex<Vec<Arc<Self>>>,
}

struct Shared<T: Send + Sync> {
    value: T,
    nodes: PerThread<Box<Slot<T>>>,
}

/// Aligned, because borrowing writes to it.
#[repr(align(64))]
struct Slot<T: Send + Sync>(RefCell<Weak<Node<T>>>);

impl<T: Send + Sync> LocalArc<T> {
    pub(crate) fn new(value: T) -> Self {
        Self::on_new_node(Arc::new(Shared { value, nodes: PerThread::new() }))
    }

    fn on_new_node(shared: Arc<Shared<T>>) -> Self {
        Self(Arc::new(Node { shared, offspring: Mutex::default() }))
    }

    /// Gives a handle back for as long as any other exists.
    #[cfg(feature = "rules-file")]
    pub(crate) fn downgrade(&self) -> impl Fn() -> Option<Self> + Send + use<T> {
        let shared = Arc::downgrade(&self.0.shared);
        move || shared.upgrade().map(Self::on_new_node)
    }

    #[cold]
    fn first_clone_on_thread(&self) -> Self {
        let shared = &self.0.shared;
        let Some(slot) = shared.nodes.get_or(|| Box::new(Slot(RefCell::default()))) else {
            return Self(Arc::clone(&self.0));
        };
        // A finished thread may have left a live node in the slot.
        if let Some(node) = slot.0.borrow().upgrade() {
            return Self(node);
        }
        let clone = Self::on_new_node(Arc::clone(shared));
        slot.0.replace(Arc::downgrade(&clone.0));
        let mut offspring = self.0.offspring.lock().unwrap_or_else(PoisonError::into_inner);
        offspring.push(Arc::clone(&clone.0));
        clone
    }
}

impl<T: Send + Sync> Clone for LocalArc<T> {
    #[inline]
    fn clone(&self) -> Self {
        match self.0.shared.nodes.get().and_then(|slot| slot.0.borrow().upgrade()) {
            Some(node) => Self(node),
            None => self.first_clone_on_thread(),
        }
    }
}

impl<T: Send + Sync> Deref for LocalArc<T> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        &self.0.shared.value
    }
}

// A slot is borrowed only inside `clone`, where no user code runs, so a panic cannot leave one torn.
impl<T: Send + Sync> std::panic::UnwindSafe for LocalArc<T> {}
impl<T: Send + Sync> std::panic::RefUnwindSafe for LocalArc<T> {}
