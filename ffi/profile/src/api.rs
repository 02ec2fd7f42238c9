//! A profile as Python sees it.

use std::path::PathBuf;

use pyo3::exceptions::{PyOSError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::PyString;

use crate::lines::{Libraries, Line};
use crate::os::sigterm;
use crate::report::{self, Column, Format, Order, Row, Source, Table};
use crate::session::fork::{profile_after_fork, profile_before_fork};
use crate::session::saver::Saver;
use crate::session::threads::Session;
use crate::sharing::Role;
use crate::snapshot::Snapshots;

/// Adds the profile's classes and functions to the package's native module.
pub fn add_to(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_class::<Profile>()?;
    module.add_class::<Report>()?;
    module.add_function(wrap_pyfunction!(profile_table, module)?)?;
    module.add_function(wrap_pyfunction!(profile_check_output, module)?)?;
    module.add_function(wrap_pyfunction!(profile_before_fork, module)?)?;
    module.add_function(wrap_pyfunction!(profile_after_fork, module)?)
}

/// A profile that has been started. In a forked child, it has recorded nothing.
#[pyclass(module = "ndalloc._native", frozen)]
struct Profile(&'static Session);

/// `own_packages` are the libraries whose lines count as the user's. None means all of them.
fn libraries(py: Python<'_>, own_packages: Option<Vec<String>>) -> PyResult<Libraries> {
    own_packages.map_or(Ok(Libraries::NONE), |packages| {
        Libraries::all_but(py, &packages)
    })
}

#[pymethods]
impl Profile {
    /// Begins a profile that keeps `outputs` up to date. `outer` has the folders of the profiles
    /// that it is inside, outermost first.
    #[staticmethod]
    fn begin(
        name: &Bound<'_, PyString>,
        own_packages: Option<Vec<String>>,
        outputs: Vec<PathBuf>,
        outer: Vec<PathBuf>,
    ) -> PyResult<Self> {
        let (py, name) = (name.py(), name.to_string_lossy().into());
        let (libraries, saver) = (libraries(py, own_packages)?, Saver::of_parent(outputs));
        Session::begin(py, name, libraries, saver, outer.first(), Role::Parent).map(Self)
    }

    /// Begins a profile that reports to those of other processes, through their `folders`.
    #[staticmethod]
    fn join(
        name: &Bound<'_, PyString>,
        own_packages: Option<Vec<String>>,
        folders: Vec<PathBuf>,
        is_forked: bool,
    ) -> PyResult<Self> {
        let (py, name) = (name.py(), name.to_string_lossy().into());
        let (libraries, saver) = (libraries(py, own_packages)?, Saver::of_child(&folders));
        let role = if is_forked {
            Role::Forked
        } else {
            Role::Spawned
        };
        Session::begin(py, name, libraries, saver, folders.first(), role).map(Self)
    }

    /// Where child processes are to report.
    #[getter]
    fn folder(&self) -> Option<std::ffi::OsString> {
        Some(self.0.saver.lock().as_ref()?.folder()?.into())
    }

    fn mark(&self, py: Python<'_>) {
        self.0.mark(py);
    }

    /// If SIGTERM has its default action, has it first save the outputs and print the report.
    fn catch_sigterm(&self, py: Python<'_>, n: Option<usize>, by: Option<&str>) -> PyResult<()> {
        if self.0.has_watcher(py)
            && let Some(saver) = self.0.saver.lock().as_mut()
        {
            saver.last_words = Some((n, order(by)?));
            sigterm::catch();
        }
        Ok(())
    }

    /// Gives SIGTERM its default action again, and takes that if the signal has come.
    #[staticmethod]
    fn release_sigterm() {
        sigterm::release();
    }

    /// What it has recorded so far.
    fn read(&self, describe: &Bound<'_, PyAny>) -> Report {
        Report::new(&self.0.read(describe.py()), describe)
    }

    /// Ends the profile. Without `describe`, it makes no report.
    fn stop(&self, py: Python<'_>, describe: Option<Bound<'_, PyAny>>) -> Option<Report> {
        let snapshots = self.0.end(py);
        describe.map(|describe| Report::new(&snapshots, &describe))
    }
}

#[pyclass(module = "ndalloc._native", frozen)]
struct Report(report::Report);

impl Report {
    /// `describe(file, number)` gives the name of the notebook's cell, or None, and the line's text.
    fn new(snapshots: &Snapshots, describe: &Bound<'_, PyAny>) -> Self {
        let source = |line: &Line| {
            let described = describe.call1((&line.file, line.number));
            let (cell, text): (_, Bound<'_, PyString>) = described.ok()?.extract().ok()?;
            let text = text.to_string_lossy().into();
            Some(Source { cell, text })
        };
        Self(report::Report::new(snapshots, &mut |line| {
            source(line).unwrap_or_default()
        }))
    }
}

#[pymethods]
impl Report {
    #[getter]
    fn peak_bytes(&self) -> u64 {
        self.0.growth()
    }

    fn top(&self, by: Option<&str>) -> PyResult<Vec<Row>> {
        Ok(self.0.table(order(by)?).rows.into_iter().cloned().collect())
    }

    fn text(&self, n: Option<usize>, by: Option<&str>) -> PyResult<String> {
        Ok(self.0.text(n, order(by)?))
    }

    fn cell(&self) -> String {
        self.0.cell()
    }

    /// A note on the lines that hold the most now, if any holds much.
    fn holders(&self) -> Option<String> {
        self.0.holders()
    }

    fn save(&self, path: PathBuf) -> PyResult<()> {
        profile_check_output(path.clone())?;
        self.0.save(&path).map_err(|error| {
            // The message ends with the number, which Python shows by itself.
            let message = error.to_string();
            let message = message.split(" (os error").next().map(String::from);
            PyOSError::new_err((error.raw_os_error(), message, path.into_os_string()))
        })
    }
}

fn order(name: Option<&str>) -> PyResult<Option<Order>> {
    name.map(Column::named)
        .transpose()
        .map_err(PyValueError::new_err)
}

/// Lines that `top` gave, as text or as HTML.
#[pyfunction]
fn profile_table(rows: Vec<Row>, by: Option<&str>, html: bool) -> PyResult<String> {
    let table = Table::new(rows.iter().collect(), order(by)?);
    Ok(if html { table.cell() } else { table.text() })
}

#[pyfunction]
fn profile_check_output(path: PathBuf) -> PyResult<()> {
    let cause = "must end in .html for a page, or in .pb.gz for pprof";
    let refusal = || PyValueError::new_err(format!("'{}' {cause}", path.display()));
    Format::of(&path).map(drop).ok_or_else(refusal)
}
