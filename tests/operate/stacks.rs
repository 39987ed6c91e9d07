//! The registry's layer in axum, hyper and tonic.

use axum::{Router, routing::get};
use tonic::Code;
use tonic::transport::Server;
use tower::{Layer, service_fn};

use crate::layer_support::grpc::{self, End, OK, Puppet, REPLY, UNARY};
use crate::layer_support::http::{hello, say_hello, send};
use crate::layer_support::net::{VERSIONS, client, serve_hyper};
use crate::support::files::PATIENCE;
use crate::support::{IntoRequest, Rig};

async fn statuses<const N: usize>(mut app: Router, requests: [&str; N]) -> [u16; N] {
    let mut statuses = [0; N];
    for (status, request) in statuses.iter_mut().zip(requests) {
        *status = send(&mut app, request.into_request()).await.status().as_u16();
    }
    statuses
}

fn users() -> Router {
    Router::new().route("/users/{user}", get(hello)).route("/users/me", get(hello))
}

#[tokio::test]
async fn a_template_leaves_out_what_the_router_serves_by_name() {
    let rig = Rig::new(&["name='user', route='/users/{id}', limit='1/s'"]);
    let requests = ["/users/1", "/users/2", "/users/me", "/users/%6De"];
    assert_eq!(statuses(users().layer(rig.layer()), requests).await, [200, 429, 200, 429]);
}

#[tokio::test]
async fn paths_are_whole_wherever_the_layer_stands_in_a_nest() {
    let rig = Rig::new(&["name='user', route='/api/users/{id}', limit='0/s'"]);
    for app in [
        Router::new().nest("/api", users()).layer(rig.layer()),
        Router::new().nest("/api", users().layer(rig.layer())),
        Router::new().nest("/api", users().route_layer(rig.layer())),
        Router::new().nest_service("/api", users().layer(rig.layer())),
    ] {
        let requests = ["/api/users/1", "/api/users/me", "/users/1"];
        assert_eq!(statuses(app, requests).await, [429, 200, 404]);
    }
}

#[tokio::test]
async fn no_request_reaches_a_handler_past_the_rule_with_its_template() {
    let paths = ["/a//b", "/a/1/b", "/a///b", "//x", "/files//", "/files///", "/files//a", "/c//"];
    for template in ["/a/{id}/b", "/{tenant}/x", "/files/{*path}", "/c/{id}/"] {
        let rig = Rig::new(&[format!("name='closed', route='{template}', limit='0/s'")]);
        let app = Router::new().route(template, get(hello)).layer(rig.layer());
        let statuses = statuses(app, paths).await;
        assert!(statuses.contains(&429) && !statuses.contains(&200), "{template}: {statuses:?}");
    }
}

#[tokio::test]
async fn keying_by_route_gives_each_template_one_allowance() {
    let rig = Rig::new(&["name='each', limit='1/s', key='route'"]);
    let requests = ["/users/1", "/users/2", "/users/me", "/nowhere", "/elsewhere"];
    assert_eq!(statuses(users().layer(rig.layer()), requests).await, [200, 429, 200, 404, 429]);
}

#[tokio::test]
async fn hyper_needs_no_router() {
    for version in VERSIONS {
        let rig = Rig::new(&["name='user', route='GET /users/{id}', limit='1/s'"]);
        let server = serve_hyper(rig.layer().layer(service_fn(say_hello))).await;
        let mut client = client(server, version);
        for (request, status) in [("/users/1", 200), ("/users/2", 429), ("PUT /users/2", 200)] {
            assert_eq!(send(&mut client, request.into_request()).await.status(), status);
        }
        assert_eq!(rig.passes_and_blocks("user"), (1, 1));
    }
}

#[tokio::test]
async fn tonic_is_limited_by_method_and_by_service() {
    let rig = Rig::new(&[
        &format!("name='unary', route='{UNARY}', limit='1/s'"),
        "name='service', route='/test.Puppet/*', limit='2/s', key='grpc-method'",
    ]);
    let (incoming, address) = grpc::incoming();
    let server = Server::builder().layer(rig.layer()).add_service(Puppet);
    tokio::spawn(server.serve_with_incoming(incoming));
    let channel = grpc::connect(address).await;

    assert_eq!(grpc::unary(&channel, OK).await.unwrap(), REPLY);
    let refusal = grpc::unary(&channel, OK).await.unwrap_err();
    assert_eq!((refusal.code(), grpc::pushback(&refusal)), (Code::ResourceExhausted, Some("1000")));

    for _ in 0..2 {
        let mut replies = grpc::stream(&channel, End::With(Code::Internal)).await.unwrap();
        assert_eq!(replies.message().await.unwrap(), Some(REPLY));
        assert_eq!(replies.message().await.unwrap_err().code(), Code::Internal);
    }
    assert_eq!(grpc::stream(&channel, OK).await.unwrap_err().code(), Code::ResourceExhausted);

    let ended = async {
        while rig.stats("service").in_flight() > 0 {
            tokio::task::yield_now().await;
        }
    };
    tokio::time::timeout(PATIENCE, ended).await.unwrap();
    let total = rig.total("service");
    assert_eq!((total.success, total.exception, total.block), (1, 2, 1));
}
