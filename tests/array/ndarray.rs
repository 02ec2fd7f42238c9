use crate::{counting, strided, values};
use ndalloc::array::{Buffer, BufferRef, DType, Error, Slice};
use ndarray::{array, s};
use num_complex::Complex64;

#[test]
fn ndarray_sees_the_same_elements_through_any_whole_strides() {
    let mut random = fastrand::Rng::with_seed(5);
    for _ in 0..2000 {
        let shape = [(); 3].map(|()| random.usize(0..4));
        let mut buffer = strided(128, &shape, &[(); 3].map(|()| 4 * random.isize(-5..=5)));
        let expected = values(&buffer);
        let view = buffer.as_ndarray::<i32>().unwrap();
        assert_eq!(view.shape(), shape);
        assert!(view.iter().eq(&expected));
        match buffer.as_ndarray_mut::<i32>() {
            Ok(view) => assert!(view.iter().eq(&expected)),
            Err(error) => assert_eq!(error, Error::Overlapping),
        }
    }
}

#[test]
fn ndarray_writes_into_part_of_a_buffer() {
    let mut buffer = counting(&[2, 3]).slice(&[Slice::ALL.step(-1)]).unwrap();
    buffer
        .as_ndarray_mut()
        .unwrap()
        .slice_mut(s![.., 1])
        .assign(&array![7, 8]);
    assert_eq!(values(&buffer), [3, 7, 5, 0, 8, 2]);
}

#[test]
fn complex_scalars_are_viewed_as_complex() {
    let view = BufferRef::scalar(&[1.0, 2.0])
        .as_ndarray::<Complex64>()
        .unwrap();
    assert_eq!(view.sum(), Complex64::new(1.0, 2.0));
}

#[test]
fn only_strides_that_are_followed_must_be_whole() {
    assert!(
        strided(0, &[1, 2], &[isize::MIN, 4])
            .as_ndarray::<i32>()
            .is_ok()
    );
    let base = counting(&[8]);
    // SAFETY: `base` outlives the buffer, and is not written.
    let pairs = unsafe {
        Buffer::from_raw_parts(
            base.data(),
            DType::Complex64,
            &[2],
            Some(&[12]),
            true,
            || (),
        )
    };
    assert_error!(
        pairs.unwrap().as_ndarray::<[f32; 2]>(),
        FractionalStride {
            axis: 0,
            stride: 12
        }
    );
}
