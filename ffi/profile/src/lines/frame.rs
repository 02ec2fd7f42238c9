//! Python's frames, read from inside an allocation.
//!
//! Nothing here runs Python code. Nor does it drop a `Py`, except after an error: PyO3 may not know
//! that the thread is attached, and would defer the drop.

use std::ffi::{CStr, OsString, c_int};
use std::mem::transmute;
use std::ptr;
use std::sync::OnceLock;

use pyo3::exceptions::PyRuntimeError;
use pyo3::ffi::{self, PyFrameObject, PyThreadState};
use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyDict, PyString};

use crate::os::python_symbol;

type ThreadState = unsafe extern "C" fn() -> *mut PyThreadState;
type Caller = unsafe extern "C" fn(*mut PyFrameObject) -> *mut PyFrameObject;
type Position = unsafe extern "C" fn(*mut PyFrameObject) -> c_int;

/// From 3.14 `BINARY_OP` also does indexing, under this argument. The lower ones are arithmetic.
const SUBSCRIPT: u8 = 26;

/// Functions that CPython exports outside the stable ABI. An abi3 wheel may not link to them, so we
/// look them up at run time.
pub(super) struct Interpreter {
    thread_state: ThreadState,
    caller: Caller,
    position: Position,
    /// The opcodes of operators such as `+`.
    operators: Vec<u8>,
    /// CPython 3.11 makes frame objects on demand, and may collect garbage as it does. Finalizers
    /// must not run in the middle of an allocation.
    collects_on_allocation: bool,
}

static INTERPRETER: OnceLock<Interpreter> = OnceLock::new();

impl Interpreter {
    pub fn find(py: Python<'_>) -> PyResult<()> {
        if INTERPRETER.get().is_some() {
            return Ok(());
        }
        let thread_state = exported(c"PyThreadState_GetUnchecked")
            .or_else(|_| exported(c"_PyThreadState_UncheckedGet"))?;
        let names: Vec<String> = py.import("opcode")?.getattr("opname")?.extract()?;
        let is_operator = |name: &str| {
            name.starts_with("BINARY_") && !name.contains("SUBSCR") && !name.contains("SLICE")
        };
        let operators = (0..=u8::MAX).zip(names);
        let operators = operators.filter_map(|(code, name)| is_operator(&name).then_some(code));
        // SAFETY: each address is that of the CPython function named, whose signature is the type
        // that it is given.
        let found = unsafe {
            Self {
                thread_state: transmute::<usize, ThreadState>(thread_state),
                caller: transmute::<usize, Caller>(exported(c"PyFrame_GetBack")?),
                position: match exported(c"PyFrame_GetLasti") {
                    Ok(function) => transmute::<usize, Position>(function),
                    Err(_) => position_before_3_11,
                },
                operators: operators.collect(),
                collects_on_allocation: py.version_info() == (3, 11),
            }
        };
        INTERPRETER.get_or_init(|| found);
        Ok(())
    }

    /// Whether this thread is attached to the main interpreter. We must not keep a subinterpreter's
    /// objects. Before 3.12 the current state is that of whichever thread holds the GIL, so we
    /// compare it with our own.
    fn is_attached(&self) -> bool {
        // SAFETY: the two calls that get a thread state need no GIL. The rest run only after they
        // show that the thread is attached.
        unsafe {
            let current = (self.thread_state)();
            !current.is_null()
                && current == ffi::PyGILState_GetThisThreadState()
                && ffi::PyInterpreterState_GetID(ffi::PyInterpreterState_Get()) == 0
        }
    }
}

/// The address of a function of the interpreter's.
pub(crate) fn exported(name: &CStr) -> PyResult<usize> {
    let missing = || PyRuntimeError::new_err(format!("this Python does not export {name:?}"));
    let function = python_symbol(name).ok_or_else(missing)?;
    Ok(function.as_ptr().expose_provenance())
}

unsafe extern "C" fn position_before_3_11(frame: *mut PyFrameObject) -> c_int {
    // SAFETY: it is called as `PyFrame_GetLasti` would be, with a live frame on an attached thread.
    let frame = unsafe { Bound::from_borrowed_ptr(Python::assume_attached(), frame.cast()) };
    attribute(&frame, c"f_lasti").map_or(-1, |position| position.extract().unwrap_or(-1))
}

/// None only if memory has run out.
fn attribute<'py>(object: &Bound<'py, PyAny>, name: &CStr) -> Option<Bound<'py, PyAny>> {
    // SAFETY: the thread is attached, and the call returns a new reference or null.
    unsafe {
        let value = ffi::PyObject_GetAttrString(object.as_ptr(), name.as_ptr());
        ffi::PyErr_Clear();
        Bound::from_owned_ptr_or_opt(object.py(), value)
    }
}

/// Runs `read` if this thread is attached, and leaves the interpreter as it was.
///
/// It never waits for the GIL: the caller may hold a lock for which the GIL's holder is waiting.
pub(crate) fn if_attached<T>(read: impl FnOnce(Python<'_>) -> Option<T>) -> Option<T> {
    let interpreter = INTERPRETER.get().filter(|found| found.is_attached())?;
    // SAFETY: the thread is attached. What we change in the interpreter we put back.
    unsafe {
        // An array can be freed while an exception is on its way up.
        let [mut kind, mut value, mut traceback] = [ptr::null_mut(); 3];
        #[allow(deprecated, reason = "its successor is not in 3.10")]
        ffi::PyErr_Fetch(&mut kind, &mut value, &mut traceback);
        let was_collecting = interpreter.collects_on_allocation && ffi::PyGC_Disable() != 0;

        let result = read(Python::assume_attached());

        if was_collecting {
            ffi::PyGC_Enable();
        }
        #[allow(deprecated, reason = "its successor is not in 3.10")]
        ffi::PyErr_Restore(kind, value, traceback);
        result
    }
}

pub(crate) struct Frame<'py> {
    object: Bound<'py, PyAny>,
    interpreter: &'static Interpreter,
}

impl<'py> Frame<'py> {
    /// The calling thread's innermost frame.
    pub fn innermost(py: Python<'py>) -> Option<Self> {
        // SAFETY: the thread is attached, and the call returns a borrowed frame or null.
        unsafe {
            Self::new(Bound::from_borrowed_ptr_or_opt(
                py,
                ffi::PyEval_GetFrame().cast(),
            )?)
        }
    }

    /// # Safety
    /// `object` is a frame. If it is another thread's, that thread cannot run while the result is
    /// in use.
    pub unsafe fn new(object: Bound<'py, PyAny>) -> Option<Self> {
        let interpreter = INTERPRETER.get()?;
        Some(Self {
            object,
            interpreter,
        })
    }

    fn raw(&self) -> *mut PyFrameObject {
        self.object.as_ptr().cast()
    }

    pub fn caller(&self) -> Option<Self> {
        // SAFETY: we hold a reference to the frame, and `PyFrame_GetBack` returns a new reference
        // or null.
        let object = unsafe {
            let caller = (self.interpreter.caller)(self.raw());
            Bound::from_owned_ptr_or_opt(self.object.py(), caller.cast())?
        };
        Some(Self { object, ..*self })
    }

    pub(super) fn code(&self) -> Code<'py> {
        // SAFETY: we hold a reference to the frame, and `PyFrame_GetCode` returns a new reference,
        // never null.
        Code(unsafe {
            Bound::from_owned_ptr(self.object.py(), ffi::PyFrame_GetCode(self.raw()).cast())
        })
    }

    /// The offset of its instruction in the code.
    pub(super) fn position(&self) -> c_int {
        // SAFETY: we hold a reference to the frame, and the thread is attached.
        unsafe { (self.interpreter.position)(self.raw()) }
    }

    /// This is slow, because it decodes the code's line table from the start.
    pub(super) fn line_number(&self) -> u32 {
        // SAFETY: we hold a reference to the frame, and the thread is attached.
        unsafe { ffi::PyFrame_GetLineNumber(self.raw()) }.max(0) as u32
    }

    /// The file of the frame's code. cloudpickle drops the file name from a function that it sends
    /// to a worker, so there we use the module's `__file__`.
    pub(super) fn file(&self) -> OsString {
        let of_module = || {
            let globals = attribute(&self.object, c"f_globals")?;
            let file = globals.cast::<PyDict>().ok()?.get_item("__file__").ok()??;
            file.cast::<PyString>().ok()?.extract().ok()
        };
        let file = self.code().text(c"co_filename").unwrap_or_default();
        match file == "<dynamic-code>" {
            true => of_module().unwrap_or(file),
            false => file,
        }
    }

    /// Whether it is evaluating an operator such as `+`.
    pub(super) fn is_at_operator(&self) -> bool {
        let instruction = || {
            let code = attribute(&self.code().0, c"co_code")?;
            let code = code.cast::<PyBytes>().ok()?.as_bytes();
            let rest = code.get(usize::try_from(self.position()).ok()?..)?;
            rest.first_chunk().copied()
        };
        instruction().is_some_and(|[opcode, argument]| {
            self.interpreter.operators.contains(&opcode) && argument < SUBSCRIPT
        })
    }
}

pub(super) struct Code<'py>(pub Bound<'py, PyAny>);

impl Code<'_> {
    pub fn address(&self) -> usize {
        self.0.as_ptr().addr()
    }

    pub fn function(&self) -> OsString {
        self.text(c"co_name").unwrap_or_default()
    }

    /// None only if memory has run out, or for a name that no file could have.
    fn text(&self, name: &CStr) -> Option<OsString> {
        attribute(&self.0, name)?.extract().ok()
    }
}
