//! Calls of ufuncs. Operators arrive here too.
//!
//! A loop picks its vector code and its special cases by the strides that it is given, and those
//! can differ in the last bit. So we give it the strides that NumPy would.

use pyo3::ffi::PyObject;

use super::product;
use crate::numpy::flag::{F_CONTIGUOUS, WRITEABLE};
use crate::small::call::{Argument, Call, flag, given, require};
use crate::small::grid::{Grid, MOST_OPERANDS, with_rank};
use crate::small::known::{known, reduction};
use crate::small::loops::{Loop, MOST_WITH_GIL, Ufunc, Usage};
use crate::small::make::{NewArray, Order, new_scalar};
use crate::small::object::{Object, Owned, Raised, Vectorcall};
use crate::small::operand::{Class, Item, Operand, Room, converted, store};
use crate::small::patch::{Original, answer};
use crate::small::view::{Axes, CONTIGUOUS, MOST_ITEMS, View, count_of, same};

pub(super) static VECTORCALL: Original = Original::new();

type Outcome = Option<Result<Owned, Raised>>;

/// Stands in for the `vectorcall` of a ufunc with `N` inputs and one output.
pub(super) unsafe extern "C" fn vectorcall<const N: usize, const HAS_CORE: bool>(
    ufunc: *mut PyObject,
    values: *const *mut PyObject,
    count: usize,
    names: *mut PyObject,
) -> *mut PyObject {
    // SAFETY: CPython calls this as it would the original, which has the same type.
    unsafe {
        // An array that no short cut takes is passed on before anything is set up.
        let first = Call::of_vector(values, count, std::ptr::null_mut())
            .positional
            .first();
        match first.is_some_and(|&first| {
            first.class() == known().array_type && View::of_array(first).is_none()
        }) {
            true => VECTORCALL.get::<Vectorcall>()(ufunc, values, count, names),
            false => attempt::<N, HAS_CORE>(ufunc, values, count, names),
        }
    }
}

#[inline(never)]
unsafe extern "C" fn attempt<const N: usize, const HAS_CORE: bool>(
    ufunc: *mut PyObject,
    values: *const *mut PyObject,
    count: usize,
    names: *mut PyObject,
) -> *mut PyObject {
    // SAFETY: these are the arguments of `vectorcall`.
    unsafe {
        answer(cut::<N, HAS_CORE>(
            Object::from_ptr(ufunc),
            Call::of_vector(values, count, names),
        ))
        .unwrap_or_else(|| VECTORCALL.get::<Vectorcall>()(ufunc, values, count, names))
    }
}

#[inline(always)]
fn cut<const N: usize, const HAS_CORE: bool>(ufunc: Object<'_>, call: Call<'_>) -> Outcome {
    let (inputs, positional) = call.positional.split_first_chunk::<N>()?;
    if HAS_CORE {
        let [signature] = Call { positional, ..call }.bind(["signature"], 0)?;
        return product::with_core(ufunc, inputs, signature);
    }
    let is_ufunc = |place: usize| known().reductions[place].as_ptr() == ufunc.ptr();
    let out = match (positional, call.names) {
        ([], []) => None,
        // NumPy warns when `maximum` and `minimum` get their output by position.
        ([_], _) if is_ufunc(reduction::MAX) || is_ufunc(reduction::MIN) => return None,
        ([out], []) => out.given(),
        _ => read_out(Call { positional, ..call }, inputs)?,
    };
    elementwise(ufunc, inputs, out)
}

/// The output among the arguments after the inputs, if the others make no difference.
#[inline(never)]
fn read_out<'a>(rest: Call<'a>, inputs: &[Object<'_>]) -> Option<Argument<'a>> {
    let [out, casting, subclass] = rest.bind(["out", "casting", "subok"], 1)?;
    require(
        casting.is_none_or(|casting| matches!(casting.text(), Some(b"unsafe" | b"same_kind"))),
    )?;
    flag(subclass, true)?;
    // From 2.3 on, `out=...` asks for an array where the result would be a scalar.
    let gives_array = || {
        inputs
            .iter()
            .any(|&input| View::of_array(input).is_some_and(|view| view.rank() > 0))
    };
    let is_ignored = |out: &Object<'_>| {
        out.is_ellipsis()
            && rest.positional.is_empty()
            && known().numpy.release >= (2, 3)
            && gives_array()
    };
    Some(given(out).filter(|out| !is_ignored(out)))
}

/// The fields of a ufunc whose calls come to [`vectorcall`].
#[inline(always)]
pub(super) fn fields(ufunc: Object<'_>) -> &Ufunc {
    // SAFETY: we patch only ufuncs and their methods, so the callers have one.
    unsafe { &*ufunc.ptr().cast() }
}

/// Takes the calls in which NumPy gives its operands to the loop as they are, with no iterator:
/// scalars, and arrays of one shape that are vectors or are contiguous in one order.
///
/// Nothing here is kept in an array of structures, because copying those stalls the processor.
#[inline(always)]
fn elementwise<const N: usize>(
    ufunc: Object<'_>,
    inputs: &[Object<'_>; N],
    out: Argument<'_>,
) -> Outcome {
    let (items, mut run) = ([const { Item::new() }; MOST_OPERANDS], Run::default());
    let mut classes = [Class(0); N];
    for index in 0..N {
        let operand = Operand::array_or_scalar(inputs[index], &items[index]);
        let Some(operand) = operand else {
            return inputs[index]
                .length()
                .and_then(|_| general(ufunc, inputs, out));
        };
        if run.add(index, operand.view).is_none() {
            return general(ufunc, inputs, out);
        }
        classes[index] = operand.class_among(N);
    }
    let found = Loop::find(ufunc, classes, Usage::Call)?;
    for index in 0..N {
        let (dtype, item) = (found.inputs[index], &items[index]);
        if !classes[index].has(dtype) {
            if inputs[index].class() == known().array_type {
                return general(ufunc, inputs, out);
            }
            // SAFETY: the item has room for any dtype.
            unsafe {
                store(
                    Operand::scalar(inputs[index], item)?.view,
                    dtype,
                    item.data(),
                )
            }?;
            run.data[index] = item.data();
        }
    }
    let _held = (count_of(run.shape) > MOST_WITH_GIL).then(|| inputs.map(Object::own));
    let Some(object) = out else {
        return run.compute::<N>(found, None);
    };
    let target = output(object, found)?;
    // NumPy also takes its iterator for one item that is changed in place.
    if run.add(N, target).is_none() || target.count() == 1 && run.data[..N].contains(&target.data) {
        return general(ufunc, inputs, out);
    }
    require(target.rank() == run.shape.len())?;
    for &input in inputs {
        require(
            input == object || View::of_array(input).is_none_or(|input| can_write(target, input)),
        )?;
    }
    run.steps[N] = run.steps[N].max(target.dtype.size);
    run.compute::<N>(found, out)
}

/// The array `out`, if the loop can write straight into it.
#[inline(always)]
fn output<'a>(out: Object<'a>, found: &Loop) -> Option<View<'a>> {
    let out = View::of_array(out).filter(|out| out.dtype == found.output && out.has(WRITEABLE))?;
    (out.strides.iter().all(|&stride| stride >= out.dtype.size) && out.has_distinct_items())
        .then_some(out)
}

/// Whether writing each item of `out` spoils no item of `input` that is yet to be read.
#[inline(always)]
fn can_write(out: View<'_>, input: View<'_>) -> bool {
    input.is(out) || !input.may_overlap(out)
}

/// The arguments of one call of a loop.
#[derive(Default)]
struct Run<'a> {
    shape: &'a [isize],
    order: i32,
    data: [*mut u8; MOST_OPERANDS],
    steps: [isize; MOST_OPERANDS],
}

impl<'a> Run<'a> {
    #[inline(always)]
    fn add(&mut self, index: usize, view: View<'a>) -> Option<()> {
        self.data[index] = view.data;
        self.steps[index] = match *view.strides {
            [] => return Some(()),
            [stride] => stride,
            _ => {
                let order = view.flags & CONTIGUOUS;
                require(order != 0 && (self.order == 0 || self.order == order))?;
                self.order = order;
                view.dtype.size
            }
        };
        require(self.shape.is_empty() || same(self.shape, view.shape))?;
        self.shape = view.shape;
        Some(())
    }

    /// `out`, if there is one, has been added after the `N` inputs.
    #[inline(always)]
    fn compute<const N: usize>(&mut self, found: &Loop, out: Argument<'_>) -> Outcome {
        let count = count_of(self.shape);
        require((1..=MOST_ITEMS).contains(&count))?;
        let (item, mut result) = (Item::new(), out.map(Object::own));
        if out.is_none() {
            (self.data[N], self.steps[N]) = (item.data(), found.output.size);
            if !self.shape.is_empty() {
                let order = if self.order == F_CONTIGUOUS {
                    Order::F
                } else {
                    Order::C
                };
                let array = NewArray::new(found.output, self.shape, order)?;
                self.data[N] = array.data();
                result = Some(array.finish());
            }
        }
        // SAFETY: each operand has the loop's dtype, and `count` items at its step.
        let flags = unsafe { found.map::<N>(&mut self.data, &self.steps, count, out.is_none()) };
        let result = result.or_else(|| new_scalar(item.view(found.output)))?;
        Some(flags.and_then(|flags| found.report(flags, result)))
    }
}

/// Takes the calls with lists, with arrays that must be cast, and with broadcasting.
#[inline(never)]
fn general<const N: usize>(
    ufunc: Object<'_>,
    inputs: &[Object<'_>; N],
    out: Argument<'_>,
) -> Outcome {
    let _held = (inputs.map(Object::own), out.map(Object::own));
    let (rooms, casts) = ([const { Room::new() }; N], [const { Room::new() }; N]);
    let operands = Operand::read_all(inputs, &rooms)?;
    let found = Loop::find(
        ufunc,
        operands.map(|operand| operand.class_among(N)),
        Usage::Call,
    )?;
    let (mut views, mut run) = (operands.map(|operand| operand.view), Run::default());
    let (mut is_run, mut casts_while_iterating) = (out.is_none(), false);
    for (index, view) in views.iter_mut().enumerate() {
        // As in NumPy, scalars and vectors are cast first.
        match view.dtype == found.inputs[index] {
            true => {}
            false if view.rank() > 1 => casts_while_iterating = true,
            false if casts_while_iterating && !operands[index].is_weak => return None,
            false => *view = converted(*view, found.inputs[index], &casts[index])?,
        }
        is_run &= !casts_while_iterating && run.add(index, *view).is_some();
    }
    let out = match out {
        None if is_run => return run.compute::<N>(found, None),
        None => None,
        Some(object) => Some((object, output(object, found)?)),
    };
    require(out.is_none_or(|(_, out)| {
        views
            .iter()
            .all(|&view| can_write(out, view) && view.rank() <= out.rank())
    }))?;
    let widest = out
        .as_ref()
        .map_or(&views[..], |out| std::slice::from_ref(&out.1));
    with_rank!(widest, |R| iterate::<N, R>(found, &views, &out))
}

/// Broadcasts, reorders and buffers the operands as NumPy's iterator would.
#[inline(never)]
fn iterate<const N: usize, const R: usize>(
    found: &Loop,
    inputs: &[View<'_>; N],
    out: &Option<(Object<'_>, View<'_>)>,
) -> Outcome {
    let mut grid = Grid::<R>::new();
    (0..N).try_for_each(|index| grid.add(index, &inputs[index]))?;
    if let Some((_, out)) = out {
        grid.add(N, out).filter(|()| same(out.shape, &grid.shape))?;
    }
    grid.sort();
    let mut runs = [(
        if grid.count > 1 { found.output.size } else { 0 },
        grid.count,
    ); MOST_OPERANDS];
    (0..N + usize::from(out.is_some())).for_each(|index| runs[index] = grid.run(index));
    // However a basic operation is divided among calls, only a NaN can come out differently.
    let is_as_numpy = grid.is_one_call(&runs[..=N]) && known().fits_buffer(grid.count);
    require(is_as_numpy || found.is_basic() && out.is_none())?;

    let (mut data, mut steps) = ([std::ptr::null_mut(); MOST_OPERANDS], [0; MOST_OPERANDS]);
    let mut buffers = [const { None }; N];
    for (index, input) in inputs.iter().enumerate() {
        (data[index], steps[index]) = (input.data, runs[index].0);
        let dtype = found.inputs[index];
        if input.dtype != dtype || runs[index].1 < grid.count {
            data[index] = buffers[index]
                .insert(grid.buffer(converted(*input, dtype, &Room::new())?)?)
                .data();
            steps[index] = if runs[index] == (0, grid.count) {
                0
            } else {
                dtype.size
            };
        }
    }
    steps[N] = if runs[N].1 < grid.count {
        found.output.size
    } else {
        runs[N].0
    };
    let buffer = match out {
        Some(_) if runs[N].1 == grid.count => None,
        _ => Some(grid.new_array(found.output)?),
    };
    data[N] = buffer
        .as_ref()
        .map(NewArray::data)
        .or(out.as_ref().map(|out| out.1.data))?;
    // While the loop runs, another thread may give `out` a new shape.
    let axes = out
        .filter(|_| buffer.is_some())
        .and_then(|out| Axes::of(out.1.axes()));
    // SAFETY: each operand has the loop's dtype, and that many items at its step.
    let Ok(flags) = found.watch(grid.count, out.is_none(), || unsafe {
        found.run(data.as_ptr(), &[grid.count], &steps)
    }) else {
        return Some(Err(Raised));
    };
    // SAFETY: with no `out`, the results are in the buffer.
    require(is_as_numpy || unsafe { found.shows_no_flag(data[N], grid.count) })?;
    let result = match (out, buffer) {
        (Some((object, view)), Some(buffer)) => {
            // SAFETY: these are the view's own axes.
            unsafe { view.part(0, axes.as_ref()?) }.copy_from(buffer.view()?)?;
            object.own()
        }
        (Some((object, _)), None) => object.own(),
        (None, buffer) => buffer?.finish(),
    };
    Some(found.report(flags, result))
}
