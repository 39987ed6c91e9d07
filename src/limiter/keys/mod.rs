//! A scope for each key, in bounded memory.

mod shard;
mod table;

pub(super) use shard::{EntryIndex, KeyRule, Shard, hash_key};
pub(super) use table::KeyTable;
