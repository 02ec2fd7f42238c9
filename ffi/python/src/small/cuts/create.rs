//! Constructors, and the methods that copy.

use std::ops::Range;

use pyo3::types::PyFloat;

use crate::numpy::flag::{C_CONTIGUOUS, F_CONTIGUOUS};
use crate::small::call::{Argument, Call, flag, given, require};
use crate::small::dtypes::Dtype;
use crate::small::known::known;
use crate::small::make::{NewArray, Order};
use crate::small::object::{Object, Owned};
use crate::small::operand::{Item, Operand, copied, from_lists, store};
use crate::small::view::{Axes, View};

/// Reads the arguments of `empty` or `zeros`, and gives them to `make`.
#[inline(always)]
pub(crate) fn with_shape<T>(
    call: Call<'_>,
    make: impl Fn(&'static Dtype, &[isize], Order) -> Option<T>,
) -> Option<T> {
    if let Some(length) = call.exactly().and_then(|[length]| length.int()) {
        return make(known().dtypes.float, &[length], Order::C);
    }
    let [shape, dtype, order, device] = call.bind(["shape", "dtype", "order", "device"], 3)?;
    require(given(device).is_none())?;
    let (dtype, mut axes) = (
        read_dtype(dtype)?.unwrap_or(known().dtypes.float),
        Axes::default(),
    );
    axes.read(shape?)?;
    make(dtype, axes.shape(), read_order(order, b'C')??)
}

#[inline(always)]
pub(super) fn empty<const IS_ZEROED: bool>(_: Object<'_>, call: Call<'_>) -> Option<Owned> {
    with_shape(
        call,
        #[inline(always)]
        |dtype, shape, order| NewArray::filled(dtype, shape, order, IS_ZEROED),
    )
    .map(NewArray::finish)
}

/// The inner None is for a dtype that was left out.
#[inline(always)]
pub(super) fn read_dtype(dtype: Argument<'_>) -> Option<Option<&'static Dtype>> {
    given(dtype).map_or(Some(None), |dtype| known().dtypes.named(dtype).map(Some))
}

/// The inner None is for "K", which keeps the order of the source.
#[inline(always)]
fn read_order(order: Argument<'_>, default: u8) -> Option<Option<Order>> {
    match given(order).map_or(Some(&[default][..]), |order| order.text())? {
        b"C" => Some(Some(Order::C)),
        b"F" => Some(Some(Order::F)),
        b"K" => Some(None),
        _ => None,
    }
}

/// The order of a copy of `view`, if that is C's or Fortran's.
#[inline(always)]
fn order_for(view: View<'_>, asked: Option<Order>) -> Option<Order> {
    match asked {
        Some(order) => Some(order),
        None if view.has(C_CONTIGUOUS) || view.rank() == 1 => Some(Order::C),
        None if view.has(F_CONTIGUOUS) => Some(Order::F),
        None => view
            .strides
            .iter()
            .rev()
            .is_sorted_by_key(|stride| stride.unsigned_abs())
            .then_some(Order::C),
    }
}

pub(super) fn empty_like(_: Object<'_>, call: Call<'_>) -> Option<Owned> {
    let [model, dtype, order, subclass, shape, device] =
        call.bind(["", "dtype", "order", "subok", "shape", "device"], 5)?;
    let view = View::of_array(model?)?;
    flag(subclass, true)?;
    require(given(shape).is_none() && given(device).is_none())?;
    let order = order_for(view, read_order(order, b'K')?)?;
    Some(NewArray::new(read_dtype(dtype)?.unwrap_or(view.dtype), view.shape, order)?.finish())
}

/// What the `array` family and `astype` are asked for.
struct Wanted {
    dtype: Option<&'static Dtype>,
    order: Option<Order>,
    must_copy: bool,
    least_rank: usize,
}

impl Wanted {
    #[inline(always)]
    fn read(dtype: Argument<'_>, order: Argument<'_>, must_copy: bool) -> Option<Self> {
        Some(Self {
            dtype: read_dtype(dtype)?,
            order: read_order(order, b'K')?,
            must_copy,
            least_rank: 0,
        })
    }

    #[inline(always)]
    fn make(self, object: Object<'_>) -> Option<Owned> {
        if let Some(view) = View::of_array(object) {
            require(view.rank() >= self.least_rank)?;
            let dtype = self.dtype.unwrap_or(view.dtype);
            let is_in_order = self.order.is_none_or(|order| {
                view.has(if order == Order::C {
                    C_CONTIGUOUS
                } else {
                    F_CONTIGUOUS
                })
            });
            if !self.must_copy && dtype == view.dtype && is_in_order {
                return Some(object.own());
            }
            return Some(copied(view, dtype, order_for(view, self.order)?)?.finish());
        }
        if object.length().is_some() {
            require(self.order != Some(Order::F) && self.least_rank <= 1)?;
            return Some(from_lists(object, self.dtype)?.finish());
        }
        require(self.least_rank == 0).and_then(|()| from_scalar(object, self.dtype))
    }
}

#[inline(always)]
fn from_scalar(object: Object<'_>, dtype: Option<&'static Dtype>) -> Option<Owned> {
    let item = Item::new();
    let scalar = Operand::scalar(object, &item)?.view;
    let dtype = dtype.unwrap_or(scalar.dtype);
    let array = NewArray::new(dtype, &[], Order::C)?;
    // SAFETY: the array has room for one item.
    unsafe { store(scalar, dtype, array.data()) }?;
    Some(array.finish())
}

/// Whether `copy` demands a copy. `False` forbids one, and that is left to NumPy.
#[inline(always)]
fn read_copy(copy: Argument<'_>, default: bool) -> Option<bool> {
    copy.map_or(Some(default), |copy| {
        copy.given()
            .map_or(Some(false), |copy| copy.bool().filter(|&copy| copy))
    })
}

#[inline(always)]
pub(super) fn array(_: Object<'_>, call: Call<'_>) -> Option<Owned> {
    if let Some(&[object]) = call.exactly() {
        return match object.is::<PyFloat>() {
            true => from_scalar(object, None),
            false => Wanted::read(None, None, true)?.make(object),
        };
    }
    let [object, dtype, copy, order, subclass, rank] =
        call.bind(["", "dtype", "copy", "order", "subok", "ndmin"], 2)?;
    flag(subclass, false)?;
    let least_rank = rank.map_or(Some(0), Object::int)?.try_into().ok()?;
    Wanted {
        least_rank,
        ..Wanted::read(dtype, order, read_copy(copy, true)?)?
    }
    .make(object?)
}

#[inline(always)]
pub(super) fn asarray(_: Object<'_>, call: Call<'_>) -> Option<Owned> {
    if let Some([array]) = call
        .exactly()
        .filter(|[array]| array.class() == known().array_type)
    {
        return Some(array.own());
    }
    let [object, dtype, order] = call.bind(["", "dtype", "order"], 3)?;
    Wanted::read(dtype, order, false)?.make(object?)
}

pub(super) fn ascontiguousarray(_: Object<'_>, call: Call<'_>) -> Option<Owned> {
    let [object, dtype] = call.bind(["", "dtype"], 2)?;
    Wanted {
        dtype: read_dtype(dtype)?,
        order: Some(Order::C),
        must_copy: false,
        least_rank: 1,
    }
    .make(object?)
}

pub(super) fn astype(array: Object<'_>, call: Call<'_>) -> Option<Owned> {
    View::of_array(array)?;
    let [dtype, order, copy] = call.bind(["dtype", "order", "copy"], 2)?;
    Wanted::read(Some(given(dtype)?), order, flag(copy, true)?)?.make(array)
}

#[inline(always)]
pub(super) fn copy(array: Object<'_>, call: Call<'_>) -> Option<Owned> {
    let (view, [order]) = (View::of_array(array)?, call.bind(["order"], 1)?);
    Some(copied(view, view.dtype, order_for(view, read_order(order, b'C')?)?)?.finish())
}

/// `arange` of consecutive integers.
pub(super) fn arange(_: Object<'_>, call: Call<'_>) -> Option<Owned> {
    let range: Range<isize> = match call.bind(["", ""], 2)? {
        [stop, None] => 0..stop?.int()?,
        [start, stop] => start?.int()?..stop?.int()?,
    };
    let length = range
        .end
        .checked_sub(range.start)
        .filter(|&length| length > 0)?;
    let array = NewArray::new(known().dtypes.int, &[length], Order::C)?;
    for (index, value) in range.enumerate() {
        // SAFETY: the array has that many items, and NumPy 2's default integer is a word.
        unsafe { array.data().cast::<isize>().add(index).write(value) };
    }
    Some(array.finish())
}
