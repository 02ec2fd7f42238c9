//! The process around the heap: its id, its symbols, and word of forks and thread exits.

use super::{Linux, System, keeping_errno};
use std::ffi::{CStr, c_void};
use std::ptr::NonNull;
use std::sync::atomic::AtomicUsize;

/// A number, never 0, that no other live thread has. A fork keeps it.
pub(crate) fn thread_name() -> usize {
    // SAFETY: this only reads the thread pointer.
    unsafe { libc::pthread_self() as usize }
}

pub(crate) fn process_id() -> usize {
    // SAFETY: the call has no arguments and cannot fail.
    unsafe { libc::getpid() as usize }
}

/// A word that is zero now, and from Linux 4.14 is zero again in each child that gets a copy of our memory.
pub(crate) fn map_wiped_by_fork() -> Option<&'static AtomicUsize> {
    let bytes = size_of::<AtomicUsize>();
    let word = Linux.map_metadata(bytes)?.first_block().as_ptr();
    // SAFETY: the mapping is new, zeroed and never unmapped, and the advice changes nothing in this process.
    keeping_errno(|| unsafe {
        libc::madvise(word.cast(), bytes, libc::MADV_WIPEONFORK);
        Some(&*word.cast())
    })
}

/// Looks for a symbol that the program or a preloaded library exports. The C library may allocate.
pub(crate) fn find_symbol(name: &CStr) -> Option<NonNull<c_void>> {
    // SAFETY: `name` is a C string.
    keeping_errno(|| unsafe {
        let symbol = NonNull::new(libc::dlsym(libc::RTLD_DEFAULT, name.as_ptr()));
        // A miss must not show up as the error of the program's own `dlopen`.
        libc::dlerror();
        symbol
    })
}

/// Registers fork handlers. The C library may allocate.
pub(crate) fn on_fork(before: extern "C" fn(), parent: extern "C" fn(), child: extern "C" fn()) {
    // SAFETY: the handlers are safe functions, and glibc forgets them if their library is unloaded.
    keeping_errno(|| unsafe { libc::pthread_atfork(Some(before), Some(parent), Some(child)) });
}

/// A pointer per thread, which is handed to a function when the thread exits.
#[derive(Clone, Copy)]
pub(crate) struct ExitKey(libc::pthread_key_t);

impl ExitKey {
    /// `None` if the process has used up its keys.
    pub(crate) fn new(at_exit: unsafe extern "C" fn(*mut c_void)) -> Option<Self> {
        let mut key = 0;
        // SAFETY: `key` is valid for writes.
        (unsafe { libc::pthread_key_create(&mut key, Some(at_exit)) } == 0).then_some(Self(key))
    }

    pub(crate) fn get(self) -> *mut c_void {
        // SAFETY: the key is never deleted.
        unsafe { libc::pthread_getspecific(self.0) }
    }

    /// The C library may allocate.
    ///
    /// # Safety
    /// The key's function may be called with `value` when this thread exits.
    pub(crate) unsafe fn set(self, value: *const c_void) {
        // SAFETY: the key is never deleted, and the caller vouches for the value.
        keeping_errno(|| unsafe { libc::pthread_setspecific(self.0, value) });
    }
}

/// Runs statements when the program or library is loaded.
macro_rules! at_load {
    ($($statements:tt)*) => {
        #[used]
        #[unsafe(link_section = ".init_array")]
        static AT_LOAD: extern "C" fn() = {
            extern "C" fn at_load() {
                $($statements)*
            }
            at_load
        };
    };
}
pub(crate) use at_load;

/// Keeps the library that holds this code loaded for good, so that `dlclose` cannot take the code from
/// under the background thread and the exit key. Call it at load time, when the loader's lock is ours
/// already: from inside an allocation, waiting for that lock could deadlock.
pub(crate) fn stay_loaded() {
    let library_at = |address: *const c_void| {
        // SAFETY: null pointers are a valid `Dl_info`, and `dladdr` only compares the address.
        unsafe {
            let mut library: libc::Dl_info = std::mem::zeroed();
            (libc::dladdr(address, &mut library) != 0).then_some(library)
        }
    };
    // SAFETY: `getauxval` only reads, and the name is the loader's own C string. Opening what is
    // loaded already runs no code.
    keeping_errno(|| unsafe {
        let program = library_at(libc::getauxval(libc::AT_PHDR) as *const c_void);
        if let Some((own, program)) = library_at(stay_loaded as *const c_void).zip(program)
            && own.dli_fbase != program.dli_fbase
        {
            libc::dlopen(
                own.dli_fname,
                libc::RTLD_LAZY | libc::RTLD_NOLOAD | libc::RTLD_NODELETE,
            );
        }
    });
}
