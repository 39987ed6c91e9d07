//! A limit for each key.

use std::hash::Hash;
use std::hint::black_box;
use std::net::{IpAddr, Ipv4Addr};
use std::sync::Arc;
use std::time::Duration;

use http::Request;
use rate_net::tower::{RateLimitLayer, RequestInfo};
use rate_net::{CoarseClock, RateLimiter};
use tower::Layer;
use tower_governor::GovernorError;
use tower_governor::key_extractor::KeyExtractor;
use tower_sliding_window::{Call, Limiter, Outcome, Rule, SlidingWindowLayer};

use crate::limiters::{self, PLENTY};
use crate::measure::Contender;
use crate::overall::{EMPTY, GOVERNOR, RATE_NET};
use crate::service::{HttpService, serve_on_clone};
use crate::table::{BARE, Table, US};

const COARSE: &str = "rate-net, coarse clock";

/// A kind of key, as a caller or a request's extension holds it.
trait Key: Clone + Hash + Eq + std::fmt::Debug + Send + Sync + 'static {
    const NAME: &str;
    fn numbered(number: u32) -> Self;
    fn for_rate_net(&self) -> rate_net::Key;
}

impl Key for IpAddr {
    const NAME: &str = "address";

    fn numbered(number: u32) -> Self {
        Ipv4Addr::from_bits(number).into()
    }

    fn for_rate_net(&self) -> rate_net::Key {
        (*self).into()
    }
}

/// Twenty bytes, inline, so that making one costs no contender an allocation.
#[derive(Clone, Debug, PartialEq, Eq)]
struct ApiKey([u8; 20]);

impl Hash for ApiKey {
    fn hash<H: std::hash::Hasher>(&self, state: &mut H) {
        // As `str` does.
        state.write(&self.0);
        state.write_u8(0xff);
    }
}

impl Key for ApiKey {
    const NAME: &str = "string";

    fn numbered(number: u32) -> Self {
        let mut text = *b"customer_key________";
        let digits = (0..8).map(|i| u64::from(b'a' + (number >> (4 * i) & 15) as u8) << (8 * i));
        text[12..].copy_from_slice(&digits.sum::<u64>().to_le_bytes());
        Self(text)
    }

    fn for_rate_net(&self) -> rate_net::Key {
        self.0.as_slice().into()
    }
}

/// Keys at random.
fn numbers(keys: u32, thread: usize) -> impl FnMut() -> u32 + Send {
    let mut state = 0x9e37_79b9_7f4a_7c15_u64.wrapping_mul(thread as u64 + 1);
    move || {
        state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
        (((state >> 32) * u64::from(keys)) >> 32) as u32
    }
}

/// `call` is handed a key's number. Every key has called before the timing starts.
fn contender<C>(name: &'static str, keys: u32, admits: bool, call: C) -> Contender
where
    C: Fn(u32) -> bool + Clone + Send + 'static,
{
    (0..keys).for_each(|number| _ = call(number));
    Contender::new(name, admits, |thread| {
        let (call, mut next) = (call.clone(), numbers(keys, thread));
        move || call(next())
    })
}

pub fn run(filter: &str) {
    let table = Table::new(filter, &[US, GOVERNOR, RATE_NET, COARSE], &[COARSE]);
    for label in ["1", "1,000", "3,000", "10,000", "30,000", "100,000", "300,000", "1,000,000"] {
        let keys = label.replace(',', "").parse().unwrap();
        rows::<IpAddr>(&table, keys, label, PLENTY);
        rows::<ApiKey>(&table, keys, label, PLENTY);
    }
    // In a short window nearly every call opens a bucket, as at the limits that people set.
    for (keys, label) in [(10_000, "10,000"), (100_000, "100,000")] {
        let row = format!("keyed, no layer, 1 s window, {label} x address");
        table.time(&row, || direct::<IpAddr>(keys, PLENTY, Rule::per_second));
    }
    rows::<IpAddr>(&table, 1, "refused, 1", 1);
}

fn rows<K: Key>(table: &Table, keys: u32, label: &str, limit: u32) {
    table.time(&format!("keyed, no layer, {label} x {}", K::NAME), || {
        direct::<K>(keys, limit, Rule::per_minute)
    });
    table.time(&format!("keyed, layer, {label} x {}", K::NAME), || layers::<K>(keys, limit));
}

fn governor_quota(limit: u32) -> governor::Quota {
    governor::Quota::per_minute(limit.try_into().unwrap())
}

fn coarse(limit: u32) -> RateLimiter<CoarseClock> {
    RateLimiter::per_minute(limit).with_clock(CoarseClock::spawn(Duration::from_millis(1)).unwrap())
}

fn direct<K: Key>(keys: u32, limit: u32, make_rule: fn(u64) -> Rule) -> Vec<Contender> {
    let admits = limit == PLENTY;
    let key = |number| black_box(K::numbered(number));
    let ours = Limiter::new(make_rule(limit.into()).per_key());
    let governor = Arc::new(governor::RateLimiter::keyed(governor_quota(limit)));
    let (exact, coarse) = (Arc::new(RateLimiter::per_minute(limit)), Arc::new(coarse(limit)));
    vec![
        contender(BARE, keys, true, move |n| (key(n), true).1),
        contender(US, keys, admits, move |n| {
            let permit = ours.try_acquire_with(Call::new().key(key(n)));
            permit.map(|permit| permit.finish(Outcome::Success)).is_ok()
        }),
        contender(GOVERNOR, keys, admits, move |n| governor.check_key(&key(n)).is_ok()),
        contender(RATE_NET, keys, admits, move |n| exact.check(key(n).for_rate_net()).is_allow()),
        contender(COARSE, keys, admits, move |n| coarse.check(key(n).for_rate_net()).is_allow()),
    ]
}

/// The key's number goes beside the request, since a header or an extension would bury every
/// contender's cost under the same allocations.
fn request(number: u32) -> Request<()> {
    CURRENT.set(number);
    Request::new(())
}

thread_local! {
    static CURRENT: std::cell::Cell<u32> = const { std::cell::Cell::new(0) };
}

fn current_key<K: Key>() -> K {
    black_box(K::numbered(CURRENT.get()))
}

#[derive(Clone)]
struct Extractor<K>(std::marker::PhantomData<fn() -> K>);

impl<K: Key> KeyExtractor for Extractor<K> {
    type Key = K;

    fn extract<B>(&self, _: &Request<B>) -> Result<K, GovernorError> {
        Ok(current_key())
    }
}

fn layers<K: Key>(keys: u32, limit: u32) -> Vec<Contender> {
    fn layer(
        name: &'static str,
        keys: u32,
        admits: bool,
        service: impl HttpService + Clone,
    ) -> Contender {
        contender(name, keys, admits, move |number| serve_on_clone(&service, request(number)))
    }
    let admits = limit == PLENTY;
    let ours = SlidingWindowLayer::new(Rule::per_minute(limit.into()).per_key())
        .key_by(|_: &Request<()>| Some(current_key::<K>()));
    let governor =
        limiters::tower_governor_by(Extractor::<K>(<_>::default()), governor_quota(limit));
    let key = |_: &RequestInfo<'_>| Some(current_key::<K>().for_rate_net());
    let exact = RateLimitLayer::new(RateLimiter::per_minute(limit), key);
    let coarse = RateLimitLayer::shared(Arc::new(coarse(limit)), key);
    vec![
        contender(BARE, keys, true, |number| {
            let request = request(number);
            current_key::<K>();
            serve_on_clone(&EMPTY, request)
        }),
        layer(US, keys, admits, ours.layer(EMPTY)),
        layer(GOVERNOR, keys, admits, governor.layer(EMPTY)),
        layer(RATE_NET, keys, admits, exact.layer(EMPTY)),
        layer(COARSE, keys, admits, coarse.layer(EMPTY)),
    ]
}
