//! One heap for several copies of ndalloc in a process.
//!
//! The preloaded library exports a table of functions. A copy that adopts it never gives a thread a
//! cache and never maps a page, so all its fast paths miss, and its slow paths call the host.

use crate::backend::Overdraft;
use crate::heap::Stats;
use crate::os;
use crate::settings::Setting;
use crate::sync::AtomicPtr;
use crate::sync::Ordering::Relaxed;
use std::ptr;
use std::time::Duration;

/// What the preloaded library exports as `ndalloc_host_v1`. Changing this table or the small classes
/// makes a new version, with a new name.
#[repr(C)]
pub struct Host {
    pub(crate) allocate: extern "C" fn(size: usize, align: usize, zeroed: bool) -> *mut u8,
    pub(crate) free: unsafe extern "C" fn(block: *mut u8),
    pub(crate) reallocate:
        unsafe extern "C" fn(block: *mut u8, size: usize, align: usize) -> *mut u8,
    /// 0 if the block is not the host's.
    pub(crate) usable_size: extern "C" fn(block: *const u8) -> usize,
    pub(crate) owns: extern "C" fn(address: *const u8) -> bool,
    pub(crate) advise_huge_pages: extern "C" fn(block: *const u8, size: usize),
    pub(crate) trim: extern "C" fn() -> usize,
    pub(crate) reset_peak: extern "C" fn(),
    pub(crate) stats: extern "C" fn() -> Stats,
    pub(crate) limit: extern "C" fn() -> usize,
    pub(crate) limited_bytes: extern "C" fn() -> usize,
    pub(crate) on_malloc_past_limit: extern "C" fn(extern "C" fn(size: usize)),
    pub(crate) replace_overdraft: extern "C" fn(Overdraft) -> Overdraft,
    pub(crate) configure: extern "C" fn(setting: HostSetting),
    #[cfg(feature = "track")]
    pub(crate) budgets: Budgets,
}

/// The functions of `track::budget`, whose types the pointers have.
#[cfg(feature = "track")]
#[repr(C)]
pub(crate) struct Budgets {
    /// Begins to sample for budgets. The provider may be null.
    pub(crate) start: extern "C" fn(provider: *const ()),
    /// Replaces the scope that the calling thread has entered.
    pub(crate) enter: extern "C" fn(scope: *const ()) -> *const (),
    /// The scope that the calling thread's blocks are charged to.
    pub(crate) current: extern "C" fn() -> *const (),
}

/// A [`Setting`] as it crosses between libraries. [`usize::MAX`] stands for `None`.
#[repr(C, u32)]
pub(crate) enum HostSetting {
    Limit(usize),
    CacheLimit(usize),
    IdleMicros(usize),
    HelperThread(bool),
    HugePages(bool),
}

/// The host's table. The loader wrote it before any of our code ran and it never changes, so
/// `Relaxed` is enough.
static HOST: AtomicPtr<Host> = AtomicPtr::new(ptr::null_mut());

/// The host's `ndalloc_host_pinned_bytes_v1`, which older hosts lack. It points to code, so
/// `Relaxed` is enough.
static PINNED_BYTES: AtomicPtr<()> = AtomicPtr::new(ptr::null_mut());

#[inline]
pub(crate) fn get() -> Option<&'static Host> {
    if !cfg!(feature = "internal") {
        return None;
    }
    // SAFETY: it is null or the table of a library that stays loaded.
    unsafe { HOST.load(Relaxed).as_ref() }
}

/// Uses the preloaded library's heap from now on, if there is one. It has no effect once this copy
/// has started its own heap. Nor has it under a tool, where both copies forward to the tool's
/// `malloc`.
pub fn adopt_host() {
    if !super::forward::is_always_on()
        && let Some(table) = os::find_symbol(c"ndalloc_host_v1")
        && !super::start::has_started()
    {
        if let Some(function) = os::find_symbol(c"ndalloc_host_pinned_bytes_v1") {
            PINNED_BYTES.store(function.as_ptr().cast(), Relaxed);
        }
        super::extras::Extras::adopt();
        HOST.store(table.as_ptr().cast(), Relaxed);
    }
}

impl Host {
    pub(crate) fn usable_size(&self, block: *const u8) -> Option<usize> {
        Some((self.usable_size)(block)).filter(|&size| size > 0)
    }

    /// 0 if the host is too old to say.
    pub(crate) fn pinned_bytes(&self) -> usize {
        // SAFETY: it is null or a function of this type, in a library that stays loaded.
        let function: Option<extern "C" fn() -> usize> =
            unsafe { std::mem::transmute(PINNED_BYTES.load(Relaxed)) };
        function.map_or(0, |function| function())
    }

    pub(crate) fn configure(&self, setting: Setting) {
        let micros = |time: Duration| time.as_micros().try_into().ok();
        (self.configure)(match setting {
            Setting::Limit(bytes) => HostSetting::Limit(bytes.unwrap_or(usize::MAX)),
            Setting::CacheLimit(bytes) => HostSetting::CacheLimit(bytes.unwrap_or(usize::MAX)),
            Setting::IdleTime(time) => {
                HostSetting::IdleMicros(time.and_then(micros).unwrap_or(usize::MAX))
            }
            Setting::HelperThread(on) => HostSetting::HelperThread(on),
            Setting::HugePages(on) => HostSetting::HugePages(on),
        });
    }
}
