//! Timeouts that do not count the time for which this thread was stalled or busy.

use std::io;
use std::pin::Pin;
use std::time::Duration;

use redis::{RedisError, RedisResult};
use tokio::time::{Instant, Sleep, sleep};

const MAX_TICK: Duration = Duration::from_millis(20);

/// Counts ticks instead of comparing times. A stall of any length is one tick, and the runtime polls
/// its sockets between two ticks.
pub(super) struct SilenceTimer {
    timeout: Duration,
    tick: Pin<Box<Sleep>>,
    /// `None` until the first tick, which can come at any time after a reset.
    silence: Option<Duration>,
}

impl SilenceTimer {
    pub(super) fn new(timeout: Duration) -> Self {
        Self { timeout, tick: Box::pin(sleep(Duration::ZERO)), silence: None }
    }

    pub(super) fn reset(&mut self) {
        self.silence = None;
    }

    /// Cancel safe.
    pub(super) async fn wait_for_timeout(&mut self) -> RedisError {
        let period = MAX_TICK.min(self.timeout / 2);
        while self.silence < Some(self.timeout) {
            self.tick.as_mut().await;
            // A tick that is slightly late does not delay the next, so that lateness does not add up.
            let next = (self.tick.deadline() + period).max(Instant::now() + period / 2);
            self.tick.as_mut().reset(next);
            self.silence = Some(self.silence.map_or(Duration::ZERO, |silence| silence + period));
        }
        let message = format!("no reply within {:?}", self.timeout);
        io::Error::new(io::ErrorKind::TimedOut, message).into()
    }
}

pub(super) async fn with_timeout<T, E: Into<RedisError>>(
    timeout: Duration,
    future: impl Future<Output = Result<T, E>>,
) -> RedisResult<T> {
    let mut timer = SilenceTimer::new(timeout);
    tokio::select! {
        biased;
        result = future => result.map_err(Into::into),
        error = timer.wait_for_timeout() => Err(error),
    }
}
