//! Questions about the heap, and `trim`.

use pyo3::prelude::*;
use pyo3::types::{IntoPyDict, PyDict, PyType};

use crate::numpy::NumPy;
use crate::small::lists;
use crate::units::readable;

/// The heap's figures at one moment, in bytes.
#[pyclass(module = "ndalloc", frozen, get_all)]
pub(crate) struct Stats {
    /// Blocks in use, at their rounded sizes.
    live_bytes: usize,
    /// Free, and not yet returned to the system.
    cached_bytes: usize,
    /// The most in use since the start or `reset_peak()`.
    peak_live_bytes: usize,
    /// ndalloc's own records.
    metadata_bytes: usize,
    /// Address space.
    mapped_bytes: usize,
    /// The cap on live plus cached memory, or None.
    limit_bytes: Option<usize>,
    /// The resident memory of the whole process. None for a `Heap`, or if the system does not tell.
    resident_bytes: Option<usize>,
    /// How often a request has found no room, whether or not it was granted in the end.
    refusals: usize,
}

impl Stats {
    pub(crate) fn of(
        stats: ndalloc::Stats,
        limit_bytes: Option<usize>,
        resident_bytes: Option<usize>,
    ) -> Self {
        Self {
            live_bytes: stats.live_bytes,
            cached_bytes: stats.cached_bytes,
            peak_live_bytes: stats.peak_live_bytes,
            metadata_bytes: stats.metadata_bytes,
            mapped_bytes: stats.mapped_bytes,
            limit_bytes,
            resident_bytes,
            refusals: stats.refusals,
        }
    }
}

#[pymethods]
impl Stats {
    /// Return every figure by its name, as for JSON or a metrics library.
    fn as_dict<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyDict>> {
        [
            ("live_bytes", Some(self.live_bytes)),
            ("cached_bytes", Some(self.cached_bytes)),
            ("peak_live_bytes", Some(self.peak_live_bytes)),
            ("metadata_bytes", Some(self.metadata_bytes)),
            ("mapped_bytes", Some(self.mapped_bytes)),
            ("limit_bytes", self.limit_bytes),
            ("resident_bytes", self.resident_bytes),
            ("refusals", Some(self.refusals)),
        ]
        .into_py_dict(py)
    }

    /// So that a worker process can return its figures.
    fn __reduce__<'py>(
        &self,
        py: Python<'py>,
    ) -> PyResult<(Bound<'py, PyAny>, (Bound<'py, PyDict>,))> {
        Ok((
            py.get_type::<Self>().getattr("_unpickle")?,
            (self.as_dict(py)?,),
        ))
    }

    #[classmethod]
    fn _unpickle(_: &Bound<'_, PyType>, figures: &Bound<'_, PyAny>) -> PyResult<Self> {
        Ok(Self {
            live_bytes: figures.get_item("live_bytes")?.extract()?,
            cached_bytes: figures.get_item("cached_bytes")?.extract()?,
            peak_live_bytes: figures.get_item("peak_live_bytes")?.extract()?,
            metadata_bytes: figures.get_item("metadata_bytes")?.extract()?,
            mapped_bytes: figures.get_item("mapped_bytes")?.extract()?,
            limit_bytes: figures.get_item("limit_bytes")?.extract()?,
            resident_bytes: figures.get_item("resident_bytes")?.extract()?,
            refusals: figures.get_item("refusals")?.extract()?,
        })
    }

    fn __repr__(&self) -> String {
        // Our figures include untouched pages, which are not resident, so `rest` is a lower bound.
        let ours = self.live_bytes + self.cached_bytes + self.metadata_bytes;
        let rest = self.resident_bytes.map(|resident| {
            let (rest, resident) = (readable(resident.saturating_sub(ours)), readable(resident));
            format!("; at least {rest} of the process's {resident} is not ndalloc's")
        });
        format!(
            "<ndalloc.Stats: {} live (peak {}), {} cached, {} metadata, {} mapped{}>",
            readable(self.live_bytes),
            readable(self.peak_live_bytes),
            readable(self.cached_bytes),
            readable(self.metadata_bytes),
            readable(self.mapped_bytes),
            rest.unwrap_or_default(),
        )
    }
}

#[pyfunction]
pub(crate) fn resident_bytes() -> Option<usize> {
    ndalloc::entry::resident_size()
}

/// Return the heap's figures at this moment.
#[pyfunction]
pub(crate) fn stats(py: Python<'_>) -> Stats {
    let (listed, mut stats) = (lists::cached_bytes(py), ndalloc::stats());
    stats.live_bytes = stats.live_bytes.saturating_sub(listed);
    stats.cached_bytes += listed;
    Stats::of(stats, ndalloc::entry::limit(), resident_bytes())
}

/// Return how full the process is: 0 is empty, and 1 is at ndalloc's limit or the container's.
#[pyfunction]
pub(crate) fn pressure() -> f64 {
    ndalloc::pressure()
}

/// How much of `stats().cached_bytes` shares its pages with live blocks, so that `trim()` cannot return it.
#[pyfunction]
pub(crate) fn pinned_bytes(py: Python<'_>) -> usize {
    py.detach(ndalloc::pinned_bytes)
}

/// Start `peak_live_bytes` again from what is in use now.
#[pyfunction]
pub(crate) fn reset_peak() {
    ndalloc::reset_peak();
}

/// Give all cached memory, of every thread, back to the system. Return how many bytes that was.
#[pyfunction]
pub(crate) fn trim(py: Python<'_>) -> usize {
    lists::clear(py);
    py.detach(ndalloc::trim)
}

/// Whether the data of a NumPy array lies in the heap, or None for any other object.
#[pyfunction]
pub(crate) fn owns_array(array: &Bound<'_, PyAny>) -> PyResult<Option<bool>> {
    let fields = NumPy::get(array.py())?.as_array(array);
    // SAFETY: `fields` points to an array that we hold a reference to.
    Ok(fields.map(|fields| ndalloc::entry::owns(unsafe { (*fields).data })))
}

#[pyfunction]
pub(crate) fn owns_address(address: usize) -> bool {
    ndalloc::entry::owns(std::ptr::without_provenance(address))
}
