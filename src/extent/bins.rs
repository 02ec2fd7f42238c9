//! Free extents sorted by size, for a best fit in constant time.
//!
//! Sizes under 32 pages have a bin each, and each doubling above has 16. Within a bin the extent that
//! was freed last comes first, as the likeliest to be in the CPU's cache still.
//! Always: a bin's bit in `occupied` is set exactly when the bin is not empty.

use super::record::{BY_SIZE, Extent};
use crate::address::{PAGE, round_up};
use crate::meta::{List, Record};
use crate::pagemap::ADDRESS_SPACE;
use crate::policy::SEARCH_LENGTH;

const PER_DOUBLING: usize = 16;
const BINS: usize = bin_of(ADDRESS_SPACE) + 1;

#[inline]
const fn bin_of(bytes: usize) -> usize {
    let pages = bytes / PAGE;
    let shift = ((pages / PER_DOUBLING) | 1).ilog2() as usize;
    shift * PER_DOUBLING + (pages >> shift)
}

pub(super) struct Bins {
    occupied: [u64; BINS.div_ceil(64)],
    bins: [List<Extent, BY_SIZE>; BINS],
}

impl Bins {
    pub(super) const fn new() -> Self {
        Self {
            occupied: [0; BINS.div_ceil(64)],
            bins: [const { List::new() }; BINS],
        }
    }

    #[inline]
    pub(super) fn insert(&mut self, extent: Record<Extent>) {
        let bin = bin_of(extent.bytes()).min(BINS - 1);
        extent.bin.set(bin as u16);
        self.bins[bin].push_front(extent);
        self.occupied[bin / 64] |= 1 << (bin % 64);
    }

    #[inline]
    pub(super) fn remove(&mut self, extent: Record<Extent>) {
        let bin = usize::from(extent.bin.get()).min(BINS - 1);
        self.bins[bin].remove(extent);
        if self.bins[bin].front().is_none() {
            self.occupied[bin / 64] &= !(1 << (bin % 64));
        }
    }

    /// Tries a few extents in the request's own bin. Failing that, takes one from the next occupied
    /// bin, where all fit.
    #[inline]
    fn best_fit(&self, bytes: usize) -> Option<Record<Extent>> {
        let bin = bin_of(bytes);
        let mut best: Option<Record<Extent>> = None;
        for extent in self.bins.get(bin)?.iter().take(SEARCH_LENGTH) {
            if extent.bytes() == bytes {
                return Some(extent);
            }
            if extent.bytes() > bytes && best.is_none_or(|best| extent.bytes() < best.bytes()) {
                best = Some(extent);
            }
        }
        best.or_else(|| self.bins[self.first_occupied_after(bin)?].front())
    }

    /// As [`Bins::best_fit`], for `bytes` that start at a multiple of `align`. An extent with room for any
    /// padding is sure to do. But a freed aligned block leaves a shorter one, so those are tried first.
    #[inline]
    pub(super) fn aligned_fit(&self, bytes: usize, align: usize) -> Option<Record<Extent>> {
        if align <= PAGE {
            return self.best_fit(bytes);
        }
        let padded = bytes + (align - PAGE);
        let bins =
            std::iter::successors(Some(bin_of(bytes)), |&bin| self.first_occupied_after(bin));
        let bins = bins.take_while(|&bin| bin <= bin_of(padded).min(BINS - 1));
        let fits = |extent: &Record<Extent>| {
            round_up(extent.pages().start, align) + bytes <= extent.pages().end
        };
        let mut shorter = bins.flat_map(|bin| self.bins[bin].iter().take(4 * SEARCH_LENGTH));
        shorter.find(fits).or_else(|| self.best_fit(padded))
    }

    #[inline]
    fn first_occupied_after(&self, bin: usize) -> Option<usize> {
        let mut wanted = u64::MAX << (bin % 64) << 1;
        (bin / 64..self.occupied.len()).find_map(|word| {
            let bits = self.occupied[word] & std::mem::replace(&mut wanted, u64::MAX);
            (bits != 0).then(|| word * 64 + bits.trailing_zeros() as usize)
        })
    }

    /// Every extent, from the largest bin down.
    pub(super) fn largest(&self) -> impl Iterator<Item = Record<Extent>> {
        let highest = |bits: u64| (bits != 0).then_some(bits);
        let bins = self
            .occupied
            .iter()
            .enumerate()
            .rev()
            .flat_map(move |(word, &bits)| {
                std::iter::successors(highest(bits), move |bits| highest(bits ^ 1 << bits.ilog2()))
                    .map(move |bits| word * 64 + bits.ilog2() as usize)
            });
        bins.flat_map(|bin| self.bins[bin].iter())
    }
}
