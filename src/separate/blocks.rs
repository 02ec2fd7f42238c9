//! A separate heap's slow paths. A small block comes from a span, and any other is a piece of its own.

use super::pieces::Piece;
use super::{Core, Source};
use crate::address::{Block, PAGE, round_up};
use crate::arena::Shape;
use crate::backend::{AllocError, whole_pages};
use crate::cache::CacheBackend;
use crate::class::Class;
use crate::extent::Age;
use crate::meta::Record;
use crate::os;
use crate::process::thread::ThreadSlot;
use crate::sync::Cell;
use crate::sync::Ordering::Relaxed;

#[inline(always)]
fn small_class(size: usize, align: usize) -> Option<Class> {
    Class::of(size.max(1), align).filter(|class| class.is_small())
}

/// The bytes of the piece for a block that lies in no span.
fn piece_size(size: usize, align: usize) -> Result<usize, AllocError> {
    whole_pages(size, align).map(|_| round_up(size.max(1), PAGE))
}

impl Core {
    /// Runs `attempt`. If memory is refused, releases what the heap has cached and tries once more.
    #[inline]
    fn retrying<T>(
        &self,
        slot: &ThreadSlot,
        attempt: impl Fn() -> Result<T, AllocError>,
    ) -> Option<T> {
        let mut may_retry = true;
        loop {
            match attempt() {
                Ok(result) => {
                    self.peak_live.raise(self.handed_out());
                    return Some(result);
                }
                Err(AllocError::Limit | AllocError::System) if may_retry => {
                    self.give_up_cached(slot);
                }
                Err(_) => return None,
            }
            may_retry = false;
        }
    }

    fn could_hold(&self, bytes: usize) -> Result<(), AllocError> {
        let is_possible = self.usage.could_hold(bytes) && !self.shared.is_inherited();
        is_possible.then_some(()).ok_or(AllocError::Impossible)
    }

    #[inline]
    pub(super) fn allocate(
        &self,
        slot: &ThreadSlot,
        size: usize,
        align: usize,
        zeroed: bool,
    ) -> Option<Block> {
        self.retrying(slot, || {
            self.could_hold(size)?;
            match (&self.source, small_class(size, align)) {
                (Source::Listed(listed), _) => listed.allocate(self, size, align, zeroed),
                (_, Some(class)) => self.allocate_small(slot, class).inspect(|block| {
                    self.note_order();
                    // SAFETY: the block is new and at least this long.
                    unsafe { block.as_ptr().write_bytes(0, if zeroed { size } else { 0 }) };
                }),
                (_, None) => {
                    let bytes = piece_size(size, align)?;
                    let piece = self.new_piece(Class::NONE, bytes, align, zeroed)?;
                    self.large.add(bytes);
                    Ok(piece.pages.get().first_block())
                }
            }
        })
    }

    #[inline]
    fn allocate_small(&self, slot: &ThreadSlot, class: Class) -> Result<Block, AllocError> {
        // A thread's first call comes here for its number. That is no miss, if the cache that comes
        // with the number has a block.
        let own = self.shared.caches.own(slot);
        // SAFETY: the cache is this thread's.
        if let Some(block) = own.and_then(|cache| unsafe { cache.stacks().pop(class) }) {
            return Ok(block);
        }
        let Some((cache, room)) = self.cache_for(slot) else {
            let single = [Cell::new(Block(0))];
            return match self.central.refill(class, &single, self) {
                0 => self.add_span(class),
                _ => Ok(single[0].get()),
            };
        };
        // SAFETY: the cache is this thread's.
        unsafe {
            if let Some(block) = self.with_lists(|lists| cache.lock(lists).allocate(class, room)) {
                return Ok(block);
            }
            let block = self.add_span(class)?;
            self.with_lists(|lists| cache.lock(lists).top_up(class));
            Ok(block)
        }
    }

    /// Makes a span, and takes its first block. If the usual size of span is refused, tries the
    /// smallest, which may still fit under the limit.
    fn add_span(&self, class: Class) -> Result<Block, AllocError> {
        let piece_for = |shape: Shape| {
            let piece = self.new_piece(class, shape.bytes as usize, PAGE, false)?;
            Ok((shape, piece))
        };
        let (shape, piece) = piece_for(self.central.next_shape(class))
            .or_else(|_: AllocError| piece_for(Shape::next(class, 0)))?;
        let block = (self.central).add_span(0, class, shape, (piece, piece.pages.get()), self);
        // SAFETY: making the span failed, so nothing refers to the piece.
        block.inspect_err(|_| unsafe { self.free_piece(piece) })
    }

    /// The piece of a block. It stops the program unless the address lies in one of this heap's spans, or
    /// starts one of its large blocks.
    #[inline]
    fn piece_of(&self, block: Block) -> Record<Piece> {
        let holds = |piece: &Record<Piece>| {
            piece.class != Class::NONE || piece.pages.get().start == block.0
        };
        (self.piece(block).filter(holds)).unwrap_or_else(|| self.bad_pointer(block))
    }

    /// # Safety
    /// If the block is this heap's, the caller gives it up.
    #[inline]
    pub(super) unsafe fn free(&self, slot: &ThreadSlot, block: Block) {
        // SAFETY: the block is given up once, its piece has its class, and the cache is this thread's.
        unsafe {
            if let Source::Listed(listed) = &self.source {
                return listed.free(self, block);
            }
            self.note_order();
            let piece = self.piece_of(block);
            let class = piece.class;
            if class == Class::NONE {
                self.large.sub(piece.pages.get().bytes());
                return self.free_piece(piece);
            }
            let cache = self.cache_for(slot);
            self.with_lists(|lists| match cache {
                Some((cache, room)) => cache.lock(lists).free(class, block, Some(room)),
                None => lists.flush(class, &[Cell::new(block)], Age::Young),
            });
        }
    }

    /// `None` unless it is a block of this heap.
    pub(super) fn usable_size(&self, block: Block) -> Option<usize> {
        if let Source::Listed(listed) = &self.source {
            return listed.size_of(block);
        }
        let piece = self.piece(block)?;
        match piece.class {
            Class::NONE => Some(piece.pages.get())
                .filter(|pages| pages.start == block.0)
                .map(|pages| pages.bytes()),
            class => Some(class.size()),
        }
    }

    /// On failure the block is as it was.
    ///
    /// # Safety
    /// If the block is this heap's, the caller owns it, and gives it up on success.
    pub(super) unsafe fn reallocate(
        &self,
        slot: &ThreadSlot,
        block: Block,
        size: usize,
        align: usize,
    ) -> Option<Block> {
        let old_size = (self.usable_size(block)).unwrap_or_else(|| self.bad_pointer(block));
        let (piece, class) = (self.piece(block), small_class(size, align));
        // SAFETY: the caller owns the block until another has its contents, and the copy fits both.
        unsafe {
            match piece {
                Some(piece) if Some(piece.class) == class => return Some(block),
                Some(piece) if piece.class == Class::NONE && class.is_none() => {
                    match self.retrying(slot, || self.resize_large(piece, size, align)) {
                        Some(None) => {}
                        None if size <= old_size => {}
                        resized => return resized.flatten(),
                    }
                }
                _ => {}
            }
            let Some(new) = self.allocate(slot, size, align, false) else {
                let fits = size <= old_size && block.0.is_multiple_of(align);
                return fits.then(|| self.shrink_in_place(block));
            };
            (new.as_ptr()).copy_from_nonoverlapping(block.as_ptr(), old_size.min(size));
            self.free(slot, block);
            Some(new)
        }
    }

    /// Keeps a block for a smaller size that has no room elsewhere. Its size then no longer gives its class.
    #[cold]
    fn shrink_in_place(&self, block: Block) -> Block {
        self.shared.has_oversized_blocks.store(true, Relaxed);
        block
    }

    /// `None` if it must be copied to a new block.
    ///
    /// # Safety
    /// The caller owns the piece's block, and takes its new address.
    unsafe fn resize_large(
        &self,
        piece: Record<Piece>,
        size: usize,
        align: usize,
    ) -> Result<Option<Block>, AllocError> {
        let (old, bytes) = (piece.pages.get().bytes(), piece_size(size, align)?);
        if bytes > old {
            self.could_hold(bytes)?;
        }
        // SAFETY: the caller owns the piece's block and takes its new address, as this function
        // requires.
        match unsafe { self.resize_piece(piece, bytes, align) } {
            Ok(()) => self.large.shift(old, bytes),
            Err(AllocError::System) if matches!(self.source, Source::Fixed(_)) => return Ok(None),
            Err(error) => return Err(error),
        }
        Ok(Some(piece.pages.get().first_block()))
    }

    /// Whether `address` lies in one of the heap's pieces or listed blocks, or in its caller's memory.
    pub(super) fn owns(&self, address: usize) -> bool {
        match &self.source {
            Source::Listed(listed) => listed.contains(address),
            Source::Fixed(fixed) => (fixed.pages().start..fixed.pages().end).contains(&address),
            Source::Lent => self.has_piece_at(address),
        }
    }

    /// Stops the program if a flush has found an invalid or double free. The flush holds locks, so
    /// it only records the address. The background thread cannot say why, so it leaves that to the
    /// heap's next slow call.
    #[inline]
    pub(super) fn stop_at_bad_block(&self) {
        if self.bad_block.get() != 0 && !os::spawn::has_closed_files() {
            self.bad_pointer(Block(self.bad_block.swap(0)));
        }
    }

    #[cold]
    pub(super) fn bad_pointer(&self, block: Block) -> ! {
        os::fatal(format_args!(
            "invalid or double free: {:#x} is not a block of this separate heap, or was freed already",
            block.0
        ))
    }
}
