//! A place for one hook, which many threads call and one removes. Calling never waits.
//!
//! The word counts references: one for whoever filled the slot, and one for each call in progress.
//!
//! | word                  | meaning                  | who leaves this state                     |
//! |-----------------------|--------------------------|-------------------------------------------|
//! | 0                     | vacant                   | anyone, by taking it                      |
//! | `TAKEN + 1`           | being filled             | the taker, by opening it                  |
//! | `TAKEN + OPEN + n`    | calls may begin          | the taker, by closing it                  |
//! | `TAKEN + n`           | the last calls are ending | whoever lets go of the last reference    |
//! | `TAKEN`               | being emptied            | the same thread, which then drops the value |
//!
//! Opening is `Release`, and pairs with the `Acquire` of a call that begins. Letting go is `AcqRel`, so
//! the last to do so has seen every call end. Vacating is `Release`, for the next taker's `Acquire`.

use crate::sync::Ordering::{AcqRel, Acquire, Relaxed, Release};
use crate::sync::{Cell, Futex, constructor};
use std::ptr::NonNull;

const TAKEN: u32 = 1 << 31;
const OPEN: u32 = 1 << 30;

pub(super) struct HookSlot<T: ?Sized> {
    word: Futex,
    /// Written only by a thread that has the slot to itself.
    value: Cell<Option<NonNull<T>>>,
}

// SAFETY: the word orders all uses of the cell. The value is shared by threads, and dropped by any.
unsafe impl<T: ?Sized + Send + Sync> Sync for HookSlot<T> {}

impl<T: ?Sized> HookSlot<T> {
    constructor! {
        pub(super) fn new() -> Self {
            Self { word: Futex::new(), value: Cell::new(None) }
        }
    }

    /// Puts `value` in the slot. If the slot is not vacant, gives `value` back.
    pub(super) fn fill(&self, value: Box<T>) -> Result<(), Box<T>> {
        let taken = self.word.compare_exchange(0, TAKEN + 1, Acquire, Relaxed);
        if taken.is_err() {
            return Err(value);
        }
        self.value.set(NonNull::new(Box::into_raw(value)));
        self.word.fetch_or(OPEN, Release);
        Ok(())
    }

    /// Only a hint, unless the caller has synchronised with the thread that opened or closed the
    /// slot.
    pub(super) fn is_open(&self) -> bool {
        self.word.load(Relaxed) & OPEN != 0
    }

    /// Calls `visitor` if the slot is open.
    #[inline]
    pub(super) fn visit(&self, visitor: impl FnOnce(&T)) {
        let enter = |word| (word & OPEN != 0).then_some(word + 1);
        if self.word.fetch_update(Acquire, Relaxed, enter).is_ok() {
            if let Some(value) = self.value.get() {
                // SAFETY: the reference that we counted keeps the value alive.
                visitor(unsafe { value.as_ref() });
            }
            self.let_go();
        }
    }

    /// Closes the slot, so that no new call begins. With `wait`, it also waits for calls in
    /// progress and drops the value. Without, the last call to end drops it.
    ///
    /// # Safety
    /// This is called once for each [`HookSlot::fill`] that succeeded.
    pub(super) unsafe fn empty(&self, wait: bool) {
        // `Relaxed` is enough here, because `let_go` acquires the work of the calls.
        let mut word = self.word.fetch_and(!OPEN, Relaxed) & !OPEN;
        while wait && word != TAKEN + 1 {
            self.word.wait(word, None);
            word = self.word.load(Relaxed);
        }
        self.let_go();
    }

    fn let_go(&self) {
        match self.word.fetch_sub(1, AcqRel) - 1 {
            TAKEN => {
                let value = self.value.replace(None);
                self.word.store(0, Release);
                // SAFETY: `value` came from `Box::into_raw` in `fill`, and we dropped the last
                // reference.
                drop(value.map(|value| unsafe { Box::from_raw(value.as_ptr()) }));
            }
            word if word == TAKEN + 1 => self.word.wake_all(),
            _ => {}
        }
    }

    /// In the child of a fork, forgets the calls of threads that are gone.
    pub(super) fn forget_other_threads(&self, is_visiting: impl FnOnce() -> bool) {
        // There is no other thread to pair with.
        if self.word.load(Relaxed) != 0 {
            // If the slot is not open, the thread that was filling or emptying it is gone, and so
            // is its reference.
            let references = u32::from(self.is_open()) + u32::from(is_visiting());
            let state = self.word.load(Relaxed) & (TAKEN | OPEN);
            self.word.store(
                if references > 0 {
                    state + references
                } else {
                    0
                },
                Relaxed,
            );
        }
    }
}

#[cfg(all(test, loom))]
mod loom_models {
    use super::HookSlot;
    use crate::sync::{Cell, explore};
    use loom::thread::{JoinHandle, spawn};
    use std::rc::Rc;

    /// Loom fails a model in which a read of the cell is not ordered with a write.
    struct Probe(Rc<Cell<u32>>);

    const ALIVE: u32 = 1;

    impl Drop for Probe {
        fn drop(&mut self) {
            self.0.set(self.0.get() + 1);
        }
    }

    fn probe() -> (Box<Probe>, Rc<Cell<u32>>) {
        let life = Rc::new(Cell::new(ALIVE));
        (Box::new(Probe(life.clone())), life)
    }

    fn visitor(slot: &Rc<HookSlot<Probe>>) -> JoinHandle<()> {
        let slot = slot.clone();
        spawn(move || {
            slot.visit(|probe| {
                let life = probe.0.clone();
                loom::thread::yield_now();
                assert_eq!(life.get(), ALIVE);
            })
        })
    }

    #[test]
    fn removal_returns_only_after_every_call_and_the_drop() {
        explore(2, || {
            let slot = Rc::new(HookSlot::new());
            let visitors = [visitor(&slot), visitor(&slot)];
            let (probe, life) = probe();
            assert!(slot.fill(probe).is_ok());
            // SAFETY: it was filled just now.
            unsafe { slot.empty(true) };
            assert_eq!(life.get(), ALIVE + 1);
            visitors.into_iter().for_each(|one| one.join().unwrap());
        });
    }

    #[test]
    fn a_hook_that_removes_itself_is_dropped_once_by_the_last_call() {
        explore(2, || {
            let slot = Rc::new(HookSlot::new());
            let (probe, life) = probe();
            assert!(slot.fill(probe).is_ok());
            let visitors = [visitor(&slot), visitor(&slot)];
            slot.visit(|_| {
                // SAFETY: it was filled above.
                unsafe { slot.empty(false) };
                assert_eq!(life.get(), ALIVE);
            });
            visitors.into_iter().for_each(|one| one.join().unwrap());
            assert_eq!(life.get(), ALIVE + 1);
        });
    }

    #[test]
    fn a_slot_is_filled_again_only_after_its_last_call() {
        explore(2, || {
            let slot = Rc::new(HookSlot::new());
            let (first, first_life) = probe();
            assert!(slot.fill(first).is_ok());
            let visitor = visitor(&slot);
            let rival = slot.clone();
            let rival = spawn(move || {
                let (second, life) = probe();
                if rival.fill(second).is_ok() {
                    // SAFETY: it was filled just now.
                    unsafe { rival.empty(true) };
                }
                assert_eq!(life.get(), ALIVE + 1);
            });
            // SAFETY: it was filled above.
            unsafe { slot.empty(false) };
            visitor.join().unwrap();
            rival.join().unwrap();
            assert_eq!(first_life.get(), ALIVE + 1);
        });
    }
}
