//! Replays traces of the real Alibaba Sentinel. `tests/data/README.md` has their format.

mod bounded;
mod exact;
#[allow(dead_code, reason = "the tests of shaping use the rest")]
#[path = "../shaping/rig.rs"]
mod rig;
mod trace;

#[test]
fn there_is_a_trace_to_replay() {
    let families = ["window", "flow", "breaker", "occupy", "warmup", "pace"];
    assert!(families.iter().any(|family| !trace::traces(family).is_empty()));
}
