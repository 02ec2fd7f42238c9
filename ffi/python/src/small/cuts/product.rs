//! Ufuncs that work on whole vectors and matrices, such as `matmul` and those of `linalg`; and `dot`.

use std::ffi::c_int;
use std::slice;

use super::ufunc::fields;
use crate::small::call::{Argument, Call, require};
use crate::small::dtypes::Kind;
use crate::small::known::known;
use crate::small::loops::{Loop, Usage};
use crate::small::object::{Object, Owned, Raised};
use crate::small::operand::{Item, Operand, Output, Room, converted};
use crate::small::view::{Axes, CONTIGUOUS, MOST_ITEMS};

/// A signature such as `(n?,k),(k,m?)->(n?,m?)` has three names, and six core axes.
const MOST_NAMES: usize = 4;
const MOST_CORE_AXES: usize = 8;
/// NumPy's flag for a name with `?`.
const OPTIONAL: u32 = 4;

pub(super) fn with_core<const N: usize>(
    ufunc: Object<'_>,
    inputs: &[Object<'_>; N],
    signature: Argument<'_>,
) -> Option<Result<Owned, Raised>> {
    let (rooms, _held) = ([const { Room::new() }; N], inputs.map(Object::own));
    let operands = Operand::read_all(inputs, &rooms)?;
    let found = Loop::find(
        ufunc,
        operands.map(Operand::class),
        signature.map_or(Usage::Call, Usage::Signature),
    )?;
    Some(compute(ufunc, found, &operands)?.and_then(|(flags, result)| found.report(flags, result)))
}

/// Where every axis that is summed has several items, and each matrix is contiguous, `dot` makes
/// the same call of BLAS as `matmul`.
pub(super) fn dot(inputs: &[Object<'_>; 2]) -> Option<Owned> {
    let (rooms, _held) = ([const { Room::new() }; 2], inputs.map(Object::own));
    let operands = Operand::read_all(inputs, &rooms)?;
    require(
        operands
            .iter()
            .all(|Operand { view, .. }| match *view.strides {
                [stride] => stride > 0 && stride % view.dtype.size == 0,
                [rows, columns] => view.has(CONTIGUOUS) && rows >= 0 && columns >= 0,
                _ => false,
            }),
    )?;
    require(operands[1].view.shape[0] > 1)?;
    // SAFETY: `known` holds the ufunc, and short cuts run on attached threads.
    let matmul = unsafe { Object::from_ptr(known().matmul.as_ptr()) };
    let found = Loop::find(matmul, operands.map(Operand::class), Usage::Call)?;
    let is_aligned = |operand: &Operand<'_>| {
        operand
            .view
            .data
            .addr()
            .is_multiple_of(found.output.size as usize)
    };
    require(
        !found.output.is_unusual
            && (found.output.kind != Kind::Complex || operands.iter().all(is_aligned)),
    )?;
    // Releases differ on whether `dot` warns, so a product that sets a flag is done again by NumPy.
    compute(matmul, found, &operands)?
        .map_err(Raised::clear)
        .ok()
        .filter(|done| done.0 == 0)
        .map(|done| done.1)
}

pub(super) fn dot_function(_: Object<'_>, call: Call<'_>) -> Option<Owned> {
    dot(call.exactly()?)
}

pub(super) fn dot_method(array: Object<'_>, call: Call<'_>) -> Option<Owned> {
    dot(&[array, call.exactly::<1>()?[0]])
}

/// Returns the floating-point flags and the result. Operands may be stacked along one outer axis.
#[inline(always)]
fn compute<const N: usize>(
    ufunc: Object<'_>,
    found: &Loop,
    operands: &[Operand<'_>; N],
) -> Option<Result<(c_int, Owned), Raised>> {
    let ufunc = fields(ufunc);
    // SAFETY: a ufunc with a signature has a rank for each operand, a name for each core axis, and
    // a length and flags for each name.
    let (ranks, names, fixed, flags) = unsafe {
        let ranks = slice::from_raw_parts(ufunc.core_ranks, N + 1);
        let count = ufunc.core_name_count as usize;
        (
            ranks,
            slice::from_raw_parts(ufunc.core_names, ranks.iter().sum::<c_int>() as usize),
            slice::from_raw_parts(ufunc.core_lengths, count),
            slice::from_raw_parts(ufunc.core_flags, count),
        )
    };
    require(names.len() <= MOST_CORE_AXES && fixed.len() <= MOST_NAMES)?;

    // The loop takes the outer length and then each name's; the outer steps and then each axis's.
    let mut lengths = [-1; 1 + MOST_NAMES];
    fixed
        .iter()
        .enumerate()
        .for_each(|(name, &length)| lengths[1 + name] = length);
    let (mut steps, mut data) = ([0; 4 + MOST_CORE_AXES], [std::ptr::null_mut(); 4]);
    let (mut next, mut missing) = (0, [false; MOST_NAMES]);
    let rooms = [const { Room::new() }; N];
    for (index, &Operand { view, .. }) in operands.iter().enumerate() {
        // NumPy's cast would keep the order of the axes, and ours gives C order.
        require(
            view.dtype == found.inputs[index]
                || view
                    .strides
                    .is_sorted_by(|one, next| one > next && *next > 0),
        )?;
        let view = converted(view, found.inputs[index], &rooms[index])?;
        require((1..=MOST_ITEMS).contains(&view.count()) && view.rank() > 0)?;
        data[index] = view.data;
        let mut axes = view.axes();
        let mut spare = view.rank() as isize - ranks[index] as isize;
        if spare > 0 {
            let (length, stride) = axes.next().filter(|_| spare == 1)?;
            require(lengths[0] < 0 || lengths[0] == length)?;
            (lengths[0], steps[index]) = (length, stride);
        }
        for &name in &names[next..][..ranks[index] as usize] {
            let name = name as usize;
            let (length, stride) = if spare < 0 && flags[name] & OPTIONAL != 0 {
                (spare, missing[name]) = (spare + 1, true);
                (1, 0)
            } else {
                axes.next()?
            };
            require(lengths[1 + name] < 0 || lengths[1 + name] == length)?;
            lengths[1 + name] = length;
            steps[N + 1 + next] = if length == 1 { 0 } else { stride };
            next += 1;
        }
    }

    let mut shape = Axes::default();
    if lengths[0] >= 0 {
        shape.push(lengths[0], 0)?;
    }
    lengths[0] = lengths[0].max(1);
    let mut count = 1;
    for (axis, &name) in names.iter().enumerate().skip(next).rev() {
        let length = lengths[1 + name as usize];
        require((1..=MOST_ITEMS).contains(&length) && count <= MOST_ITEMS)?;
        steps[N + 1 + axis] = if length == 1 {
            0
        } else {
            count * found.output.size
        };
        count *= length;
    }
    steps[N] = count * found.output.size;
    let kept = names[next..]
        .iter()
        .filter(|&&name| !missing[name as usize]);
    shape.extend(kept.map(|&name| (lengths[1 + name as usize], 0)))?;

    let item = Item::new();
    let output = Output::new(found.output, shape.shape(), &item)?;
    data[N] = output.data;
    // SAFETY: each operand has the loop's dtype, and these lengths at these steps. Such a loop
    // advances the pointers, so it gets a copy.
    let flags = found.watch(lengths[0] * count, true, || unsafe {
        found.run({ data }.as_mut_ptr(), &lengths, &steps)
    });
    let result = output.finish()?;
    Some(flags.map(|flags| (flags, result)))
}
