//! What central lists need from the heap that they are part of. The process's heap provides it
//! through its backend, and a separate heap implements the trait itself.

use crate::address::{Block, Pages};
use crate::backend::{Backend, Usage};
use crate::class::Class;
use crate::extent::Extent;
use crate::meta::SlabSource;
use crate::os::System;
use std::ptr::NonNull;

pub(crate) trait SpanBackend {
    /// The record of the pages that a span is made of.
    type Extent;

    fn usage(&self) -> &Usage;

    /// Where the records of spans are kept.
    fn slab_source(&self) -> &impl SlabSource;

    fn page_size(&self) -> usize;

    /// What [`SpanBackend::set_span`] was given for the block's page, if that was of `class`.
    fn span(&self, block: Block, class: Class) -> Option<NonNull<()>>;

    fn set_span(&self, pages: Pages, span: Option<(Class, NonNull<()>)>);

    /// # Safety
    /// As for [`Backend::purge`].
    unsafe fn purge(&self, pages: Pages) -> bool;

    /// As [`Backend::note_bad_block`].
    fn note_bad_block(&self, block: Block);
}

impl<S: System> SpanBackend for Backend<S> {
    type Extent = Extent;

    #[inline]
    fn usage(&self) -> &Usage {
        self.usage()
    }

    #[inline]
    fn slab_source(&self) -> &impl SlabSource {
        self.system()
    }

    fn page_size(&self) -> usize {
        self.system().page_size()
    }

    #[inline]
    fn span(&self, block: Block, class: Class) -> Option<NonNull<()>> {
        self.map().span(block, class)
    }

    #[inline]
    fn set_span(&self, pages: Pages, span: Option<(Class, NonNull<()>)>) {
        self.map().set_span(pages, span);
    }

    unsafe fn purge(&self, pages: Pages) -> bool {
        // SAFETY: the caller has these whole pages to itself, and does not need their contents.
        unsafe { self.purge(pages) }
    }

    fn note_bad_block(&self, block: Block) {
        self.note_bad_block(block);
    }
}
