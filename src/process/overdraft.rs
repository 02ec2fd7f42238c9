//! Blocks that are granted past the limit, for callers that would not survive a refusal.

use super::host;
use crate::backend::Overdraft;
use std::marker::PhantomData;
use std::sync::OnceLock;

/// While this lives, its thread may pass every limit: the process's, and those of separate heaps.
pub struct PastLimits {
    /// The thread's earlier state in this copy, and in the host.
    outer: [Overdraft; 2],
    _on_one_thread: PhantomData<*mut ()>,
}

fn replace([own, hosts]: [Overdraft; 2]) -> [Overdraft; 2] {
    let hosts = host::get().map(|host| (host.replace_overdraft)(hosts));
    [own.replace(), hosts.unwrap_or(Overdraft::Forbidden)]
}

impl PastLimits {
    /// Lifts the limits for the calling thread.
    pub fn begin() -> Self {
        Self {
            outer: replace([Overdraft::Allowed; 2]),
            _on_one_thread: PhantomData,
        }
    }

    /// Whether a limit was passed.
    pub fn end(self) -> bool {
        replace(std::mem::ManuallyDrop::new(self).outer).contains(&Overdraft::Used)
    }
}

impl Drop for PastLimits {
    fn drop(&mut self) {
        replace(self.outer);
    }
}

/// Calls `attempt`, which allocates or reallocates in any heap. If that gives null, calls it again
/// [past the limits](PastLimits). The flag says whether the block has passed a limit.
#[inline(always)]
pub fn granting(mut attempt: impl FnMut() -> *mut u8) -> (*mut u8, bool) {
    match attempt() {
        block if block.is_null() => again(attempt),
        block => (block, false),
    }
}

#[cold]
fn again(mut attempt: impl FnMut() -> *mut u8) -> (*mut u8, bool) {
    let past_limits = PastLimits::begin();
    let block = attempt();
    (block, past_limits.end() && !block.is_null())
}

static ON_MALLOC: OnceLock<extern "C" fn(size: usize)> = OnceLock::new();

/// From now on, the limit refuses no call of the preloaded library's `malloc` family. After a call
/// that passes the limit, `callback` runs on the same thread with no lock held. Only the first
/// callback counts.
pub extern "C" fn on_malloc_past_limit(callback: extern "C" fn(size: usize)) {
    match host::get() {
        Some(host) => (host.on_malloc_past_limit)(callback),
        None => _ = ON_MALLOC.set(callback),
    }
}

/// The answer to a call of the `malloc` family for `size` bytes, whose first attempt gave null.
#[cold]
pub(crate) fn retry_malloc(size: usize, attempt: impl FnMut() -> *mut u8) -> *mut u8 {
    ON_MALLOC.get().map_or(std::ptr::null_mut(), |callback| {
        let (block, has_passed) = again(attempt);
        if has_passed {
            crate::os::keeping_errno(|| callback(size));
        }
        block
    })
}
