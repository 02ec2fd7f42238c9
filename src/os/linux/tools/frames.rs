//! Lets a sanitizer see past our frames, to the line of the program that allocates or frees.
//!
//! To record a stack, ASan and LSan follow frame pointers, and TSan reads a list that instrumented functions
//! keep. Our code has neither, so a report would end at ndalloc. We take the frames that they would miss from
//! the unwinding tables, and hand them over in the form that each expects.

use super::weak;
use std::ffi::{c_int, c_void};
use std::mem::transmute;

/// The most frames that we hand over. If ndalloc is linked into the program itself, we cannot tell
/// its frames from ours, and always take this many.
const MOST_FRAMES: usize = 16;

/// What a function with a frame pointer pushes on entry.
#[derive(Clone, Copy)]
#[repr(C)]
struct Frame {
    outer: usize,
    return_address: usize,
}

/// A made-up chain of frame pointers, from the innermost frame to the first one outside our
/// library. Its last link is that function's real frame pointer.
struct Chain {
    frames: [Frame; MOST_FRAMES],
    length: usize,
}

unsafe extern "C" {
    fn _Unwind_Backtrace(
        visit: unsafe extern "C" fn(context: *mut c_void, chain: *mut c_void) -> c_int,
        chain: *mut c_void,
    ) -> c_int;
    fn _Unwind_GetIP(context: *mut c_void) -> usize;
    fn _Unwind_GetGR(context: *mut c_void, register: c_int) -> usize;
}

/// # Safety
/// `context` is the unwinder's, and `chain` is a [`Chain`] that is not full.
unsafe extern "C" fn add_frame(context: *mut c_void, chain: *mut c_void) -> c_int {
    /// DWARF's number for the frame pointer.
    const REGISTER: c_int = if cfg!(target_arch = "x86_64") { 6 } else { 29 };
    const GO_ON: c_int = 0;
    const STOP: c_int = 4;

    // SAFETY: `context` is the unwinder's and `chain` is a `Chain`, as this function requires. The
    // frame pointer is callee-saved, so the unwinder can always recover it.
    let (chain, return_address, outer) = unsafe {
        let chain = &mut *chain.cast::<Chain>();
        (
            chain,
            _Unwind_GetIP(context),
            _Unwind_GetGR(context, REGISTER),
        )
    };
    let place = &raw const chain.frames[chain.length];
    if let Some(inner) = chain.frames[..chain.length].last_mut() {
        inner.outer = place.expose_provenance();
    }
    chain.frames[chain.length] = Frame {
        outer,
        return_address,
    };
    chain.length += 1;
    match chain.length < MOST_FRAMES && is_in_our_library(return_address) {
        true => GO_ON,
        false => STOP,
    }
}

/// Whether `address` lies in the program or library that holds this code. The linker's
/// `__ehdr_start` marks our ELF header, whose segments give our size. We avoid the symbol for the
/// end of the code, because GNU ld would export it.
fn is_in_our_library(address: usize) -> bool {
    #[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
    // SAFETY: this is an assembler directive, and emits no instruction.
    unsafe {
        std::arch::asm!(
            ".hidden __ehdr_start",
            options(nomem, nostack, preserves_flags)
        );
    }
    let Some(start) = weak!("__ehdr_start" as extern "C" fn()) else {
        return true;
    };
    let start = start as *const libc::Elf64_Ehdr;
    // SAFETY: the linker defines the symbol only if the header and the table of segments are loaded.
    let segments: &[libc::Elf64_Phdr] = unsafe {
        let table = start.byte_add((*start).e_phoff as usize);
        std::slice::from_raw_parts(table.cast(), (*start).e_phnum.into())
    };
    // They are listed in the order of their addresses, and the first begins with the header.
    let loaded = || {
        segments
            .iter()
            .filter(|segment| segment.p_type == libc::PT_LOAD)
    };
    let ends = loaded().next().zip(loaded().next_back());
    let bytes = ends.map_or(0, |(first, last)| {
        last.p_vaddr + last.p_memsz - first.p_vaddr
    });
    address.wrapping_sub(start.addr()) < bytes as usize
}

/// Calls a function of the `malloc` family. The result means something only if that returns a pointer.
///
/// # Safety
/// `function` is a C function that takes up to three words, and may be called with these.
#[inline(always)]
pub(super) unsafe fn call_visibly(function: *const (), [a, b, c]: [usize; 3]) -> *mut u8 {
    let follows_pointers =
        cfg!(target_arch = "x86_64") && weak!("__lsan_do_leak_check" as extern "C" fn()).is_some();
    let enter = weak!("__tsan_func_entry" as extern "C" fn(usize));
    let leave = weak!("__tsan_func_exit" as extern "C" fn());
    let mut chain = Chain {
        frames: [Frame {
            outer: 0,
            return_address: 0,
        }; MOST_FRAMES],
        length: 0,
    };
    // SAFETY: `add_frame` gets the `Chain` that it expects, and stops the walk when it is full.
    // `function` may take fewer than three arguments: these C calling conventions pass them in
    // registers, or have the caller remove them.
    unsafe {
        if follows_pointers || enter.is_some() {
            _Unwind_Backtrace(add_frame, (&raw mut chain).cast());
        }
        // The first frame is our caller's, which the tool finds by itself.
        let missed = chain.frames[..chain.length].get(1..).unwrap_or_default();
        #[cfg(target_arch = "x86_64")]
        if follows_pointers && !missed.is_empty() {
            return call_with_frame_pointer(a, b, c, function, missed.as_ptr());
        }
        let function: unsafe extern "C" fn(usize, usize, usize) -> *mut u8 = transmute(function);
        let Some((enter, leave)) = enter.zip(leave) else {
            return function(a, b, c);
        };
        missed
            .iter()
            .rev()
            .for_each(|frame| enter(frame.return_address));
        let result = function(a, b, c);
        missed.iter().for_each(|_| leave());
        result
    }
}

/// # Safety
/// As for [`call_visibly`].
#[cfg(target_arch = "x86_64")]
#[unsafe(naked)]
unsafe extern "C" fn call_with_frame_pointer(
    a: usize,
    b: usize,
    c: usize,
    function: *const (),
    frames: *const Frame,
) -> *mut u8 {
    std::arch::naked_asm!(
        ".cfi_startproc",
        "push rbp",
        ".cfi_def_cfa_offset 16",
        ".cfi_offset rbp, -16",
        "mov rbp, r8",
        "call rcx",
        "pop rbp",
        ".cfi_def_cfa_offset 8",
        "ret",
        ".cfi_endproc",
    )
}
