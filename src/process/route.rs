//! Who serves a slow call. It is one word, which is decided before the first block is made.
//!
//! The only later change is that memray is watched for. Each change is `Release`, and pairs with the
//! `Acquire` of each call. A thread that receives a block also sees the route by which it was made.

use super::host::{self, Host};
use crate::class::MAX_EXACT;
use crate::heap::MainHeap;
use crate::os::{HAS_HEAP, Os, tools};
use crate::sync::Ordering::{AcqRel, Acquire, Relaxed};
use crate::sync::{AtomicU8, AtomicUsize, Counter};

#[derive(Clone, Copy)]
pub(super) enum Route {
    Own(&'static MainHeap<Os>),
    Host(&'static Host),
    /// The C library's `malloc`, which a tool is watching, or which stands in for a target's heap.
    Malloc,
}

/// The heap whose page map the fast paths read.
pub(crate) static FAST: MainHeap<Os> = MainHeap::new(Os);

/// Checked mode must see every call, also those that a fast path would answer from the page map
/// alone. So it has a heap of its own, and leaves [`FAST`] empty.
#[cfg(feature = "track")]
static CHECKED_HEAP: MainHeap<Os> = MainHeap::new(Os);

/// We have looked for a tool.
const DECIDED: u8 = 1;
/// Valgrind or a sanitizer has replaced `malloc`. No thread ever gets a cache.
const TOOL: u8 = 2;
const HOSTED: u8 = 4;
/// memray may start or stop at any time.
const WATCHED: u8 = 8;
#[cfg(feature = "track")]
const CHECKED: u8 = 16;
#[cfg(feature = "track")]
const LISTS_LEAKS: u8 = 32;

static STATE: AtomicU8 = AtomicU8::new(0);

/// While `WATCHED`: the address of `malloc` when no profiler has redirected it.
static USUAL_MALLOC: Counter = Counter::new();

/// See [`roomy_up_to`].
static ROOMY_UP_TO: AtomicUsize = AtomicUsize::new(if HAS_HEAP { MAX_EXACT } else { 0 });

#[inline(always)]
fn state() -> u8 {
    #[cold]
    fn decide() -> u8 {
        if tools::is_present() {
            ROOMY_UP_TO.store(0, Relaxed);
            return add(DECIDED | TOOL);
        }
        add(DECIDED)
    }
    match STATE.load(Acquire) {
        // This is a constant, so the compiler leaves the heap's code out of the program.
        _ if !HAS_HEAP => DECIDED | TOOL,
        state if state & DECIDED == 0 => decide(),
        state => state,
    }
}

fn add(flags: u8) -> u8 {
    STATE.fetch_or(flags, AcqRel) | flags
}

impl Route {
    /// `is_forwarded` is asked only while memray is watched for.
    #[inline(always)]
    pub(super) fn of(is_forwarded: impl FnOnce() -> bool) -> Self {
        match state() {
            DECIDED => Self::Own(&FAST),
            state if state & TOOL != 0 || state & WATCHED != 0 && is_forwarded() => Self::Malloc,
            _ => host::get().map_or_else(|| Self::Own(heap()), Self::Host),
        }
    }

    #[inline(always)]
    pub(super) fn of_new_block() -> Self {
        Self::of(|| tools::current_malloc() != USUAL_MALLOC.get())
    }
}

/// This copy's own heap. In a guest or under a tool, it stays empty.
#[inline(always)]
pub(crate) fn heap() -> &'static MainHeap<Os> {
    #[cfg(feature = "track")]
    if is_checked() {
        return &CHECKED_HEAP;
    }
    &FAST
}

/// Whether every request goes to `malloc`, for the life of the process.
#[inline(always)]
pub(crate) fn always_forwards() -> bool {
    state() & TOOL != 0
}

/// False only if no block has been forwarded to `malloc`.
#[inline(always)]
pub(crate) fn may_have_forwarded() -> bool {
    state() & (TOOL | WATCHED) != 0
}

/// The largest request whose block is sure to have its class's full size. It is [`MAX_EXACT`], or 0
/// under a tool, which gives a block only the size asked for.
#[inline(always)]
pub(crate) fn roomy_up_to() -> usize {
    ROOMY_UP_TO.load(Relaxed)
}

pub(super) fn use_host(host: &'static Host) {
    host::TABLE.store(std::ptr::from_ref(host).cast_mut(), Relaxed);
    add(HOSTED);
}

/// From now on, forwards requests whenever calls of `malloc` do not go to `usual_malloc`.
///
/// # Safety
/// The fast paths are switched off for good. They assume that every small block is the heap's, and
/// would cache a forwarded one.
#[cfg(all(feature = "track", feature = "internal"))]
pub(crate) unsafe fn watch(usual_malloc: usize) {
    USUAL_MALLOC.set(usual_malloc);
    add(WATCHED);
}

/// Reads `NDALLOC_CHECK`. Call it while the heap starts.
#[cfg(feature = "track")]
pub(super) fn choose_heap() {
    use crate::settings::{Checks, parse_checks, variable};
    let flags = match variable(c"NDALLOC_CHECK", parse_checks) {
        None | Some(Checks::Nothing) => return,
        Some(Checks::FaultsAndLeaks) => CHECKED | LISTS_LEAKS,
        Some(_) => CHECKED,
    };
    CHECKED_HEAP.force_slow_path(true);
    add(flags);
}

/// False until the heap has started.
#[cfg(feature = "track")]
#[inline(always)]
pub(crate) fn is_checked() -> bool {
    STATE.load(Acquire) & CHECKED != 0
}

#[cfg(feature = "track")]
pub(crate) fn lists_leaks() -> bool {
    STATE.load(Acquire) & LISTS_LEAKS != 0
}
