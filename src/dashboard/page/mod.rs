//! Joins the page's sources into one document. It holds no data: its script fetches that.

use std::hash::{BuildHasher, RandomState};

use http::HeaderValue;

const HEAD: &str = include_str!("head.html");
const BODY: &str = include_str!("body.html");
const STYLE: &str = concat!(include_str!("page.css"), include_str!("rules.css"));
/// One module, in which each file uses what the ones before it define.
const SCRIPT: &str = concat!(
    include_str!("text.js"),
    include_str!("chart.js"),
    include_str!("row.js"),
    include_str!("list.js"),
    include_str!("poll.js"),
);

pub(super) struct Page {
    pub(super) html: String,
    /// Allows the page's own style and script, requests to its own server, and no markup from text.
    pub(super) security_policy: HeaderValue,
}

impl Page {
    pub(super) fn new() -> Self {
        let nonce = nonce();
        let html = format!(
            "{HEAD}<style nonce=\"{nonce}\">\n{STYLE}</style>\n\
             {BODY}<script type=\"module\" nonce=\"{nonce}\">\n{SCRIPT}</script>\n"
        );
        let policy = format!(
            "default-src 'none'; script-src 'nonce-{nonce}'; style-src 'nonce-{nonce}'; \
             connect-src 'self'; img-src data:; base-uri 'none'; form-action 'none'; \
             frame-ancestors 'self'; require-trusted-types-for 'script'"
        );
        Self { html, security_policy: policy.try_into().expect("the policy is printable ASCII") }
    }
}

/// Each `RandomState` has new keys, seeded by the operating system.
fn nonce() -> String {
    let keys = RandomState::new();
    format!("{:016x}{:016x}", keys.hash_one(0), keys.hash_one(1))
}
