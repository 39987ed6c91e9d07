//! Everything at once: waiting, priority, cost, keys, back-pressure, drops, late polls, new rules.

mod script;
mod world;

use proptest::collection::vec;

use crate::support::{check, race};
use script::{RULES, script};
use world::World;

#[test]
fn the_promises_hold_and_no_waiter_is_lost() {
    check(300, (0..RULES.len(), script(1..150)), |(rule, script)| {
        let world = World::new(rule, false);
        world.finish(world.play(&script));
    });
}

#[test]
fn the_promises_hold_and_no_waiter_is_lost_when_threads_race() {
    check(25, (0..RULES.len(), vec(script(300..301), 4)), |(rule, scripts)| {
        let world = World::new(rule, true);
        let pending = race(scripts.len(), |thread| world.play(&scripts[thread]));
        world.finish(pending.into_iter().flatten().collect());
    });
}
