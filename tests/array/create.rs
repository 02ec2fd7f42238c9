use crate::{counting, message, values};
use ndalloc::array::{Buffer, BufferRef, DType, Error, LongDouble, MAX_DIMS, Order};

#[test]
fn zeros_are_zero_and_aligned_at_every_size_even_in_used_memory() {
    for len in (0..1100).chain([5000, 1 << 20]) {
        drop(Buffer::full(&[len], 0xFFu8).unwrap());
        let buffer = Buffer::zeros(&[len], DType::UInt8).unwrap();
        assert_eq!(buffer.as_slice::<u8>().unwrap(), vec![0; len]);
        assert_eq!((buffer.shape(), buffer.strides()), (&[len][..], &[1][..]));
        assert_eq!(
            buffer.data().addr() % if len < 64 { 16 } else { 64 },
            0,
            "{len}"
        );
    }
}

#[test]
fn a_larger_alignment_is_given_on_request() {
    for align in [1, 32, 256, 1 << 16] {
        let buffers = [0, 1, 100, 5000].map(|len| {
            Buffer::options()
                .align(align)
                .zeros(&[len], DType::Int8)
                .unwrap()
        });
        assert!(
            buffers
                .iter()
                .all(|buffer| buffer.data().addr() % align == 0)
        );
    }
    let odd = Buffer::options().align(24).zeros(&[1], DType::Int8);
    assert_eq!(message(odd), "an alignment must be a power of two, not 24");
}

#[test]
fn fortran_order_puts_the_first_axis_innermost() {
    let buffer = Buffer::options()
        .order(Order::F)
        .copy_slice(&[2, 3], &[0, 1, 2, 3, 4, 5])
        .unwrap();
    assert_eq!(buffer.strides(), [4, 8]);
    assert_eq!(values(&buffer), [0, 2, 4, 1, 3, 5]);
    assert!(buffer.is_contiguous(Order::F) && !buffer.is_contiguous(Order::C));
    assert_eq!(buffer.as_slice::<i32>(), Err(Error::NotContiguous));
}

#[test]
fn a_scalar_has_no_axes_and_one_element() {
    let value = [LongDouble([1; 16]), LongDouble([2; 16])];
    let scalar = Buffer::scalar(value).unwrap();
    assert_eq!(
        (scalar.ndim(), scalar.len(), scalar.dtype()),
        (0, 1, DType::ComplexLongDouble)
    );
    assert_eq!(scalar.as_slice(), Ok(&[value][..]));
}

#[test]
fn a_borrowed_scalar_is_viewed_where_it_lies() {
    let value = 2.5;
    let view = BufferRef::scalar(&value);
    assert_eq!(view.data(), (&raw const value).cast());
    assert_eq!(
        (view.shape(), view.dtype(), view.get(&[])),
        (&[][..], DType::Float64, Ok(2.5))
    );
    assert_eq!(view.copy().unwrap().get(&[]), Ok(2.5));
}

#[test]
fn types_are_listed_by_their_codes() {
    assert!(
        DType::ALL
            .iter()
            .enumerate()
            .all(|(code, &dtype)| dtype as usize == code)
    );
}

#[test]
fn impossible_shapes_say_what_is_wrong() {
    let zeros = |shape: &[usize]| Buffer::zeros(shape, DType::Float64).map(drop);
    assert_eq!(zeros(&[1; MAX_DIMS]), Ok(()));
    assert_eq!(
        message(zeros(&[1; 65])),
        "65 dimensions are too many: the most is 64"
    );
    assert_error!(
        zeros(&[1 << (usize::BITS - 4)]),
        Overflow {
            axis: 0,
            len: 1 << (usize::BITS - 4)
        }
    );
    assert_error!(
        zeros(&[1 << (usize::BITS / 2), 1 << (usize::BITS / 2)]),
        Overflow {
            axis: 1,
            len: 1 << (usize::BITS / 2)
        }
    );
    assert_error!(
        zeros(&[0, usize::MAX]),
        Overflow {
            axis: 1,
            len: usize::MAX
        }
    );
    #[cfg(target_pointer_width = "64")]
    assert_error!(
        zeros(&[1 << (usize::BITS - 5)]),
        OutOfMemory {
            bytes: 1 << (usize::BITS - 2)
        }
    );
    assert_error!(
        zeros(&[(1 << (usize::BITS - 4)) - 1]),
        OutOfMemory {
            bytes: (1 << (usize::BITS - 1)) - 8
        }
    );
    assert_eq!(
        message(Buffer::from_slice(&[2, 2], &[1u8])),
        "the shape holds 4 elements, not 1"
    );
}

#[test]
fn reading_checks_the_type_and_the_index() {
    let buffer = counting(&[2, 3]);
    assert_eq!(buffer.get(&[1, 2]), Ok(5));
    assert_eq!(
        message(buffer.get::<f32>(&[0, 0])),
        "the elements are int32, not float32"
    );
    assert_eq!(
        message(buffer.iter::<bool>()),
        "the elements are int32, not bool"
    );
    assert_eq!(
        message(buffer.get::<i32>(&[0, 3])),
        "index 3 is outside axis 1, of length 3"
    );
    assert_error!(buffer.get::<i32>(&[0]), AxisCount { given: 1, ndim: 2 });
}
