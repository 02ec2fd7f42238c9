//! Keeps a derived value up to date while several threads change its inputs, with no lock.
//!
//! A thread that has changed an input computes the value and stores it. Another thread may overwrite
//! that with an older value, so each thread computes the value again after its store.

use super::{Ordering::SeqCst, fence};

/// Stores what `compute` gives, and repeats until that no longer changes. Call it after each change to
/// an input. Once all calls have returned, the stored value is right for the latest inputs.
///
/// The closures' loads and stores may be `Relaxed`.
pub fn publish(compute: impl Fn() -> usize, store: impl Fn(usize)) {
    let mut stored = None;
    loop {
        // This pairs with itself on other threads. Either we see another thread's input, or that
        // thread's store comes after ours.
        fence(SeqCst);
        let value = compute();
        if stored.replace(value) == Some(value) {
            return;
        }
        store(value);
    }
}

#[cfg(all(test, loom))]
mod loom_models {
    use super::publish;
    use crate::sync::{AtomicUsize, Ordering::Relaxed, explore};
    use std::rc::Rc;

    #[test]
    fn a_published_sum_ends_with_every_threads_input() {
        explore(3, || {
            let shared = Rc::new([0; 3].map(AtomicUsize::new));
            let change = |shared: &[AtomicUsize; 3], input: usize, value| {
                let [a, b, sum] = shared;
                shared[input].store(value, Relaxed);
                publish(
                    || a.load(Relaxed) + b.load(Relaxed),
                    |value| sum.store(value, Relaxed),
                );
            };
            let theirs = shared.clone();
            let other = loom::thread::spawn(move || change(&theirs, 0, 1));
            change(&shared, 1, 10);
            other.join().unwrap();
            assert_eq!(shared[2].load(Relaxed), 11);
        });
    }
}
