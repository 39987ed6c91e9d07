//! Whatever a client writes on the left, it never chooses its address.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::{Config, RngAlgorithm, TestRng, TestRunner};

use crate::addresses::found;

/// An address as one proxy passes it on.
#[derive(Clone, Debug)]
struct Hop {
    address: IpAddr,
    is_mapped: bool,
    has_port: bool,
    on_new_line: bool,
    /// The client's `Host`, which a proxy may quote in `Forwarded`.
    host: Option<Vec<u8>>,
}

impl Hop {
    fn node(&self, needs_brackets: bool) -> String {
        let address = match self.address {
            IpAddr::V4(address) if self.is_mapped => address.to_ipv6_mapped().into(),
            address => address,
        };
        let port = if self.has_port { ":443" } else { "" };
        if address.is_ipv6() && (self.has_port || needs_brackets) {
            format!("[{address}]{port}")
        } else {
            format!("{address}{port}")
        }
    }

    fn entry(&self) -> Vec<u8> {
        self.node(false).into_bytes()
    }

    fn element(&self) -> Vec<u8> {
        let node = self.node(true);
        let quote = if node.contains(':') { "\"" } else { "" };
        let mut element = format!("for={quote}{node}{quote}").into_bytes();
        if let Some(host) = &self.host {
            element.extend(b";host=\"");
            for &byte in host {
                element.extend(b"\"\\".contains(&byte).then_some(b'\\'));
                element.push(byte);
            }
            element.push(b'"');
        }
        element
    }
}

/// Any bytes that a header can hold, rich in those that mean something to the parser.
fn inventions() -> impl Strategy<Value = Vec<u8>> {
    let words = r#",|, |;|"|\|\"|=|for=|for="|[|]|:| |198.51.100.9|10.0.0.9|[2001:db8::bad]"#;
    let word = select(words.split('|').map(|word| word.as_bytes().to_vec()).collect::<Vec<_>>());
    let bytes = vec(prop_oneof![0x20..0x7fu8, 0x80..=0xffu8], 0..4);
    vec(prop_oneof![4 => word, 1 => bytes], 0..10).prop_map(|pieces| pieces.concat())
}

/// Hops in 10.0.0.0/8 and fd00::/8 if `trusted`, and otherwise in ranges kept for documentation.
fn hops(trusted: bool) -> impl Strategy<Value = Hop> {
    let (v4, v6) =
        if trusted { ([10, 1, 2], [0xfd00, 0]) } else { ([203, 0, 113], [0x2001, 0xdb8]) };
    let address = prop_oneof![
        any::<u8>().prop_map(move |n| IpAddr::from(Ipv4Addr::new(v4[0], v4[1], v4[2], n))),
        any::<u16>().prop_map(move |n| Ipv6Addr::new(v6[0], v6[1], 0, 0, 0, 0, 0, n).into()),
    ];
    (address, any::<[bool; 3]>(), proptest::option::of(inventions())).prop_map(
        |(address, [is_mapped, has_port, on_new_line], host)| Hop {
            address,
            is_mapped,
            has_port,
            on_new_line,
            host,
        },
    )
}

/// The header after each proxy has appended to what the client sent.
fn appended(sent: &[Vec<u8>], hops: &[Hop], write: fn(&Hop) -> Vec<u8>) -> Vec<Vec<u8>> {
    let mut lines = sent.to_vec();
    for hop in hops {
        match lines.last_mut().filter(|_| !hop.on_new_line) {
            Some(line) => line.extend([b", ".to_vec(), write(hop)].concat()),
            None => lines.push(write(hop)),
        }
    }
    lines
}

#[test]
fn the_address_is_the_one_that_the_outermost_proxy_saw() {
    let cases = (vec(inventions(), 0..3), hops(false), vec(hops(true), 0..4));
    let config = Config { cases: 1_500, failure_persistence: None, ..Config::default() };
    let rng = TestRng::deterministic_rng(RngAlgorithm::XorShift);
    let result = TestRunner::new_with_rng(config, rng).run(&cases, |(sent, client, proxies)| {
        let (expected, single) = (client.address.to_string(), client.entry());
        let hops = [vec![client], proxies].concat();
        let headers = [
            ("x-forwarded-for", appended(&sent, &hops, Hop::entry)),
            ("forwarded", appended(&sent, &hops, Hop::element)),
            ("x-real-ip", vec![single.clone()]),
        ];
        for (name, lines) in headers {
            for proxy in ["10.0.0.1", "::ffff:10.0.0.1", "fd00::1"] {
                assert_eq!(found(proxy, name, &lines), expected, "{name}");
            }
            assert_eq!(found("192.0.2.1", name, &lines), "192.0.2.1", "from an untrusted peer");
            assert_eq!(found("192.0.2.1", name, &sent), "192.0.2.1", "from an untrusted peer");
        }
        // A proxy that adds to a single-value header, when it should overwrite it, is not believed.
        if !sent.is_empty() {
            let lines = appended(&sent, &hops[..1], Hop::entry);
            assert_eq!(found("10.0.0.1", "x-real-ip", &lines), "10.0.0.1");
        }
        Ok(())
    });
    result.unwrap();
}
