//! Finding the client's address. The addresses here are only text; nothing connects to them.

use http::HeaderName;
use tower_sliding_window::key::{ClientAddress, ProxyHeader, TrustedProxies};

use crate::support::http::{from_peer, get, served, with_headers};
use crate::support::log::Log;
use crate::support::probe::Probe;

const PROXY: &str = "10.0.0.1";
const XFF: &str = "x-forwarded-for";

/// Believes this header from 10.0.0.0/8 and fd00::/8.
pub(crate) fn trusting(name: &'static str) -> ClientAddress {
    let header = match name {
        XFF => ProxyHeader::XForwardedFor,
        "forwarded" => ProxyHeader::Forwarded,
        _ => ProxyHeader::Single(HeaderName::from_static(name)),
    };
    ClientAddress::socket_addr().behind("10.0.0.0/8, fd00::/8".parse().unwrap(), header)
}

/// The whole address that is found in these lines of the header.
pub(crate) fn found(peer: &str, name: &'static str, lines: &[impl AsRef<[u8]>]) -> String {
    let lines: Vec<_> = lines.iter().map(|line| (name, line)).collect();
    let request = from_peer(peer, with_headers(&lines));
    trusting(name).ipv6_prefix(128).of(&request).unwrap().to_string()
}

/// status-list-server#238
#[test]
fn a_client_cannot_rotate_its_address_through_or_around_a_proxy() {
    let layer = Probe::parse("5/s per key").layer().key_by(trusting(XFF));
    let request = |peer, value: String| from_peer(peer, with_headers(&[(XFF, value)]));
    let proxied = (0..100).map(|n| request(PROXY, format!("198.51.100.{n}, 203.0.113.7")));
    assert_eq!(served(&layer, proxied), 5);
    let direct = (0..100).map(|n| request("192.0.2.1", format!("198.51.100.{n}")));
    assert_eq!(served(&layer, direct), 5);
    assert_eq!(served(&layer, [request(PROXY, "203.0.113.8".into())]), 1);
}

/// actix-governor#47
#[test]
fn addresses_in_one_ipv6_prefix_share_a_limit() {
    let layer = Probe::parse("5/s per key").layer().key_by(ClientAddress::socket_addr());
    let from = |peer: String| from_peer(&peer, get("/"));
    assert_eq!(served(&layer, (0..1_000).map(|n| from(format!("2001:db8:1:2:{n:x}::{n:x}")))), 5);
    assert_eq!(served(&layer, [from("2001:db8:1:3::1".into())]), 1);
}

#[test]
fn the_prefix_cuts_ipv6_addresses_and_leaves_ipv4_whole_even_when_mapped() {
    for (bits, peer, key) in [
        (0, "2001:db8:1:2ff::9", "::"),
        (56, "2001:db8:1:2ff::9", "2001:db8:1:200::"),
        (128, "2001:db8:1:2ff::9", "2001:db8:1:2ff::9"),
        (0, "192.0.2.1", "192.0.2.1"),
        (64, "::ffff:192.0.2.1", "192.0.2.1"),
    ] {
        let address = ClientAddress::socket_addr().ipv6_prefix(bits);
        assert_eq!(address.of(&from_peer(peer, get("/"))), key.parse().ok());
    }
}

#[test]
fn only_the_named_header_is_read_and_only_with_a_peer() {
    let lines = [(XFF, "192.0.2.1"), ("forwarded", "for=192.0.2.2"), ("x-real-ip", "192.0.2.3")];
    for (source, client) in [
        (ClientAddress::socket_addr(), PROXY),
        (trusting(XFF), "192.0.2.1"),
        (trusting("forwarded"), "192.0.2.2"),
        (trusting("x-real-ip"), "192.0.2.3"),
        (trusting("cf-connecting-ip"), PROXY),
    ] {
        assert_eq!(source.of(&from_peer(PROXY, with_headers(&lines))), client.parse().ok());
        assert_eq!(source.of(&with_headers(&lines)), None);
    }
}

#[test]
fn an_unreadable_hop_ends_the_walk_at_the_last_trusted_one() {
    let huge = vec![b'1'; 65_536];
    let entries = "unknown|_hidden|192.0.2|192.0.2.01|192.0.2.1:|192.0.2.1:65536|[192.0.2.1]|\
                   [2001:db8::1|[2001:db8::1]x|2001:db8::1%eth0|192.0.2.1 192.0.2.2|\"";
    for entry in entries.split('|').map(str::as_bytes).chain([b"\xff\xfe".as_slice(), &huge]) {
        let line = [b"198.51.100.1,", entry, b", 10.0.0.2"].concat();
        assert_eq!(found(PROXY, XFF, &[line]), "10.0.0.2");
        let line = [b"for=198.51.100.1,for=", entry, b", for=10.0.0.2"].concat();
        assert_eq!(found(PROXY, "forwarded", &[line]), "10.0.0.2");
        assert_eq!(found(PROXY, "x-real-ip", &[entry]), PROXY);
    }
}

#[test]
fn forwarded_elements_are_read_as_rfc_7239_writes_them() {
    for (line, client) in [
        ("For=\"[2001:db8::1]:_port\"", "2001:db8::1"),
        ("proto=https; for=192.0.2.1;by=10.0.0.9", "192.0.2.1"),
        (r#"for=192.0.2.1;host="a,for=192.0.2.9;for=192.0.2.9""#, "192.0.2.1"),
        (r#"for=192.0.2.1;host="\",for=192.0.2.9;x=\\""#, "192.0.2.1"),
        ("for=192.0.2.1;for=192.0.2.9", PROXY),
        ("for=192.0.2.9, by=10.0.0.9", PROXY),
        ("xfor=192.0.2.9", PROXY),
    ] {
        assert_eq!(found(PROXY, "forwarded", &[line]), client, "{line}");
    }
}

#[test]
fn a_single_value_header_is_not_believed_if_it_is_repeated_or_a_list() {
    assert_eq!(found(PROXY, "x-real-ip", &["192.0.2.1", "192.0.2.2"]), PROXY);
    assert_eq!(found(PROXY, "x-real-ip", &["192.0.2.1, 192.0.2.2"]), PROXY);
}

#[test]
fn sixty_four_kib_on_the_left_spoil_nothing() {
    for filler in [",", "\"", "\\\"", " ", "1", "192.0.2.9,", "for=192.0.2.9;"] {
        let left = filler.repeat(65_536 / filler.len());
        assert_eq!(found(PROXY, XFF, &[format!("{left}, 192.0.2.1")]), "192.0.2.1");
        assert_eq!(found(PROXY, "forwarded", &[format!("{left}, for=192.0.2.1")]), "192.0.2.1");
    }
}

#[test]
fn the_walk_ends_at_the_32nd_hop() {
    let mut hops: Vec<_> = (1..=200).rev().map(|n| format!("10.0.1.{n}")).collect();
    hops.insert(0, "192.0.2.1".into());
    assert_eq!(found(PROXY, XFF, &hops), "10.0.1.32");
    assert_eq!(found(PROXY, XFF, &[hops.join(",")]), "10.0.1.32");
}

#[test]
fn trusted_proxies_parse_from_networks_and_addresses_in_either_family() {
    let parse = |text: &str| text.parse::<TrustedProxies>();
    assert_eq!(
        parse("::ffff:10.0.0.0/104 192.0.2.7").unwrap(),
        parse("10.0.0.0/8,192.0.2.7/32").unwrap()
    );
    for (text, part) in [("", ""), ("10.0.0.0/33", "10.0.0.0/33"), ("10.0.0.0/8, lb", "lb")] {
        let message = parse(text).unwrap_err().to_string();
        assert!(message.contains(&format!("{part:?}")), "{message}");
    }
}

#[test]
fn empty_list_elements_are_skipped() {
    for line in ["203.0.113.7, , 10.0.0.2", "203.0.113.7,", ",203.0.113.7,,\t, 10.0.0.2, "] {
        assert_eq!(found(PROXY, XFF, &[line]), "203.0.113.7", "{line}");
    }
    assert_eq!(found(PROXY, XFF, &["203.0.113.7", "", "10.0.0.2"]), "203.0.113.7");
    for line in ["for=203.0.113.7,", "for=203.0.113.7;, ,for=10.0.0.2"] {
        assert_eq!(found(PROXY, "forwarded", &[line]), "203.0.113.7", "{line}");
    }
    assert_eq!(found(PROXY, "forwarded", &["for=203.0.113.7, for="]), PROXY);
    assert_eq!(found(PROXY, XFF, &[format!("203.0.113.7{}", ",".repeat(65_536))]), PROXY);
}

#[test]
fn an_ipv6_address_may_have_a_port_without_brackets() {
    const CLOUDFRONT: &str = "cloudfront-viewer-address";
    for (name, value, expected) in [
        (CLOUDFRONT, "2001:db8:1:2:3:4:5:6:46532", "2001:db8:1:2:3:4:5:6"),
        (CLOUDFRONT, "2001:db8::6:443", "2001:db8::6"),
        (CLOUDFRONT, "203.0.113.7:46532", "203.0.113.7"),
        (CLOUDFRONT, "2001:db8:1:2:3:4:5:6:65536", PROXY),
        ("x-real-ip", "2001:db8::6:443", "2001:db8::6:443"),
        ("x-real-ip", "2001:db8::6:46532", "2001:db8::6"),
        (XFF, "2001:db8:1:2:3:4:5:6:443", "2001:db8:1:2:3:4:5:6"),
    ] {
        assert_eq!(found(PROXY, name, &[value]), expected, "{name}: {value}");
    }
}

#[test]
fn a_private_peer_that_forwards_and_is_not_trusted_causes_one_warning() {
    for (source, peer, name, expected_count) in [
        (ClientAddress::socket_addr(), PROXY, XFF, 1),
        (ClientAddress::socket_addr(), "::ffff:127.0.0.1", "x-real-ip", 1),
        (ClientAddress::socket_addr(), "fd00::1", "forwarded", 1),
        (ClientAddress::socket_addr(), "100.64.0.1", XFF, 1),
        (trusting(XFF), "192.168.0.1", XFF, 1),
        (trusting(XFF), PROXY, XFF, 0),
        (ClientAddress::socket_addr(), PROXY, "accept", 0),
        (ClientAddress::socket_addr(), "192.0.2.1", XFF, 0),
    ] {
        let (log, request) =
            (Log::start(), from_peer(peer, with_headers(&[(name, "203.0.113.7")])));
        assert_eq!(source.of(&request), source.clone().of(&request));
        let warnings = log.warnings();
        assert_eq!(warnings.len(), expected_count, "{name} from {peer}");
        assert!(
            warnings.iter().all(|line| line.contains("`trusted_proxies`") && !line.contains(peer))
        );
    }
}
