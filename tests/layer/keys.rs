//! The ready-made keys other than the client's address.

use std::iter::repeat_with;

use tower_sliding_window::Call;
use tower_sliding_window::key::{GrpcMethod, Header};

use crate::support::http::{GRPC, answer, get, header, post, served, with_headers};
use crate::support::probe::Probe;

#[test]
fn each_value_of_a_header_is_a_key_whatever_its_bytes() {
    let probe = Probe::parse("2/s per key");
    let layer = probe.layer().key_by(Header::new("X-Api-Key"));
    let huge = [b'k'; 65_536];
    for value in [b"ann".as_slice(), b"Ann", b"\xff\xfe", b"\xff\xfd", &huge, &huge[1..]] {
        let requests = repeat_with(|| with_headers(&[("x-api-key", value)]));
        assert_eq!(served(&layer, requests.take(3)), 2);
    }
    assert_eq!(probe.stats.total().keyless, 0);
    assert_eq!(layer.limiter().quotas(Call::new().key("ann"))[0].used, 2);
}

#[test]
fn a_missing_empty_or_repeated_header_is_no_key_and_no_free_pass() {
    let probe = Probe::parse("2/s per key");
    let layer = probe.layer().key_by(Header::new("x-api-key"));
    let repeated = |second| with_headers(&[("x-api-key", "ann"), ("x-api-key", second)]);
    let requests = [get("/"), with_headers(&[("x-api-key", "")]), repeated("ann"), repeated("bob")];
    assert_eq!(served(&layer, requests), 2);
    assert_eq!(probe.stats.total().keyless, 4);
}

#[test]
#[should_panic(expected = "\"x api key\" is not a header's name")]
fn a_bad_header_name_panics_at_once() {
    Header::new("x api key");
}

#[test]
fn a_grpc_method_is_one_key_in_every_family_and_other_requests_have_none() {
    let probe = Probe::parse("1/s per key");
    let layer = probe.layer().key_by(GrpcMethod);
    let is_refused = |content_type, uri: &str| {
        let mut request = post(content_type);
        *request.uri_mut() = uri.parse().unwrap();
        header(&answer(&layer, request), "grpc-status") == Some("8")
    };
    assert!(!is_refused(GRPC, "/shop.Cart/Add"));
    assert!(!is_refused(GRPC, "/shop.Cart/Remove"));
    assert!(is_refused("application/grpc-web+proto", "/shop.Cart/Add?again"));

    assert_eq!(served(&layer, [get("/a"), get("/b")]), 1);
    assert_eq!(probe.stats.total().keyless, 2);
}

#[cfg(feature = "axum")]
#[tokio::test]
async fn an_axum_route_is_one_key_whatever_its_parameters() {
    use crate::support::http::{hello, hello_router, send};

    let probe = Probe::parse("1/s per key");
    let users = axum::Router::new().route("/users/{id}", axum::routing::get(hello));
    let layer = probe.layer().key_by(tower_sliding_window::key::AxumRoute);
    let mut app = hello_router().nest("/v2", users.clone()).merge(users).layer(layer);
    for (uri, status) in [
        ("/users/1", 200),
        ("/users/2", 429),
        ("/v2/users/1", 200),
        ("/", 200),
        ("/nowhere", 404),
        ("/elsewhere", 429),
    ] {
        assert_eq!(send(&mut app, get(uri)).await.status(), status, "{uri}");
    }
    assert_eq!(probe.stats.total().keyless, 2);
}

/// Each value after the first has the key of the first, which has the key of its own text.
const EQUAL_SPELLINGS: [(&str, &[&str]); 12] = [
    (
        "host",
        &["a.test", "A.test", "a.test:80", "a.test:443", "a.test:", "a.test.:080", "%41.test%2e"],
    ),
    ("host", &["a.test:8080", "A.TEST:8080", "a.test.:8080", "a.test:08080"]),
    ("host", &["[2001:db8::80]", "[2001:DB8::80]:80"]),
    ("host", &["192.0.2.80", "192.0.2.80:80"]),
    ("origin", &["https://a.test", "HTTPS://A.test:443"]),
    ("authorization", &["Bearer abc", "bearer abc", "BEARER   abc", "Bearer\tabc", " Bearer abc "]),
    ("authorization", &["Bearer ABC"]),
    ("authorization", &["DPoP abc", "dpop abc"]),
    ("authorization", &["bareToken"]),
    ("authorization", &["baretoken"]),
    ("proxy-authorization", &["Basic YTpi", "basic  YTpi"]),
    ("x-api-key", &["bearer  Abc:80", "bearer  Abc:80 "]),
];

#[test]
fn spellings_that_http_defines_as_equal_have_the_key_of_the_usual_one() {
    let probe = Probe::parse("99/s per key");
    for (name, values) in EQUAL_SPELLINGS {
        let layer = probe.layer().key_by(Header::new(name));
        served(&layer, values.iter().map(|value| with_headers(&[(name, value)])));
        let used = layer.limiter().quotas(Call::new().key(values[0]))[0].used;
        assert_eq!(used, values.len() as u64, "{values:?}");
    }
}

#[test]
fn the_usual_spelling_needs_no_allocation() {
    for (name, values) in EQUAL_SPELLINGS {
        let (source, request) = (Header::new(name), with_headers(&[(name, values[0])]));
        let find_key =
            || assert!(tower_sliding_window::key::KeySource::call(&source, &request).is_some());
        find_key();
        assert_eq!(allocation_counter::measure(find_key).count_total, 0, "{}", values[0]);
    }
}

#[test]
fn the_host_comes_from_the_uri_unless_a_header_contradicts_it() {
    let probe = Probe::parse("99/s per key");
    let layer = probe.layer().key_by(Header::new("host"));
    let build_request = |hosts: &[&str]| {
        let mut request =
            with_headers(&hosts.iter().map(|host| ("host", host)).collect::<Vec<_>>());
        *request.uri_mut() = "https://user@A.test:443/".parse().unwrap();
        request
    };
    served(&layer, [&[][..], &["a.test"], &["b.test"], &["a.test", "a.test"]].map(build_request));
    assert_eq!(layer.limiter().quotas(Call::new().key("a.test"))[0].used, 2);
    assert_eq!(probe.stats.total().keyless, 2);
}
