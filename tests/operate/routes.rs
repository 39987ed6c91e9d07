//! Which requests a route takes, and the registry's own methods.

use tower_sliding_window::Route;

use crate::support::Rig;

#[track_caller]
fn assert_takes(route: &str, taken: &[&str], left: &[&str]) {
    let rig = Rig::empty();
    rig.registry.insert("closed", route.parse().unwrap(), rig.in_code("0/s"));
    for (requests, status) in [(taken, 429), (left, 200)] {
        for &request in requests {
            assert_eq!(rig.send(request), status, "{request} under {route}");
        }
    }
}

#[test]
fn a_star_takes_every_request() {
    assert_takes("*", &["/", "/a/b", "DELETE /a", "OPTIONS *", "CONNECT example.com:443"], &[]);
    assert_takes("/*", &["/", "/a/b"], &[]);
}

#[test]
fn a_plain_path_takes_only_itself() {
    assert_takes("/", &["/", "/?a=1"], &["/a"]);
    let others = ["/", "/log", "/logins", "/login/x", "/x/login", "/Login"];
    assert_takes("/login", &["/login", "POST /login?next=/", "http://host/login"], &others);
}

#[test]
fn a_parameter_takes_any_one_segment() {
    assert_takes(
        "/users/{id}",
        &["/users/7", "/users/a%2Fb"],
        &["/users", "/users/", "/users/7/x"],
    );
    assert_takes("/{a}/x/{b}", &["/1/x/2"], &["/1/y/2", "/1/x"]);
}

#[test]
fn a_prefix_takes_whole_segments_and_its_own_path() {
    assert_takes("/api/*", &["/api", "/api/", "/api/a/b"], &["/", "/apis", "/v1/api"]);
}

#[test]
fn a_named_wildcard_takes_only_what_is_below() {
    assert_takes("/files/{*path}", &["/files/a", "/files/a/b"], &["/files", "/files/"]);
}

#[test]
fn a_method_narrows_a_route_and_get_covers_head() {
    assert_takes("POST /login", &["POST /login"], &["/login", "HEAD /login", "POST /"]);
    assert_takes("GET /a", &["/a", "HEAD /a"], &["POST /a"]);
    assert_takes("HEAD /a", &["HEAD /a"], &["/a"]);
    assert_takes("delete *", &["DELETE /", "DELETE /a"], &["/a"]);
}

#[test]
fn another_spelling_of_a_path_does_not_escape_its_rule() {
    assert_takes("/a/login", &["//a/login", "/a//login/", "/a/%6Cogin"], &["/a%2Flogin"]);
    assert_takes("/café", &["/caf%C3%A9", "/caf%c3%a9"], &["/caf%E9", "/caf%"]);
}

#[test]
fn dot_segments_match_both_resolved_and_as_they_are() {
    let resolved =
        ["/./login", "/%2E/login/.", "/a/../login", "/../login", "/a//../login", "/login//.."];
    assert_takes("/login", &resolved, &["/login/..", "/.../login", "/.login"]);
    assert_takes("/users/{id}", &["/users/..", "/users/.", "/a/../users/7"], &["/users/../7"]);
    assert_takes("/api/*", &["/api/../x", "/x/%2e%2e/api/y"], &["/x/../y"]);
}

#[test]
fn each_empty_segment_is_skipped_or_fills_a_parameter() {
    assert_takes("/{t}/a", &["//a", "///a", "/t//a"], &["/a", "/a//"]);
    // A search that tried each choice in turn would not end.
    let route = format!("{}/end", "/{p}".repeat(60));
    let path = "//a".repeat(45);
    assert_takes(&route, &[&format!("{path}/end")], &[&path, &"/".repeat(60_000)]);
}

#[test]
fn a_rule_is_charged_once_however_the_path_is_spelled() {
    let rig = Rig::new(&["name='api', route='/api/*', limit='9/s'"]);
    assert_eq!(rig.send("/api//a"), 200);
    assert_eq!(rig.used("api"), 1);
}

#[test]
fn every_rule_that_matches_counts_the_request() {
    let routes = ["*", "GET *", "/a/*", "/a/{x}", "/a/{y}", "/{x}/b", "/a/{*rest}", "/a/b", "/a/c"];
    let rig =
        Rig::new(&routes.map(|route| format!("name='{route}', route='{route}', limit='1/s'")));
    assert_eq!(rig.send("/a/b"), 200);
    assert_eq!(routes.map(|name| rig.total(name).success), [1, 1, 1, 1, 1, 1, 1, 1, 0]);
}

#[test]
fn a_route_that_would_quietly_match_nothing_is_an_error() {
    for (text, cause) in [
        ("", "is not a path"),
        ("login", "does not start with `/`"),
        ("PSOT /login", "is not an HTTP method"),
        ("GET POST /login", "is not a path, or a method and a path"),
        ("/search?q=1", "has a query"),
        ("/users/:id", "is not how a parameter is written"),
        ("/api*", "not the whole segment"),
        ("/*/edit", "goes on after a wildcard"),
        (&"/a".repeat(65), "over 64 segments"),
    ] {
        let message = text.parse::<Route>().unwrap_err().to_string();
        assert!(message.contains(cause) && message.contains("`POST /login`"), "{message}");
    }
}

#[test]
fn a_scanner_grows_nothing() {
    let rig = Rig::new(&["name='users', route='/users/{id}', limit='unlimited'"]);
    let scan = |paths: std::ops::Range<u32>| {
        for n in paths {
            assert_eq!(rig.send(&*format!("/users/{n}")), 200);
            assert_eq!(rig.send(&*format!("SCAN{n} /wp-{n}/{}", "/".repeat(n as usize))), 200);
        }
    };
    scan(0..10);
    assert_eq!(allocation_counter::measure(|| scan(10..2_000)).bytes_current, 0);
    assert_eq!(rig.listing(), ["users | /users/{id} | unlimited"]);
    assert_eq!(rig.total("users").pass, 2_000);
}

#[test]
fn rules_in_code_are_inserted_replaced_and_removed_while_serving() {
    let rig = Rig::empty();
    rig.registry.insert("a", Route::default(), rig.in_code("1/s"));
    assert_eq!(rig.served("/", 5), 1);
    rig.registry.insert("a", Route::default(), rig.in_code("2/s"));
    assert_eq!(rig.served("/", 5), 2);
    assert_eq!(rig.registry.remove("a").unwrap().limiter().stats().total().block, 3);
    assert_eq!(rig.served("/", 5), 5);
    assert!(rig.registry.remove("a").is_none());
}

#[test]
#[should_panic = "give each rule its own"]
fn one_limiter_cannot_have_two_names() {
    let rig = Rig::empty();
    let layer = rig.in_code("1/s");
    rig.registry.insert("a", Route::default(), layer.clone());
    rig.registry.insert("b", Route::default(), layer);
}
