//! A registry's statistics as Prometheus series, read when they are scraped.

use std::fmt;

use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, MetricEncoder, NoLabelSet};
use prometheus_client::metrics::MetricType;
use prometheus_client::registry::Unit;

use crate::admission::Quota;
use crate::registry::{Entry, Registry};
use crate::stats::{BreakerState, Latency, Snapshot, Stats};

/// The statistics of a [`Registry`]'s rules, as a collector for prometheus-client.
///
/// It reads them at each scrape and adds nothing to a request's cost. Series are named
/// `sliding_window_*` and labelled by `rule`; `docs/metrics.md` lists them.
///
/// ```
/// use prometheus_client::encoding::prometheus_text;
/// use tower_sliding_window::{Metrics, Registry, Route, Rule, SlidingWindowLayer};
///
/// let registry = Registry::new();
/// registry.insert("all", Route::default(), SlidingWindowLayer::new(Rule::per_second(100)));
///
/// let mut prometheus = prometheus_client::registry::Registry::default();
/// prometheus.register_collector(Box::new(Metrics::new(&registry)));
///
/// let mut page = String::new();
/// prometheus_text::encode(&mut page, &prometheus)?;
/// assert!(page.contains(r#"sliding_window_decisions_total{rule="all",decision="block"} 0"#));
/// # Ok::<_, std::fmt::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Metrics(Registry);

impl Metrics {
    /// A collector of whichever rules the registry holds at each scrape.
    pub fn new(registry: &Registry) -> Self {
        Self(registry.clone())
    }
}

/// Picks one number out of what was read.
type Read<T> = fn(&T) -> u64;
/// A family's name without the prefix, its help text, and its value.
type Family<T> = (&'static str, &'static str, Read<T>);
/// A family whose label splits a whole into parts: its name, help text, label and parts.
type Split = (&'static str, &'static str, &'static str, &'static [(&'static str, Read<Snapshot>)]);

/// A call is in each at most once, so a sum over either label counts calls.
const SPLIT_COUNTERS: &[Split] = &[
    (
        "decisions",
        "Calls admitted or refused.",
        "decision",
        &[("pass", |t| t.pass), ("block", |t| t.block)],
    ),
    (
        "outcomes",
        "Admitted calls by how they ended.",
        "outcome",
        &[
            ("success", |t| t.success),
            ("exception", |t| t.exception),
            ("cancelled", |t| t.cancelled),
        ],
    ),
];

const COUNTERS: &[Family<Snapshot>] = &[
    ("occupied_pass", "Passes of priority calls that waited.", |t| t.occupied_pass),
    ("abandoned", "Calls dropped while they waited for quota.", |t| t.abandoned),
    ("would_block", "Passes that a dry run would have refused.", |t| t.would_block),
    ("exempt", "Passes that were exempt from the limits.", |t| t.exempt),
    ("keyless", "Calls that met a per-key limit with no key.", |t| t.keyless),
    ("overflow", "Calls whose key shared a window because of the cap on keys.", |t| t.overflow),
];

const GAUGES: &[Family<Stats>] = &[
    ("in_flight", "Calls that were admitted and have not ended.", Stats::in_flight),
    ("waiting", "Calls that are waiting for quota.", Stats::waiting),
    ("keys_held", "Keys that have a window of their own.", Stats::keys_held),
];

const QUOTA_GAUGES: &[Family<Quota>] = &[
    ("quota_used", "Cost that counts against an overall limit now.", |q| q.used),
    ("quota_limit", "The most cost that one window of an overall limit holds.", |q| q.limit.quota),
];

const BREAKER_STATES: [(&str, BreakerState); 3] = [
    ("closed", BreakerState::Closed),
    ("open", BreakerState::Open),
    ("half_open", BreakerState::HalfOpen),
];

/// In seconds: those that OpenTelemetry advises for HTTP, after four for faster services.
const BOUNDS: [f64; 18] = [
    0.0001, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.075, 0.1, 0.25, 0.5, 0.75, 1.0, 2.5,
    5.0, 7.5, 10.0,
];

/// One rule, read once, since the format wants each family's series together.
struct Reading<'a> {
    name: &'a str,
    stats: Stats,
    total: Snapshot,
    /// `None` unless the rule is shared.
    is_store_up: Option<bool>,
    /// Each with its limit's text.
    quotas: Vec<(String, Quota)>,
}

impl<'a> Reading<'a> {
    fn of(entry: &'a Entry) -> Self {
        let labelled = |quota: Quota| (quota.limit.to_string(), quota);
        let mut quotas: Vec<_> = entry.overall_quotas().into_iter().map(labelled).collect();
        // A rule may state one limit twice, and a scrape may not hold one series twice.
        quotas.sort_by(|a, b| a.0.cmp(&b.0));
        quotas.dedup_by(|a, b| a.0 == b.0);
        let stats = entry.limiter().stats();
        Self {
            name: entry.name(),
            total: stats.total(),
            is_store_up: entry.is_store_up(),
            stats,
            quotas,
        }
    }
}

impl Collector for Metrics {
    fn encode(&self, encoder: DescriptorEncoder<'_>) -> fmt::Result {
        let entries = self.0.entries();
        let mut scrape = Scrape { encoder, rules: entries.iter().map(Reading::of).collect() };
        scrape.counters()?;
        scrape.gauges()?;
        scrape.response_times()?;
        scrape.stores()?;

        let help = "1 while the rules file on disk is not the one in force.";
        let name = prefixed("rules_file_fault");
        let mut fault = scrape.encoder.encode_descriptor(&name, help, None, MetricType::Gauge)?;
        fault.encode_gauge(&u64::from(self.0.fault().is_some()))
    }
}

fn prefixed(name: &str) -> String {
    format!("sliding_window_{name}")
}

struct Scrape<'a, 'e> {
    encoder: DescriptorEncoder<'e>,
    rules: Vec<Reading<'a>>,
}

impl Scrape<'_, '_> {
    fn counters(&mut self) -> fmt::Result {
        for &(name, help, label, parts) in SPLIT_COUNTERS {
            self.family(name, help, None, MetricType::Counter, |family, rule| {
                parts.iter().try_for_each(|&(part, read)| {
                    counter(family, &[("rule", rule.name), (label, part)], read(&rule.total))
                })
            })?;
        }
        for &(name, help, read) in COUNTERS {
            self.family(name, help, None, MetricType::Counter, |family, rule| {
                counter(family, &[("rule", rule.name)], read(&rule.total))
            })?;
        }
        Ok(())
    }

    fn gauges(&mut self) -> fmt::Result {
        for &(name, help, read) in GAUGES {
            self.family(name, help, None, MetricType::Gauge, |family, rule| {
                gauge(family, &[("rule", rule.name)], read(&rule.stats))
            })?;
        }
        for &(name, help, read) in QUOTA_GAUGES {
            self.family(name, help, None, MetricType::Gauge, |family, rule| {
                rule.quotas.iter().try_for_each(|(limit, quota)| {
                    gauge(family, &[("rule", rule.name), ("limit", limit)], read(quota))
                })
            })?;
        }
        let help = "1 for the state that the circuit breaker is in.";
        self.family("breaker_state", help, None, MetricType::Gauge, |family, rule| {
            let Some(now) = rule.stats.breaker() else { return Ok(()) };
            BREAKER_STATES.into_iter().try_for_each(|(label, state)| {
                gauge(family, &[("rule", rule.name), ("state", label)], (state == now).into())
            })
        })
    }

    /// Only shared rules have these.
    fn stores(&mut self) -> fmt::Result {
        let help = "Calls on which the store of a shared rule gave no answer.";
        self.family("store_faults", help, None, MetricType::Counter, |family, rule| {
            let labels = [("rule", rule.name)];
            rule.is_store_up.map_or(Ok(()), |_| counter(family, &labels, rule.total.store_fault))
        })?;
        let help = "1 while the store of a shared rule is answering.";
        self.family("store_up", help, None, MetricType::Gauge, |family, rule| {
            let labels = [("rule", rule.name)];
            rule.is_store_up.map_or(Ok(()), |is_up| gauge(family, &labels, is_up.into()))
        })
    }

    fn response_times(&mut self) -> fmt::Result {
        let help = "Time from a call's admission until the service responded.";
        let seconds = Some(&Unit::Seconds);
        self.family("response_time", help, seconds, MetricType::Histogram, |family, rule| {
            let rt = rule.total.rt.as_ref();
            let mut buckets: Vec<_> =
                BOUNDS.into_iter().chain([f64::INFINITY]).map(|bound| (bound, 0)).collect();
            for (seconds, count) in rt.into_iter().flat_map(Latency::bins) {
                buckets[BOUNDS.partition_point(|&bound| bound < seconds)].1 += count;
            }
            let (sum, count) = rt.map_or((0.0, 0), |rt| (rt.total_seconds(), rt.samples()));
            let labels = [("rule", rule.name)];
            family
                .encode_family(&labels)?
                .encode_histogram::<NoLabelSet>(sum, count, &buckets, None)
        })
    }

    fn family(
        &mut self,
        name: &str,
        help: &str,
        unit: Option<&Unit>,
        kind: MetricType,
        series_of: impl Fn(&mut MetricEncoder<'_>, &Reading<'_>) -> fmt::Result,
    ) -> fmt::Result {
        let name = prefixed(name);
        let mut family = self.encoder.encode_descriptor(&name, help, unit, kind)?;
        self.rules.iter().try_for_each(|rule| series_of(&mut family, rule))
    }
}

fn counter(family: &mut MetricEncoder<'_>, labels: &[(&str, &str)], value: u64) -> fmt::Result {
    family.encode_family(&labels)?.encode_counter::<NoLabelSet, _, u64>(&value, None)
}

fn gauge(family: &mut MetricEncoder<'_>, labels: &[(&str, &str)], value: u64) -> fmt::Result {
    family.encode_family(&labels)?.encode_gauge(&value)
}
