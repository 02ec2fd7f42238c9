//! Refuses a request: who survives that, and how the error comes to name the cap.

use std::ptr;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use ndalloc::entry::PastLimits;
use pyo3::exceptions::PyMemoryError;
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyTuple};

use super::cap::{Cap, Refusal};
use super::{helper, later, thread};
use crate::interpreter::{calling_frame, if_attached, imported, thread_id};

/// Who asks for a block.
#[derive(Clone, Copy)]
pub(crate) enum Caller {
    /// NumPy, for a new array or a workspace.
    NewArray,
    /// NumPy, to resize an array.
    Resize,
    /// PyTorch. The function tells whether this request is for a new tensor.
    Torch(fn() -> bool),
}

impl Caller {
    /// Whether the caller is known to survive a refusal of `size` bytes.
    pub fn survives(self, size: usize) -> bool {
        /// NumPy sorts some records wrongly, with no error, if it cannot copy a field.
        const FIELD: usize = 1 << 10;
        match self {
            Self::NewArray => size >= FIELD,
            Self::Resize => if_attached(|py| resizes_from_python(py).ok()) == Some(Some(true)),
            Self::Torch(is_new) => is_new(),
        }
    }
}

/// Whether the running Python function itself names one of NumPy's functions that resize. Otherwise
/// the caller is compiled code, such as that of pandas, which ignores a failure.
fn resizes_from_python(py: Python<'_>) -> PyResult<bool> {
    let _past_limits = PastLimits::begin();
    let Some(frame) = calling_frame(py) else {
        return Ok(false);
    };
    let names: Vec<String> = frame.getattr("f_code")?.getattr("co_names")?.extract()?;
    let resizes = |name: &String| matches!(&**name, "resize" | "fromiter" | "_load_from_filelike");
    Ok(names.iter().any(resizes))
}

/// The answer to a request for which `cap` has no room: what `attempt` gives once garbage is
/// collected. Without a cap, it is the system that has no memory.
#[cold]
pub(crate) fn refuse(
    cap: Option<&Arc<Cap>>,
    size: usize,
    attempt: &dyn Fn() -> *mut u8,
) -> *mut u8 {
    if let Some(cap) = cap
        && cap.limit().is_none_or(|limit| size <= limit)
        && collect(cap) > 0
        && let Some(block) = ptr::NonNull::new(attempt())
    {
        return block.as_ptr();
    }
    let _past_limits = PastLimits::begin();
    let refusal = cap.map(|cap| Box::new(cap.refuse(size)));
    thread::with(|it| it.refusal.set(refusal));
    if let Some(cap) = cap {
        cap.reported();
        if_attached(|py| {
            // One error is enough.
            later::cancel(py, thread_id());
            // If this fails, the error merely has NumPy's words.
            let _ = name_cap_in_numpy_errors(py);
        });
    }
    ptr::null_mut()
}

fn collect(cap: &Arc<Cap>) -> usize {
    let _past_limits = PastLimits::begin();
    if_attached(|py| cap.collect(py)).unwrap_or_else(|| {
        let (cap, freed) = (cap.clone(), Arc::new(AtomicUsize::new(0)));
        let result = freed.clone();
        helper::run(move |py| result.store(cap.collect(py), Relaxed));
        freed.load(Relaxed)
    })
}

fn take() -> Option<Refusal> {
    thread::with(|it| it.refusal.take())?.map(|refusal| *refusal)
}

/// Which cap refused this thread's last request.
pub(crate) fn take_message() -> Option<String> {
    take().map(|refusal| refusal.message)
}

/// When an array has no data, NumPy raises a class of its own. We have that class give our error.
fn name_cap_in_numpy_errors(py: Python<'_>) -> PyResult<()> {
    #[pyfunction]
    #[pyo3(signature = (*arguments, **keywords))]
    fn new<'py>(
        arguments: &Bound<'py, PyTuple>,
        keywords: Option<&Bound<'py, PyDict>>,
    ) -> PyResult<Bound<'py, PyAny>> {
        let py = arguments.py();
        match take() {
            Some(refusal) => refusal.instead(py),
            None => (py.get_type::<PyMemoryError>()).call_method("__new__", arguments, keywords),
        }
    }
    let names = ["numpy._core._exceptions", "numpy.core._exceptions"];
    match names.into_iter().find_map(|name| imported(py, name)) {
        Some(module) => {
            (module.getattr("_ArrayMemoryError")?).setattr("__new__", wrap_pyfunction!(new, py)?)
        }
        None => Ok(()),
    }
}
