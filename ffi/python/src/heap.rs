//! `ndalloc.Heap`, and NumPy's handler for one.
//!
//! Each array holds its handler's capsule, and the capsule holds the heap. So a heap is destroyed
//! only after its last array and its last scope are gone.

use std::ptr::NonNull;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use ndalloc::HeapError;
use ndalloc::entry::with_huge_pages;
use ndalloc_abi::RawHeap;
use pyo3::exceptions::{PyMemoryError, PyTypeError, PyValueError};
use pyo3::ffi;
use pyo3::prelude::*;
use pyo3::types::PyCapsule;

use crate::handler::{CAPSULE_NAME, Context, Handler, padded};
use crate::numpy::NumPy;
use crate::settings::size;
use crate::spacing::spaced;
use crate::stats::Stats;

/// How many separate heaps have a capsule. It guards no other memory: a capsule is counted before
/// any context can use it.
static CAPSULES: AtomicUsize = AtomicUsize::new(0);

/// Whether NumPy's handler in this context is a separate heap. It runs no Python code.
#[inline(always)]
pub(crate) fn is_in_scope(py: Python<'_>, numpy: &NumPy) -> bool {
    #[cold]
    fn ask(py: Python<'_>, numpy: &NumPy) -> PyResult<bool> {
        let capsule = numpy.handler(py)?;
        // SAFETY: a handler lasts as long as its capsule, which we hold.
        Ok(unsafe { Handler::in_capsule(&capsule)?.as_ref() }.name
            == const { padded(RawHeap::NAME) })
    }
    CAPSULES.load(Relaxed) > 0 && ask(py, numpy).unwrap_or(true)
}

/// A heap with a limit and figures of its own. `with ndalloc.scope(heap):` puts NumPy's arrays in it.
///
/// `limit` is a number of bytes, text such as "1GiB", or None. Past it, allocation raises
/// `MemoryError`. If `buffer` is given, such as a `SharedMemory`'s `buf`, every array lies in that
/// memory, which must be writable and 64 KiB or more. The heap is freed when it and all its arrays
/// are gone.
#[pyclass(module = "ndalloc", frozen, weakref)]
pub(crate) struct Heap {
    heap: ndalloc::Heap,
    capsule: Py<PyCapsule>,
}

#[pymethods]
impl Heap {
    #[new]
    #[pyo3(signature = (limit = None, *, buffer = None))]
    fn new(
        py: Python<'_>,
        limit: Option<&Bound<'_, PyAny>>,
        buffer: Option<&Bound<'_, PyAny>>,
    ) -> PyResult<Self> {
        let limit = limit.map_or(Ok(None), size)?;
        crate::memray::serve_if_imported(py)?;
        let mut builder = ndalloc::Heap::builder().limit(limit.unwrap_or(usize::MAX));
        if let Some(buffer) = buffer {
            let (start, length, export) = export(buffer)?;
            // SAFETY: the export keeps the memory in place and writable. If Python code writes to
            // it some other way, only arrays' elements change, because the heap keeps no metadata
            // there.
            builder = unsafe { builder.raw_memory(start, length, export.unbind()) };
        }
        let heap = builder.build().map_err(exception)?;
        let capsule = capsule_for(py, heap.clone())?.unbind();
        Ok(Self { heap, capsule })
    }

    /// Return this heap's figures at this moment.
    fn stats(&self) -> Stats {
        Stats::of(self.heap.stats(), None)
    }

    /// Start `stats().peak_live_bytes` again from what is in use now.
    fn reset_peak(&self) {
        self.heap.reset_peak();
    }

    /// Give what this heap has cached or freed back to the system. Return how many bytes that was.
    fn trim(&self, py: Python<'_>) -> usize {
        py.detach(|| self.heap.trim())
    }

    /// The cap on the heap's live plus cached memory, in bytes, or None.
    #[getter]
    fn limit(&self) -> Option<usize> {
        self.heap.limit()
    }

    /// Change the limit. A limit below current use only stops growth.
    fn set_limit(&self, limit: &Bound<'_, PyAny>) -> PyResult<()> {
        let bytes = size(limit)?;
        limit.py().detach(|| self.heap.set_limit(bytes));
        Ok(())
    }

    /// Tell whether the data of a NumPy array, or of a view of one, lies in this heap.
    fn owns(&self, array: &Bound<'_, PyAny>) -> PyResult<bool> {
        let Some(fields) = NumPy::get(array.py())?.as_array(array) else {
            let kind = array.get_type().name()?;
            return Err(PyTypeError::new_err(format!(
                "Heap.owns() takes a numpy.ndarray, not {kind}"
            )));
        };
        // SAFETY: `fields` points to an array that we hold a reference to.
        Ok(self.heap.owns(unsafe { (*fields).data }))
    }

    fn __repr__(&self) -> String {
        let live = crate::stats::readable(self.heap.stats().live_bytes);
        let limit = self.limit().map(crate::stats::readable);
        let limit = limit.map_or_else(|| "no limit".into(), |limit| format!("limit {limit}"));
        format!("<ndalloc.Heap: {live} live, {limit}>")
    }
}

impl Heap {
    pub(crate) fn capsule<'py>(&self, py: Python<'py>) -> &Bound<'py, PyCapsule> {
        self.capsule.bind(py)
    }
}

fn exception(error: HeapError) -> PyErr {
    match error {
        HeapError::OutOfMemory => PyMemoryError::new_err(error.to_string()),
        _ => PyValueError::new_err(error.to_string()),
    }
}

/// The address and length of a buffer's memory, and an object that holds an export of it.
///
/// That object is a private `memoryview`, because the stable ABI has no `Py_buffer` before Python
/// 3.11. An array from `frombuffer` would not do: NumPy releases its export at once, so an `mmap`
/// could be closed under us.
fn export<'py>(buffer: &Bound<'py, PyAny>) -> PyResult<(NonNull<u8>, usize, Bound<'py, PyAny>)> {
    let py = buffer.py();
    let view = pyo3::types::PyMemoryView::from(buffer)?.into_any();
    if view.getattr("readonly")?.is_truthy()? || !view.getattr("c_contiguous")?.is_truthy()? {
        return Err(PyValueError::new_err(
            "a heap's buffer must be writable and C-contiguous",
        ));
    }
    // Wider items might be references to Python objects, which arrays would overwrite.
    if view.getattr("itemsize")?.ne(1)? {
        return Err(PyValueError::new_err(
            "a heap's buffer must be one of bytes, such as an array of uint8",
        ));
    }
    let numpy = NumPy::get(py)?;
    let array = (numpy.module.bind(py)).call_method1("frombuffer", (&view, "uint8"))?;
    // SAFETY: `fields` points to an array that we hold a reference to.
    let start = numpy
        .as_array(&array)
        .and_then(|fields| NonNull::new(unsafe { (*fields).data }));
    let start = start.ok_or_else(|| PyValueError::new_err("the buffer has no memory"))?;
    Ok((start, view.getattr("nbytes")?.extract()?, view))
}

/// The handler that the C interface gives `heap`. It does not space arrays apart.
///
/// # Safety
/// `heap` is a live [`RawHeap`], and the result does not outlive it.
unsafe fn plain_handler<'a>(heap: Context) -> &'a Handler {
    // SAFETY: a heap contains its handler, which has NumPy's layout and all four functions.
    unsafe { &*ndalloc_abi::ndalloc_heap_handler(heap.cast()).cast() }
}

unsafe extern "C" fn malloc(heap: Context, size: usize) -> *mut u8 {
    // SAFETY: NumPy passes the handler's context, which is a heap that the capsule keeps alive.
    with_huge_pages(size, || unsafe {
        (plain_handler(heap).malloc)(heap, spaced(size))
    })
}

unsafe extern "C" fn calloc(heap: Context, count: usize, size: usize) -> *mut u8 {
    let size = count.saturating_mul(size);
    // SAFETY: NumPy passes the handler's context, which is a heap that the capsule keeps alive.
    with_huge_pages(size, || unsafe {
        (plain_handler(heap).calloc)(heap, spaced(size), 1)
    })
}

unsafe extern "C" fn realloc(heap: Context, block: *mut u8, size: usize) -> *mut u8 {
    // SAFETY: NumPy passes the handler's context, which is a live heap, and null or a block of it.
    unsafe { (plain_handler(heap).realloc)(heap, block, spaced(size)) }
}

fn capsule_for(py: Python<'_>, heap: ndalloc::Heap) -> PyResult<Bound<'_, PyCapsule>> {
    unsafe extern "C" fn destroy(capsule: *mut ffi::PyObject) {
        // SAFETY: this is a capsule from below, which owns a boxed handler whose context is its heap. No array is
        // left that could use either. The thread is attached, and saying so lets the heap release its buffer at once.
        unsafe {
            let handler = ffi::PyCapsule_GetPointer(capsule, CAPSULE_NAME.as_ptr());
            let heap = Box::from_raw(handler.cast::<Handler>()).context;
            Python::attach_unchecked(|_| ndalloc_abi::ndalloc_heap_destroy(heap.cast()));
        }
        CAPSULES.fetch_sub(1, Relaxed);
    }
    let heap = RawHeap::into_ptr(heap).map_err(exception)?;
    // SAFETY: the capsule holds a `Handler`, as its name says. The handler and its heap are freed by
    // the capsule's destructor, or here if no capsule could be made.
    unsafe {
        let handler = Box::into_raw(Box::new(Handler {
            malloc,
            calloc,
            realloc,
            ..*plain_handler(heap.cast())
        }));
        let capsule = ffi::PyCapsule_New(handler.cast(), CAPSULE_NAME.as_ptr(), Some(destroy));
        let capsule = Bound::from_owned_ptr_or_err(py, capsule).inspect_err(|_| {
            drop(Box::from_raw(handler));
            ndalloc_abi::ndalloc_heap_destroy(heap);
        })?;
        CAPSULES.fetch_add(1, Relaxed);
        Ok(capsule.cast_into()?)
    }
}
