//! The setters.

use pyo3::prelude::*;

use crate::reach;
use crate::units::{duration, size};

/// Keep live plus cached memory under `limit`; past it, allocation raises `MemoryError`.
///
/// It is a number of bytes, text such as "2GiB" or "80%", or None for no limit.
#[pyfunction]
pub(crate) fn set_limit(limit: &Bound<'_, PyAny>) -> PyResult<()> {
    let bytes = size(limit)?;
    limit.py().detach(|| ndalloc::set_limit(bytes));
    reach::follow_limit(limit.py());
    Ok(())
}

/// Keep at most `limit` cached. This never makes an allocation fail.
///
/// It is a number of bytes, text such as "2GiB" or "10%", or None for no cap.
#[pyfunction]
pub(crate) fn set_cache_limit(limit: &Bound<'_, PyAny>) -> PyResult<()> {
    let bytes = size(limit)?;
    limit.py().detach(|| ndalloc::set_cache_limit(bytes));
    Ok(())
}

/// Give memory back once it has lain unused for `time`.
///
/// It is a number of seconds, a timedelta, text such as "500 ms", or None for never.
#[pyfunction]
pub(crate) fn set_idle_time(time: &Bound<'_, PyAny>) -> PyResult<()> {
    let idle = duration(time)?;
    time.py().detach(|| ndalloc::set_idle_time(idle));
    Ok(())
}

/// Allow or forbid the thread that gives memory back while the program rests.
#[pyfunction]
pub(crate) fn set_helper_thread(py: Python<'_>, allowed: bool) {
    py.detach(|| ndalloc::set_helper_thread(allowed));
}

/// Allow or refuse huge pages.
#[pyfunction]
pub(crate) fn set_huge_pages(allowed: bool) {
    ndalloc::set_huge_pages(allowed);
}
