//! Element types, and the Rust types that stand for them.

use std::fmt;

/// One of NumPy's numeric types, or bool, in the machine's byte order.
///
/// The discriminants never change: C programs and other copies of the library read them.
///
/// ```
/// use ndalloc::array::DType;
///
/// assert_eq!(DType::Complex64.size(), 8);
/// assert_eq!(DType::Complex64.to_string(), "complex64");
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
#[repr(u8)]
pub enum DType {
    /// `bool`: one byte, 0 or 1.
    Bool = 0,
    /// `i8`.
    Int8 = 1,
    /// `i16`.
    Int16 = 2,
    /// `i32`.
    Int32 = 3,
    /// `i64`.
    Int64 = 4,
    /// `u8`.
    UInt8 = 5,
    /// `u16`.
    UInt16 = 6,
    /// `u32`.
    UInt32 = 7,
    /// `u64`.
    UInt64 = 8,
    /// [`Half`].
    Float16 = 9,
    /// `f32`.
    Float32 = 10,
    /// `f64`.
    Float64 = 11,
    /// [`LongDouble`].
    LongDouble = 12,
    /// `[f32; 2]`, the real part first.
    Complex64 = 13,
    /// `[f64; 2]`.
    Complex128 = 14,
    /// `[LongDouble; 2]`.
    ComplexLongDouble = 15,
}

impl DType {
    /// Every type, at the index of its discriminant.
    pub const ALL: &[DType] = &[
        Self::Bool,
        Self::Int8,
        Self::Int16,
        Self::Int32,
        Self::Int64,
        Self::UInt8,
        Self::UInt16,
        Self::UInt32,
        Self::UInt64,
        Self::Float16,
        Self::Float32,
        Self::Float64,
        Self::LongDouble,
        Self::Complex64,
        Self::Complex128,
        Self::ComplexLongDouble,
    ];

    /// Bytes in one element.
    #[inline]
    pub const fn size(self) -> usize {
        match self {
            Self::Bool | Self::Int8 | Self::UInt8 => 1,
            Self::Int16 | Self::UInt16 | Self::Float16 => 2,
            Self::Int32 | Self::UInt32 | Self::Float32 => 4,
            Self::Int64 | Self::UInt64 | Self::Float64 | Self::Complex64 => 8,
            Self::LongDouble | Self::Complex128 => 16,
            Self::ComplexLongDouble => 32,
        }
    }

    /// The alignment of one element. It is the same on every target, though some ask for less.
    #[inline]
    pub const fn align(self) -> usize {
        match self {
            Self::Complex64 | Self::Complex128 | Self::ComplexLongDouble => self.size() / 2,
            _ => self.size(),
        }
    }
}

/// Writes a name that `numpy.dtype` accepts.
impl fmt::Display for DType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const NAMES: [&str; DType::ALL.len()] = [
            "bool",
            "int8",
            "int16",
            "int32",
            "int64",
            "uint8",
            "uint16",
            "uint32",
            "uint64",
            "float16",
            "float32",
            "float64",
            "longdouble",
            "complex64",
            "complex128",
            "clongdouble",
        ];
        f.pad(NAMES[*self as usize])
    }
}

/// The bits of an IEEE 754 half-precision number.
///
/// ```
/// use ndalloc::array::{Buffer, DType, Half};
///
/// let ones = Buffer::full(&[3], Half(0x3c00))?;
/// assert_eq!(ones.dtype(), DType::Float16);
/// # Ok::<(), ndalloc::array::Error>(())
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(transparent)]
pub struct Half(pub u16);

/// The bytes of a C `long double`.
///
/// On Windows and on macOS for Arm, NumPy's has only 8 bytes, which are the first of these. Both parts of a
/// complex one then lie in the first `LongDouble` of the pair.
///
/// ```
/// use ndalloc::array::{Buffer, DType, LongDouble};
///
/// let zeros = Buffer::zeros(&[3], DType::LongDouble)?;
/// assert_eq!(zeros.get::<LongDouble>(&[0])?, LongDouble([0; 16]));
/// # Ok::<(), ndalloc::array::Error>(())
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(C, align(16))]
pub struct LongDouble(pub [u8; 16]);

/// A Rust type laid out as one [`DType`]. Only this crate can implement it.
///
/// ```
/// use ndalloc::array::{Buffer, Element, Error};
///
/// fn zeros<T: Element>(len: usize) -> Result<Buffer, Error> {
///     Buffer::zeros(&[len], T::DTYPE)
/// }
///
/// assert_eq!(zeros::<u16>(2)?.as_slice::<u16>()?, [0, 0]);
/// # Ok::<(), ndalloc::array::Error>(())
/// ```
pub trait Element: Copy + Send + Sync + 'static + sealed::Sealed {
    /// The type that it stands for.
    const DTYPE: DType;
}

mod sealed {
    /// Unsafe code relies on these types having no padding, and on every bit pattern being a valid
    /// value except in `bool`.
    pub trait Sealed {}
}

macro_rules! elements {
    ($($rust:ty => $dtype:ident),* $(,)?) => {$(
        impl sealed::Sealed for $rust {}
        impl Element for $rust {
            const DTYPE: DType = DType::$dtype;
        }
        const _: () = assert!(
            size_of::<$rust>() == DType::$dtype.size() && align_of::<$rust>() <= DType::$dtype.align()
        );
    )*};
}

elements! {
    bool => Bool,
    i8 => Int8, i16 => Int16, i32 => Int32, i64 => Int64,
    u8 => UInt8, u16 => UInt16, u32 => UInt32, u64 => UInt64,
    Half => Float16, f32 => Float32, f64 => Float64, LongDouble => LongDouble,
    [f32; 2] => Complex64, [f64; 2] => Complex128, [LongDouble; 2] => ComplexLongDouble,
}

#[cfg(feature = "ndarray")]
elements! {
    num_complex::Complex32 => Complex64,
    num_complex::Complex64 => Complex128,
}
