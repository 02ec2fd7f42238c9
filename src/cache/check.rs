//! The caches' part of the heap checker.

use super::Caches;
use crate::address::Block;
use crate::class::Class;
use crate::os::fake::Fake;
use crate::sync::AtomicPtr;
use crate::sync::Ordering::Relaxed;

impl Caches<Fake> {
    /// Checks every invariant of this layer and those below, and that each block is in exactly one place:
    /// in use, in a cache, or free in an arena. `small` and `large` are those in use.
    pub(crate) fn check(&self, mut small: Vec<(Block, Class)>, mut large: Vec<Block>) {
        let owned = self.owners().count();
        assert_eq!(self.budget.threads.get(), owned);
        assert_eq!(self.registry.idle_count() + owned, self.all().count());

        let mut granted = 0;
        for cache in self.all() {
            let (locked, stacks) = (self.lock(cache), cache.stacks());
            let mut capacity = 0;
            for class in Class::all() {
                let (blocks, room) = (locked.blocks(class), locked.allowed_slots(class));
                let read = |pointers: &[AtomicPtr<_>]| pointers[class.index()].load(Relaxed);
                assert!(read(&stacks.bottom) >= cache.slot(blocks.start));
                assert!(read(&stacks.top) == cache.slot(blocks.end));
                assert!(read(&stacks.limit) <= cache.slot(room.end));
                for block in cache.slots(blocks).iter().map(|slot| slot.get()) {
                    assert!(class.is_small() || self.arenas.backend().map().class(block) == class);
                    match class.is_small() {
                        true => small.push((block, class)),
                        false => large.push(block),
                    }
                }
                capacity += room.len() * class.size();
            }
            assert!(capacity <= locked.state.sizing.allowance());
            granted += locked.state.sizing.allowance();
        }
        assert_eq!(self.granted(), granted);
        self.arenas.check(small, large);
    }
}
