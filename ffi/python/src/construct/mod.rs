//! Making arrays on the heap whether or not it is installed: `empty`, `zeros` and `from_scalar`, and
//! arrays for extension modules.
//!
//! The three read their arguments as the short cuts do, and leave the rest to NumPy in the same way.

mod buffer;
mod owning;

use std::ffi::CStr;
use std::sync::OnceLock;

use pyo3::exceptions::PyTypeError;
use pyo3::ffi::{self, PyObject};
use pyo3::intern;
use pyo3::prelude::*;

use crate::interpreter::raising;
use crate::numpy::Array;
use crate::numpy::flag::WRITEABLE;
use crate::small::call::{Call, flag};
use crate::small::cuts::create::with_shape;
use crate::small::known::Known;
use crate::small::make::Order;
use crate::small::object::{Object, Owned};
use crate::small::operand::{Item, Operand, store};
pub(crate) use buffer::{empty, from_buffer, from_unfilled_buffer};

const EMPTY: usize = 0;
const ZEROS: usize = 1;
const FROM_SCALAR: usize = 2;

/// For each constructor, the function that takes the calls that it declines.
static GENERAL: OnceLock<[Py<PyAny>; 3]> = OnceLock::new();

pub(crate) fn add_to(module: &Bound<'_, PyModule>) -> PyResult<()> {
    add::<EMPTY>(
        module,
        c"empty",
        c"empty(shape, dtype=None, order='C')\n--\n\n\
          Return an unfilled numpy.ndarray, as numpy.empty does, but sooner if it is small.",
    )?;
    add::<ZEROS>(
        module,
        c"zeros",
        c"zeros(shape, dtype=None, order='C')\n--\n\n\
          Return a numpy.ndarray of zeros, as numpy.zeros does, but sooner if it is small.",
    )?;
    add::<FROM_SCALAR>(
        module,
        c"from_scalar",
        c"from_scalar(x, writeable=True)\n--\n\n\
          Return a 0-d numpy.ndarray that holds a copy of x, as numpy.array(x) does, but sooner.",
    )
}

/// The function is a bare C one, because PyO3's bookkeeping would take as long as the work.
fn add<const WHICH: usize>(
    module: &Bound<'_, PyModule>,
    name: &'static CStr,
    doc: &'static CStr,
) -> PyResult<()> {
    let definition = Box::leak(Box::new(ffi::PyMethodDef {
        ml_name: name.as_ptr(),
        ml_meth: ffi::PyMethodDefPointer {
            PyCFunctionFastWithKeywords: entry::<WHICH>,
        },
        ml_flags: ffi::METH_FASTCALL | ffi::METH_KEYWORDS,
        ml_doc: doc.as_ptr(),
    }));
    let home = module.name()?;
    // SAFETY: the definition is never freed, and its flags describe its function.
    let function = unsafe {
        let function = ffi::PyCFunction_NewEx(definition, module.as_ptr(), home.as_ptr());
        Bound::from_owned_ptr_or_err(module.py(), function)?
    };
    module.add(name.to_string_lossy(), function)
}

unsafe extern "C" fn entry<const WHICH: usize>(
    _module: *mut PyObject,
    values: *const *mut PyObject,
    count: isize,
    names: *mut PyObject,
) -> *mut PyObject {
    // SAFETY: CPython calls on an attached thread, with the arguments of a vectorcall. The general
    // functions are built-in ones that take such a call.
    unsafe {
        let (Some(known), Some(general)) = (Known::if_ready(), GENERAL.get()) else {
            return raising(|| {
                prepare(Python::assume_attached())
                    .map(|()| entry::<WHICH>(std::ptr::null_mut(), values, count, names))
            });
        };
        let call = known
            .can_read_objects
            .then(|| Call::of_vector(values, count as usize, names));
        let made = call.and_then(|call| match WHICH {
            FROM_SCALAR => plain_scalar(call),
            _ => with_shape(call, |dtype, shape, order| {
                owning::array(Object::none().py(), dtype, shape, order, WHICH == ZEROS)
            }),
        });
        made.map_or_else(
            || {
                let general = Object::from_ptr(general[WHICH].as_ptr());
                general.vectorcall().unwrap_unchecked()(
                    general.ptr(),
                    values,
                    count as usize,
                    names,
                )
            },
            Owned::into_ptr,
        )
    }
}

#[cold]
fn prepare(py: Python<'_>) -> PyResult<()> {
    let core = Known::get(py)?.numpy.core.bind(py);
    let general = [
        core.getattr("empty")?,
        core.getattr("zeros")?,
        wrap_pyfunction!(from_scalar, py)?.into_any(),
    ];
    for function in &general {
        Object::of(function)
            .vectorcall()
            .ok_or_else(|| PyTypeError::new_err(format!("{function} is not NumPy's")))?;
    }
    _ = GENERAL.set(general.map(Bound::unbind));
    Ok(())
}

#[inline(always)]
fn plain_scalar(call: Call<'_>) -> Option<Owned> {
    let ([x, writeable], item) = (call.bind(["x", "writeable"], 2)?, Item::new());
    let (x, writeable) = (x?, flag(writeable, true)?);
    let scalar = Operand::scalar(x, &item)?.view;
    let array = owning::array(x.py(), scalar.dtype, &[], Order::C, false)?;
    // SAFETY: the array is new, so ours alone, and has room for one item.
    unsafe {
        let fields = &mut *array.get().ptr().cast::<Array>();
        store(scalar, scalar.dtype, fields.data)?;
        if !writeable {
            fields.flags &= !WRITEABLE;
        }
    }
    Some(array)
}

#[pyfunction(signature = (x, writeable = None))]
fn from_scalar<'py>(
    x: &Bound<'py, PyAny>,
    #[pyo3(from_py_with = truth)] writeable: Option<bool>,
) -> PyResult<Bound<'py, PyAny>> {
    let (py, known) = (x.py(), Known::get(x.py())?);
    let array = known
        .numpy
        .core
        .bind(py)
        .call_method1(intern!(py, "array"), (x,))?;
    let fields = known
        .numpy
        .as_array(&array)
        .ok_or_else(|| PyTypeError::new_err("numpy.array made no array"))?;
    // SAFETY: it is a new array, so ours alone.
    let fields = unsafe { &mut *fields };
    if fields.rank > 0 {
        let shape = array.getattr("shape")?;
        return Err(PyTypeError::new_err(format!(
            "from_scalar() takes a scalar, but this has shape {shape}"
        )));
    }
    if writeable == Some(false) {
        fields.flags &= !WRITEABLE;
    }
    Ok(array)
}

fn truth(object: &Bound<'_, PyAny>) -> PyResult<Option<bool>> {
    object.is_truthy().map(Some)
}
