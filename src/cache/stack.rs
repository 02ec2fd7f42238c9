//! The fast path: a stack of free blocks for each class, used by one thread without a lock.
//!
//! A stack is an array that grows upward, with blocks in `bottom..top` and room up to `limit`.
//!
//! | pointer  | written by                                                              |
//! |----------|-------------------------------------------------------------------------|
//! | `top`    | the owner alone, with `Release`, for a sweep that reads it with `Acquire` |
//! | `bottom` | the holder of the cache's lock: a sweep raises it to stop every pop       |
//! | `limit`  | the holder of the cache's lock                                          |
//!
//! One comparison covers every rare event: `bottom` at [`NO_BLOCKS`] sends the next allocation down the
//! slow path, and `limit` at null the next free.

use crate::address::Block;
use crate::class::{CLASSES, Class};
use crate::os::prefetch_word_below;
#[cfg(feature = "track")]
use crate::sync::Counter;
use crate::sync::Ordering::{Relaxed, Release};
use crate::sync::{AtomicPtr, Cell, adopt_zeroed, array_of, constructor, light_fence};
use std::ptr;

pub(crate) type Slot = Cell<Block>;

/// A `bottom` that lies above every `top`.
pub(super) const NO_BLOCKS: *mut Slot = ptr::without_provenance_mut(usize::MAX);

/// Three arrays rather than one array of triples, so that indexing by class needs no multiplication.
#[repr(C)]
pub struct Stacks {
    pub(super) top: [AtomicPtr<Slot>; CLASSES],
    pub(super) bottom: [AtomicPtr<Slot>; CLASSES],
    pub(super) limit: [AtomicPtr<Slot>; CLASSES],
    /// The pops that have hit since the owner last [took](Stacks::take_pops) the count.
    #[cfg(feature = "track")]
    pops: [Counter; CLASSES],
}

impl Stacks {
    /// Builds [`Stacks::empty`] in place. A copy would make each thread touch another page of its stack.
    ///
    /// # Safety
    /// `place` is zeroed and valid for writes.
    pub(super) unsafe fn make_empty(place: *mut Self) {
        // SAFETY: `place` is zeroed and writable. Empty stacks are all zero except for `bottom`,
        // written next.
        let stacks = unsafe {
            adopt_zeroed(place, Self::empty);
            &*place
        };
        (stacks.bottom.iter()).for_each(|bottom| bottom.store(NO_BLOCKS, Relaxed));
    }

    constructor! {
        /// Stacks on which every pop and push misses, whatever becomes of `top`. Any number of
        /// threads can share them.
        pub(crate) fn empty() -> Self {
            Self {
                top: array_of!(AtomicPtr::new(ptr::null_mut()); CLASSES),
                bottom: array_of!(AtomicPtr::new(NO_BLOCKS); CLASSES),
                limit: array_of!(AtomicPtr::new(ptr::null_mut()); CLASSES),
                #[cfg(feature = "track")]
                pops: [const { Counter::new() }; CLASSES],
            }
        }
    }

    /// # Safety
    /// The stacks are the calling thread's, or [`Stacks::empty`].
    #[inline(always)]
    pub(crate) unsafe fn pop(&self, class: Class) -> Option<Block> {
        // SAFETY: the stacks are this thread's, as `pop_then` requires.
        unsafe { self.pop_then(class, |_| ()) }
    }

    /// As [`Stacks::pop`], and prefetches the block that the next pop will give. Nothing has touched that
    /// block since it was freed, so the program's first write to it would often miss the CPU's cache.
    ///
    /// # Safety
    /// The stacks are those of the calling thread's [`Cache`](super::Cache), or [`Stacks::empty`].
    #[inline(always)]
    pub(crate) unsafe fn pop_and_prefetch(&self, class: Class) -> Option<Block> {
        // SAFETY: the stacks are this thread's, and a `Cache` has a spare slot below each array.
        unsafe { self.pop_then(class, |slot| prefetch_word_below(slot)) }
    }

    /// # Safety
    /// The stacks are the calling thread's, or [`Stacks::empty`].
    #[inline(always)]
    unsafe fn pop_then(&self, class: Class, on_hit: impl FnOnce(*mut Slot)) -> Option<Block> {
        let (top, bottom) = (&self.top[class.index()], &self.bottom[class.index()]);
        // Lower `top` first, and then read `bottom`. A sweep raises `bottom` first, and then reads
        // `top`. Both have a fence in between, so at least one of the two sees the other's write.
        let slot = top.load(Relaxed).wrapping_sub(1);
        top.store(slot, Release);
        light_fence();
        if slot < bottom.load(Relaxed) {
            crate::sync::cold_path();
            top.store(slot.wrapping_add(1), Release);
            return None;
        }
        #[cfg(feature = "track")]
        self.pops[class.index()].set(self.pops[class.index()].get().wrapping_add(1));
        // SAFETY: the slot lay in `bottom..top`, so it holds a block, and no sweep takes it now.
        unsafe {
            let block = (*slot).get();
            on_hit(slot);
            std::hint::assert_unchecked(block.0 != 0);
            Some(block)
        }
    }

    /// Makes every pop and push of a class miss. The caller holds the cache's lock.
    #[inline]
    pub(super) fn stop(&self, class: Class) {
        self.bottom[class.index()].store(NO_BLOCKS, Relaxed);
        self.limit[class.index()].store(ptr::null_mut(), Relaxed);
        crate::sync::order_writes();
    }

    /// Reads and resets the count of pops, which is 0 without `track`. Only the owner may call this.
    #[inline]
    #[cfg_attr(not(feature = "track"), expect(unused_variables))]
    pub(super) fn take_pops(&self, class: Class) -> usize {
        #[cfg(feature = "track")]
        if let pops @ 1.. = self.pops[class.index()].get() {
            self.pops[class.index()].set(0);
            return pops;
        }
        0
    }

    /// False if there is no room.
    ///
    /// # Safety
    /// As for [`Stacks::pop`]; and the block is of this class, and the caller gives it up.
    #[inline(always)]
    pub(crate) unsafe fn push(&self, class: Class, block: Block) -> bool {
        // SAFETY: the requirements are the same.
        unsafe { self.push_unless(class, block, |_| false) }
    }

    /// As [`Stacks::push`], but also false if the block may be on top of the stack already. The slow path
    /// then finds out whether it is being freed twice.
    ///
    /// # Safety
    /// As for [`Stacks::push`].
    #[inline(always)]
    pub(crate) unsafe fn push_if_new(&self, class: Class, block: Block) -> bool {
        // SAFETY: a `Cache` has a spare slot below each array. A sweep may be rewriting the slot, but
        // then the value is only a wrong hint.
        unsafe {
            let is_on_top = |slot: *mut Slot| slot.sub(1).cast::<Block>().read_volatile() == block;
            self.push_unless(class, block, is_on_top)
        }
    }

    /// # Safety
    /// As for [`Stacks::push`].
    #[inline(always)]
    unsafe fn push_unless(
        &self,
        class: Class,
        block: Block,
        refuse: impl FnOnce(*mut Slot) -> bool,
    ) -> bool {
        let top = &self.top[class.index()];
        let slot = top.load(Relaxed);
        if slot >= self.limit[class.index()].load(Relaxed) || refuse(slot) {
            crate::sync::cold_path();
            return false;
        }
        // SAFETY: no `limit` lies past the array, and a sweep stays below `top`.
        unsafe { (*slot).set(block) };
        top.store(slot.wrapping_add(1), Release);
        true
    }
}
