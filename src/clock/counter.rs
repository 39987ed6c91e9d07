//! The CPU's counter, as a cheap way to fill in between readings of a real clock.
//!
//! A calibrated counter drifts by tens of parts in a million. Over a minute's window that would
//! make a retry time wrong by a millisecond, so each thread ties it to the real clock again every
//! millisecond.

use std::cell::Cell;
use std::sync::LazyLock;

use crate::time::Nanos;

/// The CPU's flags can promise a counter that is out of step between cores. The kernel has tested
/// it, so its choice decides.
static CALIBRATED: LazyLock<Option<quanta::Clock>> = LazyLock::new(|| {
    let path = "/sys/devices/system/clocksource/clocksource0/current_clocksource";
    let source = std::fs::read_to_string(path).ok()?;
    matches!(source.trim(), "tsc" | "arch_sys_counter").then(quanta::Clock::new)
});

const FRACTION_BITS: u32 = 32;
const ANCHOR_LIFE: Nanos = 1_000_000;
/// A thread that took longer than this over a reading was interrupted.
const CLEAN_READING: Nanos = 1_000;

/// One moment on both clocks, and for how many ticks it may be used.
#[derive(Clone, Copy)]
struct Anchor {
    tick: u64,
    time: Nanos,
    life: u64,
}

thread_local! {
    static ANCHOR: Cell<Anchor> = const { Cell::new(Anchor { tick: 0, time: 0, life: 0 }) };
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Counter {
    source: &'static quanta::Clock,
    /// In fixed point.
    nanos_per_tick: u64,
}

impl Counter {
    pub(super) fn new() -> Option<Self> {
        let source = CALIBRATED.as_ref()?;
        Some(Self { source, nanos_per_tick: source.delta_as_nanos(0, 1 << FRACTION_BITS).max(1) })
    }

    #[inline]
    pub(super) fn now(&self, real: fn() -> Nanos) -> Nanos {
        let tick = self.source.raw();
        let anchor = ANCHOR.get();
        match tick.wrapping_sub(anchor.tick) {
            ticks if ticks < anchor.life => {
                anchor.time + ((ticks * self.nanos_per_tick) >> FRACTION_BITS)
            }
            _ => self.anchor(tick, real),
        }
    }

    #[cold]
    fn anchor(&self, before: u64, real: fn() -> Nanos) -> Nanos {
        let time = real();
        let after = self.source.raw();
        if self.source.delta_as_nanos(before, after) < CLEAN_READING {
            let life = (ANCHOR_LIFE << FRACTION_BITS) / self.nanos_per_tick;
            ANCHOR.set(Anchor { tick: before.midpoint(after), time, life });
        }
        time
    }
}
