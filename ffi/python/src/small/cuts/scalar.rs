//! `+`, `-`, `*` and `/` on a `numpy.float64`, where NumPy spends most of its time on the flags.

use pyo3::ffi::{self, PyObject};

use crate::small::call::require;
use crate::small::known::known;
use crate::small::loops::{Loop, Usage};
use crate::small::make::new_scalar;
use crate::small::object::{Object, Owned};
use crate::small::operand::{Item, Operand, store};
use crate::small::patch::{Original, answer};

/// In the order of `Known::operators`.
pub(super) static OPERATORS: [Original; 4] = [const { Original::new() }; 4];

/// Stands in for one of those slots.
///
/// The original must be a tail call. NumPy reuses a large temporary, as in `x * (a + b)`, only if it
/// finds no other library's frame on the stack.
pub(super) unsafe extern "C" fn operator<const WHICH: usize>(
    one: *mut PyObject,
    other: *mut PyObject,
) -> *mut PyObject {
    // SAFETY: CPython calls this as it would the original, which has the same type.
    unsafe {
        match compute(WHICH, Object::from_ptr(one), Object::from_ptr(other)) {
            Some(result) => result,
            None => OPERATORS[WHICH].get::<ffi::binaryfunc>()(one, other),
        }
    }
}

#[inline(never)]
fn compute(which: usize, one: Object<'_>, other: Object<'_>) -> Option<*mut PyObject> {
    answer(flagless(which, [one, other]))
}

#[inline(always)]
fn flagless(which: usize, operands: [Object<'_>; 2]) -> Option<Owned> {
    let (float, items) = (known().dtypes.float, [const { Item::new() }; 3]);
    let mut data = [items[0].data(), items[1].data(), items[2].data()];
    for index in 0..2 {
        require(operands[index].class() != known().array_type)?;
        let Operand { view, is_weak } = Operand::scalar(operands[index], &items[index])?;
        if view.dtype == float {
            data[index] = view.data;
        } else {
            require(is_weak)?;
            // SAFETY: the item has room for a float.
            unsafe { store(view, float, data[index]) }?;
        }
    }
    let result = items[2].view(float);
    let class = Operand {
        view: result,
        is_weak: false,
    }
    .class();
    // SAFETY: `known` holds the ufunc, and short cuts run on attached threads.
    let ufunc = unsafe { Object::from_ptr(known().operators[which].as_ptr()) };
    let found = Loop::find(ufunc, [class; 2], Usage::Call)?;
    // SAFETY: each of the three is one float.
    unsafe {
        found.run(data.as_ptr(), &[1], &[0, 0, float.size]);
        require(found.shows_no_flag(result.data, 1))?;
    }
    new_scalar(result)
}
