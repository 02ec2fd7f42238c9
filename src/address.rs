//! The two units of memory: a block, and a run of pages.
//!
//! Both are plain addresses. The allocator does not read or write the memory that it manages, except
//! to clear or copy a block for its owner, so most of it needs no pointers.

use std::ptr;

pub(crate) const KIB: usize = 1 << 10;
pub(crate) const MIB: usize = 1 << 20;

/// The unit in which extents are cut. The system's page is a multiple of it, known only at run time.
pub(crate) const PAGE: usize = 4 * KIB;

/// The size of a transparent huge page (THP) where base pages are 4 KiB. With larger base pages,
/// huge pages are too big for us to use.
pub(crate) const HUGE_PAGE: usize = 2 * MIB;

/// What one call to the allocator hands out.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[repr(transparent)]
pub(crate) struct Block(pub(crate) usize);

impl Block {
    #[inline]
    pub(crate) fn from_ptr(pointer: *const u8) -> Self {
        Self(pointer.expose_provenance())
    }

    #[inline]
    pub(crate) fn as_ptr(self) -> *mut u8 {
        ptr::with_exposed_provenance_mut(self.0)
    }
}

/// The addresses `start..end`. Always: `start <= end`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Pages {
    pub(crate) start: usize,
    pub(crate) end: usize,
}

impl Pages {
    pub(crate) const NONE: Self = Self::at(0, 0);

    pub(crate) const fn at(start: usize, bytes: usize) -> Self {
        let end = start + bytes;
        Self { start, end }
    }

    /// Empty if `end` lies before `start`.
    pub(crate) fn between(start: usize, end: usize) -> Self {
        Self::at(start, end.saturating_sub(start))
    }

    pub(crate) const fn bytes(self) -> usize {
        self.end - self.start
    }

    pub(crate) const fn is_empty(self) -> bool {
        self.start == self.end
    }

    pub(crate) fn first_block(self) -> Block {
        Block(self.start)
    }

    /// Shrinks the run to multiples of `unit`, which is a power of two.
    pub(crate) fn inner(self, unit: usize) -> Self {
        Self::between(round_up(self.start, unit), round_down(self.end, unit))
    }

    /// Widens the run to multiples of `unit`, which is a power of two.
    pub(crate) fn outer(self, unit: usize) -> Self {
        Self::between(round_down(self.start, unit), round_up(self.end, unit))
    }

    pub(crate) fn overlap(self, other: Self) -> Self {
        Self::between(self.start.max(other.start), self.end.min(other.end))
    }

    /// The shortest run that contains both `self` and `other`.
    pub(crate) fn hull(self, other: Self) -> Self {
        match (self.is_empty(), other.is_empty()) {
            (true, _) => other,
            (_, true) => self,
            _ => Self::between(self.start.min(other.start), self.end.max(other.end)),
        }
    }

    /// The first address of each `unit`.
    pub(crate) fn steps(self, unit: usize) -> impl Iterator<Item = usize> {
        (self.start..self.end).step_by(unit)
    }
}

pub(crate) const fn round_down(value: usize, power_of_two: usize) -> usize {
    value & !(power_of_two - 1)
}

pub(crate) const fn round_up(value: usize, power_of_two: usize) -> usize {
    round_down(value + (power_of_two - 1), power_of_two)
}
