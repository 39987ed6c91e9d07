//! The JSON that the page shows. `docs/dashboard.md` describes each field.

use std::time::Duration;

use serde::Serialize;

use crate::admission::Quota;
use crate::registry::{Entry, Registry};
use crate::rule::{Limit, Rule};
use crate::stats::{BreakerState, Event, Latency, Snapshot, Stats};

/// After this many rules, the other tasks on the thread get a turn.
const RULES_PER_TURN: usize = 32;

pub(super) async fn json(registry: &Registry) -> String {
    let (fault, warnings) = (to_json(&registry.fault()), to_json(&registry.list_warnings()));
    let mut json = format!(r#"{{"fault":{fault},"warnings":{warnings},"rules":["#);
    for (index, entry) in registry.entries().iter().enumerate() {
        if index > 0 {
            json.push(',');
            if index.is_multiple_of(RULES_PER_TURN) {
                tokio::task::yield_now().await;
            }
        }
        json += &to_json(&RuleReport::new(entry));
    }
    json + "]}"
}

fn to_json(value: &impl Serialize) -> String {
    serde_json::to_string(value).expect("a report has only text and numbers")
}

#[derive(Serialize)]
struct RuleReport<'a> {
    name: &'a str,
    route: String,
    rule: String,
    per_key: bool,
    dry_run: Option<DryRun>,
    calls_per_second: Option<f64>,
    quotas: Vec<QuotaReport>,
    in_flight: u64,
    waiting: u64,
    keys_held: u64,
    max_keys: Option<u64>,
    breaker: Option<&'static str>,
    store: Option<StoreReport>,
    total: Counts<u64>,
    last_minute: Counts<u64>,
    each_second: Counts<Vec<u64>>,
    latency_ms: Option<LatencyReport>,
}

impl<'a> RuleReport<'a> {
    fn new(entry: &'a Entry) -> Self {
        let (rule, stats) = (entry.rule(), entry.limiter().stats());
        let (total, last_minute) = (stats.total(), stats.last_minute());
        let store = |is_up| StoreReport {
            state: if is_up { "up" } else { "down" },
            faults: total.store_fault,
        };
        Self {
            name: entry.name(),
            route: entry.route().to_string(),
            rule: rule.to_string(),
            per_key: rule.has_keys(),
            dry_run: DryRun::of(&rule),
            calls_per_second: calls_per_second(&rule).filter(|_| !entry.sets_cost()),
            quotas: entry.overall_quotas().iter().map(QuotaReport::from).collect(),
            in_flight: stats.in_flight(),
            waiting: stats.waiting(),
            keys_held: stats.keys_held(),
            max_keys: rule.has_keys().then(|| rule.key_cap()),
            breaker: stats.breaker().map(breaker_name),
            store: entry.is_store_up().map(store),
            total: Counts::from(&total),
            last_minute: Counts::from(&last_minute),
            each_second: Counts::each_second(&stats),
            latency_ms: last_minute.rt.as_ref().map(LatencyReport::from),
        }
    }
}

/// The lowest rate that bounds every second. `600/min` does not, since one second may take it all,
/// and nor does a limit that gives quota back.
fn calls_per_second(rule: &Rule) -> Option<f64> {
    let bounds_each_second = |limit: &&Limit| {
        let is_even = limit.paced || limit.window.length() <= Duration::from_secs(1);
        is_even && limit.refund_on == Default::default()
    };
    let rate = |limit: &Limit| limit.quota as f64 / limit.window.length().as_secs_f64();
    rule.overall.limits.iter().filter(bounds_each_second).map(rate).reduce(f64::min)
}

fn breaker_name(state: BreakerState) -> &'static str {
    match state {
        BreakerState::Closed => "closed",
        BreakerState::Open => "open",
        BreakerState::HalfOpen => "half_open",
    }
}

/// How much of a rule is only being tried out.
#[derive(Serialize)]
#[serde(rename_all = "snake_case")]
enum DryRun {
    All,
    Part,
}

impl DryRun {
    fn of(rule: &Rule) -> Option<Self> {
        let limits = rule.scopes().flat_map(|scope| &scope.limits).map(|limit| limit.dry_run);
        let caps = rule.scopes().flat_map(|scope| &scope.caps).map(|cap| cap.dry_run);
        let mut parts = limits.chain(caps).chain(rule.breakers.iter().map(|part| part.dry_run));
        let has_any = parts.clone().any(|is_dry| is_dry);
        has_any.then(|| if parts.all(|is_dry| is_dry) { Self::All } else { Self::Part })
    }
}

/// The store in which a rule's limits are shared with other processes.
#[derive(Serialize)]
struct StoreReport {
    /// `"up"` or `"down"`.
    state: &'static str,
    faults: u64,
}

#[derive(Serialize)]
struct QuotaReport {
    limit: String,
    quota: u64,
    used: u64,
    remaining: u64,
    dry_run: bool,
}

impl From<&Quota> for QuotaReport {
    fn from(&Quota { limit, used, remaining, .. }: &Quota) -> Self {
        Self { limit: limit.rate(), quota: limit.quota, used, remaining, dry_run: limit.dry_run }
    }
}

#[derive(Serialize)]
struct Counts<T> {
    pass: T,
    block: T,
    exception: T,
    cancelled: T,
    would_block: T,
    overflow: T,
}

impl From<&Snapshot> for Counts<u64> {
    fn from(snapshot: &Snapshot) -> Self {
        let &Snapshot { pass, block, exception, cancelled, would_block, overflow, .. } = snapshot;
        Self { pass, block, exception, cancelled, would_block, overflow }
    }
}

impl Counts<Vec<u64>> {
    fn each_second(stats: &Stats) -> Self {
        use Event::{Block, Cancelled, Exception, Overflow, Pass, WouldBlock};
        let [pass, block, exception, cancelled, would_block, overflow] =
            stats.count_each_second([Pass, Block, Exception, Cancelled, WouldBlock, Overflow]);
        Self { pass, block, exception, cancelled, would_block, overflow }
    }
}

#[derive(Serialize)]
struct LatencyReport {
    samples: u64,
    p50: f64,
    p90: f64,
    p99: f64,
    max: f64,
}

impl From<&Latency> for LatencyReport {
    fn from(latency: &Latency) -> Self {
        let millis = |time: Duration| time.as_nanos() as f64 / 1e6;
        let [p50, p90, p99] = [50.0, 90.0, 99.0].map(|percent| millis(latency.percentile(percent)));
        Self { samples: latency.samples(), p50, p90, p99, max: millis(latency.max()) }
    }
}
