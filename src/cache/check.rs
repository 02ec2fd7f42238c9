//! The caches' part of the heap checker.

use super::Caches;
use crate::address::{Block, Pages};
use crate::class::Class;
use crate::os::Thread;
use crate::os::fake::Fake;
use crate::sync::Ordering::Relaxed;

impl Caches<Fake> {
    /// Checks every invariant of this layer and those below, and that each small block is in exactly
    /// one place: `live`, a cache or its span. The result is the extents of the large blocks.
    pub(crate) fn check(&self, live: Vec<(Block, Class)>) -> Vec<Pages> {
        let idle = std::iter::successors(self.registry.lock().idle, |cache| cache.next_idle.get());
        let unowned = self
            .all()
            .filter(|cache| cache.state.lock().owner == Thread::NONE);
        assert_eq!(idle.count(), unowned.count());

        let (mut out, mut granted) = (live, 0);
        for cache in self.all() {
            let locked = self.lock(cache);
            for class in Class::all() {
                let blocks = cache.slots(class, locked.blocks(class));
                let room = cache.slots(class, 0..locked.state.sizing.capacity(class));
                let stack = |pointers: &[_]| -> *const _ {
                    crate::sync::AtomicPtr::load(&pointers[class.index()], Relaxed)
                };
                assert!(stack(&cache.stacks.bottom) >= blocks.as_ptr());
                assert!(stack(&cache.stacks.top) == blocks.as_ptr_range().end);
                assert!(stack(&cache.stacks.limit) <= room.as_ptr_range().end);
                out.extend(blocks.iter().map(|slot| (slot.get(), class)));
                granted += room.len() * class.size();
            }
        }
        assert_eq!(self.granted(), granted);
        self.spans.check(out)
    }
}
