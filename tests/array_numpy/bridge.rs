//! `ndalloc::array` as a shared library for the Python tests beside this file.
//!
//! A buffer crosses as one pointer, which is null after an error.

#![allow(
    clippy::missing_safety_doc,
    reason = "the tests pass what each name says"
)]

use ndalloc::array::dlpack::{DLManagedTensor, DLManagedTensorVersioned};
use ndalloc::array::{Buffer, DType, Device, Error, Order, Slice};
use std::cell::Cell;
use std::mem::ManuallyDrop;
use std::ptr::NonNull;

type Borrowed = ManuallyDrop<Buffer>;

thread_local!(static ERROR: Cell<Option<Error>> = const { Cell::new(None) });

fn record<T>(result: Result<T, Error>) -> Option<T> {
    ERROR.set(result.as_ref().err().copied());
    result.ok()
}

/// A borrowed array of words.
#[repr(C)]
pub struct List<T>(*const T, usize);

impl<T> List<T> {
    fn get(&self) -> &[T] {
        // SAFETY: the tests make lists from live arrays.
        unsafe { std::slice::from_raw_parts(self.0, self.1) }
    }
}

/// What a buffer says of itself.
#[repr(C)]
pub struct Description {
    data: *mut u8,
    shape: List<usize>,
    strides: List<isize>,
    device_type: i32,
    dtype: u8,
    read_only: bool,
    shared: bool,
    c_contiguous: bool,
    f_contiguous: bool,
}

macro_rules! export {
    ($(fn $name:ident($($parameters:tt)*) -> $result:ty $body:block)*) => {$(
        #[doc(hidden)]
        #[unsafe(no_mangle)]
        #[allow(improper_ctypes_definitions, reason = "a `Buffer` is one non-null pointer")]
        pub unsafe extern "C" fn $name($($parameters)*) -> $result $body
    )*};
}

export! {
    fn needed_copy() -> bool { ERROR.get() == Some(Error::NeedsCopy) }
    fn live_bytes() -> usize { ndalloc::stats().live_bytes }
    fn release(buffer: Buffer) -> () { drop(buffer) }

    fn zeros(dtype: u8, shape: List<usize>) -> Option<Buffer> {
        record(Buffer::zeros(shape.get(), DType::ALL[usize::from(dtype)]))
    }

    fn wrap(data: *mut u8, dtype: u8, shape: List<usize>, strides: List<isize>) -> Option<Buffer> {
        let dtype = DType::ALL[usize::from(dtype)];
        // SAFETY: the tests keep the array alive.
        record(unsafe { Buffer::from_raw_parts(data, dtype, shape.get(), Some(strides.get()), false, || ()) })
    }

    fn describe(buffer: Borrowed) -> Description {
        Description {
            data: buffer.data(),
            shape: List(buffer.shape().as_ptr(), buffer.ndim()),
            strides: List(buffer.strides().as_ptr(), buffer.ndim()),
            device_type: buffer.device().device_type(),
            dtype: buffer.dtype() as u8,
            read_only: buffer.is_read_only(),
            shared: buffer.is_shared(),
            c_contiguous: buffer.is_contiguous(Order::C),
            f_contiguous: buffer.is_contiguous(Order::F),
        }
    }

    fn copy(buffer: Borrowed) -> Option<Buffer> { record(buffer.copy()) }
    fn view_as(buffer: Borrowed, dtype: u8) -> Option<Buffer> { record(buffer.view_as(DType::ALL[usize::from(dtype)])) }
    fn with_device(buffer: Borrowed, device_type: i32) -> Option<Buffer> {
        // SAFETY: the tests name only devices that the CPU can reach.
        record(Device::new(device_type, 0).and_then(|device| unsafe { buffer.with_device(device) }))
    }
    fn permute(buffer: Borrowed, axes: List<usize>) -> Option<Buffer> { record(buffer.permute(axes.get())) }
    fn reshape(buffer: Borrowed, shape: List<usize>) -> Option<Buffer> { record(buffer.reshape(shape.get())) }
    fn broadcast(buffer: Borrowed, shape: List<usize>) -> Option<Buffer> { record(buffer.broadcast_to(shape.get())) }

    // Four words an axis: whether it is one position, then start, stop and step. The least word is `None`.
    fn slice(buffer: Borrowed, words: List<isize>) -> Option<Buffer> {
        let bound = |word| (word != isize::MIN).then_some(word);
        let slices = words.get().as_chunks().0.iter().map(|&[at, start, stop, step]| {
            if at == 1 { Slice::at(start) } else { Slice::new(bound(start), bound(stop), step) }
        });
        record(buffer.slice(&slices.collect::<Vec<_>>()))
    }

    fn to_dlpack(buffer: Borrowed) -> Option<NonNull<DLManagedTensorVersioned>> { record(buffer.to_dlpack()) }
    fn to_dlpack_legacy(buffer: Borrowed) -> Option<NonNull<DLManagedTensor>> { record(buffer.to_dlpack_legacy()) }

    fn from_dlpack(managed: NonNull<DLManagedTensorVersioned>) -> Option<Buffer> {
        // SAFETY: the tests hand over the tensor of a fresh capsule.
        record(unsafe { Buffer::from_dlpack(managed) })
    }

    fn from_dlpack_legacy(managed: NonNull<DLManagedTensor>) -> Option<Buffer> {
        // SAFETY: as above.
        record(unsafe { Buffer::from_dlpack_legacy(managed) })
    }
}
