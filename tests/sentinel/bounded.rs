//! The families where we differ on purpose, and by how much. `--nocapture` shows the figures.

use std::time::Duration;

use tower::Layer;
use tower_sliding_window::Rule;

use crate::rig::{Rig, Stack, Task, job};
use crate::trace::{millis, number, traces};

/// The most cost in any `span` of these times and costs.
fn peak(calls: &[(u64, u64)], span: u64) -> u64 {
    let mut calls = calls.to_vec();
    calls.sort_unstable();
    let from =
        |i: usize| calls[i..].iter().take_while(|c| c.0 < calls[i].0 + span).map(|c| c.1).sum();
    (0..calls.len()).map(from).max().unwrap_or(0)
}

#[test]
fn borrowing_is_never_over_and_admits_at_least_85_percent_of_what_sentinel_does() {
    for trace in traces("occupy") {
        let (limit, interval) = (number(&trace.header, "limit"), number(&trace.header, "interval"));
        let rig = Rig::new(Rule::new(limit, millis(&trace.header, "interval")));
        let layer = rig.prioritizing().priority_wait(millis(&trace.header, "timeout"));
        let service = layer.layer(rig.backend.clone());

        let (mut waiters, mut costs, mut theirs) = (Vec::new(), Vec::new(), Vec::new());
        for (_, line) in trace.lines.iter().filter(|(_, line)| line["op"] == "acquire") {
            let (t, cost) = (number(line, "t"), number(line, "cost"));
            rig.run_until(t, &mut waiters);
            let job = job(costs.len() as u64).cost(cost);
            waiters.push(service.start(if line["prio"] == true { job.priority() } else { job }));
            waiters.retain(Task::is_pending);
            costs.push(cost);
            if line["verdict"] != "block" {
                theirs.push((t + line["wait"].as_u64().unwrap_or(0), cost));
            }
        }
        rig.run_until(rig.clock.now().as_millis() as u64 + 2 * interval, &mut waiters);
        assert_eq!(rig.stats.waiting(), 0);

        let ours = Vec::from_iter(rig.arrivals().iter().map(|&(id, at)| (at, costs[id as usize])));
        let [our_cost, their_cost] =
            [&ours, &theirs].map(|all| all.iter().map(|c| c.1).sum::<u64>());
        let (our_peak, their_peak) = (peak(&ours, interval), peak(&theirs, interval));
        println!(
            "{}: cost {our_cost} to Sentinel's {their_cost}; peak {our_peak} to {their_peak}",
            trace.name
        );
        assert!(our_peak <= limit && our_cost * 100 >= their_cost * 85, "{}", trace.name);
    }
}

/// Ours rises in a straight line and Sentinel's in a curve below it, and ours cools more slowly.
#[test]
fn warm_up_is_never_over_and_admits_95_to_135_percent_of_what_sentinel_does() {
    for trace in traces("warmup") {
        let (limit, interval) = (number(&trace.header, "limit"), number(&trace.header, "interval"));
        let rule = Rule::new(limit, millis(&trace.header, "interval"));
        let rig = Rig::new(rule.warm_up(millis(&trace.header, "warmup")));

        let (mut passes, mut theirs) = (Vec::new(), 0);
        for (_, line) in &trace.lines {
            for n in 0..number(line, "calls") {
                let at = number(line, "t") + n * number(line, "step");
                rig.clock.set(Duration::from_millis(at));
                passes.extend(rig.limiter.try_acquire().map(|_| (at, 1)));
            }
            theirs += number(line, "passed");
        }
        let ours = passes.len() as u64;
        println!("{}: {ours} calls to Sentinel's {theirs}", trace.name);
        assert!(peak(&passes, interval) <= limit, "{}", trace.name);
        assert!((95 * theirs..=135 * theirs).contains(&(100 * ours)), "{}", trace.name);
    }
}
