//! The [`System`] for Windows.
//!
//! Windows charges for every committed page, touched or not, and refuses a commit when the machine or the
//! job has no more. Only decommitting ends the charge.

use super::{keeping_errno, process};
use crate::address::{HUGE_PAGE, PAGE, Pages, round_up};
use crate::os::{System, Thread, Touch};
use std::ffi::c_void;
use std::ptr;
use std::time::Duration;
use windows_sys::Win32::System::Memory::{
    MEM_COMMIT, MEM_DECOMMIT, MEM_RELEASE, MEM_RESERVE, MEM_RESET, MEMORY_BASIC_INFORMATION,
    PAGE_NOACCESS, PAGE_READWRITE, VirtualAlloc, VirtualFree, VirtualQuery, VirtualUnlock,
};
use windows_sys::Win32::System::Performance::{QueryPerformanceCounter, QueryPerformanceFrequency};
use windows_sys::Win32::System::ProcessStatus::{
    K32QueryWorkingSetEx, PSAPI_WORKING_SET_EX_INFORMATION,
};
use windows_sys::Win32::System::Threading::{
    ALL_PROCESSOR_GROUPS, FlushProcessWriteBuffers, GetActiveProcessorCount, GetCurrentProcess,
    GetCurrentThreadId,
};

pub(crate) struct Os;

fn pointer(pages: Pages) -> *mut c_void {
    pages.first_block().as_ptr().cast()
}

fn map(bytes: usize, how: u32, access: u32) -> Option<Pages> {
    // SAFETY: the system chooses addresses that nothing uses.
    let start = keeping_errno(|| unsafe { VirtualAlloc(ptr::null(), bytes, how, access) });
    (!start.is_null()).then(|| Pages::at(start.expose_provenance(), bytes))
}

/// Where the reservation that holds `address` starts, or 0 if there is none.
fn reservation_at(address: usize) -> usize {
    let mut info = MEMORY_BASIC_INFORMATION::default();
    // SAFETY: any address may be asked about, and the call writes only `info`.
    keeping_errno(|| unsafe { VirtualQuery(address as _, &mut info, size_of_val(&info)) });
    info.AllocationBase.addr()
}

fn resident_bytes(pages: Pages) -> usize {
    const SAMPLES: usize = 31;
    let bytes = pages.bytes().min(HUGE_PAGE);
    let mut states = [PSAPI_WORKING_SET_EX_INFORMATION::default(); SAMPLES];
    for (index, state) in states.iter_mut().enumerate() {
        state.VirtualAddress = (pages.start + index * bytes / SAMPLES) as _;
    }
    // SAFETY: the call writes only `states`, each of which is plain bits. The lowest says "resident".
    keeping_errno(|| unsafe {
        let size = size_of_val(&states) as u32;
        K32QueryWorkingSetEx(GetCurrentProcess(), states.as_mut_ptr().cast(), size);
        let resident = states
            .iter()
            .filter(|state| state.VirtualAttributes.Flags & 1 == 1);
        resident.count() * bytes / SAMPLES
    })
}

impl System for Os {
    fn page_size(&self) -> usize {
        PAGE
    }

    fn cores(&self) -> usize {
        // SAFETY: the call only reads a count.
        keeping_errno(|| unsafe { GetActiveProcessorCount(ALL_PROCESSOR_GROUPS) }).max(1) as usize
    }

    fn unmaps_parts(&self) -> bool {
        false
    }

    fn reserve(&self, bytes: usize) -> Option<Pages> {
        map(bytes, MEM_RESERVE, PAGE_NOACCESS)
    }

    fn commit(&self, pages: Pages) -> bool {
        // SAFETY: this changes no contents.
        let commit =
            || unsafe { VirtualAlloc(pointer(pages), pages.bytes(), MEM_COMMIT, PAGE_READWRITE) };
        !keeping_errno(commit).is_null()
    }

    unsafe fn decommit(&self, pages: Pages) -> bool {
        // With a length of 0, the call would take the whole reservation.
        // SAFETY: nothing needs the contents, as this function requires.
        pages.is_empty()
            || keeping_errno(|| unsafe { VirtualFree(pointer(pages), pages.bytes(), MEM_DECOMMIT) })
                != 0
    }

    fn map_metadata(&self, bytes: usize) -> Option<Pages> {
        map(bytes, MEM_RESERVE | MEM_COMMIT, PAGE_READWRITE)
    }

    unsafe fn unmap(&self, pages: Pages) -> bool {
        // `MEM_RELEASE` frees a whole reservation, and fails for any address but its start. So
        // check that the reservation ends where `pages` does.
        let is_whole = reservation_at(round_up(pages.end, PAGE)) != pages.start;
        // SAFETY: the reservation is no more than these pages, which nothing uses again.
        is_whole && keeping_errno(|| unsafe { VirtualFree(pointer(pages), 0, MEM_RELEASE) }) != 0
    }

    unsafe fn purge(&self, pages: Pages) -> bool {
        // SAFETY: nothing needs the contents, as this function requires.
        keeping_errno(|| unsafe {
            let reset = VirtualAlloc(pointer(pages), pages.bytes(), MEM_RESET, PAGE_READWRITE);
            // Unlocking pages that are not locked takes them out of the working set, and reports failure.
            VirtualUnlock(pointer(pages), pages.bytes());
            !reset.is_null()
        })
    }

    fn purge_is_lazy(&self) -> bool {
        true
    }

    fn reset_advice(&self, pages: Pages) {
        // This undoes a `VirtualProtect`.
        self.commit(pages);
    }

    fn residency(&self, _: Touch) -> impl Fn(Pages) -> usize {
        resident_bytes
    }

    fn process_peak(&self) -> usize {
        process::counters().map_or(usize::MAX, |counters| counters.PeakWorkingSetSize)
    }

    fn process_resident(&self) -> Option<usize> {
        process::resident_size()
    }

    fn container_use(&self) -> Option<(usize, usize)> {
        let limit = process::job_limit()?;
        Some((process::counters()?.PagefileUsage, limit))
    }

    fn fence_all_threads(&self) -> bool {
        // Under Wine the call does nothing, and this pairs with each thread's own fence.
        std::sync::atomic::fence(std::sync::atomic::Ordering::SeqCst);
        // SAFETY: the call has no arguments and cannot fail.
        unsafe { FlushProcessWriteBuffers() };
        true
    }

    fn now(&self) -> Duration {
        let (mut ticks, mut per_second) = (0, 1);
        // SAFETY: each call writes one number, and cannot fail.
        unsafe {
            QueryPerformanceCounter(&mut ticks);
            QueryPerformanceFrequency(&mut per_second);
        }
        let nanos = ticks % per_second * 1_000_000_000 / per_second;
        Duration::new((ticks / per_second) as u64, nanos as u32)
    }

    fn current_thread(&self) -> Thread {
        Thread {
            process: process::process_id() as i32,
            // SAFETY: the call has no arguments and cannot fail.
            id: unsafe { GetCurrentThreadId() } as i32,
        }
    }

    fn is_gone(&self, thread: Thread) -> bool {
        process::has_ended(thread.id as u32)
    }
}
