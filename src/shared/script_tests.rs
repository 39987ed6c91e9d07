//! The script against the Rust window, on a real server with a stepped clock.

#[allow(dead_code, reason = "written for another test binary")]
#[path = "../../tests/redis/support/server.rs"]
mod server;

use std::time::Duration;

use proptest::prelude::RngExt;
use proptest::test_runner::{RngAlgorithm, TestRng};
use server::Server;

use super::codec::{
    ClassMask, LimitState, Opcode, ReplyDecoder, SCRIPT_TEXT, ScriptResult, WireRequest,
    encode_limits, encode_requests, to_class_mask,
};
use crate::{Call, Limit, Limiter, ManualClock, Outcome, Permit, Rule};

/// The script of version 0.1.0, with which this one shares stored values during a rolling deploy.
const RELEASED_SCRIPT_TEXT: &str = include_str!("../../tests/redis/fixtures/window-0.1.0.lua");

const SECOND: u64 = 1_000_000;
/// As large as a real time, and on a bucket's edge in each window here.
const START: u64 = 1_800_000_000 * SECOND;

/// Its keys expire by the real clock, so the windows here are far longer than a test.
struct Script<'a> {
    server: &'a Server,
    hash: String,
    released_hash: String,
    limits: Vec<Limit>,
    /// What each ask wants in advance.
    to_lease: u64,
    /// Without it, a rule with one limit can take the script's fast path.
    needs_states: bool,
}

/// Returns the hash of a script that reads its time from two keys.
fn load_script(server: &Server, text: &str) -> String {
    assert_eq!(text.matches("call('TIME')").count(), 1);
    let text = text.replace("call('TIME')", "call('MGET', 'seconds', 'micros')");
    server.send(redis::cmd("SCRIPT").arg("LOAD").arg(text)).unwrap()
}

impl<'a> Script<'a> {
    fn new(server: &'a Server, rule: &Rule) -> Self {
        let [hash, released_hash] =
            [SCRIPT_TEXT, RELEASED_SCRIPT_TEXT].map(|text| load_script(server, text));
        server.order("FLUSHALL");
        let limits = [&rule.overall.limits[..], &rule.per_key.limits].concat();
        let script = Self { server, hash, released_hash, limits, to_lease: 0, needs_states: true };
        script.set_time(START);
        script
    }

    fn set_time(&self, now: u64) {
        self.server.order(&format!("MSET seconds {} micros {}", now / SECOND, now % SECOND));
    }

    fn evaluate(&self, hash: &str, asks: &[Ask], encoded_requests: &[u8]) -> Vec<u8> {
        let has = |per_key| self.limits.iter().any(|limit| limit.per_key == per_key);
        let mut keys = Vec::from_iter(has(false).then(|| "all".to_owned()));
        keys.extend(asks.iter().filter(|_| has(true)).map(|ask| ask.key.to_string()));
        let mut command = redis::cmd("EVALSHA");
        command.arg(hash).arg(keys.len()).arg(keys).arg(encode_limits(&self.limits));
        self.server.send(command.arg(encoded_requests)).unwrap()
    }

    /// Makes one script call, and passes each request's result to `check`.
    fn run(&self, asks: &[Ask], mut check: impl FnMut(&Ask, &ScriptResult)) {
        let encode = |ask: &Ask| {
            let (opcode, argument, classes) =
                ask.update.unwrap_or((Opcode::Acquire, self.to_lease, ClassMask::MAX));
            let (cost, call_count) = (ask.cost, ask.calls as u64);
            WireRequest {
                opcode,
                needs_states: self.needs_states,
                classes,
                cost,
                call_count,
                argument,
            }
        };
        let requests = encode_requests(&Vec::from_iter(asks.iter().map(encode)));
        let reply = self.evaluate(&self.hash, asks, &requests);
        let mut decoder = ReplyDecoder::new(&reply, self.limits.len()).unwrap();
        asks.iter().for_each(|ask| check(ask, decoder.decode_next(ask.calls as u64).unwrap()));
    }

    /// The same with the released script, whose requests and replies are plain lists of doubles.
    fn run_released(&self, asks: &[Ask], mut check: impl FnMut(&Ask, &ScriptResult)) {
        let requests = asks.iter().flat_map(|ask| {
            let (_, charged_at, classes) = ask.update.unwrap_or((Opcode::Acquire, 0, 0));
            [ask.cost, ask.calls as u64, 0, charged_at, classes.into()]
        });
        let requests = Vec::from_iter(requests.flat_map(|number| (number as f64).to_le_bytes()));
        let reply = self.evaluate(&self.released_hash, asks, &requests);
        let mut numbers = reply.as_chunks().0.iter().map(|bytes| f64::from_le_bytes(*bytes) as u64);
        let mut read = || numbers.next().unwrap();
        let time = read();
        for ask in asks {
            let [admitted, allowed, leased, lease_duration] = [(); 4].map(|()| read());
            let read_state =
                |_| LimitState { used: read(), more_in: read() * 1_000, wait: read() * 1_000 };
            let states = self.limits.iter().map(read_state).collect();
            check(ask, &ScriptResult { time, admitted, allowed, leased, lease_duration, states });
        }
    }

    /// Charges or refunds `calls` that are `age` old, and returns the usage of each limit.
    fn update_by_age(&self, opcode: Opcode, calls: usize, age: u64) -> Vec<u64> {
        let (mut used, update) = (Vec::new(), Some((opcode, age, ClassMask::MAX)));
        self.run(&[Ask { key: 0, cost: 1, calls, update }], |_, result| {
            used.extend(result.states.iter().map(|state| state.used));
        });
        used
    }

    /// How many of `calls` pass at `now`, and the wait in microseconds for one more.
    fn at(&self, now: u64, calls: usize) -> (u64, u64) {
        let mut result = (0, 0);
        self.set_time(now);
        self.run(&[Ask { key: 0, cost: 1, calls, update: None }], |_, answer| {
            result = (answer.admitted, answer.states.first().map_or(0, |state| state.wait / 1_000));
        });
        result
    }
}

struct Ask {
    key: u8,
    cost: u64,
    calls: usize,
    /// The opcode, argument and class mask of any request but an `Acquire`.
    update: Option<(Opcode, u64, ClassMask)>,
}

/// Gives the same calls to the Rust window, and returns each permit with the refund of its success.
fn compare(
    limiter: &Limiter,
    limits: &[Limit],
    ask: &Ask,
    answer: &ScriptResult,
) -> Vec<(Permit, Ask)> {
    let call = Call::new().key(ask.key).cost(ask.cost);
    let would_block = || limiter.stats().total().would_block;
    let (before, mut permits) = (would_block(), Vec::new());
    let states = || limits.iter().zip(&answer.states);
    let wait = states().filter(|(limit, _)| !limit.dry_run).map(|(_, state)| state.wait).max();
    for index in 0..ask.calls as u64 {
        let verdict = limiter.try_acquire_with(call);
        let expected = wait.filter(|_| index >= answer.admitted);
        assert_eq!(verdict.as_ref().err().map(|rejected| rejected.wait()), expected, "the wait");
        let is_refunded = |limit: &&Limit| {
            limit.refund_on.contains(Outcome::Success)
                && !(limit.dry_run && index >= answer.allowed)
        };
        let classes = to_class_mask(limits.iter().filter(is_refunded));
        let update = Some((Opcode::Refund, answer.time, classes));
        permits.extend(verdict.map(|permit| (permit, Ask { calls: 1, update, ..*ask })));
    }
    assert_eq!(permits.len() as u64, answer.admitted, "passes");
    assert_eq!(would_block() - before, answer.admitted - answer.allowed, "would-be blocks");
    for (quota, state) in limiter.quotas(call).iter().zip(&answer.states) {
        let more_in = quota.more_in.map_or(0, crate::time::nanos);
        assert_eq!((quota.used, more_in), (state.used, state.more_in), "{}", quota.limit);
    }
    permits
}

/// Half of its steps land on, or a microsecond beside, a time at which quota comes back.
fn replay(server: &Server, rule: &str, seed: u8, released_share: f64) {
    println!("{rule}, seed {seed}");
    let (rule, clock) = (rule.parse::<Rule>().unwrap(), ManualClock::new());
    let (script, limiter) = (Script::new(server, &rule), Limiter::with_clock(rule, clock.clone()));
    let mut random = TestRng::from_seed(RngAlgorithm::ChaCha, &[seed; 32]);
    let (mut now, mut edge, mut in_flight) = (START, 0, Vec::<(Permit, Ask)>::new());
    for _ in 0..400 {
        let step = match random.random_range(0..40) {
            0 => 4_000 * SECOND,
            1..20 if edge > 0 => edge + random.random_range(0..3) - 1,
            1..30 => random.random_range(0..2 * SECOND),
            _ => random.random_range(0..40 * SECOND),
        };
        now += step;
        script.set_time(now);
        clock.advance(Duration::from_micros(step));

        let mut asks = Vec::new();
        for (permit, refund) in
            in_flight.extract_if(.., |_| random.random_bool(0.25)).collect::<Vec<_>>()
        {
            let is_success = random.random_bool(0.5);
            permit.finish(if is_success { Outcome::Success } else { Outcome::Exception });
            asks.extend(is_success.then_some(refund));
        }
        asks.extend((0..random.random_range(1..4)).map(|_| Ask {
            key: random.random_range(0..3),
            cost: [0, 1, 1, 1, 2, 5][random.random_range(0..6)],
            calls: random.random_range(1..4),
            update: None,
        }));
        let check = |ask: &Ask, answer: &ScriptResult| {
            if ask.update.is_none() {
                in_flight.extend(compare(&limiter, &script.limits, ask, answer));
                edge = answer.states[0].more_in / 1_000;
            }
        };
        match released_share > 0.0 && random.random_bool(released_share) {
            true => script.run_released(&asks, check),
            false => script.run(&asks, check),
        }
    }
    let total = limiter.stats().total();
    assert!(total.pass > 100 && total.block + total.would_block > 100, "{total}");
}

#[test]
fn the_script_and_the_rust_window_agree_on_seeded_traffic() {
    replay_all_rules(0.0);
}

#[test]
fn the_script_and_the_released_script_share_one_count() {
    replay_all_rules(0.5);
}

fn replay_all_rules(released_share: f64) {
    let server = Server::start();
    let rules = [
        "20/2min",
        "50/30min",
        "7/2min per key",
        "20/2min (1 bucket)",
        "20/2min (3 buckets) and 90/h",
        // With more than 8 live buckets, a local key expires them at their ends.
        "25/2min and 10/2min per key (6 buckets) and 40/h per key (6 buckets)",
        "20/2min and 12/2min",
        "20/2min (dry run)",
        "30/2min and 20/5min (dry run) and 6/2min per key (dry run)",
        "12/2min (refund on success)",
        "30/2min and 6/5min per key (refund on success)",
        "25/2min (refund on success) and 6/5min per key (dry run, refund on success)",
    ];
    (0..).zip(rules).for_each(|(seed, rule)| replay(&server, rule, seed, released_share));
}

#[test]
fn a_call_stops_counting_exactly_one_window_later() {
    let server = Server::start();
    let (script, first) = (Script::new(&server, &Rule::per_hour(5)), START + 123_457);
    assert_eq!(script.at(first, 9), (5, 3_600 * SECOND));
    assert_eq!(script.at(first + 3_600 * SECOND - 1, 9), (0, 1));
    assert_eq!(script.at(first + 3_600 * SECOND, 9), (5, 3_600 * SECOND));
}

#[test]
fn after_the_clock_steps_back_use_stays_counted_for_one_window_at_most() {
    let server = Server::start();
    let script = Script::new(&server, &Rule::per_hour(5));
    assert_eq!((script.at(START, 2).0, script.at(START + 600 * SECOND, 2).0), (2, 2));

    let earlier = START - 86_400 * SECOND;
    assert_eq!(script.at(earlier, 9), (1, 3_000 * SECOND));
    assert_eq!(script.at(earlier + 3_000 * SECOND, 9).0, 2);
    assert_eq!(script.at(earlier + 3_600 * SECOND, 9).0, 3);
}

// governor#299
#[test]
fn a_clock_that_swings_admits_exactly_the_limit() {
    let server = Server::start();
    let script = Script::new(&server, &Rule::per_minute(10));
    let passes = (0..100).map(|turn| script.at(START - turn % 2 * 1_600_000, 1).0);
    assert_eq!(passes.sum::<u64>(), 10);
}

#[test]
fn a_lease_counts_for_a_window_from_its_end_and_leaves_half_the_limit_alone() {
    let (server, hour) = (Server::start(), 3_600 * SECOND);
    let mut script = Script::new(&server, &Rule::per_hour(10_000));
    script.to_lease = 1_000;
    let lease_at = |now, calls| {
        let mut lease = (0, 0);
        script.set_time(now);
        script.run(&[Ask { key: 0, cost: 1, calls, update: None }], |_, answer| {
            lease = (answer.leased, answer.lease_duration / 1_000);
        });
        lease
    };
    assert_eq!(lease_at(START, 1_000), (40, 10_000), "a hundredth of the 4,000 left of half");
    assert_eq!(lease_at(START + 1, 4_000), (0, 0));
    assert_eq!(script.at(START + 2, 10_000), (4_960, hour + 9_998), "the stamp stays ahead");
    assert_eq!(script.at(START + hour + 9_999, 1), (0, 1));

    let bucket_ends = START + 2 * hour + hour / 100;
    assert_eq!(lease_at(bucket_ends - 500, 1), (49, 499));
}

#[test]
fn a_refund_frees_nothing_in_a_limit_that_never_had_the_charge() {
    let server = Server::start();
    for (old, new, is_key_gone) in [
        ("9/h", "9/h and 5/2h", false),
        ("9/min (refund on success)", "5/24h (refund on success)", false),
        ("9/min (refund on success)", "5/24h (refund on success)", true),
    ] {
        let [old, new] = [old, new].map(|rule| Script::new(&server, &rule.parse().unwrap()));
        assert_eq!(old.at(START, 2).0, 2);
        if is_key_gone {
            server.order("DEL all");
        }
        assert_eq!(new.at(START + 61 * SECOND, 9).0, 5);
        let give_back = |script: &Script, charged_at| {
            let update = Some((Opcode::Refund, charged_at, to_class_mask(&script.limits[..1])));
            script.run(&[Ask { key: 0, cost: 1, calls: 2, update }], |_, _| {});
        };
        give_back(&old, START);
        assert_eq!(new.at(START + 62 * SECOND, 9).0, 0, "{}", new.limits[0]);
        give_back(&new, START + 61 * SECOND);
        assert_eq!(new.at(START + 63 * SECOND, 9).0, 2, "its own charges come back");
    }
}

#[test]
fn another_rule_does_not_drop_a_ledger_whose_lease_still_counts() {
    let (server, hour) = (Server::start(), 3_600 * SECOND);
    let [mut old, new] =
        [Rule::per_hour(10_000), Rule::per_minute(5)].map(|rule| Script::new(&server, &rule));
    old.to_lease = 40;
    assert_eq!(old.at(START, 10).0, 10);
    assert_eq!(new.at(START + hour, 1).0, 1);
    assert_eq!(old.at(START + hour + 1, 10_000).0, 10_000 - 51);
}

/// Gives the same requests to each script, in a database of its own.
fn compare_stored_values(server: &Server, rules: &[&str], seed: u8) {
    let mut random = TestRng::from_seed(RngAlgorithm::ChaCha, &[seed; 32]);
    // The one intended difference: which of several foreign ledgers a new limit inherits from.
    let released_text = RELEASED_SCRIPT_TEXT.replace(
        "local is_better = not partner or other.window == limit.window",
        "local function get_distance(ledger)
           return #ledger.log > 0 and math.abs(math.log(ledger.window / limit.window)) or math.huge
         end
         local is_better = not partner or get_distance(other) <= get_distance(partner)",
    );
    let create_script = |rule: &&str| Script {
        needs_states: false,
        released_hash: load_script(server, &released_text),
        ..Script::new(server, &rule.parse().unwrap())
    };
    let (scripts, mut now) = (Vec::from_iter(rules.iter().map(create_script)), START);
    for _ in 0..300 {
        let previous = now;
        let max_step = [1, 1, 10, 40, 40, 400][random.random_range(0..6)] * SECOND;
        now += random.random_range(0..max_step);
        let script = &scripts[random.random_range(0..scripts.len())];
        let create_ask = |_| {
            let update =
                random.random_bool(0.1).then_some((Opcode::Refund, previous, ClassMask::MAX));
            let (key, cost) =
                (random.random_range(0..3), [0, 1, 1, 1, 2][random.random_range(0..5)]);
            Ask { key, cost, calls: 2, update }
        };
        let mut asks = Vec::from_iter((0..1 + now % 4).map(create_ask));
        // A run of equal requests has each key once.
        asks.sort_by_key(|ask| (ask.update.is_none(), ask.cost, ask.key));
        asks.dedup_by_key(|ask| {
            (ask.update.is_none(), ask.cost, ask.key * u8::from(script.limits[0].per_key))
        });
        let [current, released] = [0, 1].map(|database| {
            server.order(&format!("SELECT {database}"));
            script.set_time(now);
            let mut admitted = Vec::new();
            let record =
                |_: &Ask, result: &ScriptResult| admitted.push((result.admitted, result.allowed));
            match database {
                0 => script.run(&asks, record),
                _ => script.run_released(&asks, record),
            }
            (admitted, server.query::<Vec<Option<Vec<u8>>>>("MGET all 0 1 2"))
        });
        assert_eq!(current, released, "{rules:?}");
    }
}

#[test]
fn both_scripts_admit_the_same_calls_and_store_the_same_bytes() {
    let server = Server::start();
    let rules = [
        "9/2min per key",
        "60/h per key",
        "9/2min per key (refund on success)",
        "20/2min (3 buckets)",
        "9/3min per key (dry run)",
        "6/2min per key (refund on success) and 30/h per key",
        "40/5min and 5/10min per key (dry run)",
    ];
    (0..).zip(rules).for_each(|(seed, rule)| compare_stored_values(&server, &[rule], seed));
    // Keys move between these, as between tiers.
    compare_stored_values(&server, &rules, 99);
}

#[test]
fn a_charge_counts_past_the_limit_and_expires_by_its_age_in_each_window() {
    let server = Server::start();
    let script = Script::new(&server, &"5/h and 9/2min".parse().unwrap());
    assert_eq!(script.at(START, 2).0, 2);
    script.set_time(START + 600 * SECOND);
    assert_eq!(script.update_by_age(Opcode::Charge, 1, 30 * SECOND), [3, 1]);
    assert_eq!(script.update_by_age(Opcode::Charge, 3, 900 * SECOND), [6, 1], "the oldest bucket");
    assert_eq!(script.update_by_age(Opcode::Charge, 4, 300 * SECOND), [10, 1], "a middle bucket");
    assert_eq!(
        script.update_by_age(Opcode::Charge, 1, 599 * SECOND),
        [11, 1],
        "an existing bucket"
    );
    assert_eq!(script.update_by_age(Opcode::Charge, 9, 3_600 * SECOND), [11, 1], "too old");
    assert_eq!(script.update_by_age(Opcode::RefundCharge, 1, 300 * SECOND + 999), [10, 1]);
    assert_eq!(script.update_by_age(Opcode::RefundCharge, 1, 450 * SECOND), [10, 1], "no bucket");
    for (seconds, expected) in [(3_299, 10), (3_300, 7), (3_601, 4), (3_900, 1), (4_170, 0)] {
        script.set_time(START + seconds * SECOND);
        assert_eq!(script.update_by_age(Opcode::Charge, 0, 0)[0], expected, "at {seconds} s");
    }
}

#[test]
fn a_charge_does_not_move_the_sentinel_past_earlier_calls() {
    let server = Server::start();
    let script = Script::new(&server, &"9/h (refund on success)".parse().unwrap());
    assert_eq!((script.at(START + SECOND, 3).0, script.at(START + 3 * SECOND, 1).0), (3, 1));
    assert_eq!(script.update_by_age(Opcode::Charge, 1, SECOND), [5]);
    let update = Some((Opcode::Refund, START + SECOND, ClassMask::MAX));
    script.run(&[Ask { key: 0, cost: 1, calls: 3, update }], |_, result| {
        assert_eq!(result.states[0].used, 2);
    });
}

#[test]
fn the_refund_of_a_charge_is_whole_when_the_previous_bucket_holds_less() {
    let server = Server::start();
    let script = Script::new(&server, &"9/h (refund on success)".parse().unwrap());
    assert_eq!(script.at(START - 1_000, 1).0, 1);
    script.set_time(START + 100 * SECOND);
    assert_eq!(script.update_by_age(Opcode::Charge, 5, 100 * SECOND), [6]);
    assert_eq!(script.update_by_age(Opcode::Charge, 2, 0), [8]);
    assert_eq!(script.update_by_age(Opcode::RefundCharge, 5, 100 * SECOND), [3]);
    let used = script.update_by_age(Opcode::RefundCharge, 5, 100 * SECOND);
    assert_eq!(used, [2], "a bucket beyond the tolerance is unchanged");
}

#[test]
fn a_damaged_value_causes_no_error_and_is_usable_two_windows_later() {
    let (server, mut random) =
        (Server::start(), TestRng::from_seed(RngAlgorithm::ChaCha, &[9; 32]));
    let scripts =
        ["5/h and 9/2min", "5/h"].map(|rule| Script::new(&server, &rule.parse().unwrap()));
    for (index, script) in scripts
        .map(|script| Script { needs_states: false, ..script })
        .iter()
        .cycle()
        .take(600)
        .enumerate()
    {
        server.order("DEL all");
        (0..=index as u64 % 3)
            .for_each(|step| assert_eq!(script.at(START + step * 40 * SECOND, 1).0, 1));
        let intact: Vec<u8> = server.query("GET all");
        let (mut value, offset) = (intact.clone(), random.random_range(0..intact.len() - 8));
        match random.random_range(0..3) {
            0 => value.truncate(offset),
            1 => value[offset] = random.random(),
            _ => {
                let number =
                    [f64::NAN, f64::INFINITY, -1e300, 1e300, 0.0][random.random_range(0..5)];
                value[offset & !3..][..8].copy_from_slice(&number.to_le_bytes());
            }
        }
        server.send::<()>(redis::cmd("SET").arg("all").arg(&value)).unwrap();
        script.at(START + 100 * SECOND, 1);
        script.at(START + 3_650 * SECOND, 1);
        assert_eq!(script.at(START + 7_300 * SECOND, 9).0, 5, "{value:?}");
    }
}
