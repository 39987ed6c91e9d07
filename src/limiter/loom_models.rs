//! The production admission and counter code, under every interleaving that loom can find.
//!
//! Run with `cargo test --features _loom --lib`.

use std::time::Duration;

use loom::thread::{self, JoinHandle};

use crate::time::{Nanos, SECOND};
use crate::{Call, Limiter, ManualClock, Rule};

const MS: Nanos = SECOND / 1_000;

/// Loom's own stacks are too small for a debug build's histograms.
fn spawn<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> JoinHandle<T> {
    thread::Builder::new().stack_size(1 << 15).spawn(work).unwrap()
}

fn model(preemptions: Option<usize>, scenario: fn()) {
    let mut builder = loom::model::Builder::new();
    builder.preemption_bound = preemptions;
    // A change of rule locks each of the keys' shards.
    builder.max_branches = 10_000;
    builder.check(move || spawn(scenario).join().unwrap());
}

/// Limits per second, in buckets of 10 ms.
#[derive(Clone)]
struct Subject {
    limiter: Limiter,
    clock: ManualClock,
}

impl Subject {
    fn new(limit: u64) -> Self {
        Self::under(Rule::per_second(limit))
    }

    fn under(rule: Rule) -> Self {
        let clock = ManualClock::new();
        Self { limiter: Limiter::with_clock(rule, clock.clone()), clock }
    }

    /// Whether a call with this key is admitted at time zero.
    fn admits(&self, key: &str, cost: u64) -> bool {
        self.at(0).try_acquire_with(Call::new().key(key).cost(cost)).is_ok()
    }

    /// The use of each limit that this key meets, overall first.
    fn used_by(&self, key: &str) -> Vec<u64> {
        self.at(0).quotas(Call::new().key(key)).iter().map(|quota| quota.used).collect()
    }

    /// This thread has made one call at time zero, and holds a lease on a quarter of the rest.
    fn leased(limit: u64) -> Self {
        let subject = Self::new(limit);
        assert_eq!(subject.admitted(0, &[1]), 1);
        subject
    }

    /// Loom switches threads only at its own atomics and locks, and a call reads the clock before
    /// it touches any. So each racing call gets the reading that its own thread sets here.
    fn at(&self, now: Nanos) -> &Limiter {
        self.clock.set(Duration::from_nanos(now));
        &self.limiter
    }

    /// The cost that is admitted, of calls made at `now`.
    fn admitted(&self, now: Nanos, costs: &[u64]) -> u64 {
        let passes = |cost: &&u64| self.at(now).try_acquire_with(Call::new().cost(**cost)).is_ok();
        costs.iter().filter(passes).sum()
    }

    fn used(&self, now: Nanos) -> u64 {
        self.at(now).quotas(Call::new())[0].used
    }

    /// Counts one block, under a limit of zero. Loom cannot see a thread's counters being
    /// published, so a thread's first count must come before a reader is spawned.
    fn refuse(&self, now: Nanos) {
        assert_eq!(self.admitted(now, &[1]), 0);
    }

    fn meanwhile<T: Send + 'static>(&self, work: fn(&Self) -> T) -> JoinHandle<T> {
        let subject = self.clone();
        spawn(move || work(&subject))
    }
}

#[test]
fn a_lease_spent_against_its_recall_gives_exactly_the_limit() {
    model(None, || {
        let subject = Subject::leased(5);
        let rival = subject.meanwhile(|s| s.admitted(0, &[1, 1, 1, 1]));
        let ours = subject.admitted(0, &[1, 1]);
        assert_eq!(1 + ours + rival.join().unwrap(), 5);
        assert_eq!(subject.used(0), 5);
    });
}

#[test]
fn nobody_is_refused_while_another_lease_has_room() {
    model(Some(3), || {
        let subject = Subject::leased(13);
        let rivals = [
            subject.meanwhile(|s| s.admitted(0, &[1, 1])),
            subject.meanwhile(|s| s.admitted(0, &[8])),
        ];
        let ours = subject.admitted(0, &[1, 1]);
        assert_eq!((ours, rivals.map(|rival| rival.join().unwrap())), (2, [2, 8]));
        assert_eq!(subject.used(0), 13);
    });
}

#[test]
fn a_look_at_the_quota_loses_no_racing_spend() {
    model(None, || {
        let subject = Subject::leased(9);
        let look = subject.meanwhile(|s| s.used(0));
        assert_eq!(subject.admitted(0, &[1, 1]), 2);
        assert!((1..=3).contains(&look.join().unwrap()));
        assert_eq!(subject.used(0), 3);
    });
}

#[test]
fn a_spend_that_races_its_buckets_edge_counts_for_a_whole_window() {
    model(None, || {
        let subject = Subject::leased(9);
        let past_the_edge = subject.meanwhile(|s| s.admitted(10 * MS, &[1]));
        assert_eq!(subject.admitted(9 * MS, &[1]), 1);
        assert_eq!(past_the_edge.join().unwrap(), 1);

        // The call at zero counts too if ours joined its bucket, and not if ours was overtaken.
        assert!((2..=3).contains(&subject.used(SECOND + 9 * MS - 1)));
        assert_eq!(subject.used(SECOND + 10 * MS), 0);
    });
}

#[test]
fn a_spend_that_loses_to_a_recall_moves_no_stamp() {
    model(None, || {
        let subject = Subject::leased(5);
        let rival = subject.meanwhile(|s| s.admitted(5 * MS, &[4]));
        let ours = subject.admitted(9 * MS, &[1]);
        let theirs = rival.join().unwrap();
        assert!(matches!((ours, theirs), (1, 0) | (0, 4)));
        assert_eq!(subject.used(SECOND + 5 * MS), if ours == 1 { 2 } else { 0 });
    });
}

#[test]
fn a_reader_sees_each_count_once_while_it_is_handed_in() {
    model(None, || {
        let subject = Subject::new(0);
        subject.refuse(0);
        subject.refuse(0);
        let reads = subject.meanwhile(|s| {
            let stats = s.limiter.stats();
            [stats.total().block, stats.last_second().block]
        });
        // The statistics have buckets of 25 ms.
        subject.refuse(25 * MS);

        let [first, second] = reads.join().unwrap();
        assert!(2 <= first && first <= second && second <= 3, "read {first}, then {second}");
        assert_eq!(subject.limiter.stats().total().block, 3);
    });
}

#[test]
fn threads_that_cross_edges_beside_a_reader_leave_each_count_in_its_own_bucket() {
    model(Some(3), || {
        let subject = Subject::new(0);
        subject.refuse(0);
        let other = subject.meanwhile(|s| {
            s.refuse(25 * MS);
            let read = s.meanwhile(|s| s.limiter.stats().total().block);
            s.refuse(50 * MS);
            read.join().unwrap()
        });
        subject.refuse(24 * MS);
        subject.refuse(50 * MS);
        assert!((2..=5).contains(&other.join().unwrap()));

        for (now, expected) in [(999, 5), (1_000, 3), (1_025, 2), (1_050, 0)] {
            assert_eq!(subject.at(now * MS).stats().last_second().block, expected);
        }
    });
}

#[test]
fn two_keys_that_race_for_the_last_overall_quota_are_charged_in_full_or_not_at_all() {
    model(Some(3), || {
        let subject = Subject::under(Rule::per_second(5).and(Rule::per_second(4).per_key()));
        assert!(subject.admits("ann", 1));
        let rival = subject.meanwhile(|s| s.admits("bob", 4));
        let ours = subject.admits("ann", 1);
        assert_ne!(ours, rival.join().unwrap());

        let used = [subject.used_by("ann"), subject.used_by("bob")];
        assert_eq!(used, if ours { [[2, 2], [2, 0]] } else { [[5, 1], [5, 4]] });
    });
}

#[test]
fn a_call_that_its_key_refuses_never_takes_overall_quota_from_another() {
    model(Some(3), || {
        let subject = Subject::under(Rule::per_second(2).and(Rule::per_second(1).per_key()));
        assert!(subject.admits("ann", 1));
        let rival = subject.meanwhile(|s| s.admits("bob", 1));
        assert!(!subject.admits("ann", 1));
        assert!(rival.join().unwrap());
    });
}

#[test]
fn a_call_that_races_a_change_of_rule_is_decided_by_one_rule() {
    // The old rule refuses a cost of 2 overall and the new one by key, so only a mix could admit it.
    model(Some(1), || {
        let subject = Subject::under(Rule::per_second(2).and(Rule::per_second(9).per_key()));
        assert!(subject.admits("ann", 1));
        let change = subject.meanwhile(|s| {
            s.limiter.set_rule(Rule::per_minute(9).and(Rule::per_minute(2).per_key()));
        });
        assert!(!subject.admits("ann", 2));
        assert!(subject.admits("ann", 1));
        change.join().unwrap();
        assert_eq!(subject.used_by("ann"), [2, 2]);
    });
}
