//! `ufunc.reduce`, the methods that only call it, such as `sum`, and `argmax`.
//!
//! A sum's last bits depend on how its items are divided among calls of the loop. We take only the
//! layouts that every release divides in the same way.

use std::ptr;

use super::create::read_dtype;
use super::ufunc::{fields, vectorcall};
use crate::numpy::flag::{C_CONTIGUOUS, F_CONTIGUOUS};
use crate::small::call::{Call, flag, given, require};
use crate::small::dtypes::{Dtype, Kind};
use crate::small::known::{known, reduction};
use crate::small::loops::{Loop, Usage};
use crate::small::object::{Object, Owned, Raised};
use crate::small::operand::{Item, Operand, Output, Room, converted, packed};
use crate::small::view::{Axes, MOST_ITEMS, View, copy_bytes, count_of, place_of};

pub(super) fn of_ufunc(ufunc: Object<'_>, call: Call<'_>) -> Option<Owned> {
    require(fields(ufunc).vectorcall == (vectorcall::<2, false> as *const ()).addr())?;
    let parameters = ["", "axis", "dtype", "out", "keepdims", "initial", "where"];
    let [array, axis, dtype, out, keeps, initial, mask] = call.bind(parameters, 7)?;
    require(given(out).is_none() && flag(mask, true)?)?;
    require(initial.is_none_or(|initial| initial.ptr() == known().no_value.as_ptr()))?;
    let axis = axis.map_or(Some(Some(0)), read_axis)?;
    let dtype = read_dtype(dtype)?;
    let (room, _held) = (Room::new(), array?.own());
    reduce(
        ufunc,
        Operand::read(array?, &room)?.view,
        axis,
        dtype,
        flag(keeps, false)?,
    )
}

#[inline(always)]
pub(super) fn of_array<const REDUCTION: usize>(array: Object<'_>, call: Call<'_>) -> Option<Owned> {
    let (view, _held) = (View::of_array(array)?, array.own());
    let [axis, out, keeps] = call.bind(["axis", "out", "keepdims"], 1)?;
    require(given(out).is_none())?;
    let dtype = matches!(REDUCTION, reduction::ANY | reduction::ALL).then_some(known().dtypes.bool);
    // SAFETY: `known` holds the ufunc, and short cuts run on attached threads.
    let ufunc = unsafe { Object::from_ptr(known().reductions[REDUCTION].as_ptr()) };
    reduce(
        ufunc,
        view,
        axis.map_or(Some(None), read_axis)?,
        dtype,
        flag(keeps, false)?,
    )
}

/// One axis, or None for all of them.
#[inline(always)]
fn read_axis(axis: Object<'_>) -> Option<Option<isize>> {
    axis.given().map_or(Some(None), |axis| {
        axis.int().or_else(|| only(axis.tuple()?)?.int()).map(Some)
    })
}

fn only<T: Copy>(items: &[T]) -> Option<T> {
    items.first().copied().filter(|_| items.len() == 1)
}

fn reduce(
    ufunc: Object<'_>,
    view: View<'_>,
    axis: Option<isize>,
    dtype: Option<&'static Dtype>,
    keeps: bool,
) -> Option<Owned> {
    let count = view.count();
    require(view.rank() > 0 && (1..=MOST_ITEMS).contains(&count))?;
    let axis = axis
        .map_or(Some(None), |axis| place_of(axis, view.rank()).map(Some))?
        .filter(|_| view.rank() > 1);
    let found = Loop::find(
        ufunc,
        [Operand {
            view,
            is_weak: false,
        }
        .class()],
        Usage::Reduce(dtype),
    )?;
    let (dtype, size) = (found.output, found.output.size);
    require(found.inputs[1] == dtype)?;

    let mut shape = Axes::default();
    if keeps || axis.is_some() {
        for (place, &length) in view.shape.iter().enumerate() {
            match axis.is_none_or(|axis| axis == place) {
                true if keeps => shape.push(1, 0)?,
                true => {}
                false => shape.push(length, 0)?,
            }
        }
    }
    // Integers give the same result in any order.
    let is_exact = dtype.kind < Kind::Real;
    let is_plain = view.has(C_CONTIGUOUS) || view.rank() == 1;
    require(is_plain || shape.shape().len() <= 1 && !keeps)?;
    require(is_exact || known().fits_buffer(count))?;
    let (room, reversed) = (Room::new(), Axes::of(view.axes().rev()));
    let (view, axis) = match view.has(F_CONTIGUOUS) && !is_plain {
        // SAFETY: these are the same items, with the axes reversed.
        true => (
            unsafe { view.part(0, reversed.as_ref()?) },
            axis.map(|axis| 1 - axis),
        ),
        false => require(is_plain || is_exact).map(|()| (view, axis))?,
    };
    let view = if view.rank() == 1 {
        converted(view, dtype, &room)
    } else {
        packed(view, dtype, &room)
    }?;

    // The items as three axes, of which the middle one is reduced.
    let (outer, length, inner) = axis.map_or((1, count, 1), |axis| {
        (
            view.shape[..axis].iter().product(),
            view.shape[axis],
            view.shape[axis + 1..].iter().product(),
        )
    });
    require(length > 1 || count == 1)?;
    let step = if let [stride] = *view.strides {
        stride
    } else {
        size
    };
    let item = Item::new();
    let output = Output::new(dtype, shape.shape(), &item)?;
    let target = output.data;
    // SAFETY: `view` has those three axes, and `target` has the first and the last.
    let flags = found.watch(count, true, || unsafe {
        for index in 0..outer {
            let (from, to) = (
                view.data.offset(index * length * inner * size),
                target.offset(index * inner * size),
            );
            let first = isize::from(found.identity.is_none());
            match &found.identity {
                Some(identity) => (0..inner)
                    .for_each(|at| copy_bytes(identity.as_ptr(), to.offset(at * size), size)),
                None => copy_bytes(from, to, inner * size),
            }
            if inner > 1 {
                for row in first..length {
                    found.run(
                        [to, from.offset(row * inner * size), to].as_ptr(),
                        &[inner],
                        &[size; 3],
                    );
                }
            } else if first < length {
                found.run(
                    [to, from.offset(first * step), to].as_ptr(),
                    &[length - first],
                    &[0, step, 0],
                );
            }
        }
    });
    // A warning must name the line in NumPy that calls `reduce`, so NumPy does the work again.
    require(flags.map_err(Raised::clear).ok()? == 0)?;
    output.finish()
}

/// `argmax` and `argmin`, over all the items or along an axis of a matrix.
#[inline(always)]
pub(super) fn search<const LARGEST: bool>(array: Object<'_>, call: Call<'_>) -> Option<Owned> {
    let mut view = View::of_array(array)?;
    let [axis, out] = call.bind(["axis", "out"], 1)?;
    require(given(out).is_none() && (1..=MOST_ITEMS).contains(&view.count()))?;
    let axis = given(axis).map_or(Some(None), |axis| {
        place_of(axis.int()?, view.rank()).map(Some)
    })?;
    let reversed;
    if (view.rank(), axis) == (2, Some(0)) {
        reversed = Axes::of(view.axes().rev())?;
        // SAFETY: these are the same items, with the axes reversed.
        view = unsafe { view.part(0, &reversed) };
    } else {
        require(axis.is_none_or(|axis| axis + 1 == view.rank()))?;
    }
    let (shape, length) = match (axis, view.shape) {
        (Some(_), [shape @ .., length]) => (shape, *length),
        _ => (&[][..], view.count()),
    };
    let functions = view.dtype.functions?;
    let search = if LARGEST {
        functions.argmax
    } else {
        functions.argmin
    }?;
    let (room, item) = (Room::new(), Item::new());
    let (rows, places) = (
        packed(view, view.dtype, &room)?,
        Output::new(known().dtypes.int, shape, &item)?,
    );
    for row in 0..count_of(shape) {
        // SAFETY: each row is a run of `length` items, and has a word in the output. The function
        // for numbers ignores its last argument.
        unsafe {
            search(
                rows.data.offset(row * length * rows.dtype.size),
                length,
                places.data.cast::<isize>().offset(row),
                ptr::null_mut(),
            )
        };
    }
    places.finish()
}
