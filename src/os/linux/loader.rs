//! Finds the dynamic loader's lock, and the address range of a loaded library.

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

/// Whether the program or a library that comes before the one at `own` defines `name`. It takes the
/// loader's locks.
#[cfg(feature = "malloc")]
pub(crate) fn is_interposed(name: &CStr, own: usize) -> bool {
    let Some(first) = find_symbol(name) else {
        return false;
    };
    // A program without PIE that takes a function's address has a stub for it, which `dlsym` finds.
    if symbol_at(first).is_none_or(|symbol| symbol.st_shndx != 0) {
        return library_at(first.addr().get()) != library_at(own);
    }
    let nth_library = |mut index: usize| {
        let mut found = None;
        each_library(&mut |library| {
            found = (index == 0).then_some((library.dlpi_name, library.dlpi_phdr.addr()));
            index = index.wrapping_sub(1);
            found.is_some()
        });
        found.filter(|&(_, inside)| library_at(inside) != library_at(own))
    };
    // SAFETY: both names are C strings, and opening what is loaded already runs no code.
    let defines = |(path, inside)| unsafe {
        let library = libc::dlopen(path, libc::RTLD_LAZY | libc::RTLD_NOLOAD);
        let symbol = (!library.is_null()).then(|| libc::dlsym(library, name.as_ptr()));
        libc::dlerror();
        symbol.is_some_and(|symbol| library_at(symbol.addr()) == library_at(inside))
    };
    keeping_errno(|| (1..).map_while(nth_library).any(defines))
}

/// The dynamic symbol that starts at `address`.
#[cfg(target_env = "gnu")]
fn symbol_at(address: NonNull<c_void>) -> Option<libc::Elf64_Sym> {
    const RTLD_DL_SYMENT: c_int = 1;
    let mut symbol: *const libc::Elf64_Sym = ptr::null();
    // SAFETY: all zeros is a valid `Dl_info`, and `dladdr1` writes only to `library` and `symbol`.
    // A `symbol` that is not null points into a loaded symbol table.
    unsafe {
        let (mut library, entry) = (std::mem::zeroed(), (&raw mut symbol).cast());
        libc::dladdr1(address.as_ptr(), &mut library, entry, RTLD_DL_SYMENT);
        symbol.as_ref().copied()
    }
}

#[cfg(all(feature = "malloc", not(target_env = "gnu")))]
fn symbol_at(_: NonNull<c_void>) -> Option<libc::Elf64_Sym> {
    None
}

/// The addresses of the program or library in which `address` lies. It takes the loader's locks.
#[cfg(feature = "malloc")]
pub(crate) fn library_at(address: usize) -> Option<Range<usize>> {
    let mut found = None;
    each_library(&mut |library| {
        // SAFETY: `dlpi_phdr` points to `dlpi_phnum` program headers, which are valid during the
        // callback.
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
        // SAFETY: `dl_iterate_phdr` passes a valid `library`, and the pointer to a `Visitor` that
        // it was given below.
        unsafe { (*visit.cast::<Visitor>())(&*library).into() }
    }
    // SAFETY: the data pointer is a `Visitor`, as `step` expects, and `visit` outlives the call.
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
/// Starting a thread from inside an allocation can deadlock while either is running. The allocation
/// may come from a `dl_iterate_phdr` callback, `dlopen` may be waiting for that to end, and
/// `pthread_create` needs a lock that `dlopen` holds. glibc has no call that says whether a
/// `dlopen` is under way, so we hold this lock to rule one out.
#[derive(Clone, Copy)]
pub(super) struct LoadLock(pub(super) NonNull<pthread_mutex_t>);

impl LoadLock {
    /// Finds the lock. It lies in `_rtld_global`, just before the mutex that `dl_iterate_phdr`
    /// holds. We find that mutex by looking, from inside a callback, for the one that this thread
    /// now owns. Returns `None` if the loader is laid out differently.
    #[cfg(target_env = "gnu")]
    pub(super) fn find() -> Option<Self> {
        const SIZE: usize = size_of::<pthread_mutex_t>();

        let globals = find_symbol(c"_rtld_global")?;
        let bytes = symbol_at(globals)?.st_size as usize;
        // SAFETY: every offset used below leaves room for a mutex inside `_rtld_global`, and any
        // bits are a valid `MutexFields`.
        let at = |offset| unsafe {
            globals
                .byte_add(offset)
                .cast::<MutexFields>()
                .read_volatile()
        };
        let is_recursive = |offset| at(offset).kind == libc::PTHREAD_MUTEX_RECURSIVE;
        // SAFETY: `gettid` takes no arguments and cannot fail.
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
        // SAFETY: `offset` is at least `SIZE`, and lies inside `_rtld_global`.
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
        // SAFETY: `find` checked that this is a recursive mutex, and it lasts as long as the
        // process. We read `depth` only while we hold it.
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
