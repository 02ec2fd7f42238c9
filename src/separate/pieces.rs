//! The pages that a separate heap holds, and the lookup from an address to their record.
//!
//! Always: in the page map, each page of a span and the first page of a large block point to their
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
use crate::process::FAST;
use crate::sync::{Cell, Recover};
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

    /// The bytes of their pages, and of their records.
    pub(super) fn totals(&self) -> (usize, usize) {
        let mut bytes = 0;
        self.0.for_each(|piece| bytes += piece.pages.get().bytes());
        (bytes, self.0.bytes())
    }

    pub(super) fn contain(&self, address: usize) -> bool {
        let mut is_found = false;
        self.0.for_each(|piece| {
            let pages = piece.pages.get();
            is_found |= (pages.start..pages.end).contains(&address);
        });
        is_found
    }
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
    /// The piece that holds `block`, if it is this heap's. Of a large block, only the first page is
    /// found. It takes no lock.
    #[inline(always)]
    pub(super) fn piece(&self, block: Block) -> Option<Record<Piece>> {
        let record = match &self.source {
            Source::Fixed(fixed) => fixed.piece(block),
            _ => FAST.page_map().piece(block),
        };
        // SAFETY: these maps hold only pointers to pieces, and a piece is not freed while one of
        // its blocks is in use.
        let piece = unsafe { Record::<Piece>::restore(record?) };
        ptr::eq(piece.heap, self).then_some(piece)
    }

    /// Points the piece's entries in the page map to it, or clears them.
    fn enter(&self, piece: Record<Piece>, is_entered: bool) {
        let (pages, record) = (piece.pages.get(), is_entered.then(|| piece.erase()));
        let pages = match piece.class {
            Class::NONE => Pages::at(pages.start, PAGE),
            _ => pages,
        };
        match &self.source {
            Source::Fixed(fixed) => fixed.set_piece(pages, record),
            _ => FAST.page_map().set_piece(pages, record),
        }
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
        let loan = (self.parent.lender()?.lend)(bytes, align, zeroed).granted()?;
        (self.given_back).set(self.given_back.get().saturating_sub(bytes));
        // A host's pages are not in this copy's map yet.
        if FAST.page_map().cover(loan.pages(), &Os).is_none() {
            // SAFETY: the loan is new, and no piece refers to it.
            unsafe { self.give_pages(Origin::Lent(loan)) };
            return None;
        }
        Some(Origin::Lent(loan))
    }

    /// # Safety
    /// They came from [`Core::take_pages`], no page of them leads to a piece, and they are not used again.
    unsafe fn give_pages(&self, origin: Origin) {
        match (origin, &self.source, self.parent.lender()) {
            (Origin::Fixed(extent), Source::Fixed(fixed), _) => fixed.give(extent),
            (Origin::Lent(loan), _, Some(lender)) => {
                self.given_back.add(loan.pages().bytes());
                // SAFETY: the loan is this lender's, and is given up.
                unsafe { (lender.take_back)(loan) };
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
                Some(piece) => self.enter(piece, true),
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
        self.usage.uncharge(bytes);
    }

    /// Resizes a large block's piece to `bytes`, keeping its contents, if its source can. The
    /// lender may move it.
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
            let origin = match (piece.origin.get(), &self.source) {
                (origin @ Origin::Fixed(extent), Source::Fixed(fixed)) => {
                    (is_aligned && fixed.resize(extent, bytes, self.parent)).then_some(origin)?
                }
                // The loan already has room for the new size.
                (origin @ Origin::Lent(loan), _)
                    if is_aligned && (old.bytes()..=loan.pages().bytes()).contains(&bytes) =>
                {
                    origin
                }
                // SAFETY: the caller owns the block.
                (Origin::Lent(loan), _) => unsafe { self.resize_loan(piece, loan, bytes, align) }?,
                _ => return None,
            };
            piece.origin.set(origin);
            let _lock = self.pieces.lock();
            piece.pages.set(Pages::at(origin.start(), bytes));
            self.enter(piece, true);
            Some(())
        })?;
        self.usage.uncharge(old.bytes().saturating_sub(bytes));
        Ok(())
    }

    /// On success, no page leads to the piece.
    ///
    /// # Safety
    /// As for [`Core::resize_piece`]; and the loan is the piece's.
    unsafe fn resize_loan(
        &self,
        piece: Record<Piece>,
        loan: Loan,
        bytes: usize,
        align: usize,
    ) -> Option<Origin> {
        let (lender, mut new) = (self.parent.lender()?, None);
        // A move cannot be undone, so the page map must have room for the new address before the
        // move is made.
        let mut resize = || {
            self.enter(piece, false);
            // SAFETY: the loan is this lender's, and the caller takes its new address.
            new = unsafe { (lender.resize)(loan, bytes, align) }.granted();
            // Restore the old entry only on failure. After a move, the old pages may already belong
            // to someone else.
            if new.is_none() {
                self.enter(piece, true);
            }
            new.map(|new| Pages::at(new.pages().start, PAGE))
        };
        match crate::process::host::get() {
            Some(_) => FAST.page_map().cover_unknown(PAGE, &Os, resize),
            None => resize(),
        };
        new.inspect(|new| {
            let shed = loan.pages().bytes().saturating_sub(new.pages().bytes());
            self.given_back.add(shed);
        })
        .map(Origin::Lent)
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
        let lender = (self.parent.lender()).filter(|_| matches!(self.source, Source::Lent));
        // SAFETY: the pages are part of a loan, and nobody needs their contents.
        lender.is_some_and(|lender| unsafe { (lender.purge)(pages.start, pages.bytes()) })
    }

    fn note_bad_block(&self, block: Block) {
        self.bad_block.set(block.0 | usize::from(block.0 == 0));
    }
}
