//! A registry's rules as data: read from a TOML file that is followed, or from any serde source.

mod advice;
mod build;
mod error;
mod fields;
mod policy;
mod schema;
#[cfg(feature = "redis")]
mod shared;
mod toml;
mod watch;

use std::path::Path;
use std::thread;

pub use error::RulesError;
pub use schema::Rules;
use watch::Watch;

use crate::http::key::ClientAddress;
use crate::registry::Registry;

/// Puts rules from a file or another source into a [`Registry`], beside those made in code.
///
/// A change applies whole or not at all. A rule that keeps its name keeps its statistics and what
/// was used of its quota.
///
/// ```no_run
/// use axum::Router;
/// use tower_sliding_window::key::ClientAddress;
/// use tower_sliding_window::{Registry, RulesLoader, SlidingWindowLayer};
///
/// let registry = Registry::new();
/// RulesLoader::new(&registry).peer(ClientAddress::axum()).watch("rules.toml")?;
/// let app: Router = Router::new().layer(SlidingWindowLayer::from(registry));
/// # Ok::<_, tower_sliding_window::RulesError>(())
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct RulesLoader {
    registry: Registry,
    offers: Offers,
}

/// What the server gives that rules may need.
#[derive(Clone, Debug, Default)]
struct Offers {
    peer: Option<ClientAddress>,
    #[cfg(feature = "redis")]
    store: Option<crate::RedisStore>,
}

impl RulesLoader {
    /// A loader for this registry.
    pub fn new(registry: &Registry) -> Self {
        Self { registry: registry.clone(), offers: Offers::default() }
    }

    /// Says where the server leaves the peer's address. Without it, `key = "ip"` is an error. The
    /// rules' `trusted_proxies` and `ipv6_prefix`, where they are set, replace those set here.
    pub fn peer(mut self, source: ClientAddress) -> Self {
        self.offers.peer = Some(source);
        self
    }

    /// Says where rules with `shared = true` keep their windows, each under its name. Without it,
    /// such a rule is an error.
    #[cfg(feature = "redis")]
    pub fn store(mut self, store: &crate::RedisStore) -> Self {
        self.offers.store = Some(store.clone());
        self
    }

    /// Replaces the rules that were last applied to the registry.
    pub fn apply(&self, rules: &Rules) -> Result<(), RulesError> {
        let mut contents = self.registry.contents();
        (contents.from_rules, contents.client_address) = self.build(rules, &contents)?;
        contents.quota_headers = rules.quota_headers.as_ref().map(|style| style.0.0);
        self.registry.publish(&contents);
        Ok(())
    }

    /// Applies a TOML file, and then follows it on a thread that ends with the registry.
    ///
    /// New contents apply once they have stood for 500 ms, and this call waits for that too. An error
    /// here means that nothing was applied. Later, a file that is broken, empty or missing leaves the
    /// last good rules in force, and is logged and shown by [`Registry::fault`].
    pub fn watch(self, path: impl AsRef<Path>) -> Result<(), RulesError> {
        let in_file = |error: std::io::Error| RulesError::new(error).in_file(path.as_ref());
        let path = std::path::absolute(&path).map_err(in_file)?;
        let mut watch = Watch::new(&path);
        loop {
            match watch.look() {
                Some(contents) => break self.load(&path, contents)?,
                None => thread::sleep(watch::EVERY),
            }
        }

        let (registry, offers) = (self.registry.downgrade(), self.offers);
        let follow = move || {
            thread::sleep(watch::EVERY);
            let loader = Self { registry: registry()?, offers: offers.clone() };
            watch.look().into_iter().for_each(|contents| loader.reload(&path, contents));
            Some(())
        };
        let thread = thread::Builder::new().name("rules-file".into());
        thread.spawn(|| std::iter::from_fn(follow).count()).map(drop).map_err(in_file)
    }

    fn load(&self, path: &Path, contents: &Result<String, RulesError>) -> Result<(), RulesError> {
        let text = contents.as_ref().map_err(Clone::clone);
        let applied = text.and_then(|text| toml::with_rules(text, |rules| self.apply(rules)));
        applied.map_err(|error| error.in_file(path))
    }

    fn reload(&self, path: &Path, contents: &Result<String, RulesError>) {
        let fault = self.load(path, contents).err();
        match &fault {
            None => tracing::info!(file = ?path, "applied the rules file"),
            Some(error) => tracing::error!("the last good rules stay in force: {error}"),
        }
        self.registry.contents().fault = fault.map(|error| error.to_string());
    }
}
