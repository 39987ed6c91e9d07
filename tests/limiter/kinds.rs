//! The kinds of window other than the strict one, each against a model of the original.

use tower_sliding_window::{Rule, Window, WindowKind};

use crate::script::{Script, Step, scripts};
use crate::support::{check, manual, ms, passes, secs};

/// `used` is the model: the cost that counts at a time, given the passes so far.
fn assert_follows(script: &Script, used: impl Fn(&[Step], u64) -> u64) {
    let mut log = Vec::new();
    for (step, verdict) in script.play() {
        let fits = script.limit > 0 && used(&log, step.at) + step.cost <= script.limit;
        assert_eq!(verdict.is_ok(), fits, "{step:?}");
        if fits && step.cost > 0 {
            log.push(step);
        }
    }
}

#[test]
fn sentinels_window_counts_a_pass_from_the_start_of_its_bucket() {
    check(150, scripts(&[WindowKind::Sentinel]), |script| {
        assert_follows(&script, |log, now| {
            let counts = |pass: &&Step| now < pass.at - pass.at % script.width() + script.length;
            log.iter().filter(counts).map(|pass| pass.cost).sum()
        });
    });
}

#[test]
fn the_fixed_window_starts_again_at_each_multiple_of_its_length() {
    check(100, scripts(&[WindowKind::Fixed]), |script| {
        let script = Script { buckets: 1, ..script };
        assert_follows(&script, |log, now| {
            let counts = |pass: &&Step| pass.at / script.length == now / script.length;
            log.iter().filter(counts).map(|pass| pass.cost).sum()
        });
    });
}

#[test]
fn dubbos_window_opens_at_the_first_pass_after_the_last_one_ran_out() {
    check(100, scripts(&[WindowKind::Dubbo]), |script| {
        let script = Script { buckets: 1, ..script };
        assert_follows(&script, |log, now| {
            let (mut ends, mut used) = (0, 0);
            for pass in log {
                if pass.at >= ends {
                    (ends, used) = (pass.at + script.length, 0);
                }
                used += pass.cost;
            }
            if now < ends { used } else { 0 }
        });
    });
}

#[test]
fn only_the_strict_window_stops_a_double_burst_at_an_edge() {
    for (kind, buckets, after_the_edge) in [
        (WindowKind::Strict, 100, 1),
        (WindowKind::Sentinel, 2, 100),
        (WindowKind::Fixed, 1, 100),
        (WindowKind::Dubbo, 1, 100),
    ] {
        let window = Window::new(kind, secs(1));
        assert_eq!(window.buckets(), buckets, "{kind:?}");

        let (limiter, clock) = manual(Rule::new(100, window));
        assert_eq!(passes(&limiter, 1), 1);
        clock.set(ms(499));
        assert_eq!(passes(&limiter, 200), 99);
        clock.set(ms(1000));
        assert_eq!(passes(&limiter, 200), after_the_edge, "{kind:?}");
    }
}
