//! The stage of the heap's [start-up](mod@super::start) in this process, in one word that is also
//! its lock.
//!
//! | word            | meaning                                     |
//! |-----------------|---------------------------------------------|
//! | `NEW`           | this process has not been seen before       |
//! | `KNOWN`         | it has, but the settings have not been read |
//! | `READY`         | the heap can be used                        |
//! | a thread's name | that thread is moving it on                 |
//!
//! Reading the word and claiming it are `Acquire`, and pair with the `Release` that ends a claim.
//! An ordinary lock would not do: it cannot detect that its holder has re-entered, and a forked
//! child could find it held.

use crate::sync::AtomicUsize;
use crate::sync::Ordering::{Acquire, Relaxed, Release};

pub(super) const NEW: usize = 0;
pub(super) const KNOWN: usize = 1;
pub(super) const READY: usize = 2;

/// If the stage is before `goal`, claims the word, calls `step` with the stage, and stores the
/// result. False if this call comes from inside `step`. `word` is a function because `step` may
/// move the word to a new place.
pub(super) fn advance<'a>(
    word: impl Fn() -> &'a AtomicUsize,
    name: usize,
    goal: usize,
    nap: impl Fn(),
    step: impl FnOnce(usize) -> usize,
) -> bool {
    loop {
        let place = word();
        match place.load(Acquire) {
            old if old == name => return false,
            old if old > READY => nap(),
            old if old >= goal => return true,
            old if place.compare_exchange(old, name, Acquire, Relaxed).is_ok() => {
                let new = step(old);
                word().store(new, Release);
                return true;
            }
            _ => {}
        }
    }
}

#[cfg(all(test, loom))]
mod loom_models {
    use super::*;
    use crate::sync::{Cell, explore};
    use loom::thread::{spawn, yield_now};
    use std::rc::Rc;

    #[test]
    fn each_stage_is_passed_once_and_seen_by_all_who_go_on() {
        explore(3, || {
            let process = Rc::new((AtomicUsize::new(NEW), [Cell::new(0), Cell::new(0)]));
            let reach = |process: Rc<(AtomicUsize, [Cell<u32>; 2])>, name, goal| {
                let (word, work) = &*process;
                let step = |old| {
                    assert!(!advance(|| word, name, goal, yield_now, |_| READY));
                    work[old..goal]
                        .iter()
                        .for_each(|one| one.set(one.get() + 1));
                    goal
                };
                assert!(advance(|| word, name, goal, yield_now, step));
                assert!(work[..goal].iter().all(|one| one.get() == 1));
            };
            let other = process.clone();
            let other = spawn(move || reach(other, 10, KNOWN));
            reach(process, 11, READY);
            other.join().unwrap();
        });
    }
}
