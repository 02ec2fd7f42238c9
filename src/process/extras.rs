//! The functions that a host heap offers besides those of [`Host`](super::host::Host). An older
//! host does not export them.

use super::heaps::heap;
use super::host;
use super::lender::Lender;
use super::thread::{EntryPoint, Native, Slot};
use crate::cache::{Cache, ThreadStats};
use crate::heap::SizeTable;
use crate::os;
use crate::sync::AtomicPtr;
use crate::sync::Ordering::Relaxed;
use std::ptr;

/// What the preloaded library exports as `ndalloc_host_extras_v1`. Changing this table or the types in it
/// makes a new version, with a new name.
#[repr(C)]
pub struct Extras {
    pub(crate) lender: Lender,
    pub(crate) thread_stats: extern "C" fn() -> ThreadStats,
    pub(crate) stats_by_size: extern "C" fn(table: &mut SizeTable),
}

/// The host's table. The loader wrote it before any of our code ran and it never changes, so
/// `Relaxed` is enough.
static HOSTS: AtomicPtr<Extras> = AtomicPtr::new(ptr::null_mut());

impl Extras {
    /// The table for this copy's heap, reached through `D`.
    pub const fn of<D: EntryPoint>() -> Self {
        extern "C" fn thread_stats() -> ThreadStats {
            let cache = Slot::current().and_then(Slot::cache);
            cache.map(Cache::thread_stats).unwrap_or_default()
        }
        extern "C" fn stats_by_size(table: &mut SizeTable) {
            super::quietly(Slot::current(), |_| heap().stats_by_size(table));
        }
        Self {
            lender: Lender::of::<D>(),
            thread_stats,
            stats_by_size,
        }
    }

    pub(super) fn adopt() {
        if let Some(table) = os::find_symbol(c"ndalloc_host_extras_v1") {
            HOSTS.store(table.as_ptr().cast(), Relaxed);
        }
    }

    /// The table of the heap that serves this copy, if it has one.
    pub(crate) fn get() -> Option<&'static Self> {
        static OWN: Extras = Extras::of::<Native>();
        match host::get() {
            // SAFETY: it is null or the table of a library that stays loaded.
            Some(_) => unsafe { HOSTS.load(Relaxed).as_ref() },
            None => Some(&OWN),
        }
    }
}
