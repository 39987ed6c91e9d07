//! Routes script calls to the primary that owns their slot.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::ops::RangeInclusive;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use redis::cluster_routing::Slot;
use redis::{ErrorKind, RedisError, RedisResult};
use tokio::sync::Notify;

use super::call::{Attempt, ScriptCall};
use super::endpoint::Endpoint;
use super::node::{Node, NodeContext, NodeState};
use super::settings::Settings;

const SLOT_COUNT: usize = 16_384;
/// This many probe keys cover all but a few slots.
const PROBE_KEY_COUNT: u32 = 100_000;

/// Neither is set while a primary is connecting, or while part of a Cluster is down.
#[derive(Default)]
pub(super) struct Health {
    pub(super) is_up: AtomicBool,
    pub(super) is_down: AtomicBool,
}

/// The result of discovery.
pub(super) enum Primaries {
    Single(Box<Endpoint>),
    Cluster(Vec<(RangeInclusive<u16>, Endpoint)>),
}

#[derive(Default)]
struct SlotMap {
    primaries: Vec<Rc<Node>>,
    /// In a Cluster, the index of each slot's primary.
    slots: Option<HashMap<Slot, usize, ahash::RandomState>>,
}

impl SlotMap {
    fn get_owner(&self, slot: Option<Slot>) -> Option<&Rc<Node>> {
        let index = self.slots.as_ref().map_or(Some(0), |slots| slots.get(&slot?).copied())?;
        self.primaries.get(index)
    }

    fn find_index(&self, node: &Rc<Node>) -> Option<usize> {
        self.primaries.iter().position(|primary| Rc::ptr_eq(primary, node))
    }

    fn count_unowned_slots(&self) -> usize {
        self.slots.as_ref().map_or(0, |slots| SLOT_COUNT - slots.len())
    }
}

pub(in crate::shared) struct Topology {
    pub(super) settings: Settings,
    health: Arc<Health>,
    /// Without primaries until discovery succeeds.
    slot_map: RefCell<SlotMap>,
    /// The primaries, and each server that a redirect has named since the last discovery.
    nodes: RefCell<Vec<Rc<Node>>>,
    pub(super) refresh_requests: Notify,
    /// Whether the first discovery has succeeded or failed.
    is_initialized: Cell<bool>,
    has_recovered: Cell<bool>,
    changes: Notify,
}

impl Topology {
    pub(super) fn new(settings: Settings, health: Arc<Health>) -> Rc<Self> {
        let (slot_map, nodes, refresh_requests, is_initialized, has_recovered, changes) =
            Default::default();
        Rc::new(Self {
            settings,
            health,
            slot_map,
            nodes,
            refresh_requests,
            is_initialized,
            has_recovered,
            changes,
        })
    }

    /// Waits for a change of the slot map or of a node's state. Only one task may wait.
    pub(in crate::shared) async fn wait_for_change(&self) {
        self.changes.notified().await;
    }

    pub(in crate::shared) fn is_initialized(&self) -> bool {
        self.is_initialized.get()
    }

    /// Whether a slot may have become available since the last call.
    pub(in crate::shared) fn take_has_recovered(&self) -> bool {
        self.has_recovered.take()
    }

    pub(in crate::shared) fn is_cluster(&self) -> bool {
        self.slot_map.borrow().slots.is_some()
    }

    /// Whether a call for `slot` would be sent, and not fail at once.
    pub(in crate::shared) fn is_available(&self, slot: Option<Slot>) -> bool {
        self.slot_map
            .borrow()
            .get_owner(slot)
            .is_some_and(|node| node.state.get() != NodeState::Down)
    }

    /// Calls for one node run in the order in which they are sent.
    pub(in crate::shared) fn send(&self, call: Box<dyn ScriptCall>) {
        match self.slot_map.borrow().get_owner(call.get_slot()) {
            Some(node) => node.send(Attempt::new(call)),
            None => call.complete(None),
        }
    }

    pub(in crate::shared) fn is_down(&self) -> bool {
        self.health.is_down.load(Relaxed)
    }

    pub(super) fn is_up(&self) -> bool {
        self.health.is_up.load(Relaxed)
    }

    /// Makes calls fail at once, if no server has ever been found.
    pub(super) fn report_discovery_failure(&self, error: &RedisError) {
        if !self.is_initialized.replace(true) {
            tracing::warn!("Redis is down, so its shared limits fall back: {error}");
            self.update_health(false);
        }
    }

    pub(super) fn set_primaries(self: &Rc<Self>, primaries: Primaries) {
        let mut map = SlotMap::default();
        match primaries {
            Primaries::Single(endpoint) => map.primaries.push(self.get_or_start_node(*endpoint)),
            Primaries::Cluster(ranges) => {
                let mut slots = HashMap::default();
                for (range, endpoint) in ranges {
                    let node = self.get_or_start_node(endpoint);
                    let index = map.find_index(&node).unwrap_or_else(|| {
                        map.primaries.push(node);
                        map.primaries.len() - 1
                    });
                    slots.extend(range.filter_map(Slot::new).map(|slot| (slot, index)));
                }
                map.slots = Some(slots);
            }
        }
        let is_removed = |node: &mut Rc<Node>| map.find_index(node).is_none();
        self.nodes.borrow_mut().extract_if(.., is_removed).for_each(|node| node.retire());

        let old = self.slot_map.take();
        let has_new_primary = map.primaries.iter().any(|node| old.find_index(node).is_none());
        if self.is_initialized.replace(true) && has_new_primary {
            let addresses =
                map.primaries.iter().map(|node| node.endpoint.get_address().to_string());
            tracing::info!(servers = ?Vec::from_iter(addresses), "found Redis's primaries");
        }
        match (old.count_unowned_slots(), map.count_unowned_slots()) {
            (0, slots @ 1..) => {
                tracing::warn!(slots, "Redis Cluster slots have no owner, so their keys fall back");
            }
            (1.., 0) => tracing::info!("every Redis Cluster slot has an owner"),
            _ => {}
        }
        self.slot_map.replace(map);
        self.update_health(true);
    }

    /// Discovery repeats while `is_up` is false, so a slot without an owner keeps it refreshing.
    fn update_health(&self, may_have_recovered: bool) {
        let map = self.slot_map.borrow();
        let are_all = |state| map.primaries.iter().all(|node| node.state.get() == state);
        let is_down = are_all(NodeState::Down);
        let is_up = !is_down && are_all(NodeState::Up) && map.count_unowned_slots() == 0;
        self.health.is_up.store(is_up, Relaxed);
        self.health.is_down.store(is_down, Relaxed);
        self.has_recovered.update(|has_recovered| has_recovered || may_have_recovered && !is_down);
        self.changes.notify_one();
    }

    fn get_or_start_node(self: &Rc<Self>, endpoint: Endpoint) -> Rc<Node> {
        let mut nodes = self.nodes.borrow_mut();
        nodes.iter().find(|node| node.endpoint == endpoint).cloned().unwrap_or_else(|| {
            Rc::clone(nodes.push_mut(Node::start(endpoint, Rc::<Self>::clone(self))))
        })
    }
}

impl NodeContext for Topology {
    fn get_settings(&self) -> &Settings {
        &self.settings
    }

    fn on_state_change(&self, state: NodeState) {
        self.update_health(state == NodeState::Up);
    }

    fn request_refresh(&self) {
        self.refresh_requests.notify_one();
    }

    fn find_probe_key(&self, node: &Node) -> String {
        let map = self.slot_map.borrow();
        let format_key = |number| format!("{}{number}", self.settings.probe_key_prefix);
        let is_node = |other: &Rc<Node>| std::ptr::eq(&**other, node);
        let key_count = if map.primaries.iter().any(is_node) { PROBE_KEY_COUNT } else { 0 };
        let is_on_node =
            |key: &String| map.get_owner(Some(Slot::for_key(key))).is_some_and(is_node);
        (0..key_count).map(format_key).find(is_on_node).unwrap_or_else(|| format_key(0))
    }

    fn resolve_redirect(self: Rc<Self>, from: &Node, address: &str) -> RedisResult<Rc<Node>> {
        if !self.is_cluster() {
            let message = "the server is a Cluster node, but `CLUSTER SLOTS` is not available";
            return Err((ErrorKind::Client, message).into());
        }
        let endpoint = address
            .rsplit_once(':')
            .and_then(|(host, port)| Some(from.endpoint.with_address(host, port.parse().ok()?)))
            .ok_or((ErrorKind::Parse, "a redirect has no port"))?;
        let has_address = |node: &&Rc<Node>| node.endpoint.get_address() == endpoint.get_address();
        let known = self.nodes.borrow().iter().find(has_address).cloned();
        let start = || self.get_or_start_node(endpoint.with_tls_names(None, &self.settings.nodes));
        Ok(known.unwrap_or_else(start))
    }
}
