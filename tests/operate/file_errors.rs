//! A bad rules file at start-up: the error names the file, the line and a right form.

use tower_sliding_window::{Registry, RulesLoader};

use crate::support::file_of;
use crate::support::files::Folder;

const GOOD: &str = "[[rule]]\nname = 'a'\nlimit = '5/min'\n";

#[track_caller]
fn assert_refused(contents: impl AsRef<[u8]>, line: Option<usize>, hint: &str) {
    let folder = Folder::new();
    let error = folder.start(contents).err().expect("the file should be refused").to_string();
    let line = line.map(|line| format!(", line {line}")).unwrap_or_default();
    let place = format!("{}{line}: ", folder.rules().display());
    let message = error.strip_prefix(&place).unwrap_or_else(|| panic!("not at {place}{error}"));
    assert!(message.contains(hint), "no {hint} in: {message}");
    assert!(message.len() < 700 && !message.contains(char::is_control), "{message:?}");
}

#[test]
fn a_bad_field_of_a_rule_is_shown_with_its_line_and_a_right_form() {
    for (field, hint) in [
        ("limt = '5/min'", "`limit`"),
        ("\"a\\nb\" = 1", "`limit`"),
        ("trusted_proxies = ['10.0.0.0/8']", "above the first `[[rule]]`"),
        ("route = 'login'", "`POST /login`"),
        ("route = ['/a', '/b']", "write one value"),
        ("key = 'address'", r#""header:x-api-key""#),
        ("key = 'header:'", r#""header:x-api-key""#),
        ("wait = 500", r#""500ms""#),
        ("wait = '500'", r#""500ms""#),
        ("wait = '-1s'", r#""500ms""#),
        ("cost = -1", "a whole number"),
        ("cost = '2'", "a whole number"),
        ("dry_run = 'yes'", "`true` or `false`"),
        ("exempt = ['/ok', 'health']", "`/api/*`"),
        ("tier = 'header:x-plan'", "go together"),
        ("tiers = '9/s'", r#"pro = "600/min""#),
        ("priority = 'x-vip'", "header:"),
        ("priority_wait = '1s'", "add `priority = "),
        ("short_window = '0s'", "5s (50 buckets)"),
        ("short_window = '5s (paced)'", "5s (50 buckets)"),
        ("wait\u{a0}= '1s'", "invisible character U+00A0"),
        ("shared = true", "`shared`"),
        ("limit = '6/min'", "duplicate key"),
    ] {
        assert_refused(format!("{GOOD}\n{}{field}\n", GOOD.replace("'a'", "'b'")), Some(8), hint);
    }
}

#[test]
fn a_bad_limit_is_shown_with_its_line_and_a_right_form() {
    for (limit, hint) in [
        ("5", r#""5/min""#),
        ("5/min", r#"`limit = "5/min"`"#),
        ("“5/min”", "straight quotes"),
        ("'5'", "`100/s`"),
        ("'1.000/s'", "`1,000/s`"),
        ("'5/M'", "minutes or months"),
        ("[]", r#""unlimited""#),
        ("'5/min per key'", r#"`key = "ip"`"#),
        (&format!("'{}'", "9".repeat(100_000)), "`100/s`"),
    ] {
        assert_refused(GOOD.replace("'5/min'", limit), Some(3), hint);
    }
    assert_refused(GOOD.replace("'5/min'", "[\n'1/s',\n'often',\n]"), Some(5), "often");
}

#[test]
fn a_bad_setting_at_the_top_is_shown_with_its_line_and_a_right_form() {
    for (setting, hint) in [
        ("trusted_proxy = '10.0.0.0/8'", "`trusted_proxies`"),
        ("trusted_proxies = ['10.0.0.0/33']", "10.0.0.0/8"),
        ("proxy_header = 'x-real-ip'", "`trusted_proxies = "),
        ("ipv6_prefix = 129", "`ipv6_prefix = 64`"),
        ("ipv6_prefix = '/64'", "a whole number"),
        ("quota_headers = true", "ietf-draft-10"),
    ] {
        assert_refused(format!("# Limits\r\n{setting}\r\n{GOOD}"), Some(2), hint);
    }
}

#[test]
fn a_rule_needs_a_name_of_its_own_and_a_limit() {
    assert_refused(GOOD.repeat(2), Some(5), "an earlier rule has this name");
    assert_refused(GOOD.replace("'a'", "' '"), Some(2), r#"`name = "login"`"#);
    assert_refused(GOOD.replace("'a'", r#""a\nb""#), Some(2), "one line");
    assert_refused(GOOD.replace("'a'", "404"), Some(2), "in quotes");
    assert_refused(format!("{GOOD}[[rule]]\nname = 'b'"), Some(4), r#"`limit = "5/min"`"#);
    assert_refused(format!("{GOOD}[[rule]]\nlimit = '1/s'"), Some(4), r#"`name = "login"`"#);
    assert_refused(GOOD.replace("[[rule]]", "[rule]"), Some(1), "`[[rule]]`");
}

#[test]
fn a_file_with_no_rules_is_an_error_unless_it_says_that_it_means_it() {
    for empty in ["", "\u{feff}", "# soon\n", "trusted_proxies = ['10.0.0.0/8']"] {
        assert_refused(empty, None, "`rule = []`");
    }
    assert_eq!(Folder::new().start("rule = []").unwrap().send("/"), 200);
}

#[test]
fn a_missing_file_or_a_folder_is_an_error() {
    let folder = Folder::new();
    let error = || folder.watch().err().unwrap().to_string();
    assert!(error().contains("rules.toml: cannot read it"), "{}", error());
    std::fs::create_dir(folder.rules()).unwrap();
    assert!(error().contains("rules.toml: cannot read it"), "{}", error());
}

#[test]
fn another_encoding_is_named_as_the_cause() {
    assert_refused(b"[[rule]]\nname = 'caf\xe9'\n", Some(2), "UTF-8");
    let utf16 = |text: &str| text.encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>();
    assert_refused(utf16(&format!("\u{feff}{GOOD}")), Some(1), "UTF-8");
}

#[test]
fn keying_by_address_needs_a_source_for_the_peer() {
    let (folder, registry) = (Folder::new(), Registry::new());
    folder.save(format!("{GOOD}key = 'ip'"));
    let error = RulesLoader::new(&registry).watch(folder.rules()).unwrap_err().to_string();
    assert!(error.contains("line 4") && error.contains(".peer(ClientAddress::axum())"), "{error}");
    assert!(registry.entries().is_empty());
}

#[test]
fn a_file_may_have_4_mib_and_no_more() {
    let of_size = |size: usize| format!("{GOOD}{}", "#".repeat(size - GOOD.len()));
    assert_eq!(Folder::new().start(of_size(4 << 20)).unwrap().listing(), ["a | * | 5/min"]);
    assert_refused(of_size((4 << 20) + 1), None, "larger than 4 MiB");
}

#[test]
fn a_file_may_have_10_000_rules_and_no_more() {
    let rule = |n| format!("name='{n}', route='/{n}', limit='1/s'");
    let of_length = |count| file_of(&(0..count).map(rule).collect::<Vec<_>>());
    assert_eq!(Folder::new().start(of_length(10_000)).unwrap().served("/9999", 2), 1);
    assert_refused(of_length(10_001), None, "over 10,000 rules");
}

#[test]
fn deep_nesting_is_an_error_and_not_a_crash() {
    assert_refused(GOOD.replace("'5/min'", &"[".repeat(100_000)), Some(3), "not TOML");
}
