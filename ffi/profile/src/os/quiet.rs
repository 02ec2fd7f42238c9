//! A profile's threads, which the program notices as little as the system allows.

use std::sync::{Arc, Barrier};
use std::thread::{Builder, JoinHandle};

/// A thread that takes none of the program's signals.
pub(crate) struct QuietThread(JoinHandle<system::Id>);

impl QuietThread {
    /// Runs `prepare` and then `job` on a new thread, and returns once `prepare` has. `None` if the
    /// system refuses.
    pub fn spawn<T: 'static>(
        name: &str,
        prepare: fn() -> T,
        job: impl FnOnce(T) + Send + 'static,
    ) -> Option<Self> {
        let ready = Arc::new(Barrier::new(2));
        let run = {
            let ready = ready.clone();
            move || {
                let room = ndalloc::entry::PastLimits::begin();
                let prepared = prepare();
                drop(room);
                ready.wait();
                job(prepared);
                system::own_id()
            }
        };
        let thread = without_signals(|| Builder::new().name(name.into()).spawn(run)).ok()?;
        ready.wait();
        Some(Self(thread))
    }

    /// Like [`Self::spawn`], and on Linux the thread gets its own table of file descriptors. A file
    /// that `job` opens then takes no number that the program relies on, and the program cannot
    /// close it.
    ///
    /// # Safety
    /// `job` uses no descriptor that it did not open.
    pub unsafe fn spawn_with_own_files(
        name: &str,
        job: impl FnOnce() + Send + 'static,
    ) -> Option<Self> {
        // SAFETY: the thread is new, and `job` needs none of the descriptors that it inherited.
        let prepare = || unsafe { system::leave_shared_files() };
        Self::spawn(name, prepare, |()| job())
    }

    /// Waits until the kernel has dropped the thread, because Python counts the process's threads
    /// when it forks.
    pub fn join(self) {
        if let Ok(id) = self.0.join() {
            system::wait_until_gone(id);
        }
    }
}

/// A new thread inherits its creator's mask, so no signal can reach it even at its start.
#[cfg(unix)]
fn without_signals<T>(spawn: impl FnOnce() -> T) -> T {
    use std::mem::MaybeUninit;

    let (mut all, mut before) = (MaybeUninit::uninit(), MaybeUninit::uninit());
    // SAFETY: each set is written by one call before a later one reads it.
    unsafe {
        libc::sigfillset(all.as_mut_ptr());
        libc::pthread_sigmask(libc::SIG_SETMASK, all.as_ptr(), before.as_mut_ptr());
        let spawned = spawn();
        libc::pthread_sigmask(libc::SIG_SETMASK, before.as_ptr(), std::ptr::null_mut());
        spawned
    }
}

#[cfg(not(unix))]
fn without_signals<T>(spawn: impl FnOnce() -> T) -> T {
    spawn()
}

#[cfg(target_os = "linux")]
mod system {
    use std::time::{Duration, Instant};

    /// A joined thread vanishes within microseconds. If its tid still exists after this long, we
    /// assume that it was reused.
    const PATIENCE: Duration = Duration::from_millis(250);

    pub type Id = libc::c_long;

    pub fn own_id() -> Id {
        // SAFETY: `gettid` takes no arguments and cannot fail.
        unsafe { libc::syscall(libc::SYS_gettid) }
    }

    pub fn wait_until_gone(id: Id) {
        let start = Instant::now();
        // SAFETY: signal 0 only asks whether the thread exists.
        let exists = || unsafe { libc::syscall(libc::SYS_tgkill, libc::getpid(), id, 0) == 0 };
        while exists() && start.elapsed() < PATIENCE {
            std::thread::yield_now();
        }
    }

    /// # Safety
    /// The calling thread needs none of the descriptors that are open.
    pub unsafe fn leave_shared_files() {
        const UNSHARE: libc::c_uint = 2;
        // SAFETY: other threads keep their descriptors. Before Linux 5.9 the call does nothing.
        unsafe { libc::syscall(libc::SYS_close_range, 0, u32::MAX, UNSHARE) };
    }
}

#[cfg(not(target_os = "linux"))]
mod system {
    pub struct Id;

    pub fn own_id() -> Id {
        Id
    }

    pub fn wait_until_gone(_: Id) {}

    pub unsafe fn leave_shared_files() {}
}
