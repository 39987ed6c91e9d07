//! Shared limits beside tower-rate-limiter's Redis store, on one `redis-server` that it starts.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

use redis::aio::MultiplexedConnection;
use tokio::task::JoinSet;
use tower_rate_limiter::Store;
use tower_sliding_window::{Outcome, Rule, SharedCall, SharedLimiter};

use crate::redis_server::Server;
use crate::table::is_wanted;

const ROUNDS: usize = 9;
const TURN: Duration = Duration::from_millis(300);
const WINDOW: Duration = Duration::from_mins(1);
const PLENTY: u64 = 1 << 40;

#[derive(Clone, Copy)]
struct Row {
    name: &'static str,
    tasks: usize,
    /// The tasks are spread over this many connections, as over processes.
    replicas: usize,
    keys: usize,
    limit: u64,
    /// Each key is called once, on an empty server.
    is_cold: bool,
    /// Otherwise each call goes to Redis, as it does under a small limit.
    can_lease: bool,
}

const HOT: Row = Row {
    name: "redis: hot key, admitted",
    tasks: 256,
    replicas: 1,
    keys: 1,
    limit: PLENTY,
    is_cold: false,
    can_lease: true,
};
const UNLEASED: Row = Row { name: "redis: hot key, admitted, no leases", can_lease: false, ..HOT };
const ROWS: [Row; 8] = [
    HOT,
    Row { tasks: 1, ..HOT },
    UNLEASED,
    Row { tasks: 1, ..UNLEASED },
    Row { name: "redis: hot key, refused", limit: 1, ..HOT },
    Row { name: "redis: 100,000 cold keys", keys: 100_000, limit: 60, is_cold: true, ..HOT },
    Row { name: "redis: 1,000 busy keys", keys: 1_000, ..HOT },
    Row {
        name: "redis: 1,000 busy keys, a replica for each task",
        keys: 1_000,
        tasks: 64,
        replicas: 64,
        ..HOT
    },
];

/// What one turn took.
#[derive(Clone, Copy)]
struct Cost {
    per_second: f64,
    scripts_per_decision: f64,
    server_micros_per_decision: f64,
    bytes_per_key: f64,
}

pub fn run(filter: &str) {
    let rows: Vec<_> = ROWS.iter().filter(|row| is_wanted(filter, row.name)).copied().collect();
    if rows.is_empty() {
        return;
    }
    let server = Server::start();
    // A thread of its own, since `main` is inside another runtime.
    let measure = || tokio::runtime::Runtime::new().unwrap().block_on(table(&server, &rows));
    std::thread::scope(|scope| scope.spawn(measure).join().unwrap());
}

async fn table(server: &Server, rows: &[Row]) {
    let client = redis::Client::open(server.url.as_str()).unwrap();
    let connection = client.get_multiplexed_async_connection().await.unwrap();

    print!("\n| us / tower-rate-limiter | tasks | decisions per second | ratio |");
    println!(" script calls per decision | server's µs per decision | bytes per key |");
    println!("|---|{}", "--:|".repeat(6));
    for &row in rows {
        let (mut ours, mut theirs) = (Vec::new(), Vec::new());
        for _ in 0..ROUNDS {
            ours.push(our_turn(row, server, connection.clone()).await);
            theirs.push(their_turn(row, &client, connection.clone()).await);
        }
        let [us, peer] = [ours, theirs].map(|mut turns| {
            turns.sort_by(|a, b| a.per_second.total_cmp(&b.per_second));
            turns[ROUNDS / 2]
        });
        let both = |of: fn(Cost) -> f64, digits: usize| {
            format!("{:.digits$} / {:.digits$}", of(us), of(peer))
        };
        println!(
            "| {} | {} | {} | {:.1}x | {} | {} | {} |",
            row.name,
            row.tasks,
            both(|cost| cost.per_second, 0),
            us.per_second / peer.per_second,
            both(|cost| cost.scripts_per_decision, 3),
            both(|cost| cost.server_micros_per_decision, 2),
            if row.keys > 1 && row.replicas == 1 {
                both(|cost| cost.bytes_per_key, 0)
            } else {
                String::new()
            },
        );
    }
}

async fn our_turn(row: Row, server: &Server, connection: MultiplexedConnection) -> Cost {
    let rule = Rule::new(row.limit, WINDOW).per_key();
    let rule = if row.can_lease { rule } else { rule.refund_on(Outcome::Exception) };
    let mut limiters = Vec::new();
    for _ in 0..row.replicas {
        limiters.push(SharedLimiter::new(&server.store(), "api", rule.clone()).unwrap());
    }
    let spawn = |job: Job| {
        let limiter = limiters[job.first % row.replicas].clone();
        tokio::spawn(job.run(async move |key: &str| {
            let verdict = limiter.try_acquire_with(SharedCall::new().key(key)).await;
            verdict.map(|permit| permit.finish(Outcome::Success)).is_ok()
        }))
    };
    let cost = turn(row, connection, spawn).await;
    let faults: u64 = limiters.iter().map(|limiter| limiter.stats().total().store_fault).sum();
    assert_eq!(faults, 0, "Redis did not make every decision");
    cost
}

async fn their_turn(row: Row, client: &redis::Client, connection: MultiplexedConnection) -> Cost {
    let mut stores = Vec::new();
    for _ in 0..row.replicas {
        let connection = client.get_multiplexed_async_connection().await.unwrap();
        stores.push(tower_rate_limiter::RedisStore::new(connection));
    }
    let spawn = |job: Job| {
        let store = stores[job.first % row.replicas].clone();
        tokio::spawn(job.run(async move |key: &str| {
            store.increment(key, WINDOW).await.unwrap().used <= row.limit
        }))
    };
    turn(row, connection, spawn).await
}

/// One task's part of a turn.
struct Job {
    row: Row,
    keys: Arc<[String]>,
    first: usize,
    until: Instant,
    admitted: Arc<AtomicUsize>,
}

impl Job {
    /// Returns the number of decisions.
    async fn run(self, decide: impl AsyncFn(&str) -> bool) -> usize {
        let (mut decisions, mut admitted) = (0, 0);
        for index in (self.first..).step_by(self.row.tasks) {
            let is_over = match self.row.is_cold {
                true => index >= self.keys.len(),
                false => decisions % 8 == 0 && Instant::now() >= self.until,
            };
            if is_over {
                break;
            }
            admitted += usize::from(decide(&self.keys[index % self.keys.len()]).await);
            decisions += 1;
        }
        self.admitted.fetch_add(admitted, Relaxed);
        decisions
    }
}

async fn turn(
    row: Row,
    mut connection: MultiplexedConnection,
    spawn: impl Fn(Job) -> tokio::task::JoinHandle<usize>,
) -> Cost {
    let address = |n: usize| format!("10.{}.{}.{}", n >> 16, n >> 8 & 255, n & 255);
    let (keys, admitted) = ((0..row.keys).map(address).collect::<Arc<_>>(), Arc::default());
    redis::cmd("FLUSHALL").exec_async(&mut connection).await.unwrap();
    let before = Usage::read(&mut connection).await;

    let start = Instant::now();
    let job = |first| {
        let (keys, admitted) = (Arc::clone(&keys), Arc::clone(&admitted));
        Job { row, keys, first, until: start + TURN, admitted }
    };
    let tasks: JoinSet<_> = (0..row.tasks).map(job).map(spawn).collect();
    let decisions: usize = tasks.join_all().await.into_iter().map(Result::unwrap).sum();
    let time = start.elapsed();
    assert_eq!(admitted.load(Relaxed), if row.limit == 1 { 1 } else { decisions });

    let (after, decisions) = (Usage::read(&mut connection).await, decisions as f64);
    Cost {
        per_second: decisions / time.as_secs_f64(),
        scripts_per_decision: (after.scripts - before.scripts) / decisions,
        server_micros_per_decision: (after.cpu_seconds - before.cpu_seconds) * 1e6 / decisions,
        bytes_per_key: (after.bytes - before.bytes) / row.keys as f64,
    }
}

struct Usage {
    scripts: f64,
    cpu_seconds: f64,
    bytes: f64,
}

impl Usage {
    async fn read(connection: &mut MultiplexedConnection) -> Self {
        let info: String = redis::cmd("INFO").arg("all").query_async(connection).await.unwrap();
        let field = |name: &str| {
            let rest = info.lines().find_map(|line| line.strip_prefix(name));
            rest.map_or(0.0, |rest| rest.split(',').next().unwrap().parse().unwrap())
        };
        Self {
            scripts: field("cmdstat_evalsha:calls="),
            cpu_seconds: field("used_cpu_sys:") + field("used_cpu_user:"),
            bytes: field("used_memory:"),
        }
    }
}
