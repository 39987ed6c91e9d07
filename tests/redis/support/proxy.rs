//! A TCP proxy in front of a real server, which adds latency and injects failures.

use std::io::Result;
use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt, copy};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{mpsc, watch};
use tokio::time::{Instant, sleep, sleep_until};

use super::server::Server;

/// What happens to the connections that are open now. Later ones work.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Failure {
    /// They close in place of their next reply.
    Disconnect,
    /// They stay open, and forward no more replies.
    DropReplies,
}

/// It ends with its test's runtime.
pub(crate) struct TcpProxy {
    pub(crate) url: String,
    failure: watch::Sender<Failure>,
}

impl TcpProxy {
    /// `round_trip` delays each connection and each reply.
    pub(crate) async fn start(server: &Server, round_trip: Duration) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("redis://{}", listener.local_addr().unwrap());
        let (failure, port) = (watch::Sender::new(Failure::DropReplies), server.port());
        let failures = failure.clone();
        tokio::spawn(async move {
            while let Ok((client, _)) = listener.accept().await {
                tokio::spawn(forward_connection(client, port, round_trip, failures.subscribe()));
            }
        });
        Self { url, failure }
    }

    pub(crate) fn inject_failure(&self, failure: Failure) {
        self.failure.send_replace(failure);
    }
}

async fn forward_connection(
    mut client: TcpStream,
    port: u16,
    round_trip: Duration,
    failure: watch::Receiver<Failure>,
) -> Result<()> {
    sleep(round_trip).await;
    client.set_nodelay(true)?;
    let mut server = TcpStream::connect(("127.0.0.1", port)).await?;
    let ((mut requests, mut to_client), (mut replies, mut to_server)) =
        (client.split(), server.split());
    let (sender, mut delayed) = mpsc::unbounded_channel();
    let read_replies = async {
        let mut reply = Vec::new();
        while replies.read_buf(&mut reply).await? > 0 {
            match failure.has_changed().unwrap_or(false).then(|| *failure.borrow()) {
                Some(Failure::DropReplies) => {}
                Some(Failure::Disconnect) => break,
                None => sender.send((Instant::now() + round_trip, reply.clone())).unwrap(),
            }
            reply.clear();
        }
        Ok(())
    };
    let write_replies = async {
        while let Some((due, reply)) = delayed.recv().await {
            sleep_until(due).await;
            to_client.write_all(&reply).await?;
        }
        Ok(())
    };
    tokio::select! {
        result = copy(&mut requests, &mut to_server) => result.map(drop),
        result = read_replies => result,
        result = write_replies => result,
    }
}
