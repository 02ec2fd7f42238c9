//! The table of functions by which other copies of ndalloc use this one's heap.

use super::{EntryPoint, Host};
use crate::backend::Overdraft;
use crate::heap::Stats;
use crate::process::{self, host::HostSetting};
use crate::settings::Setting;
use std::time::Duration;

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
            // SAFETY: the guest passes on a block that its own caller gives up.
            unsafe { super::free::<D>(block) }
        }
        unsafe extern "C" fn reallocate<D: EntryPoint>(
            block: *mut u8,
            size: usize,
            align: usize,
        ) -> *mut u8 {
            // SAFETY: the guest passes on a live block of this heap, which its own caller gives up
            // on success.
            unsafe { super::reallocate::<D>(block, size, align) }
        }
        extern "C" fn usable_size(block: *const u8) -> usize {
            super::usable_size(block).unwrap_or(0)
        }
        extern "C" fn owns(address: *const u8) -> bool {
            super::owns(address)
        }
        extern "C" fn trim() -> usize {
            process::trim()
        }
        extern "C" fn reset_peak() {
            process::reset_peak();
        }
        extern "C" fn stats() -> Stats {
            process::stats()
        }
        extern "C" fn limit() -> usize {
            process::limit()
        }
        extern "C" fn limited_bytes() -> usize {
            process::limited_bytes()
        }
        extern "C" fn replace_overdraft(new: Overdraft) -> Overdraft {
            new.replace()
        }
        extern "C" fn configure(setting: HostSetting) {
            let optional = |value| Some(value).filter(|&value| value != usize::MAX);
            process::configure(match setting {
                HostSetting::Limit(bytes) => Setting::Limit(optional(bytes)),
                HostSetting::CacheLimit(bytes) => Setting::CacheLimit(optional(bytes)),
                HostSetting::IdleMicros(micros) => Setting::IdleTime(
                    optional(micros).map(|micros| Duration::from_micros(micros as u64)),
                ),
                HostSetting::HelperThread(on) => Setting::HelperThread(on),
                HostSetting::HugePages(on) => Setting::HugePages(on),
            });
        }
        Self {
            allocate: allocate::<D>,
            free: free::<D>,
            reallocate: reallocate::<D>,
            usable_size,
            owns,
            advise_huge_pages: process::advise_huge_pages,
            trim,
            reset_peak,
            stats,
            limit,
            limited_bytes,
            on_malloc_past_limit: super::on_malloc_past_limit,
            replace_overdraft,
            configure,
            #[cfg(feature = "track")]
            budgets: crate::track::budget::BUDGETS,
        }
    }
}
