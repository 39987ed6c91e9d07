//! Finds and reads traces.

use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{env, fs};

use serde_json::Value;

pub(crate) struct Trace {
    pub(crate) name: String,
    pub(crate) header: Value,
    /// Each with its file and line number.
    pub(crate) lines: Vec<(String, Value)>,
}

/// The traces whose file names start with `family` and a dash. Only a folder that
/// `SENTINEL_TRACES` names may have none.
pub(crate) fn traces(family: &str) -> Vec<Trace> {
    let chosen = env::var_os("SENTINEL_TRACES").map(PathBuf::from);
    let folder = chosen.clone().unwrap_or(Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/data"));
    let entries = fs::read_dir(&folder).unwrap_or_else(|e| panic!("{}: {e}", folder.display()));
    let mut paths: Vec<_> = entries.map(|entry| entry.unwrap().path()).collect();
    paths.retain(|path| path.is_file() && name_of(path).starts_with(&format!("{family}-")));
    paths.sort();
    assert!(chosen.is_some() || !paths.is_empty(), "no {family} trace in {}", folder.display());
    paths.iter().map(|path| read(path, family)).collect()
}

fn name_of(path: &Path) -> String {
    path.file_name().unwrap_or_default().to_string_lossy().into_owned()
}

fn read(path: &Path, family: &str) -> Trace {
    let (name, text) = (name_of(path), fs::read_to_string(path).unwrap());
    let mut lines =
        (1..).zip(text.lines()).filter(|(_, line)| !line.trim().is_empty()).map(|(n, line)| {
            let place = format!("{name}:{n}");
            let line: Value =
                serde_json::from_str(line).unwrap_or_else(|e| panic!("{e} at {place}"));
            (place, line)
        });
    let (_, header) = lines.next().unwrap_or_else(|| panic!("{name} is empty"));
    assert_eq!(header["family"], family, "in {name}");
    let lines = lines.collect();
    Trace { name, header, lines }
}

pub(crate) fn number(line: &Value, field: &str) -> u64 {
    line[field].as_u64().unwrap_or_else(|| panic!("no number `{field}` in {line}"))
}

pub(crate) fn millis(line: &Value, field: &str) -> Duration {
    Duration::from_millis(number(line, field))
}
