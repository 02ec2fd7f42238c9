//! Small numbers, each of which one thread holds at a time.
//!
//! Taking a number is `Acquire`, and pairs with its last holder's `Release`. So data that is
//! indexed by a number passes safely from thread to thread with it.

use super::Ordering::{Acquire, Relaxed, Release};
use super::{AtomicBool, array_of, constructor};

/// The numbers are `1..COUNT`, so that 0 can stand for none.
pub(crate) struct Numbers<const COUNT: usize>([AtomicBool; COUNT]);

impl<const COUNT: usize> Numbers<COUNT> {
    constructor! {
        pub(crate) fn new() -> Self {
            Self(array_of!(AtomicBool::new(false); COUNT))
        }
    }

    /// The lowest that is free.
    pub(crate) fn take(&self) -> Option<usize> {
        (1..COUNT).find(|&number| self.try_take(number))
    }

    pub(crate) fn try_take(&self, number: usize) -> bool {
        let take = |is_taken: &AtomicBool| is_taken.compare_exchange(false, true, Acquire, Relaxed);
        (self.0.get(number))
            .is_some_and(|is_taken| !is_taken.load(Relaxed) && take(is_taken).is_ok())
    }

    pub(crate) fn give_back(&self, number: usize) {
        if let Some(is_taken) = self.0.get(number) {
            is_taken.store(false, Release);
        }
    }
}

#[cfg(all(test, loom))]
mod loom_models {
    use super::Numbers;
    use crate::sync::{Cell, explore};
    use std::rc::Rc;

    #[test]
    fn what_is_kept_under_a_number_has_one_user_at_a_time() {
        explore(3, || {
            let shared = Rc::new((Numbers::<3>::new(), [(); 3].map(Cell::new)));
            let visit = |shared: Rc<(Numbers<3>, [Cell<()>; 3])>| {
                if let Some(number) = shared.0.take() {
                    shared.1[number].set(());
                    shared.0.give_back(number);
                }
            };
            let others = [shared.clone(), shared.clone()];
            let others = others.map(|shared| loom::thread::spawn(move || visit(shared)));
            visit(shared.clone());
            others.into_iter().for_each(|other| other.join().unwrap());
            assert_eq!(shared.0.take(), Some(1));
        });
    }
}
