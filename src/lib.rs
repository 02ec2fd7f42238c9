//! A memory allocator that is as fast as never freeing while a program works, and as small as
//! always freeing once it rests.
//!
//! ```
//! #[global_allocator]
//! static GLOBAL: ndalloc::NdAlloc = ndalloc::NdAlloc;
//!
//! let numbers = vec![1_u8; 1 << 20];
//! assert!(ndalloc::stats().live_bytes >= numbers.len());
//! ```
//!
//! Freed memory is kept for reuse, and goes back to the system once it has lain unused for about a
//! second. [`trim`] returns it at once, and [`set_limit`] bounds the heap.

// Each loom model builds its own heap, so the loom build leaves out the process's heap and its
// users.
#![cfg_attr(all(test, loom), allow(unused))]
// Only the count of instructions builds `malloc` without `track`, and it is no host.
#![cfg_attr(all(feature = "malloc", not(feature = "track")), allow(unused))]
// The heap's tests run only on 64-bit targets. Elsewhere their helpers are unused.
#![cfg_attr(all(test, not(target_pointer_width = "64")), allow(unused))]

// The layers, from the top. Each uses only those listed after it.

#[cfg(all(feature = "override", not(feature = "preloaded")))]
cfg_if::cfg_if! {
    if #[cfg(target_os = "linux")] {
        mod malloc;
    } else {
        compile_error!("ndalloc's feature `override` works only on Linux");
    }
}

#[cfg(all(feature = "allocator-api2", not(all(test, loom))))]
mod allocator_api;

#[cfg(all(feature = "malloc", feature = "track", not(all(test, loom))))]
mod export;
#[cfg(all(feature = "malloc", feature = "track", not(all(test, loom))))]
#[doc(hidden)]
pub use {export::HOST, process::host::Host};

#[cfg(not(all(test, loom)))]
mod separate;
#[cfg(all(feature = "internal", not(all(test, loom))))]
#[doc(hidden)]
pub use {counters::sizes, separate::raw as heap_entry};

#[cfg(not(all(test, loom)))]
pub mod array;
#[cfg(all(test, loom))]
#[path = "array/count.rs"]
mod array_count;

#[cfg(not(all(test, loom)))]
mod counters;
#[cfg(not(all(test, loom)))]
mod global;
#[cfg(not(all(test, loom)))]
mod pressure;

#[cfg(not(all(test, loom)))]
mod python;
#[cfg(all(feature = "internal", not(all(test, loom))))]
#[doc(hidden)]
pub use python::ABI_VERSION;

#[cfg(all(feature = "internal", not(all(test, loom))))]
#[doc(hidden)]
pub mod entry;
#[cfg(all(not(feature = "internal"), not(all(test, loom))))]
#[allow(dead_code, unused_imports, reason = "part of it serves only ffi/")]
mod entry;

#[cfg(all(feature = "track", not(all(test, loom))))]
pub mod track;
#[cfg(all(feature = "track", not(all(test, loom))))]
pub use track::budget::{Budget, OverBudget};
#[cfg(all(feature = "track", test, loom))]
#[path = "track/flags.rs"]
mod track_flags;
#[cfg(all(feature = "track", test, loom))]
#[path = "track/hook_slot.rs"]
mod track_hook_slot;

#[cfg(not(all(test, loom)))]
#[cfg_attr(
    not(feature = "internal"),
    allow(dead_code, unused_imports, reason = "part of it serves only ffi/")
)]
mod process;
#[cfg(all(test, loom))]
mod process {
    mod background;
    mod bitmap;
}

mod heap;

mod cache;

mod arena;

mod backend;
mod extent;

mod meta;
mod pagemap;
mod settings;

mod class;
mod policy;
mod sync;

mod os;

mod address;

#[cfg(not(all(test, loom)))]
pub use {
    cache::ThreadStats,
    counters::{stats_by_size, thread_stats},
    entry::control::{
        pinned_bytes, reset_peak, set_cache_limit, set_helper_thread, set_huge_pages,
        set_idle_time, set_limit, stats, trim,
    },
    global::NdAlloc,
    heap::{SizeStats, Stats},
    pressure::pressure,
    python::PythonAlloc,
    separate::{Heap, HeapBuilder, HeapError},
};

/// What the targets in `tests/fuzz` call.
#[cfg(all(fuzzing, feature = "internal"))]
#[doc(hidden)]
pub mod fuzzing {
    pub use crate::heap::testing::run_program;
    pub use crate::settings::{parse_idle, parse_size, parse_switch};
}
