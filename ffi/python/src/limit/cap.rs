//! A cap on memory, and how far the program has gone past it.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, LazyLock};

use ndalloc::entry;
use pyo3::exceptions::{PyMemoryError, PyRuntimeError};
use pyo3::prelude::*;

use crate::units::readable;

/// The size of one of CPython's arenas. A small request can take up to this much from the heap.
pub(super) const SMALL: usize = 1 << 20;
/// How far small requests may go past a cap, and past the last error, before they raise. Handling
/// an error takes memory too.
const GRACE: usize = 4 << 20;

pyo3::create_exception!(
    ndalloc,
    OverBudget,
    PyMemoryError,
    "A `budget` has no room for what was allocated in it."
);

pub(crate) static PROCESS: LazyLock<Arc<Cap>> = LazyLock::new(|| Cap::new(Kind::Process));

enum Kind {
    Process,
    Heap(ndalloc::Heap),
    /// As one `with` block sees it. Another block with the same budget gets errors of its own.
    Budget(ndalloc::Budget),
}

/// The counters guard no other memory.
pub(crate) struct Cap {
    kind: Kind,
    /// The most by which the cap was passed, since the program was last told.
    unreported: AtomicUsize,
    /// An excess up to this is no news to the program.
    tolerated: AtomicUsize,
    /// The size of the last request that it refused, or 0.
    refused: AtomicUsize,
}

impl Cap {
    fn new(kind: Kind) -> Arc<Self> {
        Arc::new(Self {
            kind,
            unreported: AtomicUsize::new(0),
            tolerated: AtomicUsize::new(0),
            refused: AtomicUsize::new(0),
        })
    }

    pub fn of_heap(heap: ndalloc::Heap) -> Arc<Self> {
        Self::new(Kind::Heap(heap))
    }

    pub(super) fn of_budget(budget: ndalloc::Budget) -> Arc<Self> {
        Self::new(Kind::Budget(budget))
    }

    pub(super) fn is_budget(&self) -> bool {
        matches!(self.kind, Kind::Budget(_))
    }

    pub fn limit(&self) -> Option<usize> {
        match &self.kind {
            Kind::Process => entry::limit(),
            Kind::Heap(heap) => heap.limit(),
            Kind::Budget(budget) => Some(budget.cap()),
        }
    }

    fn live_bytes(&self) -> usize {
        match &self.kind {
            Kind::Process => ndalloc::stats().live_bytes,
            Kind::Heap(heap) => heap.stats().live_bytes,
            Kind::Budget(budget) => budget.live_bytes(),
        }
    }

    /// By how much the cap would be passed with `more` bytes.
    pub fn excess(&self, more: usize) -> usize {
        let used = match self.kind {
            Kind::Process => entry::limited_bytes(),
            _ => self.live_bytes(),
        };
        (self.limit()).map_or(0, |limit| used.saturating_add(more).saturating_sub(limit))
    }

    /// Whether this cap explains why a request for `size` bytes has failed.
    pub fn is_full(&self, size: usize) -> bool {
        self.excess(size.saturating_add(SMALL)) > 0
    }

    /// Records that a request was granted. True if the program should hear of it at once.
    pub(super) fn note(&self, size: usize, excess: usize) -> bool {
        if excess <= size.saturating_add(SMALL) {
            // Before this request the program was back at the cap, or under it.
            self.tolerated.store(0, Relaxed);
        }
        let news = excess.saturating_sub(self.tolerated.load(Relaxed));
        if news > 0 {
            self.unreported.fetch_max(excess, Relaxed);
        }
        // A heap holds only arrays, which no error handler needs.
        let has_grace = size <= SMALL && !matches!(self.kind, Kind::Heap(_));
        news > if has_grace { GRACE } else { 0 }
    }

    /// Records that the program is being told, or need not be.
    pub(super) fn reported(&self) {
        self.unreported.store(0, Relaxed);
        let excess = self.excess(0);
        (self.tolerated).store(excess + excess.min(1) * GRACE, Relaxed);
    }

    /// Collects garbage, and returns by how much that lowered what the cap counts.
    pub(super) fn collect(&self, _: Python<'_>) -> usize {
        let before = self.live_bytes();
        // SAFETY: the thread is attached. The call does nothing if the program has disabled it.
        unsafe { pyo3::ffi::PyGC_Collect() };
        before.saturating_sub(self.live_bytes())
    }

    /// Whether the program has yet to hear of something that was granted past the cap.
    pub(super) fn is_unreported(&self) -> bool {
        self.unreported.load(Relaxed) > 0
    }

    /// Whether garbage was all that was in the way of what was granted. Then there is no error.
    pub(super) fn forgives(&self, py: Python<'_>) -> bool {
        let excess = self.unreported.load(Relaxed);
        let is_forgiven = excess > 0 && self.collect(py) >= excess;
        if is_forgiven {
            self.reported();
        }
        is_forgiven
    }

    /// The error for what was granted, which the caller raises.
    pub(super) fn report(&self) -> Refusal {
        let by = match self.kind {
            // What did not fit is not in the heap.
            Kind::Heap(_) => None,
            _ => Some(self.unreported.load(Relaxed)).filter(|&excess| excess > 0),
        };
        self.reported();
        let by = by.map(|excess| format!(" by {}", readable(excess)));
        self.error(format!(
            "{} was passed{}",
            self.name(),
            by.unwrap_or_default()
        ))
    }

    /// The error to raise now, if any.
    pub(super) fn settle(&self, py: Python<'_>) -> Option<Refusal> {
        (self.is_unreported() && !self.forgives(py)).then(|| self.report())
    }

    /// The last error again, if the cap is still passed. Python ignores one that is raised in a finalizer.
    pub(super) fn repeat(&self, py: Python<'_>) -> Option<Refusal> {
        let is_ignored = self.tolerated.load(Relaxed) > 0 && self.excess(0) > 0;
        (is_ignored && (self.collect(py) == 0 || self.excess(0) > 0)).then(|| self.report())
    }

    /// Records that a request is refused, and returns the error.
    pub(super) fn refuse(&self, size: usize) -> Refusal {
        self.refused.store(size, Relaxed);
        self.error(format!(
            "Unable to allocate {} within {}",
            readable(size),
            self.name()
        ))
    }

    /// Our own error, if `exception` is what a library has made of this cap's last refusal.
    pub(super) fn behind(&self, exception: &Bound<'_, PyAny>) -> Option<Refusal> {
        let size = Some(self.refused.load(Relaxed)).filter(|&size| size > 0)?;
        let text = exception.to_string();
        let is_ours = match exception.is_instance_of::<PyMemoryError>() {
            true => !text.contains("ndalloc"),
            false => exception.is_instance_of::<PyRuntimeError>() && text.contains(&self.name()),
        };
        is_ours.then(|| self.refuse(size))
    }

    fn error(&self, message: String) -> Refusal {
        let is_budget = self.is_budget();
        Refusal { message, is_budget }
    }

    fn name(&self) -> String {
        match (&self.kind, self.limit().map(readable)) {
            (Kind::Process, Some(limit)) => format!("ndalloc's limit of {limit}"),
            (Kind::Process, None) => "ndalloc's limit".into(),
            (Kind::Heap(_), Some(limit)) => format!("this ndalloc.Heap's limit of {limit}"),
            (Kind::Heap(_), None) => "this ndalloc.Heap's buffer".into(),
            (Kind::Budget(budget), limit) => match (budget.name(), limit.unwrap_or_default()) {
                ("", limit) => format!("an ndalloc.budget of {limit}"),
                (name, limit) => format!("the ndalloc.budget {name:?} of {limit}"),
            },
        }
    }
}

/// An error that keeps no heap alive, and needs no GIL.
pub(super) struct Refusal {
    pub message: String,
    is_budget: bool,
}

impl Refusal {
    /// What the `__new__` of an exception's class returns, to have Python raise this in its place.
    pub fn instead(self, py: Python<'_>) -> PyResult<Bound<'_, PyAny>> {
        match PyErr::from(self) {
            // Before 3.12, Python would keep the other class beside the exception.
            error if py.version_info() < (3, 12) => Err(error),
            error => Ok(error.into_value(py).into_bound(py).into_any()),
        }
    }
}

impl From<Refusal> for PyErr {
    fn from(refusal: Refusal) -> Self {
        match refusal.is_budget {
            true => OverBudget::new_err(refusal.message),
            false => PyMemoryError::new_err(refusal.message),
        }
    }
}
