use std::collections::HashMap;
use std::fmt;
use std::sync::{Arc, Weak};

use tokio::sync::mpsc;

use super::active_rule::ActiveRule;
use super::client::{Client, Settings};
use super::dispatcher::run_dispatcher;
use super::error::SharedError;
use super::key_names::{Digester, Prefix};
use super::tier::DispatcherHandle;
use crate::sync::Mutex;

/// A Redis or Valkey in which [`SharedLimiter`](crate::SharedLimiter)s keep their windows, made by
/// [`RedisConfig::open`](crate::RedisConfig::open). Clones share its connections.
#[derive(Clone)]
pub struct RedisStore(pub(super) Arc<StoreInner>);

pub(super) struct StoreInner {
    pub(super) dispatcher: DispatcherHandle,
    pub(super) prefix: Prefix,
    pub(super) digester: Digester,
    /// The latest rule of each name, since a reload replaces the whole limiter.
    rules: Mutex<HashMap<String, Weak<ActiveRule>>>,
    /// The dispatcher learns of its drop.
    _liveness: Arc<()>,
}

impl RedisStore {
    pub(super) fn start(
        settings: Settings,
        prefix: Prefix,
        digester: Digester,
    ) -> Result<Self, SharedError> {
        let (notices, receiver) = mpsc::unbounded_channel();
        let (pending_count, _liveness) = (Arc::default(), Arc::new(()));
        let (count, store) = (Arc::clone(&pending_count), Arc::downgrade(&_liveness));
        let main = async move |topology| run_dispatcher(topology, receiver, count, store).await;
        let client = Client::start(settings, main).map_err(|error| {
            SharedError::new(format!("cannot start the store's thread: {error}"))
        })?;
        let dispatcher = DispatcherHandle { client, notices, pending_count };
        let rules = Mutex::default();
        Ok(Self(Arc::new(StoreInner { dispatcher, prefix, digester, rules, _liveness })))
    }

    /// Whether every key has a server that is answering in time. It is checked each second, with or
    /// without traffic, and is `false` until the first connection is made.
    pub fn is_up(&self) -> bool {
        self.0.dispatcher.client.is_up()
    }

    /// Makes `rule` the successor of the one that was last registered under `name`.
    pub(super) fn register_rule(&self, name: &str, rule: ActiveRule) -> Arc<ActiveRule> {
        let (rule, mut rules) = (Arc::new(rule), self.0.rules.lock());
        if rules.len() == rules.capacity() {
            rules.retain(|_, rule| rule.strong_count() > 0);
        }
        let old = rules.insert(name.to_owned(), Arc::downgrade(&rule));
        drop(rules);
        if let Some(old) = old.as_ref().and_then(Weak::upgrade) {
            rule.extend_key_lifetimes(&old);
        }
        rule
    }
}

impl fmt::Debug for RedisStore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RedisStore").field("is_up", &self.is_up()).finish_non_exhaustive()
    }
}
