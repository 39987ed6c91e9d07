//! Real clients, which write down what they see of each call.

use std::time::Instant;

use fastrand::Rng;
use futures_util::future::join_all;
use http::{Request, Version};
use http_body_util::BodyExt;
use tokio::sync::watch;
use tonic::transport::Channel;
use tonic::{Code, Status};
use tower::ServiceExt;

use crate::ledger::{Door, Ledger, Pass, Seen};
use crate::round::pick_key;
use crate::servers::{CLIENT, CLIENTS, KEY, PLAN, Servers};
use crate::support::grpc::{self, End, OK, REPLY, Transport};
use crate::support::{http::get, ms, net};

const CALLS_EACH: usize = 60;

/// How the client wants its call to go, if it is admitted.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Plan {
    Answer,
    Fault,
    Panic,
    LeaveBeforeAnswer,
    Stream,
    StreamBreaks,
    StreamPanics,
    LeaveStream,
}

impl Plan {
    fn pick(rng: &mut Rng) -> Self {
        match rng.u8(..16) {
            0 => Self::Fault,
            1 => Self::Panic,
            2 => Self::LeaveBeforeAnswer,
            3 => Self::StreamBreaks,
            4 => Self::StreamPanics,
            5 => Self::LeaveStream,
            6..10 => Self::Stream,
            _ => Self::Answer,
        }
    }
}

/// Connections to each server of one protocol.
#[derive(Clone)]
enum Connections {
    Http(Vec<net::Client>),
    Grpc(Vec<Channel>),
}

/// Runs every client on new connections, which the clients of one protocol share.
pub(crate) async fn run(servers: &Servers, mut rng: Rng) -> Ledger {
    let http = |version| {
        Connections::Http(servers.http.iter().map(|&to| net::client(to, version)).collect())
    };
    let channels = join_all(servers.grpc.iter().map(|&to| grpc::connect(to))).await;
    let doors = [
        (Door::Http1, http(Version::HTTP_11)),
        (Door::Http2, http(Version::HTTP_2)),
        (Door::Grpc, Connections::Grpc(channels)),
    ];
    let clients = (0..CLIENTS).zip(doors.into_iter().cycle()).map(|(id, (door, connections))| {
        let arrival = servers.arrivals[id].subscribe();
        tokio::spawn(client(id as u64, door, connections, arrival, rng.fork()))
    });
    let mut ledger = Ledger::default();
    join_all(clients).await.into_iter().for_each(|seen| ledger.add(seen.unwrap()));
    ledger
}

async fn client(
    id: u64,
    door: Door,
    connections: Connections,
    mut arrival: watch::Receiver<Instant>,
    mut rng: Rng,
) -> Ledger {
    let mut ledger = Ledger::default();
    for _ in 0..CALLS_EACH {
        tokio::time::sleep(ms(rng.u64(..10))).await;
        let (plan, key, server) = (Plan::pick(&mut rng), pick_key(&mut rng), rng.usize(..));
        let headers = [(CLIENT, id), (KEY, key), (PLAN, plan as u64)];
        let connections = connections.clone();
        let call = async move {
            match connections {
                Connections::Http(mut clients) => {
                    let client = clients.swap_remove(server % clients.len());
                    http_call(client, headers, plan).await
                }
                Connections::Grpc(mut channels) => {
                    let channel = channels.swap_remove(server % channels.len());
                    grpc_call(channel.map_request(move |r| with_headers(r, headers)), plan).await
                }
            }
        };

        // A client leaves only once it is in, or it could not know how it was counted.
        let (earliest, mut got_in) = (Instant::now(), arrival.clone());
        let seen = tokio::select! {
            seen = call => seen,
            _ = got_in.changed(), if plan == Plan::LeaveBeforeAnswer => Seen::Left,
        };
        let latest = arrival.borrow_and_update();
        assert_eq!(latest.has_changed(), seen != Seen::Refused, "{door:?}, {plan:?}: {seen:?}");
        ledger.passes.extend(latest.has_changed().then(|| Pass { key, earliest, latest: *latest }));
        ledger.count(door, seen);
    }
    ledger
}

type Headers = [(&'static str, u64); 3];

fn with_headers<B>(mut request: Request<B>, headers: Headers) -> Request<B> {
    for (name, value) in headers {
        request.headers_mut().insert(name, value.into());
    }
    request
}

async fn http_call(client: net::Client, headers: Headers, plan: Plan) -> Seen {
    let path = match plan {
        Plan::Answer | Plan::Panic | Plan::LeaveBeforeAnswer => "/text",
        Plan::Fault => "/fault",

        Plan::Stream => "/stream",
        Plan::StreamBreaks => "/stream/breaks",
        Plan::StreamPanics => "/stream/panics",
        Plan::LeaveStream => "/stream/stalls",
    };
    let cut_off = |error: &dyn std::fmt::Debug| match plan {
        Plan::Panic | Plan::StreamPanics => Seen::Panicked,
        Plan::StreamBreaks => Seen::Failed,
        _ => panic!("{plan:?} was cut off: {error:?}"),
    };
    let response = match client.oneshot(with_headers(get(path), headers)).await {
        Ok(response) => response,
        Err(error) => return cut_off(&error),
    };
    let seen = match response.status().as_u16() {
        200 if plan == Plan::LeaveStream => return Seen::Left,
        200 => Seen::Served,
        500 => Seen::Failed,
        429 | 503 => Seen::Refused,
        status => panic!("{plan:?} got a {status}"),
    };
    response.into_body().collect().await.map_or_else(|error| cut_off(&error), |_| seen)
}

async fn grpc_call(channel: impl Transport, plan: Plan) -> Seen {
    const FAULT: End = End::With(Code::DataLoss);
    let end = match plan {
        Plan::Answer | Plan::Panic | Plan::Stream => OK,
        Plan::Fault | Plan::StreamBreaks | Plan::StreamPanics => FAULT,
        Plan::LeaveBeforeAnswer | Plan::LeaveStream => End::Never,
    };
    let call = async {
        if let Plan::Answer | Plan::Fault | Plan::Panic | Plan::LeaveBeforeAnswer = plan {
            assert_eq!(grpc::unary(&channel, end).await?, REPLY);
            return Ok(Seen::Served);
        }
        let mut replies = grpc::stream(&channel, end).await?;
        while replies.message().await?.is_some() {
            if plan == Plan::LeaveStream {
                return Ok(Seen::Left);
            }
        }
        Ok(Seen::Served)
    };
    call.await.unwrap_or_else(|status: Status| match status.code() {
        Code::ResourceExhausted | Code::Unavailable => Seen::Refused,
        Code::DataLoss => Seen::Failed,
        _ if plan == Plan::Panic => Seen::Panicked,
        _ => panic!("{plan:?} got {status:?}"),
    })
}
