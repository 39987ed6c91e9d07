//! A plain log of admitted calls for each limit, which says what the promises allow.

use tower_sliding_window::Outcome;

use crate::scenario::{Limits, Request, Spec, Tier};

#[derive(Clone)]
struct Use {
    id: usize,
    key: Option<u8>,
    cost: u64,
    at: u64,
    /// The latest that its bucket's stamp can be.
    latest: u64,
    /// Off once a change of rule has left it to the limiter whether this still counts.
    is_sure: bool,
    outlived_a_rule: bool,
}

struct Log {
    spec: Spec,
    per_key: bool,
    uses: Vec<Use>,
}

/// What one limit must or may say of a call.
pub(crate) struct Opinion {
    pub(crate) spec: Spec,
    pub(crate) per_key: bool,
    pub(crate) never_fits: bool,
    /// Promise 1.
    pub(crate) must_refuse: bool,
    /// Promise 2.
    pub(crate) may_refuse: bool,
}

#[derive(Default)]
pub(crate) struct Oracle(Vec<Log>);

impl Log {
    fn meets(&self, request: &Request) -> bool {
        !(self.per_key && request.tier == Tier::Staff)
    }

    fn opinion(&self, request: &Request, now: u64) -> Opinion {
        let Self { spec, per_key, .. } = *self;
        let quota = spec.quota * if per_key && request.tier == Tier::Pro { 3 } else { 1 };
        let never_fits = request.cost.max(1) > quota;
        let overfills = |counts: &dyn Fn(&Use) -> bool| {
            let own = self.uses.iter().filter(|u| !per_key || u.key == request.key);
            let held: u64 = own.filter(|u| counts(u)).map(|u| u.cost).sum();
            never_fits || (request.cost > 0 && held + request.cost > quota)
        };
        let must_refuse = overfills(&|u| u.is_sure && now < u.at + spec.length);
        let may_refuse = overfills(&|u| now < u.latest + spec.length);
        Opinion { spec, per_key, never_fits, must_refuse, may_refuse }
    }

    /// What was used stays used, and expired use does not come back.
    fn inherit(&mut self, old: Self, now: u64) {
        let length = old.spec.length;
        for mut used in old.uses.into_iter().filter(|u| now < u.latest.min(now) + length) {
            used.is_sure &= now < used.at + length;
            used.outlived_a_rule = true;
            if old.spec.width() != self.spec.width() {
                // New calls can join its bucket, now that the edges have moved.
                used.latest = used.latest.min(now) + self.spec.width() - 1;
            }
            self.uses.push(used);
        }
    }
}

impl Oracle {
    pub(crate) fn opinions(&self, request: &Request, now: u64) -> Vec<Opinion> {
        self.0.iter().filter(|log| log.meets(request)).map(|l| l.opinion(request, now)).collect()
    }

    pub(crate) fn admit(&mut self, id: usize, request: &Request, at: u64, would_block: bool) {
        let Request { key, cost, .. } = *request;
        for log in &mut self.0 {
            if log.meets(request) && !(would_block && log.spec.dry_run) {
                let latest = at + log.spec.width() - 1;
                let (is_sure, outlived_a_rule) = (true, false);
                log.uses.push(Use { id, key, cost, at, latest, is_sure, outlived_a_rule });
            }
        }
    }

    pub(crate) fn end(&mut self, id: usize, outcome: Outcome) {
        let refunds = |log: &&mut Log| log.spec.refunds_success && outcome == Outcome::Success;
        for log in self.0.iter_mut().filter(refunds) {
            log.uses.retain(|u| u.id != id || u.outlived_a_rule);
            log.uses.iter_mut().filter(|u| u.id == id).for_each(|u| u.is_sure = false);
        }
    }

    /// Old and new limits pair by scope, then by equal window, then in order.
    pub(crate) fn set_rule(&mut self, limits: &Limits, now: u64) {
        let mut old = std::mem::take(&mut self.0);
        for (specs, per_key) in [(&limits.overall, false), (&limits.per_key, true)] {
            self.0.extend(specs.iter().map(|&spec| Log { spec, per_key, uses: Vec::new() }));
        }
        let mut single: Vec<_> = self.0.iter_mut().collect();
        for any_window in [false, true] {
            single.retain_mut(|new| {
                let partner = old.iter().position(|old| {
                    old.per_key == new.per_key && (any_window || old.spec.length == new.spec.length)
                });
                partner.map(|index| new.inherit(old.remove(index), now)).is_none()
            });
        }
    }
}
