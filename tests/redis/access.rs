//! Logging in, TLS, and settings that are wrong.

use std::fs;
use std::time::Duration;

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, IsCa, KeyPair};
use tempfile::TempDir;
use tower_sliding_window::{RedisConfig, Registry, RulesLoader, SlidingWindowLayer};

use crate::support::log::Log;
use crate::support::server::{Port, Server};
use crate::support::*;

/// The rights that `docs/redis.md` asks for.
pub(crate) const ACL: &str =
    "ACL SETUSER limiter on >sesame ~tsw:* +eval +evalsha +time +mget +set";

async fn assert_works(config: RedisConfig) {
    let limiter = limiter(&connected(config).await, "9/h and 2/h per key");
    assert_eq!((passes(&limiter, key("ann"), 3).await, counts(&limiter)), (2, (2, 1, 0)));
}

/// Returns the log, with all that can be printed of the store and its users.
async fn assert_falls_back(config: RedisConfig) -> String {
    let log = Log::start();
    let store = config.open().unwrap();
    let limiter = limiter(&store, "2/h");
    assert_eq!((passes(&limiter, ANYONE, 3).await, counts(&limiter)), (2, (2, 1, 3)));
    let loader = RulesLoader::new(&Registry::new()).store(&store);
    let layer = SlidingWindowLayer::from(limiter.clone());
    format!("{}{config:?} {store:?} {limiter:?} {layer:?} {loader:?}", log.text())
}

#[tokio::test]
async fn a_password_and_a_database() {
    let server = Server::start();
    server.order("CONFIG SET requirepass open/sesame");
    assert_works(config(server.url().replace("//", "//:open%2Fsesame@") + "/3")).await;
    server.order("SELECT 3");
    assert_eq!(server.keys().len(), 2);
}

#[tokio::test]
async fn a_user_with_only_the_documented_rights() {
    let rights = ACL.split_once("sesame ").unwrap().1;
    assert!(include_str!("../../docs/redis.md").contains(&format!("`{rights}`")));
    let server = Server::start();
    server.order(ACL);
    let url = server.url().replace("//", "//limiter:sesame@");
    assert_works(config(&url)).await;
    server.order("ACL SETUSER limiter +select");
    assert_works(config(url + "/1")).await;
}

#[tokio::test]
async fn a_unix_socket() {
    let server = Server::start();
    assert_works(config(server.socket_url())).await;
}

#[tokio::test]
async fn a_failed_login_is_logged_with_its_cause_and_no_password() {
    let (server, dead) = (Server::start(), Server::stopped(""));
    server.order("CONFIG SET requirepass sesame");
    // Its error for an unknown command repeats the arguments.
    let no_login = Server::with("rename-command AUTH ''\nrename-command HELLO ''");
    let login = |server: &Server| server.url().replace("//", "//:hunter2@");
    for (config, cause) in [
        (config(login(&server)), "password"),
        (config(login(&server) + "?protocol=resp3"), "password"),
        (config(server.url()), "authentication"),
        (config(login(&dead)), "refused"),
        (config(server.socket_url() + "?pass=hunter2"), "password"),
        (config("redis://:hunter2@main").sentinel(login(&server)), "password"),
        (config(login(&no_login)), "log in"),
        (config(login(&no_login) + "?protocol=resp3"), "log in"),
    ] {
        let printed = assert_falls_back(config.secret("hunter2")).await.to_lowercase();
        assert!(printed.contains(cause) && !printed.contains("hunter2"), "{printed}");
    }
}

#[test]
fn bad_settings_are_errors_without_the_password() {
    let dead = Server::stopped("");
    let url = dead.url().replace("//", "//:hunter2@");
    let (good, secure) = (RedisConfig::new(&url), RedisConfig::new(url.replace("redis", "rediss")));
    for (config, cause) in [
        (RedisConfig::new(url.replace("redis", "http")), "not a Redis URL"),
        (RedisConfig::new(url.replace("hunter2", "hunter2/x")), "percent-encoded"),
        (RedisConfig::new(format!("{url}/hunter2")), "not a Redis URL"),
        (good.clone().deadline(Duration::ZERO), "deadline"),
        (good.clone().deadline(Duration::MAX), "deadline"),
        (good.clone().or_node(&url).sentinel(&url), "no Sentinels"),
        (RedisConfig::new(dead.socket_url()).sentinel(&url), "name"),
        (good.root_certificates("hunter2"), "rediss://"),
        (secure.clone().root_certificates("hunter2"), "certificates"),
        (secure.client_certificate("hunter2", "hunter2"), "certificates"),
    ] {
        let printed = format!("{:?}", config.open().expect_err(cause));
        assert!(printed.contains(cause) && !printed.contains("hunter2"), "{printed}");
    }
}

struct Authority(CertifiedIssuer<'static, KeyPair>);

impl Authority {
    fn new() -> Self {
        let mut params = CertificateParams::default();
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params.distinguished_name.push(rcgen::DnType::CommonName, "root");
        Self(CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap())
    }

    /// A certificate for `name`, and its key.
    fn issue(&self, name: &str) -> (String, String) {
        let (params, key) = (CertificateParams::new([name.into()]), KeyPair::generate());
        let key = key.unwrap();
        (params.unwrap().signed_by(&key, &self.0).unwrap().pem(), key.serialize_pem())
    }

    /// A server with these settings that also speaks TLS, on the port returned.
    fn server(&self, settings: &str) -> (Server, Port, TempDir) {
        self.start_server_named("127.0.0.1", settings)
    }

    fn start_server_named(&self, name: &str, settings: &str) -> (Server, Port, TempDir) {
        let (folder, port) = (TempDir::new().unwrap(), Port::reserve());
        let (certificate, key) = self.issue(name);
        let mut settings = format!("{settings}\ntls-port {}\ntls-auth-clients no\n", port.number());
        for (name, pem) in [("cert", certificate), ("key", key), ("ca-cert", self.0.pem())] {
            let path = folder.path().join(name);
            fs::write(&path, pem).unwrap();
            settings += &format!("tls-{name}-file '{}'\n", path.display());
        }
        (Server::with(&settings), port, folder)
    }
}

fn secure_url(port: &Port) -> String {
    format!("rediss://127.0.0.1:{}", port.number())
}

#[tokio::test]
async fn tls_to_a_primary_that_a_sentinel_names() {
    let authority = Authority::new();
    let (primary, port, _files) = authority.server("");
    let watch = format!("sentinel monitor main 127.0.0.1 {} 1\ntls-replication yes", port.number());
    let (_sentinel, port, _files) = authority.server(&watch);
    let config = config("rediss://main").sentinel(secure_url(&port));
    assert_works(config.root_certificates(authority.0.pem())).await;
    assert_eq!(primary.keys().len(), 2);
}

#[tokio::test]
async fn tls_to_a_node_that_a_cluster_names() {
    let (authority, bus) = (Authority::new(), Port::reserve());
    let settings = format!("cluster-enabled yes\ntls-cluster yes\ncluster-port {}", bus.number());
    let (node, port, _files) = authority.server(&settings);
    node.order("CLUSTER ADDSLOTSRANGE 0 16383");
    assert_works(config(secure_url(&port)).root_certificates(authority.0.pem())).await;
    assert_eq!(node.keys().len(), 2);
}

#[tokio::test]
async fn tls_to_a_cluster_that_announces_addresses() {
    let authority = Authority::new();
    // The seed's certificate is for `localhost`, and the other node's for each of these in turn.
    for (name, hostname) in [("localhost", "''"), ("node.test", "node.test"), ("127.0.0.1", "''")] {
        let buses = [(); 2].map(|()| Port::reserve());
        let [seed_settings, node_settings] = buses.each_ref().map(|bus| {
            let port = bus.number();
            format!("cluster-enabled yes\ntls-cluster yes\ncluster-port {port}\ncluster-announce-ip 127.0.0.1")
        });
        let (seed, seed_port, _files) = authority.start_server_named("localhost", &seed_settings);
        let node_settings = format!("{node_settings}\ncluster-announce-hostname {hostname}");
        let (node, node_port, _files) = authority.start_server_named(name, &node_settings);
        node.order("CLUSTER ADDSLOTSRANGE 0 16383");
        seed.order(&format!("CLUSTER MEET 127.0.0.1 {} {}", node_port.number(), buses[1].number()));

        let config = config(format!("rediss://localhost:{}", seed_port.number()));
        assert_works(config.root_certificates(authority.0.pem())).await;
        assert_eq!(node.keys().len(), 2);
    }
}

#[tokio::test]
async fn a_cluster_user_without_cluster_slots_gets_an_error_that_names_the_permission() {
    let bus = Port::reserve();
    let node = Server::with(&format!("cluster-enabled yes\ncluster-port {}", bus.number()));
    node.order("CLUSTER ADDSLOTSRANGE 0 16383");
    node.order(ACL);
    wait_until!(node.query::<String>("CLUSTER INFO").contains("state:ok"));
    let config = config(node.url().replace("//", "//limiter:sesame@"));
    let printed = assert_falls_back(config.clone()).await;
    assert!(printed.contains("needs the permission `+cluster|slots`"), "{printed}");

    node.order("ACL SETUSER limiter +cluster|slots");
    connected(config).await;
}

#[tokio::test]
async fn tls_with_a_private_root_and_client_certificates() {
    let authority = Authority::new();
    let (server, port, _files) = authority.server("");
    let secure = config(secure_url(&port));
    let trusting = secure.clone().root_certificates(authority.0.pem());
    assert_works(trusting.clone()).await;
    let printed = assert_falls_back(secure.root_certificates(Authority::new().0.pem())).await;
    assert!(printed.contains("certificate"), "{printed}");

    server.order("CONFIG SET tls-auth-clients yes");
    assert_falls_back(trusting.clone()).await;
    let (certificate, key) = authority.issue("127.0.0.1");
    assert_works(trusting.client_certificate(certificate, key).prefix("second")).await;
}
