//! Which budgets a thread's blocks are charged to. The heap does the charging, and asks us.

use std::iter::successors;
use std::ptr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use ndalloc::track::budget::Scope;
use parking_lot::RwLock;
use pyo3::prelude::*;

use super::cap::Cap;
use super::thread;
use crate::context::Variable;
use crate::interpreter;

pub(crate) static INNERMOST: Variable<Holder> = Variable::new("ndalloc.budget");

/// The scope that the threads of libraries are charged to. They have no context to tell us.
static FOR_LIBRARIES: RwLock<Option<Arc<BudgetScope>>> = RwLock::new(None);

#[pyclass(frozen)]
pub(crate) struct Holder(pub Arc<BudgetScope>);

/// One `with budget:`.
pub(crate) struct BudgetScope {
    scope: Arc<Scope>,
    cap: Arc<Cap>,
    outer: Option<Arc<BudgetScope>>,
    /// Contexts that were copied inside the block outlive it.
    has_ended: AtomicBool,
}

impl BudgetScope {
    pub fn new(budget: &ndalloc::Budget, innermost: Option<&Arc<Self>>) -> Arc<Self> {
        let outer = innermost.and_then(|scope| scope.in_force().next());
        Arc::new(Self {
            scope: Scope::new(budget, outer.map(|outer| &outer.scope)),
            cap: Cap::of_budget(budget.clone()),
            outer: outer.cloned(),
            has_ended: AtomicBool::new(false),
        })
    }

    /// This scope and those around it, without those that have ended.
    pub fn in_force(self: &Arc<Self>) -> impl Iterator<Item = &Arc<Self>> {
        successors(Some(self), |scope| scope.outer.as_ref())
            .filter(|scope| !scope.has_ended.load(Relaxed))
    }

    pub fn caps(self: &Arc<Self>) -> impl Iterator<Item = &Arc<Cap>> {
        self.in_force().map(|scope| &scope.cap)
    }

    pub fn end(&self) {
        self.has_ended.store(true, Relaxed);
    }
}

pub(crate) fn charge_libraries_to(scope: Option<Arc<BudgetScope>>) {
    // A forked child may never get the lock, and then has no such threads charged.
    if let Some(mut charged) = FOR_LIBRARIES.try_write_for(Duration::from_millis(20)) {
        *charged = scope;
    }
}

/// A pool may fork its workers during one request, and they go on to serve others.
pub(super) fn after_fork() {
    with_scope(|scope| scope.in_force().map(|scope| scope.end()).last());
    charge_libraries_to(None);
}

/// Reads the calling thread's innermost scope, which may have ended.
pub(super) fn with_scope<R>(read: impl FnOnce(&Arc<BudgetScope>) -> Option<R>) -> Option<R> {
    match interpreter::thread_state() {
        Some(_) => INNERMOST.with(|holder| read(&holder.0)),
        None => FOR_LIBRARIES.try_read()?.clone().as_ref().and_then(read),
    }
}

/// The scope that the calling thread's blocks are charged to, or null.
pub(super) extern "C" fn current() -> *const Scope {
    let address = with_scope(|innermost| {
        let scope = &innermost.in_force().next()?.scope;
        if interpreter::thread_state().is_none() {
            thread::with(|it| it.scope.set(Some(scope.clone())))?;
        }
        Some(Arc::as_ptr(scope))
    });
    address.unwrap_or(ptr::null())
}

/// The innermost of the calling thread's budgets that passes `test`.
pub(super) fn find(test: impl Fn(&Arc<Cap>) -> bool) -> Option<Arc<Cap>> {
    with_scope(|scope| scope.caps().find(|cap| test(cap)).cloned())
}

/// Whether another thread is inside the block that `cap` is of. False if we cannot tell.
pub(super) fn is_inside(py: Python<'_>, state: usize, cap: &Arc<Cap>) -> bool {
    let is_inside = |holder: &Holder| Some(holder.0.caps().any(|each| Arc::ptr_eq(each, cap)));
    // SAFETY: the state is live, and its thread cannot change its context while we hold the GIL.
    let read = |state| unsafe { INNERMOST.with_state(state, is_inside) };
    interpreter::stopped_state(py, state).and_then(read) == Some(true)
}
