use std::sync::LazyLock;
use std::time::Instant;

use crate::time::{Nanos, nanos};

static ORIGIN: LazyLock<Instant> = LazyLock::new(Instant::now);

/// [`Instant`], as the time since the process first read it.
#[derive(Clone, Copy, Debug)]
pub(super) struct SystemClock {
    #[cfg(feature = "tsc")]
    counter: Option<super::counter::Counter>,
}

impl SystemClock {
    pub(super) fn new() -> Self {
        Self {
            #[cfg(feature = "tsc")]
            counter: super::counter::Counter::new(),
        }
    }

    #[inline]
    pub(super) fn now(&self) -> Nanos {
        #[cfg(feature = "tsc")]
        if let Some(counter) = &self.counter {
            return counter.now(instant);
        }
        instant()
    }
}

fn instant() -> Nanos {
    nanos(ORIGIN.elapsed())
}
