//! Arrays that own a block of the heap, whichever handler the context has.
//!
//! To set NumPy's handler and set it back would take longer than making the array. So NumPy makes
//! an array on our block, and we then give it the block and our handler, as NEP 49 describes.

use std::ffi::{c_int, c_uint};
use std::ptr;
use std::sync::LazyLock;

use pyo3::prelude::*;

use crate::capsules::own_capsule;
use crate::handler::Handler;
use crate::heap::is_in_scope;
use crate::numpy::{Array, flag};
use crate::os::python_symbol;
use crate::small::call::require;
use crate::small::dtypes::Dtype;
use crate::small::known::known;
use crate::small::lists;
use crate::small::make::{NewArray, Order};
use crate::small::object::Owned;

/// `numpy.lib.tracemalloc_domain`.
const DOMAIN: c_uint = 389_047;

type Track = unsafe extern "C" fn(domain: c_uint, address: usize, size: usize) -> c_int;

/// An abi3 wheel may not link to it, as it is outside Python 3.10's stable ABI.
static TRACK: LazyLock<Option<Track>> =
    // SAFETY: this is the documented signature.
    LazyLock::new(|| unsafe { std::mem::transmute(python_symbol(c"PyTraceMalloc_Track")) });

/// None if the array has no items, if there is no memory, or inside the scope of a separate heap.
#[inline(always)]
pub(super) fn array(
    py: Python<'_>,
    dtype: &'static Dtype,
    shape: &[isize],
    order: Order,
    is_zeroed: bool,
) -> Option<Owned> {
    require(!is_in_scope(py, known().numpy))?;
    on_heap(py, dtype, shape, order, is_zeroed)
}

/// As [`array`], but also inside a scope.
#[inline(always)]
pub(super) fn on_heap(
    py: Python<'_>,
    dtype: &'static Dtype,
    shape: &[isize],
    order: Order,
    is_zeroed: bool,
) -> Option<Owned> {
    let is_recycled = lists::is_on() && known().has_default_handler();
    let small = is_recycled
        .then(|| NewArray::filled(dtype, shape, order, is_zeroed))
        .flatten();
    small
        .map(NewArray::finish)
        .or_else(|| on_new_block(py, dtype, shape, order, is_zeroed))
}

#[inline(never)]
fn on_new_block(
    py: Python<'_>,
    dtype: &Dtype,
    shape: &[isize],
    order: Order,
    is_zeroed: bool,
) -> Option<Owned> {
    let size = shape.iter().try_fold(dtype.size, |size, &length| {
        size.checked_mul(length).filter(|&size| size > 0)
    })? as usize;
    // SAFETY: our capsule always points to a static handler, whose functions take any size. The
    // block fits the shape, and goes back to that handler unless the array takes it.
    unsafe {
        let handler = Handler::in_capsule(own_capsule(py).ok()?).ok()?.as_ref();
        let data = match is_zeroed {
            true => (handler.calloc)(handler.context, size, 1),
            false => (handler.malloc)(handler.context, size),
        };
        require(!data.is_null())?;
        let array = around(py, data, size, dtype, shape, order);
        if array.is_none() {
            (handler.free)(handler.context, data, size);
        }
        array
    }
}

/// A writeable array that owns `data`. After None, `data` is still the caller's.
///
/// # Safety
/// `data` is a block of the heap, whose `size` bytes fit `shape`. The caller gives it up on success.
#[inline]
pub(super) unsafe fn around(
    py: Python<'_>,
    data: *mut u8,
    size: usize,
    dtype: &Dtype,
    shape: &[isize],
    order: Order,
) -> Option<Owned> {
    let capsule = own_capsule(py).ok()?;
    let flags = flag::WRITEABLE
        | if order == Order::F {
            flag::F_CONTIGUOUS
        } else {
            flag::C_CONTIGUOUS
        };
    // SAFETY: `data` fits the shape, and our handler can free it. Nobody else has seen the array.
    unsafe {
        let array = Owned::or_clear(known().numpy.new_array(
            &dtype.object,
            shape,
            ptr::null(),
            data,
            flags,
        ))?;
        // -1 is a failure. -2 only means that tracemalloc is off.
        require((*TRACK)?(DOMAIN, data.addr(), size) != -1)?;
        let fields = &mut *array.get().ptr().cast::<Array>();
        fields.handler = capsule.clone().into_ptr();
        fields.flags |= flag::OWNS_DATA;
        Some(array)
    }
}
