//! Libraries that allocate without NumPy's handler. `ndalloc._linking` decides which to link.
//!
//! A library is linked once and never unlinked, because its live blocks must still be freed through
//! us. A flag that each allocation reads then decides whether new blocks come from our heap.

mod account;
mod arrow;
mod glibc;
mod numba;
mod torch;

use std::ffi::CString;
use std::hint::black_box;
use std::path::PathBuf;
use std::sync::atomic::Ordering::Relaxed;

use pyo3::prelude::*;

pub(crate) use account::{read_limit_variable, set_limit};
pub(crate) use glibc::{advises_huge_pages, allow_huge_pages};
pub(crate) use numba::numba_allocator;

use crate::os::Loaded;

/// Sets whether a library's new blocks come from our heap, and whether the program named the
/// library.
#[pyfunction]
pub(crate) fn serve(library: &str, installed: bool, named: bool) {
    match library {
        "numba" => numba::INSTALLED.store(installed, Relaxed),
        "pandas" => glibc::FOR_PANDAS.store(installed, Relaxed),
        "pyarrow" => account::ARROW.set(installed, named),
        "python" => glibc::FOR_PYTHON.store(installed, Relaxed),
        "torch" => account::TORCH.set(installed, named),
        // NumPy's handler has no flag: `capsules.rs` exchanges it.
        _ => {}
    }
}

#[pyfunction]
pub(crate) fn has_limit() -> bool {
    account::has_limit()
}

/// Whether `malloc` is this heap too, as under `ndalloc run --malloc`.
#[pyfunction]
pub(crate) fn is_malloc() -> bool {
    // SAFETY: the block comes from `malloc`, and is freed once without being read or written.
    unsafe {
        let block = black_box(libc::malloc(1));
        let ours = ndalloc::entry::owns(block.cast());
        libc::free(block);
        ours
    }
}

#[pyfunction]
pub(crate) fn link_torch(module: PathBuf, exercise: &Bound<'_, PyAny>) -> bool {
    // SAFETY: `_linking.py` links each library once, and `malloc` has just been checked.
    !is_malloc() && unsafe { torch::link(&module, || exercise.call0().ok().map(drop)) }.is_some()
}

#[pyfunction]
pub(crate) fn link_arrow(module: PathBuf) -> bool {
    // SAFETY: `_linking.py` links each library once, and never a pool that already allocates from
    // our heap.
    unsafe { arrow::link(&module) }.is_some()
}

#[pyfunction]
pub(crate) fn link_python() -> bool {
    // Any function of the interpreter's will do to find it.
    let address = pyo3::ffi::PyMem_Malloc as *const () as usize;
    // SAFETY: the interpreter stays loaded, and `_linking.py` links it once.
    unsafe { glibc::link::<false>(address) }.is_some()
}

/// `name` is the last part of the name of the extension module in the file `module`.
#[pyfunction]
pub(crate) fn link_pandas(module: PathBuf, name: &str) -> PyResult<bool> {
    let init = CString::new(format!("PyInit_{name}"))?;
    let address = Loaded::at(&module).and_then(|module| module.symbol(&init));
    // SAFETY: `Loaded` keeps it loaded, and `_linking.py` links each module once.
    Ok(address.is_some_and(|address| unsafe { glibc::link::<true>(address) }.is_some()))
}
