//! Broadcasting operands together, and the order in which NumPy's iterator would visit their items.

use super::call::require;
use super::dtypes::Dtype;
use super::make::NewArray;
use super::view::{MOST_ITEMS, View};

/// Three inputs and an output.
pub(super) const MOST_OPERANDS: usize = 4;

/// Evaluates `$body` with the constant `$rank` set to the largest rank among some views, so that
/// its loops over the axes are unrolled.
macro_rules! with_rank {
    ($views:expr, |$rank:ident| $body:expr) => {
        match $views.iter().fold(0, |most, view| view.rank().max(most)) {
            0 => {
                const $rank: usize = 0;
                $body
            }
            1 => {
                const $rank: usize = 1;
                $body
            }
            2 => {
                const $rank: usize = 2;
                $body
            }
            3 => {
                const $rank: usize = 3;
                $body
            }
            _ => {
                const $rank: usize = $crate::small::view::MOST_AXES;
                $body
            }
        }
    };
}
pub(super) use with_rank;

/// `R` is the number of axes.
pub(super) struct Grid<const R: usize> {
    pub shape: [isize; R],
    pub count: isize,
    /// The axes, innermost first.
    order: [usize; R],
    /// For each operand, its stride along each axis, or 0 where it does not move.
    strides: [[isize; R]; MOST_OPERANDS],
}

impl<const R: usize> Grid<R> {
    #[inline(always)]
    pub fn new() -> Self {
        Self {
            shape: [1; R],
            count: 1,
            order: std::array::from_fn(|place| R - 1 - place),
            strides: [[0; R]; MOST_OPERANDS],
        }
    }

    /// Declines unless the operands still broadcast to a small shape that has items.
    #[inline(always)]
    pub fn add(&mut self, operand: usize, view: &View<'_>) -> Option<()> {
        for axis in 0..R {
            let Some(own) = (axis + view.rank()).checked_sub(R) else {
                continue;
            };
            let length = view.shape[own];
            if length != 1 {
                if self.shape[axis] == 1 {
                    require((1..=MOST_ITEMS).contains(&length))?;
                    (self.shape[axis], self.count) = (length, self.count * length);
                }
                require(self.shape[axis] == length && self.count <= MOST_ITEMS)?;
                self.strides[operand][axis] = view.strides[own];
            }
        }
        Some(())
    }

    /// Orders the axes, once all the operands are in. An axis moves inside another only if every
    /// operand that moves along both takes shorter steps along it. So C order wins a disagreement.
    #[inline(always)]
    pub fn sort(&mut self) {
        for from in 1..R {
            let (axis, mut to) = (self.order[from], from);
            for place in (0..from).rev() {
                let (mut is_shorter, mut is_longer) = (false, false);
                for strides in &self.strides {
                    let (own, other) = (
                        strides[axis].unsigned_abs(),
                        strides[self.order[place]].unsigned_abs(),
                    );
                    is_shorter |= own != 0 && own < other;
                    is_longer |= other != 0 && other <= own;
                }
                match (is_shorter, is_longer) {
                    (_, true) => break,
                    (true, _) => to = place,
                    _ => {}
                }
            }
            (to..from)
                .rev()
                .for_each(|place| self.order.swap(place, place + 1));
        }
    }

    /// The step from each item of an operand to the next, and for how many items it holds.
    #[inline(always)]
    pub fn run(&self, operand: usize) -> (isize, isize) {
        let (mut step, mut count) = (0, 1);
        for axis in self.order {
            let (length, stride) = (self.shape[axis], self.strides[operand][axis]);
            if count == 1 {
                step = stride;
            } else if length > 1 && stride != step.wrapping_mul(count) {
                break;
            }
            count *= length;
        }
        (step, count)
    }

    /// Whether NumPy would copy the operands whose runs are short into buffers, and call its loop
    /// once. From 2.3 on, it does that unless the copies cost more than the calls that they save.
    #[inline(always)]
    pub fn is_one_call(&self, runs: &[(isize, isize)]) -> bool {
        let (mut count, mut best) = (1, (1, 1));
        for axis in self.order {
            count *= self.shape[axis];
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
        NewArray::in_order(dtype, &self.shape, &self.order)
    }

    /// The broadcast items of `view`, in the order of visiting.
    #[inline(always)]
    pub fn buffer(&self, view: View<'_>) -> Option<NewArray> {
        let buffer = self.new_array(view.dtype)?;
        buffer.view()?.copy_from(view)?;
        Some(buffer)
    }
}
