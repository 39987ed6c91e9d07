//! The names of keys in Redis. They are stored data: a change here needs a new version.

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use siphasher::{sip::SipHasher24, sip128};

use crate::admission::{Call, Digest};
use crate::layer::KeyHasher;

const VERSION: &str = "v1";
/// A brace would choose a Cluster slot, and a colon could make two names equal.
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');

/// Makes digests of client keys that are the same in every process with the same secret.
#[derive(Clone, Copy)]
pub(crate) struct Digester(SipHasher24);

impl Digester {
    pub(super) fn new(secret: &[u8]) -> Self {
        Self(SipHasher24::new_with_key(&sip128::SipHasher24::new().hash(secret).as_bytes()))
    }

    #[inline]
    pub(super) fn digest(&self, key: &[u8]) -> Digest {
        Digest::from_bits(self.0.hash(key))
    }
}

impl KeyHasher for Digester {
    #[inline]
    fn hash_bytes(&self, key: &[u8]) -> Call {
        Call { key: Some(self.digest(key)), ..Call::new() }
    }
}

impl std::fmt::Debug for Digester {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Digester").finish_non_exhaustive()
    }
}

/// What all of a store's keys start with.
pub(super) struct Prefix(String);

impl Prefix {
    pub(super) fn new(prefix: &str) -> Self {
        Self(format!("{}:{VERSION}", utf8_percent_encode(prefix, ESCAPED)))
    }

    /// What the keys of health checks start with.
    pub(super) fn to_probe_prefix(&self) -> String {
        format!("{}:probe-", self.0)
    }
}

/// The keys of one limiter.
pub(super) struct KeyNames {
    pub(super) overall: String,
    /// Puts a key in the Cluster slot of the limiter's name.
    hash_tagged_prefix: String,
    untagged_prefix: String,
}

impl KeyNames {
    pub(super) fn new(Prefix(prefix): &Prefix, name: &str) -> Self {
        let name = utf8_percent_encode(name, ESCAPED);
        Self {
            overall: format!("{prefix}:{{{name}}}:all"),
            hash_tagged_prefix: format!("{prefix}:{{{name}}}:"),
            untagged_prefix: format!("{prefix}:{name}:"),
        }
    }

    /// Replaces the contents of `name` with the name of a client's key.
    pub(super) fn write_client_key(
        &self,
        name: &mut Vec<u8>,
        key: Option<Digest>,
        has_hash_tag: bool,
    ) {
        let prefix = if has_hash_tag { &self.hash_tagged_prefix } else { &self.untagged_prefix };
        name.clear();
        name.extend(prefix.as_bytes());
        match key.map(Digest::get) {
            Some(bits) => {
                let to_hex = |index: u32| b"0123456789abcdef"[(bits >> (4 * index) & 15) as usize];
                name.extend((0..16).rev().map(to_hex));
            }
            None => name.extend(b"none"),
        }
    }
}
