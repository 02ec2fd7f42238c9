use crate::{counting, message, values};
use ndalloc::array::{INFER, NEW_AXIS, Slice};
use std::thread;

#[test]
fn permuting_adds_and_drops_axes_of_length_one() {
    let base = counting(&[2, 1, 3]);
    let view = base.permute(&[NEW_AXIS, 2, 0]).unwrap();
    assert_eq!((view.shape(), view.data()), (&[1, 3, 2][..], base.data()));
    assert_eq!(values(&view), [0, 3, 1, 4, 2, 5]);
}

#[test]
fn bad_permutations_say_what_is_wrong() {
    let base = counting(&[2, 3]);
    assert_eq!(
        message(base.permute(&[0, 2])),
        "there is no axis 2 in a 2-dimensional array"
    );
    assert_eq!(message(base.permute(&[1, 1])), "axis 1 is named twice");
    assert_eq!(
        message(base.permute(&[0, NEW_AXIS])),
        "cannot drop axis 1: its length is 3, not 1"
    );
    assert_error!(base.permute(&[NEW_AXIS; 65]), TooManyDims { ndim: 65 });
    assert!(!base.is_shared());
}

#[test]
fn slices_follow_python_even_at_the_extremes() {
    let base = counting(&[5]);
    let take = |slice| values(&base.slice(&[slice]).unwrap());
    assert_eq!(take((1..).into()), [1, 2, 3, 4]);
    assert_eq!(take(Slice::from(..-1).step(2)), [0, 2]);
    assert_eq!(take(Slice::ALL.step(-2)), [4, 2, 0]);
    assert_eq!(take((isize::MIN..isize::MAX).into()), [0, 1, 2, 3, 4]);
    assert_eq!(take(Slice::ALL.step(isize::MAX)), [0]);
    assert_eq!(take(Slice::ALL.step(isize::MIN)), [4]);
    assert_eq!(take((7..9).into()), [0; 0]);
    assert_eq!(take(Slice::at(-5)), [0]);
}

#[test]
fn bad_slices_say_what_is_wrong() {
    let base = counting(&[2, 3]);
    assert_eq!(
        message(base.slice(&[Slice::ALL, Slice::ALL.step(0)])),
        "the slice of axis 1 has a step of 0"
    );
    assert_eq!(
        message(base.slice(&[Slice::at(-3)])),
        "index -3 is outside axis 0, of length 2"
    );
    assert_error!(
        base.slice(&[Slice::ALL; 3]),
        AxisCount { given: 3, ndim: 2 }
    );
}

#[test]
fn broadcasting_repeats_and_checks_the_shape() {
    let base = counting(&[2, 1]);
    assert_eq!(
        values(&base.broadcast_to(&[2, 2, 2]).unwrap()),
        [0, 0, 1, 1, 0, 0, 1, 1]
    );
    assert_eq!(
        message(base.broadcast_to(&[3, 1])),
        "cannot broadcast axis 0 from length 2 to 3"
    );
    assert_error!(base.broadcast_to(&[2]), AxisCount { given: 1, ndim: 2 });
    assert_error!(
        base.broadcast_to(&[2, 1 << (usize::BITS - 4)]),
        Overflow {
            axis: 1,
            len: 1 << (usize::BITS - 4)
        }
    );
}

#[test]
fn reshaping_views_gapped_input_or_asks_for_a_copy() {
    let gapped = counting(&[2, 3, 4])
        .slice(&[Slice::ALL, Slice::ALL, (..2).into()])
        .unwrap();
    assert_eq!(gapped.reshape(&[INFER, 2]).unwrap().strides(), [16, 4]);
    assert_eq!(
        message(gapped.reshape(&[12])),
        "no strides express this shape: it needs a copy"
    );
    assert_eq!(
        values(&gapped.copy().unwrap().reshape(&[12]).unwrap()),
        values(&gapped)
    );
}

#[test]
fn bad_reshapes_say_what_is_wrong() {
    let (six, none) = (counting(&[6]), counting(&[0, 3]));
    assert_eq!(
        message(six.reshape(&[4, 2])),
        "the shape holds 8 elements, not 6"
    );
    assert_error!(six.reshape(&[4, INFER]), CannotInfer { len: 6, known: 4 });
    assert_error!(six.reshape(&[INFER, INFER]), RepeatedInfer { axis: 1 });
    assert_error!(none.reshape(&[0, INFER]), CannotInfer { len: 0, known: 0 });
    // The product wraps round to 6.
    let wraps = (1 << (usize::BITS - 1)) + 3;
    assert_error!(
        six.reshape(&[2, wraps]),
        Overflow {
            axis: 1,
            len: wraps
        }
    );
}

#[test]
fn a_long_chain_of_views_holds_only_the_first_buffer() {
    let mut view = counting(&[2, 2]);
    for _ in 0..100_001 {
        view = view.transpose().unwrap();
    }
    assert_eq!(values(&view), [0, 2, 1, 3]);
    assert!(!view.is_shared());
}

#[test]
fn threads_view_one_buffer_at_once() {
    let base = counting(&[4, 2]);
    thread::scope(|scope| {
        for row in 0..4 {
            let base = &base;
            scope.spawn(move || {
                for _ in 0..5000 {
                    assert_eq!(
                        base.clone().slice(&[Slice::at(row)]).unwrap().get(&[1]),
                        Ok(2 * row as i32 + 1)
                    );
                }
            });
        }
    });
    assert!(!base.is_shared());
}

/// The listing of the interface cannot see the auto traits of an `impl Trait`.
#[test]
fn an_iterator_can_go_to_another_thread() {
    fn shareable<T: Send + Sync>(value: T) -> T {
        value
    }
    let buffer = counting(&[2, 2]).transpose().unwrap();
    let elements = shareable(buffer.iter::<i32>().unwrap());
    let sum = std::thread::scope(|scope| scope.spawn(|| elements.sum::<i32>()).join());
    assert_eq!(sum.unwrap(), 6);
}
