//! Where the dynamic loader's code lies, and who made a call.

use super::keeping_errno;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::{ptr, slice};

/// The body of a naked function of three arguments, which passes them and its return address to `$target`.
macro_rules! jump_with_return_address {
    ($target:expr) => {
        cfg_select! {
            target_arch = "x86_64" => {
                std::arch::naked_asm!("mov rcx, [rsp]", "jmp {}", sym $target)
            }
            target_arch = "aarch64" => {
                std::arch::naked_asm!("mov x3, x30", "b {}", sym $target)
            }
        }
    };
}
pub(crate) use jump_with_return_address;

/// Whether `address` lies in the loader.
pub(crate) fn contains(address: usize) -> bool {
    // Every thread that sees a zero works out the same values for itself.
    static START: AtomicUsize = AtomicUsize::new(0);
    static END: AtomicUsize = AtomicUsize::new(0);
    let mut range = START.load(Relaxed)..END.load(Relaxed);
    if range.start == 0 || range.end == 0 {
        range = find();
        START.store(range.start, Relaxed);
        END.store(range.end, Relaxed);
    }
    range.contains(&address)
}

/// Empty if the loader was run as a program, since the kernel then does not say where it is.
#[cold]
fn find() -> std::ops::Range<usize> {
    // SAFETY: `getauxval` only reads, and the kernel has mapped the loader's ELF headers at that address.
    unsafe {
        let start = keeping_errno(|| libc::getauxval(libc::AT_BASE)) as usize;
        let Some(header) = ptr::with_exposed_provenance::<libc::Elf64_Ehdr>(start).as_ref() else {
            return 1..1;
        };
        let segments =
            ptr::with_exposed_provenance::<libc::Elf64_Phdr>(start + header.e_phoff as usize);
        let segments = slice::from_raw_parts(segments, header.e_phnum.into());
        let ends = segments
            .iter()
            .map(|segment| segment.p_vaddr + segment.p_memsz);
        start..start + ends.max().unwrap_or(0) as usize
    }
}
