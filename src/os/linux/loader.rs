//! The dynamic loader: its lock, and where it has put the libraries whose calls we must tell apart.

#![cfg_attr(
    not(target_env = "gnu"),
    allow(unused, reason = "only glibc's lock is looked for")
)]

use super::{find_symbol, keeping_errno};
use libc::{c_int, c_void, pthread_mutex_t};
use std::ptr::{self, NonNull};
#[cfg(feature = "malloc")]
use std::{ffi::CStr, ops::Range, slice};

/// The body of a naked function of three arguments, which passes them and its return address to `$target`.
#[cfg(all(feature = "malloc", target_arch = "x86_64"))]
macro_rules! jump_with_return_address {
    ($target:expr) => {
        std::arch::naked_asm!("mov rcx, [rsp]", "jmp {}", sym $target)
    };
}
#[cfg(all(feature = "malloc", target_arch = "aarch64"))]
macro_rules! jump_with_return_address {
    ($target:expr) => {
        std::arch::naked_asm!("mov x3, x30", "b {}", sym $target)
    };
}
#[cfg(feature = "malloc")]
pub(crate) use jump_with_return_address;

/// The addresses of the program or library that defines `name`. It takes the loader's locks.
#[cfg(feature = "malloc")]
pub(crate) fn library_with(name: &CStr) -> Option<Range<usize>> {
    library_at(find_symbol(name)?.addr().get())
}

/// The addresses of the program or library in which `address` lies. It takes the loader's locks.
#[cfg(feature = "malloc")]
pub(crate) fn library_at(address: usize) -> Option<Range<usize>> {
    let mut found = None;
    each_library(&mut |library| {
        // SAFETY: the loader lists this many program headers there.
        let segments =
            unsafe { slice::from_raw_parts(library.dlpi_phdr, library.dlpi_phnum.into()) };
        let loaded = segments.iter().filter(|one| one.p_type == libc::PT_LOAD);
        let start = loaded.clone().map(|one| one.p_vaddr).min().unwrap_or(0);
        let end = loaded
            .map(|one| one.p_vaddr + one.p_memsz)
            .max()
            .unwrap_or(0);
        let [start, end] = [start, end].map(|at| library.dlpi_addr.wrapping_add(at) as usize);
        found = Some(start..end).filter(|range| range.contains(&address));
        found.is_some()
    });
    found
}

type Visitor<'a> = &'a mut dyn FnMut(&libc::dl_phdr_info) -> bool;

/// Visits libraries until `visit` gives true, with the loader's lock on their list held.
fn each_library(mut visit: Visitor) {
    unsafe extern "C" fn step(
        library: *mut libc::dl_phdr_info,
        _: usize,
        visit: *mut c_void,
    ) -> c_int {
        // SAFETY: the loader passes a valid description, and the pointer that it was given below.
        unsafe { (*visit.cast::<Visitor>())(&*library).into() }
    }
    // SAFETY: `step` takes its last argument for what it is.
    keeping_errno(|| unsafe { libc::dl_iterate_phdr(Some(step), (&raw mut visit).cast()) });
}

/// The start of glibc's `pthread_mutex_t` on 64-bit targets, which is part of its ABI.
#[derive(Clone, Copy)]
#[repr(C)]
struct MutexFields {
    word: c_int,
    depth: u32,
    owner: c_int,
    users: u32,
    kind: c_int,
}

/// glibc's `dl_load_lock`, which is held throughout `dlopen` and `dlclose`.
///
/// `pthread_create` waits for another lock that those two hold, while they wait for `dl_iterate_phdr`,
/// whose callbacks allocate. So a thread can be started from an allocation only while no `dlopen` is
/// under way, and glibc has no call that tells. Holding this lock makes sure of it.
#[derive(Clone, Copy)]
pub(super) struct LoadLock(pub(super) NonNull<pthread_mutex_t>);

impl LoadLock {
    /// The lock lies in `_rtld_global`, just before the one that `dl_iterate_phdr` holds. That one is
    /// found by taking it and seeing which mutex changes. `None` if the loader is not built that way.
    #[cfg(target_env = "gnu")]
    pub(super) fn find() -> Option<Self> {
        /// Asks `dladdr1` for the symbol's entry.
        const RTLD_DL_SYMENT: c_int = 1;
        const SIZE: usize = size_of::<pthread_mutex_t>();

        let globals = find_symbol(c"_rtld_global")?;
        let mut symbol: *const libc::Elf64_Sym = ptr::null();
        // SAFETY: null pointers are a valid `Dl_info`, and the call writes only its two results.
        let bytes = unsafe {
            let (mut library, entry) = (std::mem::zeroed(), (&raw mut symbol).cast());
            libc::dladdr1(globals.as_ptr(), &mut library, entry, RTLD_DL_SYMENT);
            symbol.as_ref()?.st_size as usize
        };
        // SAFETY: every offset below leaves room for a mutex within the variable. Any bits are integers.
        let at = |offset| unsafe {
            globals
                .byte_add(offset)
                .cast::<MutexFields>()
                .read_volatile()
        };
        let is_recursive = |offset| at(offset).kind == libc::PTHREAD_MUTEX_RECURSIVE;
        // SAFETY: the call has no arguments and cannot fail.
        let thread = unsafe { libc::syscall(libc::SYS_gettid) } as c_int;
        let is_held = |&offset: &usize| at(offset).owner == thread && is_recursive(offset);

        let mut found = None;
        for offset in (SIZE..bytes.checked_sub(SIZE)?).step_by(align_of::<pthread_mutex_t>()) {
            if is_recursive(offset) && is_recursive(offset - SIZE) && !is_held(&offset) {
                each_library(&mut |_| {
                    found = found.or(Some(offset).filter(is_held));
                    true
                });
            }
        }
        // SAFETY: the offset lies within the variable.
        found.map(|offset| Self(unsafe { globals.byte_add(offset - SIZE) }.cast()))
    }

    #[cfg(not(target_env = "gnu"))]
    pub(super) fn find() -> Option<Self> {
        None
    }

    /// Runs `work` with the lock held. `None` if any thread holds it, this one included: inside `dlopen`,
    /// the tables of thread-local storage may be half changed.
    pub(super) fn try_with<T>(self, work: impl FnOnce() -> T) -> Option<T> {
        let mutex = self.0.as_ptr();
        // SAFETY: it is a recursive mutex that lasts as long as the process, and its holder may read it.
        unsafe {
            if libc::pthread_mutex_trylock(mutex) != 0 {
                return None;
            }
            let result = ((*mutex.cast::<MutexFields>()).depth == 1).then(work);
            libc::pthread_mutex_unlock(mutex);
            result
        }
    }
}
