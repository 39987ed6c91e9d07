//! Sums up what the callers were told.

use std::collections::BTreeMap;

/// Prints each distinct answer once, with how often it came.
pub(crate) fn print(title: &str, answers: Vec<String>) {
    let mut counts = BTreeMap::<String, usize>::new();
    for answer in answers {
        *counts.entry(answer).or_default() += 1;
    }
    println!("{title}");
    for (answer, count) in counts {
        println!("{count:>6} x {answer}");
    }
}
