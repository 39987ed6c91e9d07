//! Catches what the crate logs.

use std::cell::RefCell;
use std::fmt::{Debug, Write};
use std::sync::{Mutex, Once};

use tracing::field::Field;
use tracing::span::{Attributes, Id, Record};
use tracing::{Event, Metadata, Subscriber};

thread_local! {
    static LINES: RefCell<Vec<String>> = const { RefCell::new(Vec::new()) };
}

static OF_ALL_THREADS: Mutex<Option<Vec<String>>> = Mutex::new(None);

/// One for the process, since `tracing` caches across threads whether anyone listens.
struct Collector;

impl Subscriber for Collector {
    fn enabled(&self, metadata: &Metadata<'_>) -> bool {
        metadata.target().starts_with("tower_sliding_window")
    }

    fn event(&self, event: &Event<'_>) {
        let mut line = event.metadata().level().to_string();
        event.record(&mut |_: &Field, value: &dyn Debug| write!(line, " {value:?}").unwrap());
        OF_ALL_THREADS.lock().unwrap().iter_mut().for_each(|lines| lines.push(line.clone()));
        LINES.with_borrow_mut(|lines| lines.push(line));
    }

    fn new_span(&self, _: &Attributes<'_>) -> Id {
        Id::from_u64(1)
    }

    fn record(&self, _: &Id, _: &Record<'_>) {}
    fn record_follows_from(&self, _: &Id, _: &Id) {}
    fn enter(&self, _: &Id) {}
    fn exit(&self, _: &Id) {}
}

/// The lines that are logged on this thread from its making on. Each starts with its level.
pub(crate) struct Log(());

impl Log {
    pub(crate) fn start() -> Self {
        static INSTALL: Once = Once::new();
        INSTALL.call_once(|| tracing::subscriber::set_global_default(Collector).unwrap());
        tracing::callsite::rebuild_interest_cache();
        LINES.take();
        Self(())
    }

    /// What any thread logs during `work`, for a test that has its process to itself.
    #[allow(dead_code, reason = "for the tests of the rules file")]
    pub(crate) fn of_all_threads(work: impl FnOnce()) -> Vec<String> {
        Self::start();
        *OF_ALL_THREADS.lock().unwrap() = Some(Vec::new());
        work();
        OF_ALL_THREADS.lock().unwrap().take().unwrap()
    }

    pub(crate) fn lines(self) -> Vec<String> {
        LINES.take()
    }

    pub(crate) fn warnings(self) -> Vec<String> {
        self.lines().into_iter().filter(|line| line.starts_with("WARN")).collect()
    }

    #[track_caller]
    pub(crate) fn assert_one_warning_naming(self, fix: &str) {
        let lines = self.warnings();
        assert!(matches!(&*lines, [one] if one.contains(fix)), "{lines:?}");
    }
}
