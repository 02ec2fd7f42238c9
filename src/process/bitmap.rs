//! A sparse, lock-free set of `usize` values: a radix tree whose leaves are bitmaps.
//!
//! A node is installed once and never removed. Installing it is `Release`, and pairs with the
//! `Acquire` of each walk through it. The bits are `Relaxed`: a thread that passes a block to
//! another also orders the bits for it.

use crate::os::tools::map_unseen;
use crate::sync::Ordering::{AcqRel, Acquire, Relaxed};
use crate::sync::{AtomicPtr, AtomicUsize, MODEL, adopt_zeroed, constructor};
use std::ops::Range;
use std::{array, ptr};

/// Only the low half of a word holds numbers.
const PER_WORD: usize = usize::BITS as usize / 2;

/// Set in every word that has been used, so that a leak checker never takes the word for a pointer.
const NO_POINTER: usize = 1 << (usize::BITS - 1);

const NODE_BITS: u32 = if MODEL { 1 } else { 12 };
const WIDTH: usize = 1 << NODE_BITS;

/// The levels above the leaves.
const LEVELS: u32 = match MODEL {
    true => 1,
    false => (usize::BITS - PER_WORD.ilog2()).div_ceil(NODE_BITS) - 1,
};

type Branch = [AtomicPtr<()>; WIDTH];
type Leaf = [AtomicUsize; WIDTH];

pub(super) struct Bitmap {
    root: AtomicPtr<()>,
}

impl Bitmap {
    constructor! {
        pub(super) fn new() -> Self {
            Self { root: AtomicPtr::new(ptr::null_mut()) }
        }
    }

    pub(super) fn contains(&self, number: usize) -> bool {
        let word = self.word(number / PER_WORD, false);
        word.is_some_and(|word| word.load(Relaxed) & 1 << (number % PER_WORD) != 0)
    }

    /// False if there is no memory. Some of the numbers may be in the set then.
    pub(super) fn insert(&self, numbers: Range<usize>) -> bool {
        words(numbers).all(|(index, bits)| {
            let word = self.word(index, true);
            word.map(|word| word.fetch_or(bits | NO_POINTER, Relaxed))
                .is_some()
        })
    }

    /// Whether any of them was in the set.
    pub(super) fn remove(&self, numbers: Range<usize>) -> bool {
        let removed = words(numbers).filter_map(|(index, bits)| {
            Some(self.word(index, false)?.fetch_and(!bits, Relaxed) & bits)
        });
        removed.fold(0, |all, bits| all | bits) != 0
    }

    fn word(&self, index: usize, create: bool) -> Option<&AtomicUsize> {
        let mut link = &self.root;
        // SAFETY: the links of the last level lead to leaves and the others to branches, and both start as
        // zero bytes.
        unsafe {
            for level in (1..=LEVELS).rev() {
                let empty = || array::from_fn(|_| AtomicPtr::new(ptr::null_mut()));
                let branch: &Branch = follow(link, create, empty)?;
                link = &branch[(index >> (level * NODE_BITS)) % WIDTH];
            }
            let leaf: &Leaf = follow(link, create, || array::from_fn(|_| AtomicUsize::new(0)))?;
            Some(&leaf[index % WIDTH])
        }
    }
}

/// # Safety
/// The link only ever leads to a `T`, and outside loom `empty` gives all zero bytes.
unsafe fn follow<T>(link: &AtomicPtr<()>, create: bool, empty: impl FnOnce() -> T) -> Option<&T> {
    let mut node = link.load(Acquire);
    if node.is_null() && create {
        let new = map_unseen(size_of::<T>())?.as_ptr();
        // SAFETY: the memory is new, zeroed and large enough.
        unsafe { adopt_zeroed(new.cast(), empty) };
        // If another thread wins this race, our node leaks. It is never touched, so it costs only
        // address space.
        let earlier = link.compare_exchange(ptr::null_mut(), new.cast(), AcqRel, Acquire);
        node = earlier.err().unwrap_or(new.cast());
    }
    // SAFETY: `link` only ever holds null or a `T`, as this function requires, and nodes are never
    // freed.
    unsafe { node.cast::<T>().as_ref() }
}

/// The index of each word that has some of these numbers, and their bits in it.
fn words(numbers: Range<usize>) -> impl Iterator<Item = (usize, usize)> {
    let Range { start, end } = numbers;
    let indices = start / PER_WORD..end.div_ceil(PER_WORD);
    indices.filter(move |_| start < end).map(move |index| {
        let below = |bound: usize| (1 << bound.saturating_sub(index * PER_WORD).min(PER_WORD)) - 1;
        (index, below(end) - below(start))
    })
}

#[cfg(all(test, not(loom)))]
mod tests {
    use super::*;

    #[test]
    fn it_holds_what_a_plain_array_does_across_the_edges_of_words_and_nodes() {
        const SPAN: usize = 400;
        let mut random = fastrand::Rng::with_seed(1);
        let bitmap = Bitmap::new();
        for base in [0, PER_WORD * WIDTH - SPAN / 2, usize::MAX / 2 - SPAN / 2] {
            let mut model = [false; SPAN];
            for _ in 0..200 {
                let start = random.usize(..SPAN);
                let end = random.usize(start..=SPAN.min(start + 100));
                let (numbers, insert) = (base + start..base + end, random.bool());
                match insert {
                    true => assert!(bitmap.insert(numbers)),
                    false => assert_eq!(bitmap.remove(numbers), model[start..end].contains(&true)),
                }
                model[start..end].fill(insert);
                assert_eq!(array::from_fn(|at| bitmap.contains(base + at)), model);
            }
        }
    }
}

#[cfg(all(test, loom))]
mod loom_models {
    use super::*;
    use crate::sync::explore;
    use std::rc::Rc;

    #[test]
    fn threads_that_race_to_make_a_node_lose_no_number() {
        explore(3, || {
            let bitmap = Rc::new(Bitmap::new());
            let other = bitmap.clone();
            let other =
                loom::thread::spawn(move || assert!(other.insert(1..3) && other.remove(2..3)));
            assert!(bitmap.insert(3..4));
            other.join().unwrap();
            assert_eq!(
                [1, 2, 3].map(|number| bitmap.contains(number)),
                [true, false, true]
            );
        });
    }
}
