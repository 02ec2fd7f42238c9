//! One heap for several copies of ndalloc in a process.
//!
//! The preloaded library exports a table of functions. A copy that adopts it never gives a thread a
//! cache and never maps a page, so all its fast paths miss, and its slow paths call the host.

use super::{EntryPoint, control};
use crate::heap::Stats;
use crate::os;
use crate::settings::Setting;
use crate::sync::AtomicPtr;
use crate::sync::Ordering::Relaxed;
use std::ptr;
use std::time::Duration;

/// What the preloaded library exports as `ndalloc_host_v1`. Changing this table or the size classes
/// makes a new version, with a new name.
#[repr(C)]
pub struct Host {
    pub(super) allocate: extern "C" fn(size: usize, align: usize, zeroed: bool) -> *mut u8,
    pub(super) free: unsafe extern "C" fn(block: *mut u8),
    pub(super) reallocate:
        unsafe extern "C" fn(block: *mut u8, size: usize, align: usize) -> *mut u8,
    /// 0 if the block is not the host's.
    usable_size: extern "C" fn(block: *const u8) -> usize,
    pub(super) owns: extern "C" fn(address: *const u8) -> bool,
    pub(super) trim: extern "C" fn() -> usize,
    pub(super) reset_peak: extern "C" fn(),
    stats: extern "C" fn(fields: &mut [usize; 5]),
    configure: extern "C" fn(setting: HostSetting),
}

/// A [`Setting`] as it crosses between libraries. [`usize::MAX`] stands for `None`.
#[repr(C, u32)]
enum HostSetting {
    Limit(usize),
    CacheLimit(usize),
    IdleMicros(usize),
    HelperThread(bool),
    HugePages(bool),
    ZerosAreArrays,
}

/// It points to a constant that the loader wrote before any of our code ran, so `Relaxed` is enough.
static HOST: AtomicPtr<Host> = AtomicPtr::new(ptr::null_mut());

#[inline]
pub(super) fn get() -> Option<&'static Host> {
    if !cfg!(feature = "internal") {
        return None;
    }
    // SAFETY: it is null or the table of a library that stays loaded.
    unsafe { HOST.load(Relaxed).as_ref() }
}

/// Uses the preloaded library's heap from now on, if there is one. It has no effect once this copy has
/// allocated from its own.
pub fn adopt_host() {
    if let Some(table) = os::find_symbol(c"ndalloc_host_v1")
        && !super::process::has_started()
    {
        HOST.store(table.as_ptr().cast(), Relaxed);
    }
}

impl Host {
    /// The table for this copy's heap, reached through `D`.
    pub const fn of<D: EntryPoint>() -> Self {
        extern "C" fn allocate<D: EntryPoint>(size: usize, align: usize, zeroed: bool) -> *mut u8 {
            if zeroed {
                super::allocate_zeroed::<D>(size, align)
            } else {
                super::allocate::<D>(size, align)
            }
        }
        unsafe extern "C" fn free<D: EntryPoint>(block: *mut u8) {
            // SAFETY: the guest's caller has promised the same.
            unsafe { super::free::<D>(block) }
        }
        unsafe extern "C" fn reallocate<D: EntryPoint>(
            block: *mut u8,
            size: usize,
            align: usize,
        ) -> *mut u8 {
            // SAFETY: the guest's caller has promised the same.
            unsafe { super::reallocate::<D>(block, size, align) }
        }
        extern "C" fn usable_size(block: *const u8) -> usize {
            super::usable_size(block).unwrap_or(0)
        }
        extern "C" fn owns(address: *const u8) -> bool {
            super::owns(address)
        }
        extern "C" fn trim() -> usize {
            control::trim()
        }
        extern "C" fn reset_peak() {
            control::reset_peak();
        }
        extern "C" fn stats(fields: &mut [usize; 5]) {
            *fields = fields_of(&mut control::stats()).map(|field| *field);
        }
        extern "C" fn configure(setting: HostSetting) {
            let optional = |value| Some(value).filter(|&value| value != usize::MAX);
            control::configure(match setting {
                HostSetting::Limit(bytes) => Setting::Limit(optional(bytes)),
                HostSetting::CacheLimit(bytes) => Setting::CacheLimit(optional(bytes)),
                HostSetting::IdleMicros(micros) => Setting::IdleTime(
                    optional(micros).map(|micros| Duration::from_micros(micros as u64)),
                ),
                HostSetting::HelperThread(on) => Setting::HelperThread(on),
                HostSetting::HugePages(on) => Setting::HugePages(on),
                HostSetting::ZerosAreArrays => Setting::ZerosAreArrays,
            });
        }
        Self {
            allocate: allocate::<D>,
            free: free::<D>,
            reallocate: reallocate::<D>,
            usable_size,
            owns,
            trim,
            reset_peak,
            stats,
            configure,
        }
    }

    pub(super) fn usable_size(&self, block: *const u8) -> Option<usize> {
        Some((self.usable_size)(block)).filter(|&size| size > 0)
    }

    pub(super) fn stats(&self) -> Stats {
        let (mut values, mut stats) = ([0; 5], Stats::default());
        (self.stats)(&mut values);
        for (field, value) in fields_of(&mut stats).into_iter().zip(values) {
            *field = value;
        }
        stats
    }

    pub(super) fn configure(&self, setting: Setting) {
        let micros = |time: Duration| time.as_micros().try_into().ok();
        (self.configure)(match setting {
            Setting::Limit(bytes) => HostSetting::Limit(bytes.unwrap_or(usize::MAX)),
            Setting::CacheLimit(bytes) => HostSetting::CacheLimit(bytes.unwrap_or(usize::MAX)),
            Setting::IdleTime(time) => {
                HostSetting::IdleMicros(time.and_then(micros).unwrap_or(usize::MAX))
            }
            Setting::HelperThread(on) => HostSetting::HelperThread(on),
            Setting::HugePages(on) => HostSetting::HugePages(on),
            Setting::ZerosAreArrays => HostSetting::ZerosAreArrays,
        });
    }
}

fn fields_of(stats: &mut Stats) -> [&mut usize; 5] {
    [
        &mut stats.live_bytes,
        &mut stats.cached_bytes,
        &mut stats.peak_live_bytes,
        &mut stats.metadata_bytes,
        &mut stats.mapped_bytes,
    ]
}
