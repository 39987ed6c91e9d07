//! Routes against axum's own router, in every way to mount one.

use axum::Router;
use axum::routing::{any_service, get};
use futures_util::FutureExt;
use tower::{Layer, ServiceExt};

use crate::layer_support::http::hello;
use crate::support::{IntoRequest, Rig};

fn get_status(app: &Router, path: &str) -> u16 {
    let response = app.clone().oneshot(path.into_request()).now_or_never();
    response.expect("no request waits").unwrap().status().as_u16()
}

#[test]
fn a_router_behind_a_catch_all_route_keeps_its_parameters_and_its_names() {
    let rig = Rig::new(&["name='user', route='/api/users/{id}', limit='0/s'"]);
    let inner =
        Router::new().route("/api/users/{id}", get(hello)).route("/api/users/me", get(hello));
    let app = Router::new().route("/api/{*rest}", any_service(inner.layer(rig.layer())));
    let paths = ["/api/users/1", "/api/users/api", "/api/users/users", "/api/users/me"];
    assert_eq!(paths.map(|path| get_status(&app, path)), [429, 429, 429, 200]);
}

/// Wraps `inner` in a router, and returns that with the prefix that it strips.
fn mount(inner: Router, random: &mut fastrand::Rng, depth: usize, kind: u8) -> (Router, String) {
    let parameter = format!("{{p{depth}}}");
    let prefixes = ["/a", "/a/", "/P", "/P/", "/a/P", "/P/b"];
    let prefix = random.choice(prefixes).unwrap().replace('P', &parameter);
    let wildcard = format!("/{{*rest{depth}}}");
    let router = match kind {
        0 => return (Router::new().nest(&prefix, inner), prefix),
        1 | 2 => return (Router::new().nest_service(&prefix, inner), prefix),
        3 => Router::new().merge(inner),
        4 => Router::new().fallback_service(inner),
        5 => Router::new().route(&wildcard, any_service(inner)),
        6 => Router::new().route(&format!("/{parameter}{wildcard}"), any_service(inner)),
        _ => Router::new().route(&format!("/{parameter}/{{q{depth}}}"), any_service(inner)),
    };
    (router, String::new())
}

/// An app with one handler, and that handler's whole template. The layer is at
/// `layer_depth`, counted from the handler, or nowhere.
fn build_app(rig: &Rig, seed: u64, layer_depth: Option<usize>) -> (Router, String) {
    let mut random = fastrand::Rng::with_seed(seed);
    let templates = ["/", "/a", "/a/", "/{x}", "/a/{x}", "/{x}/a", "/{x}/{y}/", "/b/{*z}", "/{*z}"];
    let mut template = random.choice(templates).unwrap().to_owned();
    let mut app = Router::new().route(&template, get(hello));
    let (mount_count, mut has_nest_service, mut has_fallback) = (random.usize(..=3), false, false);
    for depth in 0..=mount_count {
        if layer_depth.map(|layer_depth| layer_depth.min(mount_count)) == Some(depth) {
            app = app.layer(rig.layer());
        }
        if depth < mount_count {
            // A debug assertion in axum fails for `nest_service` inside a router mounted by `route`.
            // And `nest` panics for a fallback under a parameter.
            let kind = random.u8(u8::from(has_fallback)..if has_nest_service { 5 } else { 8 });
            has_fallback |= kind == 4;
            has_nest_service |= matches!(kind, 1 | 2);
            let prefix;
            (app, prefix) = mount(app, &mut random, depth, kind);
            template.insert_str(0, prefix.trim_end_matches('/'));
        }
    }
    (app, template)
}

#[test]
fn no_request_reaches_a_handler_past_the_rule_with_its_template_however_it_is_mounted() {
    let mut served_count = 0;
    for seed in 0..150 {
        let rig = Rig::empty();
        let (unlimited, template) = build_app(&rig, seed, None);
        rig.registry.insert("closed", template.parse().unwrap(), rig.in_code("0/s"));
        let mut apps: Vec<_> = (0..=3).map(|depth| build_app(&rig, seed, Some(depth)).0).collect();
        apps.push(Router::new().fallback_service(rig.layer().layer(unlimited.clone())));

        let mut random = fastrand::Rng::with_seed(seed);
        for _ in 0..40 {
            // Near the template, so that many paths reach the handler.
            let mut path = String::new();
            for segment in template.split('/').skip(1) {
                let is_kept = !segment.starts_with('{') && random.u8(..8) > 0;
                let other = random.choice(["", "", "a", "b", "%61", ".", "..", "a/b"]).unwrap();
                path += if random.u8(..6) == 0 { "//" } else { "/" };
                path += if is_kept { segment } else { other };
            }
            path += random.choice(["", "", "", "/", "//"]).unwrap();
            if get_status(&unlimited, &path) == 200 {
                served_count += 1;
                for (depth, app) in apps.iter().enumerate() {
                    let case = format!("seed {seed}: {path} under {template}, layer at {depth}");
                    assert_eq!(get_status(app, &path), 429, "{case}");
                }
            }
        }
    }
    assert!(served_count > 1_000, "only {served_count} requests reached a handler");
}

#[test]
fn an_exemption_matches_only_the_plain_spelling_of_a_path() {
    let exempt = "['/static/*', '/health', '/dir/', '/café', '/u/{id}/icon', 'OPTIONS *']";
    let rig = Rig::new(&[format!("name='a', limit='0/s', exempt={exempt}")]);
    let app = Router::new().route("/{*path}", axum::routing::any(hello)).layer(rig.layer());
    let exempt_paths = "/static,/static/,/static/f,/static/.hidden/a..b,/static/a%20b%7E,/health,\
                        /health?a=/../,/dir/,/caf%C3%A9,/u/7/icon,OPTIONS //a/../b";
    for path in exempt_paths.split(',') {
        assert_eq!(get_status(&app, path), 200, "{path}");
    }
    let limited_paths = "/static/../api/x,/static/%2e%2e/api/x,/static/.%2E/api,//static/f,\
                         /static/..%2fapi,/static/..%5Capi,/static/..;/api,/static/..,/./health,\
                         /api/../static/f,/%73tatic/f,/health/,/dir,/u//icon,/u/../icon";
    for path in limited_paths.split(',') {
        assert_eq!(get_status(&app, path), 429, "{path}");
    }
}
