//! The size classes: 8-byte steps to 64, then eight per doubling. Four would waste 9% on average, which
//! is most of what keeping memory may add to the peak.
//!
//! A request is rounded up to its alignment first. Within a doubling every multiple of the step is a
//! class, so a multiple of the alignment lands in a class that is a multiple of it too; and since
//! spans start on a page, every block of that class is aligned.

use crate::address::{KIB, PAGE};
use crate::sync::MODEL;

/// The largest block that has a class. Larger ones are extents of their own.
pub(crate) const MAX_SMALL: usize = if MODEL { 16 } else { 32 * KIB };

/// The length of a table indexed by class. Entry 0 stands for [`Class::NONE`].
pub(crate) const CLASSES: usize = {
    let (mut count, mut size) = (1, 0);
    while size < MAX_SMALL {
        size = next_size(size);
        count += 1;
    }
    count
};

/// Every class is a multiple of this.
const GRAIN: usize = 8;

const fn next_size(size: usize) -> usize {
    size + match size {
        0..64 => GRAIN,
        _ => (1 << size.ilog2()) / 8,
    }
}

/// Builds a table indexed by class at compile time: `per_class!(0, |size| size * 2)`.
macro_rules! per_class {
    ($for_none:expr, |$size:ident| $entry:expr) => {{
        let mut table = [$for_none; $crate::class::CLASSES];
        let mut index = 1;
        while index < table.len() {
            let $size = $crate::class::SIZES[index] as usize;
            table[index] = $entry;
            index += 1;
        }
        table
    }};
}
pub(crate) use per_class;

pub(crate) const SIZES: [u32; CLASSES] = {
    let mut sizes = [0; CLASSES];
    let mut index = 1;
    while index < CLASSES {
        sizes[index] = next_size(sizes[index - 1] as usize) as u32;
        index += 1;
    }
    sizes
};

/// The class of each size, indexed by the offset of its last byte over [`GRAIN`].
const BY_LAST_BYTE: [Class; MAX_SMALL / GRAIN] = {
    let mut table = [Class::NONE; MAX_SMALL / GRAIN];
    let (mut entry, mut index) = (0, 1);
    while entry < table.len() {
        if entry * GRAIN >= SIZES[index] as usize {
            index += 1;
        }
        table[entry] = Class(index as u8);
        entry += 1;
    }
    table
};

/// Always less than [`CLASSES`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Class(u8);

impl Class {
    /// The class of an address that lies in no span. Its stack is always both empty and full, so a
    /// free can look up any address and push, with no test in between.
    pub(crate) const NONE: Self = Self(0);

    /// `None` for a large block, and for size 0, which is left to slow paths to save a test here.
    #[inline]
    pub(crate) fn of(size: usize, align: usize) -> Option<Self> {
        let last_byte = size.wrapping_sub(1) | align.wrapping_sub(1);
        (last_byte < MAX_SMALL && align <= PAGE).then(|| BY_LAST_BYTE[last_byte / GRAIN])
    }

    pub(crate) fn all() -> impl Iterator<Item = Self> {
        (1..CLASSES as u8).map(Self)
    }

    /// The class after this one, going round.
    pub(crate) fn next(self) -> Self {
        Self(self.0 % (CLASSES as u8 - 1) + 1)
    }

    /// # Safety
    /// `byte` is 0 or came from [`Class::to_byte`].
    #[inline]
    pub(crate) unsafe fn from_byte(byte: u8) -> Self {
        Self(byte)
    }

    pub(crate) fn to_byte(self) -> u8 {
        self.0
    }

    #[inline]
    pub(crate) fn index(self) -> usize {
        let index = usize::from(self.0);
        // SAFETY: every constructor keeps the type's invariant.
        unsafe { std::hint::assert_unchecked(index < CLASSES) };
        index
    }

    #[inline]
    pub(crate) fn size(self) -> usize {
        SIZES[self.index()] as usize
    }
}

#[cfg(all(test, not(loom)))]
mod tests {
    use super::*;

    #[test]
    fn every_request_gets_the_smallest_class_that_is_big_enough_and_aligned() {
        for align in (0..=PAGE.ilog2()).map(|shift| 1 << shift) {
            for size in 1..=MAX_SMALL {
                let best = Class::all().find(|c| c.size() >= size && c.size() % align == 0);
                assert_eq!(Class::of(size, align), best, "{size} at {align}");
            }
        }
    }

    #[test]
    fn empty_large_and_over_aligned_requests_have_no_class() {
        for (size, align) in [(0, 1), (MAX_SMALL + 1, 1), (usize::MAX, 8), (8, 2 * PAGE)] {
            assert_eq!(Class::of(size, align), None);
        }
    }
}
