//! The same items under another shape: `T`, `transpose`, `reshape`, `ravel` and `flatten`.

use std::ffi::c_void;

use pyo3::ffi::{self, PyObject};

use crate::numpy::flag::C_CONTIGUOUS;
use crate::small::call::{Call, require};
use crate::small::make::{NewArray, Order, new_view};
use crate::small::object::{Object, Owned};
use crate::small::operand::{Room, packed};
use crate::small::patch::{Original, answer};
use crate::small::view::{Axes, View, copy_bytes, place_of, same};

pub(super) static GET_T: Original = Original::new();

/// Stands in for the getter of `T`.
pub(super) unsafe extern "C" fn get_t(array: *mut PyObject, closure: *mut c_void) -> *mut PyObject {
    // SAFETY: CPython calls this as it would the original, which has the same type.
    unsafe {
        answer(transposed(Object::from_ptr(array)))
            .unwrap_or_else(|| GET_T.get::<ffi::getter>()(array, closure))
    }
}

#[inline(always)]
fn transposed(array: Object<'_>) -> Option<Owned> {
    let view = View::of_array(array)?;
    // SAFETY: these are the same items, with the axes reversed.
    unsafe { new_view(array, view, 0, view.axes().rev()) }
}

pub(super) fn transpose(array: Object<'_>, call: Call<'_>) -> Option<Owned> {
    let (view, mut order) = (View::of_array(array)?, Axes::default());
    require(call.names.is_empty())?;
    match call.positional {
        [] => return transposed(array),
        [all] if all.given().is_none() => return transposed(array),
        axes => read_integers(axes, &mut order)?,
    }
    let (mut axes, mut seen) = (Axes::default(), 0_u32);
    for &axis in order.shape() {
        let axis = place_of(axis, view.rank())?;
        seen |= 1 << axis;
        axes.push(view.shape[axis], view.strides[axis])?;
    }
    require(order.shape().len() == view.rank() && seen.count_ones() as usize == view.rank())?;
    // SAFETY: these are the same items, with each axis once.
    unsafe { new_view(array, view, 0, axes.all()) }
}

/// One list or tuple of integers, or the integers themselves.
#[inline(always)]
fn read_integers(arguments: &[Object<'_>], integers: &mut Axes) -> Option<()> {
    match *arguments {
        [] => None,
        [all] => integers.read(all),
        _ => arguments
            .iter()
            .try_for_each(|one| integers.push(one.index()?, 0)),
    }
}

pub(super) fn reshape(array: Object<'_>, call: Call<'_>) -> Option<Owned> {
    let view = View::of_array(array)?;
    let [order] = Call {
        positional: &[],
        ..call
    }
    .bind(["order"], 0)?;
    require(order.is_none_or(|order| order.text() == Some(b"C")))?;
    let mut shape = Axes::default();
    read_integers(call.positional, &mut shape)?;
    match same(shape.shape(), view.shape) {
        // SAFETY: these are the same items.
        true => unsafe { new_view(array, view, 0, view.axes()) },
        false => reshaped(array, view, &mut shape),
    }
}

/// One length may be -1, which stands for whatever is left.
#[inline(always)]
fn reshaped(array: Object<'_>, view: View<'_>, shape: &mut Axes) -> Option<Owned> {
    let count = view.count();
    require(view.has(C_CONTIGUOUS) && count > 0)?;
    let (mut given, mut unknown) = (1_isize, None);
    for length in shape.shape_mut() {
        match *length {
            -1 if unknown.is_none() => unknown = Some(length),
            1.. => given = given.checked_mul(*length)?,
            _ => return None,
        }
    }
    if let Some(length) = unknown {
        *length = if given == 1 { count } else { count / given };
        given *= *length;
    }
    require(given == count)?;
    shape.pack(view.dtype.size);
    // SAFETY: both are one run of `count` items.
    unsafe { new_view(array, view, 0, shape.all()) }
}

/// Whether the only argument, if any, asks for the items of `view` in C order.
#[inline(always)]
fn asks_for_c_order(view: View<'_>, call: Call<'_>) -> Option<()> {
    match call.bind(["order"], 1)?[0].map_or(Some(&b"C"[..]), Object::text)? {
        b"C" => Some(()),
        b"K" => require(view.has(C_CONTIGUOUS)),
        _ => None,
    }
}

pub(super) fn ravel(array: Object<'_>, call: Call<'_>) -> Option<Owned> {
    let view = View::of_array(array)?;
    asks_for_c_order(view, call).filter(|()| view.count() > 0)?;
    match view.has(C_CONTIGUOUS) {
        // SAFETY: the view is one run of that many items.
        true => unsafe {
            new_view(
                array,
                view,
                0,
                [(view.count(), view.dtype.size)].into_iter(),
            )
        },
        false => flatten(array, call),
    }
}

pub(super) fn flatten(array: Object<'_>, call: Call<'_>) -> Option<Owned> {
    let (view, room) = (View::of_array(array)?, Room::new());
    asks_for_c_order(view, call)?;
    let result = NewArray::new(view.dtype, &[view.count()], Order::C)?;
    // SAFETY: both are runs of that many items.
    unsafe {
        copy_bytes(
            packed(view, view.dtype, &room)?.data,
            result.data(),
            view.count() * view.dtype.size,
        )
    };
    Some(result.finish())
}
