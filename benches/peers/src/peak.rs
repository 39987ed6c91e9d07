//! The most that each limiter lets through in any one second, in real time, when set to 100/s.

use std::thread::sleep;
use std::time::{Duration, Instant, SystemTime};

use http::Request;

use crate::limiters;
use crate::overall::{EMPTY, GOVERNOR, RATE_NET, SENTINEL, TOWER, TOWER_GOVERNOR};
use crate::service::{HttpService, serve};
use crate::table::US;

pub const LIMIT: u32 = 100;
pub const SECOND: Duration = Duration::from_secs(1);

type Call = Box<dyn FnMut() -> bool>;

fn through(mut service: impl HttpService) -> Call {
    Box::new(move || serve(&mut service, Request::new(())))
}

/// All get the same traffic: one call, then a flood that starts just before a window's edge,
/// whether that window opened with the first call or is aligned to the wall clock.
pub fn of_each() -> Vec<Trace> {
    let phase = SystemTime::UNIX_EPOCH.elapsed().unwrap().subsec_millis();
    sleep(Duration::from_millis(((1_550 - phase) % 1_000).into()));

    let governor = governor::RateLimiter::direct(limiters::governor_quota(LIMIT));
    let mut limiters: [(_, Call); 6] = [
        (US, through(limiters::ours(LIMIT, EMPTY))),
        (GOVERNOR, Box::new(move || governor.check().is_ok())),
        (TOWER_GOVERNOR, through(limiters::tower_governor(LIMIT, EMPTY))),
        (RATE_NET, through(limiters::rate_net(LIMIT, EMPTY))),
        (TOWER, through(limiters::tower(LIMIT, EMPTY))),
        (SENTINEL, Box::new(limiters::sentinel(LIMIT))),
    ];
    let mut passes = limiters.each_ref().map(|_| Vec::new());
    let mut call_each = || {
        for ((_, call), passes) in limiters.iter_mut().zip(&mut passes) {
            let before = Instant::now();
            if call() {
                passes.push((before, Instant::now()));
            }
        }
    };

    call_each();
    sleep(Duration::from_millis(900));
    let flood = Instant::now();
    while flood.elapsed() < 3 * SECOND {
        call_each();
    }
    limiters.iter().zip(passes).map(|((name, _), passes)| Trace { name, passes }).collect()
}

pub struct Trace {
    pub name: &'static str,
    /// The clock before and after each admitted call.
    pub passes: Vec<(Instant, Instant)>,
}

impl Trace {
    /// Counts only calls that lie wholly inside the second.
    pub fn peak(&self) -> usize {
        let from = |first: usize| {
            let end = self.passes[first].0 + SECOND;
            self.passes[first..].iter().take_while(|(_, after)| *after < end).count()
        };
        (0..self.passes.len()).map(from).max().unwrap_or(0)
    }
}
