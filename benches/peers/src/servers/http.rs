//! axum under `wrk`.

use std::convert::Infallible;
use std::net::SocketAddr;
use std::process::Command;
use std::sync::Arc;

use axum::body::{Body, Bytes};
use axum::serve::ListenerExt;
use axum::{Router, ServiceExt as _, routing::get};
use tokio::net::TcpListener;
use tonic::codegen::tokio_stream;
use tower::BoxError;
use tower_sliding_window::key::ClientAddress;

use super::setups::{Setup, Setups, StackBody};
use super::{BROWSER_HEADERS, CALLERS, KEYS, LONGEST_LOAD, PIECES, Size, Stack, Switch};

pub const AXUM: Stack = Stack { name: "axum", serve, load };

impl StackBody for Body {
    fn wrap(
        body: impl http_body::Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
    ) -> Self {
        Self::new(body)
    }

    fn peer() -> ClientAddress {
        ClientAddress::axum()
    }
}

fn serve(listener: TcpListener, setups: &Setups) -> Arc<Switch> {
    let pieces = || tokio_stream::iter([Ok::<_, Infallible>("a piece of the answer\n"); PIECES]);
    let app = Router::new()
        .route("/shop/hello", get(async || "hello"))
        .route("/shop/catalogue/{kind}/items/{id}", get(async move || Body::from_stream(pieces())));
    let apply = |setup: Setup<_, Body>| app.clone().layer(setup.layer).with_state::<()>(());
    let (switch, app) = Switch::between(setups.all("/shop/*"), apply);
    let app = app.into_make_service_with_connect_info::<SocketAddr>();
    // Otherwise each streamed answer waits 40 ms for an acknowledgement.
    let listener = listener.tap_io(|stream| stream.set_nodelay(true).unwrap());
    tokio::spawn(axum::serve(listener, app).into_future());
    switch
}

fn load(address: SocketAddr, size: Size) -> Command {
    let (path, keys, headers) = match size {
        Size::Small => ("/shop/hello", 1, &[][..]),
        Size::Large => ("/shop/catalogue/shoes/items/42?colour=red", KEYS, &BROWSER_HEADERS[..]),
    };
    let mut wrk = Command::new("wrk");
    wrk.args(["-t1", &format!("-c{CALLERS}"), &format!("-d{}s", LONGEST_LOAD.as_secs())]);
    for (name, value) in headers {
        wrk.args(["-H", &format!("{name}: {value}")]);
    }
    wrk.args(["-s", concat!(env!("CARGO_MANIFEST_DIR"), "/src/servers/keys.lua")]);
    wrk.args([format!("http://{address}{path}"), keys.to_string()]);
    wrk
}
