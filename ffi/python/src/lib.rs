//! `ndalloc._native`: the heap under the conventions of CPython and NumPy.
//!
//! Loading it changes nothing in the process and does not import NumPy; the first call that needs
//! NumPy does.

mod budget;
mod capsules;
mod checked;
mod construct;
mod context;
mod counters;
mod extension;
mod handler;
mod heap;
mod interpreter;
mod limit;
mod memray;
mod numpy;
mod observer;
mod os;
mod own_memory;
mod reach;
mod recording;
mod scope;
mod settings;
mod small;
mod spacing;
mod stats;
mod units;

use ndalloc_profile as profile;
use pyo3::exceptions::PyImportError;
use pyo3::prelude::*;

#[pymodule(gil_used = false)]
mod _native {
    use super::*;

    #[pymodule_export]
    use crate::{
        budget::Budget,
        capsules::{install, uninstall},
        checked::check,
        counters::{SizeStats, ThreadStats, stats_by_size, thread_stats},
        heap::Heap,
        limit::OverBudget,
        memray::serve_memray,
        reach::{is_malloc, link_arrow, link_python, link_torch, numba_allocator, serve},
        recording::{profile_reach_numpy, profile_select_handler},
        scope::Scope,
        settings::{set_cache_limit, set_helper_thread, set_huge_pages, set_idle_time, set_limit},
        small::{add_short_cuts, allow_short_cuts, patch::short_cuts_taken, short_cut_obstacle},
        stats::{
            Stats, owns_address, owns_array, pinned_bytes, pressure, reset_peak, resident_bytes,
            stats, trim,
        },
    };

    #[pymodule_init]
    fn init(module: &Bound<'_, PyModule>) -> PyResult<()> {
        refuse_subinterpreter(module.py())?;
        module.add("__version__", env!("CARGO_PKG_VERSION"))?;
        module.add("CAN_REDIRECT", os::CAN_REDIRECT)?;
        limit::start(module.py())?;
        checked::start_if_asked(module.py())?;
        memray::serve_if_imported(module.py())?;
        profile::add_to(module)?;
        extension::add_to(module)?;
        construct::add_to(module)
    }
}

/// Our statics hold the main interpreter's objects, and in a subinterpreter [`interpreter::raising`] would
/// deadlock on the GIL. CPython itself refuses the import only if the subinterpreter has its own GIL.
fn refuse_subinterpreter(_: Python<'_>) -> PyResult<()> {
    // SAFETY: the thread is attached, so it has an interpreter.
    match unsafe { pyo3::ffi::PyInterpreterState_GetID(pyo3::ffi::PyInterpreterState_Get()) } {
        0 => Ok(()),
        // `_ndalloc_startup.py` looks for the last word, which CPython's message has too.
        _ => Err(PyImportError::new_err(
            "ndalloc cannot be loaded in a subinterpreter",
        )),
    }
}
