//! Asks Sentinels or a Cluster's nodes where the primaries are.

use std::collections::{HashMap, HashSet};
use std::rc::Rc;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use redis::aio::MultiplexedConnection as Connection;
use redis::{ErrorKind, RedisError, RedisResult, Value, cmd, from_redis_value};
use tokio::time::{sleep, timeout};

use super::endpoint::Endpoint;
use super::settings::{Settings, increase_backoff};
use super::timeout::with_timeout;
use super::topology::{Primaries, Topology};

/// A primary that has been replaced accepts writes for a while, so only polling detects a failover.
const SENTINEL_POLL_INTERVAL: Duration = Duration::from_millis(500);
const MIN_REFRESH_INTERVAL: Duration = Duration::from_millis(50);
/// How long the first server is asked alone, before all the others are asked too.
const FIRST_SERVER_LEAD: Duration = Duration::from_millis(30);
const MAX_LOGGED_ERRORS: usize = 256;

#[derive(Default)]
struct Discovery {
    /// The primaries and replicas in the latest `CLUSTER SLOTS` reply.
    cluster_nodes: Vec<Endpoint>,
    /// The Sentinel that answered last.
    sentinel: Option<(Endpoint, Connection)>,
    /// Chooses the server to ask first.
    rotation: usize,
    /// Each server's address with an error that it has had since it last answered.
    logged_errors: HashSet<(String, String)>,
}

pub(super) async fn run_discovery(topology: Rc<Topology>) {
    let (mut discovery, mut backoff) = (Discovery::default(), Duration::ZERO);
    loop {
        let step_timeout = topology.settings.get_connect_timeout(!topology.is_initialized());
        let result = discovery.find_primaries(&topology.settings, step_timeout).await;
        let has_succeeded = result.is_ok();
        match result {
            Ok(primaries) => topology.set_primaries(primaries),
            Err(error) => topology.report_discovery_failure(&error),
        }
        sleep(backoff.max(MIN_REFRESH_INTERVAL)).await;
        if has_succeeded && topology.is_up() {
            backoff = Duration::ZERO;
            let interval =
                discovery.sentinel.as_ref().map_or(Duration::MAX, |_| SENTINEL_POLL_INTERVAL);
            let _timed_out = timeout(interval, topology.refresh_requests.notified()).await;
        } else {
            // The server that answered may be partitioned from the others, and out of date.
            (discovery.rotation, discovery.sentinel) = (discovery.rotation + 1, None);
            backoff = increase_backoff(backoff);
        }
    }
}

impl Discovery {
    /// The first valid reply of any known server, or else the last error.
    async fn find_primaries(
        &mut self,
        settings: &Settings,
        timeout: Duration,
    ) -> RedisResult<Primaries> {
        let has_sentinels = !settings.sentinels.is_empty();
        let query =
            async |(index, (server, connection)): (usize, (Endpoint, Option<Connection>))| {
                if index > 0 {
                    sleep(FIRST_SERVER_LEAD).await;
                }
                let result = async {
                    let mut connection = match connection {
                        Some(connection) => connection,
                        None => server.connect(timeout).await?,
                    };
                    let reply = match has_sentinels {
                        true => {
                            with_timeout(timeout, query_sentinel(settings, &mut connection)).await
                        }
                        false => {
                            with_timeout(timeout, query_node(settings, &server, &mut connection))
                                .await
                        }
                    };
                    RedisResult::Ok((reply?, connection))
                };
                let result = result.await;
                (server, result)
            };
        let mut queries: FuturesUnordered<_> = match self.sentinel.take() {
            Some((server, connection)) => vec![(server, Some(connection))],
            None => self.list_servers(settings).into_iter().map(|server| (server, None)).collect(),
        }
        .into_iter()
        .enumerate()
        .map(&query)
        .collect();

        loop {
            let (server, result) = queries.next().await.expect("the last error ends the loop");
            let address = server.get_address().to_string();
            match result {
                Ok(((primaries, cluster_nodes), connection)) => {
                    self.logged_errors.retain(|(other, _)| *other != address);
                    self.cluster_nodes = cluster_nodes;
                    self.sentinel = has_sentinels.then_some((server, connection));
                    return Ok(primaries);
                }
                Err(error) => {
                    self.log_error(address, &error);
                    if queries.is_empty() {
                        return Err(error);
                    }
                }
            }
        }
    }

    fn list_servers(&self, settings: &Settings) -> Vec<Endpoint> {
        let seeds =
            if settings.sentinels.is_empty() { &settings.nodes } else { &settings.sentinels };
        let mut addresses = HashSet::new();
        let mut servers: Vec<_> =
            seeds.iter().map(Endpoint::new).chain(self.cluster_nodes.iter().cloned()).collect();
        servers.retain(|server| addresses.insert(server.get_address().to_string()));
        let first = self.rotation % servers.len();
        servers.rotate_left(first);
        servers
    }

    fn log_error(&mut self, server: String, error: &RedisError) {
        if self.logged_errors.len() >= MAX_LOGGED_ERRORS {
            self.logged_errors.clear();
        }
        if self.logged_errors.insert((server.clone(), error.to_string())) {
            tracing::warn!(%server, "Redis discovery failed: {error}");
        }
    }
}

/// The primaries, and every node of a Cluster.
type Reply = RedisResult<(Primaries, Vec<Endpoint>)>;

async fn query_sentinel(settings: &Settings, connection: &mut Connection) -> Reply {
    let primary = Endpoint::new(&settings.nodes[0]);
    let (name, _) = primary.get_host_and_port().expect("`RedisConfig::open` rejects a socket path");
    let address: Option<(String, u16)> =
        cmd("SENTINEL").arg("get-master-addr-by-name").arg(name).query_async(connection).await?;
    let (host, port) = address.ok_or_else(|| {
        (
            ErrorKind::InvalidClientConfig,
            "the Sentinel monitors no primary of this name",
            name.into(),
        )
    })?;
    Ok((Primaries::Single(primary.with_address(&host, port).into()), Vec::new()))
}

async fn query_node(settings: &Settings, server: &Endpoint, connection: &mut Connection) -> Reply {
    // A server checks permissions first, so `NOPERM` does not tell whether it is in a Cluster. An
    // `MGET` of keys in two slots does.
    let mut pipeline = redis::pipe();
    pipeline.cmd("CLUSTER").arg("SLOTS").cmd("MGET");
    pipeline.arg(&[0, 1].map(|number| format!("{}{number}", settings.probe_key_prefix)));
    let replies = connection.send_packed_commands(&pipeline, 0, 2).await?;
    let [slots, mget] = replies.try_into().map_err(|_| (ErrorKind::Parse, "expected 2 replies"))?;
    let is_cluster = matches!(&mget, Value::ServerError(error) if matches!(error.code(), "CROSSSLOT" | "CLUSTERDOWN"));
    match slots.extract_error() {
        Ok(slots) => parse_slots(settings, server, slots),
        Err(error) if error.code() == Some("NOPERM") && is_cluster => {
            let message = "in a Cluster, the ACL user needs the permission `+cluster|slots`";
            Err((ErrorKind::InvalidClientConfig, message).into())
        }
        Err(error) if matches!(error.code(), Some("ERR" | "NOPERM")) => {
            Ok((Primaries::Single(server.clone().into()), Vec::new()))
        }
        Err(error) => Err(error),
    }
}

/// Each range is its first and last slots, its primary and its replicas.
fn parse_slots(settings: &Settings, server: &Endpoint, reply: Value) -> Reply {
    let (mut ranges, mut nodes) = (Vec::new(), Vec::new());
    for mut range in from_redis_value::<Vec<Vec<Value>>>(reply)? {
        let members = range.split_off(range.len().min(2));
        let (first, last): (u16, u16) = from_redis_value(Value::Array(range))?;
        for (index, member) in members.into_iter().enumerate() {
            let endpoint = parse_node(settings, server, member)?;
            ranges.extend((index == 0).then(|| (first..=last, endpoint.clone())));
            nodes.push(endpoint);
        }
    }
    if ranges.is_empty() {
        let message = "`CLUSTER SLOTS` is empty: the node is not in a Cluster that has slots";
        return Err((ErrorKind::Client, message).into());
    }
    Ok((Primaries::Cluster(ranges), nodes))
}

/// A node is its host, its port, its ID and, since Redis 7, a map with its other addresses.
fn parse_node(settings: &Settings, server: &Endpoint, node: Value) -> RedisResult<Endpoint> {
    let mut fields: Vec<Value> = from_redis_value(node)?;
    let metadata = fields.drain(fields.len().min(2)..).nth(1);
    let metadata: HashMap<String, String> =
        metadata.and_then(|map| from_redis_value(map).ok()).unwrap_or_default();
    let (host, port): (Option<String>, u16) = from_redis_value(Value::Array(fields))?;
    // `?` stands for a hostname that is preferred but not set.
    let host = match host.as_deref() {
        Some("?") => metadata.get("ip").map(String::as_str),
        host => host,
    };
    let hostname = metadata.get("hostname").map(String::as_str).filter(|name| !name.is_empty());
    Ok(server
        .with_address(host.unwrap_or_default(), port)
        .with_tls_names(hostname, &settings.nodes))
}
