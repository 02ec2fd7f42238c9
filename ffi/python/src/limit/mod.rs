//! What happens to a request that does not fit: in the process's limit, a heap or a budget.
//!
//! A limit makes routine what libraries seldom test. After a refusal pandas writes past the end of
//! an array, Arrow aborts, and Numba's `prange` leaves out part of its result. So there are two ways
//! to allocate:
//!
//! | way | for | at the limit |
//! |---|---|---|
//! | [`refusable`] | callers that are known to survive: new NumPy arrays, and tensors | collects garbage, tries again, and gives null |
//! | [`granted`] | all others | gives the block, and raises once the thread is back in Python |

pub(crate) mod budgets;
mod cap;
mod helper;
mod later;
mod refusal;
mod thread;

use std::ptr;
use std::sync::Arc;

use ndalloc::entry;
use ndalloc::track::budget::{Provider, Scope, set_provider};
use pyo3::prelude::*;
use pyo3::types::IntoPyDict;

pub(crate) use cap::{Cap, OverBudget, PROCESS};
pub(crate) use later::{note_caller, overdrawn};
pub(crate) use refusal::{Caller, refuse, take_message};

use crate::interpreter;

/// A smaller request is not worth a look at the caps before it is tried.
const LARGE: usize = 64 << 10;

pub(crate) fn start(py: Python<'_>) -> PyResult<()> {
    #[pyfunction]
    fn after_fork() {
        interpreter::become_main_thread();
        helper::after_fork();
        later::after_fork();
        budgets::after_fork();
    }
    extern "C" fn malloc_passed(size: usize) {
        passed(size);
    }
    interpreter::start(py)?;
    later::start(py)?;
    std::sync::LazyLock::force(&PROCESS);
    if let Ok(register) = py.import("os")?.getattr("register_at_fork") {
        let hooks = [("after_in_child", wrap_pyfunction!(after_fork, py)?)];
        register.call((), Some(&hooks.into_py_dict(py)?))?;
    }
    entry::on_malloc_past_limit(malloc_passed);
    Ok(())
}

/// From now on, the heap charges each block to its thread's budgets.
pub(crate) fn start_budgets() {
    extern "C" fn passed(_: *const Scope, size: usize) {
        budgets::with_scope(|scope| {
            let over = scope.caps().map(|cap| (cap, cap.excess(0)));
            over.filter(|&(_, excess)| excess > 0)
                .for_each(|(cap, excess)| overdrawn(cap, size, excess));
            Some(())
        });
    }
    set_provider(&Provider {
        current: budgets::current,
        passed,
    });
}

/// Raises what a budget's block owes the program as it ends. `exception` may be None.
pub(crate) fn check_at_exit(cap: &Cap, exception: &Bound<'_, PyAny>) -> PyResult<()> {
    let py = exception.py();
    later::cancel_own(py, cap);
    let refusal = match exception.is_none() {
        true => cap.settle(py).or_else(|| cap.repeat(py)),
        false => cap.behind(exception),
    };
    refusal.map_or(Ok(()), |refusal| {
        let error = PyErr::from(refusal);
        error.set_cause(
            py,
            (!exception.is_none()).then(|| PyErr::from_value(exception.clone())),
        );
        Err(error)
    })
}

/// Calls `attempt`, which asks the process's heap for `size` bytes. Null means that the system has
/// no memory.
#[inline(always)]
pub(crate) fn granted(size: usize, attempt: impl FnMut() -> *mut u8) -> *mut u8 {
    let (block, has_passed) = entry::granting(attempt);
    if has_passed {
        passed(size);
    }
    block
}

#[cold]
fn passed(size: usize) {
    overdrawn(&PROCESS, size, PROCESS.excess(0));
}

/// Whether `size` bytes are more than a whole cap, so that no garbage can be to blame. It is also true
/// if they would take a budget to twice its cap, as happens while its error waits for the GIL.
#[inline]
pub(crate) fn could_never_fit(size: usize) -> bool {
    #[cold]
    fn ask(size: usize) -> bool {
        let is_too_small = |cap: &Arc<Cap>| cap.limit().is_some_and(|limit| size > limit);
        let is_far_over = |cap: &Arc<Cap>| cap.limit().is_some_and(|it| cap.excess(size) > it);
        let budget = budgets::find(|cap| is_too_small(cap) || is_far_over(cap))
            .inspect(|cap| drop(cap.refuse(size)));
        budget.is_some() || is_too_small(&PROCESS)
    }
    size >= LARGE && ask(size)
}

/// As [`granted`], but gives null at a cap if `caller` survives that.
#[inline(always)]
pub(crate) fn refusable(caller: Caller, size: usize, attempt: impl Fn() -> *mut u8) -> *mut u8 {
    #[cold]
    #[inline(never)]
    fn at_the_limit(caller: Caller, size: usize, attempt: impl Fn() -> *mut u8) -> *mut u8 {
        match caller.survives(size) {
            true => refuse(PROCESS.is_full(size).then_some(&PROCESS), size, &attempt),
            false => granted(size, attempt),
        }
    }
    #[inline(never)]
    fn large(caller: Caller, size: usize, attempt: impl Fn() -> *mut u8) -> *mut u8 {
        within_budgets(caller, size, || match attempt() {
            block if block.is_null() => at_the_limit(caller, size, &attempt),
            block => block,
        })
    }
    if size >= LARGE {
        return large(caller, size, attempt);
    }
    match attempt() {
        block if block.is_null() => at_the_limit(caller, size, attempt),
        block => block,
    }
}

/// Calls `allocate` unless a budget has no room. The heap itself only counts for a budget.
fn within_budgets(caller: Caller, size: usize, allocate: impl Fn() -> *mut u8) -> *mut u8 {
    let is_full = |cap: &Arc<Cap>| match caller {
        // We do not know how much of the block is charged already.
        Caller::Resize => cap.limit().is_some_and(|limit| size > limit),
        _ => cap.excess(size) > 0,
    };
    let retry = || budgets::find(is_full).map_or_else(&allocate, |_| ptr::null_mut());
    match budgets::find(is_full) {
        Some(cap) if caller.survives(size) => refuse(Some(&cap), size, &retry),
        _ => allocate(),
    }
}
