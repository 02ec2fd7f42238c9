//! Reading and writing `array[index]`, and the other ways to write into an array.

use std::ffi::c_int;
use std::slice;

use pyo3::ffi::{self, PyObject};

use super::pick::{Picked, offset_of};
use crate::numpy::flag::WRITEABLE;
use crate::small::call::{Call, require};
use crate::small::known::known;
use crate::small::make::{Order, new_scalar, new_view};
use crate::small::object::{Object, Owned};
use crate::small::operand::{Item, Operand, Room, assign, converted, copied, from_lists, store};
use crate::small::patch::{Original, answer};
use crate::small::view::{Axes, MOST_ITEMS, View, same};

pub(super) static SUBSCRIPT: Original = Original::new();
pub(super) static ASSIGN_SUBSCRIPT: Original = Original::new();
pub(super) static ITEM: Original = Original::new();

/// What an index of integers, slices, `None` and `...` selects.
#[derive(Default)]
struct Selection {
    offset: isize,
    axes: Axes,
    /// Whether it is an integer for each axis, so that reading gives a scalar.
    is_item: bool,
}

impl Selection {
    #[inline(always)]
    fn select(&mut self, view: View<'_>, index: &Object<'_>) -> Option<()> {
        let parts = index.tuple().unwrap_or(slice::from_ref(index));
        self.is_item = true;
        let mut axes = view.axes();
        for (place, &part) in parts.iter().enumerate() {
            if let Some(bounds) = part.slice() {
                let (length, stride) = axes.next()?;
                let (start, count, step) = resolve(bounds, length)?;
                self.offset += start * stride;
                self.axes.push(count, stride.wrapping_mul(step))?;
            } else if part == Object::none() {
                self.axes.push(1, 0)?;
            } else if part.is_ellipsis() {
                require(std::mem::take(&mut self.is_item))?;
                let later = parts[place + 1..]
                    .iter()
                    .filter_map(|part| part.given())
                    .count();
                let skipped = axes.len().checked_sub(later)?;
                self.axes.extend(axes.by_ref().take(skipped))?;
            } else {
                self.offset += offset_of(part.index()?, axes.next()?)?;
            }
        }
        self.axes.extend(axes)?;
        self.is_item &= self.axes.shape().is_empty();
        Some(())
    }
}

/// A slice's first index, count and step. NumPy gives every empty slice the same ones.
#[inline(always)]
fn resolve([start, stop, step]: [Object<'_>; 3], length: isize) -> Option<(isize, isize, isize)> {
    let step = step
        .given()
        .map_or(Some(1), Object::index)
        .filter(|&step| step != 0 && step != isize::MIN)?;
    let (low, high) = if step > 0 {
        (0, length)
    } else {
        (-1, length - 1)
    };
    let bound = |bound: Object<'_>, default| match bound.given() {
        None => Some(default),
        Some(bound) => bound.index().map(|index| {
            if index < 0 {
                (index + length).max(low)
            } else {
                index.min(high)
            }
        }),
    };
    let start = bound(start, if step > 0 { low } else { high })?;
    let span = (bound(stop, if step > 0 { high } else { low })? - start) * step.signum();
    Some(match step {
        _ if span <= 0 => (0, 0, 1),
        1 => (start, span, 1),
        _ => (start, (span - 1) / step.abs() + 1, step),
    })
}

/// Stands in for `mp_subscript`.
pub(super) unsafe extern "C" fn subscript(
    array: *mut PyObject,
    index: *mut PyObject,
) -> *mut PyObject {
    #[inline(never)]
    fn cut(array: Object<'_>, index: Object<'_>) -> Option<*mut PyObject> {
        let (view, mut selection) = (View::of_array(array)?, Selection::default());
        if selection.select(view, &index).is_none() {
            return answer(Picked::of(view, &index)?.gather());
        }
        // SAFETY: each integer and slice was checked against the length of its axis.
        answer(unsafe {
            match selection.is_item {
                true => new_scalar(view.item(selection.offset)),
                false => new_view(array, view, selection.offset, selection.axes.all()),
            }
        })
    }
    // SAFETY: CPython calls this as it would the original, which has the same type.
    unsafe {
        let (object, key) = (Object::from_ptr(array), Object::from_ptr(index));
        let reply = View::of_array(object).and_then(|view| match key.int() {
            Some(index) => row(object, view, index),
            None => cut(object, key),
        });
        reply.unwrap_or_else(|| SUBSCRIPT.get::<ffi::binaryfunc>()(array, index))
    }
}

#[inline(always)]
fn row(array: Object<'_>, view: View<'_>, index: isize) -> Option<*mut PyObject> {
    let mut axes = view.axes();
    let offset = offset_of(index, axes.next()?)?;
    // SAFETY: the index was checked against the length of the first axis.
    answer(unsafe {
        if view.rank() == 1 {
            new_scalar(view.item(offset))
        } else {
            new_view(array, view, offset, axes)
        }
    })
}

/// Stands in for `sq_item`, which `for` loops use. CPython has added the length to a negative index.
pub(super) unsafe extern "C" fn item(array: *mut PyObject, index: isize) -> *mut PyObject {
    // SAFETY: CPython calls this as it would the original, which has the same type.
    unsafe {
        let object = Object::from_ptr(array);
        let reply = View::of_array(object)
            .filter(|_| index >= 0)
            .and_then(|view| row(object, view, index));
        reply.unwrap_or_else(|| ITEM.get::<ffi::ssizeargfunc>()(array, index))
    }
}

#[cfg(not(Py_GIL_DISABLED))]
pub(super) static NEXT: Original = Original::new();

/// Stands in for the `tp_iternext` of CPython's iterator over a sequence. That finds an array's end
/// by catching an `IndexError`, whose wording takes longer than the rest of `x, y = point`.
#[cfg(not(Py_GIL_DISABLED))]
pub(super) unsafe extern "C" fn next(iterator: *mut PyObject) -> *mut PyObject {
    #[repr(C)]
    struct Place(isize, Option<Owned>);
    // SAFETY: CPython calls this as it would the original. The iterator's fields are the next index
    // and the sequence, which it drops at the end.
    unsafe {
        let Place(index, sequence) = &mut *Object::from_ptr(iterator).body();
        let view = sequence
            .as_ref()
            .and_then(|sequence| View::of_array(sequence.get()));
        if view
            .and_then(|view| view.shape.first())
            .is_some_and(|length| *index >= *length)
        {
            drop(sequence.take());
            return std::ptr::null_mut();
        }
        NEXT.get::<ffi::iternextfunc>()(iterator)
    }
}

/// Stands in for `mp_ass_subscript`. `value` is null for `del`.
pub(super) unsafe extern "C" fn assign_subscript(
    array: *mut PyObject,
    index: *mut PyObject,
    value: *mut PyObject,
) -> c_int {
    #[inline(always)]
    fn cut(view: View<'_>, index: Object<'_>, value: Object<'_>) -> Option<()> {
        require(view.has(WRITEABLE))?;
        let item = Item::new();
        // SAFETY: the offset is that of a writeable item of the view.
        let set = |offset| unsafe {
            store(
                Operand::scalar(value, &item)?.view,
                view.dtype,
                view.data.offset(offset),
            )
        };
        if let (Some(index), &[length], &[stride]) = (index.int(), view.shape, view.strides) {
            return set(offset_of(index, (length, stride))?);
        }
        let mut selection = Selection::default();
        match selection.select(view, &index) {
            Some(()) if selection.is_item => set(selection.offset),
            // SAFETY: each integer and slice was checked against the length of its axis.
            Some(()) => write(
                unsafe { view.part(selection.offset, &selection.axes) },
                value,
            ),
            None => Picked::of(view, &index)?.scatter(read_value(view, value, &Room::new())?),
        }
    }
    // SAFETY: CPython calls this as it would the original, which has the same type.
    unsafe {
        let view = View::of_array(Object::from_ptr(array)).filter(|_| !value.is_null());
        match answer(
            view.and_then(|view| cut(view, Object::from_ptr(index), Object::from_ptr(value))),
        ) {
            Some(_) => 0,
            None => ASSIGN_SUBSCRIPT.get::<ffi::objobjargproc>()(array, index, value),
        }
    }
}

/// The items to be written into `target`. Scalars and lists are read in its dtype.
#[inline(always)]
fn read_value<'a>(target: View<'_>, value: Object<'a>, room: &'a Room) -> Option<View<'a>> {
    match value.length() {
        Some(_) => room.keep(from_lists(value, Some(target.dtype))?),
        None => Some(Operand::read(value, room)?.view),
    }
}

fn write(target: View<'_>, value: Object<'_>) -> Option<()> {
    require(
        (1..=MOST_ITEMS).contains(&target.count())
            && target.has(WRITEABLE)
            && target.has_distinct_items(),
    )?;
    let rooms = [const { Room::new() }; 2];
    let mut source = read_value(target, value, &rooms[0])?;
    if source.may_overlap(target) {
        // `a[i] += x` ends by assigning the items to themselves.
        if source.is(target) {
            return Some(());
        }
        // Some releases copy overlapping vectors in place, which is the same only if they are alike.
        require(
            target.rank() > 1
                || source.dtype == target.dtype && same(source.strides, target.strides),
        )?;
        source = rooms[1].keep(copied(source, source.dtype, Order::C)?)?;
    }
    assign(target, source)
}

pub(super) fn copyto(_: Object<'_>, call: Call<'_>) -> Option<Owned> {
    let [target, value, casting] = call.bind(["", "", "casting"], 3)?;
    let (target, value, item) = (View::of_array(target?)?, value?, Item::new());
    let source = Operand::array_or_scalar(value, &item)?.view;
    let is_safe = || known().dtypes.promote(source.dtype, target.dtype) == Some(target.dtype);
    require(casting.map_or_else(is_safe, |casting| casting.text() == Some(b"unsafe")))?;
    write(target, value).map(|()| Object::none().own())
}

pub(super) fn fill(array: Object<'_>, call: Call<'_>) -> Option<Owned> {
    let (target, &[value], item) = (View::of_array(array)?, call.exactly()?, Item::new());
    require((1..=MOST_ITEMS).contains(&target.count()) && target.has_distinct_items())?;
    target.copy_from(converted(
        Operand::scalar(value, &item)?.view,
        target.dtype,
        &Room::new(),
    )?)?;
    Some(Object::none().own())
}
