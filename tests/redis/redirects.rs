//! Refunds of redirects under a shared limit.

use axum::response::{IntoResponse, Redirect};
use axum::{Extension, Router, body::Body, extract::RawQuery, routing::get};
use tower::ServiceExt;
use tower_sliding_window::{Outcome, Registry, RulesLoader, SlidingWindowLayer};

use crate::support::server::Server;
use crate::support::{replica, request, store};

async fn log_in(RawQuery(password): RawQuery) -> impl IntoResponse {
    let outcome = (password.as_deref() == Some("correct")).then_some(Extension(Outcome::Success));
    (outcome, Redirect::to("/"))
}

#[tokio::test]
async fn a_redirect_is_refunded_only_if_its_handler_states_success() {
    let (server, rule) = (Server::start(), "5/h (refund on success)");
    let registry = Registry::new();
    let rules = format!("rule = [{{ name = 'login', limit = '{rule}', shared = true }}]");
    let loader = RulesLoader::new(&registry).store(&store(&server).await);
    loader.apply(&toml::from_str(&rules).unwrap()).unwrap();

    let router = Router::new().route("/", get(log_in));
    for app in [
        router.clone().layer(SlidingWindowLayer::from(replica(&server, rule).await)),
        router.layer(SlidingWindowLayer::from(registry)),
    ] {
        // An `Upgrade` header adds a `CallHandle`, which must not change the refund.
        for (text, expected) in [("/?correct", 30), ("/?correct\nupgrade: h2c", 30), ("/?wrong", 5)]
        {
            let mut served_count = 0;
            for _ in 0..30 {
                let response = app.clone().oneshot(request(text).map(Body::from)).await.unwrap();
                served_count += u32::from(response.status() == 303);
            }
            assert_eq!(served_count, expected, "{text}");
        }
    }
}
