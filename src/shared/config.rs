use std::fmt;
use std::time::Duration;

use redis::io::tcp::TcpSettings;
use redis::{ConnectionInfo, IntoConnectionInfo};
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;

use super::client::Settings;
use super::codec::{MAX_QUOTA, SCRIPT, SCRIPT_TEXT, WireRequest, encode_limits, encode_requests};
use super::error::SharedError;
use super::key_names::{Digester, Prefix};
use super::store::RedisStore;
use crate::rule::Rule;

/// Where a [`RedisStore`] is, and how to use it.
///
/// ```
/// use tower_sliding_window::RedisConfig;
///
/// let single = RedisConfig::new("redis://:password@10.0.0.1:6379");
/// let cluster = RedisConfig::new("redis://10.0.0.1:7000").or_node("redis://10.0.0.2:7000");
/// let watched = RedisConfig::new("redis://:password@mymaster")
///     .sentinel("redis://10.0.0.1:26379")
///     .sentinel("redis://10.0.0.2:26379");
/// ```
#[derive(Clone)]
#[must_use]
pub struct RedisConfig {
    nodes: Vec<String>,
    sentinels: Vec<String>,
    deadline: Duration,
    prefix: String,
    digester: Digester,
    certificates: redis::TlsCertificates,
}

impl RedisConfig {
    /// A Redis or Valkey server, or any node of a Cluster, as
    /// `redis://[[user]:password@]host[:port][/db]` or `unix:///path`. `rediss://` uses TLS.
    pub fn new(url: impl Into<String>) -> Self {
        Self {
            nodes: vec![url.into()],
            sentinels: Vec::new(),
            deadline: Duration::from_millis(400),
            prefix: "tsw".to_owned(),
            digester: Digester::new(b""),
            certificates: redis::TlsCertificates { client_tls: None, root_cert: None },
        }
    }

    /// Adds another node of the same Cluster, to ask for its slot map if the others are down.
    pub fn or_node(mut self, url: impl Into<String>) -> Self {
        self.nodes.push(url.into());
        self
    }

    /// Adds a Sentinel. The host in the URL given to [`new`](Self::new) is then the name under which
    /// the Sentinels know the primary, and the rest of that URL says how to log in to the primary.
    pub fn sentinel(mut self, url: impl Into<String>) -> Self {
        self.sentinels.push(url.into());
        self
    }

    /// Sets how long a server may send nothing while a reply is due, in place of 400 ms. After that it
    /// is taken out of use. Time in this process's queue does not count, and each step of connecting
    /// has this long.
    pub fn deadline(self, deadline: Duration) -> Self {
        Self { deadline, ..self }
    }

    /// Sets what keys start with, in place of `tsw`, to keep applications on one server apart.
    pub fn prefix(self, prefix: impl Into<String>) -> Self {
        Self { prefix: prefix.into(), ..self }
    }

    /// Mixes a secret into the digests of client keys, so that whoever reads Redis cannot try out
    /// addresses against them. All replicas need the same one, and a new one starts every key afresh.
    pub fn secret(self, secret: impl AsRef<[u8]>) -> Self {
        Self { digester: Digester::new(secret.as_ref()), ..self }
    }

    /// Trusts these PEM certificates in place of the system's.
    pub fn root_certificates(mut self, pem: impl Into<Vec<u8>>) -> Self {
        self.certificates.root_cert = Some(pem.into());
        self
    }

    /// Shows this PEM certificate to servers that ask for one.
    pub fn client_certificate(mut self, pem: impl Into<Vec<u8>>, key: impl Into<Vec<u8>>) -> Self {
        let (client_cert, client_key) = (pem.into(), key.into());
        self.certificates.client_tls = Some(redis::ClientTlsConfig { client_cert, client_key });
        self
    }

    /// Starts the store's thread, which connects in the background and ends with the store. It
    /// fails for bad settings, and not because a server is down.
    ///
    /// # Panics
    ///
    /// For TLS, if rustls cannot tell which cryptography to use. This crate brings none: depend on
    /// `rustls` with its default features, or install a `CryptoProvider` first.
    pub fn open(&self) -> Result<RedisStore, SharedError> {
        if !(Duration::from_millis(1)..=Duration::from_mins(1)).contains(&self.deadline) {
            return Err(SharedError::new(format!(
                "`deadline` must be between 1ms and 60s, got {:?}",
                self.deadline
            )));
        }
        if !self.sentinels.is_empty() && self.nodes.len() > 1 {
            return Err(SharedError::new("`or_node` is for a Cluster, which has no Sentinels"));
        }
        let parse_urls = |urls: &[String]| -> Result<Vec<_>, _> {
            urls.iter().map(|url| self.parse_url(url.trim())).collect()
        };
        let (nodes, sentinels) = (parse_urls(&self.nodes)?, parse_urls(&self.sentinels)?);
        if !sentinels.is_empty() && matches!(nodes[0].addr(), redis::ConnectionAddr::Unix(_)) {
            return Err(SharedError::new(
                "with Sentinels, the URL's host is the primary's name, as in `redis://mymaster`",
            ));
        }
        let prefix = Prefix::new(&self.prefix);
        let probe_limits = encode_limits(&Rule::per_second(MAX_QUOTA).overall.limits);
        let settings = Settings {
            nodes,
            sentinels,
            deadline: self.deadline,
            script_text: SCRIPT_TEXT,
            script_hash: SCRIPT.get_hash(),
            probe_key_prefix: prefix.to_probe_prefix(),
            probe_arguments: vec![probe_limits, encode_requests(&[WireRequest::ACQUIRE])],
        };
        RedisStore::start(settings, prefix, self.digester)
    }

    fn parse_url(&self, url: &str) -> Result<ConnectionInfo, SharedError> {
        // The parser's own message may quote the URL, and with it a password.
        let info = url.into_connection_info().map_err(|_| {
            SharedError::new(
                "that is not a Redis URL; write one like `redis://:password@localhost:6379/0`, \
                 with `/`, `?`, `#` and `%` in the password percent-encoded",
            )
        })?;
        let info = self.with_certificates(info)?;
        Ok(info.set_tcp_settings(TcpSettings::default().set_nodelay(true)))
    }

    fn with_certificates(&self, info: ConnectionInfo) -> Result<ConnectionInfo, SharedError> {
        if !matches!(info.addr(), redis::ConnectionAddr::TcpTls { .. }) {
            let redis::TlsCertificates { client_tls, root_cert } = &self.certificates;
            return match client_tls.is_some() || root_cert.is_some() {
                true => Err(SharedError::new("with certificates, each URL must be `rediss://`")),
                false => Ok(info),
            };
        }
        // The redis crate would take text with no certificate in it, such as a file's name.
        let chain = self.certificates.client_tls.as_ref().map(|tls| &tls.client_cert);
        let is_empty = |pem: &Vec<u8>| CertificateDer::from_pem_slice(pem).is_err();
        if self.certificates.root_cert.iter().chain(chain).any(is_empty) {
            return Err(SharedError::new(
                "cannot use the certificates: give the contents of a PEM file, with `-----BEGIN CERTIFICATE-----`",
            ));
        }
        // If rustls is to panic because it has no provider, let it be here and not on the store's thread.
        #[allow(deprecated, reason = "it is the call that the redis crate makes")]
        let _checked = rustls::ClientConfig::builder();
        let client = redis::Client::build_with_tls(info, self.certificates.clone())
            .map_err(|error| SharedError::new(format!("cannot use the certificates: {error}")))?;
        Ok(client.get_connection_info().clone())
    }
}

impl fmt::Debug for RedisConfig {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RedisConfig")
            .field("deadline", &self.deadline)
            .field("prefix", &self.prefix)
            .finish_non_exhaustive()
    }
}
