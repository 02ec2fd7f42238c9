//! Making arrays: from a buffer, and by `empty`, `zeros` and `from_scalar`.
//!
//! Each of the three has a fast path, for arguments that it knows by exact type or identity, and a
//! general path, on which NumPy reads the arguments and the data goes to our heap. The fast path
//! never raises. If it does not know an argument, or runs out of memory, the general path takes
//! over. So the meaning of unusual arguments and the wording of errors are always NumPy's.

mod buffer;
mod call;
mod dtypes;
mod inline;
mod items;
mod layout;
mod scalar;
mod shaped;

use pyo3::ffi::PyObject;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::PyString;

use crate::numpy::NumPy;
pub(crate) use buffer::{empty, from_buffer, from_unfilled_buffer};
use dtypes::Dtypes;
use layout::Layout;

/// What the fast paths would otherwise look up on each call.
struct Known {
    numpy: &'static NumPy,
    dtypes: Dtypes,
    /// None if only NumPy's constructor may make arrays, as under an untested release.
    layout: Option<Layout>,
    words: Words,
}

/// Interned strings. Python interns keywords and short literals too, so comparing addresses is enough.
struct Words {
    shape: Py<PyString>,
    dtype: Py<PyString>,
    order: Py<PyString>,
    x: Py<PyString>,
    writeable: Py<PyString>,
    c: Py<PyString>,
    f: Py<PyString>,
}

static KNOWN: PyOnceLock<Known> = PyOnceLock::new();

impl Known {
    #[inline]
    fn get(py: Python<'_>) -> PyResult<&'static Self> {
        KNOWN.get(py).map_or_else(|| Self::learn(py), Ok)
    }

    #[cold]
    fn learn(py: Python<'_>) -> PyResult<&'static Self> {
        let numpy = NumPy::get(py)?;
        let word = |text| PyString::intern(py, text).unbind();
        let known = Self {
            numpy,
            dtypes: Dtypes::new(py, numpy)?,
            layout: Layout::if_tested(py, numpy)?,
            words: Words {
                shape: word("shape"),
                dtype: word("dtype"),
                order: word("order"),
                x: word("x"),
                writeable: word("writeable"),
                c: word("C"),
                f: word("F"),
            },
        };
        Ok(KNOWN.get_or_init(py, || known))
    }
}

/// A new reference to an array, or None with no exception set.
type Made = Option<std::ptr::NonNull<PyObject>>;

pub(crate) fn add_to(module: &Bound<'_, PyModule>) -> PyResult<()> {
    call::add::<shaped::Empty, 3>(module)?;
    call::add::<shaped::Zeros, 3>(module)?;
    call::add::<scalar::FromScalar, 2>(module)
}
