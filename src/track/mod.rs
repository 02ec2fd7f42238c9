//! Watching the heap: [hooks](Hook), a sampled [heap profile](HeapProfile), and [checked mode](check).
//!
//! They see the calls that reach ndalloc, so they are of most use when [`NdAlloc`](crate::NdAlloc) is
//! the global allocator. Without the feature `track`, none of this leaves any code behind.

// While `flags` says that anything is being tracked, the slow paths in `entry` go through `calls`,
// which gets its blocks from `process`.

#[doc(hidden)]
#[cfg(feature = "internal")]
pub mod budget;
#[cfg(not(feature = "internal"))]
#[allow(dead_code, reason = "part of it serves only ffi/")]
pub(crate) mod budget;
pub(crate) mod calls;
mod checked;
mod error;
mod file;
pub(crate) mod flags;
mod hook_slot;
mod hooks;
#[cfg(feature = "internal")]
#[doc(hidden)]
pub mod pprof;
#[cfg(not(feature = "internal"))]
mod pprof;
pub(crate) mod profile;
pub(crate) mod sampler;
mod samples;
mod saving;
mod scope;
mod sites;
pub(crate) mod switch;
mod symbols;
pub(crate) mod tags;

#[cfg(feature = "internal")]
#[doc(hidden)]
pub use checked::set_site_provider;
pub use checked::{check, is_checked};
pub use error::Error;
pub use hooks::{Allocation, Hook, HookGuard, add_hook};
pub use profile::{HeapProfile, Totals};

crate::os::at_load! {
    crate::process::on_new_process(|| {
        saving::forget_other_threads();
        symbols::forget_other_threads();
        hooks::forget_other_threads();
        hooks::publish_again();
    });
}

#[cfg(doctest)]
#[doc = include_str!("../../docs/services.md")]
#[doc = include_str!("../../docs/tracking.md")]
struct Manual;
