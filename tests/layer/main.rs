//! The layer, as its users meet it. One binary, so that axum and tonic are linked once.

mod accounting;
mod address_walk;
mod addresses;
mod bodies;
mod classifiers;
mod grpc_outcomes;
mod hooks;
mod in_flight;
mod keys;
mod loopback_grpc;
mod loopback_http;
#[cfg(all(feature = "axum", feature = "tonic"))]
mod loopback_keys;
mod outcomes;
mod quota_headers;
mod redirects;
mod refusals_http;
mod refusals_plain;
mod reports;
mod stacks_axum;
mod stacks_tonic;
mod stacks_tower;
mod support;
#[cfg(all(unix, feature = "axum", feature = "tonic"))]
mod unix_sockets;
mod warnings;
mod websockets;
