//! The calling thread's Python frames, read from inside NumPy's handler.
//!
//! No `Py` may be dropped here: PyO3 does not know that the thread is attached.

use std::ffi::{CStr, OsString, c_int, c_void};
use std::mem::transmute;
use std::os::unix::ffi::OsStringExt;
use std::ptr;
use std::sync::OnceLock;

use pyo3::exceptions::PyRuntimeError;
use pyo3::ffi::{self, PyFrameObject, PyThreadState};
use pyo3::prelude::*;
use pyo3::types::PyBytes;

type ThreadState = unsafe extern "C" fn() -> *mut PyThreadState;
type Caller = unsafe extern "C" fn(*mut PyFrameObject) -> *mut PyFrameObject;
type Position = unsafe extern "C" fn(*mut PyFrameObject) -> c_int;

/// Calls that CPython exports outside the stable ABI, to which the wheel's tag binds what it links.
pub(super) struct Interpreter {
    thread_state: ThreadState,
    caller: Caller,
    position: Position,
    /// CPython 3.11 makes frame objects on demand, and may collect garbage as it does. Finalizers
    /// must not run in the middle of a NumPy call.
    collects_on_allocation: bool,
}

static INTERPRETER: OnceLock<Interpreter> = OnceLock::new();

impl Interpreter {
    pub fn find(py: Python<'_>) -> PyResult<()> {
        let thread_state = symbol(c"PyThreadState_GetUnchecked")
            .or_else(|_| symbol(c"_PyThreadState_UncheckedGet"))?;
        // SAFETY: these are CPython's signatures.
        let found = unsafe {
            Self {
                thread_state: transmute::<*mut c_void, ThreadState>(thread_state),
                caller: transmute::<*mut c_void, Caller>(symbol(c"PyFrame_GetBack")?),
                position: match symbol(c"PyFrame_GetLasti") {
                    Ok(function) => transmute::<*mut c_void, Position>(function),
                    // Before 3.11. The line is as good a key, only slower to get.
                    Err(_) => ffi::PyFrame_GetLineNumber,
                },
                collects_on_allocation: py.version_info() == (3, 11),
            }
        };
        INTERPRETER.get_or_init(|| found);
        Ok(())
    }

    /// Before 3.12 the current state is that of whichever thread holds the GIL.
    fn is_attached(&self) -> bool {
        // SAFETY: both may be called from any thread at any time.
        unsafe {
            let current = (self.thread_state)();
            !current.is_null() && current == ffi::PyGILState_GetThisThreadState()
        }
    }
}

fn symbol(name: &CStr) -> PyResult<*mut c_void> {
    // SAFETY: the name is a C string.
    let address = unsafe { libc::dlsym(libc::RTLD_DEFAULT, name.as_ptr()) };
    let missing = || PyRuntimeError::new_err(format!("this Python does not export {name:?}"));
    (!address.is_null()).then_some(address).ok_or_else(missing)
}

#[derive(Clone)]
pub(super) struct Frame<'py> {
    object: Bound<'py, PyAny>,
    interpreter: &'static Interpreter,
}

/// Gives `read` the innermost frame, if this thread is attached and has one.
///
/// It never waits for the GIL: the caller may hold a lock for which the GIL's holder is waiting.
pub(super) fn with_innermost<T>(read: impl FnOnce(Frame<'_>) -> Option<T>) -> Option<T> {
    let interpreter = INTERPRETER.get().filter(|found| found.is_attached())?;
    // SAFETY: the thread is attached. What we change in the interpreter we put back.
    unsafe {
        let py = Python::assume_attached();
        // An array can be freed while an exception is on its way up.
        let [mut kind, mut value, mut traceback] = [ptr::null_mut(); 3];
        #[allow(deprecated, reason = "its successor is not in 3.10")]
        ffi::PyErr_Fetch(&mut kind, &mut value, &mut traceback);
        let was_collecting = interpreter.collects_on_allocation && ffi::PyGC_Disable() != 0;

        let object = Bound::from_borrowed_ptr_or_opt(py, ffi::PyEval_GetFrame().cast());
        let result = object.and_then(|object| {
            read(Frame {
                object,
                interpreter,
            })
        });

        if was_collecting {
            ffi::PyGC_Enable();
        }
        #[allow(deprecated, reason = "its successor is not in 3.10")]
        ffi::PyErr_Restore(kind, value, traceback);
        result
    }
}

impl<'py> Frame<'py> {
    fn raw(&self) -> *mut PyFrameObject {
        self.object.as_ptr().cast()
    }

    pub fn caller(&self) -> Option<Self> {
        // SAFETY: it is a live frame, and the result is a new reference or null.
        let object = unsafe {
            let caller = (self.interpreter.caller)(self.raw());
            Bound::from_owned_ptr_or_opt(self.object.py(), caller.cast())?
        };
        Some(Self { object, ..*self })
    }

    pub fn code(&self) -> Code<'py> {
        // SAFETY: it is a live frame, and the result is a new reference, never null.
        Code(unsafe {
            Bound::from_owned_ptr(self.object.py(), ffi::PyFrame_GetCode(self.raw()).cast())
        })
    }

    /// Within one code object, the same position means the same line.
    pub fn position(&self) -> c_int {
        // SAFETY: it is a live frame.
        unsafe { (self.interpreter.position)(self.raw()) }
    }

    /// This decodes the code's line table from its start.
    pub fn line_number(&self) -> u32 {
        // SAFETY: it is a live frame.
        unsafe { ffi::PyFrame_GetLineNumber(self.raw()) }.max(0) as u32
    }
}

pub(super) struct Code<'py>(pub Bound<'py, PyAny>);

impl Code<'_> {
    pub fn address(&self) -> usize {
        self.0.as_ptr().addr()
    }

    pub fn file(&self) -> OsString {
        self.text(c"co_filename").unwrap_or_default()
    }

    pub fn function(&self) -> OsString {
        self.text(c"co_name").unwrap_or_default()
    }

    /// By the C API, as a `PyErr` holds `Py`s. It is None only if memory has run out, or for a
    /// name that no file could have.
    fn text(&self, attribute: &CStr) -> Option<OsString> {
        let py = self.0.py();
        // SAFETY: the thread is attached, and each call returns a new reference or null.
        unsafe {
            let text = ffi::PyObject_GetAttrString(self.0.as_ptr(), attribute.as_ptr());
            let bytes = Bound::from_owned_ptr_or_opt(py, text).and_then(|text| {
                Bound::from_owned_ptr_or_opt(py, ffi::PyUnicode_EncodeFSDefault(text.as_ptr()))
            });
            ffi::PyErr_Clear();
            Some(OsString::from_vec(
                bytes?.cast_unchecked::<PyBytes>().as_bytes().to_vec(),
            ))
        }
    }
}
