//! Views as another type, and vectors.

use crate::{counting, message, values};
use ndalloc::array::{Buffer, DType, Error, Slice};

#[test]
fn a_view_as_a_type_of_the_same_size_keeps_any_strides() {
    let turned = Buffer::from_slice(&[2, 2], &[1_f32, 2., 3., 4.])
        .unwrap()
        .transpose()
        .unwrap();
    let bits = turned.view_as(DType::UInt32).unwrap();
    assert_eq!(
        bits.to_vec::<u32>().unwrap(),
        [1_f32, 3., 2., 4.].map(f32::to_bits)
    );
    assert_eq!(bits.data(), turned.data());
}

#[test]
fn a_view_as_a_type_of_another_size_changes_the_last_axis() {
    let rows = counting(&[3, 4]).slice(&[Slice::ALL.step(-2)]).unwrap();
    for (dtype, len) in [
        (DType::Float8E5M2, 16),
        (DType::BFloat16, 8),
        (DType::Complex128, 1),
    ] {
        let view = rows.view_as(dtype).unwrap();
        assert_eq!(
            (view.shape(), view.strides()),
            (&[2, len][..], &[-32, dtype.size() as isize][..])
        );
        assert_eq!(values(&view.view_as(DType::Int32).unwrap()), values(&rows));
    }
    assert_eq!(
        counting(&[3, 0]).view_as(DType::Int64).unwrap().shape(),
        [3, 0]
    );
    for refused in [
        counting(&[]),
        counting(&[2, 3]),
        counting(&[2, 2]).transpose().unwrap(),
    ] {
        assert_error!(
            refused.view_as(DType::Int64),
            LastAxis {
                requested: DType::Int64
            }
        );
    }
}

#[test]
fn no_view_can_make_an_invalid_bool() {
    assert_eq!(
        message(Buffer::full(&[2], 2_u8).unwrap().view_as(DType::Bool)),
        "cannot view uint8 as bool: a bool must be 0 or 1"
    );
    let mut bytes = Buffer::full(&[2], true)
        .unwrap()
        .view_as(DType::UInt8)
        .unwrap();
    assert_eq!(bytes.as_slice::<u8>(), Ok(&[1, 1][..]));
    assert_eq!(bytes.as_mut_slice::<u8>(), Err(Error::ReadOnly));
}

#[cfg(feature = "half")]
#[test]
fn the_types_of_half_are_elements() {
    let brain = Buffer::full(&[2], half::bf16::ONE).unwrap();
    assert_eq!(brain.dtype(), DType::BFloat16);
    assert_eq!(
        brain.view_as(DType::UInt16).unwrap().get(&[1]),
        Ok(0x3f80_u16)
    );
    let ieee = Buffer::scalar(half::f16::ONE).unwrap();
    assert_eq!(ieee.get(&[]), Ok(ndalloc::array::Half(0x3c00)));
}

/// A buffer over a vector of 0 to 5 that has spare room, and the vector's address.
fn over_vector() -> (Buffer, *const i32) {
    let mut vector = Vec::with_capacity(10);
    vector.extend(0..6);
    let address = vector.as_ptr();
    (Buffer::from_vec(&[2, 3], vector).unwrap(), address)
}

#[test]
fn a_vector_comes_back_in_place_from_its_only_reference() {
    let (buffer, address) = over_vector();
    let (error, buffer) = buffer.into_vec::<f32>().unwrap_err();
    assert!(matches!(error, Error::WrongType { .. }));
    let first_row = { buffer }.slice(&[Slice::at(0)]).unwrap();
    let vector = first_row.into_vec::<i32>().unwrap();
    assert_eq!(
        (vector.as_ptr(), vector.capacity(), &*vector),
        (address, 10, &[0, 1, 2][..])
    );
    assert_eq!(
        Buffer::from_vec(&[0], Vec::<u8>::new())
            .unwrap()
            .into_vec::<u8>()
            .unwrap(),
        []
    );
}

#[test]
fn any_other_buffer_is_copied_to_a_vector() {
    let (shared, address) = over_vector();
    let copy = shared.clone().into_vec::<i32>().unwrap();
    assert_ne!(copy.as_ptr(), address);
    let bytes = { shared }.view_as(DType::UInt8).unwrap();
    let bytes = bytes.into_vec::<u8>().unwrap();
    assert_ne!(bytes.as_ptr(), address.cast());

    let turned = over_vector().0.transpose().unwrap();
    assert_eq!(turned.into_vec::<i32>().unwrap(), [0, 3, 1, 4, 2, 5]);
    let last_row = over_vector().0.slice(&[Slice::at(1)]).unwrap();
    assert_eq!(last_row.into_vec::<i32>().unwrap(), [3, 4, 5]);
    assert!(
        counting(&[999])
            .into_vec::<i32>()
            .unwrap()
            .into_iter()
            .eq(0..999)
    );
}
