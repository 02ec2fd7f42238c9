//! One array from the items of several: `concatenate` and `where`.

use crate::small::call::{Call, require};
use crate::small::grid::Grid;
use crate::small::known::known;
use crate::small::loops::result_type;
use crate::small::make::{NewArray, Order};
use crate::small::object::{Object, Owned};
use crate::small::operand::{Operand, Room, assign, converted, from_lists};
use crate::small::view::{Axes, MOST_ITEMS, View, copy_bytes, place_of};

/// With more parts than this, the result is seldom small.
const MOST_PARTS: usize = 16;

pub(super) fn concatenate(_: Object<'_>, call: Call<'_>) -> Option<Owned> {
    // `stack` and its kin pass all of these.
    let [list, axis, out, dtype, casting] =
        call.bind(["", "axis", "out", "dtype", "casting"], 3)?;
    require(
        [out, dtype]
            .iter()
            .all(|argument| argument.and_then(Object::given).is_none()),
    )?;
    require(casting.is_none_or(|casting| casting.text() == Some(b"same_kind")))?;
    let (list, axis) = (list?, axis.map_or(Some(0), Object::int)?);
    let mut parts = [const { None }; MOST_PARTS];
    for (index, part) in parts.get_mut(..list.length()?)?.iter_mut().enumerate() {
        let item = list.item(index)?;
        *part = Some(match item.get().length() {
            Some(_) => from_lists(item.get(), None)?.finish(),
            None => item,
        });
    }
    let views = || {
        parts
            .iter()
            .map_while(Option::as_ref)
            .map(|part| View::of_array(part.get()))
    };

    let first = views().next()??;
    let (axis, mut shape, mut dtype) = (
        place_of(axis, first.rank())?,
        Axes::of(first.axes())?,
        first.dtype,
    );
    shape.shape_mut()[axis] = 0;
    for view in views() {
        let view =
            view.filter(|view| view.rank() == first.rank() && view.shape[axis] <= MOST_ITEMS)?;
        require(
            (0..view.rank()).all(|other| other == axis || view.shape[other] == first.shape[other]),
        )?;
        // Otherwise NumPy might order the result's axes in another way.
        let long_axes = view.axes().rev().filter(|&(length, _)| length != 1);
        require(long_axes.is_sorted_by_key(|(_, stride)| stride.unsigned_abs()))?;
        shape.shape_mut()[axis] += view.shape[axis];
        dtype = known().dtypes.promote(dtype, view.dtype)?;
    }
    let result = NewArray::new(dtype, shape.shape(), Order::C)?;
    let (whole, mut start) = (result.view()?, 0);
    for view in views() {
        let view = view?;
        let axes = Axes::of(
            view.shape
                .iter()
                .copied()
                .zip(whole.strides.iter().copied()),
        )?;
        // SAFETY: the parts' lengths along the axis add up to the result's, and the others are equal.
        let place = unsafe { whole.part(start * whole.strides[axis], &axes) };
        assign(place, view)?;
        start += view.shape[axis];
    }
    Some(result.finish())
}

pub(super) fn choose(_: Object<'_>, call: Call<'_>) -> Option<Owned> {
    let (rooms, casts) = ([const { Room::new() }; 3], [const { Room::new() }; 3]);
    let operands @ [_, one, other] = Operand::read_all(call.exactly()?, &rooms)?;
    let grid = Grid::new(&operands.map(|operand| operand.view))?;
    let dtype = result_type(one.class(), other.class())?;
    let result = grid.new_array(dtype)?;

    let buffers = [const { Room::new() }; 3];
    let run = |index: usize, dtype| {
        let (original, (step, count)) = (operands[index].view, grid.run(index));
        let view = converted(original, dtype, &casts[index])?;
        match count == grid.count && (original.dtype == dtype || view.rank() == 0) {
            true => Some((view.data, step)),
            false => Some((buffers[index].keep(grid.buffer(view)?)?.data, dtype.size)),
        }
    };
    let (mask, choices) = (
        run(0, known().dtypes.bool)?,
        [run(2, dtype)?, run(1, dtype)?],
    );
    for index in 0..grid.count {
        // SAFETY: each of the four has `count` items at its step.
        unsafe {
            let (data, step) = choices[usize::from(*mask.0.offset(index * mask.1) != 0)];
            copy_bytes(
                data.offset(index * step),
                result.data().offset(index * dtype.size),
                dtype.size,
            );
        }
    }
    Some(result.finish())
}
