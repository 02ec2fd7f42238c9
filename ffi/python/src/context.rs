//! Reads our context variables from inside an allocator, with or without the GIL.
//!
//! PyTorch allocates without the GIL, and an event loop changes the context with no hook. So we look
//! when we need to know. That is safe because only a thread itself changes the context that it is
//! in, and a context's variables are kept in a tree that never changes. We walk that tree with the
//! functions that the garbage collector uses, which write nothing.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::marker::PhantomData;
use std::mem::transmute;
use std::ptr::{self, NonNull};
use std::sync::OnceLock;

use pyo3::exceptions::PyRuntimeError;
use pyo3::ffi::{self, PyObject, PyThreadState};
use pyo3::prelude::*;
use pyo3::pyclass::boolean_struct::True;
use pyo3::sync::PyOnceLock;
use pyo3::{PyClass, intern};

use crate::interpreter;

/// Which word of a thread's state points to its context. It differs between releases.
static WORD: OnceLock<usize> = OnceLock::new();

/// A context variable that holds a `T` or None. No other variable may ever hold a `T`.
pub(crate) struct Variable<T> {
    name: &'static str,
    variable: PyOnceLock<Py<PyAny>>,
    /// The address of `T`'s type object. It is set after [`WORD`].
    kind: OnceLock<usize>,
    _value: PhantomData<fn() -> T>,
}

impl<T: PyClass<Frozen = True> + Sync> Variable<T> {
    pub const fn new(name: &'static str) -> Self {
        Self {
            name,
            variable: PyOnceLock::new(),
            kind: OnceLock::new(),
            _value: PhantomData,
        }
    }

    fn bind<'a, 'py>(&'a self, py: Python<'py>) -> PyResult<&'a Bound<'py, PyAny>> {
        let variable = self.variable.get_or_try_init(py, || {
            // Importing `contextvars` would run Python code, which only passes this module on.
            let module = py.import("_contextvars")?;
            let context = module.call_method0("Context")?;
            context.call_method1("run", (wrap_pyfunction!(find_word, py)?, &context))?;
            let _ = self.kind.set(py.get_type::<T>().as_ptr().addr());
            (module.call_method1("ContextVar", (self.name,))).map(Bound::unbind)
        })?;
        Ok(variable.bind(py))
    }

    pub fn get(&self, py: Python<'_>) -> PyResult<Option<Py<T>>> {
        let value = (self.bind(py)?).call_method1(intern!(py, "get"), (py.None(),))?;
        Ok(value.cast_into().ok().map(Bound::unbind))
    }

    /// Returns the token for [`Self::reset`].
    pub fn set(&self, py: Python<'_>, value: Option<&Py<T>>) -> PyResult<Py<PyAny>> {
        ((self.bind(py)?).call_method1(intern!(py, "set"), (value,))).map(Bound::unbind)
    }

    /// Undoes a `set`, or returns false if that was in another context.
    pub fn reset(&self, py: Python<'_>, token: &Py<PyAny>) -> bool {
        (self.bind(py)).is_ok_and(|it| it.call_method1(intern!(py, "reset"), (token,)).is_ok())
    }

    /// Reads the value in the calling thread's context. `read` must not change the context.
    #[inline]
    pub fn with<R>(&self, read: impl FnOnce(&T) -> Option<R>) -> Option<R> {
        self.kind.get()?;
        // SAFETY: the state is the calling thread's, so nobody else changes its context.
        unsafe { self.with_state(interpreter::thread_state()?, read) }
    }

    /// # Safety
    /// `state` is live, and its thread does not change its context during the call.
    pub unsafe fn with_state<R>(
        &self,
        state: NonNull<PyThreadState>,
        read: impl FnOnce(&T) -> Option<R>,
    ) -> Option<R> {
        let mut search = Search {
            kind: *self.kind.get()?,
            found: ptr::null_mut(),
        };
        // SAFETY: the word is the state's context or null. The context keeps what we find alive, and
        // that is a `T`. The token serves only to compute an address in a frozen object.
        unsafe {
            let context = state.cast::<*mut PyObject>().add(*WORD.get()?).read();
            traverse(NonNull::new(context)?.as_ptr(), (&raw mut search).cast());
            let found = Borrowed::from_ptr_or_opt(Python::assume_attached(), search.found)?;
            read(found.cast_unchecked::<T>().get())
        }
    }
}

/// Runs inside `context`, and looks for it in the thread's state.
#[pyfunction]
fn find_word(context: &Bound<'_, PyAny>) -> PyResult<()> {
    const MOST_WORDS: usize = 48;
    // SAFETY: the thread is attached, so it has a state. The search stops at the context, which is
    // one of the state's fields in every release.
    let is_it = |&word: &usize| unsafe {
        let state = ffi::PyThreadState_Get().cast::<*mut PyObject>();
        state.add(word).read() == context.as_ptr()
    };
    let unknown = || PyRuntimeError::new_err("ndalloc cannot read this Python's contexts");
    let word = (0..MOST_WORDS).find(is_it).ok_or_else(unknown)?;
    WORD.get_or_init(|| word);
    Ok(())
}

struct Search {
    kind: usize,
    found: *mut PyObject,
}

/// # Safety
/// `object` is a live context or a part of its tree, and `search` is a [`Search`].
unsafe fn traverse(object: *mut PyObject, search: *mut c_void) -> c_int {
    // SAFETY: these types all have the slot, and reading it needs no GIL.
    unsafe {
        let slot = ffi::PyType_GetSlot(ffi::Py_TYPE(object), ffi::Py_tp_traverse);
        transmute::<*mut c_void, ffi::traverseproc>(slot)(object, visit, search)
    }
}

/// Returns 1 to end the search.
unsafe extern "C" fn visit(object: *mut PyObject, search: *mut c_void) -> c_int {
    const TREE: [&CStr; 4] = [
        c"hamt",
        c"hamt_bitmap_node",
        c"hamt_array_node",
        c"hamt_collision_node",
    ];
    // SAFETY: `traverse` passes live objects and its `Search`. A type's name follows its header.
    unsafe {
        let (kind, wanted) = (ffi::Py_TYPE(object), search.cast::<Search>());
        if kind.addr() == (*wanted).kind {
            (*wanted).found = object;
            return 1;
        }
        let name = kind.cast::<ffi::PyVarObject>().add(1);
        let name = name.cast::<*const c_char>().read();
        match name.read() == b'h' as c_char && TREE.contains(&CStr::from_ptr(name)) {
            true => traverse(object, search),
            false => 0,
        }
    }
}
