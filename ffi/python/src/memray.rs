//! memray sees what goes through `malloc` and `mmap`. It would blame each region of the heap on the line that
//! made us map it, so while it tracks, requests go to `malloc`.
//!
//! memray does not tell us when it starts tracking. So once it is imported, every allocation takes
//! the slow path and checks.

use pyo3::prelude::*;

use crate::interpreter::imported;

/// An action for `_imports.when_imported`.
#[pyfunction]
pub(crate) fn serve_memray(py: Python<'_>, _name: &str) {
    crate::small::set(py, crate::small::Obstacle::Memray, true);
    ndalloc::entry::watch_for_profiler();
}

pub(crate) fn serve_if_imported(py: Python<'_>) -> PyResult<()> {
    if imported(py, "memray").is_some() {
        serve_memray(py, "memray");
    }
    Ok(())
}
