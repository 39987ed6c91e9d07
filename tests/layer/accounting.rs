//! Every call is counted once, whatever happens to it and to the calls around it.

use std::future::pending;
use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind};

use futures_util::future::{BoxFuture, FutureExt};
use http::{Request, Response};
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::RngSeed;
use tower::{Layer, Service, service_fn};

use crate::support::body::{Script, Step, poll_once};
use crate::support::http::{GRPC, response};
use crate::support::probe::Probe;
use crate::support::{ms, planned_panic};

/// What the inner service does. It travels as the request's body.
#[derive(Clone, Debug)]
enum Plan {
    Respond(Response<Script>),
    Fail,
    Stall,
    PanicInCall,
    PanicInFuture,
}

fn follow(request: Request<Plan>) -> BoxFuture<'static, io::Result<Response<Script>>> {
    match request.into_body() {
        Plan::Respond(response) => async { Ok(response) }.boxed(),
        Plan::Fail => async { Err(io::Error::other("down")) }.boxed(),
        Plan::Stall => pending().boxed(),
        Plan::PanicInCall => planned_panic(),
        Plan::PanicInFuture => async { planned_panic() }.boxed(),
    }
}

#[derive(Clone, Debug)]
enum Action {
    Start { method: &'static str, plan: Plan },
    Poll(Index),
    Drop(Index),
    Wait(u64),
}

fn responses() -> impl Strategy<Value = Response<Script>> {
    use Step::{Data, Error, GrpcStatus, Panic, Stall, Trailers};
    let steps =
        [Data("ab"), Data(""), Trailers, GrpcStatus(0), GrpcStatus(13), Error, Panic, Stall];
    let steps = prop::collection::vec(select(steps.to_vec()), 0..4);
    let headers = vec![("content-type", GRPC), ("content-length", "4"), ("grpc-status", "14")];
    let headers = prop::sample::subsequence(headers, 0..=2);
    let statuses = select(vec![101, 200, 200, 200, 204, 304, 404, 500]);
    let hints = (any::<bool>(), prop::option::weighted(0.3, 0..5_u64));

    (statuses, headers, steps, hints).prop_map(|(status, headers, steps, (announces, size))| {
        let body = size.into_iter().fold(Script::new(steps), Script::sized);
        response(status, &headers, if announces { body.announcing_its_end() } else { body })
    })
}

fn actions() -> impl Strategy<Value = Vec<Action>> {
    let plans = prop_oneof![
        2 => responses().prop_map(Plan::Respond),
        1 => select(vec![Plan::Fail, Plan::Stall, Plan::PanicInCall, Plan::PanicInFuture]),
    ];
    let methods = select(vec!["GET", "GET", "POST", "HEAD"]);
    let action = prop_oneof![
        3 => (methods, plans).prop_map(|(method, plan)| Action::Start { method, plan }),
        8 => any::<Index>().prop_map(Action::Poll),
        1 => any::<Index>().prop_map(Action::Drop),
        1 => (0..700_u64).prop_map(Action::Wait),
    ];
    prop::collection::vec(action, 0..120)
}

/// A caller that reads one more frame each time that it is polled, and never lets go.
async fn read<B>(call: impl Future<Output = io::Result<Response<B>>>)
where
    B: http_body::Body<Data = bytes::Bytes> + Unpin,
{
    let Ok(mut response) = call.await else { return };
    loop {
        futures_util::pending!();
        poll_once(response.body_mut());
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn any_mix_of_endings_leaves_the_counters_in_balance(limit in 1..12_u64, actions in actions()) {
        let probe = Probe::per_second(limit);
        let mut service = probe.layer().layer(service_fn(follow));
        let (mut callers, mut started) = (Vec::new(), 0);

        for action in actions {
            match action {
                Action::Start { method, plan } => {
                    started += 1;
                    let request = Request::builder().method(method).body(plan).unwrap();
                    let call = catch_unwind(AssertUnwindSafe(|| service.call(request)));
                    callers.extend(call.map(|call| Box::pin(read(call))));
                }
                Action::Wait(millis) => probe.clock.advance(ms(millis)),
                _ if callers.is_empty() => {}
                Action::Poll(which) => {
                    let caller = which.get_mut(&mut callers).as_mut();
                    let polled = catch_unwind(AssertUnwindSafe(|| caller.now_or_never()));
                    if !matches!(polled, Ok(None)) {
                        drop(callers.swap_remove(which.index(callers.len())));
                    }
                }
                Action::Drop(which) => drop(callers.swap_remove(which.index(callers.len()))),
            }

            let now = probe.counts();
            let decided = now.success + now.exception + now.cancelled;
            prop_assert!(decided <= now.pass, "a call was counted twice: {:?}", now);
            prop_assert!(now.pass - decided <= now.in_flight, "a call was lost: {:?}", now);
            prop_assert!(now.in_flight <= callers.len() as u64, "a slot leaked: {:?}", now);
        }

        drop(callers);
        let end = probe.counts();
        prop_assert_eq!(end.pass + end.block, started);
        prop_assert_eq!(end.pass, end.success + end.exception + end.cancelled);
        prop_assert_eq!(end.in_flight, 0);
    }
}
