//! One heap for several copies of ndalloc in a process.
//!
//! The preloaded library is the *host*, and exports one table. Any other copy of the same build is a
//! *guest*. A guest's fast paths use the host's stacks and page map, and its slow paths call the table.

use crate::backend::Overdraft;
use crate::cache::{Stacks, ThreadStats};
use crate::heap::{SizeTable, Stats};
use crate::settings::Setting;
use crate::sync::Ordering::Relaxed;
use crate::sync::{AtomicBool, AtomicPtr};
use std::ffi::{CStr, c_char};
use std::ptr;
use std::time::Duration;

/// The version and a hash of the source. The compiler and the features may differ between copies, so
/// all that they share is `repr(C)`.
pub(crate) const BUILD: &CStr =
    match CStr::from_bytes_with_nul(concat!(env!("BUILD_OF_NDALLOC"), "\0").as_bytes()) {
        Ok(build) => build,
        Err(_) => unreachable!(),
    };

/// What the preloaded library exports as `ndalloc_host`. Most functions are those of the same names
/// in [`control`](super::control).
#[repr(C)]
pub struct Host {
    /// [`BUILD`]. It comes first in every build.
    pub(crate) build: *const c_char,
    /// The host's [`TABLE`], by which it recognises itself.
    pub(crate) copy: *const AtomicPtr<Host>,
    pub(crate) configure: extern "C" fn(setting: RawSetting),
    /// Says whether the host tracks its blocks. If it starts to, it first calls `on_tracking`.
    pub(crate) join: extern "C" fn(on_tracking: Option<extern "C" fn()>) -> bool,
    /// The calling thread's stacks, or null. They are valid until the thread calls `detach`.
    pub(crate) attach: extern "C" fn() -> *const Stacks,
    pub(crate) detach: unsafe extern "C" fn(),
    /// The page map's leaf for an address, or null.
    pub(crate) leaf: extern "C" fn(address: usize) -> *mut (),
    pub(crate) tracked: Blocks,
    pub(crate) untracked: Blocks,
    /// 0 if the block is not the host's.
    pub(crate) usable_size: extern "C" fn(block: *const u8) -> usize,
    pub(crate) owns: extern "C" fn(address: *const u8) -> bool,
    pub(crate) advise_huge_pages: extern "C" fn(block: *const u8, size: usize),
    pub(crate) trim: extern "C" fn() -> usize,
    pub(crate) reset_peak: extern "C" fn(),
    pub(crate) stats: extern "C" fn() -> Stats,
    pub(crate) pinned_bytes: extern "C" fn() -> usize,
    pub(crate) thread_stats: extern "C" fn() -> ThreadStats,
    pub(crate) stats_by_size: extern "C" fn(table: &mut SizeTable),
    pub(crate) limit: extern "C" fn() -> usize,
    pub(crate) limited_bytes: extern "C" fn() -> usize,
    pub(crate) on_malloc_past_limit: extern "C" fn(extern "C" fn(size: usize)),
    pub(crate) replace_overdraft: extern "C" fn(Overdraft) -> Overdraft,
    pub(crate) budgets: Budgets,
    /// The functions of the heap profile, which lie in a higher layer.
    pub(crate) profile: *const (),
    /// The functions of separate heaps, which lie in a higher layer.
    pub(crate) separate_heaps: *const (),
}

// SAFETY: its pointers lead to constants, and to one atomic.
unsafe impl Sync for Host {}

#[repr(C)]
pub(crate) struct Blocks {
    pub(crate) allocate: extern "C" fn(size: usize, align: usize, zeroed: bool) -> *mut u8,
    pub(crate) free: unsafe extern "C" fn(block: *mut u8),
    pub(crate) reallocate:
        unsafe extern "C" fn(block: *mut u8, size: usize, align: usize) -> *mut u8,
}

/// The functions of `track::budget`, whose types the pointers have.
#[repr(C)]
pub(crate) struct Budgets {
    /// Begins to sample for budgets. The provider may be null.
    pub(crate) start: extern "C" fn(provider: *const ()),
    /// Replaces the scope that the calling thread has entered.
    pub(crate) enter: extern "C" fn(scope: *const ()) -> *const (),
    /// The scope that the calling thread's blocks are charged to.
    pub(crate) current: extern "C" fn() -> *const (),
}

/// A [`Setting`] as it crosses between copies. [`usize::MAX`] stands for `None`.
#[repr(C, u32)]
pub(crate) enum RawSetting {
    Limit(usize),
    CacheLimit(usize),
    IdleMicros(usize),
    HelperThread(bool),
    HugePages(bool),
}

impl From<Setting> for RawSetting {
    fn from(setting: Setting) -> Self {
        let micros = |time: Duration| time.as_micros().try_into().ok();
        match setting {
            Setting::Limit(bytes) => Self::Limit(bytes.unwrap_or(usize::MAX)),
            Setting::CacheLimit(bytes) => Self::CacheLimit(bytes.unwrap_or(usize::MAX)),
            Setting::IdleTime(time) => {
                Self::IdleMicros(time.and_then(micros).unwrap_or(usize::MAX))
            }
            Setting::HelperThread(on) => Self::HelperThread(on),
            Setting::HugePages(on) => Self::HugePages(on),
        }
    }
}

impl From<RawSetting> for Setting {
    fn from(setting: RawSetting) -> Self {
        let optional = |value| Some(value).filter(|&value| value != usize::MAX);
        let time = |micros| Duration::from_micros(micros as u64);
        match setting {
            RawSetting::Limit(bytes) => Self::Limit(optional(bytes)),
            RawSetting::CacheLimit(bytes) => Self::CacheLimit(optional(bytes)),
            RawSetting::IdleMicros(micros) => Self::IdleTime(optional(micros).map(time)),
            RawSetting::HelperThread(on) => Self::HelperThread(on),
            RawSetting::HugePages(on) => Self::HugePages(on),
        }
    }
}

/// In a guest, the host's table. It is set by a constructor, before any other thread can call this
/// copy, and so is the next. So `Relaxed` is enough.
pub(crate) static TABLE: AtomicPtr<Host> = AtomicPtr::new(ptr::null_mut());

/// Whether the host was tracking when this copy joined it.
pub(super) static WAS_TRACKING: AtomicBool = AtomicBool::new(false);

#[inline]
pub(crate) fn get() -> Option<&'static Host> {
    // SAFETY: it is null or the table of a library that stays loaded.
    unsafe { TABLE.load(Relaxed).as_ref() }
}

/// Whether this guest's fast paths may use the host's stacks. A guest with the feature `track`
/// stops doing so when the host says. One without it cannot, so it decides once.
pub(super) fn shares_stacks() -> bool {
    cfg!(feature = "track") || !WAS_TRACKING.load(Relaxed)
}

impl Host {
    /// The host must not sample blocks that this guest would free without telling it.
    #[inline]
    pub(super) fn blocks(&self) -> &Blocks {
        match cfg!(feature = "track") || !shares_stacks() {
            true => &self.tracked,
            false => &self.untracked,
        }
    }

    pub(crate) fn usable_size(&self, block: *const u8) -> Option<usize> {
        Some((self.usable_size)(block)).filter(|&size| size > 0)
    }
}

/// In the host, what each guest has asked to be called before tracking starts.
#[cfg(feature = "track")]
pub(crate) mod guests {
    use super::{AtomicBool, AtomicPtr, ptr};
    use crate::sync::Ordering::SeqCst;

    /// A guest adds itself and then reads `IS_TRACKING`. The host sets that and then reads these.
    static GUESTS: [AtomicPtr<()>; 16] = [const { AtomicPtr::new(ptr::null_mut()) }; 16];
    static IS_TRACKING: AtomicBool = AtomicBool::new(false);

    /// As [`Host::join`](super::Host::join). A guest for which there is no room is told that the host tracks.
    #[cfg(feature = "malloc")]
    pub(crate) fn add(on_tracking: Option<extern "C" fn()>) -> bool {
        let has_room = on_tracking.is_none_or(|guest| {
            let add = |place: &AtomicPtr<()>| {
                place.compare_exchange(ptr::null_mut(), guest as *mut (), SeqCst, SeqCst)
            };
            GUESTS.iter().any(|place| {
                add(place)
                    .err()
                    .is_none_or(|other| other == guest as *mut ())
            })
        });
        IS_TRACKING.load(SeqCst) || !has_room
    }

    pub(crate) fn announce_tracking() {
        IS_TRACKING.store(true, SeqCst);
        for place in &GUESTS {
            // SAFETY: it is null or a function from `add`, in a library that stays loaded.
            let guest: Option<extern "C" fn()> = unsafe { std::mem::transmute(place.load(SeqCst)) };
            guest.inspect(|guest| guest());
        }
    }
}
