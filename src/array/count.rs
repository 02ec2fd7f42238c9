//! A buffer's reference count.
//!
//! There are no weak references, so a new reference can only be made from a live one. A thread that
//! has sole use of a reference and reads a count of 1 therefore knows that no other can appear. It
//! need not decrement the count, so a buffer that was never shared costs no atomic
//! read-modify-write.

use crate::os::tools;
use crate::sync::{AtomicUsize, Ordering, fence};

#[repr(transparent)]
pub(crate) struct Count(AtomicUsize);

impl Count {
    #[inline]
    pub(crate) fn one() -> Self {
        Self(AtomicUsize::new(1))
    }

    #[inline]
    pub(crate) fn retain(&self) {
        // Relaxed, pairing with nothing: the reference being copied keeps the buffer alive.
        if self.0.fetch_add(1, Ordering::Relaxed) > isize::MAX as usize {
            // Only leaked references get here, and wrapping round would free a buffer in use.
            std::process::abort();
        }
    }

    /// If true, every use through another reference happened before this call.
    #[inline]
    pub(crate) fn is_unique(&self) -> bool {
        // Acquire: pairs with the decrement in `release`.
        self.0.load(Ordering::Acquire) == 1
    }

    /// Tells ThreadSanitizer, which cannot see our atomics, of the acquire in [`Count::is_unique`]
    /// or [`Count::release`]. It is a separate call so that dropping an inline buffer can skip it:
    /// no buffer is inline under a sanitizer.
    #[inline]
    pub(crate) fn note_unique(&self) {
        tools::note_acquire(self);
    }

    /// Gives up a reference. If true it was the last, and every use happened before this call.
    #[inline]
    pub(crate) fn release(&self) -> bool {
        if self.is_unique() {
            return true;
        }
        tools::note_release(self);
        // Release: pairs with the load in `is_unique` and with the fence below.
        if self.0.fetch_sub(1, Ordering::Release) != 1 {
            return false;
        }
        // Acquire: pairs with the other threads' decrements.
        fence(Ordering::Acquire);
        true
    }
}

#[cfg(all(test, loom))]
mod loom_models {
    use super::Count;
    use loom::{cell::UnsafeCell, thread};
    use std::sync::Arc;

    /// Loom fails a model in which a write to `data` is not ordered with every other access.
    /// The `Arc` around this is std's, so that it adds no ordering which loom can see.
    struct Shared {
        count: Count,
        data: UnsafeCell<()>,
    }

    // SAFETY: `data` is never dereferenced; it only tells loom of accesses.
    unsafe impl Sync for Shared {}

    impl Shared {
        fn new() -> Arc<Self> {
            Arc::new(Self {
                count: Count::one(),
                data: UnsafeCell::new(()),
            })
        }

        /// Returns how many times it freed the data.
        fn read_and_release(&self) -> usize {
            self.data.with(|_| ());
            let last = self.count.release();
            if last {
                self.data.with_mut(|_| ());
            }
            last.into()
        }
    }

    fn share(shared: &Arc<Shared>, run: fn(&Shared) -> usize) -> thread::JoinHandle<usize> {
        shared.count.retain();
        let shared = Arc::clone(shared);
        thread::spawn(move || run(&shared))
    }

    #[test]
    fn exactly_one_thread_frees_and_after_every_read() {
        loom::model(|| {
            let shared = Shared::new();
            let others = [(); 2].map(|()| share(&shared, Shared::read_and_release));
            let here = shared.read_and_release();
            assert_eq!(
                here + others
                    .map(|other| other.join().unwrap())
                    .iter()
                    .sum::<usize>(),
                1
            );
        });
    }

    #[test]
    fn a_unique_holder_writes_after_every_read_even_through_a_late_clone() {
        loom::model(|| {
            let shared = Shared::new();
            let other = share(&shared, |shared| {
                shared.count.retain();
                shared.read_and_release() + shared.read_and_release()
            });
            if shared.count.is_unique() {
                shared.data.with_mut(|_| ());
            }
            assert_eq!(shared.read_and_release() + other.join().unwrap(), 1);
        });
    }
}
