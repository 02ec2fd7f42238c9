//! Indexing by a mask, or by arrays of integers, along the first axes.

use std::slice;

use crate::numpy::flag::C_CONTIGUOUS;
use crate::small::call::require;
use crate::small::known::known;
use crate::small::make::{NewArray, Order};
use crate::small::object::{Object, Owned};
use crate::small::operand::{Operand, Room, assign, packed};
use crate::small::view::{Axes, MOST_ITEMS, View, contiguity, copy_bytes, same};

/// The rows that an index picks. Each row is contiguous.
pub(super) struct Picked<'a> {
    view: View<'a>,
    /// Of each row, in bytes from the view's data. Only the first `count` are set.
    offsets: NewArray,
    count: usize,
    row_size: isize,
    /// Whether a write could change the index while NumPy reads it.
    is_own_index: bool,
    /// That of the index, and then that of a row.
    shape: Axes,
}

impl<'a> Picked<'a> {
    #[inline(never)]
    pub fn of(view: View<'a>, index: &Object<'_>) -> Option<Self> {
        let mut parts = index.tuple().unwrap_or(slice::from_ref(index));
        let spare = view.rank().checked_sub(parts.len())?;
        while let [rest @ .., last] = parts
            && last.slice() == Some([Object::none(); 3])
        {
            parts = rest;
        }
        require(parts.iter().all(|part| part.slice().is_none()))?;
        let dtypes = &known().dtypes;
        let rooms = [const { [const { Room::new() }; 2] }; 2];
        let (first, second) = match *parts {
            [first] => (first, None),
            [first, second] => (first, Some(Operand::read(second, &rooms[1][0])?.view)),
            _ => return None,
        };
        let first = Operand::read(first, &rooms[0][0])?.view;
        let is_mask = first.dtype == dtypes.bool && second.is_none();
        let used = if is_mask { first.rank() } else { parts.len() };
        let model = second.filter(|_| first.rank() == 0).unwrap_or(first);
        require(model.rank() > 0 && model.count() <= MOST_ITEMS && used <= parts.len() + spare)?;
        let row = Axes::of(view.axes().skip(used))?;
        require(contiguity(row.shape(), row.strides(), view.dtype.size) & C_CONTIGUOUS != 0)?;
        // NumPy orders a result's axes by their strides, even those of length 1.
        require(
            row.shape()
                .iter()
                .all(|length| (2..=MOST_ITEMS).contains(length)),
        )?;

        let offsets = NewArray::new(dtypes.int, &[model.count()], Order::C)?;
        // SAFETY: the array has that many words, which any bytes are valid for, and is ours alone.
        let all = unsafe {
            slice::from_raw_parts_mut(offsets.data().cast::<isize>(), model.count() as usize)
        };
        let (count, mut shape) = if is_mask {
            require(same(first.shape, &view.shape[..used]))?;
            let count = chosen(
                packed(first, dtypes.bool, &rooms[0][1])?,
                Axes::of(view.axes().take(used))?,
                view,
                all,
            )?;
            (count, Axes::of([(count as isize, 0)])?)
        } else {
            all.fill(0);
            for ((part, axis), room) in [Some(first), second]
                .into_iter()
                .flatten()
                .zip(view.axes())
                .zip(&rooms)
            {
                require(
                    part.dtype == dtypes.int && (part.rank() == 0 || same(part.shape, model.shape)),
                )?;
                require(part.rank() <= 1 || part.has(C_CONTIGUOUS))?;
                let indices = packed(part, dtypes.int, &room[1])?;
                for (place, offset) in all.iter_mut().enumerate() {
                    // SAFETY: it is one word, or a run of as many as `all`.
                    let index = unsafe {
                        *indices
                            .data
                            .cast::<isize>()
                            .add(place * indices.rank().min(1))
                    };
                    *offset += offset_of(index, axis)?;
                }
            }
            (all.len(), Axes::of(model.axes())?)
        };
        shape.extend(view.axes().skip(used))?;
        require(count > 0 || is_mask && used == view.rank())?;
        let row_size = row.shape().iter().product::<isize>() * view.dtype.size;
        Some(Self {
            view,
            offsets,
            count,
            row_size,
            is_own_index: [Some(first), second]
                .into_iter()
                .flatten()
                .any(|part| part.may_overlap(view)),
            shape,
        })
    }

    /// For each row, its address, and that of its place in `packed`.
    #[inline(always)]
    fn rows(&self, packed: *mut u8, step: isize) -> impl Iterator<Item = (*mut u8, *mut u8)> {
        // SAFETY: the first `count` offsets are set.
        let offsets =
            unsafe { slice::from_raw_parts(self.offsets.data().cast::<isize>(), self.count) };
        (0..).zip(offsets).map(move |(row, &offset)| {
            (
                self.view.data.wrapping_offset(offset),
                packed.wrapping_offset(row * step),
            )
        })
    }

    pub fn gather(self) -> Option<Owned> {
        let result = NewArray::new(self.view.dtype, self.shape.shape(), Order::C)?;
        for (row, place) in self.rows(result.data(), self.row_size) {
            // SAFETY: each offset is that of a row of the view, and the result has room for them all.
            unsafe { copy_bytes(row, place, self.row_size) };
        }
        Some(result.finish())
    }

    /// The view is writeable. Of several writes to one row, the last stays.
    pub fn scatter(self, value: View<'_>) -> Option<()> {
        require(!self.is_own_index && !value.may_overlap(self.view))?;
        let is_one_item = value.rank() == 0 && self.row_size == self.view.dtype.size;
        let values = NewArray::new(
            self.view.dtype,
            if is_one_item { &[] } else { self.shape.shape() },
            Order::C,
        )?;
        assign(values.view()?, value)?;
        for (row, place) in self.rows(values.data(), if is_one_item { 0 } else { self.row_size }) {
            // SAFETY: each offset is that of a row of the view, and `values` has one row or them all.
            unsafe { copy_bytes(place, row, self.row_size) };
        }
        Some(())
    }
}

/// Notes the offset of each row where `mask` is true, and returns how many there are. The rows must
/// be evenly spaced.
#[inline(always)]
fn chosen(mask: View<'_>, axes: Axes, view: View<'_>, offsets: &mut [isize]) -> Option<usize> {
    let step = *axes.strides().last()?;
    require(
        mask.rank() == 1
            || view.has(C_CONTIGUOUS)
                && contiguity(axes.shape(), axes.strides(), step) & C_CONTIGUOUS != 0,
    )?;
    let mut count = 0;
    for place in 0..offsets.len() {
        offsets[count] = place as isize * step;
        // SAFETY: the mask is a run of as many bytes as there are offsets.
        count += usize::from(unsafe { *mask.data.add(place) } != 0);
    }
    Some(count)
}

/// The offset of an index, which may count from the end, along an axis.
#[inline(always)]
pub(super) fn offset_of(index: isize, (length, stride): (isize, isize)) -> Option<isize> {
    let index = if index < 0 { index + length } else { index };
    (0..length).contains(&index).then(|| index * stride)
}
