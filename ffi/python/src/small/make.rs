//! Making arrays, views and scalars: from a list if it has one, and otherwise through NumPy.

use std::{ptr, slice};

use pyo3::ffi::{self, PyObject};

use super::call::require;
use super::dtypes::{Dtype, Kind};
use super::known::known;
use super::lists;
use super::object::{Object, Owned};
use super::view::{CONTIGUOUS, MOST_AXES, MOST_ITEMS, View, contiguity, copy_bytes, count_of};
use crate::numpy::Array;
use crate::numpy::flag::{ALIGNED, C_CONTIGUOUS, F_CONTIGUOUS, OWNS_DATA, WRITEABLE};

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Order {
    C,
    F,
}

/// A contiguous array that owns its data, and that no other code has seen.
pub(crate) struct NewArray(Owned);

impl NewArray {
    /// Its items are not set. None if it would not be small, or there is no memory.
    #[inline(always)]
    pub fn new(dtype: &'static Dtype, shape: &[isize], order: Order) -> Option<Self> {
        // The commonest ranks are compiled with no loop over their axes.
        match *shape {
            [] => Self::of_rank(dtype, &[], Order::C),
            [length] => Self::of_rank(dtype, &[length], Order::C),
            _ => Self::of_any_rank(dtype, shape, order),
        }
    }

    #[inline(never)]
    fn of_any_rank(dtype: &'static Dtype, shape: &[isize], order: Order) -> Option<Self> {
        match *shape {
            [rows, columns] => Self::of_rank(dtype, &[rows, columns], order),
            _ => Self::of_rank(dtype, shape, order),
        }
    }

    #[inline(always)]
    fn of_rank(dtype: &'static Dtype, shape: &[isize], order: Order) -> Option<Self> {
        let (rank, mut count, mut long_axes) = (shape.len(), 1, 0);
        require(rank <= MOST_AXES)?;
        for &length in shape {
            require((0..=MOST_ITEMS).contains(&length))?;
            count *= length as i64;
            long_axes += usize::from(length != 1);
        }
        require(count <= MOST_ITEMS as i64)?;
        let size = (count as isize * dtype.size) as usize;
        let Some(mut array) = require(size > 0).and_then(|()| lists::take_array(rank, size)) else {
            return Self::by_numpy(dtype, shape, order);
        };
        // SAFETY: the array is ours alone, and has `rank` lengths and strides.
        unsafe {
            let fields = array.as_mut();
            let mut stride = dtype.size;
            for step in 0..rank {
                let axis = if order == Order::C {
                    rank - 1 - step
                } else {
                    step
                };
                fields.shape.add(axis).write(shape[axis]);
                fields.strides.add(axis).write(stride);
                stride *= shape[axis];
            }
            fields.dtype = Object::from_ptr(dtype.object.as_ptr()).own().into_ptr();
            fields.flags = OWNS_DATA
                | ALIGNED
                | WRITEABLE
                | match order {
                    _ if long_axes <= 1 => CONTIGUOUS,
                    Order::C => C_CONTIGUOUS,
                    Order::F => F_CONTIGUOUS,
                };
            Some(Self(Owned::from_ptr(array.as_ptr().cast())))
        }
    }

    /// As `numpy.empty` or `numpy.zeros`.
    #[inline(always)]
    pub fn filled(
        dtype: &'static Dtype,
        shape: &[isize],
        order: Order,
        is_zeroed: bool,
    ) -> Option<Self> {
        let array = Self::new(dtype, shape, order)?;
        if is_zeroed {
            // SAFETY: the array is a run of that many items.
            unsafe {
                array
                    .data()
                    .write_bytes(0, (count_of(shape) * dtype.size) as usize)
            };
        }
        Some(array)
    }

    #[inline(never)]
    fn by_numpy(dtype: &Dtype, shape: &[isize], order: Order) -> Option<Self> {
        let flags = if order == Order::F { F_CONTIGUOUS } else { 0 };
        // SAFETY: with no data and no strides, NumPy allocates, and returns a new reference.
        unsafe {
            let array =
                known()
                    .numpy
                    .new_array(&dtype.object, shape, ptr::null(), ptr::null_mut(), flags);
            Owned::or_clear(array).map(Self)
        }
    }

    /// An array whose items are packed in this order of axes, innermost first.
    #[inline]
    pub fn in_order(dtype: &'static Dtype, shape: &[isize], order: &[usize]) -> Option<Self> {
        let array = Self::new(dtype, shape, Order::C)?;
        if order.iter().rev().is_sorted() {
            return Some(array);
        }
        // SAFETY: the array is ours alone and has an axis. The new strides reach the same bytes.
        unsafe {
            let fields = &mut *array.0.get().ptr().cast::<Array>();
            let (strides, mut stride) = (
                slice::from_raw_parts_mut(fields.strides, shape.len()),
                dtype.size,
            );
            for &axis in order {
                strides[axis] = stride;
                stride *= shape[axis];
            }
            fields.flags = fields.flags & !CONTIGUOUS | contiguity(shape, strides, dtype.size);
        }
        Some(array)
    }

    #[inline(always)]
    pub fn data(&self) -> *mut u8 {
        // SAFETY: it is a live array.
        unsafe { (*self.0.get().ptr().cast::<Array>()).data }
    }

    #[inline(always)]
    pub fn view(&self) -> Option<View<'_>> {
        View::of_array(self.0.get())
    }

    #[inline(always)]
    pub fn finish(self) -> Owned {
        self.0
    }
}

/// An array of some items of `whole`, which is the array `parent`.
///
/// # Safety
/// From `offset` bytes on, `axes` reach only items of `whole`.
#[inline(always)]
pub(super) unsafe fn new_view(
    parent: Object<'_>,
    whole: View<'_>,
    offset: isize,
    axes: impl ExactSizeIterator<Item = (isize, isize)>,
) -> Option<Owned> {
    let (known, dtype, rank) = (known(), whole.dtype, axes.len());
    // SAFETY: `parent` is a live array, as is each base that we follow. The new array is ours alone,
    // has `rank` axes, and holds a base that keeps its items alive.
    unsafe {
        let view = match lists::take_array(rank, 0) {
            Some(mut view) => {
                view.as_mut().dtype = Object::from_ptr(dtype.object.as_ptr()).own().into_ptr();
                Owned::from_ptr(view.as_ptr().cast())
            }
            None => Owned::or_clear(known.numpy.new_array(
                &dtype.object,
                [0; MOST_AXES].get(..rank)?,
                ptr::null(),
                whole.data,
                0,
            ))?,
        };
        let fields = &mut *view.get().ptr().cast::<Array>();
        let mut order = CONTIGUOUS;
        if rank > 0 {
            for (axis, (length, stride)) in axes.enumerate().take(MOST_AXES) {
                fields.shape.add(axis).write(length);
                fields.strides.add(axis).write(stride);
            }
            order = contiguity(
                slice::from_raw_parts(fields.shape, rank),
                slice::from_raw_parts(fields.strides, rank),
                dtype.size,
            );
        }
        (fields.data, fields.flags) = (
            whole.data.wrapping_offset(offset),
            whole.flags & (ALIGNED | WRITEABLE) | order,
        );
        // As in NumPy, a view of a view refers to the array beneath both.
        let mut base = &*parent.ptr().cast::<Array>();
        while base.flags & OWNS_DATA == 0
            && !base.base.is_null()
            && ffi::Py_TYPE(base.base) == known.array_type
        {
            View::of_array(Object::from_ptr(base.base))?;
            base = &*base.base.cast();
        }
        let base = Object::from_ptr(ptr::from_ref(base).cast::<PyObject>().cast_mut());
        fields.base = base.own().into_ptr();
        Some(view)
    }
}

/// NumPy's scalar for the first item of `view`.
#[inline(always)]
pub(super) fn new_scalar(view: View<'_>) -> Option<Owned> {
    let class = view.dtype.scalar_type.as_ptr().cast();
    // SAFETY: a view has a readable item, and a scalar is an object's head and then such an item.
    unsafe {
        if view.dtype.kind == Kind::Bool {
            return Some(
                Object::from_ptr(known().bools[usize::from(*view.data != 0)].as_ptr()).own(),
            );
        }
        let scalar = lists::take_float(class).unwrap_or_else(|| ffi::PyType_GenericAlloc(class, 0));
        let scalar = Owned::or_clear(scalar)?;
        copy_bytes(view.data, scalar.get().body(), view.dtype.size);
        Some(scalar)
    }
}
