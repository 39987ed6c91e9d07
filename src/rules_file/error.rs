use std::error::Error;
use std::fmt;
use std::path::{Path, PathBuf};

/// Rules that cannot be applied. Its message says where the fault is and how to mend it.
#[derive(Clone, PartialEq, Eq)]
pub struct RulesError(Box<Fault>);

#[derive(Clone, Default, PartialEq, Eq)]
struct Fault {
    file: Option<PathBuf>,
    line: Option<usize>,
    rule: Option<(usize, String)>,
    field: Option<&'static str>,
    message: String,
}

impl RulesError {
    pub(super) fn new(message: impl fmt::Display) -> Self {
        Self(Box::new(Fault { message: message.to_string(), ..Fault::default() }))
    }

    pub(super) fn at(field: &'static str, message: impl fmt::Display) -> Self {
        let mut error = Self::new(message);
        error.0.field = Some(field);
        error
    }

    pub(super) fn in_rule(mut self, index: usize, name: &str) -> Self {
        self.0.rule = Some((index, name.chars().take(60).collect()));
        self
    }

    pub(super) fn on_line(mut self, line: Option<usize>) -> Self {
        self.0.line = line;
        self
    }

    pub(super) fn in_file(mut self, file: &Path) -> Self {
        self.0.file = Some(file.to_owned());
        self
    }

    /// The index of the rule at fault, and the field.
    pub(super) fn place(&self) -> (Option<usize>, Option<&'static str>) {
        (self.0.rule.as_ref().map(|(index, _)| *index), self.0.field)
    }
}

impl fmt::Display for RulesError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Fault { file, line, rule, field, message } = &*self.0;
        match (file, line) {
            (Some(file), Some(line)) => write!(f, "{}, line {line}: ", file.display())?,
            (Some(file), None) => write!(f, "{}: ", file.display())?,
            (None, _) => {}
        }
        if let Some((_, name)) = rule {
            write!(f, "rule {name:?}: ")?;
        }
        if let Some(field) = field {
            write!(f, "`{field}`: ")?;
        }
        // It may quote the file, and must stay one line of a log.
        message.chars().try_for_each(|c| {
            if c.is_control() { write!(f, "{}", c.escape_default()) } else { write!(f, "{c}") }
        })
    }
}

/// The same as `Display`, since this is what an error returned from `main` shows.
impl fmt::Debug for RulesError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl Error for RulesError {}
