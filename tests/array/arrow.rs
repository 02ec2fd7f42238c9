use crate::{counting, values};
use arrow_buffer::ScalarBuffer;
use ndalloc::array::{Buffer, Error, Slice};

#[test]
fn arrow_shares_a_buffer_and_keeps_it_from_being_written() {
    let mut row = counting(&[2, 3]).slice(&[Slice::at(1)]).unwrap();
    let shared = row.to_arrow::<i32>().unwrap();
    assert_eq!(
        (shared.as_ptr(), &*shared),
        (row.data().cast_const().cast(), &[3, 4, 5][..])
    );
    assert_eq!(row.as_mut_slice::<i32>(), Err(Error::Shared));
    drop(shared);
    assert!(row.as_mut_slice::<i32>().is_ok());

    assert!(counting(&[0]).to_arrow::<i32>().unwrap().is_empty());
    assert_eq!(
        counting(&[2, 2]).transpose().unwrap().to_arrow::<i32>(),
        Err(Error::NotContiguous)
    );
}

#[test]
fn a_buffer_shares_arrows_values_and_outlives_them() {
    let part = ScalarBuffer::from(vec![0, 1, 2, 3]).slice(1, 2);
    let mut buffer = Buffer::from_arrow(&part).unwrap();
    assert_eq!(buffer.data().cast_const().cast(), part.as_ptr());
    drop(part);
    assert_eq!(values(&buffer), [1, 2]);
    assert_eq!(buffer.as_mut_slice::<i32>(), Err(Error::ReadOnly));
}
