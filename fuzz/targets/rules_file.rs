//! Any rules file applies whole or not at all, and the registry goes on serving.

#![no_main]

use std::net::SocketAddr;

use fuzz::{assert_at_rest, status};
use http::Request;
use tower_sliding_window::key::ClientAddress;
use tower_sliding_window::{ManualClock, Registry, RulesLoader};

const BEFORE: &str = r#"rule = [{ name = "login", limit = "2/s", key = "ip" }]"#;

fn serve(registry: &Registry) {
    for (method, path) in [("POST", "/login"), ("GET", "/users/7"), ("GET", "/")].repeat(2) {
        let request = Request::builder()
            .method(method)
            .uri(path)
            .header("x-plan", "pro")
            .header("x-forwarded-for", "2001:db8::7")
            .extension(SocketAddr::from(([10, 0, 0, 1], 4000)));
        if let Some(status) = status(registry, request.body(()).unwrap()) {
            assert!(matches!(status.as_u16(), 200 | 429 | 503), "{status}");
        }
    }
    registry.entries().iter().for_each(|entry| assert_at_rest(&entry.limiter().stats()));
}

libfuzzer_sys::fuzz_target!(|text: &str| {
    let Ok(rules) = toml::from_str(text) else { return };
    let registry = Registry::with_clock(ManualClock::new());
    let loader = RulesLoader::new(&registry).peer(ClientAddress::socket_addr());
    loader.apply(&toml::from_str(BEFORE).unwrap()).unwrap();
    serve(&registry);

    let in_force = || -> Vec<_> {
        let entries = registry.entries().into_iter();
        entries.map(|e| (e.name().to_owned(), e.route().clone(), e.limiter().rule())).collect()
    };
    let before = in_force();
    if let Err(error) = loader.apply(&rules) {
        assert_eq!(in_force(), before, "{error}");
    }
    serve(&registry);
});
