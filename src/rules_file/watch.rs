//! Follows a file by reading it again and again.
//!
//! An editor's rename and a ConfigMap's swap of symlinks both kill a watch on the file, and the
//! latter sends no event that names it. Contents are the one thing that every way of saving changes.

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use super::{RulesError, toml};

pub(super) const EVERY: Duration = Duration::from_millis(125);
/// A file that is half written can be valid, so contents must stand this long.
const SETTLED: Duration = Duration::from_millis(500);

type Contents = Result<String, RulesError>;

pub(super) struct Watch {
    path: PathBuf,
    seen: Contents,
    /// When `seen` was first seen, until it has been reported.
    since: Option<Instant>,
}

impl Watch {
    pub(super) fn new(path: &Path) -> Self {
        let seen = toml::read(path);
        // Asked after reading, so that it cannot be the age of earlier contents.
        let modified = path.metadata().and_then(|metadata| metadata.modified());
        let age = modified.map_or(SETTLED, |time| time.elapsed().unwrap_or_default().min(SETTLED));
        let now = Instant::now();
        Self { path: path.to_owned(), seen, since: Some(now.checked_sub(age).unwrap_or(now)) }
    }

    /// Reads the file, and returns its contents if they have just settled.
    pub(super) fn look(&mut self) -> Option<&Contents> {
        self.saw(toml::read(&self.path), Instant::now())
    }

    fn saw(&mut self, contents: Contents, now: Instant) -> Option<&Contents> {
        if contents != self.seen {
            (self.seen, self.since) = (contents, Some(now));
        }
        self.since.take_if(|since| now - *since >= SETTLED).map(|_| &self.seen)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn contents_are_reported_once_and_only_after_they_have_stood_for_500_ms() {
        let start = Instant::now();
        let mut watch = Watch { path: PathBuf::new(), seen: Ok("old".into()), since: None };
        let mut saw =
            |text: &str, ms| watch.saw(Ok(text.into()), start + Duration::from_millis(ms)).cloned();

        assert_eq!(saw("old", 0), None);
        assert_eq!(saw("half", 100), None);
        assert_eq!(saw("half", 599), None);
        assert_eq!(saw("whole", 700), None);
        assert_eq!(saw("whole", 1_199), None);
        assert_eq!(saw("whole", 1_200), Some(Ok("whole".into())));
        assert_eq!(saw("whole", 9_000), None);
    }
}
