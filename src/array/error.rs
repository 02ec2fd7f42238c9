//! The error type. It owns no heap memory, so reporting "out of memory" cannot fail.

use super::{DType, MAX_DIMS};
use std::fmt;

macro_rules! errors {
    (
        with_fields { $($(#[$doc:meta])* $variant:ident { $($field:ident: $type:ty),* } => $message:literal,)* }
        without { $($(#[$bare_doc:meta])* $bare:ident => $bare_message:literal,)* }
    ) => {
        /// Why an operation on a buffer was refused. Later versions may add variants, and fields to
        /// those that have any.
        ///
        /// ```
        /// use ndalloc::array::{Buffer, Error};
        ///
        /// let error = Buffer::full(&[3], 0)?.get::<i32>(&[7]).unwrap_err();
        /// assert!(matches!(error, Error::OutOfBounds { index: 7, len: 3, .. }));
        /// # Ok::<(), ndalloc::array::Error>(())
        /// ```
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        #[non_exhaustive]
        #[allow(missing_docs, reason = "each variant's message names its fields")]
        pub enum Error {
            $(#[doc = $message] #[doc = ""] $(#[$doc])* #[non_exhaustive] $variant { $($field: $type),* },)*
            $(#[doc = $bare_message] #[doc = ""] $(#[$bare_doc])* $bare,)*
        }

        impl fmt::Display for Error {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                match self {
                    $(Self::$variant { $($field),* } => write!(f, $message),)*
                    $(Self::$bare => f.write_str($bare_message),)*
                }
            }
        }
    };
}

// A variant's message is also its documentation.
errors! {
    with_fields {
        /// The heap or the handler refused.
        OutOfMemory { bytes: usize } => "cannot allocate {bytes} bytes",
        TooManyDims { ndim: usize } => "{ndim} dimensions are too many: the most is {MAX_DIMS}",
        /// It would span more than `isize::MAX` bytes.
        Overflow { axis: usize, len: usize } =>
            "the array is too big: its size in bytes overflows at axis {axis}, of length {len}",
        NoSuchAxis { axis: usize, ndim: usize } => "there is no axis {axis} in a {ndim}-dimensional array",
        RepeatedAxis { axis: usize } => "axis {axis} is named twice",
        DroppedAxis { axis: usize, len: usize } => "cannot drop axis {axis}: its length is {len}, not 1",
        /// `given` counts indices, slices, strides or lengths.
        AxisCount { given: usize, ndim: usize } =>
            "the array is {ndim}-dimensional, but the number of axes given is {given}",
        OutOfBounds { axis: usize, index: isize, len: usize } =>
            "index {index} is outside axis {axis}, of length {len}",
        ZeroStep { axis: usize } => "the slice of axis {axis} has a step of 0",
        Broadcast { axis: usize, len: usize, target: usize } =>
            "cannot broadcast axis {axis} from length {len} to {target}",
        LenMismatch { len: usize, shape_len: usize } => "the shape holds {shape_len} elements, not {len}",
        CannotInfer { len: usize, known: usize } =>
            "cannot infer a length: there are {len} elements, and the other axes hold {known}",
        RepeatedInfer { axis: usize } => "only one length can be inferred, and axis {axis} is the second",
        WrongType { requested: DType, actual: DType } => "the elements are {actual}, not {requested}",
        ViewAsBool { actual: DType } => "cannot view {actual} as bool: a bool must be 0 or 1",
        LastAxis { requested: DType } =>
            "a view as {requested} needs a contiguous last axis that holds a whole number of them",
        Misaligned { align: usize } => "the data is not aligned to {align} bytes",
        BadAlignment { align: usize } => "an alignment must be a power of two, not {align}",
        FractionalStride { axis: usize, stride: isize } =>
            "the stride of axis {axis}, {stride} bytes, is not a whole number of elements",
        Null { what: &'static str } => "the pointer to {what} is null",
        HandlerVersion { version: u8 } => "a handler's version must be at least 1, not {version}",
        /// Only a copy by a [`Driver`](super::Driver) can reach it.
        NotOnHost { device_type: i32 } => "the CPU cannot reach memory on DLPack device type {device_type}",
        Driver { code: i32 } => "the device's driver failed with code {code}",
        DlpackVersion { major: u32 } => "the tensor's DLPack version is {major}, not 1",
        /// See [`Device::new`](super::Device::new).
        DlpackDevice { device_type: i32, id: i32 } =>
            "a buffer cannot be on DLPack device type {device_type} with id {id}",
        DlpackType { code: u8, bits: u8, lanes: u16 } =>
            "no element type has DLPack code {code}, bits {bits} and lanes {lanes}",
        DlpackNegative { what: &'static str, value: i64 } => "the tensor's {what} is negative: {value}",
        NoDlpackType { dtype: DType } => "DLPack has no type for {dtype}",
    }
    without {
        /// Reshape a [`copy`](super::Buffer::copy).
        NeedsCopy => "no strides express this shape: it needs a copy",
        NotContiguous => "the elements are not contiguous in C order",
        ReadOnly => "cannot write: the buffer is read-only",
        Shared => "cannot write: a clone, a view or an export shares the data",
        Overlapping => "cannot write: the elements may overlap each other",
        LegacyReadOnly => "legacy DLPack cannot mark a tensor read-only: use the versioned form",
    }
}

impl std::error::Error for Error {}
