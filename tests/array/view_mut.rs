use crate::{counting, strided, values};
use ndalloc::array::{Buffer, BufferRef, DType, Error, INFER, MAX_DIMS, NEW_AXIS, Slice};

/// A counting buffer's elements are their own positions, so a shared view tells what a borrowed one must write.
#[test]
fn random_chains_of_views_write_the_elements_that_shared_views_read() {
    let mut random = fastrand::Rng::with_seed(7);
    let mut written = 0;
    for _ in 0..2000 {
        let shape = [(); 3].map(|()| random.usize(1..6));
        let (mut shared, mut buffer) = (counting(&shape), counting(&shape));
        let mut view = buffer.view_mut().unwrap();
        for _ in 0..3 {
            let slices = [(); 2].map(|()| match random.u8(..4) {
                0 => Slice::at(random.isize(-3..3)),
                1 => Slice::from(random.isize(-3..3)..),
                _ => Slice::ALL.step(random.isize(-2..3)),
            });
            let (shape, axes) = ([INFER, random.usize(1..4)], [1, NEW_AXIS, 2, 0]);
            let kind = random.u8(..4);
            let expected = match kind {
                0 => shared.slice(&slices),
                1 => shared.reshape(&shape),
                2 => shared.permute(&axes),
                _ => shared.transpose(),
            };
            macro_rules! step {
                ($view:expr) => {
                    match kind {
                        0 => $view.slice(&slices),
                        1 => $view.reshape(&shape),
                        2 => $view.permute(&axes),
                        _ => Ok($view.transpose()),
                    }
                };
            }
            match expected {
                Ok(expected) => (shared, view) = (expected, step!(view).unwrap()),
                Err(error) => assert_eq!(step!(view.reborrow()).err(), Some(error)),
            }
            assert_eq!(
                (view.shape(), view.strides()),
                (shared.shape(), shared.strides())
            );
        }
        let positions = values(&shared);
        assert!(
            BufferRef::from(&view)
                .iter::<i32>()
                .unwrap()
                .eq(positions.iter().copied())
        );
        view.fill(-1).unwrap();
        let expected = |at| if positions.contains(&at) { -1 } else { at };
        assert!(
            (0..)
                .zip(values(&buffer))
                .all(|(at, value)| value == expected(at))
        );
        written += positions.len();
    }
    assert!(written > 10_000, "{written}");
}

#[test]
fn assigning_broadcasts_the_source() {
    let mut matrix = counting(&[3, 3]);
    let mut corner = matrix
        .slice_mut(&[(1..).into(), Slice::ALL.step(-2)])
        .unwrap();
    corner
        .assign(&Buffer::from_slice(&[2], &[-1, -2]).unwrap())
        .unwrap();
    assert_eq!(values(&matrix), [0, 1, 2, -2, 4, -1, -2, 7, -1]);
    matrix
        .slice_mut(&[(1..).into()])
        .unwrap()
        .assign(&counting(&[2, 3]))
        .unwrap();
    assert_eq!(values(&matrix), [0, 1, 2, 0, 1, 2, 3, 4, 5]);
}

#[test]
fn elements_of_every_size_are_assigned_whole() {
    for &dtype in DType::ALL {
        let [source, mut target] = [1, 4].map(|len| Buffer::zeros(&[len], dtype).unwrap());
        // SAFETY: these are the element's bytes, and 1 is a valid bool.
        unsafe { source.data().write_bytes(1, dtype.size()) };
        target
            .slice_mut(&[Slice::ALL.step(2)])
            .unwrap()
            .assign(&source)
            .unwrap();
        // SAFETY: these are the bytes of the four elements.
        let bytes = unsafe { std::slice::from_raw_parts(target.data(), 4 * dtype.size()) };
        assert_eq!(
            bytes,
            [1, 0, 1, 0].map(|byte| vec![byte; dtype.size()]).concat()
        );
    }
}

#[test]
fn a_refused_call_changes_nothing() {
    let mut buffer = counting(&[2, 3]);
    let mut view = buffer.view_mut().unwrap();
    assert_error!(
        view.fill(1.0),
        WrongType {
            requested: DType::Float64,
            actual: DType::Int32
        }
    );
    assert_error!(
        view.assign(&counting(&[2])),
        Broadcast { len: 2, target: 3 }
    );
    assert_error!(
        view.assign(&counting(&[2, 2, 3])),
        AxisCount { given: 2, ndim: 3 }
    );
    assert_error!(
        view.get_mut::<i32>(&[2, 0]),
        OutOfBounds { axis: 0, index: 2 }
    );
    assert_error!(
        view.reborrow().split_at(2, 0),
        NoSuchAxis { axis: 2, ndim: 2 }
    );
    assert_error!(
        view.reborrow().split_at(1, 4),
        OutOfBounds { index: 4, len: 3 }
    );
    assert_error!(
        view.reborrow().reshape(&[1; MAX_DIMS + 1]),
        TooManyDims { ndim: 65 }
    );
    assert_eq!(
        view.transpose().as_mut_slice::<i32>(),
        Err(Error::NotContiguous)
    );
    assert_eq!(values(&buffer), [0, 1, 2, 3, 4, 5]);
}

#[test]
fn the_two_parts_of_a_split_are_written_by_two_threads() {
    for index in 0..=3 {
        let mut buffer = counting(&[2, 3]);
        let mirrored = buffer
            .slice_mut(&[Slice::ALL, Slice::ALL.step(-1)])
            .unwrap();
        let (mut right, mut left) = mirrored.split_at(1, index).unwrap();
        std::thread::scope(|scope| {
            scope.spawn(move || right.fill(8).unwrap());
            left.iter_mut().unwrap().for_each(|value| *value = 9);
        });
        let row = [vec![9; 3 - index], vec![8; index]].concat();
        assert_eq!(values(&buffer), row.repeat(2));
    }
}

#[test]
fn misaligned_elements_are_filled_by_value() {
    let mut buffer = strided(1, &[2], &[6]);
    buffer.view_mut().unwrap().fill(-5).unwrap();
    assert_eq!(values(&buffer), [-5, -5]);
}

#[cfg(feature = "ndarray")]
#[test]
fn ndarray_writes_through_a_view() {
    let mut buffer = counting(&[2, 2]);
    let mut column = buffer
        .slice_mut(&[Slice::ALL.step(-1), Slice::at(1)])
        .unwrap();
    column.as_ndarray_mut::<i32>().unwrap()[[0]] = 9;
    assert_eq!(values(&buffer), [0, 1, 2, 9]);
}
