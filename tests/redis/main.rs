//! Shared limits, on real servers.

mod access;
mod cluster;
mod deploys;
mod faults;
mod header_keys;
mod healthy;
mod layer;
mod leases;
mod limits;
mod outages;
mod processes;
mod recovery;
mod redirects;
mod registry;
mod reload_hooks;
mod round_trips;
mod sentinel;
mod stored;
mod support;
