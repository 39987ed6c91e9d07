//! The layers that the servers take in turn.

use std::cell::RefCell;
use std::convert::Infallible;
use std::hint::black_box;
use std::time::Duration;

use axum::body::Bytes;
use http::{HeaderValue, Request, Response};
use prometheus_client::encoding::prometheus_text;
use tower::layer::layer_fn;
use tower::layer::util::{Identity, Stack};
use tower::util::{BoxCloneSyncServiceLayer, MapRequestLayer};
use tower::{BoxError, Layer, Service, ServiceExt};
use tower_governor::key_extractor::{GlobalKeyExtractor, KeyExtractor};
use tower_governor::{GovernorError, GovernorLayer};
use tower_sliding_window::key::{self, ClientAddress, ProxyHeader};
use tower_sliding_window::{
    Metrics, QuotaHeaders, Registry, RulesLoader, SlidingWindowLayer, Stats,
};

use crate::limiters::{PLENTY, governor_quota, tower_governor_by};

/// The body of a stack's requests and responses.
pub trait StackBody: http_body::Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static {
    fn wrap(
        body: impl http_body::Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
    ) -> Self;
    fn peer() -> ClientAddress;
}

pub struct Setup<S, B> {
    pub name: &'static str,
    pub refuses: bool,
    pub layer: BoxCloneSyncServiceLayer<S, Request<B>, Response<B>, Infallible>,
}

fn setup<S, B: StackBody, L, Out>(name: &'static str, layer: L) -> Setup<S, B>
where
    L: Layer<S, Service: Clone + Send + Sync + 'static> + Send + Sync + 'static,
    L::Service: Service<Request<B>, Response = Response<Out>, Error = Infallible, Future: Send>,
    Out: http_body::Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
{
    let wrapped = move |inner| layer.layer(inner).map_response(|response| response.map(B::wrap));
    Setup { name, refuses: false, layer: BoxCloneSyncServiceLayer::new(layer_fn(wrapped)) }
}

fn api_key() -> key::Header {
    key::Header::new("x-api-key")
}

#[derive(Clone)]
struct ApiKey;

impl KeyExtractor for ApiKey {
    type Key = HeaderValue;

    fn extract<B>(&self, request: &Request<B>) -> Result<HeaderValue, GovernorError> {
        // A copy, since a clone would keep the connection's whole buffer.
        let key = request.headers().get("x-api-key").ok_or(GovernorError::UnableToExtractKey)?;
        Ok(HeaderValue::from_bytes(key.as_bytes()).unwrap())
    }
}

/// Keeps what the layers need running, and the statistics of each limiter that calls should reach.
pub struct Setups {
    reached: RefCell<Vec<Stats>>,
    #[cfg(feature = "redis")]
    redis: crate::redis_server::Server,
}

impl Setups {
    pub fn new() -> Self {
        Self {
            reached: RefCell::default(),
            #[cfg(feature = "redis")]
            redis: crate::redis_server::Server::start(),
        }
    }

    pub fn assert_all_were_used(&self) {
        for total in self.reached.borrow().iter().map(Stats::total) {
            assert!(total.pass > 0 && total.keyless == 0 && total.store_fault == 0, "{total}");
        }
    }

    /// `N` in the rule is out of reach.
    fn ours(&self, rule: &str) -> SlidingWindowLayer {
        let layer =
            SlidingWindowLayer::new(rule.replace('N', &PLENTY.to_string()).parse().unwrap());
        self.reached.borrow_mut().push(layer.stats());
        layer
    }

    /// So many rules for other routes, and then the given ones.
    fn rules_file(&self, others: usize, rules: &[&str]) -> Registry {
        let unreached = (0..others).map(|n| format!("route = '/api/r{n}/{{id}}'"));
        let rules = unreached.chain(rules.iter().map(|rule| rule.to_string())).enumerate();
        let table = |(n, rule)| format!("[[rule]]\nname = 'r{n}'\nlimit = '{PLENTY}/s'\n{rule}\n");
        let (text, registry) = (rules.map(table).collect::<String>(), Registry::new());
        RulesLoader::new(&registry).apply(&toml::from_str(&text).unwrap()).unwrap();
        let entries = registry.entries();
        self.reached
            .borrow_mut()
            .extend(entries[others..].iter().map(|entry| entry.limiter().stats()));
        registry
    }

    /// `route` is that of the calls, as in a rules file.
    pub fn all<S, B: StackBody>(&self, route: &str) -> Vec<Setup<S, B>>
    where
        S: Service<Request<B>, Response = Response<B>, Error = Infallible, Future: Send>,
        S: Clone + Send + Sync + 'static,
        Response<B>: From<GovernorError>,
    {
        let ours = |rule| self.ours(rule);
        let refusing = |setup| Setup { refuses: true, ..setup };
        let keyed = |rule| ours(rule).key_by::<Request<B>>(api_key());
        let hourly = governor::Quota::per_hour(1.try_into().unwrap());
        let governor =
            |quota| -> GovernorLayer<_, _, B> { tower_governor_by(GlobalKeyExtractor, quota) };
        let proxied = B::peer().behind("127.0.0.1".parse().unwrap(), ProxyHeader::XForwardedFor);
        let wait = Duration::from_secs(5);
        let route = format!("route = '{route}'");
        let keyed_route = format!("{route}\nkey = 'header:x-api-key'");
        let file = |others, rules| SlidingWindowLayer::from(self.rules_file(others, rules));

        let read = ours("N/s");
        let stats = read.stats();
        let reading =
            MapRequestLayer::new(move |request| (black_box(stats.last_minute()), request).1);
        let scraped = self.rules_file(9, &[&route]);
        let mut prometheus = prometheus_client::registry::Registry::default();
        prometheus.register_collector(Box::new(Metrics::new(&scraped)));
        let prometheus = std::sync::Arc::new(prometheus);
        let scraping = MapRequestLayer::new(move |request| {
            prometheus_text::encode(&mut String::new(), &prometheus).unwrap();
            request
        });

        vec![
            setup("a layer that does nothing", Identity::new()),
            setup("the same again, which shows the noise", Identity::new()),
            setup("one limit", ours("N/s")),
            setup("the same in tower_governor", governor(governor_quota(PLENTY))),
            setup("per key", keyed("N/min per key")),
            setup(
                "the same in tower_governor",
                tower_governor_by::<_, B>(ApiKey, governor_quota(PLENTY)),
            ),
            refusing(setup("refusing", ours("1/h"))),
            refusing(setup("the same in tower_governor", governor(hourly))),
            setup(
                "per address behind a proxy",
                ours("N/min per key").key_by::<Request<B>>(proxied),
            ),
            setup(
                "overall and per key, with tiers and a cost",
                keyed("N/s and 1/min per key; pro: N/h")
                    .tier_by(|_: &Request<B>| Some("pro"))
                    .cost_by(|request: &Request<B>| request.headers().len() as u64),
            ),
            setup("quota headers", keyed("N/min per key").quota_headers(QuotaHeaders::IetfDraft10)),
            setup("dry run, over the limit", ours("1/h (dry run)")),
            setup("refund", keyed("N/min per key (refund on success)")),
            setup("in-flight cap", ours("N in flight")),
            setup("warm-up", ours("N/s (warm up 10s)")),
            setup("breaker", ours("break at 50% errors")),
            setup("`wait_up_to`, with room", ours("N/s").wait_up_to(wait)),
            setup("`backpressure`, with room", ours("N/s").backpressure()),
            setup(
                "paced at 10,000/s, so every call waits",
                ours("10000/s (paced)").wait_up_to(wait),
            ),
            setup("rules file, one of 10 matches", file(9, &[&route])),
            setup("rules file, two of 1,000 match, one per key", file(998, &[&keyed_route, ""])),
            #[cfg(feature = "redis")]
            setup("per key in Redis", self.shared().key_by::<Request<B>>(api_key())),
            setup("each call reads `last_minute`", Stack::new(read, reading)),
            setup(
                "each call scrapes 10 rules",
                Stack::new(SlidingWindowLayer::from(scraped), scraping),
            ),
        ]
    }

    #[cfg(feature = "redis")]
    fn shared(&self) -> tower_sliding_window::SharedLayer {
        let rule = tower_sliding_window::Rule::per_minute(PLENTY.into()).per_key();
        let limiter =
            tower_sliding_window::SharedLimiter::new(&self.redis.store(), "api", rule).unwrap();
        self.reached.borrow_mut().push(limiter.stats());
        limiter.into()
    }
}
