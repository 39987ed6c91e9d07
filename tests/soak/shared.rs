//! Replicas that share limits on a real Redis, which is paused again and again.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use fastrand::Rng;
use futures_util::FutureExt;
use tokio::task::JoinSet;
use tokio::time::sleep;
use tower_sliding_window::{Outcome, RedisConfig, RedisStore, SharedCall, SharedLimiter};

use crate::heap::{self, KIB};
use crate::redis_server::Server;
use crate::round::PATIENCE;
use crate::support::ms;
use crate::traffic::get_soak_duration;

const KEY_COUNT: usize = 50;
const PER_KEY_QUOTA: u64 = 20;
/// No pause, one within the default deadline, and an outage.
const PAUSES: [Duration; 3] = [ms(0), ms(100), ms(900)];

/// The calls that were admitted, and for each key those that were not refunded.
type Tally = (u64, [u64; KEY_COUNT]);

async fn run_client(limiter: SharedLimiter, is_over: Arc<AtomicBool>, mut rng: Rng) -> Tally {
    let (mut admitted, mut charged) = (0, [0; KEY_COUNT]);
    while !is_over.load(Relaxed) {
        let key = [rng.u8(..KEY_COUNT as u8)];
        let call = limiter.try_acquire_with(SharedCall::new().key(&key));
        // Some callers leave before their decision.
        let result = if rng.u8(..10) == 0 { call.now_or_never() } else { Some(call.await) };
        sleep(ms(rng.u64(..8))).await;
        if let Some(Ok(permit)) = result {
            let is_refunded = rng.bool();
            permit.finish(if is_refunded { Outcome::Success } else { Outcome::ClientError });
            admitted += 1;
            charged[usize::from(key[0])] += u64::from(!is_refunded);
        }
    }
    (admitted, charged)
}

async fn wait_until_stored(limiter: &SharedLimiter, key: u8, expected: [u64; 2]) {
    let start = Instant::now();
    loop {
        let quotas = limiter.quotas(SharedCall::new().key(&[key])).await;
        let used = quotas.map(|quotas| [quotas[0].used, quotas[1].used]);
        if used == Some(expected) {
            return;
        }
        assert!(start.elapsed() < PATIENCE, "Redis has {used:?}, and the callers {expected:?}");
        sleep(ms(10)).await;
    }
}

/// Returns the number of store errors.
async fn run_round(
    server: &Server,
    stores: &[RedisStore; 3],
    pause: Duration,
    rng: &mut Rng,
) -> u64 {
    let rule = format!("1000000/h and {PER_KEY_QUOTA}/h per key (refund on success)");
    let name = rng.u64(..).to_string();
    let create_limiter = |store| SharedLimiter::new(store, &name, rule.parse().unwrap()).unwrap();
    let (limiters, is_over) = (stores.each_ref().map(create_limiter), Arc::<AtomicBool>::default());
    let start_client =
        |limiter: &SharedLimiter| run_client(limiter.clone(), Arc::clone(&is_over), rng.fork());
    let clients = JoinSet::from_iter(limiters.iter().cycle().take(24).map(start_client));
    sleep(ms(rng.u64(..300))).await;
    server.signal("STOP");
    sleep(pause).await;
    server.signal("CONT");
    sleep(ms(600)).await;
    is_over.store(true, Relaxed);

    let tallies = clients.join_all().await;
    let admitted: u64 = tallies.iter().map(|(admitted, _)| admitted).sum();
    let totals = limiters.each_ref().map(|limiter| limiter.stats().total());
    assert_eq!(totals.iter().map(|total| total.pass).sum::<u64>(), admitted);
    let error_count = totals.iter().map(|total| total.store_fault).sum();
    for key in 0..KEY_COUNT {
        let charged = tallies.iter().map(|(_, charged)| charged[key]).sum();
        assert!(charged <= PER_KEY_QUOTA || error_count > 0, "{charged} calls of one key passed");
        wait_until_stored(&limiters[0], key as u8, [admitted, charged]).await;
    }
    error_count
}

#[test]
fn redis_counts_each_call_once_across_pauses_in_flat_memory() {
    let _alone = heap::alone();
    let (server, mut rng) = (Server::start(), Rng::with_seed(1));
    let stores = [(); 3].map(|()| RedisConfig::new(server.url()).open().unwrap());
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let mut error_count = 0;
    let mut measure_heap_after_rounds = || {
        for pause in PAUSES {
            error_count += runtime.block_on(run_round(&server, &stores, pause, &mut rng));
        }
        heap::in_use()
    };

    let (end, warm) = (Instant::now() + get_soak_duration(), measure_heap_after_rounds());
    let last = loop {
        let heap = measure_heap_after_rounds();
        assert!(heap <= warm + 1_024 * KIB, "the heap grew from {warm} to {heap} bytes");
        if Instant::now() >= end {
            break heap;
        }
    };
    println!("{error_count} store errors; heap: {warm} bytes when warm, {last} at last");
    assert!(error_count > 0, "no pause was an outage");
}
