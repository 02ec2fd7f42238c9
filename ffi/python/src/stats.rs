//! Questions about the heap, and `trim`.

use pyo3::prelude::*;
use pyo3::types::PyType;

use crate::numpy::NumPy;
use crate::small::lists;

/// The heap's figures at one moment, in bytes.
#[pyclass(module = "ndalloc", frozen)]
pub(crate) struct Stats {
    /// Blocks in use, at their rounded sizes.
    #[pyo3(get)]
    live_bytes: usize,
    /// Free, and not yet returned to the system.
    #[pyo3(get)]
    cached_bytes: usize,
    /// The most in use since the start or `reset_peak()`.
    #[pyo3(get)]
    peak_live_bytes: usize,
    /// ndalloc's own records.
    #[pyo3(get)]
    metadata_bytes: usize,
    /// Address space.
    #[pyo3(get)]
    mapped_bytes: usize,
    resident_bytes: Option<usize>,
}

impl Stats {
    pub(crate) fn of(stats: ndalloc::Stats, resident_bytes: Option<usize>) -> Self {
        Self {
            live_bytes: stats.live_bytes,
            cached_bytes: stats.cached_bytes,
            peak_live_bytes: stats.peak_live_bytes,
            metadata_bytes: stats.metadata_bytes,
            mapped_bytes: stats.mapped_bytes,
            resident_bytes,
        }
    }
}

/// The five public fields in their order, and the resident memory.
type Pickled = ([usize; 5], Option<usize>);

#[pymethods]
impl Stats {
    /// So that a worker process can return its figures.
    fn __reduce__<'py>(&self, py: Python<'py>) -> PyResult<(Bound<'py, PyAny>, Pickled)> {
        let fields = [
            self.live_bytes,
            self.cached_bytes,
            self.peak_live_bytes,
            self.metadata_bytes,
            self.mapped_bytes,
        ];
        let unpickle = py.get_type::<Self>().getattr("_unpickle")?;
        Ok((unpickle, (fields, self.resident_bytes)))
    }

    #[classmethod]
    fn _unpickle(_: &Bound<'_, PyType>, fields: [usize; 5], resident_bytes: Option<usize>) -> Self {
        let [
            live_bytes,
            cached_bytes,
            peak_live_bytes,
            metadata_bytes,
            mapped_bytes,
        ] = fields;
        Self {
            live_bytes,
            cached_bytes,
            peak_live_bytes,
            metadata_bytes,
            mapped_bytes,
            resident_bytes,
        }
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

pub(crate) fn readable(bytes: usize) -> String {
    const UNITS: [&str; 7] = ["B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"];
    match bytes.max(1).ilog(1024) {
        0 => format!("{bytes} B"),
        power => {
            let amount = bytes as f64 / 1024_f64.powf(power.into());
            format!("{amount:.1} {}", UNITS[power as usize])
        }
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
    Stats::of(stats, resident_bytes())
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
