//! Extracts a request's key. The backend chooses how it is hashed.

use std::hash::Hash;
use std::net::IpAddr;
use std::sync::{Arc, OnceLock};

use crate::admission::Call;

/// The warning that a key source has logged about its settings, for the dashboard.
pub(crate) type WarningSlot = Arc<OnceLock<&'static str>>;

/// Finds a request's key: a closure from `&Req` to an `Option` of anything hashable, or one of the
/// ready-made sources in [`key`](crate::key).
#[diagnostic::on_unimplemented(
    message = "`{Self}` does not find a key in a `{Req}`",
    note = "write `|request: &{Req}| ..`, returning an `Option` of an owned value that is `Hash`",
    note = "for a header's value, pass `key::Header::new(name)`"
)]
pub trait KeySource<Req>: Send + Sync + 'static {
    /// A call with the request's key, if it has one.
    #[doc(hidden)]
    fn call(&self, request: &Req) -> Option<Call>;

    #[doc(hidden)]
    fn get_warning_slot(&self) -> Option<WarningSlot> {
        None
    }
}

impl<Req, K: Hash, F: Fn(&Req) -> Option<K> + Send + Sync + 'static> KeySource<Req> for F {
    #[inline]
    fn call(&self, request: &Req) -> Option<Call> {
        self(request).map(|key| Call::new().key(key))
    }
}

/// Finds a request's key for a shared limit: a closure from `&Req` to an `Option` of owned bytes,
/// such as a `String` or a `HeaderValue`, or one of the ready-made sources in [`key`](crate::key).
#[diagnostic::on_unimplemented(
    message = "`{Self}` does not find a key for a shared limit in a `{Req}`",
    note = "write `|request: &{Req}| ..`, returning an `Option` of bytes or text, as `id.to_string()` is",
    note = "`Hash` is not enough here, since it differs between machines"
)]
#[cfg_attr(not(feature = "redis"), expect(unreachable_pub, reason = "exported only with `redis`"))]
pub trait SharedKeySource<Req>: Send + Sync + 'static {
    /// A call with the request's key as `hasher` hashes it, if it has one.
    #[doc(hidden)]
    fn extract_key(&self, request: &Req, hasher: &impl KeyHasher) -> Option<Call>;

    #[doc(hidden)]
    fn get_warning_slot(&self) -> Option<WarningSlot> {
        None
    }
}

#[diagnostic::do_not_recommend]
impl<Req, K: AsRef<[u8]>, F: Fn(&Req) -> Option<K> + Send + Sync + 'static> SharedKeySource<Req>
    for F
{
    fn extract_key(&self, request: &Req, hasher: &impl KeyHasher) -> Option<Call> {
        self(request).map(|key| hasher.hash_bytes(key.as_ref()))
    }
}

/// Makes a call that has a key's digest. Not exported.
#[cfg_attr(not(feature = "redis"), expect(unreachable_pub, reason = "in `SharedKeySource`"))]
pub trait KeyHasher: Copy + Send + Sync + 'static {
    fn hash_bytes(&self, key: &[u8]) -> Call;

    #[inline]
    fn hash_address(&self, address: IpAddr) -> Call {
        match address {
            IpAddr::V4(address) => self.hash_bytes(&address.octets()),
            IpAddr::V6(address) => self.hash_bytes(&address.octets()),
        }
    }
}

/// Gives the digest that [`Call::key`] gives for the same text or address.
#[derive(Clone, Copy)]
pub(crate) struct LocalHasher;

impl KeyHasher for LocalHasher {
    #[inline]
    fn hash_bytes(&self, key: &[u8]) -> Call {
        str::from_utf8(key).map_or_else(|_| Call::new().key(key), |text| Call::new().key(text))
    }

    #[inline]
    fn hash_address(&self, address: IpAddr) -> Call {
        Call::new().key(address)
    }
}

/// Pairs a source of bytes with a backend's hasher.
#[cfg(any(feature = "rules-file", feature = "redis"))]
pub(crate) struct HashedSource<S, H>(pub(crate) S, pub(crate) H);

#[cfg(any(feature = "rules-file", feature = "redis"))]
impl<Req, S: SharedKeySource<Req>, H: KeyHasher> KeySource<Req> for HashedSource<S, H> {
    #[inline]
    fn call(&self, request: &Req) -> Option<Call> {
        self.0.extract_key(request, &self.1)
    }

    fn get_warning_slot(&self) -> Option<WarningSlot> {
        self.0.get_warning_slot()
    }
}
