//! Times tower-sliding-window beside other rate limiters. An argument picks the rows whose name
//! contains it, and `picture` prints `docs/burst.svg`.

mod keyed;
mod limiters;
mod measure;
mod overall;
mod peak;
mod picture;
#[cfg(feature = "redis")]
mod redis_server;
mod servers;
mod service;
#[cfg(feature = "redis")]
mod shared;
mod table;
mod waiting;

fn main() {
    let mut arguments = std::env::args().skip(1);
    let filter = arguments.next().unwrap_or_default();
    if filter == servers::CLIENT_COMMAND {
        return servers::client(arguments);
    }
    // Only tower's `RateLimit` needs it, for its timer.
    let runtime =
        tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_time().build();
    let runtime = runtime.unwrap();
    let _in_scope = runtime.enter();

    if filter == "picture" {
        return print!("{}", picture::svg(&peak::of_each()));
    }
    overall::run(&filter);
    overall::run_buckets(&filter);
    keyed::run(&filter);
    servers::run(&filter);
    waiting::run(&filter);
    #[cfg(feature = "redis")]
    shared::run(&filter);
}
