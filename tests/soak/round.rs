//! A fixed amount of traffic under rules that keep changing, and never allow more than the round does.

use std::sync::mpsc::{RecvTimeoutError, channel};
use std::thread;
use std::time::Duration;

use fastrand::Rng;
use tokio::runtime::Runtime;
use tower_sliding_window::{Limiter, Rule, Window};

use crate::ledger::{Ledger, peak, peak_of_any_key};
use crate::servers::Servers;
use crate::support::ms;
use crate::{clients, threads};

/// Only a hang takes this long.
pub(crate) const PATIENCE: Duration = Duration::from_mins(2);

const MAX_KEYS: u64 = 300;

#[derive(Debug)]
pub(crate) struct Round {
    window: Duration,
    overall: u64,
    per_key: Option<u64>,
}

/// On a machine of any speed, the first runs out of keys and of quota, and the last of neither.
pub(crate) const ROUNDS: [Round; 4] = [
    Round { window: ms(3_600_000), overall: 1_000, per_key: Some(20) },
    Round { window: ms(100), overall: 300, per_key: None },
    Round { window: ms(100), overall: 600, per_key: Some(10) },
    Round { window: ms(50), overall: 1_000_000, per_key: Some(1_000_000) },
];

/// Half are a few busy keys, and half a flood of keys that are never seen again.
pub(crate) fn pick_key(rng: &mut Rng) -> u64 {
    if rng.bool() { rng.u64(..8) } else { rng.u64(..) }
}

impl Round {
    fn rule(&self, rng: &mut Rng) -> Rule {
        const EXTRAS: [&str; 6] = [
            "unlimited",
            "unlimited",
            "40 in flight",
            "5/s (dry run)",
            "1,000,000/2s (refund on exception)",
            "break at 60% errors (window 50ms, open for 5ms)",
        ];
        let extra = rng.choice(EXTRAS).unwrap().parse().unwrap();
        let mut limit = |most: u64| {
            let quota = rng.choice([most, most, most / 2]).unwrap();
            let buckets = rng.choice([100, 100, 7, 1_000]).unwrap();
            Rule::new(quota, Window::from(self.window).with_buckets(buckets))
        };
        let overall = limit(self.overall);
        let per_key = self.per_key.map_or(Rule::unlimited(), limit).per_key();
        overall.and(per_key).and(extra).max_keys(MAX_KEYS)
    }

    /// Plays the round, checks its windows, and returns the counts.
    pub(crate) fn play(
        &self,
        limiter: &Limiter,
        runtime: &Runtime,
        servers: &Servers,
        rng: &mut Rng,
    ) -> Ledger {
        limiter.set_rule(self.rule(rng));
        let (for_clients, for_threads) = (rng.fork(), rng.fork());
        let mut ledger = thread::scope(|scope| {
            let (_running, stopped) = channel::<()>();
            scope.spawn(move || {
                while stopped.recv_timeout(ms(rng.u64(..40))) == Err(RecvTimeoutError::Timeout) {
                    limiter.set_rule(self.rule(rng));
                    let keys = limiter.stats().keys_held();
                    assert!(keys <= MAX_KEYS, "{keys} keys are held");
                    let recent = limiter.stats().last_minute().pass;
                    assert!(recent <= limiter.stats().total().pass);
                }
            });
            let threads = scope.spawn(|| threads::run(limiter, runtime.handle(), for_threads));
            let clients = clients::run(servers, for_clients);
            let clients = runtime.block_on(async { tokio::time::timeout(PATIENCE, clients).await });
            let mut ledger = clients.expect("a call hangs");
            ledger.add(threads.join().unwrap());
            ledger
        });

        let passes = std::mem::take(&mut ledger.passes);
        let most = peak(&passes, self.window) as u64;
        assert!(most <= self.overall, "{most} passed in one window of {self:?}");
        if let Some(per_key) = self.per_key {
            let most = peak_of_any_key(&passes, self.window) as u64;
            assert!(most <= per_key, "{most} of one key passed in one window of {self:?}");
        }
        ledger
    }
}
