//! The real memory behind the fake system. It hides two differences: the fake's pages may be
//! smaller than real ones, and the fake can unmap part of a mapping on systems that cannot.

use crate::address::{Pages, round_up};
use crate::os::{Os, System};

/// Each real reservation, and how many of its bytes the fake system still has mapped.
#[derive(Default)]
pub(super) struct Memory(Vec<(Pages, usize)>);

impl Memory {
    pub(super) fn map(&mut self, bytes: usize, align: usize) -> Option<Pages> {
        let real = Os.reserve(round_up(bytes + align, Os.page_size()))?;
        let pages = Pages::at(round_up(real.start, align), bytes);
        self.0.push((real, bytes));
        commit(pages).then_some(pages)
    }

    /// # Safety
    /// The pages are mapped, and nothing uses them again.
    pub(super) unsafe fn unmap(&mut self, pages: Pages) {
        // SAFETY: nothing uses the pages, nor any other part of a reservation that has none left.
        unsafe {
            decommit(pages);
            self.0.retain_mut(|(real, left)| {
                *left -= real.overlap(pages).bytes();
                *left > 0 || !Os.unmap(*real)
            });
        }
    }
}

impl Drop for Memory {
    fn drop(&mut self) {
        for &(real, _) in &self.0 {
            // SAFETY: the heap that used it is being dropped with this.
            unsafe { Os.unmap(real) };
        }
    }
}

pub(super) fn commit(pages: Pages) -> bool {
    Os.commit(pages.outer(Os.page_size()))
}

/// Makes the pages zero, and the real pages within them inaccessible.
///
/// # Safety
/// The pages are mapped, and nothing needs their contents.
pub(super) unsafe fn decommit(pages: Pages) {
    let whole = pages.inner(Os.page_size());
    let ends = match whole.is_empty() {
        true => [pages, Pages::NONE],
        false => [(pages.start, whole.start), (whole.end, pages.end)]
            .map(|(start, end)| Pages::between(start, end)),
    };
    // SAFETY: each part lies within `pages`, and is committed before it is written.
    unsafe {
        assert!(whole.is_empty() || Os.decommit(whole));
        for end in ends.into_iter().filter(|end| !end.is_empty()) {
            assert!(commit(end));
            end.first_block().as_ptr().write_bytes(0, end.bytes());
        }
    }
}

/// # Safety
/// As for [`decommit`].
pub(super) unsafe fn purge(pages: Pages) {
    let is_enough = !Os.purge_is_lazy() && pages == pages.inner(Os.page_size());
    // SAFETY: nothing needs the contents, as this function requires.
    unsafe {
        if !(is_enough && Os.purge(pages)) {
            decommit(pages);
            assert!(commit(pages));
        }
    }
}
