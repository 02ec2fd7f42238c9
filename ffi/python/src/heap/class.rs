//! `ndalloc.Heap`.

use std::sync::Arc;

use ndalloc::HeapError;
use pyo3::exceptions::{PyMemoryError, PyTypeError, PyValueError};
use pyo3::prelude::*;

use super::{buffer, plain};
use crate::interpreter::imported;
use crate::limit::Cap;
use crate::numpy::NumPy;
use crate::stats::Stats;
use crate::units::{readable, size};

/// A heap with a limit and figures of its own. `with ndalloc.scope(heap):` puts arrays and tensors in it.
///
/// `limit` is a number of bytes, text such as "1GiB", or None. Past it, allocation raises
/// `MemoryError`. If `buffer` is given, such as a `SharedMemory`'s `buf`, arrays of plain data lie in that
/// memory, which must be writable and 64 KiB or more. The heap is freed when it and all its arrays
/// are gone.
#[pyclass(module = "ndalloc", frozen, weakref)]
pub(crate) struct Heap {
    pub(super) heap: ndalloc::Heap,
    pub(super) cap: Arc<Cap>,
    pub(super) is_in_buffer: bool,
}

#[pymethods]
impl Heap {
    #[new]
    #[pyo3(signature = (limit = None, *, buffer = None))]
    fn new(
        py: Python<'_>,
        limit: Option<&Bound<'_, PyAny>>,
        buffer: Option<&Bound<'_, PyAny>>,
    ) -> PyResult<Self> {
        let limit = limit.map_or(Ok(None), size)?;
        crate::memray::serve_if_imported(py)?;
        let mut builder = ndalloc::Heap::builder().limit(limit.unwrap_or(usize::MAX));
        if let Some(buffer) = buffer {
            plain::watch_new_arrays(NumPy::get(py)?);
            let (start, length, claim) = buffer::claim(buffer)?;
            // SAFETY: the claim keeps the memory in place, writable, and from other heaps. If Python code writes to
            // it some other way, only arrays' elements change, because the heap keeps no metadata
            // there.
            builder = unsafe { builder.raw_memory(start, length, claim) };
        }
        let heap = builder.build().map_err(exception)?;
        let (cap, is_in_buffer) = (Cap::of_heap(heap.clone()), buffer.is_some());
        Ok(Self {
            heap,
            cap,
            is_in_buffer,
        })
    }

    /// Return this heap's figures at this moment.
    fn stats(&self) -> Stats {
        Stats::of(self.heap.stats(), self.limit(), None)
    }

    /// Start `stats().peak_live_bytes` again from what is in use now.
    fn reset_peak(&self) {
        self.heap.reset_peak();
    }

    /// Give what this heap has cached or freed back to the system. Return how many bytes that was.
    fn trim(&self, py: Python<'_>) -> usize {
        py.detach(|| self.heap.trim())
    }

    /// The cap on the heap's live plus cached memory, in bytes, or None.
    #[getter]
    fn limit(&self) -> Option<usize> {
        self.heap.limit()
    }

    /// Change the limit. A limit below current use only stops growth.
    fn set_limit(&self, limit: &Bound<'_, PyAny>) -> PyResult<()> {
        let bytes = size(limit)?;
        limit.py().detach(|| self.heap.set_limit(bytes));
        Ok(())
    }

    /// Tell whether the data of a NumPy array or a tensor, or of a view of one, lies in this heap.
    fn owns(&self, array: &Bound<'_, PyAny>) -> PyResult<bool> {
        if let Some(torch) = imported(array.py(), "torch")
            && array.is_instance(&torch.getattr("Tensor")?)?
        {
            let address: usize = array.call_method0("data_ptr")?.extract()?;
            return Ok(self.heap.owns(std::ptr::without_provenance::<u8>(address)));
        }
        let Some(fields) = NumPy::get(array.py())?.as_array(array) else {
            let kind = array.get_type().name()?;
            return Err(PyTypeError::new_err(format!(
                "Heap.owns() takes a numpy.ndarray or a tensor, not {kind}"
            )));
        };
        // SAFETY: `fields` points to an array that we hold a reference to.
        Ok(self.heap.owns(unsafe { (*fields).data }))
    }

    fn __repr__(&self) -> String {
        let live = readable(self.heap.stats().live_bytes);
        let limit = self.limit().map(readable);
        let limit = limit.map_or_else(|| "no limit".into(), |limit| format!("limit {limit}"));
        format!("<ndalloc.Heap: {live} live, {limit}>")
    }
}

fn exception(error: HeapError) -> PyErr {
    match error {
        HeapError::OutOfMemory => PyMemoryError::new_err(error.to_string()),
        _ => PyValueError::new_err(error.to_string()),
    }
}
