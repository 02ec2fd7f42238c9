//! The page map: what any address belongs to, found without a lock and without reading near it.
//!
//! A root points to leaves, each of which describes 1 GiB page by page. Any thread may add a leaf, and none
//! is ever removed. The `Release` of adding one pairs with the `Acquire` of a lookup.
//!
//! An entry is written by the thread that has the page to itself, and is zero while the page is
//! free. A thread that looks a block up has received the block from that writer, which orders the
//! lookup after the write. So entries are `Relaxed`.

use crate::address::{Block, HUGE_PAGE, KIB, PAGE, Pages, round_up};
use crate::class::Class;
use crate::os::System;
use crate::sync::Ordering::{AcqRel, Acquire, Relaxed, Release};
use crate::sync::{
    AtomicPtr, AtomicU8, AtomicU64, AtomicUsize, MODEL, adopt_zeroed, array_of, constructor,
};
use std::ptr::{self, NonNull};

const LEAF_PAGES: usize = if MODEL { 16 } else { 1 << 18 };
const LEAF_REACH: usize = LEAF_PAGES * PAGE;
const LEAVES: usize = if MODEL {
    4
} else {
    (1 << ADDRESS_BITS) / LEAF_REACH
};

/// No system maps anything past 48 bits unless asked to. The heap is not used where pointers are shorter,
/// but it must compile.
const ADDRESS_BITS: u32 = if usize::BITS == 64 {
    48
} else {
    usize::BITS - 1
};

pub(crate) const ADDRESS_SPACE: usize = LEAVES * LEAF_REACH;

/// A leaf takes whole pages on every system.
const LEAF_BYTES: usize = round_up(size_of::<Leaf>(), 64 * KIB);

/// What the entries for a page in use cost.
pub(crate) const BYTES_PER_PAGE: usize = size_of::<u8>() + size_of::<usize>();

/// A block that is an extent of its own has its size in the entry of its second page.
pub(crate) const MIN_LARGE: usize = 2 * PAGE;

/// The entry on the first page of a block that is an extent of its own, be it medium or large.
///
/// ```text
/// | arena: 16 bits | address of the extent's record: 46 bits | flags: 2 bits |
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(transparent)]
pub(crate) struct Large(usize);

impl Large {
    /// Tells this entry from a span's record and from a size, which are both even.
    const PRESENT: usize = 1;
    /// Its `madvise` flags must be reset when it is freed.
    const RESET: usize = 2;
    const RECORD: usize = (1 << ADDRESS_BITS) - 4;

    /// A block that has a mapping to itself, and so no record and no arena.
    pub(crate) const DIRECT: Self = Self(Self::PRESENT);

    #[inline]
    pub(crate) fn new(record: NonNull<()>, arena: u8, needs_reset: bool) -> Self {
        let reset = if needs_reset { Self::RESET } else { 0 };
        Self(
            usize::from(arena) << ADDRESS_BITS
                | record.as_ptr().expose_provenance()
                | reset
                | Self::PRESENT,
        )
    }

    #[inline]
    pub(crate) fn record(self) -> Option<NonNull<()>> {
        NonNull::new(ptr::with_exposed_provenance_mut(self.0 & Self::RECORD))
    }

    #[inline]
    pub(crate) fn arena(self) -> u8 {
        (self.0 >> ADDRESS_BITS) as u8
    }

    #[inline]
    pub(crate) fn needs_reset(self) -> bool {
        self.0 & Self::RESET != 0
    }
}

/// The flag bits of an entry that points to the record of a separate heap's piece. No other entry
/// has this pattern.
const PIECE: usize = 2;
const FLAGS: usize = 3;

/// What is known of a *chunk*, the 2 MiB that one huge page would cover.
#[derive(Clone, Copy)]
pub(crate) enum ChunkFlag {
    /// All of it is committed.
    Committed = 1,
    /// It may be a huge page, or become one.
    Huge = 2,
    /// It lies within a large block, and is on small pages for want of evidence.
    Watched = 4,
}

#[repr(C)]
struct Leaf {
    /// The class of each page of a span, and of a medium block's first page. It is kept apart from
    /// `entries`, so that frees touch fewer cache lines.
    classes: [AtomicU8; LEAF_PAGES],
    /// For each page of a span, the span's record. For a medium or large block, a [`Large`] on its first page
    /// and its size on the second. For a separate heap's page, a record marked [`PIECE`].
    entries: [AtomicUsize; LEAF_PAGES],
    /// One bit for each page that we have mapped.
    owned: [AtomicU64; LEAF_PAGES.div_ceil(64)],
    chunks: [AtomicU8; LEAF_REACH.div_ceil(HUGE_PAGE)],
    /// For each page, two words that say which budget a block there is charged to.
    #[cfg(feature = "track")]
    tags: [[AtomicUsize; 2]; LEAF_PAGES],
    /// Whether `tags` has ever been written, and so has memory to purge.
    #[cfg(feature = "track")]
    has_tags: crate::sync::Counter,
}

impl Leaf {
    fn zero() -> Self {
        Self {
            classes: array_of!(AtomicU8::new(0); LEAF_PAGES),
            entries: array_of!(AtomicUsize::new(0); LEAF_PAGES),
            owned: array_of!(AtomicU64::new(0); LEAF_PAGES.div_ceil(64)),
            chunks: array_of!(AtomicU8::new(0); LEAF_REACH.div_ceil(HUGE_PAGE)),
            #[cfg(feature = "track")]
            tags: array_of!(array_of!(AtomicUsize::new(0); 2); LEAF_PAGES),
            #[cfg(feature = "track")]
            has_tags: crate::sync::Counter::new(),
        }
    }
}

pub(crate) struct PageMap {
    root: [AtomicPtr<Leaf>; LEAVES],
}

impl PageMap {
    constructor! {
        pub(crate) fn new() -> Self {
            Self { root: array_of!(AtomicPtr::new(ptr::null_mut()); LEAVES) }
        }
    }

    /// The leaf for an address, and the number of its page in there.
    #[inline]
    fn find(&self, address: usize) -> Option<(&Leaf, usize)> {
        let leaf = self.root.get(address / LEAF_REACH)?.load(Acquire);
        // SAFETY: a leaf is complete when it is published, and is never unmapped.
        Some((unsafe { leaf.as_ref() }?, address / PAGE % LEAF_PAGES))
    }

    #[inline]
    fn entry(&self, address: usize) -> Option<&AtomicUsize> {
        self.find(address).map(|(leaf, page)| &leaf.entries[page])
    }

    /// [`Class::NONE`] unless the address lies in a span, or in the first page of a medium block.
    #[inline]
    pub(crate) fn class(&self, block: Block) -> Class {
        self.class_if_covered(block).unwrap_or(Class::NONE)
    }

    /// As [`PageMap::class`], but `None` if there is no leaf, so that a fast path can leave at once.
    #[inline]
    pub(crate) fn class_if_covered(&self, block: Block) -> Option<Class> {
        let (leaf, page) = self.find(block.0)?;
        // SAFETY: only classes are written to these bytes.
        Some(unsafe { Class::from_byte(leaf.classes[page].load(Relaxed)) })
    }

    /// The record of the span that holds a block, if that span is of `class`.
    #[inline]
    pub(crate) fn span(&self, block: Block, class: Class) -> Option<NonNull<()>> {
        let (leaf, page) = self.find(block.0)?;
        let record = NonNull::new(ptr::with_exposed_provenance_mut(
            leaf.entries[page].load(Relaxed),
        ))?;
        (leaf.classes[page].load(Relaxed) == class.to_byte()).then_some(record)
    }

    pub(crate) fn set_span(&self, pages: Pages, span: Option<(Class, NonNull<()>)>) {
        let (class, record) = span.map_or((0, 0), |(class, record)| {
            (class.to_byte(), record.as_ptr().expose_provenance())
        });
        for (leaf, page) in pages.steps(PAGE).filter_map(|address| self.find(address)) {
            leaf.classes[page].store(class, Relaxed);
            leaf.entries[page].store(record, Relaxed);
        }
    }

    /// The entry of the medium or large block that starts exactly at `block`.
    #[inline]
    pub(crate) fn large(&self, block: Block) -> Option<Large> {
        let large = Large(self.entry(block.0)?.load(Relaxed));
        (large.0 & Large::PRESENT != 0 && block.0.is_multiple_of(PAGE)).then_some(large)
    }

    /// The size of a block for which [`PageMap::large`] has an entry.
    #[inline]
    pub(crate) fn large_size(&self, block: Block) -> usize {
        self.entry(block.0 + PAGE)
            .map_or(0, |size| size.load(Relaxed))
    }

    /// `pages` are at least [`MIN_LARGE`]. The class is none unless threads may cache the block.
    #[inline]
    pub(crate) fn set_large(&self, pages: Pages, block: Option<(Large, Class)>) {
        let (large, class, size) = block.map_or((0, 0, 0), |(large, class)| {
            (large.0, class.to_byte(), pages.bytes())
        });
        if let Some(((leaf, page), second)) =
            self.find(pages.start).zip(self.entry(pages.start + PAGE))
        {
            // Skip the store if nothing changes, so that large blocks do not make `classes` resident.
            if leaf.classes[page].load(Relaxed) != class {
                leaf.classes[page].store(class, Relaxed);
            }
            leaf.entries[page].store(large, Relaxed);
            second.store(size, Relaxed);
        }
    }

    /// The record that a separate heap has entered for the address's page, and that heap's id.
    #[inline]
    pub(crate) fn piece(&self, block: Block) -> Option<(NonNull<()>, u16)> {
        let word = self.entry(block.0)?.load(Relaxed) ^ PIECE;
        let record = NonNull::new(ptr::with_exposed_provenance_mut(word & Large::RECORD))?;
        (word & FLAGS == 0).then_some((record, (word >> ADDRESS_BITS) as u16))
    }

    /// Enters a separate heap's piece. Its pages get no class, so the fast paths of the process's
    /// heap miss on them.
    pub(crate) fn set_piece(&self, pages: Pages, piece: Option<(NonNull<()>, u16)>) {
        let word = piece.map_or(0, |(record, id)| {
            usize::from(id) << ADDRESS_BITS | record.as_ptr().expose_provenance() | PIECE
        });
        for entry in pages.steps(PAGE).filter_map(|address| self.entry(address)) {
            entry.store(word, Relaxed);
        }
    }

    /// `None` if there is no leaf for the address. The first word is not 0.
    #[cfg(feature = "track")]
    #[inline]
    pub(crate) fn set_tag(&self, address: usize, tag: [usize; 2]) -> Option<()> {
        let (leaf, page) = self.find(address)?;
        leaf.has_tags.raise(1);
        (0..2).for_each(|word| leaf.tags[page][word].store(tag[word], Relaxed));
        Some(())
    }

    #[cfg(feature = "track")]
    #[inline]
    pub(crate) fn take_tag(&self, address: usize) -> Option<[usize; 2]> {
        let (leaf, page) = self.find(address)?;
        let tag = leaf.tags[page].each_ref().map(|word| word.load(Relaxed));
        (tag[0] != 0).then(|| leaf.tags[page][0].store(0, Relaxed))?;
        Some(tag)
    }

    pub(crate) fn owns(&self, address: usize) -> bool {
        self.find(address)
            .is_some_and(|(leaf, page)| leaf.owned[page / 64].load(Relaxed) >> (page % 64) & 1 == 1)
    }

    pub(crate) fn set_owned(&self, pages: Pages, owned: bool) {
        let word_reach = LEAF_REACH.min(64 * PAGE);
        for address in pages.outer(word_reach).steps(word_reach) {
            let part = pages.overlap(Pages::at(address, word_reach));
            if let Some((leaf, page)) = self.find(part.start) {
                let bits = u64::MAX >> (64 - part.bytes() / PAGE) << (page % 64);
                let word = &leaf.owned[page / 64];
                if owned {
                    word.fetch_or(bits, Relaxed);
                } else {
                    word.fetch_and(!bits, Relaxed);
                }
            }
        }
    }

    fn chunk(&self, address: usize) -> Option<&AtomicU8> {
        let (leaf, page) = self.find(address)?;
        Some(&leaf.chunks[page * PAGE / HUGE_PAGE])
    }

    /// A flag is set after the system call that it records, so this pairs with [`PageMap::set_flag`].
    pub(crate) fn has_flag(&self, address: usize, flag: ChunkFlag) -> bool {
        self.chunk(address)
            .is_some_and(|flags| flags.load(Acquire) & flag as u8 != 0)
    }

    /// Sets a flag on the chunks that lie within `pages`.
    pub(crate) fn set_flag(&self, pages: Pages, flag: ChunkFlag) {
        let chunks = pages.inner(HUGE_PAGE).steps(HUGE_PAGE);
        for flags in chunks.filter_map(|address| self.chunk(address)) {
            flags.fetch_or(flag as u8, Release);
        }
    }

    /// Clears a flag on every chunk that `pages` touch.
    pub(crate) fn clear_flag(&self, pages: Pages, flag: ChunkFlag) {
        let chunks = pages.outer(HUGE_PAGE).steps(HUGE_PAGE);
        for flags in chunks.filter_map(|address| self.chunk(address)) {
            flags.fetch_and(!(flag as u8), Release);
        }
    }

    /// The leaf for an address, or null.
    #[cfg(feature = "malloc")]
    pub(crate) fn leaf(&self, address: usize) -> *mut () {
        let leaf = self.find(address).map(|(leaf, _)| ptr::from_ref(leaf));
        leaf.unwrap_or_default().cast_mut().cast()
    }

    /// Uses another map's leaf for an address, if this map has none.
    ///
    /// # Safety
    /// `leaf` gives what [`PageMap::leaf`] does for this address, in a copy of this build.
    #[inline]
    pub(crate) unsafe fn share_leaf(&self, address: usize, leaf: impl FnOnce() -> *mut ()) {
        if let Some(place) = self.root.get(address / LEAF_REACH)
            && place.load(Relaxed).is_null()
            && let Some(leaf) = NonNull::new(leaf())
        {
            place.store(leaf.as_ptr().cast(), Release);
        }
    }

    /// Adds the leaves that `pages` need.
    pub(crate) fn cover(&self, pages: Pages, system: &impl System) -> Option<()> {
        self.add_leaves(pages, system, || system.map_metadata(LEAF_BYTES))
    }

    /// Calls `remap`, and adds leaves for the `bytes` that it returns, wherever they are. A move
    /// cannot be undone, so memory for the leaves is mapped first.
    pub(crate) fn cover_unknown(
        &self,
        bytes: usize,
        system: &impl System,
        remap: impl FnOnce() -> Option<Pages>,
    ) -> Option<Pages> {
        let mut spare = system.map_metadata((bytes / LEAF_REACH + 2) * LEAF_BYTES)?;
        let pages = remap();
        self.add_leaves(pages.unwrap_or(Pages::NONE), system, || {
            spare.end -= LEAF_BYTES;
            Some(Pages::at(spare.end, LEAF_BYTES))
        });
        // SAFETY: no leaf was made of what is left. If this fails, only untouched addresses are lost.
        let _ = spare.is_empty() || unsafe { system.unmap(spare) };
        pages
    }

    fn add_leaves(
        &self,
        pages: Pages,
        system: &impl System,
        mut map: impl FnMut() -> Option<Pages>,
    ) -> Option<()> {
        for address in pages.outer(LEAF_REACH).steps(LEAF_REACH) {
            let place = self.root.get(address / LEAF_REACH)?;
            if place.load(Acquire).is_null() {
                let memory = map()?;
                let leaf = memory.first_block().as_ptr().cast();
                // SAFETY: the memory is new, zeroed and large enough. If another thread's leaf got there
                // first, nobody has seen this one.
                unsafe {
                    adopt_zeroed(leaf, Leaf::zero);
                    if (place.compare_exchange(ptr::null_mut(), leaf, AcqRel, Acquire)).is_err() {
                        system.unmap(memory);
                    }
                }
            }
        }
        Some(())
    }

    /// Returns the memory of those pages of the map that describe only `pages`.
    ///
    /// # Safety
    /// `pages` are free and the caller has them to itself, so their entries are zero and stay zero.
    pub(crate) unsafe fn purge(&self, pages: Pages, system: &impl System) {
        let page_size = system.page_size();
        for address in pages.outer(LEAF_REACH).steps(LEAF_REACH) {
            let part = pages.overlap(Pages::at(address, LEAF_REACH));
            let Some((leaf, page)) = self.find(part.start).filter(|_| !MODEL) else {
                continue;
            };
            let count = part.bytes() / PAGE;
            let classes = Pages::at(ptr::from_ref(&leaf.classes[page]).addr(), count);
            let entries = ptr::from_ref(&leaf.entries[page]).addr();
            let entries = Pages::at(entries, count * size_of::<usize>());
            #[cfg(feature = "track")]
            let tags = &leaf.tags[page..page + count * leaf.has_tags.get()];
            #[cfg(not(feature = "track"))]
            let tags: &[usize] = &[];
            for zeros in [
                classes,
                entries,
                Pages::at(tags.as_ptr().addr(), size_of_val(tags)),
            ] {
                let zeros = zeros.inner(page_size);
                // SAFETY: these whole pages hold only zeros, so a lookup reads the same after the purge.
                let _ = zeros.is_empty() || unsafe { system.purge(zeros) };
            }
        }
    }
}
