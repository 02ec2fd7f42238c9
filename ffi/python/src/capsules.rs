//! Which of our handlers NumPy uses, and the two ways to select the heap.
//!
//! An array keeps a reference to a capsule, and NumPy reads the [`Handler`] out of that capsule on
//! every call. So a mode is a static `Handler`, changing mode is one store into a capsule, and no
//! call tests a flag. There are two capsules:
//!
//! | capsule | used by | points to |
//! |---|---|---|
//! | ours | `scope()` and the constructors | [`HEAP`] |
//! | NumPy's default | every other context, and arrays of any age | [`STOCK`] at first, then [`HEAP`] or [`UNINSTALLED`] |
//!
//! The default capsule never points to `STOCK` again, because arrays that hold it may hold our
//! blocks. Older arrays still hold NumPy's blocks, so our handlers pass any block that is not ours
//! on to `STOCK`.
//!
//! During a profile, in checked mode and under a tool, [`OBSERVED`] stands in for `HEAP`.

use std::ptr;

use ndalloc::entry;
use parking_lot::Mutex;
use pyo3::exceptions::PyRuntimeError;
use pyo3::ffi;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::PyCapsule;

use crate::handler::{HEAP, Handler, STOCK, UNINSTALLED};
use crate::numpy::NumPy;
use crate::observer::OBSERVED;
use crate::profile;
use crate::small::{self, Obstacle};

fn heap() -> &'static Handler {
    match profile::is_running() || entry::guards_blocks() {
        true => &OBSERVED,
        false => &HEAP,
    }
}

/// The capsule that leads to the heap whether or not it is installed.
pub(crate) fn own_capsule(py: Python<'_>) -> PyResult<&Bound<'_, PyCapsule>> {
    static CAPSULE: PyOnceLock<Py<PyCapsule>> = PyOnceLock::new();
    let capsule = CAPSULE.get_or_try_init(py, || heap().to_capsule(py).map(Bound::unbind))?;
    Ok(capsule.bind(py))
}

/// NumPy's default capsule, once its stock handler has been saved. `None` if the capsule must be
/// left alone. This imports NumPy.
pub(crate) fn claim_default_capsule(py: Python<'_>) -> PyResult<Option<&Bound<'_, PyCapsule>>> {
    let capsule = NumPy::get(py)?.default_capsule.bind(py);
    // SAFETY: arrays use the default capsule until the process ends, so its handler lasts as long.
    let current = unsafe { Handler::in_capsule(capsule)?.as_ref() };
    let stock = *STOCK.get_or_init(|| current);
    if ![stock, &HEAP, &OBSERVED, &UNINSTALLED]
        .into_iter()
        .any(|known| ptr::eq(known, current))
    {
        // If we took over, that library's blocks would reach the stock handler's `free`.
        return Err(PyRuntimeError::new_err(
            "another library has replaced NumPy's default allocator since ndalloc.install(); \
             use ndalloc.scope()",
        ));
    }
    if ptr::eq(current, stock) && points_inside_our_blocks(stock) {
        // We could not tell the stock handler's blocks from ours. It already allocates from our
        // heap anyway.
        return Ok(None);
    }
    Ok(Some(capsule))
}

/// Points our capsule, and the default one if it is claimed, to the handlers for the current mode.
/// `install` is `Some` when the program calls `install()` or `uninstall()`. While a profile runs,
/// the heap is installed regardless.
pub(crate) fn select(py: Python<'_>, install: Option<bool>) -> PyResult<()> {
    static INSTALLED: Mutex<bool> = Mutex::new(false);
    let own = own_capsule(py)?;
    let default = STOCK
        .get()
        .map_or(Ok(None), |_| claim_default_capsule(py))?;
    // Nothing below runs Python code or detaches, so `os.fork()` never finds this lock held.
    let mut installed = INSTALLED.lock();
    *installed = install.unwrap_or(*installed);
    let default = default.map(|capsule| match *installed || profile::is_running() {
        true => (capsule, heap()),
        false => (capsule, &UNINSTALLED),
    });
    for (capsule, handler) in default.into_iter().chain([(own, heap())]) {
        // SAFETY: the handler is static and never written, and can free every block of the handler
        // that it replaces. The call fails only for a null pointer or an object that is not a
        // capsule.
        unsafe { ffi::PyCapsule_SetPointer(capsule.as_ptr(), ptr::from_ref(handler) as _) };
    }
    small::set(py, Obstacle::Observed, !ptr::eq(heap(), &HEAP));
    small::set(py, Obstacle::NotInstalled, !*installed || default.is_none());
    Ok(())
}

/// Whether `handler` returns pointers into the middle of our blocks. That happens when ndalloc is
/// also `malloc`, and a layer in between adds a header. CPython's debug hooks do, and NumPy
/// allocates through them from 2.5 on.
fn points_inside_our_blocks(handler: &Handler) -> bool {
    // For a block this large, `usable_size` accepts only the exact start.
    const SIZE: usize = 1 << 20;
    // SAFETY: the thread is attached, as it is when NumPy calls a handler, and the block goes back
    // to the same handler with its size.
    unsafe {
        let block = (handler.malloc)(handler.context, SIZE);
        let inside = entry::owns(block) && entry::usable_size(block).is_none();
        (handler.free)(handler.context, block, SIZE);
        inside
    }
}

#[pyfunction]
pub(crate) fn install(py: Python<'_>) -> PyResult<()> {
    NumPy::get(py)?.follow_huge_page_switch(py)?;
    claim_default_capsule(py)?;
    small::prepare(py)?;
    select(py, Some(true))
}

#[pyfunction]
pub(crate) fn uninstall(py: Python<'_>) -> PyResult<()> {
    select(py, Some(false))
}
