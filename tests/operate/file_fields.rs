//! What each field of the rules file does, and the ways in which people write them.

use crate::layer_support::http::{from_peer, header};
use crate::limiter_support::{ms, secs};
use crate::support::files::Folder;
use crate::support::{IntoRequest, Rig, file_of};

/// Whether each request, from its peer, is served by a limit of one for each address.
fn served_by_address<const N: usize>(top: &str, requests: [(&str, &str); N]) -> [bool; N] {
    let rig = Rig::from_toml(&format!("{top}\n{}", file_of(&["name='a', limit='1/s', key='ip'"])));
    requests.map(|(peer, request)| rig.send(from_peer(peer, request.into_request())) == 200)
}

#[test]
fn a_key_makes_the_limits_per_key_unless_some_say_so_themselves() {
    let rig = Rig::new(&[
        "name='a', limit=['1/s', '2 in flight']",
        "name='b', limit=['1/s', '9/min'], key='ip'",
        "name='c', limit=['100/s', '9/min per key'], key='ip'",
    ]);
    let limits = ["a", "b", "c"].map(|name| rig.limiter(name).rule().to_string());
    let expected =
        ["1/s and 2 in flight", "1/s per key and 9/min per key", "100/s and 9/min per key"];
    assert_eq!(limits, expected);
}

#[test]
fn a_header_key_separates_clients_and_those_without_it_share() {
    let rig = Rig::new(&["name='a', limit='1/s', key='Header: X-Key'"]);
    let requests = ["/\nx-key: ann", "/\nx-key: ann", "/\nx-key: bob", "/", "/"];
    assert_eq!(requests.map(|request| rig.send(request)), [200, 429, 200, 200, 429]);
    assert_eq!(rig.total("a").keyless, 2);
}

#[test]
fn x_forwarded_for_is_believed_only_from_trusted_proxies() {
    let (ann, bob) = ("/\nx-forwarded-for: 192.0.2.1", "/\nx-forwarded-for: 192.0.2.2");
    let requests = [("10.0.0.1", ann), ("10.0.0.1", bob), ("172.16.0.1", ann)];
    assert_eq!(served_by_address("", requests), [true, false, true]);
    let top = "trusted_proxies = ['10.0.0.0/8', '172.16.0.1']";
    assert_eq!(served_by_address(top, requests), [true, true, false]);
}

#[test]
fn proxy_header_names_the_one_header_that_is_read() {
    for (name, line) in [("Forwarded", "forwarded: for="), ("X-Real-IP", "x-real-ip: ")] {
        let top = format!("trusted_proxies = '10.0.0.0/8'\nproxy_header = '{name}'");
        let requests = [(1, 1), (2, 1), (1, 2)].map(|(own, other)| {
            format!("/\n{line}192.0.2.{own}\nx-forwarded-for: 192.0.2.{other}")
        });
        let requests = requests.each_ref().map(|request| ("10.0.0.1", &**request));
        assert_eq!(served_by_address(&top, requests), [true, true, false]);
    }
}

#[test]
fn ipv6_prefix_sets_which_addresses_are_one_client() {
    let requests = [("2001:db8:0:1::1", "/"), ("2001:db8:0:1::2", "/"), ("2001:db8:0:2::1", "/")];
    assert_eq!(served_by_address("", requests), [true, false, true]);
    assert_eq!(served_by_address("ipv6_prefix = 48", requests), [true, false, false]);
    assert_eq!(served_by_address("ipv6_prefix = 128", requests), [true, true, true]);
}

#[test]
fn quota_headers_report_every_rule_that_matched() {
    let rules = file_of(&["name='<a>', limit='9/s'", "name='b', route='/b', limit='2/min'"]);
    let reply = |style: &str| {
        let rig = Rig::from_toml(&format!("quota_headers = '{style}'\n{rules}"));
        rig.start("/b").response().unwrap()
    };
    let ietf = reply("ietf-draft-10");
    let members: Vec<_> = ietf.headers().get_all("ratelimit").iter().collect();
    assert_eq!(members, [r#""2/min";r=1;t=60"#, r#""9/s";r=8;t=1"#]);
    assert_eq!(header(&reply("x-ratelimit-reset-in"), "x-ratelimit-reset"), Some("60"));
    let reset_at = reply("x-ratelimit-reset-at");
    assert!(header(&reset_at, "x-ratelimit-reset").unwrap().parse::<u64>().unwrap() > 1 << 30);
    assert!(Rig::from_toml(&rules).start("/b").response().unwrap().headers().is_empty());
}

#[test]
fn cost_is_what_each_request_uses() {
    assert_eq!(Rig::new(&["name='a', limit='10/s', cost=3"]).served("/", 9), 3);
}

#[test]
fn exempt_routes_pass_this_rule_and_no_other() {
    let rig = Rig::new(&[
        "name='a', limit='0/s', exempt=['GET /health', '/static/*']",
        "name='b', route='/static/*', limit='1/s'",
    ]);
    let requests = ["/health", "POST /health", "/static/a", "/static/b", "/"];
    assert_eq!(requests.map(|request| rig.send(request)), [200, 429, 200, 429, 429]);
    assert_eq!(rig.total("a").exempt, 2);
}

#[test]
fn a_tier_header_picks_a_keys_limits() {
    let tiers = "tier='header:x-plan', tiers={ pro='3/s', staff='unlimited' }";
    let rig = Rig::new(&[format!("name='a', limit='1/s', key='header:x-key', {tiers}")]);
    let served = |plan| rig.served(&*format!("/\nx-key: {plan}\nx-plan: {plan}"), 9);
    assert_eq!(["free", "pro", "staff"].map(served), [1, 3, 9]);
}

#[test]
fn priority_requests_wait_where_others_are_refused() {
    for (field, longest) in [("", ms(500)), (", priority_wait='2s'", secs(2))] {
        let rig = Rig::new(&[format!("name='a', limit='1/5s', priority='header:x-vip'{field}")]);
        rig.send("/");
        rig.clock.advance(secs(5) - longest - ms(1));
        assert_eq!(rig.send("/\nx-vip: 1"), 429);
        rig.clock.advance(ms(1));
        assert_eq!(rig.send("/"), 429);
        let mut waiter = rig.start("/\nx-vip: 1");
        rig.clock.advance(longest);
        assert_eq!((waiter.status(), rig.total("a").occupied_pass), (Some(200), 1));
    }
}

#[test]
fn a_dry_run_serves_and_counts_what_it_would_refuse() {
    let rig = Rig::new(&["name='a', limit='2/s', dry_run=true", "name='b', limit='9/s'"]);
    assert_eq!(rig.served("/", 5), 5);
    assert_eq!((rig.total("a").would_block, rig.total("b").would_block), (3, 0));
}

#[test]
fn short_window_sets_how_far_back_the_recent_statistics_reach() {
    let rig = Rig::new(&[
        "name='a', limit='unlimited', short_window='5s (50 buckets)'",
        "name='b', limit='unlimited'",
    ]);
    rig.send("/");
    rig.clock.advance(secs(3));
    assert_eq!(["a", "b"].map(|name| rig.stats(name).last_second().pass), [1, 0]);
}

const CLEAN: &str = include_str!("../data/rules/clean.toml");

#[test]
fn a_file_as_people_save_it_reads_like_a_clean_one() {
    let expected = [
        "login | POST /login | 5/min per key",
        "café | /users/{id} | 1000/s (dry run) and 20000/min (dry run)",
    ];
    let edits = [
        ("# Limits", "\u{feff}# Limits"),
        ("\n", "\r\n"),
        (" = ", "\t=\t"),
        ("5/min", "5/Min"),
        ("5/min", "5 per minute"),
        ("5/min", "5\u{a0}/ min"),
        ("1000/s", "1,000/s"),
        ("POST /login", " post  /login "),
        ("\"login\"", "' login '"),
        ("\"ip\"", "'IP'"),
        ("500ms", "500 MS"),
    ];
    assert_eq!(Folder::new().start(CLEAN).unwrap().listing(), expected);
    for (clean, typed) in edits {
        assert!(CLEAN.contains(clean));
        assert_eq!(Folder::new().start(CLEAN.replace(clean, typed)).unwrap().listing(), expected);
    }
}
