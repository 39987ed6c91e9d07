//! What goes into a decision and what comes out of it, whichever backend decides.

mod backend;
mod call;
mod completion;
mod handle;
mod observer;
mod permit;
mod quota;
mod rejected;
mod target;

pub(crate) use backend::{Backend, Reservation};
pub use call::Call;
pub(crate) use call::Digest;
pub(crate) use completion::{Completion, CompletionEvent, ResponseKind};
pub use handle::CallHandle;
#[cfg(feature = "registry")]
pub(crate) use observer::Permits;
pub(crate) use observer::{CompletionObserver, ObserverTable};
pub use permit::Permit;
pub use quota::Quota;
pub use rejected::{Reason, Rejected};
pub(crate) use target::ThreadRecorder;
