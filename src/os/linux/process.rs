//! Notifications from the process: forks, thread exits, loading and exit. Also writing to stderr.

use super::{Os, keeping_errno};
use crate::os::{System, unix};
use std::ffi::c_void;
use std::sync::atomic::AtomicU32;

pub(crate) fn write_error(line: &[u8]) {
    // A raw system call, because libc's `write` is a cancellation point.
    // SAFETY: the kernel reads these bytes and no more.
    keeping_errno(|| unsafe {
        libc::syscall(
            libc::SYS_write,
            libc::STDERR_FILENO,
            line.as_ptr(),
            line.len(),
        )
    });
}

/// Maps a zeroed word that the kernel zeroes again in each forked child (`MADV_WIPEONFORK`, Linux
/// 4.14).
pub(crate) fn map_wiped_by_fork() -> Option<&'static AtomicU32> {
    let bytes = size_of::<AtomicU32>();
    let word = Os.map_metadata(bytes)?.first_block().as_ptr();
    // SAFETY: the mapping is new, zeroed and never unmapped, and no advice changes it in this process.
    keeping_errno(|| unsafe {
        let accepts = |advice| libc::madvise(word.cast(), bytes, advice) == 0;
        // QEMU before 8.1 accepts any advice, and ignores it.
        (accepts(libc::MADV_WIPEONFORK) && !accepts(-1)).then(|| &*word.cast())
    })
}

/// A byte for each thread, which can be read under a lock. A `thread_local!` cannot, because in a
/// shared library that may call `malloc`.
pub(crate) mod thread_byte {
    use super::{ExitKey, c_void};
    use std::sync::OnceLock;

    static KEY: OnceLock<Option<ExitKey>> = OnceLock::new();

    pub(crate) fn get() -> u8 {
        (KEY.get().copied().flatten()).map_or(0, |key| key.get().addr() as u8)
    }

    /// Makes the key early. glibc calls `calloc` to set any key but the first 32, and at the limit
    /// that call would need the byte itself.
    pub(crate) fn prepare() {
        extern "C" fn at_exit(_: *mut c_void) {}
        KEY.get_or_init(|| ExitKey::new(at_exit));
    }

    pub(crate) fn set(value: u8) {
        prepare();
        if let Some(Some(key)) = KEY.get() {
            // SAFETY: `at_exit` accepts any value.
            unsafe { key.set(std::ptr::without_provenance(value.into())) };
        }
    }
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

    /// Sets this thread's value. The C library may allocate to store it.
    ///
    /// # Safety
    /// The key's function may be called with `value` when this thread exits.
    pub(crate) unsafe fn set(self, value: *const c_void) {
        // SAFETY: the key is never deleted, and this function requires that its destructor accept
        // `value`.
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

/// Runs statements when the program exits, after its own exit handlers.
#[cfg(feature = "track")]
macro_rules! at_exit {
    ($($statements:tt)*) => {
        #[used]
        #[unsafe(link_section = ".fini_array")]
        static AT_EXIT: extern "C" fn() = {
            extern "C" fn at_exit() {
                $($statements)*
            }
            at_exit
        };
    };
}
#[cfg(feature = "track")]
pub(crate) use at_exit;

/// Pins the library that holds this code, so that `dlclose` cannot unmap the code of the background
/// thread or of the exit key's destructor. Call it at load time, when this thread already holds the
/// loader's lock. Waiting for that lock inside an allocation could deadlock.
pub(crate) fn stay_loaded() {
    // SAFETY: `getauxval` only reads what the kernel passed at start-up.
    let program = unix::library_info(unsafe { libc::getauxval(libc::AT_PHDR) } as *const c_void);
    if let Some((own, program)) = unix::library_info(stay_loaded as *const c_void).zip(program)
        && own.dli_fbase != program.dli_fbase
    {
        unix::pin(&own);
    }
}
