use super::{Divisor, Shape, Span};
use crate::address::{Block, MIB, PAGE};
use crate::class::Class;
use crate::sync::Cell;
use std::ptr::NonNull;

#[test]
fn a_spans_pages_fit_one_word() {
    for class in Class::all().filter(|class| class.is_small()) {
        for handed_out in [0, usize::MAX] {
            assert!(Shape::next(class, handed_out).bytes as usize <= 64 * PAGE);
        }
    }
}

#[test]
fn a_run_of_blocks_is_taken_back_up_to_the_first_that_is_foreign_or_free() {
    let mut random = fastrand::Rng::with_seed(1);
    let classes = Class::all().filter(|class| class.is_small());
    for class in classes.flat_map(|class| [class; 40]) {
        let (size, shape) = (class.size(), Shape::next(class, usize::MAX));
        let (start, total) = (1024 * MIB, usize::from(shape.blocks));
        let span = Span::new(NonNull::dangling(), start, shape, 0);
        let slots: Vec<_> = (0..total).map(|_| Cell::new(Block(0))).collect();
        assert_eq!(span.take(class, &slots), total);
        let mut is_free = vec![false; total];

        // Later runs meet the blocks of earlier ones, and any may pass an end of the span.
        for _ in 0..3 {
            let first = start + random.usize(..total) * size + usize::from(random.u8(..8) == 0);
            let step = [size, size.wrapping_neg()][random.usize(..2)];
            let addresses = std::iter::successors(Some(first), |at| Some(at.wrapping_add(step)));
            let run = addresses.take(random.usize(1..300));
            let run: Vec<_> = run.map(|address| Cell::new(Block(address))).collect();
            if random.bool() {
                run[random.usize(..run.len())].set(run[random.usize(..run.len())].get());
            }

            let valid = run.iter().take_while(|block| {
                let offset = block.get().0.wrapping_sub(start);
                let flag = is_free.get_mut(offset / size);
                offset % size == 0 && flag.is_some_and(|flag| !std::mem::replace(flag, true))
            });
            let (expected, mut count) = (valid.count(), 0);
            while let taken @ 1.. = span.put(Divisor::of(class), &run[count..]) {
                count += taken;
            }
            assert_eq!(count, expected);
            assert!((0..total).all(|index| span.is_free(index) == is_free[index]));
            assert_eq!(span.bits_set(), span.free.get().into());
        }
    }
}
