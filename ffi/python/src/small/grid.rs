//! Broadcasting operands together, and the order in which NumPy's iterator would visit their items.

use super::call::require;
use super::dtypes::Dtype;
use super::make::NewArray;
use super::view::{Axes, MOST_AXES, MOST_ITEMS, View};

/// Three inputs and an output.
pub(super) const MOST_OPERANDS: usize = 4;

pub(super) struct Grid {
    pub shape: Axes,
    pub count: isize,
    /// The axes, innermost first.
    order: [usize; MOST_AXES],
    /// For each operand, its stride along each axis. The rest are 0.
    strides: [[isize; MOST_AXES]; MOST_OPERANDS],
}

impl Grid {
    /// None unless the operands broadcast to a small shape that has items.
    #[inline(always)]
    pub fn new(operands: &[View<'_>]) -> Option<Self> {
        let rank = operands.iter().map(|view| view.rank()).max()?;
        let mut shape = Axes::of(std::iter::repeat_n((1, 0), rank))?;
        for view in operands {
            for (length, &own) in shape
                .shape_mut()
                .iter_mut()
                .rev()
                .zip(view.shape.iter().rev())
            {
                require((1..=MOST_ITEMS).contains(&own))?;
                *length = own.max(*length);
            }
        }
        let count = shape.shape().iter().try_fold(1, |count, length| {
            Some(count * length).filter(|&count| count <= MOST_ITEMS)
        })?;
        let order = std::array::from_fn(|place| rank.saturating_sub(place + 1));
        let mut grid = Self {
            shape,
            count,
            order,
            strides: Default::default(),
        };
        for (strides, view) in grid.strides.iter_mut().zip(operands) {
            *strides = view.strides_over(shape.shape())?;
        }
        grid.sort(operands.len());
        Some(grid)
    }

    /// An axis moves inside another only if every operand that moves along both takes shorter steps
    /// along it. So C order wins when the operands disagree.
    #[inline(always)]
    fn sort(&mut self, operands: usize) {
        for from in 1..self.shape.shape().len() {
            let (axis, mut to) = (self.order[from], from);
            for place in (0..from).rev() {
                let pairs = self.strides[..operands]
                    .iter()
                    .map(|all| (all[axis], all[self.order[place]]));
                let votes = pairs.filter(|&(own, other)| own != 0 && other != 0);
                match votes
                    .map(|(own, other)| own.unsigned_abs() < other.unsigned_abs())
                    .min()
                {
                    Some(true) => to = place,
                    Some(false) => break,
                    None => {}
                }
            }
            if to != from {
                self.order[to..=from].rotate_right(1);
            }
        }
    }

    #[inline(always)]
    fn order(&self) -> impl DoubleEndedIterator<Item = usize> {
        self.order[..self.shape.shape().len()].iter().copied()
    }

    /// The length of each axis that is longer than 1, and the axis, innermost first.
    #[inline(always)]
    fn long_axes(&self) -> impl Iterator<Item = (isize, usize)> {
        self.order()
            .map(|axis| (self.shape.shape()[axis], axis))
            .filter(|&(length, _)| length > 1)
    }

    /// The step from each item of an operand to the next, and for how many items it holds.
    #[inline(always)]
    pub fn run(&self, operand: usize) -> (isize, isize) {
        let (strides, mut axes) = (&self.strides[operand], self.long_axes());
        let Some((mut count, first)) = axes.next() else {
            return (0, 1);
        };
        for (length, axis) in axes {
            if strides[axis] != strides[first].wrapping_mul(count) {
                break;
            }
            count *= length;
        }
        (strides[first], count)
    }

    /// Whether NumPy would copy the operands whose runs are short into buffers, and call its loop
    /// once. From 2.3 on, it does that unless the copies cost more than the calls that they save.
    #[inline(always)]
    pub fn is_one_call(&self, runs: &[(isize, isize)]) -> bool {
        let (mut count, mut best) = (1, (1, 1));
        for (length, _) in self.long_axes() {
            count *= length;
            let cost = 1 + runs.iter().filter(|run| run.1 < count).count() as isize;
            if cost * best.1 <= best.0 * count {
                best = (cost, count);
            }
        }
        best.1 == count
    }

    /// A new array whose items lie in the order of visiting.
    #[inline(always)]
    pub fn new_array(&self, dtype: &'static Dtype) -> Option<NewArray> {
        NewArray::in_order(
            dtype,
            self.shape.shape(),
            &self.order[..self.shape.shape().len()],
        )
    }

    /// The broadcast items of `view`, in the order of visiting.
    #[inline]
    pub fn buffer(&self, view: View<'_>) -> Option<NewArray> {
        let buffer = self.new_array(view.dtype)?;
        buffer.view()?.copy_from(view)?;
        Some(buffer)
    }
}
