//! The base of `ndalloc.budget`. Its `__enter__` and `__exit__` are not in Python, where the error for
//! a block that was granted past a cap could interrupt them.

use std::sync::Arc;

use ndalloc::track::budget::settle;
use parking_lot::Mutex;
use pyo3::exceptions::PyRuntimeError;
use pyo3::prelude::*;

use crate::interpreter::calling_frame;
use crate::limit::budgets::{BudgetScope, Holder, INNERMOST, charge_libraries_to};
use crate::units::{readable, size};
use crate::{limit, reach};

/// A `with` block that has begun and not ended.
struct Open {
    budget: Py<Budget>,
    /// The frame that entered it.
    frame: Option<Py<PyAny>>,
    scope: Arc<BudgetScope>,
    token: Py<PyAny>,
}

/// No Python code runs under this lock, so `os.fork()` never finds it held.
static OPEN: Mutex<Vec<Open>> = Mutex::new(Vec::new());

/// We can tell whom a library's threads work for only if all open blocks are inside each other.
fn charge_libraries(open: &[Open]) {
    let last = open.last().map(|last| &last.scope);
    charge_libraries_to(
        last.filter(|it| it.in_force().count() == open.len())
            .cloned(),
    );
}

#[pyclass(module = "ndalloc._native", frozen, subclass)]
pub(crate) struct Budget(ndalloc::Budget);

impl Budget {
    /// Takes the block that is ending. One budget can be open in many tasks, and a generator's block
    /// can end in any of them. So we go by the frame, and by the context only if that fails.
    fn close(this: &Bound<'_, Self>, innermost: Option<&Arc<BudgetScope>>) -> Option<Open> {
        let frame = calling_frame(this.py());
        let mut all = OPEN.lock();
        let last = |is_it: &dyn Fn(&Open) -> bool| {
            (all.iter()).rposition(|open| open.budget.is(this) && is_it(open))
        };
        let is_in_context = |open: &Open| {
            innermost.is_some_and(|it| it.in_force().any(|each| Arc::ptr_eq(each, &open.scope)))
        };
        let place =
            last(&|open| open.frame.as_ref().map(Py::as_ptr) == frame.as_ref().map(Bound::as_ptr))
                .or_else(|| last(&is_in_context))
                .or_else(|| last(&|_| true))?;
        let open = all.remove(place);
        charge_libraries(&all);
        Some(open)
    }
}

#[pymethods]
impl Budget {
    #[new]
    #[pyo3(signature = (limit = None, name = ""))]
    fn new(limit: Option<&Bound<'_, PyAny>>, name: &str) -> PyResult<Self> {
        let limit = limit.map_or(Ok(None), size)?;
        limit::start_budgets();
        Ok(Self(ndalloc::Budget::new(
            name,
            limit.unwrap_or(usize::MAX),
        )))
    }

    fn __enter__(this: Bound<'_, Self>) -> PyResult<Bound<'_, Self>> {
        let py = this.py();
        reach::serve_large_objects(py);
        settle();
        let outer = INNERMOST.get(py)?;
        let scope = BudgetScope::new(&this.get().0, outer.as_ref().map(|it| &it.get().0));
        let open = Open {
            budget: this.clone().unbind(),
            frame: calling_frame(py).map(Bound::unbind),
            token: INNERMOST.set(py, Some(&Py::new(py, Holder(scope.clone()))?))?,
            scope,
        };
        let mut all = OPEN.lock();
        all.push(open);
        charge_libraries(&all);
        Ok(this)
    }

    fn __exit__(
        this: &Bound<'_, Self>,
        _kind: &Bound<'_, PyAny>,
        exception: &Bound<'_, PyAny>,
        _traceback: &Bound<'_, PyAny>,
    ) -> PyResult<()> {
        let py = this.py();
        settle();
        let innermost = INNERMOST.get(py)?;
        let innermost = innermost.as_ref().map(|it| &it.get().0);
        let not_open = || PyRuntimeError::new_err("this budget has not been entered");
        let Open { scope, token, .. } = Self::close(this, innermost).ok_or_else(not_open)?;
        let caps: Vec<_> = scope.caps().collect();
        scope.end();
        if innermost.is_some_and(|it| Arc::ptr_eq(it, &scope)) {
            INNERMOST.reset(py, &token);
        }
        (caps.into_iter()).try_for_each(|cap| limit::check_at_exit(cap, exception))
    }

    /// The name that its errors give.
    #[getter]
    fn name(&self) -> &str {
        self.0.name()
    }

    /// The most live bytes that it allows, or None.
    #[getter]
    fn limit(&self) -> Option<usize> {
        Some(self.0.cap()).filter(|&cap| cap != usize::MAX)
    }

    /// What was allocated inside it, and is not yet freed.
    #[getter]
    fn live_bytes(&self) -> usize {
        self.0.live_bytes()
    }

    /// The most that `live_bytes` has been.
    #[getter]
    fn peak_bytes(&self) -> usize {
        self.0.peak_bytes()
    }

    /// All that was allocated inside it, freed or not.
    #[getter]
    fn allocated_bytes(&self) -> u64 {
        settle();
        self.0.allocated_bytes()
    }

    fn __repr__(&self) -> String {
        let name = Some(self.name()).filter(|name| !name.is_empty());
        format!(
            "<ndalloc.budget{}: {} live (peak {}), {}>",
            name.map(|name| format!(" {name:?}")).unwrap_or_default(),
            readable(self.live_bytes()),
            readable(self.peak_bytes()),
            (self.limit()).map_or("no limit".into(), |it| format!("limit {}", readable(it))),
        )
    }
}
