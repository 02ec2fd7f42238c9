//! The pages that a separate heap holds, and the lookup from an address to their record.
//!
//! Always: in the page map, each page of a span and the [marks] of a large block point to their
//! piece. A piece's `pages` count against the heap's limit.

use super::{Core, Source};
use crate::address::{Block, PAGE, Pages};
use crate::arena::SpanBackend;
use crate::backend::{AllocError, Usage};
use crate::class::Class;
use crate::extent::Extent;
use crate::heap::Loan;
use crate::meta::{self, Record, Slab, SlabSource};
use crate::os::{Os, System};
use crate::process::{FAST, loans};
use crate::sync::{Cell, Recover};
#[cfg(feature = "track")]
use crate::track::calls::{note_lent, note_returned};
use std::ptr::{self, NonNull};

/// Where a piece's pages came from. The origin may have more pages than the piece counts.
#[derive(Clone, Copy)]
pub(super) enum Origin {
    Lent(Loan),
    Fixed(Record<Extent>),
}

/// A span, or one large block. Only the owner of that block changes it.
pub(super) struct Piece {
    heap: *const Core,
    /// [`Class::NONE`] for a large block.
    pub(super) class: Class,
    /// Set while the span has a block out.
    span: Cell<Option<NonNull<()>>>,
    /// Changed under the lock of the heap's pieces.
    pub(super) pages: Cell<Pages>,
    origin: Cell<Origin>,
}

pub(super) struct Pieces(Slab<Piece>);

impl Recover for Pieces {
    fn recover(&mut self) {
        self.0.recover();
    }
}

impl Pieces {
    pub(super) fn new() -> Self {
        Self(Slab::new())
    }

    pub(super) fn records(&mut self) -> &mut Slab<Piece> {
        &mut self.0
    }

    fn contain(&self, address: usize) -> bool {
        let mut is_found = false;
        self.0.for_each(|piece| {
            let pages = piece.pages.get();
            is_found |= (pages.start..pages.end).contains(&address);
        });
        is_found
    }
}

/// The pages of a large block that point to its piece: the first, and then ever fewer. As in a Fenwick
/// tree, each step adds the address's lowest bit. So clearing the lowest bits of any address in the
/// block, one by one, leads to a mark.
fn marks(pages: Pages) -> impl Iterator<Item = Pages> {
    let next = |&at: &usize| at.checked_add(1 << at.trailing_zeros());
    let marks = std::iter::successors(Some(pages.start), next);
    (marks.take_while(move |&at| at < pages.end)).map(|at| Pages::at(at, PAGE))
}

impl Origin {
    fn start(self) -> usize {
        match self {
            Self::Lent(loan) => loan.pages().start,
            Self::Fixed(extent) => extent.pages().start,
        }
    }
}

impl Core {
    /// The piece that holds `block`, if it is this heap's. Of a large block, only the [marks] are
    /// found. It takes no lock.
    #[inline(always)]
    pub(super) fn piece(&self, block: Block) -> Option<Record<Piece>> {
        let record = match &self.source {
            Source::Fixed(fixed) => fixed.piece(block),
            _ => FAST.page_map().piece(block).map(|(record, _)| record),
        };
        // SAFETY: these maps hold only pointers to pieces, and a piece is not freed while one of
        // its blocks is in use.
        let piece = unsafe { Record::<Piece>::restore(record?) };
        ptr::eq(piece.heap, self).then_some(piece)
    }

    /// Points the piece's entries in the page map to it, or clears them.
    fn enter(&self, piece: Record<Piece>, is_entered: bool) {
        let (pages, record) = (piece.pages.get(), is_entered.then(|| piece.erase()));
        let set = |pages| match &self.source {
            Source::Fixed(fixed) => fixed.set_piece(pages, record),
            _ => (FAST.page_map()).set_piece(pages, record.map(|record| (record, self.id))),
        };
        match piece.class {
            Class::NONE => marks(pages).for_each(set),
            _ => set(pages),
        }
    }

    /// Whether `address` lies in one of the heap's loans. Any address will do.
    pub(super) fn has_piece_at(&self, address: usize) -> bool {
        let pieces = self.pieces.lock();
        if self.id == 0 {
            return pieces.contain(address);
        }
        let lower = |&at: &usize| at.checked_sub(1).map(|below| at & below);
        let marks = std::iter::successors(Some(address - address % PAGE), lower);
        let mut entries = marks.filter_map(|at| FAST.page_map().piece(Block(at)));
        entries
            .find(|&(_, id)| id == self.id)
            .is_some_and(|(record, _)| {
                // SAFETY: the piece is this heap's, and cannot be freed while we hold the lock.
                address < unsafe { Record::<Piece>::restore(record) }.pages.get().end
            })
    }

    /// Counts `bytes` against the limit and calls `take`. If that fails, undoes the count.
    pub(super) fn charged<T>(
        &self,
        bytes: usize,
        take: impl FnOnce() -> Option<T>,
    ) -> Result<T, AllocError> {
        self.usage.charge(bytes)?;
        take().ok_or_else(|| {
            self.usage.uncharge(bytes);
            AllocError::System
        })
    }

    fn take_pages(&self, bytes: usize, align: usize, zeroed: bool) -> Option<Origin> {
        if let Source::Fixed(fixed) = &self.source {
            let extent = fixed.take(bytes, align, self.parent)?;
            self.note_order();
            if zeroed {
                // SAFETY: the pages have just been taken, and the heap may write to all its memory.
                unsafe { extent.pages().first_block().as_ptr().write_bytes(0, bytes) };
            }
            return Some(Origin::Fixed(extent));
        }
        let loan = loans::borrow(bytes, align, zeroed)?;
        (self.given_back).set(self.given_back.get().saturating_sub(bytes));
        #[cfg(feature = "track")]
        note_lent(Pages::at(loan.pages().start, bytes));
        Some(Origin::Lent(loan))
    }

    /// # Safety
    /// They came from [`Core::take_pages`], no page of them leads to a piece, and they are not used again.
    unsafe fn give_pages(&self, origin: Origin) {
        match (origin, &self.source) {
            (Origin::Fixed(extent), Source::Fixed(fixed)) => fixed.give(extent),
            (Origin::Lent(loan), _) => {
                self.given_back.add(loan.pages().bytes());
                #[cfg(feature = "track")]
                note_returned(loan.pages());
                // SAFETY: the loan is given up.
                unsafe { loans::give_back(loan) };
            }
            _ => {}
        }
    }

    /// `bytes` are whole pages.
    pub(super) fn new_piece(
        &self,
        class: Class,
        bytes: usize,
        align: usize,
        zeroed: bool,
    ) -> Result<Record<Piece>, AllocError> {
        self.charged(bytes, || {
            let origin = self.take_pages(bytes, align, zeroed)?;
            let piece = Piece {
                heap: self,
                class,
                span: Cell::new(None),
                pages: Cell::new(Pages::at(origin.start(), bytes)),
                origin: Cell::new(origin),
            };
            let pieces = meta::lock_with_room(&self.pieces, Pieces::records, 1, &self.parent);
            let piece = pieces.and_then(|mut pieces| pieces.0.insert(piece));
            match piece {
                Some(piece) => {
                    self.enter(piece, true);
                    self.in_pieces.add(bytes);
                }
                // SAFETY: the pages were just taken, and no piece was made for them.
                None => unsafe { self.give_pages(origin) },
            }
            piece
        })
    }

    /// # Safety
    /// The piece is this heap's, and neither it nor its pages are used again.
    pub(super) unsafe fn free_piece(&self, piece: Record<Piece>) {
        let (bytes, origin) = (piece.pages.get().bytes(), piece.origin.get());
        self.enter(piece, false);
        // SAFETY: the page map no longer points to the piece, and this function requires that it
        // not be used again.
        unsafe {
            self.pieces.lock().0.remove(piece);
            self.give_pages(origin);
        }
        self.in_pieces.sub(bytes);
        self.usage.uncharge(bytes);
    }

    /// Resizes a large block's piece to `bytes`, keeping its contents, if its source can. The
    /// process's heap may move it.
    ///
    /// # Safety
    /// The caller owns the block, and takes its new address.
    pub(super) unsafe fn resize_piece(
        &self,
        piece: Record<Piece>,
        bytes: usize,
        align: usize,
    ) -> Result<(), AllocError> {
        let old = piece.pages.get();
        let is_aligned = old.start.is_multiple_of(align);
        self.charged(bytes.saturating_sub(old.bytes()), || {
            // Pages that the block gives up may belong to someone else at once.
            self.enter(piece, false);
            #[cfg(feature = "track")]
            if let Origin::Lent(loan) = piece.origin.get() {
                note_returned(loan.pages());
            }
            let origin = match (piece.origin.get(), &self.source) {
                (origin @ Origin::Fixed(extent), Source::Fixed(fixed)) => {
                    (is_aligned && fixed.resize(extent, bytes, self.parent)).then_some(origin)
                }
                // The loan already has room for the new size.
                (origin @ Origin::Lent(loan), _)
                    if is_aligned && (old.bytes()..=loan.pages().bytes()).contains(&bytes) =>
                {
                    Some(origin)
                }
                (Origin::Lent(loan), _) => {
                    // SAFETY: the caller owns the block, and takes its new address.
                    let new = unsafe { loans::resize(loan, bytes, align) };
                    let shed =
                        |new: &Loan| loan.pages().bytes().saturating_sub(new.pages().bytes());
                    self.given_back.add(new.as_ref().map_or(0, shed));
                    new.map(Origin::Lent)
                }
                _ => None,
            };
            #[cfg(feature = "track")]
            if matches!(self.source, Source::Lent) {
                note_lent(origin.map_or(old, |origin| Pages::at(origin.start(), bytes)));
            }
            let _lock = self.pieces.lock();
            if let Some(origin) = origin {
                piece.origin.set(origin);
                piece.pages.set(Pages::at(origin.start(), bytes));
            }
            self.enter(piece, true);
            origin
        })?;
        self.in_pieces.shift(old.bytes(), bytes);
        self.usage.uncharge(old.bytes().saturating_sub(bytes));
        Ok(())
    }

    /// # Safety
    /// As for [`Core::destroy`].
    pub(super) unsafe fn destroy_pieces(&self) {
        let pieces = std::mem::replace(&mut *self.pieces.lock(), Pieces::new());
        // SAFETY: no block is used again, as this function requires, and the records are freed
        // last.
        unsafe {
            if matches!(self.source, Source::Lent) {
                pieces.0.for_each(|piece| {
                    self.enter(piece, false);
                    self.give_pages(piece.origin.get());
                });
            }
            pieces.0.destroy(&self.parent);
        }
    }
}

impl SpanBackend for Core {
    type Extent = Piece;

    #[inline]
    fn usage(&self) -> &Usage {
        &self.usage
    }

    fn slab_source(&self) -> &impl SlabSource {
        &self.parent
    }

    fn page_size(&self) -> usize {
        Os.page_size()
    }

    #[inline]
    fn span(&self, block: Block, class: Class) -> Option<NonNull<()>> {
        let piece = self.piece(block).filter(|piece| piece.class == class)?;
        piece.span.get()
    }

    fn set_span(&self, pages: Pages, span: Option<(Class, NonNull<()>)>) {
        if let Some(piece) = self.piece(pages.first_block()) {
            piece.span.set(span.map(|(_, span)| span));
        }
    }

    /// The caller's memory is never purged.
    unsafe fn purge(&self, pages: Pages) -> bool {
        // SAFETY: the pages are part of a loan, and nobody needs their contents.
        matches!(self.source, Source::Lent) && unsafe { FAST.purge_lent(pages) }
    }

    fn note_bad_block(&self, block: Block) {
        self.bad_block.set(block.0 | usize::from(block.0 == 0));
    }
}
