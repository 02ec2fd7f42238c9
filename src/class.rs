//! The size classes: 8-byte steps to 64, then eight per doubling. Four would waste 9% on average,
//! which is most of what we allow cached memory to add to the peak.
//!
//! A request is rounded up to its alignment first. Within a doubling every multiple of the step is a
//! class, so a multiple of the alignment lands in a class that is a multiple of it too; and since
//! spans start on a page, every block of that class is aligned.
//!
//! A *small* block lies in a span. A *medium* one is an extent of its own, as a large one is, but still has
//! a class, so that threads can cache it.

use crate::address::{KIB, PAGE};
use crate::sync::MODEL;

/// The largest block that lies in a span. Libraries that join a host's heap count on these classes.
pub(crate) const MAX_SMALL: usize = if MODEL { 16 } else { 32 * KIB };

/// The largest block that has a class.
pub(crate) const MAX_MEDIUM: usize = if MODEL { 2 * PAGE } else { 256 * KIB };

/// Up to this size a block always has the class of its size, and can be freed with no lookup. A larger
/// one may have been given room to grow.
pub(crate) const MAX_EXACT: usize = if MODEL { MAX_SMALL } else { 4 * KIB };

/// The length of a table indexed by class. Entry 0 stands for [`Class::NONE`].
pub(crate) const CLASSES: usize = table_length(MAX_MEDIUM);
pub(crate) const SMALL_CLASSES: usize = table_length(MAX_SMALL);

const fn table_length(largest: usize) -> usize {
    let (mut count, mut size) = (1, 0);
    while size < largest {
        size = next_size(size);
        count += 1;
    }
    count
}

/// Every class is a multiple of this.
const GRAIN: usize = 8;

const fn next_size(size: usize) -> usize {
    size + match size {
        MAX_SMALL if MODEL => MAX_MEDIUM - size,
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

/// The class of each small size, indexed by `(size - 1) / GRAIN`.
const SMALL: [Class; MAX_SMALL / GRAIN] = {
    let mut table = [Class::NONE; MAX_SMALL / GRAIN];
    let (mut entry, mut index) = (0, 1);
    while entry < table.len() {
        while (SIZES[index] as usize) < (entry + 1) * GRAIN {
            index += 1;
        }
        table[entry] = Class(index as u8);
        entry += 1;
    }
    table
};

const MEDIUM_CLASSES: u8 = (CLASSES - SMALL_CLASSES) as u8;

/// The offset of the last byte of a request that is rounded up to its alignment. For size 0 it is the largest.
#[inline(always)]
pub(crate) fn last_byte(size: usize, align: usize) -> usize {
    size.wrapping_sub(1) | align.wrapping_sub(1)
}

/// Always less than [`CLASSES`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Class(u8);

impl Class {
    /// The class of an address in no small or medium block. Its stack is always both empty and full, so a
    /// free can look up any address and push, with no test in between.
    pub(crate) const NONE: Self = Self(0);

    /// `None` for a large block, and for size 0, which is left to slow paths to save a test here.
    #[inline(always)]
    pub(crate) fn of(size: usize, align: usize) -> Option<Self> {
        let last_byte = last_byte(size, align);
        if last_byte < MAX_SMALL && align <= PAGE {
            return Some(SMALL[last_byte / GRAIN]);
        }
        crate::sync::cold_path();
        (last_byte < MAX_MEDIUM && align <= PAGE).then(|| Self::medium_ending_at(last_byte))
    }

    /// The class that a live block of this size is certain to have. See [`MAX_EXACT`].
    #[inline]
    pub(crate) fn exact(size: usize, align: usize) -> Option<Self> {
        let last_byte = last_byte(size, align);
        (last_byte < MAX_EXACT).then(|| SMALL[last_byte / GRAIN])
    }

    /// As [`Class::exact`], if the block is also at most `bound` bytes.
    ///
    /// # Safety
    /// `bound` is at most [`MAX_EXACT`].
    #[inline(always)]
    pub(crate) unsafe fn exact_within(size: usize, align: usize, bound: usize) -> Option<Self> {
        let last_byte = last_byte(size, align);
        // SAFETY: the table covers every size up to `MAX_EXACT`.
        (last_byte < bound).then(|| unsafe { *SMALL.get_unchecked(last_byte / GRAIN) })
    }

    /// The class of a medium block.
    #[inline]
    pub(crate) fn medium(size: usize, align: usize) -> Option<Self> {
        let is_medium = MAX_SMALL < size && size <= MAX_MEDIUM && align <= PAGE;
        is_medium.then(|| Self::medium_ending_at(size - 1))
    }

    /// Every doubling is divided in the same way, so the medium classes are the last small ones scaled up.
    #[inline(always)]
    fn medium_ending_at(last_byte: usize) -> Self {
        match MODEL {
            true => Self(SMALL_CLASSES as u8),
            false => Self(SMALL[last_byte / (MAX_MEDIUM / MAX_SMALL) / GRAIN].0 + MEDIUM_CLASSES),
        }
    }

    #[inline]
    pub(crate) fn is_small(self) -> bool {
        (1..SMALL_CLASSES).contains(&self.index())
    }

    pub(crate) fn all() -> impl Iterator<Item = Self> {
        (1..CLASSES as u8).map(Self)
    }

    /// The class after this one. After the last comes the first.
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
            for size in 1..=MAX_MEDIUM {
                let best = Class::all().find(|c| c.size() >= size && c.size() % align == 0);
                assert_eq!(Class::of(size, align), best, "{size} at {align}");
                assert_eq!(
                    Class::exact(size, align),
                    best.filter(|c| c.size() <= MAX_EXACT)
                );
            }
        }
    }

    #[test]
    fn empty_large_and_over_aligned_requests_have_no_class() {
        for (size, align) in [(0, 1), (MAX_MEDIUM + 1, 1), (usize::MAX, 8), (8, 2 * PAGE)] {
            assert_eq!(Class::of(size, align), None);
        }
    }
}
