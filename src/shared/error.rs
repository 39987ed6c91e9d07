use std::error::Error;
use std::fmt;

/// A store's settings are wrong, or a rule cannot be shared. It never holds a password.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SharedError(String);

impl SharedError {
    pub(super) fn new(message: impl fmt::Display) -> Self {
        Self(message.to_string())
    }
}

impl fmt::Display for SharedError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl Error for SharedError {}
