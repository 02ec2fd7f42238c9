//! Whether the program fills the blocks that it asks for.
//!
//! Huge pages save nine tenths of the cost of first touching memory, and are ruinous under stacks,
//! buffers or tables of which little is ever used. So a sample goes on small pages, where each page that
//! is touched shows up as a fault, and a sample that was filled earns a stretch of huge pages.

use crate::address::{KIB, MIB, PAGE};
use crate::os::System;

const SAMPLE: usize = 512 * KIB;

/// A stretch is as long as the heap is large, within these bounds on the cost of a wrong guess.
const SHORTEST_STRETCH: usize = 32 * MIB;
const LONGEST_STRETCH: usize = 256 * MIB;

/// A sample of one very large block earns this many like it.
const LIKE_BLOCKS: usize = 4;

pub(super) struct Density {
    /// Bytes that may still go on huge pages.
    credit: usize,
    /// Bytes in the sample so far, and the process's page faults when it began.
    sampled: usize,
    faults_before: usize,
    /// Bytes that were given the benefit of the doubt, before any sample.
    trusted: usize,
}

impl Density {
    pub(super) const fn new() -> Self {
        Self {
            credit: 0,
            sampled: 0,
            faults_before: 0,
            trusted: 0,
        }
    }

    /// Whether huge pages of `opened` bytes in all may be had with no evidence, as the first few can.
    pub(super) fn takes_on_trust(&mut self, opened: usize) -> bool {
        let trusts = self.trusted + opened.max(1) <= SHORTEST_STRETCH / 2;
        self.trusted += if trusts { opened } else { 0 };
        trusts
    }

    /// Whether a fresh block of `bytes`, in a heap that uses `used`, is likely to be filled. A yes costs
    /// the huge pages that it opens, as the blocks that then share them do not ask.
    pub(super) fn expects_dense(
        &mut self,
        bytes: usize,
        opened: usize,
        used: usize,
        system: &impl System,
    ) -> bool {
        if self.sampled >= SAMPLE {
            let sampled = std::mem::take(&mut self.sampled);
            let touched = system.page_faults().saturating_sub(self.faults_before) * PAGE;
            if touched >= sampled / 2 {
                self.credit = used
                    .clamp(SHORTEST_STRETCH, LONGEST_STRETCH)
                    .max(LIKE_BLOCKS * sampled);
            }
        }
        if self.credit >= opened.max(1) {
            self.credit -= opened;
            return true;
        }
        if self.sampled == 0 {
            (self.credit, self.faults_before) = (0, system.page_faults());
        }
        self.sampled += bytes;
        false
    }
}
