//! What is told to `tracing`.

use crate::file_following::per_minute;
use crate::layer_support::log::Log;
use crate::limiter_support::{ms, secs};
use crate::support::Rig;
use crate::support::files::{Folder, eventually, in_its_own_process};

#[track_caller]
fn assert_lines(lines: &[String], expected: &[&[&str]]) {
    let fits = |(line, parts): (&String, &&[&str])| parts.iter().all(|part| line.contains(part));
    assert!(lines.len() == expected.len() && lines.iter().zip(expected).all(fits), "{lines:#?}");
}

#[test]
fn each_rule_logs_a_refusal_once_a_second_at_most() {
    let rig = Rig::new(&["name='a', route='/a', limit='1/h'", "name='b', route='/b', limit='0/s'"]);
    let log = Log::start();
    rig.served("/b", 100);
    for _ in 0..25 {
        rig.served("/a", 10);
        rig.clock.advance(ms(100));
    }
    let of_a: &[_] = &["INFO", "refused a call", "1/h", r#""a""#];
    assert_lines(&log.lines(), &[&["refused a call", r#""b""#], of_a, of_a, of_a]);
}

#[test]
fn a_dry_run_logs_once_a_second_at_most() {
    let rig = Rig::new(&["name='a', limit='0/s', dry_run=true"]);
    let log = Log::start();
    rig.served("/", 100);
    assert_lines(&log.lines(), &[&["INFO", "would have refused", r#""a""#]]);
}

#[test]
fn only_the_rules_whose_limits_changed_are_logged() {
    let rig = Rig::new(&["name='a', limit='1/s'", "name='b', limit='1/s'"]);
    let log = Log::start();
    rig.apply(&["name='a', limit='1/s'", "name='b', limit='2/min'"]).unwrap();
    assert_lines(&log.lines(), &[&["INFO", "the rule changed", r#""b" 1/s 2/min"#]]);
}

#[test]
fn the_breaker_logs_each_move() {
    let rig =
        Rig::new(&["name='a', limit='break at 0 errors (min 1 calls)'", "name='b', limit='9/s'"]);
    let log = Log::start();
    rig.start("/").end_with(500);
    rig.clock.advance(secs(5));
    rig.served("/", 3);
    let moves: [&[_]; 3] = [&["WARN", "opened", r#""a""#], &["INFO", "probe"], &["INFO", "closed"]];
    assert_lines(&log.lines(), &moves);
}

#[test]
fn a_name_stays_a_quoted_field_and_no_key_or_path_is_logged() {
    let rig = Rig::empty();
    let layer = rig.in_code("0/s per key").key_by(tower_sliding_window::key::Header::new("x-key"));
    rig.registry.insert("<a>\n\"ERROR", "*".parse().unwrap(), layer);
    let log = Log::start();
    rig.send("/secret\nx-key: secret");
    let lines = log.lines();
    assert_lines(&lines, &[&[r#""<a>\n\"ERROR""#]]);
    assert!(!lines[0].contains("secret"));
}

#[test]
fn a_broken_file_is_logged_once_and_so_is_its_repair() {
    in_its_own_process(|| {
        let folder = Folder::new();
        let rig = folder.start(per_minute(1)).unwrap();
        let lines = Log::of_all_threads(|| {
            folder.save(per_minute(1) + "wiat = '1s'");
            eventually("the fault shows", || rig.registry.fault().is_some());
            folder.save(per_minute(2));
            eventually("the fault is gone", || rig.registry.fault().is_none());
        });

        let fault = ["ERROR", "the last good rules stay", "rules.toml, line 4", "wiat"];
        let applied = ["INFO", "applied the rules file", "rules.toml"];
        assert_lines(&lines, &[&fault, &["the rule changed"], &applied]);
    });
}

#[test]
fn reaching_max_keys_logs_one_warning() {
    let keyed = "name='a', route='/a', limit='1/day per key; 3 keys', key='header:x-api-key'";
    for rules in [&[keyed][..], &[keyed, "name='b', limit='1000/s'"]] {
        let rig = Rig::new(rules);
        let call_with_keys = |keys: std::ops::Range<u32>| {
            for key in keys {
                let request = http::Request::get("/a").header("x-api-key", key);
                rig.send(request.body(axum::body::Body::empty()).unwrap());
            }
        };
        let log = Log::start();
        call_with_keys(0..3);
        assert_lines(&log.warnings(), &[]);
        let log = Log::start();
        call_with_keys(3..100);
        assert_lines(&log.warnings(), &[&["`max_keys`", r#""a""#]]);
        assert_eq!(rig.total("a").overflow, 97);
    }
}
