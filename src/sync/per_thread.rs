use std::cell::Cell;
use std::panic::{AssertUnwindSafe, catch_unwind};

use thread_local::ThreadLocal;

/// One value for each thread, made on first use. A new thread takes over a finished one's value,
/// so there are never more than the most threads alive at once.
pub(crate) struct PerThread<T: Send> {
    tables: [ThreadLocal<T>; TABLE_COUNT],
}

thread_local! {
    static ENROLLED: Cell<bool> = const { Cell::new(false) };
    static TEARDOWN: Teardown = const { Teardown };
}

/// Destroyed just before `thread_local`'s own state, which panics when used after that.
struct Teardown;

impl Drop for Teardown {
    fn drop(&mut self) {}
}

impl<T: Send> PerThread<T> {
    pub(crate) fn new() -> Self {
        Self { tables: std::array::from_fn(|_| ThreadLocal::new()) }
    }

    /// This thread's value, if it has one yet.
    #[inline]
    pub(crate) fn get(&self) -> Option<&T> {
        self.tables[table_index()].get()
    }

    /// This thread's value, or `None` in a thread-local destructor that runs too late to have one.
    #[cold]
    pub(crate) fn get_or(&self, make: impl FnOnce() -> T) -> Option<&T> {
        if ENROLLED.replace(true) && TEARDOWN.try_with(|_| ()).is_err() {
            return None;
        }
        // If only another crate used `thread_local` on this thread, nothing says that its state is
        // gone, and a panic that left a thread-local destructor would abort the process.
        let value =
            catch_unwind(AssertUnwindSafe(|| self.tables[table_index()].get_or(make))).ok()?;
        // Touched second, because destructors run in reverse.
        TEARDOWN.try_with(|_| value).ok()
    }

    /// Hands `work` this thread's value, or on a thread that is exiting one made for the occasion.
    #[inline(always)]
    pub(crate) fn with<R>(&self, make: impl Fn() -> T, work: impl FnOnce(&T) -> R) -> R {
        let passing;
        work(match self.get().or_else(|| self.get_or(&make)) {
            Some(value) => value,
            None => {
                passing = make();
                &passing
            }
        })
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = &T>
    where
        T: Sync,
    {
        self.tables.iter().flatten()
    }
}

cfg_select! {
    // Loom runs all its threads on one real thread, so each gets a table of its own.
    all(test, feature = "_loom") => {
        use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

        const TABLE_COUNT: usize = loom::MAX_THREADS;

        // From zero in each execution: loom replays a schedule, and needs the same order of tables.
        loom::lazy_static! {
            static ref NEXT: AtomicUsize = AtomicUsize::new(0);
        }

        loom::thread_local! {
            static INDEX: usize = NEXT.fetch_add(1, Relaxed);
        }

        fn table_index() -> usize {
            INDEX.with(|index| *index)
        }
    }
    _ => {
        const TABLE_COUNT: usize = 1;

        #[inline]
        fn table_index() -> usize {
            0
        }
    }
}
