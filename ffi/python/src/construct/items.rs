//! Reads a dtype's fields, to tell whether an array of it can be made by hand.
//!
//! The fields are those of NumPy's `PyArray_Descr`, whose order changed in 2.0. Like
//! [`super::layout`], this is used only under the releases with which the tests have been run.

use std::ffi::{c_int, c_void};

use pyo3::ffi::PyObject;
use pyo3::prelude::*;

use super::Known;

/// Values of `type_num`.
mod number {
    use std::ffi::c_int;
    use std::ops::Range;

    /// Other dtypes, `StringDType` among them, can have code of their own run for a new array.
    pub const BUILT_IN: Range<c_int> = 0..24;
    pub const OBJECT: c_int = 17;
    pub const BYTES: c_int = 18;
    pub const TEXT: c_int = 19;
    pub const DATETIME: c_int = 21;
    pub const TIMEDELTA: c_int = 22;
}

/// The flag with which a dtype asks for zeroed memory, even from `empty`.
const NEEDS_INIT: u64 = 0x08;
/// `NEEDS_INIT`, `NEEDS_PYAPI` and `ALIGNED_STRUCT`. A dtype with any other flag may hold references.
const PLAIN_FLAGS: u64 = NEEDS_INIT | 0x10 | 0x80;
/// `NPY_FR_GENERIC`.
const NO_UNIT: c_int = 14;
/// What all array data is aligned to.
const MOST_ALIGN: usize = ndalloc::entry::array_align(0);

/// What every dtype starts with.
#[repr(C)]
struct Head {
    object: PyObject,
    scalar_type: *mut PyObject,
    kind_code_and_byte_order: [u8; 3],
    flags_in_1: u8,
    number: c_int,
}

/// A built-in dtype in NumPy 1.
#[repr(C)]
struct Fields1 {
    head: Head,
    size: c_int,
    align: c_int,
    subarray: *const c_void,
    fields_names_functions_and_metadata: [usize; 4],
    time: *const TimeMetadata,
}

/// A built-in dtype in NumPy 2, which calls it `_PyArray_LegacyDescr`.
#[repr(C)]
struct Fields2 {
    head: Head,
    flags: u64,
    size: isize,
    align: isize,
    metadata_hash_and_reserved: [usize; 4],
    subarray: *const c_void,
    fields_and_names: [usize; 2],
    time: *const TimeMetadata,
}

/// The start of `PyArray_DatetimeDTypeMetaData`.
#[repr(C)]
struct TimeMetadata {
    functions_and_reserved: [usize; 4],
    unit: c_int,
}

/// What a new array needs to know of its dtype.
pub(super) struct Items {
    pub size: usize,
    pub must_be_zeroed: bool,
    /// Whether each item is one reference to a Python object. Otherwise it holds none.
    pub are_objects: bool,
}

impl Items {
    /// The dtype that NumPy gives a new array when it is asked for `dtype`, and its items.
    ///
    /// None if NumPy has more to do than allocate the data and fill it with zeros or objects, as
    /// for a subarray dtype, a time with no unit, or a record that holds objects.
    ///
    /// # Safety
    /// `dtype` is a `numpy.dtype`, and NumPy's release is a tested one.
    #[inline]
    pub unsafe fn of<'a, 'py>(
        mut object: &'a Bound<'py, PyAny>,
        known: &'a Known,
    ) -> Option<(&'a Bound<'py, PyAny>, Self)> {
        let dtype = object.as_ptr();
        // SAFETY: every dtype has the head, and a built-in one has its release's other fields.
        let (number, flags, mut size, align, subarray, time) = unsafe {
            let number = (*dtype.cast::<Head>()).number;
            if !number::BUILT_IN.contains(&number) {
                return None;
            } else if known.numpy.release.0 == 1 {
                let it = dtype.cast::<Fields1>();
                let flags = (*it).head.flags_in_1.into();
                let (size, align) = ((*it).size as usize, (*it).align as usize);
                (number, flags, size, align, (*it).subarray, (*it).time)
            } else {
                let it = dtype.cast::<Fields2>();
                let (size, align) = ((*it).size as usize, (*it).align as usize);
                (number, (*it).flags, size, align, (*it).subarray, (*it).time)
            }
        };
        if size == 0 {
            let shortest = match number {
                // NumPy 1 keeps the byte order and metadata of the dtype that it replaces.
                _ if known.numpy.release.0 == 1 => return None,
                number::BYTES => &known.dtypes.one_byte,
                number::TEXT => &known.dtypes.one_character,
                _ => return None,
            };
            (object, size) = (shortest.object.bind(object.py()), shortest.item_size);
        }
        let is_time = matches!(number, number::DATETIME | number::TIMEDELTA);
        // SAFETY: a time's metadata is of this type, and lasts as long as the dtype.
        let lacks_unit = is_time && unsafe { time.as_ref() }?.unit == NO_UNIT;
        let is_replaced = !subarray.is_null() || lacks_unit;
        let is_aligned = align <= MOST_ALIGN && size.is_multiple_of(align);
        let are_objects = number == number::OBJECT;
        let is_plain = are_objects || flags & !PLAIN_FLAGS == 0;
        let items = Self {
            size,
            must_be_zeroed: flags & NEEDS_INIT != 0,
            are_objects,
        };
        (is_plain && is_aligned && !is_replaced).then_some((object, items))
    }
}
