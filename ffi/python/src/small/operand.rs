//! Reading an argument as items, and converting items with NumPy's own casts.

use std::cell::{OnceCell, UnsafeCell};
use std::mem::MaybeUninit;
use std::ptr;

use pyo3::types::{PyComplex, PyFloat, PyInt};

use super::call::require;
use super::dtypes::{Dtype, Kind};
use super::known::known;
use super::make::{NewArray, Order, new_scalar};
use super::object::{Object, Owned};
use super::view::{Axes, CONTIGUOUS, MOST_ITEMS, View, copy_bytes, same};
use crate::numpy::flag::{C_CONTIGUOUS, WRITEABLE};

/// Room for one item of any dtype. It has bytes to spare, so that two items never touch: see
/// `spacing.rs`.
#[repr(align(16))]
pub(crate) struct Item(UnsafeCell<MaybeUninit<[u8; 48]>>);

impl Item {
    #[inline(always)]
    pub const fn new() -> Self {
        Self(UnsafeCell::new(MaybeUninit::uninit()))
    }

    #[inline(always)]
    pub fn data(&self) -> *mut u8 {
        self.0.get().cast()
    }

    /// The caller sets the item before anything reads it.
    #[inline(always)]
    pub fn view(&self, dtype: &'static Dtype) -> View<'_> {
        // SAFETY: there is room for an aligned item of any dtype.
        unsafe { View::of_item(self.data(), dtype) }
    }
}

/// Where a result is computed: in a new array in C order, or in an item if it is to be a scalar.
pub(super) struct Output<'a> {
    pub data: *mut u8,
    array: Option<NewArray>,
    item: View<'a>,
}

impl<'a> Output<'a> {
    #[inline(always)]
    pub fn new(dtype: &'static Dtype, shape: &[isize], item: &'a Item) -> Option<Self> {
        let array = if shape.is_empty() {
            None
        } else {
            Some(NewArray::new(dtype, shape, Order::C)?)
        };
        Some(Self {
            data: array.as_ref().map_or(item.data(), NewArray::data),
            array,
            item: item.view(dtype),
        })
    }

    #[inline(always)]
    pub fn finish(self) -> Option<Owned> {
        self.array
            .map(NewArray::finish)
            .or_else(|| new_scalar(self.item))
    }
}

/// Holds the items of an argument that has none in memory, or the result of one conversion.
pub(crate) struct Room {
    item: Item,
    array: OnceCell<NewArray>,
}

impl Room {
    #[inline(always)]
    pub const fn new() -> Self {
        Self {
            item: Item::new(),
            array: OnceCell::new(),
        }
    }

    #[inline(always)]
    pub fn keep(&self, array: NewArray) -> Option<View<'_>> {
        self.array.set(array).ok()?;
        self.array.get()?.view()
    }
}

#[derive(Clone, Copy)]
pub(crate) struct Operand<'a> {
    pub view: View<'a>,
    /// Whether it is Python's `int`, `float` or `complex`, which adapt to the other operands.
    pub is_weak: bool,
}

impl<'a> Operand<'a> {
    /// An array, a scalar, or nested lists of those.
    #[inline(always)]
    pub fn read(object: Object<'a>, room: &'a Room) -> Option<Self> {
        match object.length() {
            None => Self::array_or_scalar(object, &room.item),
            Some(_) => Some(Self {
                view: room.keep(from_lists(object, None)?)?,
                is_weak: false,
            }),
        }
    }

    #[inline(always)]
    pub fn array_or_scalar(object: Object<'a>, item: &'a Item) -> Option<Self> {
        match object.class() == known().array_type {
            true => Some(Self {
                view: View::of_array(object)?,
                is_weak: false,
            }),
            false => Self::scalar(object, item),
        }
    }

    #[inline(always)]
    pub fn read_all<const N: usize>(
        objects: &[Object<'a>; N],
        rooms: &'a [Room; N],
    ) -> Option<[Self; N]> {
        let mut operands = [Self::read(objects[0], &rooms[0])?; N];
        for index in 1..N {
            operands[index] = Self::read(objects[index], &rooms[index])?;
        }
        Some(operands)
    }

    #[inline(always)]
    pub fn scalar(object: Object<'a>, item: &'a Item) -> Option<Self> {
        let dtypes = &known().dtypes;
        // SAFETY: in each case the data is an item of that dtype, in the object or in `item`.
        unsafe {
            let (data, dtype, is_weak) = if object.is::<PyFloat>() {
                (object.body(), dtypes.float, true)
            } else if object.is::<PyInt>() {
                require(dtypes.int.size as usize == size_of::<isize>())?;
                item.data().cast::<isize>().write(object.int()?);
                (item.data(), dtypes.int, true)
            } else if let Some(dtype) = dtypes.of_scalar(object) {
                (object.body(), dtype, false)
            } else if object.is::<PyComplex>() {
                (object.body(), dtypes.complex, true)
            } else {
                item.data().write(object.bool()?.into());
                (item.data(), dtypes.bool, false)
            };
            Some(Self {
                view: View::of_item(data, dtype),
                is_weak,
            })
        }
    }

    #[inline(always)]
    pub fn class(self) -> Class {
        Class(self.view.dtype.number << 1 | u8::from(self.is_weak))
    }

    /// A lone number has nothing to adapt to.
    #[inline(always)]
    pub fn class_among(self, operands: usize) -> Class {
        Self {
            is_weak: self.is_weak && operands > 1,
            ..self
        }
        .class()
    }
}

/// All that NumPy's choice of a loop sees of an operand, in six bits.
#[derive(Clone, Copy)]
pub(crate) struct Class(pub u8);

impl Class {
    #[inline(always)]
    pub fn has(self, dtype: &Dtype) -> bool {
        self.0 >> 1 == dtype.number
    }

    /// The dtype, and whether the operand is weak.
    pub fn dtype(self) -> (&'static Dtype, bool) {
        (
            known()
                .dtypes
                .numbered(self.0 >> 1)
                .expect("it came from a dtype"),
            self.0 & 1 == 1,
        )
    }
}

/// The same values in `dtype`. If that takes a copy, it is in C order.
#[inline(always)]
pub(super) fn converted<'a>(
    view: View<'a>,
    dtype: &'static Dtype,
    room: &'a Room,
) -> Option<View<'a>> {
    if view.dtype == dtype {
        Some(view)
    } else if view.rank() == 0 {
        // SAFETY: the room has space for an item.
        unsafe { store(view, dtype, room.item.data()) }?;
        Some(room.item.view(dtype))
    } else {
        room.keep(copied(view, dtype, Order::C)?)
    }
}

/// As [`converted`], but always in C order.
#[inline(always)]
pub(super) fn packed<'a>(
    view: View<'a>,
    dtype: &'static Dtype,
    room: &'a Room,
) -> Option<View<'a>> {
    match view.has(C_CONTIGUOUS) {
        true => converted(view, dtype, room),
        false => room.keep(copied(view, dtype, Order::C)?),
    }
}

#[inline(never)]
pub(crate) fn copied(view: View<'_>, dtype: &'static Dtype, order: Order) -> Option<NewArray> {
    let copy = NewArray::new(dtype, view.shape, order)?;
    assign(copy.view()?, view)?;
    Some(copy)
}

/// Converts and broadcasts `from` into `to`, which it does not overlap. If this declines, it has
/// written nothing but what NumPy will write too.
#[inline]
pub(super) fn assign(to: View<'_>, from: View<'_>) -> Option<()> {
    if to.dtype == from.dtype {
        return to.copy_from(from);
    }
    let room = Room::new();
    if from.rank() == 0 || !same(to.shape, from.shape) || !to.has(CONTIGUOUS) {
        return to.copy_from(converted(from, to.dtype, &room)?);
    }
    let order = if to.has(C_CONTIGUOUS) {
        Order::C
    } else {
        Order::F
    };
    let from = match to.flags & from.flags & CONTIGUOUS {
        0 => room.keep(copied(from, from.dtype, order)?)?,
        _ => from,
    };
    require(to.has(WRITEABLE))?;
    // SAFETY: both are runs of that many items.
    unsafe { cast(from, to.dtype, to.data, to.count()) }
}

/// # Safety
/// `from` is a run of `count` items, and `data` has room for as many of `dtype`.
#[inline(always)]
unsafe fn cast(from: View<'_>, dtype: &Dtype, data: *mut u8, count: isize) -> Option<()> {
    let cast = from.dtype.cast_to(dtype)?;
    let (runs, steps) = ([from.data, data], [from.dtype.size, dtype.size]);
    // SAFETY: both runs are valid, as this function requires. A numeric cast reads only the flags
    // of its context, and we set none.
    let convert = || _ = unsafe { cast(&[0; 8], &runs, &count, &steps, ptr::null_mut()) };
    if from.dtype.kind >= Kind::Real {
        return require(known().flags_of(true, convert) == 0);
    }
    convert();
    Some(())
}

/// Converts one item. It declines where NumPy's answer depends on where the scalar came from: if
/// the value does not fit, or would be rounded twice.
///
/// # Safety
/// `data` has room for an aligned item of `dtype`.
#[inline(always)]
pub(crate) unsafe fn store(from: View<'_>, dtype: &'static Dtype, data: *mut u8) -> Option<()> {
    /// # Safety
    /// As for `store`.
    #[inline(never)]
    unsafe fn convert(from: View<'_>, dtype: &'static Dtype, data: *mut u8) -> Option<()> {
        let item = Item::new();
        // SAFETY: `from` has an item, and `item` and `data` have room for one.
        unsafe {
            let value = from.dtype.integer(from.data);
            cast(from, dtype, item.data(), 1)?;
            require(match dtype.kind {
                Kind::Signed | Kind::Unsigned => {
                    value.is_some() && dtype.integer(item.data()) == value
                }
                _ => value.is_none_or(|value| value.unsigned_abs() < 1 << f64::MANTISSA_DIGITS),
            })?;
            copy_bytes(item.data(), data, dtype.size);
        }
        Some(())
    }
    // SAFETY: `from` has an item, and `data` has room for one, as this function requires.
    unsafe {
        if from.dtype != dtype {
            return convert(from, dtype, data);
        }
        copy_bytes(from.data, data, dtype.size);
    }
    Some(())
}

/// What `numpy.array` makes of nested lists and tuples of scalars and arrays.
#[inline(never)]
pub(crate) fn from_lists(lists: Object<'_>, dtype: Option<&'static Dtype>) -> Option<NewArray> {
    let mut axes = Axes::default();
    let first = first_leaf(lists, &mut axes)?;
    // Most lists hold one kind of number. If this one does not, we start again with a wider dtype.
    let mut guess = dtype.unwrap_or(first);
    loop {
        let array = NewArray::new(guess, axes.shape(), Order::C)?;
        let mut filler = Filler {
            next: array.data(),
            dtype: guess,
            may_widen: dtype.is_none(),
        };
        // SAFETY: the array has room for that shape.
        match unsafe { filler.fill(lists, axes.shape()) } {
            Some(()) => return Some(array),
            None if filler.dtype != guess => guess = filler.dtype,
            None => return None,
        }
    }
}

/// Follows the first items down, and notes the lengths on the way.
fn first_leaf(object: Object<'_>, axes: &mut Axes) -> Option<&'static Dtype> {
    if let Some(length) = object.length() {
        axes.push(length.min(MOST_ITEMS as usize + 1) as isize, 0)?;
        return first_leaf(object.item(0)?.get(), axes);
    }
    let item = Item::new();
    let view = Operand::array_or_scalar(object, &item)?.view;
    axes.extend(view.axes())?;
    Some(view.dtype)
}

struct Filler {
    next: *mut u8,
    dtype: &'static Dtype,
    may_widen: bool,
}

impl Filler {
    /// # Safety
    /// `next` has room for `shape`, which has an axis.
    unsafe fn fill(&mut self, object: Object<'_>, shape: &[isize]) -> Option<()> {
        let (&length, inner) = shape.split_first()?;
        if object.length().is_none() {
            let (view, room) = (View::of_array(object)?, Room::new());
            self.admit(view.dtype)?;
            require(same(view.shape, shape))?;
            let size = view.count() * self.dtype.size;
            // SAFETY: the packed items are that many bytes, and `next` has room for this shape.
            unsafe { copy_bytes(packed(view, self.dtype, &room)?.data, self.next, size) };
            self.next = self.next.wrapping_offset(size);
            return Some(());
        }
        require(object.length()? == length as usize)?;
        for index in 0..length as usize {
            let (element, item) = (object.item(index)?, Item::new());
            if !inner.is_empty() {
                // SAFETY: `next` has room for `length` of these.
                unsafe { self.fill(element.get(), inner) }?;
                continue;
            }
            let view = Operand::scalar(element.get(), &item)?.view;
            self.admit(view.dtype)?;
            // SAFETY: `next` has room for `length` items.
            unsafe { store(view, self.dtype, self.next) }?;
            self.next = self.next.wrapping_offset(self.dtype.size);
        }
        Some(())
    }

    /// Declines if `dtype` makes the result wider, and notes how wide.
    #[inline(always)]
    fn admit(&mut self, dtype: &'static Dtype) -> Option<()> {
        if dtype == self.dtype || !self.may_widen {
            return Some(());
        }
        let wider = known().dtypes.promote(self.dtype, dtype)?;
        require(std::mem::replace(&mut self.dtype, wider) == wider)
    }
}
