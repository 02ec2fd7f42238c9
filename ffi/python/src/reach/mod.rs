//! Libraries that allocate without NumPy's handler. `ndalloc._linking` decides which to link.
//!
//! A library is linked once and never unlinked, because its live blocks must still be freed through
//! us. A flag that each allocation reads then decides whether new blocks come from our heap.

mod arenas;
mod arrow;
mod numba;
mod objects;
mod torch;

use std::hint::black_box;
use std::path::PathBuf;
use std::sync::Once;
use std::sync::atomic::Ordering::Relaxed;
use std::thread::{Builder, JoinHandle};

use pyo3::prelude::*;

pub(crate) use numba::numba_allocator;
pub(crate) use objects::link as serve_large_objects;

/// Sets whether a library's new blocks come from our heap.
#[pyfunction]
pub(crate) fn serve(py: Python<'_>, library: &str, installed: bool) {
    let flag = match library {
        "numba" => &numba::INSTALLED,
        "pyarrow" => &arrow::INSTALLED,
        "python" => &arenas::INSTALLED,
        "torch" => &torch::INSTALLED,
        // NumPy's handler has no flag: `capsules.rs` exchanges it.
        _ => return,
    };
    flag.store(installed, Relaxed);
    follow_limit(py);
    if installed && library != "python" {
        // The background thread puts huge pages under a block that is being filled, but only in a
        // process that has had a second thread. Python loses nothing by that.
        static ONCE: Once = Once::new();
        ONCE.call_once(|| drop(Builder::new().spawn(|| ()).map(JoinHandle::join)));
    }
}

/// Python's large objects are served only once there is a limit or a budget.
pub(crate) fn follow_limit(py: Python<'_>) {
    if ndalloc::entry::limit().is_some() {
        serve_large_objects(py);
    }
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
    // SAFETY: `_linking.py` links each library once.
    unsafe { torch::link(&module, || exercise.call0().ok().map(drop)) }.is_some()
}

#[pyfunction]
pub(crate) fn link_arrow(module: PathBuf) -> bool {
    // SAFETY: `_linking.py` links each library once, and never a pool that already allocates from
    // our heap.
    unsafe { arrow::link(&module) }.is_some()
}

#[pyfunction]
pub(crate) fn link_python(py: Python<'_>) -> bool {
    arenas::link(py).is_some()
}
