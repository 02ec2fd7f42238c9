//! Names the Python line in the reports of checked mode.
//!
//! The heap asks for a name on every call, also on those that do not come from NumPy, where it is
//! not safe to enter the interpreter. So the handler finds the line beforehand, and leaves it here.

use std::cell::Cell;
use std::fmt::Write;

use ndalloc::track;
use pyo3::prelude::*;

use crate::lines::{Libraries, Line, LineId, Lines, MemoSlot};

thread_local! {
    static MEMO: MemoSlot = const { Cell::new(None) };
    static CALLER: Cell<LineId> = const { Cell::new(LineId::NATIVE) };
}

static LINES: Lines = Lines::new(&MEMO);

pub(crate) fn start_if_asked(py: Python<'_>) -> PyResult<()> {
    if track::is_checked() {
        LINES.reset(py, Libraries::all_but(py, &[])?)?;
        track::set_site_provider(describe);
    }
    Ok(())
}

/// Runs `call`, a call of the heap, in the name of the user's line.
#[inline]
pub(crate) fn named<T>(call: impl FnOnce() -> T) -> T {
    if !track::is_checked() {
        return call();
    }
    CALLER.set(LINES.site().line);
    let result = call();
    CALLER.set(LineId::NATIVE);
    result
}

/// If it writes nothing, the heap records the native stack.
fn describe(text: &mut dyn Write) {
    if let Some(Line {
        file,
        number,
        function,
        ..
    }) = LINES.get(CALLER.get())
    {
        let _ = write!(
            text,
            "{}:{number} in {}",
            file.display(),
            function.display()
        );
    }
}

/// In checked mode, check every block now, and stop the program with a report if one is damaged.
///
/// Otherwise it does nothing.
#[pyfunction]
pub(crate) fn check() {
    named(track::check);
}
