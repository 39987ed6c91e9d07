//! Real files, and waiting for the threads that follow them.

use std::fs::{self, File};
use std::path::PathBuf;
use std::time::{Duration, Instant, SystemTime};
use std::{env, process, thread};

use tempfile::TempDir;
use tower_sliding_window::RulesError;

use super::Rig;

/// Only a failing test gets near this.
pub(crate) const PATIENCE: Duration = Duration::from_mins(1);

/// A folder of its own, which is removed with it.
pub(crate) struct Folder(TempDir);

impl Folder {
    pub(crate) fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    pub(crate) fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub(crate) fn rules(&self) -> PathBuf {
        self.path("rules.toml")
    }

    pub(crate) fn save(&self, contents: impl AsRef<[u8]>) {
        fs::write(self.rules(), contents).unwrap();
    }

    /// Starts a server on a file that is old enough to be read at once.
    pub(crate) fn start(&self, contents: impl AsRef<[u8]>) -> Result<Rig, RulesError> {
        self.save(contents);
        let file = File::options().write(true).open(self.rules()).unwrap();
        file.set_modified(SystemTime::now() - Duration::from_mins(1)).unwrap();
        self.watch()
    }

    pub(crate) fn watch(&self) -> Result<Rig, RulesError> {
        let rig = Rig::empty();
        rig.loader().watch(self.rules()).map(|()| rig)
    }
}

#[track_caller]
pub(crate) fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    let deadline = Instant::now() + PATIENCE;
    while !holds() {
        assert!(Instant::now() < deadline, "gave up waiting until {what}");
        thread::sleep(Duration::from_millis(10));
    }
}

/// Runs the calling test again with no other beside it, for one that looks at the whole process.
pub(crate) fn in_its_own_process(test: impl FnOnce()) {
    const MARK: &str = "TEST_HAS_ITS_OWN_PROCESS";
    if env::var_os(MARK).is_some() {
        return test();
    }
    let name = thread::current().name().expect("a test's thread has its name").to_owned();
    let mut command = process::Command::new(env::current_exe().unwrap());
    let output = command.args(["--exact", &name]).env(MARK, "1").output().unwrap();
    let report = String::from_utf8_lossy(&output.stdout);
    assert!(output.status.success() && report.contains(" 1 passed"), "{report}");
}
