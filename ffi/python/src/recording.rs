//! A profile as Python sees it: starting one puts the observing handler in place.

use std::ffi::OsString;
use std::time::Instant;

use pyo3::exceptions::PyRuntimeError;
use pyo3::prelude::*;

use crate::capsules::{claim_default_capsule, select};
use crate::lines::{Libraries, Line, LineId};
use crate::numpy::NumPy;
use crate::profile::running::{self, LINES, Running};
use crate::profile::{Figures, Sample};

/// File, line number, function and figures.
type Row = (OsString, u32, OsString, Figures);
type Recorded = (Vec<Row>, Vec<Sample>);

/// A profile that has been started. In a forked child, it has recorded nothing.
#[pyclass(module = "ndalloc._native", frozen)]
pub(crate) struct Recording {
    start: Instant,
}

#[pymethods]
impl Recording {
    /// `own_packages` are the libraries not to look through; None is all of them. Without
    /// `install`, NumPy is not imported, and its arrays are seen from the next `install()` on.
    #[new]
    fn new(py: Python<'_>, own_packages: Option<Vec<String>>, install: bool) -> PyResult<Self> {
        if install {
            NumPy::get(py)?.follow_huge_page_switch(py)?;
            let unseen = "a profile cannot see NumPy's arrays while CPython's debug hooks (-X dev, \
                          PYTHONMALLOC) run on ndalloc's malloc; turn off one of the two";
            claim_default_capsule(py)?.ok_or_else(|| PyRuntimeError::new_err(unseen))?;
        }
        let libraries = match own_packages {
            Some(packages) => Libraries::all_but(py, &packages)?,
            None => Libraries::NONE,
        };
        let busy = "a profile is running already, and a process can have only one at a time";
        let start = running::begin().ok_or_else(|| PyRuntimeError::new_err(busy))?;
        LINES
            .reset(py, libraries)
            .and_then(|()| select(py, None))
            .inspect_err(|_| running::end(start))?;
        Ok(Self { start })
    }

    /// What it has recorded so far.
    fn read(&self) -> Recorded {
        let now = Sample::take(self.start);
        running::with(self.start, |running| copy(running, now))
            .map(name_lines)
            .unwrap_or_default()
    }

    fn stop(&self, py: Python<'_>) -> PyResult<Recorded> {
        let recorded = self.read();
        // In a forked child the lines may be another profile's by now.
        if running::with(self.start, |_| ()).is_some() {
            LINES.reset(py, Libraries::NONE)?;
            running::end(self.start);
        }
        select(py, None)?;
        Ok(recorded)
    }
}

fn copy(running: &mut Running, now: Sample) -> (Vec<Figures>, Vec<Sample>) {
    let last = [now.at_spike(running.ledger.spike()), now];
    (
        running.ledger.figures(),
        [&running.timeline.samples[..], &last].concat(),
    )
}

fn name_lines((figures, samples): (Vec<Figures>, Vec<Sample>)) -> Recorded {
    let row = |(id, figures)| match LINES.get(id) {
        Some(Line {
            file,
            number,
            function,
        }) => (file, number, function, figures),
        None if id == LineId::NATIVE => ("<native code>".into(), 0, OsString::new(), figures),
        None => ("<other lines>".into(), 0, OsString::new(), figures),
    };
    let used = (0..)
        .map(LineId)
        .zip(figures)
        .filter(|(_, figures)| figures.arrays > 0);
    (used.map(row).collect(), samples)
}
