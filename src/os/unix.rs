//! What the `linux` and `posix` ports share.

use crate::address::Pages;
#[cfg(target_os = "linux")]
use libc::__errno_location as errno_location;
#[cfg(not(target_os = "linux"))]
use libc::__error as errno_location;
use std::ffi::{CStr, c_char, c_int, c_void};
use std::ptr::NonNull;
use std::time::Duration;

/// Sets C's `errno`.
pub fn set_errno(code: c_int) {
    // SAFETY: the location is this thread's own, and lives as long as the thread.
    unsafe { *errno_location() = code };
}

/// Runs calls to the C library and puts `errno` back, as `free` must.
pub(crate) fn keeping_errno<T>(calls: impl FnOnce() -> T) -> T {
    // SAFETY: the location is this thread's own, and lives as long as the thread.
    unsafe {
        let errno = errno_location();
        let saved = *errno;
        let result = calls();
        *errno = saved;
        result
    }
}

/// Makes every thread of the process pass a full memory fence. False if that is refused.
#[cfg(target_os = "linux")]
pub(super) fn membarrier() -> bool {
    // SAFETY: these commands take no pointers.
    let call = |command: c_int| unsafe { libc::syscall(libc::SYS_membarrier, command, 0, 0) == 0 };
    keeping_errno(|| {
        call(libc::MEMBARRIER_CMD_PRIVATE_EXPEDITED)
            || call(libc::MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED)
                && call(libc::MEMBARRIER_CMD_PRIVATE_EXPEDITED)
    })
}

pub(super) fn pointer(pages: Pages) -> *mut c_void {
    pages.first_block().as_ptr().cast()
}

/// # Safety
/// `advice` discards nothing that is still needed in these pages.
pub(super) unsafe fn advise(pages: Pages, advice: c_int) -> bool {
    // SAFETY: `advice` discards nothing that is still needed, as this function requires.
    keeping_errno(|| unsafe { libc::madvise(pointer(pages), pages.bytes(), advice) }) == 0
}

pub(super) fn make_usable(pages: Pages) -> bool {
    let access = libc::PROT_READ | libc::PROT_WRITE;
    // SAFETY: making pages readable and writable changes no contents, and invalidates no reference.
    keeping_errno(|| unsafe { libc::mprotect(pointer(pages), pages.bytes(), access) }) == 0
}

pub(super) fn now() -> Duration {
    // SAFETY: all zeros is a valid `timespec`, and the call writes only to `time`. This clock
    // always exists, so `errno` is not changed.
    unsafe {
        let mut time: libc::timespec = std::mem::zeroed();
        libc::clock_gettime(libc::CLOCK_MONOTONIC, &mut time);
        Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
    }
}

/// `None` if the resource is unlimited.
pub(super) fn resource_limit(resource: c_int) -> Option<usize> {
    // SAFETY: all zeros is a valid `rlimit`, and the call writes only to `limit`.
    keeping_errno(|| unsafe {
        let mut limit: libc::rlimit = std::mem::zeroed();
        let is_known = libc::getrlimit(resource as _, &mut limit) == 0;
        (is_known && limit.rlim_cur != libc::RLIM_INFINITY).then_some(limit.rlim_cur as usize)
    })
}

/// `ru_maxrss`, which the system gives in multiples of `unit`.
pub(super) fn peak_rss(who: c_int, unit: usize) -> usize {
    // SAFETY: all zeros is a valid `rusage`, and the call writes only to `usage`.
    keeping_errno(|| unsafe {
        let mut usage: libc::rusage = std::mem::zeroed();
        match libc::getrusage(who, &mut usage) {
            0 => usage.ru_maxrss as usize * unit,
            _ => usize::MAX,
        }
    })
}

/// An id, greater than 2, that no other live thread has. Unlike a tid, it stays the same across a
/// fork.
pub(crate) fn thread_name() -> usize {
    // SAFETY: this only reads the thread pointer.
    unsafe { libc::pthread_self() as usize }
}

pub(crate) fn process_id() -> usize {
    // SAFETY: `getpid` takes no arguments and cannot fail.
    unsafe {
        // glibc before 2.25 caches the pid, and its cache is wrong after a raw `clone`.
        #[cfg(target_os = "linux")]
        return libc::syscall(libc::SYS_getpid) as usize;
        #[cfg(not(target_os = "linux"))]
        return libc::getpid() as usize;
    }
}

/// Looks for a symbol that the program or a preloaded library exports. The C library may allocate.
pub(crate) fn find_symbol(name: &CStr) -> Option<NonNull<c_void>> {
    // SAFETY: `name` is a C string.
    keeping_errno(|| unsafe {
        let symbol = NonNull::new(libc::dlsym(libc::RTLD_DEFAULT, name.as_ptr()));
        // Clear the error, or the program would take our failed lookup for a failure of its own
        // `dlopen`.
        libc::dlerror();
        symbol
    })
}

/// What the loader knows of the program or library in which `address` lies.
pub(super) fn library_info(address: *const c_void) -> Option<libc::Dl_info> {
    // SAFETY: all zeros is a valid `Dl_info`, and `dladdr` never dereferences `address`.
    keeping_errno(|| unsafe {
        let mut library: libc::Dl_info = std::mem::zeroed();
        (libc::dladdr(address, &mut library) != 0 && !library.dli_fname.is_null())
            .then_some(library)
    })
}

/// The program or library in which `address` lies, and its first address. It allocates.
#[cfg(feature = "track")]
pub(crate) fn file_at(address: usize) -> Option<(std::path::PathBuf, usize)> {
    let library = library_info(std::ptr::without_provenance(address))?;
    // SAFETY: the name is the loader's own C string.
    let name = unsafe { CStr::from_ptr(library.dli_fname) }.to_string_lossy();
    Some((name.as_ref().into(), library.dli_fbase.addr()))
}

/// Makes `dlclose` leave a library loaded.
pub(super) fn pin(library: &libc::Dl_info) {
    let flags = libc::RTLD_LAZY | libc::RTLD_NOLOAD | libc::RTLD_NODELETE;
    // SAFETY: the name is the loader's own C string. Opening what is loaded already runs no code.
    keeping_errno(|| unsafe {
        libc::dlopen(library.dli_fname, flags);
        libc::dlerror();
    });
}

/// Registers fork handlers. The C library may allocate.
pub(crate) fn on_fork(before: extern "C" fn(), parent: extern "C" fn(), child: extern "C" fn()) {
    // SAFETY: the handlers are safe functions, in a library that stays loaded.
    keeping_errno(|| unsafe { libc::pthread_atfork(Some(before), Some(parent), Some(child)) });
}

/// Runs `create` with every signal blocked. A thread inherits its creator's mask, so no signal can reach
/// one that is created meanwhile, even at its start.
pub(super) fn with_signals_blocked<T>(create: impl FnOnce() -> T) -> T {
    // SAFETY: all zeros is a valid `sigset_t`, and the calls write only to `all` and `own`.
    keeping_errno(|| unsafe {
        let (mut all, mut own) = std::mem::zeroed();
        libc::sigfillset(&mut all);
        libc::pthread_sigmask(libc::SIG_SETMASK, &all, &mut own);
        let result = create();
        libc::pthread_sigmask(libc::SIG_SETMASK, &own, std::ptr::null_mut());
        result
    })
}

/// Calls `visit` with the name and value of each variable in `list`, until it returns `Some`.
///
/// # Safety
/// `list` is null or is like `environ`, and is not changed meanwhile.
pub(super) unsafe fn find_in_environment<T>(
    list: *const *const c_char,
    mut visit: impl FnMut(&[u8], &[u8]) -> Option<T>,
) -> Option<T> {
    let list = Some(list).filter(|list| !list.is_null())?;
    // SAFETY: the list holds C strings, and ends with null.
    let entries = (0..).map(|index| unsafe { Some(CStr::from_ptr((*list.add(index)).as_ref()?)) });
    entries.map_while(|entry| entry).find_map(|entry| {
        let mut parts = entry.to_bytes().splitn(2, |&byte| byte == b'=');
        visit(parts.next()?, parts.next()?)
    })
}
