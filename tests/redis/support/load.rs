//! Two replicas that serve requests through the layer while a test breaks their servers.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use tokio::task::JoinSet;
use tokio::time::sleep;
use tower_sliding_window::key::Header;
use tower_sliding_window::{RedisConfig, SharedLimiter, SlidingWindowLayer};

use super::{App, connected, limiter, ms, wait_until};

/// The limit that a rule under load must have, for a key to show whether it is shared.
pub(crate) const PER_KEY: &str = "3/h per key";

pub(crate) struct Load {
    pub(crate) limiters: [SharedLimiter; 2],
    apps: [App; 2],
    progress: Arc<Progress>,
    clients: JoinSet<()>,
}

#[derive(Default)]
struct Progress {
    answered: AtomicU64,
    keys: AtomicU64,
    is_over: AtomicBool,
}

impl Progress {
    fn request_with_new_key(&self) -> String {
        format!("/\nx-key: {}", self.keys.fetch_add(1, Relaxed))
    }
}

impl Load {
    pub(crate) async fn start(config: RedisConfig, rule: &str) -> Self {
        let stores = [connected(config.clone()).await, connected(config).await];
        let limiters = stores.map(|store| limiter(&store, rule));
        let layer =
            |limiter: SharedLimiter| SlidingWindowLayer::from(limiter).key_by(Header::new("x-key"));
        let apps = limiters.clone().map(|limiter| App::new(layer(limiter)));
        let (progress, mut clients) = (Arc::<Progress>::default(), JoinSet::new());
        for app in apps.iter().cycle().take(16) {
            clients.spawn(client(app.clone(), progress.clone()));
        }
        let load = Self { limiters, apps, progress, clients };
        load.goes_on().await;
        load
    }

    /// Waits for more requests to be answered than were under way.
    pub(crate) async fn goes_on(&self) {
        let goal = self.progress.answered.load(Relaxed) + 200;
        wait_until!(self.progress.answered.load(Relaxed) >= goal);
    }

    pub(crate) fn faults(&self) -> u64 {
        self.limiters.iter().map(|limiter| limiter.stats().total().store_fault).sum()
    }

    /// Whether a new key gets one limit between the replicas, and not one from each.
    pub(crate) async fn is_shared(&self) -> bool {
        let request = self.progress.request_with_new_key();
        let [first, second] = &self.apps;
        (first.statuses(&request).await, second.statuses(&request).await)
            == ([200, 200], [200, 429])
    }

    pub(crate) async fn assert_shared_within_two_seconds(&self) {
        let start = Instant::now();
        wait_until!(self.is_shared().await);
        println!("shared again after {:?}", start.elapsed());
        assert!(start.elapsed() < Duration::from_secs(2));
    }

    /// Fails if any request hung or got a 5xx, or was not counted once.
    pub(crate) async fn finish(self) {
        self.goes_on().await;
        self.progress.is_over.store(true, Relaxed);
        self.clients.join_all().await;
        for stats in self.limiters.map(|limiter| limiter.stats()) {
            let total = stats.total();
            assert_eq!((total.pass, stats.in_flight(), total.abandoned), (total.success, 0, 0));
        }
    }
}

async fn client(app: App, progress: Arc<Progress>) {
    while !progress.is_over.load(Relaxed) {
        let request = progress.request_with_new_key();
        for _ in 0..4 {
            let status = app.status(&request).await;
            assert!(matches!(status, 200 | 429), "a request got {status}");
            progress.answered.fetch_add(1, Relaxed);
        }
        sleep(ms(10)).await;
    }
}
