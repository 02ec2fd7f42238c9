//! Makes used memory zero again, in a way that suits both dense and sparse use.
//!
//! Clearing is several times cheaper than faulting fresh pages in, but is wasted on pages that the new
//! owner never touches. How the last owner left the memory is the best guess at what the next will do.

use crate::address::{KIB, MIB, PAGE, Pages};
use crate::os::System;

/// Below this, looking costs as much as clearing.
const WORTH_LOOKING: usize = 128 * KIB;

/// From this size on glibc gives fresh small pages, so programs count on paying only for what they touch.
pub(super) const OFTEN_SPARSE: usize = 32 * MIB;

/// From this size on, a wrong guess would cost tens of milliseconds, so memory is always dropped.
const DROP_ALWAYS: usize = 256 * MIB;

/// How many pages are looked at. A prime, so that they do not fall in step with an array's rows.
const SAMPLES: usize = 7;

/// # Safety
/// The caller has the pages to itself.
pub(super) unsafe fn make_zero(pages: Pages, system: &impl System) {
    let bytes = pages.bytes();
    // SAFETY: every call stays within `pages`.
    unsafe {
        if bytes < WORTH_LOOKING || bytes < DROP_ALWAYS && was_dense(pages) {
            return clear(pages);
        }
        let whole = pages.inner(system.page_size());
        if (bytes >= OFTEN_SPARSE || is_absent(pages, system)) && system.purge(whole) {
            clear(Pages::between(pages.start, whole.start));
            return clear(Pages::between(whole.end, pages.end));
        }
        // Reading a page that was never written costs no memory; writing it would.
        for page in pages.steps(PAGE).filter(|&page| !is_zero(page)) {
            clear(Pages::at(page, PAGE));
        }
    }
}

/// The page that lies `quarters` of the way into each of [`SAMPLES`] equal parts.
fn samples(pages: Pages, quarters: usize) -> impl Iterator<Item = usize> {
    let count = pages.bytes() / PAGE;
    (0..SAMPLES).map(move |part| pages.start + (4 * part + quarters) * count / (4 * SAMPLES) * PAGE)
}

/// # Safety
/// As for [`make_zero`].
unsafe fn was_dense(pages: Pages) -> bool {
    // SAFETY: the samples lie within `pages`.
    let written = samples(pages, 2).filter(|&page| !unsafe { is_zero(page) });
    written.count() > SAMPLES / 2
}

/// Whether most pages were never touched, so that looking at each would fault it in.
///
/// # Safety
/// As for [`make_zero`].
unsafe fn is_absent(pages: Pages, system: &impl System) -> bool {
    let before = system.page_faults();
    // SAFETY: the samples lie within `pages`.
    samples(pages, 1).for_each(|page| _ = std::hint::black_box(unsafe { is_zero(page) }));
    system.page_faults().saturating_sub(before) > SAMPLES / 2
}

/// # Safety
/// The caller has the page to itself.
unsafe fn is_zero(page: usize) -> bool {
    // The C library compares with the widest instructions there are. It also makes no assumption about
    // bytes that the last owner left uninitialised.
    let start = std::ptr::with_exposed_provenance::<libc::c_void>(page);
    // It is `mut` only so that it takes no room in the program's file, nor in memory.
    static mut ZEROS: [u8; PAGE] = [0; PAGE];
    // SAFETY: both are a page long, and nothing writes to `ZEROS`.
    unsafe { libc::memcmp(start, (&raw const ZEROS).cast(), PAGE) == 0 }
}

/// # Safety
/// As for [`make_zero`].
unsafe fn clear(pages: Pages) {
    if !pages.is_empty() {
        // SAFETY: the caller's promise.
        unsafe { pages.first_block().as_ptr().write_bytes(0, pages.bytes()) };
    }
}
