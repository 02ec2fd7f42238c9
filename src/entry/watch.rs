//! What a profiler needs from the system.

use crate::address::{HUGE_PAGE, Pages};
use crate::os::{Os, System, Touch};

/// The size of the system's pages.
pub fn page_size() -> usize {
    Os.page_size()
}

/// The bytes of whole pages in a range that are not in memory. The range need not be the heap's.
pub fn untouched_bytes(start: usize, bytes: usize) -> usize {
    let pages = Pages::at(start, bytes).inner(page_size());
    // The system is asked about one chunk at a time.
    let chunks = (pages.start..pages.end).step_by(HUGE_PAGE);
    let chunks = chunks.map(|start| Pages::at(start, HUGE_PAGE.min(pages.end - start)));
    let resident: usize = chunks.map(Os.residency(Touch::Written)).sum();
    pages.bytes() - resident
}
