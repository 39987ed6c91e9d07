//! A server's address, and the steps of connecting to it.

use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use redis::aio::MultiplexedConnection as Connection;
use redis::io::AsyncDNSResolver;
use redis::{
    AsyncConnectionConfig, ConnectionAddr, ConnectionInfo, ErrorKind, RedisConnectionInfo,
    RedisFuture, RedisResult, Value,
};
use tokio::net::lookup_host;
use tokio::sync::Semaphore;

use super::settings::CONNECT_TIMEOUT;
use super::timeout::with_timeout;

#[derive(Clone)]
pub(super) struct Endpoint {
    info: ConnectionInfo,
    /// Names to verify its certificate against, in order, before its host.
    tls_names: Vec<String>,
}

impl PartialEq for Endpoint {
    fn eq(&self, other: &Self) -> bool {
        self.get_address() == other.get_address() && self.tls_names == other.tls_names
    }
}

impl Endpoint {
    pub(super) fn new(info: &ConnectionInfo) -> Self {
        Self { info: info.clone(), tls_names: Vec::new() }
    }

    pub(super) fn get_address(&self) -> &ConnectionAddr {
        self.info.addr()
    }

    /// `None` for a Unix socket.
    pub(super) fn get_host_and_port(&self) -> Option<(&str, u16)> {
        match self.get_address() {
            ConnectionAddr::Tcp(host, port) | ConnectionAddr::TcpTls { host, port, .. } => {
                Some((host, *port))
            }
            _ => None,
        }
    }

    /// Another server with the same login and TLS settings. An empty `host` means the same host.
    pub(super) fn with_address(&self, host: &str, port: u16) -> Self {
        let mut address = self.get_address().clone();
        match &mut address {
            ConnectionAddr::Tcp(old_host, old_port)
            | ConnectionAddr::TcpTls { host: old_host, port: old_port, .. } => {
                *old_port = port;
                if !host.is_empty() {
                    host.clone_into(old_host);
                }
            }
            _ => address = ConnectionAddr::Tcp(host.to_owned(), port),
        }
        Self::new(&self.info.clone().set_addr(address))
    }

    /// A Cluster node that is announced by IP address seldom has a certificate for that address, so
    /// its announced `hostname` and the names of the `seeds` are tried first.
    pub(super) fn with_tls_names(
        mut self,
        hostname: Option<&str>,
        seeds: &[ConnectionInfo],
    ) -> Self {
        let is_ip = |host: &str| host.parse::<IpAddr>().is_ok();
        if matches!(self.get_address(), ConnectionAddr::TcpTls { host, .. } if is_ip(host)) {
            let seed_names = seeds.iter().filter_map(|seed| match seed.addr() {
                ConnectionAddr::TcpTls { host, .. } if !is_ip(host) => Some(host.as_str()),
                _ => None,
            });
            self.tls_names = hostname.into_iter().chain(seed_names).map(str::to_owned).collect();
            self.tls_names.dedup();
        }
        self
    }

    /// `timeout` applies to each step, so that it need not cover all their round trips.
    pub(super) async fn connect(&self, timeout: Duration) -> RedisResult<Connection> {
        // With an unbounded buffer, the first poll of a command queues it, which keeps their order.
        let mut config = AsyncConnectionConfig::new()
            .set_connection_timeout(None)
            .set_response_timeout(None)
            .set_pipeline_buffer_size(Semaphore::MAX_PERMITS);
        let mut candidates = Vec::new();
        if let Some((host, port)) = self.get_host_and_port() {
            let addresses = with_timeout(timeout.max(CONNECT_TIMEOUT), lookup_host((host, port)));
            config = config.set_dns_resolver(FixedResolver(addresses.await?.collect()));
            candidates.extend(self.tls_names.iter().map(|name| self.with_address(name, port).info));
        }
        candidates.push(self.info.clone());

        let mut first_error = None;
        for info in candidates {
            let no_login = RedisConnectionInfo::default().set_skip_set_lib_name();
            let client = redis::Client::open(info.set_redis_settings(no_login))?;
            let connecting = client.get_multiplexed_async_connection_with_config(&config);
            match with_timeout(timeout, connecting).await {
                Ok(connection) => return with_timeout(timeout, self.log_in(connection)).await,
                Err(error) if error.is_timeout() => return Err(error),
                Err(error) => first_error = first_error.or(Some(error)),
            }
        }
        Err(first_error.expect("there is a candidate"))
    }

    async fn log_in(&self, mut connection: Connection) -> RedisResult<Connection> {
        let (login, mut pipeline) = (self.info.redis_settings(), redis::pipe());
        if let Some(password) = login.password() {
            pipeline.cmd("AUTH").arg(login.username()).arg(password);
        }
        if login.db() != 0 {
            pipeline.cmd("SELECT").arg(login.db());
        }
        if pipeline.is_empty() {
            return Ok(connection);
        }
        let replies = connection.send_packed_commands(&pipeline, 0, pipeline.len()).await?;
        match replies.into_iter().map(Value::extract_error).find_map(Result::err) {
            None => Ok(connection),
            // This reply repeats the command's arguments, and with them the password.
            Some(error) if error.to_string().contains("unknown command") => {
                Err((ErrorKind::AuthenticationFailed, "cannot log in: unknown command").into())
            }
            Some(error) => Err(error),
        }
    }
}

/// Connects to these addresses whatever the host, which then serves only as the TLS name.
struct FixedResolver(Vec<SocketAddr>);

impl AsyncDNSResolver for FixedResolver {
    fn resolve<'a, 'b: 'a>(
        &'a self,
        _host: &'b str,
        _port: u16,
    ) -> RedisFuture<'a, Box<dyn Iterator<Item = SocketAddr> + Send + 'a>> {
        Box::pin(async { Ok(Box::new(self.0.iter().copied()) as Box<_>) })
    }
}
