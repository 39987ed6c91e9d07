use std::time::Duration;

use redis::ConnectionInfo;

/// The timeout of a step of connecting that no call waits for, unless `deadline` is longer.
pub(super) const CONNECT_TIMEOUT: Duration = Duration::from_secs(1);

pub(in crate::shared) struct Settings {
    pub(in crate::shared) nodes: Vec<ConnectionInfo>,
    pub(in crate::shared) sentinels: Vec<ConnectionInfo>,
    /// How long a server may send nothing while a reply is due.
    pub(in crate::shared) deadline: Duration,
    pub(in crate::shared) script_text: &'static str,
    pub(in crate::shared) script_hash: &'static str,
    /// A health check calls the script with one key, which is this prefix and a number.
    pub(in crate::shared) probe_key_prefix: String,
    /// The arguments that make the script write that key.
    pub(in crate::shared) probe_arguments: Vec<Vec<u8>>,
}

impl Settings {
    /// The timeout of each step of connecting.
    pub(super) fn get_connect_timeout(&self, are_calls_waiting: bool) -> Duration {
        if are_calls_waiting { self.deadline } else { self.deadline.max(CONNECT_TIMEOUT) }
    }
}

pub(super) fn increase_backoff(backoff: Duration) -> Duration {
    (backoff * 2).clamp(Duration::from_millis(10), Duration::from_millis(400))
}
