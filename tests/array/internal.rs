use crate::{counting, strided, values};
use ndalloc::array::{Buffer, DType, ScalarHeader};
use ndalloc::entry::{self, Native};
use std::ptr::NonNull;

#[test]
fn a_sole_buffer_of_any_size_becomes_a_plain_block() {
    for len in [1, 20, 256, 257, 100_000] {
        let block = counting(&[len]).into_block().unwrap().as_ptr();
        assert!(entry::usable_size(block).unwrap() >= 4 * len);
        // SAFETY: the block is ours, and starts with the elements.
        unsafe {
            let block = entry::reallocate::<Native>(block, 1 << 20, 64);
            assert_eq!(block.cast::<i32>().add(len - 1).read(), len as i32 - 1);
            entry::free::<Native>(block);
        }
    }
}

#[test]
fn shared_viewed_and_foreign_data_is_not_given_away() {
    let shared = counting(&[2]);
    let view = counting(&[2]).transpose().unwrap();
    for buffer in [shared.clone(), view, strided(0, &[2], &[4])] {
        assert_eq!(values(&buffer.into_block().unwrap_err()), [0, 1]);
    }
}

#[test]
fn a_scalar_in_the_callers_room_is_a_read_only_buffer() {
    let (mut room, value) = (ScalarHeader::uninit(), 7);
    // SAFETY: both outlive the buffers.
    let scalar = unsafe {
        Buffer::scalar_in(
            NonNull::from(&mut room),
            DType::Int32,
            NonNull::from(&value).cast(),
        )
    };
    let view = scalar.broadcast_to(&[3]).unwrap();
    assert!(
        scalar.is_read_only()
            && scalar.is_borrowed()
            && view.is_borrowed()
            && !view.copy().unwrap().is_borrowed()
    );
    assert_eq!(values(&view), [7; 3]);
}
