//! The memory that a program gives to `Heap(buffer=...)`.

use std::ops::Range;
use std::ptr::NonNull;

use parking_lot::Mutex;
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::PyMemoryView;

use crate::numpy::NumPy;

/// The addresses of every [`Claim`].
static CLAIMED: Mutex<Vec<Range<usize>>> = Mutex::new(Vec::new());

/// One heap's sole right to a buffer's memory, which stays in place while this lives.
pub(super) struct Claim {
    addresses: Range<usize>,
    /// A private `memoryview`, because the stable ABI has no `Py_buffer` before Python 3.11. An array
    /// from `frombuffer` would not do: NumPy releases its export at once, so an `mmap` could be
    /// closed under us.
    _export: Py<PyAny>,
}

impl Drop for Claim {
    fn drop(&mut self) {
        CLAIMED.lock().retain(|other| *other != self.addresses);
    }
}

/// Returns the address and length of the memory too.
pub(super) fn claim(buffer: &Bound<'_, PyAny>) -> PyResult<(NonNull<u8>, usize, Claim)> {
    let py = buffer.py();
    let view = PyMemoryView::from(buffer)?.into_any();
    if view.getattr("readonly")?.is_truthy()? || !view.getattr("c_contiguous")?.is_truthy()? {
        return Err(PyValueError::new_err(
            "a heap's buffer must be writable and C-contiguous",
        ));
    }
    // Wider items might be references to Python objects, which arrays would overwrite.
    if view.getattr("itemsize")?.ne(1)? {
        return Err(PyValueError::new_err(
            "a heap's buffer must be one of bytes, such as an array of uint8",
        ));
    }
    let numpy = NumPy::get(py)?;
    let array = (numpy.module.bind(py)).call_method1("frombuffer", (&view, "uint8"))?;
    // SAFETY: `fields` points to an array that we hold a reference to.
    let start = numpy
        .as_array(&array)
        .and_then(|fields| NonNull::new(unsafe { (*fields).data }));
    let start = start.ok_or_else(|| PyValueError::new_err("the buffer has no memory"))?;
    let length: usize = view.getattr("nbytes")?.extract()?;

    let addresses = start.addr().get()..start.addr().get() + length;
    let overlaps =
        |other: &Range<usize>| other.start < addresses.end && addresses.start < other.end;
    let mut claimed = CLAIMED.lock();
    if claimed.iter().any(overlaps) {
        drop(claimed);
        return Err(PyValueError::new_err(
            "another ndalloc.Heap, or one of its arrays, still uses this memory",
        ));
    }
    claimed.push(addresses.clone());
    let _export = view.unbind();
    Ok((start, length, Claim { addresses, _export }))
}
