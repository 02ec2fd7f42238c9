//! The base of `ndalloc.scope`. Its methods are not in Python, where the error for a block that was
//! granted past a limit could interrupt them.

use parking_lot::Mutex;
use pyo3::exceptions::{PyRuntimeError, PyTypeError};
use pyo3::prelude::*;
use pyo3::types::PyTuple;

use crate::capsules::own_capsule;
use crate::heap::{Entered, Heap};
use crate::numpy::NumPy;

#[pyclass(module = "ndalloc._native", frozen, subclass)]
pub(crate) struct Scope {
    heap: Option<Py<Heap>>,
    entered: Mutex<Option<Entered>>,
}

#[pymethods]
impl Scope {
    #[new]
    #[pyo3(signature = (heap = None))]
    fn new(heap: Option<Bound<'_, PyAny>>) -> PyResult<Self> {
        let heap = heap.map(|heap| match heap.cast::<Heap>() {
            Ok(heap) => Ok(heap.clone().unbind()),
            Err(_) => Err(PyTypeError::new_err(format!(
                "scope() takes an ndalloc.Heap or None, not {}",
                heap.get_type().name()?
            ))),
        });
        Ok(Self {
            heap: heap.transpose()?,
            entered: Mutex::new(None),
        })
    }

    fn __enter__(&self, py: Python<'_>) -> PyResult<()> {
        if self.entered.lock().is_some() {
            return Err(PyRuntimeError::new_err(
                "this scope is in use; call ndalloc.scope() for each `with`",
            ));
        }
        NumPy::get(py)?.follow_huge_page_switch(py)?;
        crate::memray::serve_if_imported(py)?;
        let entered = Entered::new(self.heap.as_ref().map(Py::get), own_capsule(py)?)?;
        *self.entered.lock() = Some(entered);
        Ok(())
    }

    #[pyo3(signature = (*exception))]
    fn __exit__(&self, exception: &Bound<'_, PyTuple>) -> PyResult<()> {
        let entered = self.entered.lock().take();
        entered.map_or(Ok(()), |entered| entered.leave(exception.py()))
    }
}
