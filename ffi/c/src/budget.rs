//! The budgets of `include/ndalloc_track.h`, which is their manual and states their conditions.

use core::ffi::{CStr, c_char, c_int};

use ndalloc::entry::{PastLimits, set_errno};
use ndalloc::track::budget::Entered;
use ndalloc::{Budget, OverBudget};

fn code(outcome: Result<(), OverBudget>) -> c_int {
    outcome.map_or(libc::ENOMEM, |()| 0)
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ndalloc_budget_new(name: *const c_char, cap: usize) -> Option<Box<Budget>> {
    if name.is_null() {
        set_errno(libc::EINVAL);
        return None;
    }
    // Rust aborts if the limit refuses its `malloc`.
    let _past_limits = PastLimits::begin();
    // SAFETY: `name` is not null, and the header requires a NUL-terminated string.
    let name = unsafe { CStr::from_ptr(name) }.to_string_lossy();
    Some(Box::new(Budget::new(name, cap)))
}

#[unsafe(no_mangle)]
extern "C" fn ndalloc_budget_release(budget: Option<Box<Budget>>) {
    drop(budget);
}

#[unsafe(no_mangle)]
extern "C" fn ndalloc_budget_enter(budget: Option<&Budget>) -> Option<Box<Entered>> {
    let _past_limits = PastLimits::begin();
    // The box comes first, so that the budget is not charged for it.
    budget.map(|budget| Box::write(Box::new_uninit(), Entered::new(budget)))
}

#[unsafe(no_mangle)]
extern "C" fn ndalloc_budget_leave(scope: Option<Box<Entered>>) -> c_int {
    scope.map_or(0, |_entered| code(Entered::check()))
}

#[unsafe(no_mangle)]
extern "C" fn ndalloc_budget_check(budget: Option<&Budget>) -> c_int {
    code(budget.map_or_else(Entered::check, Budget::check))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ndalloc_budget_get_stats(
    budget: Option<&Budget>,
    out: *mut [u64; 3],
    size: usize,
) {
    let fields = budget.map_or([0; 3], |budget| {
        let (live, peak) = (budget.live_bytes(), budget.peak_bytes());
        [live as u64, peak as u64, budget.allocated_bytes()]
    });
    // SAFETY: the header requires that `out` be null or have room for `size` bytes.
    unsafe { ndalloc_abi::write_versioned(fields, out, size) }
}

#[unsafe(no_mangle)]
extern "C" fn ndalloc_pressure() -> f64 {
    ndalloc::pressure()
}
