//! The main task of a store's thread: it drains the tiers' queues, and replays the outage buffer.

use std::rc::Rc;
use std::sync::atomic::AtomicUsize;
use std::sync::{Arc, Weak};
use std::time::Duration;

use tokio::sync::{mpsc, oneshot};
use tokio::task::yield_now;
use tokio::time::{MissedTickBehavior, interval, timeout};

use super::batch::{BatchContext, PendingGuard, send_batches};
use super::client::Topology;
use super::request::ScriptRequest;
use super::tier::{QueueNotice, SharedTier};
use crate::sync::LocalArc;

/// Requests accumulate while two round trips are in flight, but for no longer than this.
const BATCH_DELAY: Duration = Duration::from_millis(1);
/// A queue is sent in about four chunks, so that the server works on one while the callers of another
/// resume. The sockets are polled between chunks.
const MIN_CHUNK_REQUESTS: usize = 64;
const MAX_CHUNK_REQUESTS: usize = 1_024;
/// For buffered requests that failed while their server stayed up.
const REPLAY_INTERVAL: Duration = Duration::from_secs(1);

struct Dispatcher {
    context: Rc<BatchContext>,
    pending_count: Arc<AtomicUsize>,
}

/// Runs until `notices` is closed. Once `store` is dropped, it no longer waits for a recovery.
pub(super) async fn run_dispatcher(
    topology: Rc<Topology>,
    mut notices: mpsc::UnboundedReceiver<QueueNotice>,
    pending_count: Arc<AtomicUsize>,
    store: Weak<()>,
) {
    while !topology.is_initialized() {
        topology.wait_for_change().await;
    }
    let (outage_buffer, responses) = Default::default();
    let context = Rc::new(BatchContext { topology, outage_buffer, responses });
    let dispatcher = Dispatcher { context: Rc::clone(&context), pending_count };
    let mut replay_timer = interval(REPLAY_INTERVAL);
    replay_timer.set_missed_tick_behavior(MissedTickBehavior::Delay);
    let (mut received, mut latest_round) = (Vec::new(), None);
    loop {
        tokio::select! {
            biased;
            _ = replay_timer.tick() => {
                context.outage_buffer.borrow_mut().remove_expired();
                let is_abandoned = store.strong_count() == 0;
                if is_abandoned || !context.topology.is_down() {
                    dispatcher.replay_outage_buffer().await;
                }
                if is_abandoned {
                    context.outage_buffer.take();
                    // A request that timed out keeps a sender until its server is back.
                    if context.topology.is_down() {
                        notices.close();
                    }
                }
            }
            count = notices.recv_many(&mut received, usize::MAX) => {
                if count == 0 {
                    return;
                }
                let round = dispatcher.send_queued(&mut received).await;
                if let Some(previous_round) = std::mem::replace(&mut latest_round, round) {
                    let _still_in_flight = timeout(BATCH_DELAY, previous_round).await;
                }
            }
            () = context.topology.wait_for_change() => dispatcher.replay_if_recovered().await,
        }
    }
}

impl Dispatcher {
    /// Returns a receiver that is closed when the last of these requests has completed.
    async fn send_queued(&self, notices: &mut Vec<QueueNotice>) -> Option<oneshot::Receiver<()>> {
        let mut last_chunk = None;
        for (tier, runtime) in notices.drain(..) {
            self.context.responses.runtime.replace(runtime);
            let mut requests = tier.take_requests().into_iter();
            let chunk_size = (requests.len() / 4).clamp(MIN_CHUNK_REQUESTS, MAX_CHUNK_REQUESTS);
            while requests.len() > 0 {
                // What was admitted during an outage must count before the next decision.
                self.replay_if_recovered().await;
                let (_on_drop, receiver) = oneshot::channel();
                let request_count = requests.len().min(chunk_size);
                let pending_count = Arc::clone(&self.pending_count);
                let guard = Rc::new(PendingGuard { request_count, pending_count, _on_drop });
                self.send_chunk(&tier, &mut requests, Some(guard)).await;
                last_chunk = Some(receiver);
            }
        }
        last_chunk
    }

    async fn replay_if_recovered(&self) {
        while self.context.topology.take_has_recovered() {
            self.replay_outage_buffer().await;
        }
    }

    async fn replay_outage_buffer(&self) {
        let buffered = self.context.outage_buffer.borrow_mut().take_all();
        for (tier, mut requests) in buffered {
            requests.sort_by_key(|request| (request.batch_key.opcode, request.batch_key.time));
            let mut requests = requests.into_iter();
            while requests.len() > 0 {
                self.send_chunk(&tier, &mut requests, None).await;
            }
        }
    }

    async fn send_chunk(
        &self,
        tier: &LocalArc<SharedTier>,
        requests: &mut std::vec::IntoIter<ScriptRequest>,
        guard: Option<Rc<PendingGuard>>,
    ) {
        let chunk_size = guard.as_ref().map_or(MAX_CHUNK_REQUESTS, |guard| guard.request_count);
        let chunk = requests.take(chunk_size).collect();
        send_batches(&self.context, tier, chunk, guard.as_ref());
        if requests.len() > 0 {
            yield_now().await;
        }
    }
}
