//! The families that replay without a difference.

use std::collections::HashMap;
use std::time::Duration;

use serde_json::{Value, json};
use tower_sliding_window::{
    Breaker, BreakerState, Call, LeapArray, Limiter, ManualClock, Outcome, Rule, Window, WindowKind,
};

use crate::trace::{millis, number, traces};

/// Applies one line at its time, and returns our results under Sentinel's names.
type Replay = Box<dyn FnMut(Duration, &Value) -> Value>;

#[test]
fn the_leap_array_replays_without_a_difference() {
    replay("window", &["t", "op", "event", "n"], window);
}

#[test]
fn the_limiter_replays_without_a_difference() {
    replay("flow", &["t", "op", "cost"], flow);
}

#[test]
fn the_breaker_replays_without_a_difference_on_a_fixed_window() {
    replay("breaker", &["t", "op", "id", "rt", "error"], breaker);
}

/// `inputs` are the fields that are not results.
fn replay(family: &str, inputs: &[&str], start: fn(header: &Value) -> Replay) {
    for trace in traces(family) {
        let (mut apply, mut compared) = (start(&trace.header), 0);
        for (place, mut line) in trace.lines {
            let ours = apply(millis(&line, "t"), &line);
            // Whatever is not an input is compared, so no result can go unchecked.
            let results = line.as_object_mut().unwrap();
            results.retain(|field, _| !inputs.contains(&field.as_str()));
            compared += results.len();
            assert_eq!(ours, line, "ours, then Sentinel's, at {place}");
        }
        assert!(compared > 0, "{} has no results", trace.name);
    }
}

fn window_of(header: &Value) -> Window {
    let buckets = number(header, "buckets").try_into().unwrap();
    Window::new(WindowKind::Sentinel, millis(header, "interval")).with_buckets(buckets)
}

/// The `window` family, through the public leap array.
fn window(header: &Value) -> Replay {
    #[derive(Default)]
    struct Bucket {
        sums: HashMap<String, u64>,
        min_rt: Option<u64>,
    }

    let mut array = LeapArray::<Bucket>::new(window_of(header));
    Box::new(move |now, line| match line["op"].as_str() {
        Some("add") => {
            let (event, n) = (line["event"].as_str().unwrap(), number(line, "n"));
            let bucket = array.current(now);
            *bucket.sums.entry(event.to_owned()).or_default() += n;
            if event == "rt" {
                bucket.min_rt = Some(bucket.min_rt.map_or(n, |min| min.min(n)));
            }
            json!({})
        }
        Some("read") => {
            let min_rt = array.live(now).filter_map(|bucket| bucket.min_rt).min();
            let mut results = json!({ "min_rt": min_rt.unwrap_or(5000).clamp(1, 5000) });
            for event in ["pass", "block", "exception", "success", "rt"] {
                let counts = array.live(now).filter_map(|bucket| bucket.sums.get(event));
                results[event] = counts.sum::<u64>().into();
            }
            results
        }
        _ => panic!("unknown op in {line}"),
    })
}

/// The `flow` family, through a limiter.
fn flow(header: &Value) -> Replay {
    let (window, clock) = (window_of(header), ManualClock::new());
    let limiter = Limiter::with_clock(Rule::new(number(header, "limit"), window), clock.clone());
    // Sentinel sums the cost that it refused, where our statistics count calls.
    let mut refused = LeapArray::<u64>::new(window);

    Box::new(move |now, line| {
        clock.set(now);
        match line["op"].as_str() {
            Some("acquire") => {
                let cost = number(line, "cost");
                let passed = limiter.try_acquire_with(Call::new().cost(cost)).is_ok();
                if !passed {
                    *refused.current(now) += cost;
                }
                json!({ "verdict": if passed { "pass" } else { "block" } })
            }
            Some("read") => json!({
                "pass": limiter.quotas(Call::new())[0].used,
                "block": refused.live(now).sum::<u64>(),
            }),
            _ => panic!("unknown op in {line}"),
        }
    })
}

/// The `breaker` family, through a limiter.
fn breaker(header: &Value) -> Replay {
    let threshold = header["threshold"].as_f64().unwrap();
    let breaker = match header["strategy"].as_str() {
        Some("error_ratio") => Breaker::error_ratio(threshold),
        Some("error_count") => Breaker::error_count(threshold as u64),
        Some("slow_ratio") => Breaker::slow_ratio(threshold, millis(header, "max_rt")),
        _ => panic!("unknown strategy in {header}"),
    };
    let breaker = breaker
        .min_calls(number(header, "min_calls"))
        .window(Window::new(WindowKind::Fixed, millis(header, "interval")))
        .open_for(millis(header, "open_for"));
    let (clock, mut permits) = (ManualClock::new(), HashMap::new());
    let limiter = Limiter::with_clock(Rule::breaker(breaker), clock.clone());

    Box::new(move |now, line| {
        clock.set(now);
        let id = number(line, "id");
        let mut results = match line["op"].as_str() {
            Some("enter") => {
                let passed = limiter.try_acquire().map(|permit| permits.insert(id, permit)).is_ok();
                json!({ "verdict": if passed { "pass" } else { "block" } })
            }
            Some("exit") => {
                let outcome =
                    if line["error"] == true { Outcome::Exception } else { Outcome::Success };
                permits.remove(&id).expect("the call was admitted").finish(outcome);
                json!({})
            }
            _ => panic!("unknown op in {line}"),
        };
        results["state"] = json!(match limiter.stats().breaker().unwrap() {
            BreakerState::Closed => "closed",
            BreakerState::Open => "open",
            BreakerState::HalfOpen => "half_open",
        });
        results
    })
}
