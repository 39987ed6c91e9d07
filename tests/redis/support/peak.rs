//! The server is on this machine, so a call's time on its clock lies between the readings that its
//! caller takes around it.

use std::ops::Add;
use std::time::{SystemTime, UNIX_EPOCH};

/// In microseconds.
pub(crate) fn now() -> u64 {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_micros() as u64
}

/// The most passes that were surely in one window, given the readings before and after each.
/// `None` if no pass was quick enough to tell.
pub(crate) fn sure_peak<T, W>(passes: &[(T, T)], window: W) -> Option<usize>
where
    T: Copy + Ord + Add<W, Output = T>,
    W: Copy,
{
    let short = passes.iter().copied().filter(|&(before, after)| after < before + window);
    let (mut starts, mut ends): (Vec<_>, Vec<_>) = short.unzip();
    starts.sort();
    ends.sort();
    // Those that started earlier have also ended by the window's edge.
    let within =
        |(earlier, start): (usize, T)| ends.partition_point(|&end| end < start + window) - earlier;
    starts.into_iter().enumerate().map(within).max()
}
