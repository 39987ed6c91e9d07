//! Header keys in the store.

use tower_sliding_window::SlidingWindowLayer;
use tower_sliding_window::key::Header;

use crate::support::server::Server;
use crate::support::*;

#[tokio::test]
async fn equal_spellings_have_the_digest_of_the_usual_one() {
    let server = Server::start();
    let limiter = replica(&server, "9/min per key").await;
    for (name, values) in [
        ("host", ["a.test", "A.test", "a.test:80"]),
        ("authorization", ["Bearer abc", "bearer abc", "Bearer   abc"]),
    ] {
        let app = App::new(SlidingWindowLayer::from(limiter.clone()).key_by(Header::new(name)));
        for value in values {
            assert_eq!(app.status(&format!("/\n{name}: {value}")).await, 200);
        }
        assert_eq!(used(&limiter, key(values[0])).await, [3], "{name}");
    }
}
