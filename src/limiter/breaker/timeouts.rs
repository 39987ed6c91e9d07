//! Distinguishes a call that timed out on a hung service from one that its client cancelled early.

use std::collections::VecDeque;

use crate::leap_array::Window;
use crate::time::Nanos;

/// How many successful calls set the expected response time.
const SAMPLE_COUNT: usize = 16;
/// The shortest call that counts as a timeout before any call has succeeded.
const MIN_TIMEOUT_WITHOUT_SAMPLES: Nanos = 10_000_000;

/// The latest successful calls, oldest first.
#[derive(Default)]
pub(super) struct TimeoutDetector(VecDeque<Success>);

struct Success {
    responded_at: Nanos,
    rt: Nanos,
}

impl TimeoutDetector {
    pub(super) fn record_success(&mut self, now: Nanos, rt: Nanos) {
        if self.0.len() == SAMPLE_COUNT {
            self.0.pop_front();
        }
        self.0.push_back(Success { responded_at: now, rt });
    }

    /// Whether a call cancelled at `now` after `elapsed` outlasted the latest successful calls, with
    /// no success since it started.
    pub(super) fn is_timeout(&self, window: &Window, now: Nanos, elapsed: Nanos) -> bool {
        let Some(latest) = self.0.back() else { return elapsed >= MIN_TIMEOUT_WITHOUT_SAMPLES };
        latest.responded_at <= now.saturating_sub(elapsed)
            && elapsed > self.expected_rt(window, now)
    }

    /// The longest response time within `window`, or else the median. A hung service adds no
    /// samples, so a maximum that never expired would let one outlier hide every timeout.
    fn expected_rt(&self, window: &Window, now: Nanos) -> Nanos {
        let recent = self.0.iter().filter(|call| call.responded_at >= window.live_from(now));
        recent.map(|call| call.rt).max().unwrap_or_else(|| self.median_rt())
    }

    fn median_rt(&self) -> Nanos {
        let mut rts = [Nanos::MAX; SAMPLE_COUNT];
        rts.iter_mut().zip(&self.0).for_each(|(rt, call)| *rt = call.rt);
        *rts.select_nth_unstable((self.0.len() - 1) / 2).1
    }
}
