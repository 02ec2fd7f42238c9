//! A growing series of numbers, kept on the heap of the package `ndalloc`.

use ndalloc::PythonAlloc;
use pyo3::exceptions::PyMemoryError;
use pyo3::prelude::*;

#[global_allocator]
static GLOBAL: PythonAlloc = PythonAlloc;

#[pyclass]
struct Series(Vec<f64>);

#[pymethods]
impl Series {
    #[new]
    fn zeros(length: usize) -> Self {
        Self(vec![0.0; length])
    }

    /// Rust aborts if the system has no memory, so a size from the user asks first.
    fn repeat(&mut self, py: Python<'_>, value: f64, count: usize) -> PyResult<()> {
        let refused = |_| PyMemoryError::new_err(format!("no room for {count} more numbers"));
        self.0.try_reserve(count).map_err(refused)?;
        py.detach(|| self.0.resize(self.0.len() + count, value));
        Ok(())
    }

    fn total(&self) -> f64 {
        self.0.iter().sum()
    }
}

#[pymodule(gil_used = false)]
fn series(module: &Bound<'_, PyModule>) -> PyResult<()> {
    // SAFETY: `module` shows that the thread is attached.
    if !unsafe { PythonAlloc::import() } {
        return Err(PyErr::fetch(module.py()));
    }
    module.add_class::<Series>()
}
