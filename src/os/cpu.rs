//! Hints to the processor.

/// Prefetches the address that is stored in the word below `above`. That word may hold anything, and another
/// thread may be writing it: a prefetch never faults, and the value reaches no Rust code.
///
/// It does nothing except on x86-64, the only processor on which the gain was measured.
///
/// # Safety
/// The word below `above` is mapped and readable.
#[inline(always)]
#[allow(unused_variables)]
pub(crate) unsafe fn prefetch_word_below<T>(above: *const T) {
    // SAFETY: the load is from mapped memory, and only a scratch register changes.
    #[cfg(all(target_arch = "x86_64", target_pointer_width = "64", not(miri)))]
    unsafe {
        std::arch::asm!(
            "mov {address}, [{above} - 8]",
            "prefetcht0 [{address}]",
            above = in(reg) above,
            address = lateout(reg) _,
            options(nostack, preserves_flags, readonly),
        );
    }
}
