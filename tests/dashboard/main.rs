//! The dashboard: its JSON, its HTTP, and its page in a real browser.

mod browser;
mod chromium;
mod json;
mod mounting;
#[allow(dead_code, reason = "the layer's tests use the rest")]
#[path = "../layer/support/net.rs"]
mod net;
mod support;
