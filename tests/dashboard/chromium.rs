//! Loads a page in headless Chromium, and reads what it then holds.

use std::net::SocketAddr;
use std::time::Duration;

use tokio::{process::Command, sync::Mutex, time::timeout};

const FLAGS: [&str; 10] = [
    "--headless",
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--no-proxy-server",
    // Time enough for several polls. It passes at once while the page is idle.
    "--virtual-time-budget=4500",
    "--dump-dom",
];

/// Part of a page, as Chromium writes it out: text has `<` and `>` escaped.
#[derive(Debug)]
pub(crate) struct Markup(pub(crate) String);

pub(crate) async fn load(server: SocketAddr, path: &str) -> Markup {
    // Several browsers at once would starve a small machine.
    static TURN: Mutex<()> = Mutex::const_new(());
    let _turn = TURN.lock().await;

    let profile = tempfile::tempdir().unwrap();
    let mut chromium = Command::new("chromium");
    chromium.args(FLAGS).arg(format!("--user-data-dir={}", profile.path().display()));
    // Chromium refuses to start its sandbox as root.
    #[cfg(unix)]
    if std::os::unix::fs::MetadataExt::uid(&profile.path().metadata().unwrap()) == 0 {
        chromium.arg("--no-sandbox");
    }
    let run = chromium.arg(format!("http://{server}{path}")).kill_on_drop(true).output();
    let output = timeout(Duration::from_mins(2), run)
        .await
        .expect("Chromium took over two minutes")
        .expect("cannot run `chromium` from PATH; scripts/install-test-tools installs it");
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));

    let page = Markup(String::from_utf8(output.stdout).unwrap());
    Markup(page.between("<body", "<template").to_owned())
}

impl Markup {
    #[track_caller]
    pub(crate) fn between(&self, start: &str, end: &str) -> &str {
        let found = self.0.split_once(start).and_then(|(_, rest)| rest.split_once(end));
        found.unwrap_or_else(|| panic!("no {start}…{end} in {}", self.0)).0
    }

    /// The first text after the tag that has this attribute.
    #[track_caller]
    pub(crate) fn text(&self, attribute: &str) -> &str {
        let rest = self.between(attribute, "</");
        rest.rsplit_once('>').expect("the tag ends").1
    }

    #[track_caller]
    pub(crate) fn fields<const N: usize>(&self, names: [&str; N]) -> [&str; N] {
        names.map(|name| self.text(&format!(r#"data-show="{name}""#)))
    }

    pub(crate) fn rows(&self) -> Vec<Self> {
        self.0.split("<article").skip(1).map(|row| Self(row.to_owned())).collect()
    }

    /// How many bars or lines a row's chart has in this series.
    #[track_caller]
    pub(crate) fn shapes(&self, series: &str) -> usize {
        self.between(&format!(r#"<path class="{series}""#), ">").matches('M').count()
    }
}
