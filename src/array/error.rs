//! The error type. It owns no heap memory, so reporting "out of memory" cannot fail.

use super::{DType, MAX_DIMS};
use std::fmt;

/// Why an operation on a buffer was refused. Later versions may add variants, and fields to those
/// that have any.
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
#[allow(missing_docs, reason = "each variant's line names its fields")]
pub enum Error {
    /// The heap or the handler refused `bytes` bytes.
    #[non_exhaustive]
    OutOfMemory { bytes: usize },
    /// `ndim` is more than [`MAX_DIMS`].
    #[non_exhaustive]
    TooManyDims { ndim: usize },
    /// With `axis`, of length `len`, the array would span more than `isize::MAX` bytes.
    #[non_exhaustive]
    Overflow { axis: usize, len: usize },
    /// There is no `axis` among `ndim`.
    #[non_exhaustive]
    NoSuchAxis { axis: usize, ndim: usize },
    /// A permutation names `axis` twice.
    #[non_exhaustive]
    RepeatedAxis { axis: usize },
    /// A permutation leaves out `axis`, whose length `len` is not 1.
    #[non_exhaustive]
    DroppedAxis { axis: usize, len: usize },
    /// `given` indices, slices, strides or lengths do not suit `ndim` axes.
    #[non_exhaustive]
    AxisCount { given: usize, ndim: usize },
    /// `index` lies outside `axis`, of length `len`.
    #[non_exhaustive]
    OutOfBounds {
        axis: usize,
        index: isize,
        len: usize,
    },
    /// The slice of `axis` has a step of 0.
    #[non_exhaustive]
    ZeroStep { axis: usize },
    /// `axis` has length `len`, which is neither 1 nor `target`.
    #[non_exhaustive]
    Broadcast {
        axis: usize,
        len: usize,
        target: usize,
    },
    /// There are `len` elements, and the shape holds `shape_len`.
    #[non_exhaustive]
    LenMismatch { len: usize, shape_len: usize },
    /// No single length for [`INFER`](super::INFER) makes `len` elements with the `known` ones.
    #[non_exhaustive]
    CannotInfer { len: usize, known: usize },
    /// A shape has [`INFER`](super::INFER) again at `axis`.
    #[non_exhaustive]
    RepeatedInfer { axis: usize },
    /// No strides express the new shape: reshape a [`copy`](super::Buffer::copy).
    NeedsCopy,
    /// The buffer holds `actual`, not `requested`.
    #[non_exhaustive]
    WrongType { requested: DType, actual: DType },
    /// The elements are not in C order without gaps.
    NotContiguous,
    /// The data is not aligned to `align` bytes.
    #[non_exhaustive]
    Misaligned { align: usize },
    /// The alignment `align` is not a power of two.
    #[non_exhaustive]
    BadAlignment { align: usize },
    /// The `stride` of `axis`, in bytes, is not a whole number of elements.
    #[non_exhaustive]
    FractionalStride { axis: usize, stride: isize },
    /// The buffer is read-only.
    ReadOnly,
    /// A clone, a view or an export shares the data.
    Shared,
    /// Two elements may lie in the same bytes.
    Overlapping,
    /// The pointer to `what` is null.
    #[non_exhaustive]
    Null { what: &'static str },
    /// A raw handler's `version` is 0.
    #[non_exhaustive]
    HandlerVersion { version: u8 },
    /// A DLPack tensor's `major` version is not 1.
    #[non_exhaustive]
    DlpackVersion { major: u32 },
    /// A DLPack tensor is on a `device_type` that the CPU cannot read.
    #[non_exhaustive]
    DlpackDevice { device_type: i32 },
    /// No [`DType`] has this DLPack `code`, `bits` and `lanes`.
    #[non_exhaustive]
    DlpackType { code: u8, bits: u8, lanes: u16 },
    /// A DLPack tensor has the negative `value` for `what`.
    #[non_exhaustive]
    DlpackNegative { what: &'static str, value: i64 },
    /// DLPack cannot describe `dtype`.
    #[non_exhaustive]
    NoDlpackType { dtype: DType },
    /// Legacy DLPack cannot say that a tensor must not be written.
    LegacyReadOnly,
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::OutOfMemory { bytes } => write!(f, "cannot allocate {bytes} bytes"),
            Self::TooManyDims { ndim } => {
                write!(f, "{ndim} dimensions are too many: the most is {MAX_DIMS}")
            }
            Self::Overflow { axis, len } => write!(
                f,
                "the array is too big: its size in bytes overflows at axis {axis}, of length {len}"
            ),
            Self::NoSuchAxis { axis, ndim } => {
                write!(f, "there is no axis {axis} in a {ndim}-dimensional array")
            }
            Self::RepeatedAxis { axis } => write!(f, "axis {axis} is named twice"),
            Self::DroppedAxis { axis, len } => {
                write!(f, "cannot drop axis {axis}: its length is {len}, not 1")
            }
            Self::AxisCount { given, ndim } => write!(
                f,
                "the array is {ndim}-dimensional, but the number of axes given is {given}"
            ),
            Self::OutOfBounds { axis, index, len } => {
                write!(f, "index {index} is outside axis {axis}, of length {len}")
            }
            Self::ZeroStep { axis } => write!(f, "the slice of axis {axis} has a step of 0"),
            Self::Broadcast { axis, len, target } => write!(
                f,
                "cannot broadcast axis {axis} from length {len} to {target}"
            ),
            Self::LenMismatch { len, shape_len } => {
                write!(f, "the shape holds {shape_len} elements, not {len}")
            }
            Self::CannotInfer { len, known } => write!(
                f,
                "cannot infer a length: there are {len} elements, and the other axes hold {known}"
            ),
            Self::RepeatedInfer { axis } => write!(
                f,
                "only one length can be inferred, and axis {axis} is the second"
            ),
            Self::NeedsCopy => f.write_str("no strides express this shape: it needs a copy"),
            Self::WrongType { requested, actual } => {
                write!(f, "the elements are {actual}, not {requested}")
            }
            Self::NotContiguous => f.write_str("the elements are not contiguous in C order"),
            Self::Misaligned { align } => write!(f, "the data is not aligned to {align} bytes"),
            Self::BadAlignment { align } => {
                write!(f, "an alignment must be a power of two, not {align}")
            }
            Self::FractionalStride { axis, stride } => write!(
                f,
                "the stride of axis {axis}, {stride} bytes, is not a whole number of elements"
            ),
            Self::ReadOnly => f.write_str("cannot write: the buffer is read-only"),
            Self::Shared => {
                f.write_str("cannot write: a clone, a view or an export shares the data")
            }
            Self::Overlapping => f.write_str("cannot write: the elements may overlap each other"),
            Self::Null { what } => write!(f, "the pointer to {what} is null"),
            Self::HandlerVersion { version } => {
                write!(f, "a handler's version must be at least 1, not {version}")
            }
            Self::DlpackVersion { major } => {
                write!(f, "the tensor's DLPack version is {major}, not 1")
            }
            Self::DlpackDevice { device_type } => write!(
                f,
                "the CPU cannot read a tensor on DLPack device type {device_type}"
            ),
            Self::DlpackType { code, bits, lanes } => write!(
                f,
                "no element type has DLPack code {code}, bits {bits} and lanes {lanes}"
            ),
            Self::DlpackNegative { what, value } => {
                write!(f, "the tensor's {what} is negative: {value}")
            }
            Self::NoDlpackType { dtype } => write!(f, "DLPack has no type for {dtype}"),
            Self::LegacyReadOnly => {
                f.write_str("legacy DLPack cannot mark a tensor read-only: use the versioned form")
            }
        }
    }
}

impl std::error::Error for Error {}
