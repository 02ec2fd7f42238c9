//! The port to macOS and FreeBSD. It uses only what POSIX has, and `mincore`, so the same code can be tested
//! on Linux. The few things that differ are in a file for each system.

#[cfg_attr(target_os = "macos", path = "macos.rs")]
#[cfg_attr(target_os = "freebsd", path = "freebsd.rs")]
#[cfg_attr(target_os = "linux", path = "simulated.rs")]
mod flavor;
mod memory;
pub(crate) mod spawn;
pub(crate) mod tls;

pub(crate) use super::absent::{
    Privileges, has_lost_threads, map_wiped_by_fork, thread_byte, tools,
};
#[cfg(feature = "track")]
pub(crate) use super::unix::file_at;
pub use super::unix::set_errno;
pub(crate) use super::unix::{find_symbol, keeping_errno, on_fork, process_id, thread_name};
pub use flavor::resident_size;
pub(crate) use memory::{Os, memory_size};
pub(crate) use tls::{ExitKey, thread_slot};

use super::unix;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::Duration;

pub(crate) const HAS_HEAP: bool = true;

/// POSIX has nothing like `membarrier`. Unless the system has a way of its own, each allocation pays for a
/// fence, without which a sleeping thread's cache could never be drained.
#[inline(always)]
pub(crate) fn threads_fence_themselves() -> bool {
    flavor::FENCE_OTHER_THREADS.is_none()
}

/// POSIX has no futex, and a condition variable is safe neither in a signal handler nor across a fork. So a
/// waiter naps, a little longer each time, until the word changes.
pub(super) fn wait(word: &AtomicU32, expected: u32, timeout: Option<Duration>) {
    const FIRST_NAP: Duration = Duration::from_micros(20);
    const LONGEST_NAP: Duration = Duration::from_millis(5);

    let deadline = timeout.map_or(Duration::MAX, |time| unix::now().saturating_add(time));
    let mut nap = FIRST_NAP;
    while word.load(Relaxed) == expected
        && let Some(left) = deadline.checked_sub(unix::now())
    {
        keeping_errno(|| std::thread::sleep(nap.min(left)));
        nap = LONGEST_NAP.min(3 * nap);
    }
}

/// Does nothing, because [`wait`] polls.
pub(super) fn wake(_word: &AtomicU32, _all: bool) {}

pub(super) fn write_error(line: &[u8]) {
    // SAFETY: the kernel reads these bytes and no more.
    keeping_errno(|| unsafe { libc::write(libc::STDERR_FILENO, line.as_ptr().cast(), line.len()) });
}

/// Calls `visit` with the name and value of each variable, until it returns `Some`. In a setuid
/// program it visits nothing, because an untrusted user set the variables.
pub(crate) fn find_variable<T>(visit: impl FnMut(&[u8], &[u8]) -> Option<T>) -> Option<T> {
    // SAFETY: the ids are only read. Nobody may change the environment while another thread reads it.
    unsafe {
        let is_plain = libc::getuid() == libc::geteuid() && libc::getgid() == libc::getegid();
        is_plain.then(|| unix::find_in_environment(flavor::environment(), visit))?
    }
}

/// Pins the library that holds this code, so that `dlclose` cannot unmap the code of the background
/// thread or of the exit key's destructor.
pub(crate) fn stay_loaded() {
    unix::library_info(stay_loaded as *const _).inspect(unix::pin);
}

/// Runs statements when the program or library is loaded.
macro_rules! at_load {
    ($($statements:tt)*) => {
        #[used]
        #[cfg_attr(target_os = "macos", unsafe(link_section = "__DATA,__mod_init_func,mod_init_funcs"))]
        #[cfg_attr(not(target_os = "macos"), unsafe(link_section = ".init_array"))]
        static AT_LOAD: extern "C" fn() = {
            extern "C" fn at_load() {
                $($statements)*
            }
            at_load
        };
    };
}
pub(crate) use at_load;

#[cfg(feature = "track")]
pub(crate) use super::absent::at_exit;
