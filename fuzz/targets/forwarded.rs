//! Whatever a client writes in a forwarding header, it never chooses its address.

#![no_main]

use std::net::{IpAddr, Ipv4Addr, SocketAddr};

use http::{HeaderName, HeaderValue, Request};
use tower_sliding_window::key::{ClientAddress, ProxyHeader, TrustedProxies};

const PROXY: IpAddr = IpAddr::V4(Ipv4Addr::new(10, 0, 0, 1));
const CLIENT: IpAddr = IpAddr::V4(Ipv4Addr::new(203, 0, 113, 7));

fn found(peer: IpAddr, name: &'static str, lines: &[u8]) -> Option<IpAddr> {
    let mut request = Request::new(());
    request.extensions_mut().insert(SocketAddr::new(peer, 4000));
    for line in lines.split(|&byte| byte == b'\n') {
        request.headers_mut().append(name, HeaderValue::from_bytes(line).unwrap());
    }
    let header = match name {
        "x-forwarded-for" => ProxyHeader::XForwardedFor,
        "forwarded" => ProxyHeader::Forwarded,
        _ => ProxyHeader::Single(HeaderName::from_static(name)),
    };
    let proxies = "10.0.0.0/8, fd00::/8".parse().unwrap();
    ClientAddress::socket_addr().behind(proxies, header).of(&request)
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    if let Err(error) = String::from_utf8_lossy(bytes).parse::<TrustedProxies>() {
        assert!(error.to_string().len() < 1_000, "{error}");
    }

    let fits_a_header = |byte: &u8| !byte.is_ascii_control() || b"\t\n".contains(byte);
    let sent: Vec<u8> = bytes.iter().copied().filter(fits_a_header).collect();
    assert!(found(PROXY, "cloudfront-viewer-address", &sent).is_some());
    let host = sent
        .iter()
        .take(400)
        .filter(|&&byte| byte != b'\n')
        .flat_map(|&byte| b"\"\\".contains(&byte).then_some(b'\\').into_iter().chain([byte]));
    let element = format!("for={CLIENT};host=\"").bytes().chain(host).chain(*b"\"").collect();
    let entry = CLIENT.to_string().into_bytes();

    // What a proxy appends, and whom that makes the client. A repeated single value is not believed.
    for (name, hop, expected) in [
        ("x-forwarded-for", &entry, CLIENT),
        ("forwarded", &element, CLIENT),
        ("x-real-ip", &entry, PROXY),
    ] {
        assert_eq!(found(CLIENT, name, &sent), Some(CLIENT), "{name} from an untrusted peer");
        assert!(found(PROXY, name, &sent).is_some(), "{name} from a proxy");
        let separators: &[&[u8]] = if expected == CLIENT { &[b"\n", b", "] } else { &[b"\n"] };
        for separator in separators {
            for empty_elements in [&b""[..], b", ,"] {
                let appended = [&sent[..], separator, hop, empty_elements].concat();
                assert_eq!(found(PROXY, name, &appended), Some(expected), "{name} appended to");
            }
        }
    }
});
