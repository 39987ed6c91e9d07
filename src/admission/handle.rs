use std::fmt;
use std::sync::Arc;

use super::completion::CompletionEvent;
use super::permit::Permit;
use crate::sync::Mutex;

/// Keeps a call in flight after its response has ended, until the last clone is dropped.
///
/// The layer cannot observe an upgraded connection. So it puts a handle in the extensions of each
/// request that has an HTTP/1 `Upgrade` header or the method `CONNECT`. Move the handle into the task
/// that serves the connection, and the connection counts toward
/// [`max_in_flight`](crate::Rule::max_in_flight) in every layer that admitted the request. The
/// outcome and the response time are still those of the handshake.
///
/// ```
/// use axum::{Extension, extract::WebSocketUpgrade, response::Response};
/// use tower_sliding_window::CallHandle;
///
/// async fn open_socket(upgrade: WebSocketUpgrade, Extension(call): Extension<CallHandle>) -> Response {
///     upgrade.on_upgrade(async move |mut socket| {
///         while let Some(Ok(_message)) = socket.recv().await {}
///         drop(call);
///     })
/// }
/// ```
#[derive(Clone)]
pub struct CallHandle {
    _state: Arc<SharedState>,
}

struct SharedState {
    permit: Mutex<Permit>,
    /// The handle of the enclosing layer, which this one replaced in the request's extensions.
    _outer: Option<CallHandle>,
}

impl CallHandle {
    /// Returns a handle on the call that `permit` has just admitted, and the permit to use instead.
    pub(crate) fn attach(permit: Permit, outer: Option<Self>) -> (Self, Permit) {
        let state = Arc::new(SharedState { permit: Mutex::new(permit), _outer: outer });
        let handle = Self { _state: Arc::clone(&state) };
        let permit = Permit::from_callback(move |event| {
            // While a handle exists, the call ends only when `state` is dropped.
            let has_ended = event.has_ended && Arc::strong_count(&state) == 1;
            state.permit.lock().report(CompletionEvent { has_ended, ..event })
        });
        (handle, permit)
    }
}

impl fmt::Debug for CallHandle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("CallHandle").finish_non_exhaustive()
    }
}
