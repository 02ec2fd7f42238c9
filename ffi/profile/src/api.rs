//! A profile as Python sees it.

use std::path::PathBuf;

use pyo3::exceptions::{PyOSError, PyRuntimeError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::PyString;

use crate::lines::{Libraries, Line};
use crate::report::{self, Format, Order, Row, Snapshots, Source, Table};
use crate::session::running::Profile;
use crate::session::saver::Role;
use crate::session::threads::{profile_after_fork, profile_before_fork};

/// Adds the profile's classes and functions to the package's native module.
pub fn add_to(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_class::<Recording>()?;
    module.add_class::<Report>()?;
    module.add_function(wrap_pyfunction!(profile_table, module)?)?;
    module.add_function(wrap_pyfunction!(profile_check_output, module)?)?;
    module.add_function(wrap_pyfunction!(profile_before_fork, module)?)?;
    module.add_function(wrap_pyfunction!(profile_after_fork, module)?)
}

/// A profile that has been started. In a forked child, it has recorded nothing.
#[pyclass(module = "ndalloc._native", frozen)]
struct Recording(&'static Profile);

#[pymethods]
impl Recording {
    /// `own_packages` are the libraries whose lines count as the user's. None means all of them. A
    /// child process reports to its `parent`'s folder. Any other process keeps its `outputs` up to
    /// date.
    #[new]
    fn new(
        py: Python<'_>,
        name: &Bound<'_, PyString>,
        own_packages: Option<Vec<String>>,
        outputs: Vec<PathBuf>,
        parent: Option<PathBuf>,
    ) -> PyResult<Self> {
        let libraries = match own_packages {
            Some(packages) => Libraries::all_but(py, &packages)?,
            None => Libraries::NONE,
        };
        let role = parent.map_or(Role::Parent(outputs), Role::Child);
        let busy = "a profile is running already, and a process can have only one at a time";
        let profile = Profile::begin(py, libraries, name.to_string_lossy().into(), role)?
            .ok_or_else(|| PyRuntimeError::new_err(busy))?;
        Ok(Self(profile))
    }

    /// Where child processes are to report.
    #[getter]
    fn folder(&self) -> Option<std::ffi::OsString> {
        self.0.folder().map(PathBuf::into_os_string)
    }

    /// What it has recorded so far.
    fn read(&self, describe: &Bound<'_, PyAny>) -> Report {
        Report::new(&self.0.read(describe.py()), describe)
    }

    /// Ends the profile. Without `describe`, it makes no report.
    fn stop(&self, py: Python<'_>, describe: Option<Bound<'_, PyAny>>) -> PyResult<Option<Report>> {
        let family = self.0.end(py)?;
        Ok(describe.map(|describe| Report::new(&family, &describe)))
    }
}

#[pyclass(module = "ndalloc._native", frozen)]
struct Report(report::Report);

impl Report {
    /// `describe(file, number)` gives the name of the notebook's cell, or None, and the line's text.
    fn new(family: &Snapshots, describe: &Bound<'_, PyAny>) -> Self {
        let source = |line: &Line| {
            let described = describe.call1((&line.file, line.number));
            let (cell, text): (_, Bound<'_, PyString>) = described.ok()?.extract().ok()?;
            let text = text.to_string_lossy().into();
            Some(Source { cell, text })
        };
        Self(report::Report::new(family, &mut |line| {
            source(line).unwrap_or_default()
        }))
    }
}

#[pymethods]
impl Report {
    fn top(&self, by: &str) -> PyResult<Vec<Row>> {
        Ok(self.0.table(order(by)?).rows.into_iter().cloned().collect())
    }

    fn text(&self, n: Option<usize>, by: Option<&str>) -> PyResult<String> {
        Ok(self.0.text(n, by.map(order).transpose()?))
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

fn order(name: &str) -> PyResult<Order> {
    Order::named(name).map_err(PyValueError::new_err)
}

/// Lines that `top` gave, as text or as HTML.
#[pyfunction]
fn profile_table(rows: Vec<Row>, by: &str, html: bool) -> PyResult<String> {
    let table = Table::new(rows.iter().collect(), order(by)?);
    Ok(if html { table.cell() } else { table.text() })
}

#[pyfunction]
fn profile_check_output(path: PathBuf) -> PyResult<()> {
    let cause = "must end in .html for a page, or in .pb.gz for pprof";
    let refusal = || PyValueError::new_err(format!("'{}' {cause}", path.display()));
    Format::of(&path).map(drop).ok_or_else(refusal)
}
