//! Sends script calls to a Redis server, a Cluster or a Sentinel's primary. It knows nothing of limits.
//!
//! It runs on its own thread, so that a busy runtime cannot make a healthy server look slow and
//! callers need no timer. The `redis` crate's cluster client does not fit: it resends a command after
//! a disconnect, which would charge twice, and disabling that also disables `MOVED` and `ASK`.

mod call;
mod discovery;
mod endpoint;
mod node;
mod settings;
mod timeout;
mod topology;

use std::io;
use std::rc::Rc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, mpsc};

pub(super) use call::ScriptCall;
pub(super) use settings::Settings;
use tokio::runtime::Builder;
use topology::Health;
pub(super) use topology::Topology;

/// The client's state, as other threads see it.
#[derive(Clone)]
pub(super) struct Client(Arc<Health>);

impl Client {
    /// Starts the client's thread, which runs `main` and ends with it.
    pub(super) fn start(
        settings: Settings,
        main: impl AsyncFnOnce(Rc<Topology>) + Send + 'static,
    ) -> io::Result<Self> {
        let client = Self(Arc::default());
        let health = Arc::clone(&client.0);
        let dispatch = tracing::dispatcher::get_default(Clone::clone);
        let (started, startup) = mpsc::channel();
        std::thread::Builder::new().name("redis-store".into()).spawn(move || {
            // A subscriber that is set only for the caller's thread gets this thread's events too.
            let is_set = !dispatch.is::<tracing::subscriber::NoSubscriber>();
            let _subscriber = is_set.then(|| tracing::dispatcher::set_default(&dispatch));
            // Unlike those of a `LocalSet`, its tasks wake each other without a system call.
            let runtime =
                Builder::new_current_thread().enable_all().build_local(Default::default());
            let runtime = runtime.map_err(|error| started.send(error)).ok()?;
            drop(started);
            let topology = Topology::new(settings, health);
            runtime.spawn_local(discovery::run_discovery(Rc::clone(&topology)));
            runtime.block_on(runtime.spawn_local(main(topology))).ok()
        })?;
        startup.recv().map_or(Ok(client), Err)
    }

    /// Whether every slot has a primary that is up.
    pub(super) fn is_up(&self) -> bool {
        self.0.is_up.load(Relaxed)
    }

    /// Whether every primary is down.
    pub(super) fn is_down(&self) -> bool {
        self.0.is_down.load(Relaxed)
    }
}
