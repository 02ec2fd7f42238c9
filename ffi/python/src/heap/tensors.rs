//! PyTorch's tensors in a scope's heap. PyTorch frees a block by its address alone, so we keep a table.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Once};

use ndalloc::entry::PastLimits;
use parking_lot::{Mutex, MutexGuard};

use super::scope::INNERMOST;
use super::source::{Request, Source};
use crate::limit::Caller;

type Table = BTreeMap<usize, Arc<Source>>;

static TABLE: Mutex<Table> = Mutex::new(BTreeMap::new());
/// The table's length. A block is counted before it is handed out, so whoever frees it sees that.
static COUNT: AtomicUsize = AtomicUsize::new(0);

/// Nobody parks on the lock, so a forked child can release it.
fn table() -> MutexGuard<'static, Table> {
    loop {
        match TABLE.try_lock() {
            Some(table) => return table,
            None => std::thread::yield_now(),
        }
    }
}

fn hold_across_forks() {
    extern "C" fn lock() {
        std::mem::forget(table());
    }
    extern "C" fn unlock() {
        // SAFETY: this thread took the lock just before the fork.
        unsafe { TABLE.force_unlock() };
    }
    static ONCE: Once = Once::new();
    ONCE.call_once(|| crate::os::around_forks(lock, unlock));
}

/// A block or null, if the thread is in a scope with a heap.
#[inline]
pub(crate) fn allocate(caller: Caller, size: usize, align: usize) -> Option<*mut u8> {
    let source = INNERMOST.with(|scope| scope.source.clone())?;
    let block = source.allocate(Request {
        caller,
        size,
        align,
        zeroed: false,
    });
    if !block.is_null() {
        // Under `--malloc`, the limit must not make us wait with the lock held.
        let _past_limits = PastLimits::begin();
        hold_across_forks();
        table().insert(block.addr(), source);
        COUNT.fetch_add(1, Relaxed);
    }
    Some(block)
}

/// Frees a block from [`allocate`], and gives false for any other.
///
/// # Safety
/// The caller gives up the block.
#[inline]
pub(crate) unsafe fn free(block: *mut u8) -> bool {
    let source = (COUNT.load(Relaxed) > 0).then(|| table().remove(&block.addr()));
    let Some(source) = source.flatten() else {
        return false;
    };
    COUNT.fetch_sub(1, Relaxed);
    // SAFETY: the table says that the block came from this source.
    unsafe { source.free(block) };
    true
}
