//! Which heap serves the process.
//!
//! Checked mode must see every call, also those that a fast path would answer from the address map
//! alone. So it has a heap of its own, and leaves the one that the fast paths consult empty.

use crate::heap::Heap;
use crate::os::Linux;

/// The heap whose address map the fast paths read.
pub(super) static FAST: Heap<Linux> = Heap::new(Linux);

#[cfg(not(feature = "track"))]
pub(super) use FAST as HEAP;
#[cfg(feature = "track")]
pub(crate) use either::{CHECKED, HEAP};

#[cfg(feature = "track")]
mod either {
    use super::{FAST, Heap, Linux};
    use crate::track::state::Watch;

    pub(crate) static CHECKED: Heap<Linux> = Heap::new(Linux);

    /// The one in use. It is the same for the life of the process.
    pub(crate) static HEAP: InUse = InUse;

    pub(crate) struct InUse;

    impl std::ops::Deref for InUse {
        type Target = Heap<Linux>;

        #[inline]
        fn deref(&self) -> &Heap<Linux> {
            if Watch::now().checked() {
                &CHECKED
            } else {
                &FAST
            }
        }
    }
}
