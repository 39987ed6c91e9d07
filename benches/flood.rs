//! Memory and the slowest call while new keys arrive, and the memory of a million busy keys.

use std::net::{IpAddr, Ipv4Addr};
use std::time::{Duration, Instant};

use tower_sliding_window::{Call, Limiter, ManualClock, Outcome, Rule};

const MILLION: u32 = 1_000_000;
const PASSES: usize = 3;

fn main() {
    println!("| flood of keys, 30/h each | served | keys held | MiB | slowest call, µs |");
    println!("|---|--:|--:|--:|--:|");
    // The machine stalls calls too, so the slowest call is that of the quietest pass.
    let passes: Vec<_> = (0..PASSES).map(|_| flood()).collect();
    for (stage, first) in passes[0].iter().enumerate() {
        let slowest = passes.iter().map(|pass| pass[stage].slowest).min().unwrap().as_micros();
        let Stage { name, served, held, bytes, .. } = first;
        println!("| {name} | {served} | {held} | {:.1} | {slowest} |", *bytes as f64 / 1_048_576.0);
    }
    println!();
    println!("| a million steady clients for 90 minutes | calls | rejected | bytes a client |");
    println!("|---|--:|--:|--:|");
    run_steady_clients("100/h per key", 1, Duration::from_secs(40));
    run_steady_clients("100,000/h per key", 1_000, Duration::from_secs(40));
    run_steady_clients("100/h per key and 5,000/day per key", 1, Duration::from_secs(40));
}

struct Stage {
    name: &'static str,
    served: usize,
    held: u64,
    bytes: i64,
    slowest: Duration,
}

fn flood() -> Vec<Stage> {
    let clock = ManualClock::new();
    let limiter = Limiter::with_clock(Rule::per_hour(30).per_key(), clock.clone());
    let mut bytes = 0;
    let mut stage = |name, numbers: std::ops::Range<u32>| {
        let (mut served, mut slowest) = (0, Duration::ZERO);
        let heap = allocation_counter::measure(|| {
            for address in numbers.map(|number| IpAddr::from(Ipv4Addr::from_bits(number))) {
                let began = Instant::now();
                let permit = limiter.try_acquire_with(Call::new().key(address));
                served += usize::from(permit.map(|p| p.finish(Outcome::Success)).is_ok());
                slowest = slowest.max(began.elapsed());
            }
        });
        bytes += heap.bytes_current;
        Stage { name, served, held: limiter.stats().keys_held(), bytes, slowest }
    };
    let mut stages = vec![
        stage("the first million addresses", 0..MILLION),
        stage("up to three million", MILLION..3 * MILLION),
        stage("up to ten million", 3 * MILLION..10 * MILLION),
    ];
    clock.advance(Duration::from_secs(2 * 3600));
    stages.push(stage("1,000 more, two hours later", 0..1_000));
    stages
}

/// Each client makes a call of `cost` every `gap`, evenly staggered.
fn run_steady_clients(rule: &str, cost: u64, gap: Duration) {
    let clock = ManualClock::new();
    let limiter = Limiter::with_clock(rule.parse().unwrap(), clock.clone());
    let heap = allocation_counter::measure(|| {
        while clock.now() < Duration::from_mins(90) {
            for key in 0..MILLION {
                drop(limiter.try_acquire_with(Call::new().key(key).cost(cost)));
                clock.advance(gap / MILLION);
            }
        }
    });
    let (total, bytes) = (limiter.stats().total(), heap.bytes_max / u64::from(MILLION));
    let calls = total.pass + total.block;
    println!("| `{rule}`, cost {cost} every {gap:?} | {calls} | {} | {bytes} |", total.block);
}
