use crate::{Calls, message, values};
use ndalloc::array::{Buffer, DType, Error};
use std::{ptr, thread};

fn wrap(
    data: *const i32,
    shape: &[usize],
    strides: Option<&[isize]>,
    deleter: impl FnOnce() + Send + 'static,
) -> Result<Buffer, Error> {
    // SAFETY: callers give constants, or shapes that are refused.
    unsafe {
        Buffer::from_raw_parts(
            data.cast_mut().cast(),
            DType::Int32,
            shape,
            strides,
            true,
            deleter,
        )
    }
}

static DATA: [i32; 4] = [1, 2, 3, 4];

#[test]
fn the_deleter_runs_once_after_the_last_view_on_any_thread() {
    let deleted = Calls::default();
    let view = wrap(DATA.as_ptr(), &[2, 2], None, deleted.callback())
        .unwrap()
        .transpose()
        .unwrap();
    assert_eq!((values(&view), deleted.count()), (vec![1, 3, 2, 4], 0));
    thread::spawn(move || drop(view)).join().unwrap();
    assert_eq!(deleted.count(), 1);
}

#[test]
fn a_deleter_may_be_of_any_size_and_alignment() {
    #[repr(align(256))]
    struct Aligned(u8);
    let deleted = Calls::default();
    let (large, first) = ([7u8; 100_000], deleted.callback());
    let (aligned, second) = (Aligned(7), deleted.callback());
    drop(wrap(DATA.as_ptr(), &[], None, move || {
        _ = (large == [7; 100_000]).then(first)
    }));
    drop(wrap(DATA.as_ptr(), &[], None, move || {
        _ = ({ aligned }.0 == 7).then(second)
    }));
    assert_eq!(deleted.count(), 2);
}

#[test]
fn a_refused_description_leaves_the_memory_with_its_owner() {
    let deleted = Calls::default();
    let refuse = |data, shape, strides| wrap(data, shape, strides, deleted.callback());
    assert_eq!(
        message(refuse(ptr::null(), &[1], None)),
        "the pointer to the data is null"
    );
    assert_error!(
        refuse(DATA.as_ptr(), &[2, 2], Some(&[4])),
        AxisCount { given: 1, ndim: 2 }
    );
    assert_error!(
        refuse(DATA.as_ptr(), &[3], Some(&[isize::MIN])),
        Overflow { axis: 0, len: 3 }
    );
    assert_error!(
        refuse(DATA.as_ptr(), &[1; 65], None),
        TooManyDims { ndim: 65 }
    );
    assert_eq!(deleted.count(), 0);
}

#[test]
fn an_empty_array_needs_no_data() {
    let empty = wrap(ptr::null(), &[3, 0], None, || ()).unwrap();
    assert_eq!(empty.as_slice::<i32>(), Ok(&[][..]));
    assert_eq!(empty.copy().unwrap().shape(), [3, 0]);
}

#[test]
fn a_vector_is_taken_over_in_place() {
    let vector = vec![1, 2, 3, 4];
    let address = vector.as_ptr();
    let mut buffer = Buffer::from_vec(&[2, 2], vector).unwrap();
    assert_eq!(buffer.as_mut_slice::<i32>().unwrap().as_ptr(), address);
    assert_error!(
        Buffer::from_vec(&[5], vec![0; 4]),
        LenMismatch {
            len: 4,
            shape_len: 5
        }
    );
}
