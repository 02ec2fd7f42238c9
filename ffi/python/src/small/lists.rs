//! Free lists of whole arrays, views and scalars.
//!
//! A dying array goes on a list with its shape and data still attached, so making the next one is a
//! pop and a few stores. NumPy made every part of it, and NumPy frees it in the end.
//!
//! Without a GIL, each thread has its own lists. With one, the threads take turns at one set.

use std::cell::Cell;
use std::ffi::c_int;
use std::ptr::{self, NonNull};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use ndalloc::entry;
use pyo3::ffi::{self, PyObject, PyTypeObject};

use super::call::require;
use super::dtypes::holds_references;
use super::known::known;
use super::object::{Object, Owned};
use super::patch::Original;
use super::view::{CONTIGUOUS, MOST_AXES};
use crate::handler::{HEAP, data_align};
use crate::numpy::{Array, flag};
use crate::spacing::spaced;

/// There is a list for each rank, and each multiple of this many bytes of data. Views have none.
const STEP: usize = 16;
const MOST_DATA: usize = 8 << 10;
/// Enough for the temporaries of one pass of a loop.
const LONGEST: usize = 32;
/// So that one list of larger arrays cannot fill all the room.
const MOST_IN_A_LIST: usize = 32 << 10;
/// Past this, all the lists are emptied, which drops the sizes that the program no longer uses.
const MOST_IN_ALL: usize = 256 << 10;

/// It guards no memory: a thread that sees a change late only uses the lists a little longer.
static IS_ON: AtomicBool = AtomicBool::new(false);

thread_local! {
    /// The bytes of data that this thread has taken from the lists, and put on them.
    static TRAFFIC: [Cell<u64>; 2] = const { [Cell::new(0), Cell::new(0)] };
}

#[inline(always)]
fn count(taken: u64, kept: u64) {
    if taken | kept != 0 {
        TRAFFIC.with(|[all_taken, all_kept]| {
            all_taken.set(all_taken.get() + taken);
            all_kept.set(all_kept.get().wrapping_add(kept));
        });
    }
}

/// What to add to the heap's counts of the bytes that this thread allocated and freed, with wrapping.
pub(crate) fn traffic() -> [u64; 2] {
    TRAFFIC.with(|counts| counts.each_ref().map(Cell::get))
}

pub(super) static ARRAY_DEALLOC: Original = Original::new();
pub(super) static FLOAT_DEALLOC: Original = Original::new();
pub(super) static FLOAT_ALLOC: Original = Original::new();

/// While an array is on a list, its `base` is the next one, and its `flags` are a [`Listed`]. It
/// holds no reference to its dtype, which is static.
struct Lists {
    arrays: [[*mut Array; MOST_DATA / STEP + 1]; MOST_AXES + 1],
    /// The sum of their data's blocks.
    bytes: usize,
    floats: [*mut PyObject; LONGEST],
    float_count: usize,
}

// SAFETY: nothing else refers to the objects on the lists.
unsafe impl Send for Lists {}

#[repr(C)]
#[derive(Clone, Copy)]
struct Listed {
    /// Of the list from here on.
    length: u16,
    block_size: u16,
}

impl Listed {
    #[inline(always)]
    fn of(array: *mut Array) -> *mut Self {
        array
            .wrapping_byte_add(std::mem::offset_of!(Array, flags))
            .cast()
    }
}

impl Lists {
    const EMPTY: Self = Self {
        arrays: [[ptr::null_mut(); MOST_DATA / STEP + 1]; MOST_AXES + 1],
        bytes: 0,
        floats: [ptr::null_mut(); LONGEST],
        float_count: 0,
    };

    #[inline(always)]
    fn pop(&mut self, rank: usize, steps: usize) -> Option<NonNull<Array>> {
        let head = self.arrays.get_mut(rank)?.get_mut(steps)?;
        let mut first = NonNull::new(*head)?;
        // SAFETY: an array on a list is ours alone.
        unsafe {
            self.bytes -= (*Listed::of(first.as_ptr())).block_size as usize;
            *head = std::mem::take(&mut first.as_mut().base).cast();
        }
        Some(first)
    }

    #[cold]
    fn clear(&mut self) {
        for rank in 0..=MOST_AXES {
            for steps in 0..=MOST_DATA / STEP {
                while let Some(mut array) = self.pop(rank, steps) {
                    // SAFETY: with these two put back, it is a dead array as NumPy's function expects.
                    unsafe {
                        // Its free was counted when it was listed, and the heap now counts it again.
                        count(
                            0,
                            u64::from((*Listed::of(array.as_ptr())).block_size).wrapping_neg(),
                        );
                        array.as_mut().flags = if steps == 0 { 0 } else { flag::OWNS_DATA };
                        ffi::Py_INCREF(array.as_ref().dtype);
                        ARRAY_DEALLOC.get::<ffi::destructor>()(array.as_ptr().cast());
                    }
                }
            }
        }
        for &float in &self.floats[..std::mem::take(&mut self.float_count)] {
            // SAFETY: it is a dead `numpy.float64`, which only the list refers to.
            unsafe { FLOAT_DEALLOC.get::<ffi::destructor>()(float) };
        }
    }
}

cfg_if::cfg_if! {
    if #[cfg(Py_GIL_DISABLED)] {
        use std::sync::atomic::AtomicUsize;

        use parking_lot::Mutex;

        /// New threads get these in turn, so they inherit the lists of those that have exited. A
        /// lock is only ever tried. Lists that no thread has used take no memory.
        static LISTS: [Mutex<Lists>; 256] = [const { Mutex::new(Lists::EMPTY) }; 256];

        #[inline(always)]
        fn with_lists<T>(change: impl FnOnce(&mut Lists) -> Option<T>) -> Option<T> {
            thread_local!(static PLACE: Cell<Option<u8>> = const { Cell::new(None) });
            let place = PLACE.get().unwrap_or_else(|| {
                let place = THREADS.fetch_add(1, Relaxed) as u8;
                PLACE.set(Some(place));
                place
            });
            change(&mut *LISTS[usize::from(place)].try_lock()?)
        }

        static THREADS: AtomicUsize = AtomicUsize::new(0);

        fn each(mut change: impl FnMut(&mut Lists)) {
            let used = LISTS.iter().take(THREADS.load(Relaxed));
            used.filter_map(Mutex::try_lock).for_each(|mut lists| change(&mut lists));
        }
    } else {
        #[inline(always)]
        fn with_lists<T>(change: impl FnOnce(&mut Lists) -> Option<T>) -> Option<T> {
            static mut LISTS: Lists = Lists::EMPTY;
            let lists = &raw mut LISTS;
            // SAFETY: every caller holds the GIL, and no `change` releases it or comes back here.
            change(unsafe { &mut *lists })
        }

        fn each(mut change: impl FnMut(&mut Lists)) {
            with_lists(|lists| {
 change(lists);
 None::<()>
});
        }
    }
}

/// Starts or stops keeping dying arrays.
pub(super) fn switch(on: bool) {
    IS_ON.store(on, Relaxed);
}

#[inline(always)]
pub(crate) fn is_on() -> bool {
    IS_ON.load(Relaxed)
}

/// Frees everything on the lists of every thread.
pub(crate) fn clear(_: pyo3::Python<'_>) {
    each(Lists::clear);
}

/// The data on the lists. The heap takes it for live.
pub(crate) fn cached_bytes(_: pyo3::Python<'_>) -> usize {
    let mut bytes = 0;
    each(|lists| bytes += lists.bytes);
    bytes
}

/// A live array of `rank` axes, with room for `size` bytes of data, or with no data if that is 0.
/// The caller must set its dtype, shape, strides and flags, and the data and base of a view.
#[inline(always)]
pub(super) fn take_array(rank: usize, size: usize) -> Option<NonNull<Array>> {
    let steps = if size == 0 {
        0
    } else {
        spaced(size).div_ceil(STEP)
    };
    require(steps == 0 || known().has_default_handler())?;
    let array = with_lists(|lists| lists.pop(rank, steps))?;
    // SAFETY: it is the memory of a dead array. The call makes it a new object of this thread's.
    unsafe {
        count((*Listed::of(array.as_ptr())).block_size.into(), 0);
        ffi::PyObject_Init(array.as_ptr().cast(), known().array_type);
    }
    Some(array)
}

/// Stands in for `ndarray`'s `tp_dealloc`.
pub(super) unsafe extern "C" fn dealloc_array(object: *mut PyObject) {
    // SAFETY: CPython calls this with an array, maybe of a subclass, that nothing refers to.
    unsafe {
        if keep_array(object.cast()).is_none() {
            free_data(&mut *object.cast());
            ARRAY_DEALLOC.get::<ffi::destructor>()(object);
        }
    }
}

/// Frees the data of an array that is not kept. NumPy would first look its handler up and tell
/// tracemalloc, and what this saves pays for the short cuts that decline.
///
/// # Safety
/// `array` is dead.
#[inline(always)]
unsafe fn free_data(array: &mut Array) {
    let is_ours = array.handler == known().numpy.default_capsule.as_ptr() && is_on();
    // SAFETY: while the lists are on, the default handler is `HEAP`. NumPy needs no handler for null
    // data. Only NumPy's own handler reads the size, and with this one it frees the block at once.
    unsafe {
        if is_ours
            && array.flags & flag::OWNS_DATA != 0
            && array.base.is_null()
            // Before NumPy 2.5, their callbacks run first and may use the data.
            && array.weak_references.is_null()
            && !holds_references(array.dtype)
        {
            (HEAP.free)(HEAP.context, std::mem::take(&mut array.data), usize::MAX);
            ffi::Py_DECREF(std::mem::take(&mut array.handler));
        }
    }
}

/// # Safety
/// `array` is dead, and is ours to keep.
#[inline(always)]
unsafe fn keep_array(array: *mut Array) -> Option<()> {
    const USUAL: c_int = CONTIGUOUS | flag::OWNS_DATA | flag::ALIGNED | flag::WRITEABLE;
    let known = known();
    // SAFETY: nothing else refers to the array. If NumPy failed to finish it, it has no data.
    unsafe {
        let fields = &*array;
        require(ffi::Py_TYPE(array.cast()) == known.array_type && is_on())?;
        require(fields.weak_references.is_null() && fields.buffer_info.is_null())?;
        require(fields.flags & !USUAL == 0 && !fields.data.is_null())?;
        let (rank, base, descr) = (fields.rank as usize, fields.base, fields.dtype);
        let (dtype, mut size) = (known.dtypes.of_descr(descr)?, 0);
        if fields.flags & flag::OWNS_DATA == 0 {
            require(fields.handler.is_null())?;
        } else {
            require(fields.handler == known.numpy.default_capsule.as_ptr() && base.is_null())?;
            require(rank <= MOST_AXES)?;
            size = (0..rank)
                .take(MOST_AXES)
                .fold(dtype.size, |size, axis| size * *fields.shape.add(axis))
                as usize;
            require(size > 0)?;
            size = spaced(size).next_multiple_of(STEP);
        }
        let data = fields.data;
        with_lists(
            #[inline(always)]
            |lists| {
                let next = *lists.arrays.get(rank)?.get(size / STEP)?;
                let length = if next.is_null() {
                    1
                } else {
                    (*Listed::of(next)).length + 1
                };
                require(length as usize <= LONGEST && length as usize * size <= MOST_IN_A_LIST)?;
                // An array from before `install()` has NumPy's block, and `resize` can leave a large one.
                let block_size = if size == 0 {
                    0
                } else {
                    entry::usable_size(data)?
                };
                require(
                    (size..=2 * size).contains(&block_size)
                        && (size == 0 || data.addr() & (data_align(size) - 1) == 0),
                )?;
                if lists.bytes + block_size > MOST_IN_ALL {
                    lists.clear();
                    return None;
                }
                (*array).base = next.cast();
                *Listed::of(array) = Listed {
                    length,
                    block_size: block_size as u16,
                };
                lists.arrays[rank][size / STEP] = array;
                lists.bytes += block_size;
                count(0, block_size as u64);
                Some(())
            },
        )?;
        // This comes last, because dropping the base can run any code.
        drop(Owned::from_ptr(descr));
        drop(NonNull::new(base).map(|base| Owned::from_ptr(base.as_ptr())));
    }
    Some(())
}

/// Stands in for `numpy.float64`'s `tp_alloc`. Most scalars are of that type.
pub(super) unsafe extern "C" fn alloc_float(
    class: *mut PyTypeObject,
    count: isize,
) -> *mut PyObject {
    // SAFETY: these are the arguments of the function that this stands in for.
    take_float(class)
        .unwrap_or_else(|| unsafe { FLOAT_ALLOC.get::<ffi::allocfunc>()(class, count) })
}

/// Without a GIL, CPython's own allocator is as fast as a list behind a lock.
#[inline(always)]
fn is_listed_float(class: *mut PyTypeObject) -> bool {
    cfg!(not(Py_GIL_DISABLED)) && class.cast() == known().dtypes.float.scalar_type.as_ptr()
}

/// A new scalar of value 0, if `class` is `numpy.float64` and the list has one.
#[inline(always)]
pub(super) fn take_float(class: *mut PyTypeObject) -> Option<*mut PyObject> {
    require(is_listed_float(class))?;
    let float = with_lists(|lists| {
        lists.float_count = lists.float_count.checked_sub(1)?;
        lists.floats.get(lists.float_count).copied()
    })?;
    // SAFETY: it is the memory of a dead scalar of that class.
    unsafe {
        Object::from_ptr(float).body::<f64>().write(0.0);
        Some(ffi::PyObject_Init(float, class))
    }
}

/// Stands in for `numpy.float64`'s `tp_dealloc`.
pub(super) unsafe extern "C" fn dealloc_float(object: *mut PyObject) {
    // SAFETY: CPython calls this with a scalar, maybe of a subclass, that nothing refers to.
    unsafe {
        let kept = require(is_listed_float(ffi::Py_TYPE(object)) && is_on()).and_then(|()| {
            with_lists(|lists| {
                *lists.floats.get_mut(lists.float_count)? = object;
                lists.float_count += 1;
                Some(())
            })
        });
        if kept.is_none() {
            FLOAT_DEALLOC.get::<ffi::destructor>()(object);
        }
    }
}
