//! Keeps the background thread's capabilities in step with the program's.
//!
//! Linux keeps them for each thread, so a program that drops its own has not dropped ours. Worse, glibc
//! makes every thread repeat a `setuid` or the like, by a signal, and aborts if the results differ. So a
//! thread of ours that has any capability blocks that signal, and looks for it each time it wakes. It
//! copies the program's capabilities before it lets the signal in, and then leaves.

use super::{Os, process_id};
use crate::os::System;
use libc::c_int;
use std::ptr;
use std::time::Duration;

/// glibc's `SIGSETXID`, as a mask. Its own functions refuse to block it.
const SETXID: u64 = if cfg!(target_env = "gnu") { 1 << 32 } else { 0 };

/// Such calls come in runs, and one that came just as the thread left would not be prepared for. So it
/// stays until there has been none for this long.
const QUIET: Duration = Duration::from_millis(2);

/// Bounds that stay in a program that changes its ids all the time.
const LONGEST_STAY: Duration = Duration::from_millis(50);

/// Effective, permitted and inheritable, for the low 32 capabilities and then for the rest.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Capabilities([[u32; 3]; 2]);

impl Capabilities {
    const VERSION_3: c_int = 0x2008_0522;
    const NONE: Self = Self([[0; 3]; 2]);

    /// Of the thread with this id, or with 0 of the caller.
    fn of(thread: c_int) -> Option<Self> {
        let (mut header, mut sets) = ([Self::VERSION_3, thread], Self::NONE);
        // SAFETY: for this version the kernel reads two words and writes six.
        let result = unsafe { libc::syscall(libc::SYS_capget, &raw mut header, &raw mut sets.0) };
        (result == 0).then_some(sets)
    }

    fn adopt(self) {
        let mut header = [Self::VERSION_3, 0];
        // SAFETY: the kernel reads the header and six words.
        unsafe { libc::syscall(libc::SYS_capset, &raw mut header, &raw const self.0) };
    }

    /// The nearest to `other` that a thread with these may take.
    fn towards(self, other: Self) -> Self {
        Self([0, 1].map(|half| {
            let ([_, permitted, inheritable], theirs) = (self.0[half], other.0[half]);
            [
                theirs[0] & permitted,
                theirs[1] & permitted,
                theirs[2] & inheritable,
            ]
        }))
    }
}

pub(super) fn caller_has_any() -> bool {
    Capabilities::of(0).is_some_and(|own| own != Capabilities::NONE)
}

/// The background thread's. It must be made and dropped on that thread.
pub(crate) struct Privileges {
    /// The thread to follow. `None` if there is nothing to drop.
    creator: Option<c_int>,
}

fn mask_setxid(how: c_int) {
    // SAFETY: the kernel reads one mask of this size.
    unsafe {
        libc::syscall(
            libc::SYS_rt_sigprocmask,
            how,
            &SETXID,
            ptr::null::<u64>(),
            8,
        )
    };
}

fn is_setxid_pending() -> bool {
    let mut pending = 0_u64;
    // SAFETY: the kernel writes one mask of this size.
    unsafe { libc::syscall(libc::SYS_rt_sigpending, &raw mut pending, 8) };
    pending & SETXID != 0
}

fn keep_capabilities(keep: bool) {
    // SAFETY: this option takes one number.
    unsafe {
        libc::syscall(
            libc::SYS_prctl,
            libc::PR_SET_KEEPCAPS,
            usize::from(keep),
            0,
            0,
            0,
        )
    };
}

impl Privileges {
    pub(super) fn following(creator: c_int) -> Self {
        let creator = caller_has_any().then_some(creator);
        if creator.is_some() {
            mask_setxid(libc::SIG_BLOCK);
            // We cannot see whether the program keeps its own across `setuid`, until it has done so.
            keep_capabilities(true);
        }
        Self { creator }
    }

    /// Takes the capabilities of the creator, or if that is gone, of the main thread. True if they differed.
    fn copy(creator: c_int) -> bool {
        let theirs = Capabilities::of(creator).or_else(|| Capabilities::of(process_id() as c_int));
        let change = Capabilities::of(0)
            .zip(theirs)
            .map(|(own, theirs)| (own, own.towards(theirs)));
        let change = change.filter(|(own, new)| own != new);
        change.inspect(|(_, new)| new.adopt()).is_some()
    }

    /// Follows any change that the program has made or is making. If there was one, the thread must
    /// leave: more may have changed than it can copy.
    pub(crate) fn follow(&self) -> bool {
        let Some(creator) = self.creator else {
            return false;
        };
        if !is_setxid_pending() {
            return Self::copy(creator);
        }
        let start = Os.now();
        let mut last_call = start;
        while Os.now() < (last_call + QUIET).min(start + LONGEST_STAY) {
            // In this order, because the caller cannot change anything while it waits for us.
            let is_pending = is_setxid_pending();
            Self::copy(creator);
            if is_pending {
                // SAFETY: the kernel reads one mask of this size. It blocks the signal again as the
                // handler returns, before the next one can come.
                unsafe { libc::syscall(libc::SYS_rt_sigsuspend, &!SETXID, 8) };
                last_call = Os.now();
            }
            std::thread::yield_now();
        }
        true
    }
}

impl Drop for Privileges {
    fn drop(&mut self) {
        if self.creator.is_some() {
            self.follow();
            keep_capabilities(false);
            // glibc does not let a thread end while it owes an answer.
            mask_setxid(libc::SIG_UNBLOCK);
        }
    }
}
