//! The address map: what any address belongs to, found without a lock and without reading near it.
//!
//! A root points to leaves, each of which describes 1 GiB page by page. Leaves are added by the holder
//! of the pool's lock and never removed; `Release` there pairs with `Acquire` in a lookup.
//!
//! An entry is written by whoever has the page to itself, and is all zeros while the page is free. A
//! thread that asks about a block has got the block from that writer, which orders the two, so entries
//! are `Relaxed`.

use crate::address::{Block, HUGE_PAGE, KIB, PAGE, Pages, round_up};
use crate::class::Class;
use crate::os::System;
use crate::sync::Ordering::{Acquire, Relaxed, Release};
use crate::sync::{
    AtomicBool, AtomicPtr, AtomicU8, AtomicU64, MODEL, adopt_zeroed, array_of, constructor,
};
use std::ptr::{self, NonNull};

const LEAF_PAGES: usize = if MODEL { 8 } else { 1 << 18 };
const LEAF_REACH: usize = LEAF_PAGES * PAGE;
const LEAVES: usize = if MODEL { 4 } else { 1 << 18 };

/// Linux maps nothing past 48 bits unless asked to.
pub(super) const ADDRESS_SPACE: usize = LEAVES * LEAF_REACH;

/// A leaf takes whole pages on every system.
const LEAF_BYTES: usize = round_up(size_of::<Leaf>(), 64 * KIB);

/// What the entries for a page in use cost.
pub(super) const BYTES_PER_PAGE: usize = size_of::<u8>() + size_of::<usize>();

/// Tells the two kinds of record apart in one read, whatever another thread is writing to the entry.
const LARGE: usize = 1;

#[repr(C)]
struct Leaf {
    /// The class of a span's pages. Apart from the records, so that a free touches little.
    classes: [AtomicU8; LEAF_PAGES],
    /// A span's record on each of its pages, and a large block's, with [`LARGE`] added, on its first.
    records: [AtomicPtr<()>; LEAF_PAGES],
    /// One bit for each page that we have mapped.
    owned: [AtomicU64; LEAF_PAGES.div_ceil(64)],
    /// For each huge page, whether we have asked for one there.
    advised: [AtomicBool; LEAF_REACH.div_ceil(HUGE_PAGE)],
}

impl Leaf {
    fn zero() -> Self {
        Self {
            classes: array_of!(AtomicU8::new(0)),
            records: array_of!(AtomicPtr::new(ptr::null_mut())),
            owned: array_of!(AtomicU64::new(0)),
            advised: array_of!(AtomicBool::new(false)),
        }
    }
}

pub(crate) struct Map {
    root: [AtomicPtr<Leaf>; LEAVES],
}

impl Map {
    constructor! {
        pub(super) fn new() -> Self {
            Self { root: array_of!(AtomicPtr::new(ptr::null_mut())) }
        }
    }

    /// The leaf for an address, and the number of its page in there.
    #[inline]
    fn find(&self, address: usize) -> Option<(&Leaf, usize)> {
        let leaf = self.root.get(address / LEAF_REACH)?.load(Acquire);
        // SAFETY: a leaf is complete when it is published, and is never unmapped.
        Some((unsafe { leaf.as_ref() }?, address / PAGE % LEAF_PAGES))
    }

    /// [`Class::NONE`] unless the address lies in a span.
    #[inline]
    pub(crate) fn class(&self, block: Block) -> Class {
        self.class_if_covered(block).unwrap_or(Class::NONE)
    }

    /// As [`Map::class`], for a fast path that leaves at once where there is no leaf.
    #[inline]
    pub(crate) fn class_if_covered(&self, block: Block) -> Option<Class> {
        let (leaf, page) = self.find(block.0)?;
        // SAFETY: only `set_span` writes these bytes.
        Some(unsafe { Class::from_byte(leaf.classes[page].load(Relaxed)) })
    }

    /// The class and record of the span that holds a block. With [`Class::NONE`], there is none.
    #[inline]
    pub(crate) fn span(&self, block: Block) -> Option<(Class, NonNull<()>)> {
        let (leaf, page) = self.find(block.0)?;
        // SAFETY: only `set_span` writes these bytes.
        let class = unsafe { Class::from_byte(leaf.classes[page].load(Relaxed)) };
        Some((class, NonNull::new(leaf.records[page].load(Relaxed))?))
    }

    pub(crate) fn set_span(&self, pages: Pages, entry: Option<(Class, NonNull<()>)>) {
        let (class, record) = entry.map_or((0, ptr::null_mut()), |(class, record)| {
            (class.to_byte(), record.as_ptr())
        });
        for (leaf, page) in pages.steps(PAGE).filter_map(|address| self.find(address)) {
            leaf.classes[page].store(class, Relaxed);
            leaf.records[page].store(record, Relaxed);
        }
    }

    /// The record of the large block that starts exactly at `block`.
    #[inline]
    pub(super) fn large(&self, block: Block) -> Option<NonNull<()>> {
        let (leaf, page) = self.find(block.0)?;
        let record = leaf.records[page].load(Relaxed);
        NonNull::new(record.map_addr(|address| address & !LARGE))
            .filter(|_| record.addr() & LARGE != 0 && block.0.is_multiple_of(PAGE))
    }

    #[inline]
    pub(super) fn set_large(&self, block: Block, record: Option<NonNull<()>>) {
        let tagged = |record: NonNull<()>| record.as_ptr().map_addr(|address| address | LARGE);
        if let Some((leaf, page)) = self.find(block.0) {
            leaf.records[page].store(record.map_or(ptr::null_mut(), tagged), Relaxed);
        }
    }

    pub(crate) fn owns(&self, address: usize) -> bool {
        self.find(address)
            .is_some_and(|(leaf, page)| leaf.owned[page / 64].load(Relaxed) >> (page % 64) & 1 == 1)
    }

    /// Only the holder of the pool's lock calls this, so no update of a word is lost.
    pub(super) fn set_owned(&self, pages: Pages, owned: bool) {
        let word_reach = LEAF_REACH.min(64 * PAGE);
        for address in pages.outer(word_reach).steps(word_reach) {
            let part = pages.overlap(Pages::at(address, word_reach));
            if let Some((leaf, page)) = self.find(part.start) {
                let bits = u64::MAX >> (64 - part.bytes() / PAGE) << (page % 64);
                let word = &leaf.owned[page / 64];
                let others = word.load(Relaxed) & !bits;
                word.store(if owned { others | bits } else { others }, Relaxed);
            }
        }
    }

    /// The pool's lock guards this flag.
    pub(super) fn advised(&self, address: usize) -> Option<&AtomicBool> {
        let (leaf, page) = self.find(address)?;
        Some(&leaf.advised[page * PAGE / HUGE_PAGE])
    }

    /// Adds the leaves that `pages` need.
    pub(super) fn cover(&self, pages: Pages, system: &impl System) -> Option<()> {
        self.add_leaves(pages, || system.map_records(LEAF_BYTES))
    }

    /// Covers the `bytes` that `remap` gives, wherever they turn out to be. A move cannot be undone,
    /// so memory for the leaves is set aside first.
    pub(super) fn cover_unknown(
        &self,
        bytes: usize,
        system: &impl System,
        remap: impl FnOnce() -> Option<Pages>,
    ) -> Option<Pages> {
        let mut spare = system.map_records((bytes / LEAF_REACH + 2) * LEAF_BYTES)?;
        let pages = remap();
        self.add_leaves(pages.unwrap_or(Pages::NONE), || {
            spare.end -= LEAF_BYTES;
            Some(Pages::at(spare.end, LEAF_BYTES))
        });
        // SAFETY: no leaf was made of what is left. If this fails, only untouched addresses are lost.
        let _ = spare.is_empty() || unsafe { system.unmap(spare) };
        pages
    }

    fn add_leaves(&self, pages: Pages, mut memory: impl FnMut() -> Option<Pages>) -> Option<()> {
        for address in pages.outer(LEAF_REACH).steps(LEAF_REACH) {
            let place = self.root.get(address / LEAF_REACH)?;
            if place.load(Relaxed).is_null() {
                let leaf = memory()?.first_block().as_ptr().cast();
                // SAFETY: the memory is new, zeroed and large enough.
                unsafe { adopt_zeroed(leaf, Leaf::zero) };
                place.store(leaf, Release);
            }
        }
        Some(())
    }

    /// Returns the memory of the entries around `changed` that describe nothing outside `free`. They
    /// are zero and stay zero, so a lookup cannot tell.
    pub(super) fn purge(&self, changed: Pages, free: Pages, system: &impl System) {
        // A page of the map is as many entries as this, times the width of one.
        let page_size = system.page_size();
        let purge = |width: usize, entry: fn(&Leaf, usize) -> usize| {
            let reach = page_size / width * PAGE;
            let pages = changed.outer(reach).overlap(free).inner(reach);
            for address in pages.outer(LEAF_REACH).steps(LEAF_REACH) {
                let part = pages.overlap(Pages::at(address, LEAF_REACH));
                if let Some((leaf, page)) = self.find(part.start).filter(|_| !part.is_empty()) {
                    let entries = Pages::at(entry(leaf, page), part.bytes() / PAGE * width);
                    // SAFETY: these are whole pages of zeros, and the pool's lock keeps them so.
                    unsafe { system.purge(entries) };
                }
            }
        };
        purge(size_of::<u8>(), |leaf, page| {
            ptr::from_ref(&leaf.classes[page]).addr()
        });
        purge(size_of::<usize>(), |leaf, page| {
            ptr::from_ref(&leaf.records[page]).addr()
        });
    }
}
