//! Names the Python line in the reports of checked mode.
//!
//! The heap asks for a site on every call, including calls from outside NumPy, where entering the
//! interpreter is not safe. So the handler finds the line beforehand, and leaves it in a
//! thread-local.

use std::cell::Cell;
use std::fmt::Write;

use ndalloc::track;
use pyo3::prelude::*;

use crate::profile::{Libraries, Line, LineId, Lines};

thread_local! {
    static CALLER: Cell<LineId> = const { Cell::new(LineId::NATIVE) };
}

static LINES: Lines = Lines::empty();

pub(crate) fn start_if_asked(py: Python<'_>) -> PyResult<()> {
    // Where Python's frames cannot be read, reports have native stacks.
    if track::is_checked() && LINES.start(py, Libraries::all_but(py, &[])?).is_ok() {
        track::set_site_provider(describe);
    }
    Ok(())
}

/// Runs `call`, which calls the heap, with the user's current line as its site.
#[inline]
pub(crate) fn named<T>(call: impl FnOnce() -> T) -> T {
    if !track::is_checked() {
        return call();
    }
    CALLER.set(LINES.current());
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
