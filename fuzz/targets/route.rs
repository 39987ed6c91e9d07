//! Any text is an error, or a route that parses back from its own text and matches its own path.

#![no_main]

use fuzz::{round_trip, status};
use http::{Request, StatusCode};
use tower_sliding_window::{ManualClock, Registry, Route, Rule, SlidingWindowLayer};

libfuzzer_sys::fuzz_target!(|text: &str| {
    let Some(route) = round_trip::<Route>(text) else { return };
    let printed = route.to_string();
    let registry = Registry::with_clock(ManualClock::new());
    registry.insert("closed", route, SlidingWindowLayer::new(Rule::per_second(0)));

    // A parameter or a wildcard matches any segment, and so its own text too.
    let (method, path) = printed.split_once(' ').unwrap_or(("GET", &printed));
    if let Ok(request) = Request::builder().method(method).uri(path).body(()) {
        assert_eq!(status(&registry, request), Some(StatusCode::TOO_MANY_REQUESTS));
    }
    for prefix in ["/", "/.", "/%2E"] {
        if let Ok(request) =
            Request::builder().method(method).uri(format!("{prefix}{path}")).body(())
            && path.starts_with('/')
            && !path.to_ascii_lowercase().replace("%2e", ".").contains("/.")
        {
            assert_eq!(status(&registry, request), Some(StatusCode::TOO_MANY_REQUESTS), "{prefix}");
        }
    }
});
