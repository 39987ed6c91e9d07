//! What users of other limiters ran into. Each test names the public report.

use std::convert::Infallible;
use std::future::ready;

use axum::{Router, routing};
use futures_util::future::join_all;
use http::{Response, Version};
use tonic::service::Routes;
use tower::{Layer, Service, ServiceExt, service_fn};

use crate::support::grpc::{self, Puppet};
use crate::support::http::{get, header, hello, post, say_hello, send, through};
use crate::support::ms;
use crate::support::net::{client, serve_axum};
use crate::support::probe::{Counts, NOTHING, Probe, SUCCEEDED};

/// tower#794
#[tokio::test]
async fn clones_share_one_limit() {
    let probe = Probe::per_second(5);
    let service = probe.layer().layer(service_fn(say_hello));

    let answers = join_all((0..100).map(|_| service.clone().oneshot(get("/")))).await;
    assert_eq!(answers.into_iter().flatten().filter(|answer| answer.status() == 200).count(), 5);
    assert_eq!(probe.counts(), Counts { pass: 5, block: 95, success: 5, ..NOTHING });
}

/// axum#2634
#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn connections_and_routes_share_one_limit() {
    const PATHS: [&str; 3] = ["/a", "/b", "/c"];
    let probe = Probe::per_second(5);
    let app = PATHS.iter().fold(Router::new(), |app, path| app.route(path, routing::get(hello)));
    let server = serve_axum(app.layer(probe.layer())).await;

    let connections = (0..50).map(|first| async move {
        let (mut client, mut statuses) = (client(server, Version::HTTP_11), Vec::new());
        for path in PATHS.iter().cycle().skip(first).take(30) {
            statuses.push(send(&mut client, get(path)).await.status());
        }
        statuses
    });
    let statuses = join_all(connections).await.concat();

    let count = |wanted: u16| statuses.iter().filter(|&&status| status == wanted).count();
    assert_eq!((count(200), count(429)), (5, 1495));
    probe.reaches(Counts { pass: 5, block: 1495, success: 5, ..NOTHING }).await;
}

/// tower#408
#[tokio::test]
async fn clones_that_are_ready_and_never_called_take_no_quota() {
    let probe = Probe::per_second(1);
    let mut service = probe.layer().layer(service_fn(|()| ready(Ok::<_, Infallible>(()))));

    let mut idle = vec![service.clone(); 1000];
    for clone in &mut idle {
        clone.ready().await.unwrap();
    }
    assert_eq!(probe.counts(), NOTHING);

    service.ready().await.unwrap().call(()).await.unwrap();
    assert_eq!(probe.counts(), SUCCEEDED);
}

/// tower-governor#65
#[test]
fn retry_after_is_never_rounded_down() {
    for (wait, seconds) in [(200, "1"), (1900, "2"), (2000, "2")] {
        let refusal = through(Probe::spent_for(ms(wait)).layer(), get("/"), Response::default());
        assert_eq!(header(&refusal, "retry-after"), Some(seconds), "{wait} ms");
    }
}

/// grpc-rust#1616
#[tokio::test]
async fn one_layer_refuses_grpc_and_json_each_in_its_own_way() {
    let app = Routes::new(Puppet).into_axum_router().route("/", routing::post(hello));
    let server = serve_axum(app.layer(Probe::per_second(0).layer())).await;
    let mut client = client(server, Version::HTTP_2);

    let raw = send(&mut client, post("application/grpc")).await;
    assert_eq!((raw.status().as_u16(), header(&raw, "grpc-status")), (200, Some("8")));
    let status = grpc::unary(&grpc::connect(server).await, grpc::OK).await.unwrap_err();
    assert_eq!(status.code(), tonic::Code::ResourceExhausted);

    let json = send(&mut client, post("application/json")).await;
    assert_eq!((json.status().as_u16(), header(&json, "grpc-status")), (429, None));
}

/// iota#12137
#[cfg(feature = "tonic")]
#[tokio::test]
async fn each_added_service_keeps_its_own_limit() {
    use tonic_health::pb::{HealthCheckRequest, health_client::HealthClient};

    let (puppet, health) = (Probe::per_second(1), Probe::per_second(2));
    let (incoming, address) = grpc::incoming();
    let server = tonic::transport::Server::builder()
        .add_service(puppet.layer().layer(Puppet))
        .add_service(health.layer().layer(tonic_health::server::health_reporter().1));
    tokio::spawn(server.serve_with_incoming(incoming));
    let channel = grpc::connect(address).await;

    grpc::assert_serves_then_refuses(&puppet, &channel).await;
    let mut client = HealthClient::new(channel);
    for n in 0..3 {
        assert_eq!(client.check(HealthCheckRequest::default()).await.is_ok(), n < 2);
    }
    health.reaches(Counts { pass: 2, block: 1, success: 2, ..NOTHING }).await;
}

/// governor#66
#[tokio::test]
async fn the_statistics_say_what_happened_and_reading_them_changes_nothing() {
    let probe = Probe::per_second(10);
    let mut service = probe.layer().layer(service_fn(|n: u32| {
        probe.clock.advance(ms(20));
        ready(if n < 3 { Err("down") } else { Ok(()) })
    }));

    for n in 0..15 {
        let result = service.ready().await.unwrap().call(n).await;
        assert_eq!(result.is_ok(), (3..10).contains(&n));
        assert_eq!(probe.stats.last_second(), probe.stats.last_second());
    }

    assert_eq!(probe.counts(), Counts { pass: 10, block: 5, success: 7, exception: 3, ..NOTHING });
    let total = probe.stats.total();
    assert_eq!(total.rt.as_ref().unwrap().mean(), ms(20));
    assert_eq!(probe.stats.last_second(), total);
    assert_eq!(probe.stats.last_minute(), total);
}
