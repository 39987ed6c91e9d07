//! Hands responses to their callers.

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use tokio::runtime::Handle;
use tokio::sync::oneshot;
use tokio::task::spawn_local;
use tokio::time::sleep;

use super::request::{BatchKey, Response, ScriptResponse};
use super::tier::SharedTier;
use crate::sync::{LocalArc, Mutex};

/// Fewer responses than this do not pay for a task on the callers' runtime.
const MIN_RESPONSES_PER_TASK: usize = 8;
const TASK_TIMEOUT: Duration = Duration::from_millis(1);
/// A runtime that runs no tasks would accumulate them.
const MAX_TASKS: usize = 64;

pub(super) struct PendingResponse {
    pub(super) sender: oneshot::Sender<Response>,
    pub(super) batch_key: BatchKey,
    pub(super) response: Response,
}

type TierResponses = (LocalArc<SharedTier>, Vec<PendingResponse>);

#[derive(Default)]
pub(super) struct ResponseDispatcher {
    pending: RefCell<Vec<TierResponses>>,
    /// The runtime of a recent caller.
    pub(super) runtime: RefCell<Option<Handle>>,
    /// Each task on that runtime holds a clone.
    task_counter: Arc<()>,
}

impl ResponseDispatcher {
    /// Delivers `responses` together with all others that are added before the current task yields.
    pub(super) fn add(
        self: &Rc<Self>,
        tier: &LocalArc<SharedTier>,
        responses: Vec<PendingResponse>,
    ) {
        if responses.is_empty() {
            return;
        }
        let mut pending = self.pending.borrow_mut();
        if pending.is_empty() {
            spawn_local(Rc::clone(self).deliver_pending());
        }
        pending.push((tier.clone(), responses));
    }

    /// Waking a task from another thread costs several times more than from its own runtime, so many
    /// are woken by a task there. That runtime may be blocked or gone, so this thread takes over.
    async fn deliver_pending(self: Rc<Self>) {
        let pending = self.pending.take();
        let response_count: usize = pending.iter().map(|(_, responses)| responses.len()).sum();
        let uses_task = response_count >= MIN_RESPONSES_PER_TASK
            && Arc::strong_count(&self.task_counter) <= MAX_TASKS;
        let Some(runtime) = uses_task.then(|| self.runtime.borrow().clone()).flatten() else {
            return send_responses(pending);
        };
        let pending = Arc::new(Mutex::new(pending));
        let send_all = move || {
            let pending = std::mem::take(&mut *pending.lock());
            send_responses(pending);
        };
        let (send_on_runtime, counter) = (send_all.clone(), Arc::clone(&self.task_counter));
        runtime.spawn(async move {
            send_on_runtime();
            drop(counter);
        });
        sleep(TASK_TIMEOUT).await;
        send_all();
    }
}

fn send_responses(pending: Vec<TierResponses>) {
    for (tier, responses) in pending {
        for PendingResponse { sender, batch_key, response } in responses {
            if let Err(Ok(ScriptResponse { decision: Ok(charge), .. })) = sender.send(response) {
                tier.refund(batch_key, charge, |_| true);
            }
        }
    }
}
