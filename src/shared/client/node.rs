//! One server: its connection, its pipelines in flight and its health checks.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::future::poll_fn;
use std::rc::Rc;
use std::task::Poll;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::LocalBoxFuture;
use redis::aio::MultiplexedConnection as Connection;
use redis::{ErrorKind, Pipeline, RedisError, RedisResult, Value};
use tokio::sync::Notify;
use tokio::task::coop::unconstrained;
use tokio::time::{Instant, MissedTickBehavior, interval_at, sleep};

use super::call::{Attempt, create_eval_command};
use super::endpoint::Endpoint;
use super::settings::{CONNECT_TIMEOUT, Settings, increase_backoff};
use super::timeout::{SilenceTimer, with_timeout};

const HEALTH_CHECK_INTERVAL: Duration = Duration::from_secs(1);
/// A pipeline's replies arrive together, so a long one would make a busy server look silent.
const MAX_PIPELINE_CALLS: usize = 16;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum NodeState {
    /// Calls wait in the queue.
    Connecting,
    Up,
    /// Calls fail at once, until a health check passes.
    Down,
}

/// What a node needs from the topology.
pub(super) trait NodeContext {
    fn get_settings(&self) -> &Settings;
    fn on_state_change(&self, state: NodeState);
    fn request_refresh(&self);
    /// A key that is stored on `node`, if it owns a slot.
    fn find_probe_key(&self, node: &Node) -> String;
    /// The node at `address`, which a reply of `from` named.
    fn resolve_redirect(self: Rc<Self>, from: &Node, address: &str) -> RedisResult<Rc<Node>>;
}

pub(super) struct Node {
    pub(super) endpoint: Endpoint,
    pub(super) state: Cell<NodeState>,
    queue: RefCell<VecDeque<Attempt>>,
    is_retired: Cell<bool>,
    wakeup: Notify,
}

impl Node {
    /// Starts the node's task, which runs until the node is retired and idle.
    pub(super) fn start(endpoint: Endpoint, context: Rc<dyn NodeContext>) -> Rc<Self> {
        let (queue, is_retired, wakeup) = Default::default();
        let state = Cell::new(NodeState::Connecting);
        let node = Rc::new(Self { endpoint, state, queue, is_retired, wakeup });
        let (in_flight, call_error, logged_error) = Default::default();
        let task =
            NodeTask { node: Rc::clone(&node), context, in_flight, call_error, logged_error };
        tokio::task::spawn_local(task.run());
        node
    }

    pub(super) fn send(&self, attempt: Attempt) {
        if self.state.get() == NodeState::Down {
            return attempt.fail();
        }
        self.queue.borrow_mut().push_back(attempt);
        self.wakeup.notify_one();
    }

    pub(super) fn retire(&self) {
        self.is_retired.set(true);
        self.wakeup.notify_one();
    }
}

type Replies = LocalBoxFuture<'static, RedisResult<Vec<Value>>>;

struct NodeTask {
    node: Rc<Node>,
    context: Rc<dyn NodeContext>,
    /// Pipelines in the order sent. One without attempts is a health check.
    in_flight: VecDeque<(Replies, Vec<Attempt>)>,
    /// An error reply to a call. The health check that follows tells if the whole server is affected.
    call_error: Option<String>,
    logged_error: Option<String>,
}

impl NodeTask {
    async fn run(mut self) {
        let mut backoff = Duration::ZERO;
        while !self.node.is_retired.get() || !self.node.queue.borrow().is_empty() {
            let error = match self.connect().await {
                Ok(connection) => {
                    self.read_late_replies().await;
                    self.set_state(NodeState::Up);
                    let start = Instant::now();
                    let Err(error) = self.serve(connection).await else { return };
                    let attempts = self.in_flight.iter_mut().flat_map(|(_, attempts)| attempts);
                    attempts.for_each(Attempt::time_out);
                    if start.elapsed() >= HEALTH_CHECK_INTERVAL {
                        backoff = Duration::ZERO;
                    }
                    // A healthy server, or a load balancer, may close a connection at any time.
                    if backoff.is_zero() && error.is_connection_dropped() && !error.is_timeout() {
                        let server = self.node.endpoint.get_address();
                        tracing::info!(%server, "reconnecting to Redis: {error}");
                        self.set_state(NodeState::Connecting);
                        backoff = increase_backoff(backoff);
                        continue;
                    }
                    error
                }
                Err(error) => error,
            };
            if self.node.state.get() != NodeState::Down {
                let server = self.node.endpoint.get_address();
                tracing::warn!(%server, "Redis is down, so its shared limits fall back: {error}");
                self.set_state(NodeState::Down);
                self.node.queue.take().into_iter().for_each(Attempt::fail);
            }
            self.context.request_refresh();
            sleep(backoff).await;
            backoff = increase_backoff(backoff);
        }
    }

    fn set_state(&self, state: NodeState) {
        if self.node.state.replace(state) == NodeState::Down {
            tracing::info!(server = %self.node.endpoint.get_address(), "Redis is back");
        }
        self.context.on_state_change(state);
    }

    /// Opens a new connection, since the host may resolve to another server now.
    async fn connect(&self) -> RedisResult<Connection> {
        let settings = self.context.get_settings();
        let timeout = settings.get_connect_timeout(self.node.state.get() == NodeState::Connecting);
        let connection = self.node.endpoint.connect(timeout).await?;
        let replies = send_pipeline(&connection, self.create_health_check(true))?;
        self.verify_health_check(with_timeout(settings.deadline, replies).await?)?;
        Ok(connection)
    }

    /// A server that was only paused answers on the old connection too, which tells what has run.
    async fn read_late_replies(&mut self) {
        let timeout = CONNECT_TIMEOUT.min(self.context.get_settings().deadline);
        while let Some((replies, attempts)) = self.in_flight.pop_front() {
            let Ok(replies) = with_timeout(timeout, replies).await else { break };
            self.complete_attempts(attempts, replies);
        }
        self.in_flight.clear();
        self.call_error = None;
    }

    /// Returns `Ok` once the node is retired and idle.
    async fn serve(&mut self, connection: Connection) -> RedisResult<()> {
        let mut silence = SilenceTimer::new(self.context.get_settings().deadline);
        let mut health_checks =
            interval_at(Instant::now() + HEALTH_CHECK_INTERVAL, HEALTH_CHECK_INTERVAL);
        health_checks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            self.send_queued(&connection)?;
            let is_idle = self.in_flight.is_empty();
            if is_idle && self.node.is_retired.get() {
                return Ok(());
            }
            let next_replies = poll_fn(|cx| match self.in_flight.front_mut() {
                Some((replies, _)) => replies.poll_unpin(cx),
                None => Poll::Pending,
            });
            tokio::select! {
                biased;
                replies = next_replies => {
                    silence.reset();
                    let (_, attempts) = self.in_flight.pop_front().expect("it was just polled");
                    let had_error = self.call_error.is_some();
                    if attempts.is_empty() {
                        self.verify_health_check(replies?)?;
                        self.log_call_error();
                    } else {
                        self.complete_attempts(attempts, replies?);
                    }
                    if self.call_error.is_some() && !had_error {
                        self.send_health_check(&connection)?;
                    }
                }
                () = self.node.wakeup.notified() => {}
                _ = health_checks.tick() => self.send_health_check(&connection)?,
                error = silence.wait_for_timeout(), if !is_idle => return Err(error),
            }
        }
    }

    fn send_queued(&mut self, connection: &Connection) -> RedisResult<()> {
        let mut queue = self.node.queue.borrow_mut();
        while !queue.is_empty() {
            let count = queue.len().min(MAX_PIPELINE_CALLS);
            let mut pipeline = Pipeline::with_capacity(count);
            for attempt in queue.range(..count) {
                attempt.append_to(&mut pipeline, self.context.get_settings());
            }
            let replies = send_pipeline(connection, pipeline)?;
            self.in_flight.push_back((replies, queue.drain(..count).collect()));
        }
        Ok(())
    }

    fn complete_attempts(&mut self, attempts: Vec<Attempt>, replies: Vec<Value>) {
        let mut replies = replies.into_iter();
        for mut attempt in attempts {
            match replies.nth(attempt.is_asking.into()) {
                Some(Value::BulkString(reply)) => attempt.call.complete(Some(&reply)),
                Some(Value::ServerError(error)) => match self.reroute(&mut attempt, error.into()) {
                    Ok(node) => node.send(attempt),
                    Err(error) => {
                        // A quoted part of the message can be a key.
                        let message = error.to_string();
                        let unquoted = message.split_once(" '").map_or(&*message, |parts| parts.0);
                        self.call_error = Some(unquoted.to_owned());
                        attempt.fail();
                    }
                },
                _ => {}
            }
        }
    }

    /// The node to resend `attempt` to, if `error` names a remedy.
    fn reroute(&self, attempt: &mut Attempt, error: RedisError) -> RedisResult<Rc<Node>> {
        let Some(resends_left) = attempt.resends_left.checked_sub(1) else { return Err(error) };
        attempt.resends_left = resends_left;
        if error.code() == Some("NOSCRIPT") {
            attempt.sends_text = true;
            return Ok(Rc::clone(&self.node));
        }
        attempt.is_asking = error.code() == Some("ASK");
        if matches!(error.code(), Some("MOVED" | "CLUSTERDOWN")) {
            self.context.request_refresh();
        }
        match error.redirect_node() {
            Some((address, _)) => Rc::clone(&self.context).resolve_redirect(&self.node, address),
            None => Err(error),
        }
    }

    fn log_call_error(&mut self) {
        if let Some(error) = self.call_error.take()
            && self.logged_error.as_ref() != Some(&error)
        {
            let server = self.node.endpoint.get_address();
            tracing::warn!(%server, "a Redis script call failed, so its calls fall back: {error}");
            self.logged_error = Some(error);
        }
    }

    fn send_health_check(&mut self, connection: &Connection) -> RedisResult<()> {
        let replies = send_pipeline(connection, self.create_health_check(false))?;
        self.in_flight.push_back((replies, Vec::new()));
        Ok(())
    }

    /// The script writes a key, which fails on a server that is read-only or out of memory.
    fn create_health_check(&self, sends_text: bool) -> Pipeline {
        let (settings, mut pipeline) = (self.context.get_settings(), Pipeline::new());
        pipeline.add_command(create_eval_command(settings, sends_text));
        pipeline.arg(1).arg(self.context.find_probe_key(&self.node)).arg(&settings.probe_arguments);
        if !settings.sentinels.is_empty() {
            pipeline.cmd("ROLE");
        }
        pipeline
    }

    fn verify_health_check(&self, replies: Vec<Value>) -> RedisResult<()> {
        for reply in replies {
            match reply.extract_error() {
                Ok(Value::Array(role))
                    if role.first() != Some(&Value::BulkString("master".into())) =>
                {
                    let message =
                        "`ROLE` says that the server that Sentinel named is not a primary";
                    return Err((ErrorKind::Client, message).into());
                }
                Err(error) if error.redirect_node().is_some() => self.context.request_refresh(),
                // For a user without `+role`, the write still detects a read-only replica.
                Err(error) if error.to_string().to_lowercase().contains("'role'") => {}
                Err(error) if error.code() != Some("NOSCRIPT") => return Err(error),
                _ => {}
            }
        }
        Ok(())
    }
}

/// Queues `pipeline` on the connection. After an error, nothing was sent.
fn send_pipeline(connection: &Connection, pipeline: Pipeline) -> RedisResult<Replies> {
    let mut connection = connection.clone();
    let mut replies =
        async move { connection.send_packed_commands(&pipeline, 0, pipeline.len()).await }
            .boxed_local();
    // The connection's task runs on this thread, so the first poll can only fail or queue.
    match unconstrained(&mut replies).now_or_never() {
        Some(result) => result.map(|values| std::future::ready(Ok(values)).boxed_local()),
        None => Ok(replies),
    }
}
