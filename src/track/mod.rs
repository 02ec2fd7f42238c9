//! Watching the heap: [hooks](Hook), a sampled [heap profile](HeapProfile), and [checked mode](check).
//!
//! They see the calls that reach ndalloc, so they are of most use when [`NdAlloc`](crate::NdAlloc) is
//! the global allocator. Without the feature `track`, none of this leaves any code behind.

// While `flags` says that anything is being tracked, the slow paths in `entry` go through `calls`,
// which gets its blocks from `process`.

pub(crate) mod calls;
mod checked;
pub(crate) mod flags;
mod hook_slot;
mod hooks;
#[cfg(feature = "internal")]
#[doc(hidden)]
pub mod pprof;
#[cfg(not(feature = "internal"))]
mod pprof;
mod profile;
pub(crate) mod sampler;
mod sites;
mod symbols;
mod table;

#[cfg(feature = "internal")]
#[doc(hidden)]
pub use checked::set_site_provider;
pub use checked::{check, is_checked};
pub use hooks::{Allocation, Hook, HookGuard, add_hook};
pub use profile::{HeapProfile, Totals};

use std::fmt;

/// Why a hook could not be added, or a profile started.
///
/// ```
/// use ndalloc::track::{Error, HeapProfile};
///
/// assert_eq!(HeapProfile::with_interval(0).err(), Some(Error::BadInterval));
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Error {
    /// There are 16 hooks already.
    TooManyHooks,
    /// Another [`HeapProfile`] is running.
    ProfileRunning,
    /// The sampling interval is 0, or more than 64 MiB.
    BadInterval,
}

impl fmt::Display for Error {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::TooManyHooks => write!(formatter, "there are {} hooks already", hooks::SLOTS),
            Self::ProfileRunning => write!(formatter, "another heap profile is running"),
            Self::BadInterval => write!(
                formatter,
                "the sampling interval must be from 1 to {} bytes",
                sampler::MAX_INTERVAL
            ),
        }
    }
}

impl std::error::Error for Error {}

#[cfg(doctest)]
#[doc = include_str!("../../docs/tracking.md")]
struct Manual;
