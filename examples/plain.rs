//! Limits a service that does not speak HTTP. A refusal is an error that says how long to wait.
//!
//! `cargo run --example plain`

use tower::{BoxError, Service, ServiceBuilder, ServiceExt};
use tower_sliding_window::{PlainRequest, Rejected, Rule, SlidingWindowLayer};

struct Email {
    to: &'static str,
}

// For a request type from another crate, call `.reject_with_error()` on the layer instead.
impl PlainRequest for Email {}

async fn deliver(email: Email) -> Result<(), BoxError> {
    if email.to.contains('@') { Ok(()) } else { Err("not an address".into()) }
}

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    let layer = SlidingWindowLayer::new(Rule::per_second(2));
    let stats = layer.stats();
    let mut mailer = ServiceBuilder::new().layer(layer).service_fn(deliver);

    for to in ["ada@example.com", "bob@example.com", "cy@example.com", "dee", "eve@example.com"] {
        loop {
            let Err(error) = mailer.ready().await?.call(Email { to }).await else {
                println!("{to:<16} sent");
                break;
            };
            println!("{to:<16} {error}");
            match error.downcast_ref::<Rejected>().and_then(Rejected::retry_after) {
                Some(wait) => tokio::time::sleep(wait).await,
                None => break,
            }
        }
    }

    println!("\nIn total: {}", stats.total());
    Ok(())
}
