//! Puts the observing handler in place while a profile runs. The profile is `ndalloc_profile`.

use pyo3::exceptions::PyRuntimeError;
use pyo3::prelude::*;

use crate::capsules::{claim_default_capsule, select};
use crate::numpy::NumPy;

/// To be called when a profile has started or stopped.
#[pyfunction]
pub(crate) fn profile_select_handler(py: Python<'_>) -> PyResult<()> {
    select(py, None)
}

/// Imports NumPy, and lets a profile see its arrays. Otherwise a profile sees them only after
/// `install()`.
#[pyfunction]
pub(crate) fn profile_reach_numpy(py: Python<'_>) -> PyResult<()> {
    NumPy::get(py)?.follow_huge_page_switch(py)?;
    let unseen = "a profile cannot see NumPy's arrays while CPython's debug hooks (-X dev, \
                  PYTHONMALLOC) run on ndalloc's malloc; turn off one of the two";
    claim_default_capsule(py)?.ok_or_else(|| PyRuntimeError::new_err(unseen))?;
    select(py, None)
}
