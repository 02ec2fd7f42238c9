//! Whether PyTorch and Arrow allocate from our heap at this moment, and how their blocks count
//! against the limit.
//!
//! The heap has one limit, and a program that sets it has sized it for its NumPy arrays. So a
//! library that the program did not name in `install()` uses our heap only while there is no limit.
//! The blocks that such a library still holds are added to the heap's limit, and taken off again as
//! they are freed.

use std::sync::Once;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::*};

use ndalloc::entry::{self, Loadable};

use crate::profile::{self, Kind::Other};

pub(super) static TORCH: Account = Account::new();
pub(super) static ARROW: Account = Account::new();

const NO_LIMIT: usize = usize::MAX;

/// The limit that the program asked for.
static LIMIT: AtomicUsize = AtomicUsize::new(NO_LIMIT);

/// `NDALLOC_LIMIT` is read once, and not after a call has set the limit.
static VARIABLE: Once = Once::new();

/// One library's use of the heap.
pub(super) struct Account {
    installed: AtomicBool,
    named: AtomicBool,
    /// Its live blocks, at the sizes that the limit counts.
    held: AtomicUsize,
}

impl Account {
    const fn new() -> Self {
        Self {
            installed: AtomicBool::new(false),
            named: AtomicBool::new(false),
            held: AtomicUsize::new(0),
        }
    }

    pub fn set(&self, installed: bool, named: bool) {
        if installed {
            read_limit_variable();
        }
        self.named.store(named, SeqCst);
        self.installed.store(installed, SeqCst);
        if has_limit() && self.held.load(SeqCst) > 0 {
            update_heap_limit();
        }
    }

    /// Whether new blocks come from our heap. Either answer gives a valid block, so `Relaxed` is
    /// enough.
    #[inline]
    pub fn is_served(&self) -> bool {
        self.installed.load(Relaxed) && (self.named.load(Relaxed) || !has_limit())
    }

    /// A block, or null. `align` is a power of two.
    #[inline]
    pub fn allocate(&self, size: usize, align: usize) -> *mut u8 {
        let block = profile::allocate(Other, size, || entry::allocate::<Loadable>(size, align));
        if let Some(size) = entry::usable_size(block) {
            self.count(size as isize);
        }
        block
    }

    /// Null means failure, and the block is then as it was.
    ///
    /// # Safety
    /// The block is a live one of this account's, which the caller gives up on success.
    pub unsafe fn reallocate(&self, block: *mut u8, size: usize, align: usize) -> *mut u8 {
        let before = entry::usable_size(block).unwrap_or(0);
        // SAFETY: this account's blocks are the heap's, and the caller gives this one up.
        let reallocate = || unsafe { entry::reallocate::<Loadable>(block, size, align) };
        let block = profile::resize(Other, block, size, reallocate);
        if let Some(after) = entry::usable_size(block) {
            self.count(after as isize - before as isize);
        }
        block
    }

    /// Frees a block of this account's, and gives false for any other.
    ///
    /// # Safety
    /// If the block is the heap's, it is this account's, and the caller gives it up.
    #[inline]
    pub unsafe fn free(&self, block: *mut u8) -> bool {
        let Some(size) = entry::usable_size(block) else {
            return false;
        };
        // SAFETY: only a block of the heap has a size, and the caller gives it up.
        profile::free(Other, block, || unsafe { entry::free::<Loadable>(block) });
        self.count(-(size as isize));
        true
    }

    #[inline]
    fn count(&self, change: isize) {
        self.held.fetch_add(change as usize, SeqCst);
        if has_limit() && !self.named.load(SeqCst) {
            update_heap_limit();
        }
    }

    fn uncounted(&self) -> usize {
        match self.named.load(SeqCst) {
            true => 0,
            false => self.held.load(SeqCst),
        }
    }
}

#[inline]
pub(super) fn has_limit() -> bool {
    LIMIT.load(SeqCst) != NO_LIMIT
}

/// Reads `NDALLOC_LIMIT`. A bad value is ignored here, because the heap reads the variable too and
/// warns of it.
pub(crate) fn read_limit_variable() {
    VARIABLE.call_once(|| {
        let text = std::env::var("NDALLOC_LIMIT").unwrap_or_default();
        if let Ok(Some(bytes)) = entry::parse_size(&text) {
            LIMIT.store(bytes, SeqCst);
        }
    });
}

/// As `ndalloc::set_limit`, for the blocks that count.
pub(crate) fn set_limit(bytes: Option<usize>) {
    VARIABLE.call_once(|| ());
    LIMIT.store(bytes.unwrap_or(NO_LIMIT), SeqCst);
    update_heap_limit();
}

/// Sets the heap's limit to the program's plus what is not counted.
#[cold]
fn update_heap_limit() {
    let wanted = || {
        let uncounted = TORCH.uncounted() + ARROW.uncounted();
        LIMIT.load(SeqCst).saturating_add(uncounted)
    };
    entry::publish(wanted, |bytes| {
        ndalloc::set_limit((bytes != NO_LIMIT).then_some(bytes));
    });
}
