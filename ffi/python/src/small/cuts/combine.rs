//! One array from the items of several: `concatenate` and `where`.

use crate::small::call::{Call, require};
use crate::small::dtypes::Dtype;
use crate::small::grid::{Grid, with_rank};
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
    let parts = &parts[..list.length()?.min(MOST_PARTS)];

    let first = View::of_array(parts.first()?.as_ref()?.get())?;
    let (axis, mut shape, mut other) = (place_of(axis, first.rank())?, Axes::default(), None);
    shape.extend(first.axes())?;
    shape.shape_mut()[axis] = 0;
    for part in parts {
        let view = View::of_array(part.as_ref()?.get())?;
        require(view.rank() == first.rank() && view.shape[axis] <= MOST_ITEMS)?;
        if view.rank() > 1 {
            require(
                (0..view.rank())
                    .all(|place| place == axis || view.shape[place] == first.shape[place]),
            )?;
            // Otherwise NumPy might order the result's axes in another way.
            let long_axes = view.axes().rev().filter(|&(length, _)| length != 1);
            require(long_axes.is_sorted_by_key(|(_, stride)| stride.unsigned_abs()))?;
        }
        shape.shape_mut()[axis] += view.shape[axis];
        // For three dtypes, NumPy's answer can differ from that of promoting them in turn.
        require(view.dtype == first.dtype || *other.get_or_insert(view.dtype) == view.dtype)?;
    }
    let dtype = known()
        .dtypes
        .promote(first.dtype, other.unwrap_or(first.dtype))?;
    let result = NewArray::new(dtype, shape.shape(), Order::C)?;
    let (whole, mut start) = (result.view()?, 0);
    shape.pack(dtype.size);
    for part in parts {
        let view =
            View::of_array(part.as_ref()?.get()).filter(|view| view.rank() == whole.rank())?;
        require(view.shape[axis] <= whole.shape[axis] - start)?;
        shape.shape_mut()[axis] = view.shape[axis];
        // SAFETY: these are the result's own axes, but for a part of one of them.
        let place = unsafe { whole.part(start * whole.strides[axis], &shape) };
        assign(place, view)?;
        start += view.shape[axis];
    }
    Some(result.finish())
}

pub(super) fn choose(_: Object<'_>, call: Call<'_>) -> Option<Owned> {
    let rooms = [const { Room::new() }; 3];
    let operands = Operand::read_all(call.exactly()?, &rooms)?;
    let views = [&operands[0].view, &operands[1].view, &operands[2].view];
    let dtype = result_type(operands[1].class(), operands[2].class())?;
    with_rank!(views, |R| choose_on::<R>(views, dtype))
}

fn choose_on<const R: usize>(views: [&View<'_>; 3], dtype: &'static Dtype) -> Option<Owned> {
    let mut grid = Grid::<R>::new();
    (0..3).try_for_each(|index| grid.add(index, views[index]))?;
    grid.sort();
    let result = grid.new_array(dtype)?;
    let (casts, mut buffers) = ([const { Room::new() }; 3], [const { None }; 3]);
    let mut runs = [(std::ptr::null_mut(), 0); 3];
    for (index, dtype) in [known().dtypes.bool, dtype, dtype].into_iter().enumerate() {
        let (view, (step, count)) = (
            converted(*views[index], dtype, &casts[index])?,
            grid.run(index),
        );
        runs[index] = match count == grid.count && (views[index].dtype == dtype || view.rank() == 0)
        {
            true => (view.data, step),
            false => (buffers[index].insert(grid.buffer(view)?).data(), dtype.size),
        };
    }
    for index in 0..grid.count {
        // SAFETY: each of the four has `count` items at its step.
        unsafe {
            let (data, step) = runs[1 + usize::from(*runs[0].0.offset(index * runs[0].1) == 0)];
            copy_bytes(
                data.offset(index * step),
                result.data().offset(index * dtype.size),
                dtype.size,
            );
        }
    }
    Some(result.finish())
}
