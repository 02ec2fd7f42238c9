//! Element types, and the Rust types that stand for them.

use std::fmt;

macro_rules! dtypes {
    ($($(#[$doc:meta])* $variant:ident = $name:literal, $size:literal, $dlpack:expr;)*) => {
        /// An element type, in the machine's byte order: bool, one of NumPy's numeric types, or one of
        /// the small floats of machine learning.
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
            $($(#[$doc])* $variant,)*
        }

        impl DType {
            /// Every type, at the index of its discriminant.
            pub const ALL: &[DType] = &[$(Self::$variant),*];

            /// Bytes in one element.
            #[inline]
            pub const fn size(self) -> usize {
                match self {
                    $(Self::$variant => $size,)*
                }
            }

            /// DLPack's `DLDataTypeCode`.
            pub(super) fn dlpack_code(self) -> Option<u8> {
                match self {
                    $(Self::$variant => $dlpack,)*
                }
            }
        }

        /// Writes the name that the type has in NumPy, or else in `ml_dtypes`.
        impl fmt::Display for DType {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad([$($name),*][*self as usize])
            }
        }
    };
}

// The name, the size and DLPack's code. Add only at the end. DLPack's floats are IEEE's, which a
// padded `long double` is not.
dtypes! {
    /// `bool`: one byte, 0 or 1.
    Bool = "bool", 1, Some(6);
    /// `i8`.
    Int8 = "int8", 1, Some(0);
    /// `i16`.
    Int16 = "int16", 2, Some(0);
    /// `i32`.
    Int32 = "int32", 4, Some(0);
    /// `i64`.
    Int64 = "int64", 8, Some(0);
    /// `u8`.
    UInt8 = "uint8", 1, Some(1);
    /// `u16`.
    UInt16 = "uint16", 2, Some(1);
    /// `u32`.
    UInt32 = "uint32", 4, Some(1);
    /// `u64`.
    UInt64 = "uint64", 8, Some(1);
    /// [`Half`], or `half::f16` with the feature `half`.
    Float16 = "float16", 2, Some(2);
    /// `f32`.
    Float32 = "float32", 4, Some(2);
    /// `f64`.
    Float64 = "float64", 8, Some(2);
    /// [`LongDouble`].
    LongDouble = "longdouble", 16, None;
    /// `[f32; 2]`, the real part first.
    Complex64 = "complex64", 8, Some(5);
    /// `[f64; 2]`.
    Complex128 = "complex128", 16, Some(5);
    /// `[LongDouble; 2]`.
    ComplexLongDouble = "clongdouble", 32, None;
    /// `half::bf16`, with the feature `half`.
    BFloat16 = "bfloat16", 2, Some(4);
    /// 3 bits of exponent and 4 of mantissa. To read any 8-bit float, view it as `UInt8`.
    Float8E3M4 = "float8_e3m4", 1, Some(7);
    /// 4 bits of exponent and 3 of mantissa.
    Float8E4M3 = "float8_e4m3", 1, Some(8);
    /// As `Float8E4M3Fnuz`, with an exponent bias of 11.
    Float8E4M3B11Fnuz = "float8_e4m3b11fnuz", 1, Some(9);
    /// As `Float8E4M3`, with no infinities.
    Float8E4M3Fn = "float8_e4m3fn", 1, Some(10);
    /// As `Float8E4M3`, with no infinities and no negative zero.
    Float8E4M3Fnuz = "float8_e4m3fnuz", 1, Some(11);
    /// 5 bits of exponent and 2 of mantissa.
    Float8E5M2 = "float8_e5m2", 1, Some(12);
    /// As `Float8E5M2`, with no infinities and no negative zero.
    Float8E5M2Fnuz = "float8_e5m2fnuz", 1, Some(13);
    /// An exponent alone: a power of two, for scaling.
    Float8E8M0Fnu = "float8_e8m0fnu", 1, Some(14);
}

impl DType {
    /// The alignment of one element. It is the same on every target, though some ask for less.
    #[inline]
    pub const fn align(self) -> usize {
        match self {
            Self::Complex64 | Self::Complex128 | Self::ComplexLongDouble => self.size() / 2,
            _ => self.size(),
        }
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

#[cfg(feature = "half")]
elements! {
    half::f16 => Float16,
    half::bf16 => BFloat16,
}
