//! Four processes saturate one limit.

use std::io::{BufRead, BufReader, Write};
use std::process::{Command, Stdio};
use std::time::Duration;
use std::{env, io, thread};

use futures_util::future::join_all;
use tokio::time::sleep;
use tower_sliding_window::SharedLimiter;

use crate::support::peak::{now, sure_peak};
use crate::support::server::Server;
use crate::support::*;

const LIMIT: usize = 1_000;
const WINDOW: u64 = 1_000_000;
const WINDOWS: usize = 5;
/// Set for a process that is to be one of the four.
const URL: &str = "SATURATE_THIS_URL";

/// Says that it is ready, reads when to end, and prints the readings around each pass.
async fn saturate(url: String) {
    let limiter = limiter(&connected(config(url)).await, &format!("{LIMIT}/s"));
    println!("\nready");
    let end = io::stdin().lines().next().unwrap().unwrap().parse().unwrap();
    let passes = join_all((20..36).map(|pause| call_until(&limiter, end, ms(pause)))).await;
    assert_eq!(counts(&limiter).2, 0);
    passes.concat().iter().for_each(|(before, after)| println!("pass {before} {after}"));
}

/// It starts at a gentle pace, so that passes lie in many buckets and each has an edge to get wrong.
async fn call_until(limiter: &SharedLimiter, end: u64, first_pause: Duration) -> Vec<(u64, u64)> {
    let (mut passes, gentle_until) = (Vec::new(), now() + WINDOW / 4);
    while let Some(before) = Some(now()).filter(|&time| time < end) {
        match is_admitted(limiter, ANYONE).await {
            true => passes.push((before, now())),
            false => sleep(ms(1)).await,
        }
        if before < gentle_until {
            sleep(first_pause).await;
        }
    }
    passes
}

/// Each process's passes, and when they were to end.
fn run_four(server: &Server) -> ([Vec<(u64, u64)>; 4], u64) {
    let mut command = Command::new(env::current_exe().unwrap());
    command.args(["--exact", thread::current().name().unwrap(), "--nocapture"]);
    command.env(URL, server.url()).stdin(Stdio::piped()).stdout(Stdio::piped());
    let children = [(); 4].map(|()| command.spawn().unwrap()).map(|mut child| {
        let mut lines = BufReader::new(child.stdout.take().unwrap()).lines().map(Result::unwrap);
        assert!(lines.any(|line| line == "ready"));
        (child, lines)
    });
    let end = now() + WINDOWS as u64 * WINDOW;
    for (child, _) in &children {
        writeln!(child.stdin.as_ref().unwrap(), "{end}").unwrap();
    }
    let pass = |line: String| {
        let (before, after) = line.strip_prefix("pass ")?.split_once(' ')?;
        Some((before.parse().unwrap(), after.parse().unwrap()))
    };
    let passes = children.map(|(mut child, lines)| {
        let passes = lines.filter_map(pass).collect();
        assert!(child.wait().unwrap().success());
        passes
    });
    (passes, end)
}

#[tokio::test]
async fn the_limit_is_never_exceeded_nearly_all_used_and_nobody_starves() {
    if let Ok(url) = env::var(URL) {
        return saturate(url).await;
    }
    let (of_each, end) = run_four(&Server::start());
    let all = of_each.concat();
    let peak = sure_peak(&all, WINDOW).unwrap();
    let used = all.iter().filter(|(_, after)| *after < end).count();
    let shares = of_each.map(|passes| passes.len());
    println!("peak {peak} of {LIMIT}; used {used} of {}; shares {shares:?}", LIMIT * WINDOWS);

    assert!(peak <= LIMIT);
    assert!(used * 100 >= LIMIT * WINDOWS * 95);
    assert!(shares.iter().all(|share| share * 20 >= used), "one got under a fifth of its share");
}
