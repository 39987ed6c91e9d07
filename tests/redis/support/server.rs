//! Real servers, each of which ends with its value. `REDIS_SERVER` names the program, so that
//! `valkey-server` can take the place of `redis-server`.

use std::net::{TcpListener, UdpSocket};
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::sync::Mutex;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::{Duration, Instant};
use std::{env, fs, process, thread};

use redis::{Client, Cmd, Connection, FromRedisValue, InfoDict, RedisResult};
use tempfile::TempDir;

/// Only a failing test gets near this.
pub(crate) const PATIENCE: Duration = Duration::from_mins(1);

/// A loopback port that stays a test's own while its server is down. It is below those that the
/// system hands out, and other tests keep off it because its UDP twin is taken.
pub(crate) struct Port(UdpSocket);

impl Port {
    pub(crate) fn reserve() -> Self {
        static TRIED: AtomicU32 = AtomicU32::new(0);
        let try_next = |_| {
            let offset = (process::id() % 100 * 200 + TRIED.fetch_add(1, Relaxed)) % 20_000;
            let address = ("127.0.0.1", 12_000 + offset as u16);
            UdpSocket::bind(address).ok().filter(|_| TcpListener::bind(address).is_ok())
        };
        Self((0..1_000).find_map(try_next).expect("a port is free"))
    }

    pub(crate) fn number(&self) -> u16 {
        self.0.local_addr().unwrap().port()
    }
}

struct Process {
    server: Child,
    /// Kills the server when its input closes, as it does even if the tests abort.
    watchdog: Child,
}

impl Process {
    fn watched(server: Child) -> Self {
        let script = format!("read nothing; kill -KILL {}", server.id());
        let watchdog = Command::new("sh").args(["-c", &script]).stdin(Stdio::piped()).spawn();
        Self { server, watchdog: watchdog.unwrap() }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        for child in [&mut self.watchdog, &mut self.server] {
            // A failure here must not hide the test's own.
            let _ = child.kill().and_then(|()| child.wait());
        }
    }
}

pub(crate) struct Server {
    process: Option<Process>,
    port: Port,
    folder: TempDir,
    is_sentinel: bool,
    /// The test's own, which outlasts a change of password.
    connection: Mutex<Option<Connection>>,
}

impl Server {
    pub(crate) fn start() -> Self {
        Self::with("")
    }

    /// Starts one with these lines in its configuration.
    pub(crate) fn with(settings: &str) -> Self {
        let mut server = Self::stopped(settings);
        server.run();
        server
    }

    pub(crate) fn stopped(settings: &str) -> Self {
        let (port, folder) = (Port::reserve(), TempDir::new().unwrap());
        let is_sentinel = settings.starts_with("sentinel");
        let storage = if is_sentinel { "" } else { "save ''\nrepl-diskless-sync-delay 0" };
        let (number, path) = (port.number(), folder.path().display());
        let all = format!(
            "bind 127.0.0.1\nport {number}\nunixsocket '{path}/socket'\ndir '{path}'\n\
             logfile log\n{storage}\n{settings}\n"
        );
        fs::write(folder.path().join("conf"), all).unwrap();
        Self { port, folder, is_sentinel, process: None, connection: Mutex::default() }
    }

    /// Returns when it answers.
    pub(crate) fn run(&mut self) {
        let program = env::var("REDIS_SERVER").unwrap_or("redis-server".into());
        let mut command = Command::new(&program);
        command.arg(self.path("conf")).args(self.is_sentinel.then_some("--sentinel"));
        let spawned = command.stdin(Stdio::null()).spawn();
        let child = spawned.unwrap_or_else(|error| panic!("cannot run {program}: {error}"));
        let mut process = Process::watched(child);

        let (client, start) = (Client::open(self.socket_url()).unwrap(), Instant::now());
        let connection = loop {
            if let Ok(connection) = client.get_connection() {
                break connection;
            }
            let is_running = process.server.try_wait().unwrap().is_none();
            let log = || fs::read_to_string(self.folder.path().join("log")).unwrap_or_default();
            assert!(is_running && start.elapsed() < PATIENCE, "{program} did not start\n{}", log());
            thread::sleep(Duration::from_millis(2));
        };
        connection.set_read_timeout(Some(PATIENCE)).unwrap();
        (self.process, self.connection) = (Some(process), Mutex::new(Some(connection)));
    }

    pub(crate) fn kill(&mut self) {
        self.process = None;
    }

    /// Sends `STOP` or `CONT`.
    pub(crate) fn signal(&self, name: &str) {
        let kill = format!("kill -{name} {}", self.process.as_ref().unwrap().server.id());
        assert!(Command::new("sh").args(["-c", &kill]).status().unwrap().success());
    }

    fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub(crate) fn port(&self) -> u16 {
        self.port.number()
    }

    pub(crate) fn url(&self) -> String {
        format!("redis://127.0.0.1:{}", self.port())
    }

    pub(crate) fn socket_url(&self) -> String {
        format!("unix://{}", self.path("socket").display())
    }

    pub(crate) fn send<T: FromRedisValue>(&self, command: &Cmd) -> RedisResult<T> {
        command.query(self.connection.lock().unwrap().as_mut().expect("the server has been run"))
    }

    /// Runs a command whose words are parted by spaces.
    #[track_caller]
    pub(crate) fn query<T: FromRedisValue>(&self, line: &str) -> T {
        match self.send(Cmd::new().arg(Vec::from_iter(line.split(' ')))) {
            Ok(reply) => reply,
            Err(error) => panic!("{line}: {error}"),
        }
    }

    #[track_caller]
    pub(crate) fn order(&self, line: &str) {
        self.query(line)
    }

    pub(crate) fn info(&self, field: &str) -> String {
        self.query::<InfoDict>("INFO everything").get(field).unwrap_or_default()
    }

    /// In order, and without those of health checks.
    pub(crate) fn keys(&self) -> Vec<String> {
        let mut keys: Vec<String> = self.query("KEYS *");
        keys.retain(|key| !key.contains(":probe-"));
        keys.sort();
        keys
    }

    /// With those of health checks, of which a store makes one a second.
    pub(crate) fn script_calls(&self) -> u64 {
        let calls = |field| {
            let line = self.info(field);
            line.split(['=', ',']).nth(1).map_or(0, |calls| calls.parse().unwrap())
        };
        calls("cmdstat_eval") + calls("cmdstat_evalsha")
    }
}
