//! An HTTP client for an example's own server.

use std::net::SocketAddr;

use bytes::Bytes;
use http::header::RETRY_AFTER;
use http_body_util::{BodyExt, Empty};
use hyper_util::client::legacy::{self, connect::HttpConnector};
use hyper_util::rt::TokioExecutor;
use tower::BoxError;

#[derive(Clone)]
pub(crate) struct Client {
    server: SocketAddr,
    pool: legacy::Client<HttpConnector, Empty<Bytes>>,
}

impl Client {
    pub(crate) fn new(server: SocketAddr) -> Self {
        Self { server, pool: legacy::Client::builder(TokioExecutor::new()).build_http() }
    }

    /// Fetches `path`, and describes the answer in a line.
    pub(crate) async fn get(&self, path: &str) -> Result<String, BoxError> {
        let uri = format!("http://{}{path}", self.server).parse()?;
        let (head, body) = self.pool.get(uri).await?.into_parts();
        body.collect().await?;
        Ok(match head.headers.get(RETRY_AFTER) {
            Some(seconds) => format!("{}, Retry-After: {}", head.status, seconds.to_str()?),
            None => head.status.to_string(),
        })
    }
}
