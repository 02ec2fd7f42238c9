//! The figures of budgets, and the scopes that blocks are charged to.
//!
//! A scope is one use of a budget, inside any others. Each sampled block holds a reference to its scope,
//! so its free can credit the same budgets at any time. The figures guard no other memory.

use crate::process::thread::TrackState;
use crate::sync::Ordering::Relaxed;
use crate::sync::unmodelled::AtomicU64;
use crate::sync::{AtomicBool, AtomicUsize};
use std::sync::{Arc, OnceLock};
use std::{fmt, iter};

/// A cap on the memory of one request, tenant or job, whichever code allocates it.
///
/// What is allocated inside [`run`](Self::run) or [`scope`](Self::scope) is charged to the budget
/// until it is freed, on any thread. No allocation fails: the scope returns an error instead. Clones
/// share one budget, and a scope inside another charges both.
///
/// The figures count the sizes that were asked for. They are exact for blocks of 4.5 KiB or more.
/// Smaller ones are sampled, and `B` live bytes of them have a standard error of at most
/// `sqrt(B × 4.5 KiB)`.
///
/// ```
/// #[global_allocator]
/// static GLOBAL: ndalloc::NdAlloc = ndalloc::NdAlloc;
///
/// let budget = ndalloc::Budget::new("tenant-7", 8 << 20);
/// let reply = budget.run(|| vec![0_u8; 1 << 20])?;
/// assert_eq!(budget.live_bytes(), reply.len());
///
/// let error = budget.run(|| vec![0_u8; 100 << 20]).unwrap_err();
/// assert_eq!(error.to_string(), "the budget \"tenant-7\" passed its cap of 8388608 bytes");
/// # Ok::<(), ndalloc::OverBudget>(())
/// ```
#[derive(Clone, Debug)]
pub struct Budget(pub(super) Arc<Account>);

#[derive(Debug, Default)]
#[repr(C)]
pub(super) struct Account {
    pub(super) name: Box<str>,
    pub(super) cap: usize,
    pub(super) live: AtomicUsize,
    pub(super) peak: AtomicUsize,
    pub(super) allocated: AtomicU64,
}

impl Budget {
    /// The name that errors give, which is also the label `budget` in a heap profile.
    pub fn name(&self) -> &str {
        &self.0.name
    }

    /// The most live bytes that it allows.
    pub fn cap(&self) -> usize {
        self.0.cap
    }

    /// The bytes that were allocated in its scopes, and are not yet freed.
    pub fn live_bytes(&self) -> usize {
        self.0.live.load(Relaxed)
    }

    /// The most that [`live_bytes`](Self::live_bytes) has been.
    pub fn peak_bytes(&self) -> usize {
        self.0.peak.load(Relaxed)
    }

    /// The bytes that were allocated in its scopes, freed or not. This is a count and not an estimate,
    /// but it lags by up to 64 KiB for each scope that is running.
    pub fn allocated_bytes(&self) -> u64 {
        self.0.allocated.load(Relaxed)
    }

    pub(super) fn unless(&self, is_passed: bool) -> Result<(), OverBudget> {
        match is_passed || self.live_bytes() > self.cap() {
            true => Err(OverBudget(self.clone())),
            false => Ok(()),
        }
    }
}

/// The error of a scope whose [`Budget`] has passed its cap.
#[derive(Clone, Debug)]
pub struct OverBudget(Budget);

impl OverBudget {
    /// The budget that was passed. It may be that of an outer scope.
    pub fn budget(&self) -> &Budget {
        &self.0
    }
}

impl fmt::Display for OverBudget {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let (name, cap) = (self.0.name(), self.0.cap());
        write!(
            formatter,
            "the budget {name:?} passed its cap of {cap} bytes"
        )
    }
}

impl std::error::Error for OverBudget {}

/// One use of a budget.
#[repr(C)]
pub struct Scope {
    /// `None` if an outer scope has the same budget, which is charged only once.
    budget: Option<Budget>,
    pub(super) outer: Option<Arc<Scope>>,
    /// Whether a block of this scope has left the budget over its cap.
    is_passed: AtomicBool,
    /// Drops a reference. The last may be dropped by another copy of ndalloc, whose global allocator differs.
    release: unsafe extern "C" fn(*const Scope),
}

impl Scope {
    /// A scope that charges `budget`, and all that `outer` charges.
    pub fn new(budget: &Budget, outer: Option<&Arc<Self>>) -> Arc<Self> {
        unsafe extern "C" fn release(scope: *const Scope) {
            // SAFETY: the caller gives up a reference from `Arc::into_raw`.
            unsafe { Arc::decrement_strong_count(scope) }
        }
        let is_this = |other: &Budget| Arc::ptr_eq(&other.0, &budget.0);
        let is_repeat = outer.is_some_and(|outer| outer.budgets().any(is_this));
        Arc::new(Self {
            budget: (!is_repeat).then(|| budget.clone()),
            outer: outer.cloned(),
            is_passed: AtomicBool::new(false),
            release,
        })
    }

    fn chain(&self) -> impl Iterator<Item = (&Budget, &AtomicBool)> {
        iter::successors(Some(self), |scope| scope.outer.as_deref())
            .filter_map(|scope| Some((scope.budget.as_ref()?, &scope.is_passed)))
    }

    /// The budgets that it charges, from the innermost.
    pub fn budgets(&self) -> impl Iterator<Item = &Budget> {
        self.chain().map(|(budget, _)| budget)
    }

    /// Fails if one of its budgets is over its cap, or has been since this scope or an outer one took it there.
    pub fn check(&self) -> Result<(), OverBudget> {
        (self.chain()).try_for_each(|(budget, is_passed)| budget.unless(is_passed.load(Relaxed)))
    }

    /// Adds to the bytes that were ever allocated.
    pub(super) fn count(&self, bytes: usize) {
        for budget in self.budgets() {
            budget.0.allocated.fetch_add(bytes as u64, Relaxed);
        }
    }

    /// Adds to the live bytes. True if that leaves a budget over its cap.
    pub(super) fn charge(&self, bytes: usize) -> bool {
        let mut is_over = false;
        for (Budget(account), is_passed) in self.chain() {
            let live = account.live.fetch_add(bytes, Relaxed) + bytes;
            if live > account.peak.load(Relaxed) {
                account.peak.fetch_max(live, Relaxed);
            }
            if live > account.cap {
                is_passed.store(true, Relaxed);
                is_over = true;
            }
        }
        is_over
    }

    pub(super) fn credit(&self, bytes: usize) {
        for budget in self.budgets() {
            budget.0.live.fetch_sub(bytes, Relaxed);
        }
    }

    /// # Safety
    /// The caller gives up a reference from `Arc::into_raw`.
    pub(super) unsafe fn release(scope: *const Self) {
        // SAFETY: the reference keeps the scope alive until this call drops it.
        unsafe { ((*scope).release)(scope) }
    }
}

/// For a runtime whose current scope changes with no call to us, as Python's context does. Both
/// functions run inside an allocation, with no lock held. What they allocate is not charged.
#[repr(C)]
pub struct Provider {
    /// The calling thread's scope, from `Arc::as_ptr`, or null. It is asked only of a thread that has
    /// entered no scope.
    pub current: extern "C" fn() -> *const Scope,
    /// Called after each charge to that scope which leaves a budget over its cap, with the block's size.
    pub passed: extern "C" fn(*const Scope, size: usize),
}

pub(super) static PROVIDER: OnceLock<&Provider> = OnceLock::new();

/// The scope that the thread's blocks are charged to, from `Arc::as_ptr`, or null. It stays alive
/// while the thread is inside the allocator.
#[inline]
pub(super) fn current(thread: &TrackState) -> *const Scope {
    let entered = thread.scope.get().cast::<Scope>();
    match PROVIDER.get() {
        _ if thread.inside_tracker.get() => std::ptr::null(),
        Some(provider) if entered.is_null() => thread.untracked(|| (provider.current)()),
        _ => entered,
    }
}
