//! Catches what is logged on a test's thread, and on those of the stores that it opens.

use std::sync::{Arc, Once};
use std::{fs, io};

use tempfile::NamedTempFile;
use tracing::Level;
use tracing::subscriber::{DefaultGuard, set_default, set_global_default};

pub(crate) struct Log {
    file: NamedTempFile,
    _listening: DefaultGuard,
}

impl Log {
    pub(crate) fn start() -> Self {
        let subscriber = || tracing_subscriber::fmt().with_max_level(Level::TRACE).without_time();
        // With a single subscriber, another thread could have it cached that nobody listens.
        static INSTALL: Once = Once::new();
        INSTALL
            .call_once(|| set_global_default(subscriber().with_writer(io::sink).finish()).unwrap());

        let file = NamedTempFile::new().unwrap();
        let writer = Arc::new(file.reopen().unwrap());
        let subscriber = subscriber().with_ansi(false).with_writer(writer).finish();
        Self { file, _listening: set_default(subscriber) }
    }

    pub(crate) fn text(&self) -> String {
        fs::read_to_string(&self.file).unwrap()
    }

    /// How many lines have all of these parts.
    pub(crate) fn count(&self, parts: &[&str]) -> usize {
        self.text().lines().filter(|line| parts.iter().all(|part| line.contains(part))).count()
    }
}
