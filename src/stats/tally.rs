use super::histogram::{Count, Histogram};

/// What is counted.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Event {
    Pass,
    Block,
    Success,
    Exception,
    Cancelled,
    OccupiedPass,
    Abandoned,
    WouldBlock,
    Exempt,
    Keyless,
    Overflow,
    StoreFault,
}

pub(super) const EVENTS: usize = Event::StoreFault as usize + 1;

/// A set of events, each counted once.
#[derive(Clone, Copy, Default)]
pub(crate) struct EventSet(pub(super) u16);

impl EventSet {
    #[inline]
    pub(crate) fn insert(&mut self, event: Event) {
        self.0 |= 1 << event as u16;
    }

    #[inline]
    pub(crate) fn set(&mut self, event: Event, is_present: bool) {
        self.0 = self.0 & !(1 << event as u16) | u16::from(is_present) << event as u16;
    }

    #[inline]
    pub(crate) fn contains(self, event: Event) -> bool {
        self.0 & 1 << event as u16 != 0
    }

    #[inline]
    pub(crate) fn is_empty(self) -> bool {
        self.0 == 0
    }
}

impl std::ops::BitOr for EventSet {
    type Output = Self;

    #[inline]
    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

/// Everything recorded in some span of time. Stored buckets use narrow histogram bins.
#[derive(Clone, Debug, Default)]
pub(super) struct Tally<C: Count = u64> {
    pub(super) events: [u64; EVENTS],
    pub(super) rt: Histogram<C>,
}

impl<C: Count> Tally<C> {
    pub(super) fn add(&mut self, other: &Tally<impl Count>) {
        for (sum, count) in self.events.iter_mut().zip(other.events) {
            *sum += count;
        }
        self.rt.add(&other.rt);
    }
}
