//! Named rules, each for the requests of some route, behind one layer.

mod entry;
mod matcher;
mod path;
mod route;
mod service;

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use arc_swap::ArcSwap;
#[cfg(feature = "rules-file")]
pub(crate) use entry::Revision;
pub use entry::{Entry, Policy};
pub(crate) use matcher::Matcher;
pub use route::{ParseRouteError, Route};

use crate::clock::Clock;
use crate::http::Http;
use crate::layer::QuotaHeaders;
use crate::layer::{Auto, NoHooks, SlidingWindowLayer};
use crate::sync::{LocalArc, Mutex, MutexGuard};

/// Named rules, made in code or read from a file, that one layer applies by route. Clones share it.
///
/// A request that several rules match is charged to all of them or none. A refusal counts as a
/// block on the rules that refused, and as nothing on the others. A request that no rule matches
/// goes through, and leaves no trace.
///
/// ```
/// use axum::{Router, routing::post};
/// use tower_sliding_window::key::ClientAddress;
/// use tower_sliding_window::{Registry, Route, Rule, SlidingWindowLayer};
///
/// let registry = Registry::new();
/// registry.insert("all", Route::default(), SlidingWindowLayer::new(Rule::per_second(1000)));
/// let login = SlidingWindowLayer::new(Rule::per_minute(5).per_key()).key_by(ClientAddress::axum());
/// registry.insert("login", "POST /login".parse()?, login);
///
/// let app: Router = Router::new()
///     .route("/login", post(|| async { "welcome" }))
///     .layer(SlidingWindowLayer::from(registry.clone()));
///
/// for entry in registry.entries() {
///     println!("{}: {}", entry.name(), entry.limiter().stats().last_minute());
/// }
/// # Ok::<_, Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone)]
pub struct Registry(LocalArc<Shared>);

/// The layer of a [`Registry`], made by `SlidingWindowLayer::from(registry)`.
pub type RegistryLayer<P = Http> = SlidingWindowLayer<NoHooks, P, Registry>;

struct Shared {
    table: ArcSwap<Table>,
    contents: Mutex<Contents>,
    clock: Clock,
}

/// What requests read.
#[derive(Default)]
struct Table {
    /// In the order in which their limiters are locked.
    entries: Vec<Entry>,
    matcher: Matcher,
    quota_headers: Option<QuotaHeaders>,
}

/// What changes are made to.
#[derive(Default)]
pub(crate) struct Contents {
    pub(crate) from_code: BTreeMap<String, Entry>,
    /// Includes those that a rule of the same name in `from_code` overrides.
    pub(crate) from_rules: Vec<Entry>,
    pub(crate) quota_headers: Option<QuotaHeaders>,
    pub(crate) fault: Option<String>,
    /// The source of `key = "ip"` in `from_rules`.
    #[cfg(feature = "rules-file")]
    pub(crate) client_address: Option<crate::key::ClientAddress>,
}

impl Contents {
    fn entries(&self) -> impl Iterator<Item = &Entry> {
        let is_in_force = |entry: &&Entry| !self.from_code.contains_key(entry.name());
        self.from_code.values().chain(self.from_rules.iter().filter(is_in_force))
    }
}

impl Registry {
    /// An empty registry.
    pub fn new() -> Self {
        Self::with_clock(Clock::system())
    }

    /// An empty registry on this clock, as are the limiters that it makes from a rules file.
    pub fn with_clock(clock: impl Into<Clock>) -> Self {
        Self(LocalArc::new(Shared {
            table: ArcSwap::default(),
            contents: Mutex::default(),
            clock: clock.into(),
        }))
    }

    /// Applies a layer's limiter, hooks and waits to the requests of `route`, from now on. It
    /// replaces any rule of that name, and overrides a rules file's through reloads until it is
    /// [removed](Self::remove). Each change rebuilds the table of routes, so apply thousands of
    /// rules at once, as `RulesLoader` does.
    ///
    /// The layer itself goes on working, so this also gives it a name in metrics and the dashboard.
    /// Its closures must take a `&Request<()>`.
    ///
    /// # Panics
    ///
    /// If its limiter is in the registry under another name.
    #[track_caller]
    pub fn insert(&self, name: &str, route: Route, layer: impl Into<Policy>) {
        let entry = Entry::new(name, route, layer.into(), None);
        let mut contents = self.contents();
        let shares =
            |other: &&Entry| other.name() != name && other.lock_order() == entry.lock_order();
        if let Some(other) = contents.from_code.values().chain(&contents.from_rules).find(shares) {
            panic!("{name:?} has the limiter of {:?}; give each rule its own", other.name());
        }
        contents.from_code.insert(name.to_owned(), entry);
        self.publish(&contents);
    }

    /// Takes out a rule that was [inserted](Self::insert).
    pub fn remove(&self, name: &str) -> Option<Entry> {
        let mut contents = self.contents();
        contents.from_code.remove(name).inspect(|_| self.publish(&contents))
    }

    /// The rule of this name.
    pub fn get(&self, name: &str) -> Option<Entry> {
        self.contents().entries().find(|entry| entry.name() == name).cloned()
    }

    /// Every rule: those made in code by name, and then the file's in its order.
    pub fn entries(&self) -> Vec<Entry> {
        self.contents().entries().cloned().collect()
    }

    /// Why the rules file on disk is not the one in force, if it is not.
    pub fn fault(&self) -> Option<String> {
        self.contents().fault.clone()
    }

    /// Likely errors in the configuration, which only requests reveal.
    #[cfg(feature = "dashboard")]
    pub(crate) fn list_warnings(&self) -> Vec<&'static str> {
        let mut warnings: Vec<_> =
            self.contents().entries().filter_map(Entry::get_warning).collect();
        warnings.dedup();
        warnings
    }

    pub(crate) fn contents(&self) -> MutexGuard<'_, Contents> {
        self.0.contents.lock()
    }

    #[cfg(feature = "rules-file")]
    pub(crate) fn clock(&self) -> &Clock {
        &self.0.clock
    }

    /// Gives the registry back for as long as anyone else has it.
    #[cfg(feature = "rules-file")]
    pub(crate) fn downgrade(&self) -> impl Fn() -> Option<Self> + Send + use<> {
        let upgrade = self.0.downgrade();
        move || upgrade().map(Self)
    }

    pub(crate) fn publish(&self, contents: &Contents) {
        let mut entries: Vec<_> = contents.entries().cloned().collect();
        entries.iter().for_each(|entry| entry.limiter().log().set_name(entry.name()));
        #[cfg(feature = "redis")]
        {
            let shared: Vec<_> = entries.iter().filter_map(Entry::shared).collect();
            shared.iter().for_each(|limiter| limiter.set_may_cancel(shared.len() > 1));
        }
        entries.sort_by_cached_key(Entry::lock_order);
        let matcher = Matcher::new(entries.iter().map(Entry::route));
        self.0.table.store(Arc::new(Table {
            entries,
            matcher,
            quota_headers: contents.quota_headers,
        }));
        contents.from_rules.iter().for_each(Entry::activate);
    }
}

impl Default for Registry {
    fn default() -> Self {
        Self::new()
    }
}

/// The service that it wraps must be `Clone`, since a rule may make a call wait.
impl From<Registry> for RegistryLayer {
    fn from(registry: Registry) -> Self {
        Self::from_parts(registry, Auto.into())
    }
}

impl fmt::Debug for Registry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Registry").field(&self.entries()).finish()
    }
}
