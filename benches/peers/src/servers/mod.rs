//! Real servers on loopback: axum under `wrk`, and tonic under its own client in another process.

mod grpc;
mod http;
mod setups;
mod switch;

use std::net::SocketAddr;
use std::process::{Command, Stdio};
use std::sync::Arc;
use std::time::Duration;

pub use grpc::{CLIENT_COMMAND, client};
use setups::Setups;
use switch::Switch;
use tokio::net::TcpListener;

use crate::table::is_wanted;

const THREADS: [usize; 3] = [1, 2, 64];
const CALLERS: usize = 64;
/// A client that outlives its benchmark stops by itself.
const LONGEST_LOAD: Duration = Duration::from_mins(5);

/// A small call has one key and a short answer. A large one has one of [`KEYS`] keys, a browser's
/// headers, and an answer that is streamed in [`PIECES`].
#[derive(Clone, Copy, PartialEq)]
enum Size {
    Small,
    Large,
}

const KEYS: u32 = 100_000;
const PIECES: usize = 16;
const BROWSER_HEADERS: [(&str, &str); 6] = [
    ("accept", "text/html,application/xhtml+xml,application/xml;q=0.9,*/*;q=0.8"),
    ("accept-language", "en-GB,en;q=0.9,de;q=0.8"),
    ("cookie", "session=0123456789abcdef0123456789abcdef; theme=dark; consent=necessary"),
    ("referer", "https://shop.example/catalogue/shoes?page=2"),
    ("sec-fetch-site", "same-origin"),
    ("x-request-id", "7f3c9a52-1d44-4c1e-9b57-0e8f6a2d3c10"),
];

struct Stack {
    name: &'static str,
    /// Starts a server on the runtime in scope.
    serve: fn(TcpListener, &Setups) -> Arc<Switch>,
    load: fn(SocketAddr, Size) -> Command,
}

pub fn run(filter: &str) {
    for stack in [http::AXUM, grpc::TONIC] {
        for (size, label) in [(Size::Small, "small"), (Size::Large, "large")] {
            let title = format!("servers: {}, {label}", stack.name);
            if !is_wanted(filter, &title) {
                continue;
            }
            // A thread of its own, since `main` is inside another runtime.
            let measure = || THREADS.map(|threads| measure(&stack, size, threads));
            let columns = std::thread::scope(|scope| scope.spawn(measure).join().unwrap());
            println!("\n| {title} | CPU µs per request on 1 / 2 / 64 threads |\n|---|--:|");
            for (row, (name, _)) in columns[0].iter().enumerate() {
                let cell =
                    |cost| if row > 0 { format!("{cost:+.1}") } else { format!("{cost:.1}") };
                let cells = columns.each_ref().map(|column| cell(column[row].1));
                println!("| {name} | {} |", cells.join(" / "));
            }
        }
    }
}

fn measure(stack: &Stack, size: Size, threads: usize) -> Vec<(&'static str, f64)> {
    let mut builder = tokio::runtime::Builder::new_multi_thread();
    let runtime = builder.worker_threads(threads).enable_all().build().unwrap();
    let _in_scope = runtime.enter();
    let listener = runtime.block_on(TcpListener::bind("127.0.0.1:0")).unwrap();
    let mut load = (stack.load)(listener.local_addr().unwrap(), size);
    let setups = Setups::new();
    let switch = (stack.serve)(listener, &setups);
    let mut client = load.stdout(Stdio::null()).spawn().expect("wrk is on PATH");
    let costs = switch.measure();
    client.kill().and_then(|()| client.wait()).unwrap();
    setups.assert_all_were_used();
    costs
}
