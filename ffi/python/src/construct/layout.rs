//! Makes an `ndarray` by filling in its fields.
//!
//! This relies on more than NumPy promises: that an array is freed by `PyObject_Free`, its shape
//! and strides together by `PyMem_RawFree`, and its data through its handler. So it is done only
//! under the releases with which the tests have been run.

use std::ffi::{c_int, c_uint, c_void};
use std::mem::transmute;
use std::ops::RangeInclusive;
use std::ptr::{self, NonNull};

use ndalloc::array::Order;
use ndalloc::entry;
use pyo3::ffi;
use pyo3::prelude::*;
use pyo3::types::{PyCapsule, PyType};

use super::dtypes::Dtype;
use super::{Made, inline};
use crate::capsules::own_capsule;
use crate::handler::Handler;
use crate::numpy::{Array, NumPy, Release, flag};
use crate::os::python_symbol;

const TESTED: RangeInclusive<Release> = (1, 26)..=(2, 5);

/// With its header and padding, this much stays within the 512 bytes up to which CPython's object
/// allocator uses its free lists.
const MOST_INLINE: usize = 256;
/// CPython's object allocator aligns a block to this, if its size is a multiple of this.
const OBJECT_ALIGN: usize = 16;
/// Room for the fields and the word that [`inline::mark`] writes.
const INLINE_OFFSET: usize =
    (size_of::<Array>() + size_of::<usize>()).next_multiple_of(OBJECT_ALIGN);

type RawMalloc = unsafe extern "C" fn(size: usize) -> *mut isize;
type RawFree = unsafe extern "C" fn(block: *mut isize);
type Track = unsafe extern "C" fn(domain: c_uint, address: usize, size: usize) -> c_int;

pub(super) struct Layout {
    array_type: Py<PyType>,
    inline_capsule: Py<PyCapsule>,
    heap_capsule: Py<PyCapsule>,
    tracemalloc_domain: c_uint,
    raw_malloc: RawMalloc,
    raw_free: RawFree,
    track: Track,
}

impl Layout {
    pub fn if_tested(py: Python<'_>, numpy: &NumPy) -> PyResult<Option<Self>> {
        let object_size: usize = numpy.array_type.getattr(py, "__basicsize__")?.extract(py)?;
        if !TESTED.contains(&numpy.release) || object_size != size_of::<Array>() {
            return Ok(None);
        }
        // Neither checked mode nor a tool can guard data that lies inside the object.
        if entry::guards_blocks() {
            return Ok(None);
        }
        // An abi3 wheel may not link to these, as they are outside Python 3.10's stable ABI.
        let (Some(raw_malloc), Some(raw_free), Some(track)) = (
            python_symbol(c"PyMem_RawMalloc"),
            python_symbol(c"PyMem_RawFree"),
            python_symbol(c"PyTraceMalloc_Track"),
        ) else {
            return Ok(None);
        };
        Ok(Some(Self {
            array_type: numpy.array_type.clone_ref(py),
            inline_capsule: inline::HANDLER.to_capsule(py)?.unbind(),
            heap_capsule: own_capsule(py)?.clone().unbind(),
            tracemalloc_domain: numpy
                .module
                .bind(py)
                .getattr("lib")?
                .getattr("tracemalloc_domain")?
                .extract()?,
            // SAFETY: this is the documented signature of `PyMem_RawMalloc`.
            raw_malloc: unsafe { transmute::<NonNull<c_void>, RawMalloc>(raw_malloc) },
            // SAFETY: this is the documented signature of `PyMem_RawFree`.
            raw_free: unsafe { transmute::<NonNull<c_void>, RawFree>(raw_free) },
            // SAFETY: this is the documented signature of `PyTraceMalloc_Track`.
            track: unsafe { transmute::<NonNull<c_void>, Track>(track) },
        }))
    }

    /// A contiguous, writeable array that owns its data. None for one that is empty or too large.
    #[inline(always)]
    pub fn array(
        &self,
        py: Python<'_>,
        dtype: &Dtype,
        shape: &[isize],
        order: Order,
        zeroed: bool,
    ) -> Made {
        let size = shape
            .iter()
            .try_fold(dtype.item_size as isize, |size, &length| {
                size.checked_mul(length).filter(|&size| size > 0)
            })? as usize;
        let array = match size {
            ..=MOST_INLINE => self.with_inline_data(dtype, size, zeroed)?,
            _ => self.with_heap_data(py, dtype, size, zeroed)?,
        };
        // SAFETY: the array is new, and valid as it stands with rank 0, so NumPy can free it.
        unsafe {
            if self.finish(array, dtype, shape, order).is_none() {
                ffi::Py_DECREF(array.cast());
                return None;
            }
        }
        NonNull::new(array.cast())
    }

    /// As [`Self::array`], but the data is always a block of the heap, and the array may be empty.
    #[inline]
    pub fn array_on_heap(
        &self,
        py: Python<'_>,
        dtype: &Dtype,
        shape: &[isize],
        order: Order,
        zeroed: bool,
    ) -> Made {
        // NumPy refuses even an empty array if its other lengths make it too large.
        let size = (shape.iter().filter(|&&length| length != 0))
            .try_fold(dtype.item_size as isize, |size, &length| {
                size.checked_mul(length).filter(|&size| size > 0)
            })? as usize;
        // Even an empty array gets room for one reference. If `finish` fails, NumPy frees it as an
        // array of rank 0, and so reads one item if the items are objects.
        let is_empty = shape.contains(&0);
        let size = if is_empty { size_of::<usize>() } else { size };
        let array = self.with_heap_data(py, dtype, size, zeroed)?;
        // SAFETY: the array is new, and valid as it stands with rank 0, so NumPy can free it. Once
        // finished, it has a stride for each length.
        unsafe {
            if self.finish(array, dtype, shape, order).is_none() {
                ffi::Py_DECREF(array.cast());
                return None;
            }
            // NumPy gives an empty array strides of 0.
            if is_empty {
                (*array).strides.write_bytes(0, shape.len());
            }
        }
        NonNull::new(array.cast())
    }

    /// Calls `with` on the lengths that NumPy reads in `shape`, or gives NumPy's error.
    #[inline]
    pub fn with_lengths<T>(
        &self,
        numpy: &NumPy,
        shape: Borrowed<'_, '_, PyAny>,
        with: impl FnOnce(&[isize]) -> PyResult<T>,
    ) -> PyResult<T> {
        let lengths = numpy.convert_shape(shape)?;
        // SAFETY: the lengths are ours. Their block is null or from `PyMem_RawMalloc`, as an array's
        // shape is, and the slice does not outlive the call.
        unsafe {
            let result = with(NonNull::new(lengths.start).map_or(&[], |start| {
                NonNull::slice_from_raw_parts(start, lengths.count as usize).as_ref()
            }));
            (self.raw_free)(lengths.start);
            result
        }
    }

    /// A writeable array that owns `data`. After None, `data` is still the caller's.
    ///
    /// # Safety
    /// `data` is a block of the heap that fits `shape`, and the caller gives it up on success.
    #[inline(always)]
    pub unsafe fn array_around(
        &self,
        data: *mut u8,
        dtype: &Dtype,
        shape: &[isize],
        order: Order,
    ) -> Made {
        // SAFETY: `data` is a block of the heap that fits `shape`, as this function requires, so the
        // heap's handler can free it. On failure, clearing `OWNS_DATA` stops NumPy from freeing it.
        unsafe {
            let block = NonNull::new(ffi::PyObject_Malloc(size_of::<Array>()))?.as_ptr();
            let array = self.initialize(block, dtype, data, &self.heap_capsule);
            if self.finish(array, dtype, shape, order).is_none() {
                (*array).flags &= !flag::OWNS_DATA;
                ffi::Py_DECREF(array.cast());
                return None;
            }
            NonNull::new(array.cast())
        }
    }

    #[inline(always)]
    fn with_inline_data(&self, dtype: &Dtype, size: usize, zeroed: bool) -> Option<*mut Array> {
        let align = entry::array_align(size);
        let room = align - OBJECT_ALIGN + size.next_multiple_of(OBJECT_ALIGN);
        // SAFETY: we are attached. The block has room for the fields, the mark, and `size` bytes
        // from the next multiple of `align` on.
        unsafe {
            let block = NonNull::new(ffi::PyObject_Malloc(INLINE_OFFSET + room))?.as_ptr();
            let data = block
                .cast::<u8>()
                .map_addr(|start| (start + INLINE_OFFSET + align - 1) & !(align - 1));
            inline::mark(data, size);
            if zeroed {
                data.write_bytes(0, size);
            }
            Some(self.initialize(block, dtype, data, &self.inline_capsule))
        }
    }

    #[inline(never)]
    fn with_heap_data(
        &self,
        py: Python<'_>,
        dtype: &Dtype,
        size: usize,
        zeroed: bool,
    ) -> Option<*mut Array> {
        // SAFETY: we are attached, and our capsule always points to a static handler. It is read
        // as NumPy will read it to free the data, so that one handler sees both calls.
        unsafe {
            let handler = Handler::in_capsule(self.heap_capsule.bind(py))
                .ok()?
                .as_ref();
            let block = NonNull::new(ffi::PyObject_Malloc(size_of::<Array>()))?.as_ptr();
            let data = match zeroed {
                true => (handler.calloc)(handler.context, size, 1),
                false => (handler.malloc)(handler.context, size),
            };
            if data.is_null() {
                ffi::PyObject_Free(block);
                return None;
            }
            Some(self.initialize(block, dtype, data, &self.heap_capsule))
        }
    }

    /// Turns `block` into an array of rank 0.
    ///
    /// # Safety
    /// `block` is fresh from `PyObject_Malloc` and fits an `Array`, and `handler` can free `data`.
    #[inline(always)]
    unsafe fn initialize(
        &self,
        block: *mut c_void,
        dtype: &Dtype,
        data: *mut u8,
        handler: &Py<PyCapsule>,
    ) -> *mut Array {
        let array = block.cast::<Array>();
        // SAFETY: `block` is unused and fits an `Array`, as this function requires. All zeros is
        // valid for each field, and the array takes its own references to the dtype and the handler.
        unsafe {
            ptr::write_bytes(array, 0, 1);
            ffi::PyObject_Init(array.cast(), self.array_type.as_ptr().cast());
            (*array).data = data;
            (*array).dtype = ffi::Py_NewRef(dtype.object.as_ptr());
            (*array).handler = ffi::Py_NewRef(handler.as_ptr());
            (*array).flags = flag::C_CONTIGUOUS
                | flag::F_CONTIGUOUS
                | flag::OWNS_DATA
                | flag::ALIGNED
                | flag::WRITEABLE;
        }
        array
    }

    /// Gives the array its shape, and shows its data to tracemalloc as NumPy would.
    ///
    /// # Safety
    /// `array` is fresh from [`Self::initialize`], and its data fits `shape`.
    #[inline(always)]
    unsafe fn finish(
        &self,
        array: *mut Array,
        dtype: &Dtype,
        shape: &[isize],
        order: Order,
    ) -> Option<()> {
        // SAFETY: nobody else has seen the array.
        let array = unsafe { &mut *array };
        let rank = shape.len();
        let mut size = dtype.item_size as isize;
        if rank > 0 {
            // The shape and strides need a block of their own, which NumPy may free or resize.
            // SAFETY: the new block holds `rank` lengths and then `rank` strides, all written here.
            unsafe {
                array.shape = NonNull::new((self.raw_malloc)(2 * size_of_val(shape)))?.as_ptr();
                array.strides = array.shape.add(rank);
                for step in 0..rank {
                    let axis = match order {
                        Order::C => rank - 1 - step,
                        Order::F => step,
                    };
                    array.shape.add(axis).write(shape[axis]);
                    array.strides.add(axis).write(size);
                    size *= shape[axis];
                }
            }
            array.rank = rank as c_int;
        }
        if rank > 1 && size > 0 && shape.iter().filter(|&&length| length > 1).count() > 1 {
            array.flags &= !match order {
                Order::C => flag::F_CONTIGUOUS,
                Order::F => flag::C_CONTIGUOUS,
            };
        }
        let size = (size as usize).max(1);
        // SAFETY: `PyTraceMalloc_Track` only records the address, and does not read from it.
        let status = unsafe { (self.track)(self.tracemalloc_domain, array.data.addr(), size) };
        // -1 is a failure. -2 only means that tracemalloc is off.
        (status != -1).then_some(())
    }
}
