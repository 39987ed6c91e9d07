//! Response times.

use std::time::Duration;

use proptest::collection::vec;
use proptest::prelude::*;
use tower_sliding_window::{Latency, Outcome, Rule, Stats};

use crate::support::{call, check, manual, ms, ns, secs};

/// The statistics of calls that start together and take these times, which must be in order.
fn timed(times: &[Duration]) -> Stats {
    let (limiter, clock) = manual(Rule::unlimited());
    let permits: Vec<_> = times.iter().map(|_| limiter.try_acquire().unwrap()).collect();
    for (permit, &time) in permits.into_iter().zip(times) {
        clock.set(time);
        permit.finish(Outcome::Success);
    }
    limiter.stats()
}

#[track_caller]
fn assert_percentile(rt: &Latency, percent: f64, truth: Duration) {
    let read = rt.percentile(percent);
    assert!(read.abs_diff(truth) <= truth.mul_f64(0.07), "p{percent} is {read:?}, not {truth:?}");
}

#[test]
fn any_time_from_a_microsecond_to_a_minute_is_read_within_seven_percent() {
    let mut time = ns(1_000);
    while time <= secs(60) {
        // Between two extremes, so that the exact minimum and maximum are no help.
        let rt = timed(&[ns(1), time, secs(600)]).total().rt.unwrap();
        assert_percentile(&rt, 50.0, time);
        time = time.mul_f64(1.01);
    }
}

#[test]
fn percentiles_are_close_and_the_mean_and_extremes_exact_for_any_mix() {
    // Even on a log scale, from 1 µs to 59 s.
    let time = (3.0..10.77).prop_map(|exponent| ns(10f64.powf(exponent) as u64));
    check(60, vec(time, 1..300), |mut times| {
        times.sort();
        let stats = timed(&times);
        assert_eq!(stats.last_minute(), stats.total());

        let (rt, samples) = (stats.total().rt.unwrap(), times.len());
        assert_eq!(rt.samples(), samples as u64);
        assert_eq!((rt.min(), rt.max()), (times[0], times[samples - 1]));
        assert_eq!(rt.mean(), times.iter().sum::<Duration>() / samples as u32);
        for permille in [0, 10, 250, 500, 900, 990, 999, 1_000] {
            let rank = (permille * samples).div_ceil(1_000).max(1);
            assert_percentile(&rt, permille as f64 / 10.0, times[rank - 1]);
        }
    });
}

#[test]
fn one_slow_call_in_a_thousand_lies_just_beyond_the_p999() {
    let mut times = vec![ms(1); 999];
    times.push(secs(5));
    let rt = timed(&times).total().rt.unwrap();
    assert_percentile(&rt, 99.9, ms(1));
    assert_percentile(&rt, 99.91, secs(5));
}

#[test]
fn no_sample_is_none_and_an_instant_call_is_zero() {
    let (limiter, clock) = manual(Rule::per_second(2));
    let stats = limiter.stats();
    let permit = limiter.try_acquire().unwrap();
    call(&limiter, 5).unwrap_err();
    clock.advance(ms(5));
    drop(permit);
    assert_eq!(stats.total().rt, None, "neither a refusal nor a dropped call has a time");
    assert!(!stats.total().to_string().contains("rt"));

    call(&limiter, 1).unwrap();
    let rt = stats.total().rt.unwrap();
    assert_eq!([rt.min(), rt.mean(), rt.percentile(99.0), rt.max()], [Duration::ZERO; 4]);
}

#[test]
fn an_extreme_leaves_the_short_window_with_its_bucket() {
    let stats = timed(&[ms(1), secs(2), ms(2_500)]);
    let (second, minute) = (stats.last_second().rt.unwrap(), stats.last_minute().rt.unwrap());
    assert_eq!((second.samples(), second.min(), second.max()), (2, secs(2), ms(2_500)));
    assert_eq!((minute.samples(), minute.min()), (3, ms(1)));
}
