//! What we need of a code object, copied out once, so that later questions need no GIL.

use std::ffi::{OsString, c_int};
use std::sync::OnceLock;

use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyDict};

use super::frame::Frame;

/// From 3.14 `BINARY_OP` also does indexing, under this argument. The lower ones are arithmetic.
const SUBSCRIPT: u8 = 26;

/// By opcode.
static OPCODE_NAMES: OnceLock<Vec<String>> = OnceLock::new();

pub(super) fn prepare(py: Python<'_>) -> PyResult<()> {
    if OPCODE_NAMES.get().is_none() {
        _ = OPCODE_NAMES.set(py.import("opcode")?.getattr("opname")?.extract()?);
    }
    Ok(())
}

fn name(opcode: u8) -> &'static str {
    let names = OPCODE_NAMES.get();
    (names.and_then(|names| names.get(usize::from(opcode)))).map_or("", String::as_str)
}

pub(super) struct Code {
    /// This keeps the object's address from being reused.
    pub object: Py<PyAny>,
    pub file: OsString,
    pub function: OsString,
    /// The position at which each run of one line's instructions begins, and the line's number.
    /// CPython decodes its own table from the start for each question, which makes the cost of a
    /// function quadratic in its length.
    numbers: Vec<(c_int, u32)>,
    instructions: Vec<u8>,
    /// A frame before this position is still being set up for its caller.
    start: c_int,
}

impl Code {
    /// It fails only if memory or the stack has run out.
    pub fn read(py: Python<'_>, frame: &Frame) -> PyResult<Self> {
        // SAFETY: a frame keeps its code alive.
        let object = unsafe { Bound::from_borrowed_ptr(py, frame.code.as_ptr()) };
        let mut numbers = Vec::new();
        for range in object.call_method0("co_lines")?.try_iter()? {
            if let (start, _, Some(number)) = range?.extract::<(c_int, c_int, Option<u32>)>()?
                && numbers.last().is_none_or(|&(_, last)| last != number)
            {
                numbers.push((start, number));
            }
        }
        // Asking for `co_code` writes to the object, and CPython has constant ones with no lines.
        let instructions = match numbers.is_empty() {
            true => Vec::new(),
            false => object
                .getattr("co_code")?
                .cast::<PyBytes>()?
                .as_bytes()
                .to_vec(),
        };
        let resume = (instructions.iter().step_by(2)).position(|&opcode| name(opcode) == "RESUME");
        let text = |name| PyResult::Ok(object.getattr(name)?.extract().unwrap_or_default());
        let mut file: OsString = text("co_filename")?;
        if file == "<dynamic-code>" {
            file = module_file(py, frame).unwrap_or(file);
        }
        Ok(Self {
            file,
            function: text("co_name")?,
            numbers,
            instructions,
            start: 2 * resume.unwrap_or(0) as c_int,
            object: object.unbind(),
        })
    }

    /// None if the frame has not begun, or is one that CPython uses for its own bookkeeping.
    pub fn number(&self, position: c_int) -> Option<u32> {
        let begun = self
            .numbers
            .partition_point(|&(start, _)| start <= position);
        let &(_, number) = self.numbers[..begun].last()?;
        (position >= self.start).then_some(number)
    }

    /// Whether the instruction is an operator such as `+`.
    pub fn is_operator(&self, position: c_int) -> bool {
        let rest = self.instructions.get(position as usize..);
        rest.and_then(<[u8]>::first_chunk)
            .is_some_and(|&[opcode, argument]| {
                let name = name(opcode);
                let is_indexing = name.contains("SUBSCR") || name.contains("SLICE");
                name.starts_with("BINARY_") && !is_indexing && argument < SUBSCRIPT
            })
    }
}

/// cloudpickle drops the file name from a function that it sends to a worker.
fn module_file(py: Python<'_>, frame: &Frame) -> Option<OsString> {
    // SAFETY: the frame runs a function, so it has globals, and keeps them alive.
    let globals = unsafe { Bound::from_borrowed_ptr_or_opt(py, frame.globals) }?;
    let file = globals.cast::<PyDict>().ok()?.get_item("__file__").ok()??;
    file.extract().ok()
}
