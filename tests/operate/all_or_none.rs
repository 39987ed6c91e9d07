//! Random rules and requests, against a model that keeps a list of every charge.

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::{Index, select};

use crate::limiter_support::{check, ms};
use crate::support::{Rig, Started};

const PATHS: [&str; 3] = ["/a/x", "/a/y", "/b"];
/// Each with the paths that it takes.
const ROUTES: [(&str, &[&str]); 4] =
    [("*", &PATHS), ("/a/*", &["/a/x", "/a/y"]), ("/{any}/x", &["/a/x"]), ("/b", &["/b"])];

#[derive(Clone, Copy, Debug, PartialEq)]
enum Kind {
    Limit,
    Refunding,
    Cap,
    DryRun,
    Unlimited,
}

#[derive(Clone, Debug)]
struct Spec {
    route: (&'static str, &'static [&'static str]),
    kind: Kind,
    max: usize,
    is_keyed: bool,
}

#[derive(Clone, Debug)]
enum Step {
    Send { path: &'static str, key: u8 },
    End { call: Index, status: u16 },
    Advance { millis: u64 },
}

/// An admitted request.
struct Admitted {
    path: &'static str,
    key: u8,
    at: u64,
    status: Option<u16>,
}

impl Spec {
    fn text(&self, name: usize) -> String {
        let Self { route: (route, _), max, .. } = self;
        let limit = match self.kind {
            Kind::Limit => format!("{max}/s"),
            Kind::Refunding => format!("{max}/s (refund on success)"),
            Kind::Cap => format!("{max} in flight"),
            Kind::DryRun => format!("{max}/s (dry run)"),
            Kind::Unlimited => "unlimited".into(),
        };
        let key = if self.is_keyed { ", key='header:x-key'" } else { "" };
        format!("name='{name}', route='{route}', limit='{limit}'{key}")
    }

    fn takes(&self, path: &str) -> bool {
        self.route.1.contains(&path)
    }

    fn refuses(&self, earlier: &[Admitted], key: u8, now: u64) -> bool {
        let counts = |call: &&Admitted| match self.kind {
            Kind::Limit => now < call.at + 1_000,
            Kind::Refunding => now < call.at + 1_000 && call.status != Some(200),
            Kind::Cap => call.status.is_none(),
            Kind::DryRun | Kind::Unlimited => false,
        };
        let shares =
            |call: &&Admitted| self.takes(call.path) && (!self.is_keyed || call.key == key);
        earlier.iter().filter(shares).filter(counts).count() >= self.max
    }
}

fn specs() -> impl Strategy<Value = Vec<Spec>> {
    let kinds = &[Kind::Limit, Kind::Refunding, Kind::Cap, Kind::DryRun, Kind::Unlimited];
    let spec = (select(&ROUTES), select(kinds), 1..5_usize, any::<bool>());
    vec(spec.prop_map(|(route, kind, max, is_keyed)| Spec { route, kind, max, is_keyed }), 1..7)
}

fn steps() -> impl Strategy<Value = Vec<Step>> {
    let step = prop_oneof![
        5 => (select(&PATHS), 0..3_u8).prop_map(|(path, key)| Step::Send { path, key }),
        3 => (any::<Index>(), select(&[200, 500])).prop_map(|(call, status)| Step::End { call, status }),
        // Whole buckets, so that the window is exact.
        1 => (1..8_u64).prop_map(|tenths| Step::Advance { millis: tenths * 100 }),
    ];
    vec(step, 1..120)
}

#[test]
fn a_request_passes_exactly_when_every_rule_has_room_and_only_then_is_charged() {
    check(400, (specs(), steps()), |(specs, steps)| {
        let rig = Rig::new(&specs.iter().enumerate().map(|(n, s)| s.text(n)).collect::<Vec<_>>());
        let (mut admitted, mut now) = (Vec::<Admitted>::new(), 0);
        let mut in_flight = Vec::<(usize, Started)>::new();
        let mut blocks = vec![0; specs.len()];
        for step in steps {
            match step {
                Step::Send { path, key } => {
                    let refuses =
                        |spec: &Spec| spec.takes(path) && spec.refuses(&admitted, key, now);
                    let call = rig.start(&*format!("{path}\nx-key: {key}"));
                    assert_eq!(call.reached_the_service(), !specs.iter().any(refuses));
                    blocks.iter_mut().zip(&specs).for_each(|(n, s)| *n += u64::from(refuses(s)));
                    if call.reached_the_service() {
                        in_flight.push((admitted.len(), call));
                        admitted.push(Admitted { path, key, at: now, status: None });
                    }
                }
                Step::End { .. } if in_flight.is_empty() => {}
                Step::End { call, status } => {
                    let (number, call) = in_flight.swap_remove(call.index(in_flight.len()));
                    admitted[number].status = Some(call.end_with(status));
                }
                Step::Advance { millis } => {
                    rig.clock.advance(ms(millis));
                    now += millis;
                }
            }
        }
        drop(in_flight);
        rig.assert_at_rest();
        for (name, spec) in specs.iter().enumerate() {
            let passes = admitted.iter().filter(|call| spec.takes(call.path)).count() as u64;
            assert_eq!(rig.passes_and_blocks(&name.to_string()), (passes, blocks[name]));
        }
    });
}
