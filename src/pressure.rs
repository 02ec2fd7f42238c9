//! How near the process is to running out of memory.

use crate::entry::control::{limit, stats};
use crate::os::{Os, System};
use crate::policy::CONTAINER_READING_LASTS;
use crate::process::control::limited_bytes;
use crate::sync::Counter;

/// The container's limit, or 0 if there is none.
static CONTAINER_LIMIT: Counter = Counter::new();
/// What the container uses, less what the heap holds. It wraps, since untouched blocks use nothing.
static OUTSIDE_HEAP: Counter = Counter::new();
/// One more than the number of the period in which those two were read.
static READ_IN: Counter = Counter::new();

/// How full the process is: 0 is empty, and 1 is at a limit. Use it to evict, or to turn work away, in time.
///
/// It is the larger of two shares: the live bytes over the [limit](crate::set_limit), and the memory that
/// cannot be reclaimed over the container's limit. With neither limit it is 0. A free lowers it at once.
/// Changes outside the heap show within 10 ms.
///
/// ```
/// #[global_allocator]
/// static GLOBAL: ndalloc::NdAlloc = ndalloc::NdAlloc;
///
/// ndalloc::set_limit(Some(100 << 20));
/// let mut cache = vec![vec![0_u8; 10 << 20]; 9];
/// while ndalloc::pressure() > 0.8 && cache.pop().is_some() {}
/// assert!(cache.len() < 8);
/// ```
pub fn pressure() -> f64 {
    let period = (Os.now().as_nanos() / CONTAINER_READING_LASTS.as_nanos()) as usize + 1;
    if READ_IN.get() != period {
        let (used, limit) = Os.container_use().unwrap_or_default();
        OUTSIDE_HEAP.set(used.wrapping_sub(limited_bytes()));
        CONTAINER_LIMIT.set(limit);
        READ_IN.set(period);
    }
    let container = Some(CONTAINER_LIMIT.get()).filter(|&limit| limit > 0);
    let limits = [(limit(), 0), (container, OUTSIDE_HEAP.get())];
    let live = std::cell::LazyCell::new(|| stats().live_bytes);
    let shares = limits.into_iter().filter_map(|(limit, outside)| {
        let limit = limit?.max(1) as f64;
        Some(live.wrapping_add(outside).cast_signed() as f64 / limit)
    });
    shares.fold(0.0, f64::max)
}
