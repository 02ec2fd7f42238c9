//! What to try on a line, where that applies to the line's own code and would be worth the edit.

use super::words::{MIB, count, size};
use crate::recorder::Figures;

/// The totals of the whole run, with which a line's figures are compared.
pub(super) struct Run {
    /// Rounded down to whole seconds, so that the advice on a short run does not depend on the
    /// machine.
    pub seconds: f64,
    pub allocated_bytes: u64,
    pub peak_bytes: u64,
}

/// Advice must save at least one part in this many of the peak, or of all that was allocated.
const PART: u64 = 10;
const LEAST_BYTES: u64 = 4 * MIB;
/// An array can be reused only by a line that runs again and again.
const LEAST_REPEATS: u64 = 20;
const LEAST_TINY_ARRAYS: u64 = 1000;
/// Below these, for each second of the run, the arrays take no more than a percent or two of its time.
const BYTES_PER_SECOND: f64 = (100 * MIB) as f64;
const TINY_ARRAYS_PER_SECOND: f64 = 10_000.0;

/// Empty if there is none.
pub(super) fn advice(line: &Figures, run: &Run) -> String {
    let (arrays, bytes) = (line.operator_arrays, line.operator_bytes);
    let tiny = line.own_tiny_arrays;
    if line.operator_peak_bytes >= (run.peak_bytes / PART).max(LEAST_BYTES) {
        format!(
            "its operators' temporaries are part of the peak: working in place (a += b), \
             or on a slice at a time, would save up to {} of it",
            size(line.operator_peak_bytes)
        )
    } else if arrays >= LEAST_REPEATS
        && bytes >= (run.allocated_bytes / PART).max(LEAST_BYTES)
        && bytes as f64 >= run.seconds * BYTES_PER_SECOND
    {
        format!(
            "its operators make {} temporaries: reusing an array with out=, or working \
             in place (a += b), would save allocating up to {}",
            count(arrays),
            size(bytes)
        )
    // `big * 2` makes a tiny array of the 2, and is no case for batching.
    } else if line.tiny_arrays >= line.arrays - line.arrays / PART
        && tiny >= LEAST_TINY_ARRAYS
        && tiny as f64 >= run.seconds * TINY_ARRAYS_PER_SECOND
    {
        format!(
            "{} tiny arrays, where calls cost more than data: batch the calls into one \
             on a larger array, which would save making them",
            count(line.tiny_arrays)
        )
    } else {
        String::new()
    }
}
