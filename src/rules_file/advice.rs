//! Right forms for the faults that serde and the TOML parser report in their own words.

/// A part of serde's message, and what to write instead.
const ADVICE: [(&str, &str); 11] = [
    ("unknown field `trusted_proxies`", AT_THE_TOP),
    ("unknown field `proxy_header`", AT_THE_TOP),
    ("unknown field `ipv6_prefix`", AT_THE_TOP),
    ("unknown field `quota_headers`", AT_THE_TOP),
    ("missing field `name`", r#"add one such as `name = "login"`"#),
    ("missing field `limit`", r#"add one such as `limit = "5/min"`"#),
    ("expected u", "write a whole number with no quotes, as in `cost = 2` or `ipv6_prefix = 64`"),
    ("expected a boolean", "write `true` or `false`, with no quotes"),
    ("expected a string", r#"write it in quotes, as in `name = "404"`"#),
    ("expected a map", r#"write `tiers = { pro = "600/min" }`"#),
    ("expected a sequence", "start each rule with `[[rule]]`, in double brackets"),
];

const AT_THE_TOP: &str = "this setting is for all rules, so move it above the first `[[rule]]`";

pub(super) fn with_right_form(message: &str) -> String {
    // A message may quote a value of any length.
    let short: String = message.trim().chars().take(500).collect();
    match ADVICE.iter().find(|(part, _)| message.contains(part)) {
        Some((_, advice)) => format!("{short}; {advice}"),
        None => short,
    }
}

/// `line` is the one at which the parser stopped.
pub(super) fn not_toml(message: &str, line: &str) -> String {
    let is_invisible = |c: &char| {
        !c.is_ascii() && c.is_whitespace() || matches!(c, '\u{200b}'..='\u{200f}' | '\u{feff}')
    };
    let advice = match line.chars().find(is_invisible).map(u32::from) {
        Some(code) => {
            format!("this line has the invisible character U+{code:04X}, so type it again")
        }
        None => "a rule is a line `[[rule]]`, then lines such as `limit = \"5/min\"`, \
                 with text in straight quotes"
            .to_owned(),
    };
    format!("it is not TOML ({}); {advice}", message.trim())
}
