//! A `redis-server` of the benchmark's own.

use std::net::{TcpListener, TcpStream};
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use tower_sliding_window::{RedisConfig, RedisStore};

pub struct Server {
    process: Child,
    pub url: String,
}

impl Server {
    pub fn start() -> Self {
        let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
        let mut command = Command::new("redis-server");
        command.args(["--bind", "127.0.0.1", "--save", "", "--port", &port.to_string()]);
        let process = command.stdout(Stdio::null()).spawn().expect("redis-server is on PATH");
        let server = Self { process, url: format!("redis://127.0.0.1:{port}") };
        let is_up = |_| {
            std::thread::sleep(Duration::from_millis(10));
            TcpStream::connect(("127.0.0.1", port)).is_ok()
        };
        assert!((0..500).any(is_up), "redis-server did not start");
        server
    }

    /// A store that has connected, and is too patient to fall back.
    pub fn store(&self) -> RedisStore {
        let store = RedisConfig::new(&self.url).deadline(Duration::from_secs(5)).open().unwrap();
        while !store.is_up() {
            std::thread::sleep(Duration::from_millis(1));
        }
        store
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.process.kill().and_then(|()| self.process.wait()).unwrap();
    }
}
