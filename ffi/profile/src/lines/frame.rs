//! Reads CPython's frames in place, as tracemalloc does.
//!
//! The public functions make an object for each frame. That is not safe inside Python's allocator,
//! which may have been called to make that very object. Reading in place also needs no GIL.

use std::ffi::c_int;
use std::mem::transmute;
use std::ptr::NonNull;
use std::sync::OnceLock;

use pyo3::exceptions::PyRuntimeError;
use pyo3::ffi::{self, PyObject};
use pyo3::prelude::*;

use super::interpreter::{exported, own_state};

/// An address inside one of CPython's structures, which we index by words.
type Words = *const *mut PyObject;
type GetLasti = unsafe extern "C" fn(Words) -> c_int;

const WORD: usize = size_of::<usize>();
/// The words of `PyObject_HEAD`.
const HEAD: usize = size_of::<PyObject>() / WORD;
/// In 3.11 and 3.12, the thread state's `cframe` comes after three pointers and seven `int`s.
const CFRAME: usize = 3 + (7 * size_of::<c_int>()).div_ceil(WORD);
/// From 3.13, `current_frame` is among this many words at the start of the thread state.
const STATE_WORDS: usize = 24;

/// Where the fields are, in words.
struct Layout {
    /// The pointers to follow from a thread state to its innermost frame.
    innermost: Vec<usize>,
    /// The same from a frame object.
    in_object: Vec<usize>,
    caller: usize,
    code: usize,
    globals: usize,
    position: Position,
    /// The address of the type of code objects.
    code_type: usize,
}

enum Position {
    /// This field is an `int` that counts instructions.
    Index(usize),
    /// This field points into the code object, whose instructions begin at the byte `start`.
    Pointer {
        field: usize,
        start: usize,
    },
    Function(GetLasti),
}

static LAYOUT: OnceLock<Layout> = OnceLock::new();

/// # Safety
/// Each step of the path is a field of the structure that the step before points to.
unsafe fn follow(start: Words, path: &[usize]) -> Words {
    // SAFETY: each field is there, as this function requires.
    (path.iter()).fold(start, |at, &field| unsafe { (*at.add(field)).cast() })
}

/// Finds the layout, and checks it on the caller's frame.
pub(super) fn prepare(py: Python<'_>) -> PyResult<()> {
    let unknown = || PyRuntimeError::new_err("ndalloc cannot read the frames of this Python");
    let object = py.import("sys")?.call_method0("_getframe")?;
    let (code, globals) = (object.getattr("f_code")?, object.getattr("f_globals")?);
    let state: Words = own_state().ok_or_else(unknown)?.cast();
    let version = (py.version_info().major, py.version_info().minor);
    let in_object = if version == (3, 10) {
        vec![]
    } else {
        vec![HEAD + 1]
    };
    // SAFETY: from 3.11, a frame object has `f_back` and then `f_frame`.
    let frame = unsafe { follow(object.as_ptr().cast(), &in_object) };
    let innermost = match version {
        (3, 10) => vec![3],
        (3, 11) => vec![CFRAME, 1],
        (3, 12) => vec![CFRAME, 0],
        _ => {
            // SAFETY: a thread state is longer than `STATE_WORDS`.
            let is_frame = |&field: &usize| unsafe { follow(state, &[field]) } == frame;
            vec![(0..STATE_WORDS).find(is_frame).ok_or_else(unknown)?]
        }
    };
    let ([caller, code_field, globals_field], position) = match version {
        (3, 10) => {
            let lasti = HEAD + 9 + (size_of::<c_int>() + 2).div_ceil(WORD);
            ([HEAD + 1, HEAD + 2, HEAD + 4], Position::Index(lasti))
        }
        (3, 11) => {
            let start = code.get_type().getattr("__basicsize__")?.extract()?;
            ([6, 4, 1], Position::Pointer { field: 7, start })
        }
        _ => {
            let function = exported(c"PyUnstable_InterpreterFrame_GetLasti")?;
            // SAFETY: that is the function's signature.
            let function = unsafe { transmute::<usize, GetLasti>(function) };
            ([1, 0, 3], Position::Function(function))
        }
    };
    let layout = LAYOUT.get_or_init(|| Layout {
        innermost,
        in_object,
        caller,
        code: code_field,
        globals: globals_field,
        position,
        code_type: code.get_type().as_ptr().addr(),
    });
    // SAFETY: the frame is alive, and is longer than these fields in any version.
    let found = unsafe { [layout.code, layout.globals].map(|field| untagged(*frame.add(field))) };
    match found == [code.as_ptr(), globals.as_ptr()] {
        true => Ok(()),
        false => Err(unknown()),
    }
}

/// From 3.14, CPython keeps flags in the low bits of a frame's references.
fn untagged(object: *mut PyObject) -> *mut PyObject {
    object.map_addr(|address| address & !3)
}

/// One call of Python code. Its objects live as long as the call does.
pub(crate) struct Frame {
    pub code: NonNull<PyObject>,
    pub globals: *mut PyObject,
    /// The offset of its instruction in the code, in bytes. It may be negative before the first.
    pub position: c_int,
}

/// The frames of one thread, innermost first.
#[derive(Clone)]
pub(crate) struct Frames {
    next: Words,
    layout: &'static Layout,
}

impl Frames {
    /// # Safety
    /// The result is dropped before this thread returns to Python.
    pub unsafe fn of_this_thread() -> Option<Self> {
        let layout = LAYOUT.get()?;
        // SAFETY: the path is that of this version, and only this thread changes its own state.
        let next = unsafe { follow(own_state()?.cast(), &layout.innermost) };
        Some(Self { next, layout })
    }

    /// # Safety
    /// `innermost` is a frame object. Its thread cannot run while the result is in use.
    pub unsafe fn from_object(innermost: &Bound<'_, PyAny>) -> Option<Self> {
        let layout = LAYOUT.get()?;
        // SAFETY: the path is that of this version.
        let next = unsafe { follow(innermost.as_ptr().cast(), &layout.in_object) };
        Some(Self { next, layout })
    }
}

impl Iterator for Frames {
    type Item = Frame;

    fn next(&mut self) -> Option<Frame> {
        let layout = self.layout;
        while !self.next.is_null() {
            let frame = self.next;
            // SAFETY: the thread's frames stand still, as the constructors require. Every frame has
            // a caller and an executable. We read the rest only if that is a code object.
            unsafe {
                self.next = follow(frame, &[layout.caller]);
                let code = NonNull::new(untagged(*frame.add(layout.code)));
                let is_code =
                    |code: &NonNull<_>| ffi::Py_TYPE(code.as_ptr()).addr() == layout.code_type;
                let Some(code) = code.filter(is_code) else {
                    continue;
                };
                let position = match layout.position {
                    Position::Index(field) => *frame.add(field).cast::<c_int>() * 2,
                    Position::Pointer { field, start } => (*frame.add(field))
                        .addr()
                        .wrapping_sub(code.addr().get() + start)
                        as c_int,
                    Position::Function(function) => function(frame),
                };
                return Some(Frame {
                    code,
                    globals: *frame.add(layout.globals),
                    position,
                });
            }
        }
        None
    }
}
