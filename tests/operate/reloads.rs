//! What a new set of rules keeps and what it changes.

use serde_json::json;
use tower_sliding_window::{BreakerState, Route, Rules};

use crate::limiter_support::secs;
use crate::support::Rig;

#[test]
fn what_was_used_stays_used_under_the_same_name() {
    let rig = Rig::new(&["name='a', route='/a', limit='5/min'"]);
    assert_eq!(rig.served("/a", 4), 4);
    rig.apply(&["name='new', limit='99/s'", "name='a', route='/b', limit='6/h'"]).unwrap();
    assert_eq!((rig.served("/b", 9), rig.served("/a", 9)), (2, 9));
    assert_eq!(rig.passes_and_blocks("a"), (6, 7));
}

#[test]
fn each_key_keeps_its_use() {
    let rig = Rig::new(&["name='a', limit='2/min', key='header:x-key'"]);
    assert_eq!(rig.served("/\nx-key: ann", 9), 2);
    rig.apply(&["name='a', limit='3/min', key='header:x-key'"]).unwrap();
    assert_eq!((rig.served("/\nx-key: ann", 9), rig.served("/\nx-key: bob", 9)), (1, 3));
}

#[test]
fn the_same_rules_again_disturb_no_slot_refund_breaker_or_recent_statistics() {
    let rules = [
        "name='cap', route='/cap', limit='1 in flight and 1/min (refund on success)'",
        "name='breaker', route='/fail', limit='break at 0 errors (min 1 calls)'",
    ];
    let rig = Rig::new(&rules);
    let call = rig.start("/cap");
    rig.start("/fail").end_with(500);
    rig.clock.advance(secs(1) / 2);
    assert_eq!(rig.send("/fail"), 503);

    rig.apply(&rules).unwrap();
    assert_eq!(rig.stats("breaker").breaker(), Some(BreakerState::Open));
    assert_eq!(rig.stats("breaker").last_second().exception, 1);
    assert_ne!(rig.send("/cap"), 200);
    call.end_with(200);
    assert_eq!(rig.send("/cap"), 200);
}

#[test]
fn a_renamed_rule_starts_afresh_and_the_old_name_is_gone() {
    let rig = Rig::new(&["name='old', limit='1/min'"]);
    assert_eq!(rig.served("/", 2), 1);
    rig.apply(&["name='new', limit='1/min'"]).unwrap();
    assert_eq!(rig.served("/", 2), 1);
    assert_eq!(rig.listing(), ["new | * | 1/min"]);
}

#[test]
fn one_bad_rule_keeps_every_good_one_from_applying() {
    let rig = Rig::new(&["name='a', limit='1/min'", "name='b', limit='2/min'"]);
    let before = rig.listing();
    let changed = ["name='a', limit='9/min'", "name='c', limit='9/s'", "name='d', limit=[]"];
    assert!(rig.apply(&changed).is_err());
    assert_eq!(rig.listing(), before);
    assert_eq!(rig.served("/", 9), 1);
}

#[test]
fn rules_in_code_outlast_the_files_and_keep_their_names() {
    let rig = Rig::new(&["name='file', limit='1/s'"]);
    rig.registry.insert("code", Route::default(), rig.in_code("2/s"));
    let error = rig.apply(&["name='code', limit='9/s'"]).unwrap_err().to_string();
    assert!(error.contains("the server's code has made a rule of this name"), "{error}");

    rig.apply(&[""; 0]).unwrap();
    assert_eq!(rig.listing(), ["code | * | 2/s"]);
}

#[test]
fn rules_come_from_json_with_the_same_checks() {
    let rig = Rig::empty();
    let from_json = serde_json::from_value::<Rules>;
    let login = json!({"name": "login", "route": "POST /login", "limit": ["5/min"], "key": "ip"});
    rig.loader().apply(&from_json(json!({"rule": [login]})).unwrap()).unwrap();

    let twice = rig.loader().apply(&from_json(json!({"rule": [login, login]})).unwrap());
    assert!(twice.unwrap_err().to_string().starts_with(r#"rule "login": `name`: an earlier"#));
    for nothing in [json!({}), json!({"rule": null})] {
        assert!(rig.loader().apply(&from_json(nothing).unwrap()).is_err());
    }
    let bad = from_json(json!({"rule": [{"name": "a", "limit": "5"}]})).unwrap_err();
    assert!(bad.to_string().contains("`100/s`"), "{bad}");

    let many: Vec<_> =
        (0..10_001).map(|n| json!({"name": n.to_string(), "limit": "1/s"})).collect();
    let too_many = rig.loader().apply(&from_json(json!({"rule": many})).unwrap());
    assert!(too_many.unwrap_err().to_string().contains("over 10,000 rules"));
    assert_eq!(rig.listing(), ["login | POST /login | 5/min per key"]);
}
