//! Keeps the background thread's capabilities in step with the program's.
//!
//! Linux keeps capabilities for each thread, so a program that drops its own has not dropped ours.
//! Also, glibc makes every thread repeat a `setuid` or similar call by sending it `SIGSETXID`, and
//! aborts if the results differ. So if the background thread has any capability, it blocks that
//! signal and checks for it each time it wakes. When one is pending, the thread copies the
//! program's capabilities, handles the signal, and exits.

use super::{Os, process_id};
use crate::os::System;
use libc::c_int;
use std::mem::MaybeUninit;
use std::ptr;
use std::time::Duration;

/// glibc's `SIGSETXID`, as a signal mask. glibc's wrappers refuse to block it, so we use raw system
/// calls.
const SETXID: u64 = if cfg!(target_env = "gnu") { 1 << 32 } else { 0 };

/// Calls like `setuid` come in bursts, and the thread cannot prepare for one that arrives while it
/// is exiting. So it stays until none has arrived for this long.
const QUIET: Duration = Duration::from_millis(2);

/// The longest that the thread waits for [`QUIET`], in a program that keeps changing its ids.
const LONGEST_STAY: Duration = Duration::from_millis(50);

/// The rule for copying capabilities when no call is pending. The caller of `setuid` makes the call after
/// all other threads, so for a moment it has capabilities that we have rightly lost.
const DROP_ONLY: fn(u32, u32) -> u32 = |own, theirs| own & theirs;

/// Effective, permitted and inheritable, for the low 32 capabilities and then for the rest.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Capabilities([[u32; 3]; 2]);

impl Capabilities {
    const VERSION_3: c_int = 0x2008_0522;
    const NONE: Self = Self([[0; 3]; 2]);

    /// The capabilities of the thread with this tid, or of the caller for 0.
    fn of(thread: c_int) -> Option<Self> {
        let (mut header, mut sets) = ([Self::VERSION_3, thread], Self::NONE);
        // SAFETY: with `VERSION_3`, `capget` uses two words of `header` and writes the six words of
        // `sets`.
        let result = unsafe { libc::syscall(libc::SYS_capget, &raw mut header, &raw mut sets.0) };
        (result == 0).then_some(sets)
    }

    fn adopt(self) {
        let mut header = [Self::VERSION_3, 0];
        // SAFETY: with `VERSION_3`, `capset` uses two words of `header` and reads the six words of
        // `self`.
        unsafe { libc::syscall(libc::SYS_capset, &raw mut header, &raw const self.0) };
    }

    fn combine(self, other: Self, bits: impl Fn(u32, u32) -> u32) -> Self {
        Self([0, 1].map(|half| [0, 1, 2].map(|set| bits(self.0[half][set], other.0[half][set]))))
    }

    /// As much of `other` as `capset` lets a thread with these capabilities take.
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

/// The background thread's capabilities. This must be made and dropped on that thread.
pub(crate) struct Privileges {
    /// The tid whose capabilities we copy. `None` if we have no capabilities to drop.
    creator: Option<c_int>,
}

fn mask_setxid(how: c_int) {
    // SAFETY: the kernel reads the 8 bytes of `SETXID`, and the pointer for the old mask is null.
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
    // SAFETY: the kernel writes the 8 bytes of `pending`.
    unsafe { libc::syscall(libc::SYS_rt_sigpending, &raw mut pending, 8) };
    pending & SETXID != 0
}

/// Whether `creator` is the program's only thread. Without `/proc`, a main thread is assumed to be.
fn is_alone(creator: c_int) -> bool {
    let mut folder = MaybeUninit::<libc::stat>::uninit();
    // SAFETY: the path is a C string, and `stat` fills `folder` if it returns 0.
    match unsafe { libc::stat(c"/proc/self/task".as_ptr(), folder.as_mut_ptr()) } {
        // SAFETY: `stat` returned 0. The folder has two links, and one more for each thread.
        0 => (unsafe { folder.assume_init() }).st_nlink <= 4,
        _ => creator == process_id() as c_int,
    }
}

fn keep_capabilities(keep: bool) {
    // SAFETY: `PR_SET_KEEPCAPS` takes an integer and no pointer.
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
            // We learn whether the program keeps its capabilities across `setuid` only afterwards,
            // so keep ours until then.
            keep_capabilities(true);
        }
        Self { creator }
    }

    /// Combines our capabilities with those of `creator`, or of the main thread if `creator` has
    /// exited. `bits` gets ours and then theirs. True if ours changed.
    fn copy(creator: c_int, bits: fn(u32, u32) -> u32) -> bool {
        let theirs = Capabilities::of(creator).or_else(|| Capabilities::of(process_id() as c_int));
        let change = Capabilities::of(0)
            .zip(theirs)
            .map(|(own, theirs)| (own, own.towards(own.combine(theirs, bits))));
        let change = change.filter(|(own, new)| own != new);
        change.inspect(|(_, new)| new.adopt()).is_some()
    }

    /// Copies any change of capabilities that the program has made or is making. True if there was
    /// one. The thread must then exit, because the program may also have changed things that it
    /// cannot copy.
    pub(crate) fn follow(&self) -> bool {
        let Some(creator) = self.creator else {
            return false;
        };
        if !is_setxid_pending() {
            return Self::copy(creator, DROP_ONLY);
        }
        let start = Os.now();
        let mut last_call = start;
        while Os.now() < (last_call + QUIET).min(start + LONGEST_STAY) {
            if is_setxid_pending() {
                // We need the capabilities that the program had before this call. The caller is
                // waiting for us, so it still has them. Any other thread may have made the call
                // already, and lost some by that.
                match is_alone(creator) {
                    true => Self::copy(creator, |_, theirs| theirs),
                    false => Self::copy(creator, |own, theirs| own | theirs),
                };
                // SAFETY: the kernel reads the 8 bytes of the mask. It blocks the signal again when
                // the handler returns, before another can arrive.
                unsafe { libc::syscall(libc::SYS_rt_sigsuspend, &!SETXID, 8) };
                last_call = Os.now();
            } else {
                Self::copy(creator, DROP_ONLY);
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
            // glibc does not let a thread exit until it has handled a pending `SIGSETXID`.
            mask_setxid(libc::SIG_UNBLOCK);
        }
    }
}
