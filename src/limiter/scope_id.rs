use crate::admission::Digest;

/// Identifies a scope between locks. It stays valid while that scope is not idle.
#[derive(Clone, Copy)]
pub(super) enum ScopeId {
    Global,
    /// A key's own scope, or the one that all keyless calls share.
    Key(Option<Digest>),
    /// The scope that this key shares with others because `max_keys` was reached.
    Overflow(Digest),
}

impl ScopeId {
    pub(super) fn key(self) -> Option<Digest> {
        match self {
            Self::Global => None,
            Self::Key(key) => key,
            Self::Overflow(key) => Some(key),
        }
    }
}
