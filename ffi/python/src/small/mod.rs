//! Short cuts for NumPy's calls on small arrays.
//!
//! With a few items, a call spends nearly all its time on lookups, and on making and destroying
//! arrays. A short cut stands in for one of NumPy's C functions. It takes only arguments that it
//! knows exactly, gets its result from a free list, and runs the loop that NumPy chose the first
//! time. Otherwise it *declines*: it returns None, with no exception set and nothing changed, and
//! NumPy gets the call.
//!
//! Each module uses only those before it: `object`, `call`, `dtypes`, `known`, `view`, `patch`,
//! `lists`, `make`, `operand`, `loops`, `grid`, `cuts`.

pub(crate) mod call;
pub(crate) mod cuts;
pub(crate) mod dtypes;
mod grid;
pub(crate) mod known;
pub(crate) mod lists;
mod loops;
pub(crate) mod make;
pub(crate) mod object;
pub(crate) mod operand;
pub(crate) mod patch;
mod view;

use parking_lot::Mutex;
use pyo3::ffi::{self, PyObject};
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;

use known::{Known, TESTED, known};
use object::Object;
use patch::{Original, Patch};

/// What keeps the short cuts off. While something watches NumPy's allocations, it must see them all.
#[derive(Clone, Copy)]
pub(crate) enum Obstacle {
    NotInstalled,
    SwitchedOff,
    Untested,
    Observed,
    Tracemalloc,
    Memray,
    OldPromotion,
}

impl Obstacle {
    const REASONS: [&str; 7] = [
        "not installed",
        "switched off",
        "untested",
        "observed",
        "tracemalloc",
        "memray",
        "old promotion",
    ];
}

struct State {
    /// A bit for each [`Obstacle`].
    obstacles: u8,
    patches: Vec<Patch>,
}

/// No code that holds it runs Python code or detaches, so `os.fork()` never finds it held.
static STATE: Mutex<State> = Mutex::new(State {
    obstacles: 1 << Obstacle::NotInstalled as u8,
    patches: Vec::new(),
});

fn change(py: Python<'_>, change: impl FnOnce(&mut State)) {
    let mut state = STATE.lock();
    change(&mut state);
    let is_on = state.obstacles == 0 && !state.patches.is_empty();
    state.patches.iter().for_each(|patch| patch.switch(is_on));
    lists::switch(is_on);
    drop(state);
    if !is_on {
        lists::clear(py);
    }
}

pub(crate) fn set(py: Python<'_>, obstacle: Obstacle, is_present: bool) {
    change(py, |state| {
        state.obstacles =
            state.obstacles & !(1 << obstacle as u8) | u8::from(is_present) << obstacle as u8;
    });
}

/// Finds the places for the short cuts, once NumPy's default handler is ours.
pub(crate) fn prepare(py: Python<'_>) -> PyResult<()> {
    static IS_DONE: PyOnceLock<()> = PyOnceLock::new();
    if STATE.lock().obstacles & 1 << Obstacle::SwitchedOff as u8 != 0 {
        return Ok(());
    }
    let is_tested = TESTED.contains(&crate::numpy::NumPy::get(py)?.release)
        && Known::get(py).is_ok_and(|known| known.can_read_objects);
    IS_DONE.get_or_init(py, || {
        // A program may have replaced some of NumPy's names. Then we leave NumPy alone.
        match is_tested.then(|| find_patches(py)) {
            Some(Ok(patches)) => change(py, |state| state.patches.extend(patches)),
            _ => set(py, Obstacle::Untested, true),
        }
    });
    Ok(())
}

fn find_patches(py: Python<'_>) -> PyResult<Vec<Patch>> {
    patch::keep_hashes(py)?;
    watch_tracemalloc(py)?;
    watch_promotion(py)?;
    cuts::patches(py)
}

/// NumPy 2.0 and 2.1 can be told to choose result types by the operands' values, as NumPy 1 did.
fn watch_promotion(py: Python<'_>) -> PyResult<()> {
    static SET: Original = Original::new();
    unsafe extern "C" fn set_state(module: *mut PyObject, state: *mut PyObject) -> *mut PyObject {
        // SAFETY: CPython calls this on an attached thread, as it would the original.
        unsafe {
            let (result, state) = (
                SET.get::<ffi::PyCFunction>()(module, state),
                Object::from_ptr(state),
            );
            // In 2.1 each thread has a state of its own, so another may still be on the old rules.
            let is_old = !result.is_null() && state.text() != Some(b"weak");
            if is_old || !result.is_null() && known().numpy.release == (2, 0) {
                set(state.py(), Obstacle::OldPromotion, is_old);
            }
            result
        }
    }
    let core = known().numpy.core.bind(py);
    if let Some(function) = core.getattr_opt("_set_promotion_state")? {
        // SAFETY: the function suits that flag.
        unsafe { Patch::of_function(&function, &SET, &[(ffi::METH_O, set_state as _)]) }?
            .switch(true);
        set(
            py,
            Obstacle::OldPromotion,
            core.call_method0("_get_promotion_state")?.ne("weak")?,
        );
    }
    Ok(())
}

/// CPython has no cheap way to ask whether tracemalloc is on, so we hear when it starts and stops.
fn watch_tracemalloc(py: Python<'_>) -> PyResult<()> {
    static START: Original = Original::new();
    static STOP: Original = Original::new();
    unsafe extern "C" fn start(
        module: *mut PyObject,
        values: *mut *mut PyObject,
        count: isize,
    ) -> *mut PyObject {
        // SAFETY: CPython calls this on an attached thread, as it would the original.
        unsafe {
            let result = START.get::<ffi::PyCFunctionFast>()(module, values, count);
            if !result.is_null() {
                set(Python::assume_attached(), Obstacle::Tracemalloc, true);
            }
            result
        }
    }
    unsafe extern "C" fn stop(module: *mut PyObject, nothing: *mut PyObject) -> *mut PyObject {
        // SAFETY: as for `start`.
        unsafe {
            let result = STOP.get::<ffi::PyCFunction>()(module, nothing);
            set(Python::assume_attached(), Obstacle::Tracemalloc, false);
            result
        }
    }
    let module = py.import("_tracemalloc")?;
    for (name, flags, original, ours) in [
        ("start", ffi::METH_FASTCALL, &START, start as *const ()),
        ("stop", ffi::METH_NOARGS, &STOP, stop as _),
    ] {
        // SAFETY: each function suits those flags.
        unsafe { Patch::of_function(&module.getattr(name)?, original, &[(flags, ours)]) }?
            .switch(true);
    }
    set(
        py,
        Obstacle::Tracemalloc,
        module.call_method0("is_tracing")?.is_truthy()?,
    );
    Ok(())
}

#[pyfunction]
pub(crate) fn allow_short_cuts(py: Python<'_>, is_allowed: bool) {
    set(py, Obstacle::SwitchedOff, !is_allowed);
}

/// Gives short cuts to the ufuncs in another library's module.
#[pyfunction]
pub(crate) fn add_short_cuts(module: &Bound<'_, PyModule>) -> PyResult<()> {
    if !STATE.lock().patches.is_empty() {
        let patches = cuts::of_ufuncs(module)?;
        change(module.py(), |state| state.patches.extend(patches));
    }
    Ok(())
}

/// The first thing that keeps the short cuts off, if any does.
#[pyfunction]
pub(crate) fn short_cut_obstacle() -> Option<&'static str> {
    Obstacle::REASONS
        .get(STATE.lock().obstacles.trailing_zeros() as usize)
        .copied()
}
