//! `with ndalloc.scope():`.
//!
//! A generator's scope can end in any context, and before scopes that began later. Such a scope
//! cannot be left, so it is *abandoned*: a context that is still in it acts as if in the scope around it.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use pyo3::prelude::*;
use pyo3::types::PyCapsule;

use super::class::Heap;
use super::handler::capsule_for;
use super::source::Source;
use crate::context::Variable;
use crate::numpy::NumPy;

pub(super) static INNERMOST: Variable<Scope> = Variable::new("ndalloc.scope");

#[pyclass(frozen)]
pub(super) struct Scope {
    pub source: Option<Arc<Source>>,
    /// The scope that was innermost when this one began, and NumPy's handler at that time.
    outer: Option<Py<Scope>>,
    previous: Py<PyCapsule>,
    is_abandoned: AtomicBool,
}

/// A scope that has begun.
pub(crate) struct Entered {
    scope: Py<Scope>,
    token: Py<PyAny>,
}

/// The first of `scope` and those around it that is not abandoned.
fn in_force(scope: Option<&Py<Scope>>) -> Option<&Py<Scope>> {
    let mut outwards = std::iter::successors(scope, |scope| scope.get().outer.as_ref());
    outwards.find(|scope| !scope.get().is_abandoned.load(Relaxed))
}

impl Entered {
    /// Makes `heap` NumPy's handler in this context. Without a heap, that is `process`.
    pub fn new(heap: Option<&Heap>, process: &Bound<'_, PyCapsule>) -> PyResult<Self> {
        let (py, source) = (process.py(), heap.map(Source::new));
        let capsule = match &source {
            Some(source) => &capsule_for(py, source.clone())?,
            None => process,
        };
        let scope = Scope {
            source,
            outer: INNERMOST.get(py)?,
            previous: NumPy::get(py)?.replace_handler(capsule)?.unbind(),
            is_abandoned: AtomicBool::new(false),
        };
        let scope = Py::new(py, scope)?;
        let token = INNERMOST.set(py, Some(&scope))?;
        Ok(Self { scope, token })
    }

    pub fn leave(self, py: Python<'_>) -> PyResult<()> {
        let (innermost, mut scope) = (INNERMOST.get(py)?, self.scope.get());
        let is_own_context = INNERMOST.reset(py, &self.token);
        if is_own_context && in_force(innermost.as_ref()).is_some_and(|it| it.is(&self.scope)) {
            while let Some(outer) = &scope.outer
                && outer.get().is_abandoned.load(Relaxed)
            {
                scope = outer.get();
                INNERMOST.set(py, scope.outer.as_ref())?;
            }
            return (NumPy::get(py)?.replace_handler(scope.previous.bind(py))).map(drop);
        }
        if is_own_context {
            INNERMOST.set(py, innermost.as_ref())?;
        }
        scope.is_abandoned.store(true, Relaxed);
        if let Some(source) = &scope.source {
            let successor = in_force(scope.outer.as_ref()).and_then(|it| it.get().source.clone());
            let _ = source.successor.set(successor);
        }
        Ok(())
    }
}
