//! Prints measurements as a Markdown table, a row at a time.

use std::cell::Cell;

use crate::measure::{Contender, medians};

pub const US: &str = "this crate";
/// The service with no limiter. Where a row has it, it is subtracted from the others.
pub const BARE: &str = "bare service";

/// A filter is some parts of names, between `|`.
pub fn is_wanted(filter: &str, row: &str) -> bool {
    filter.split('|').any(|part| row.contains(part))
}

/// Printed before a table's first row, so that a table with no wanted row leaves nothing.
#[derive(Default)]
pub struct Heading {
    is_printed: Cell<bool>,
}

impl Heading {
    pub fn print(&self, unit: &str, contenders: &[&str], ratio: &str) {
        if !self.is_printed.replace(true) {
            println!("\n| {unit} | threads | {} | {ratio} |", contenders.join(" | "));
            println!("|---|{}", "--:|".repeat(contenders.len() + 2));
        }
    }
}

pub struct Table {
    columns: &'static [&'static str],
    /// Shown, but left out of the ratio.
    not_comparable: &'static [&'static str],
    /// Only rows whose name contains this are measured.
    filter: String,
    heading: Heading,
}

impl Table {
    pub fn new(
        filter: &str,
        columns: &'static [&'static str],
        not_comparable: &'static [&'static str],
    ) -> Self {
        Self { columns, not_comparable, filter: filter.to_owned(), heading: Heading::default() }
    }

    pub fn wants(&self, row: &str) -> bool {
        is_wanted(&self.filter, row)
    }

    pub fn time(&self, row: &str, contenders: impl FnOnce() -> Vec<Contender>) {
        if !self.wants(row) {
            return;
        }
        let mut contenders = contenders();
        for threads in [1, 2] {
            let medians = medians(&mut contenders, threads);
            let gross = |name: &str| medians[contenders.iter().position(|c| c.name == name)?];
            self.row(row, threads, true, |name| Some(gross(name)? - gross(BARE).unwrap_or(0.0)));
        }
    }

    pub fn row(&self, row: &str, threads: usize, ratio: bool, of: impl Fn(&str) -> Option<f64>) {
        self.heading.print("ns per call", self.columns, "fastest peer / us");
        let cell = |name: &&str| of(name).map_or(String::new(), |value| format!("{value:.0}"));
        let cells: Vec<_> = self.columns.iter().map(cell).collect();
        let peers = self.columns.iter().filter(|c| **c != US && !self.not_comparable.contains(c));
        let fastest = peers.filter_map(|name| of(name)).min_by(f64::total_cmp).filter(|_| ratio);
        let ratio = fastest.zip(of(US)).map(|(peer, us)| format!("{:.2}x", peer / us));
        println!("| {row} | {threads} | {} | {} |", cells.join(" | "), ratio.unwrap_or_default());
    }
}
