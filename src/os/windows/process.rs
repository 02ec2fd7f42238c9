//! What the heap needs to know about the process: its memory, its job object, its modules, and its
//! exit.

use super::keeping_errno;
use std::ffi::c_void;
use std::ptr;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use windows_sys::Win32::Foundation::{
    CloseHandle, ERROR_INVALID_PARAMETER, GetLastError, HMODULE, WAIT_OBJECT_0,
};
use windows_sys::Win32::System::JobObjects::{
    JOB_OBJECT_LIMIT_JOB_MEMORY, JOB_OBJECT_LIMIT_PROCESS_MEMORY,
    JOBOBJECT_EXTENDED_LIMIT_INFORMATION, JobObjectExtendedLimitInformation,
    QueryInformationJobObject,
};
use windows_sys::Win32::System::LibraryLoader::{
    GET_MODULE_HANDLE_EX_FLAG_FROM_ADDRESS, GET_MODULE_HANDLE_EX_FLAG_PIN, GetModuleHandleExW,
    GetModuleHandleW, GetProcAddress,
};
use windows_sys::Win32::System::ProcessStatus::{K32GetProcessMemoryInfo, PROCESS_MEMORY_COUNTERS};
use windows_sys::Win32::System::SystemInformation::{GlobalMemoryStatusEx, MEMORYSTATUSEX};
use windows_sys::Win32::System::Threading::{
    GetCurrentProcess, GetCurrentProcessId, GetCurrentThreadId, OpenThread, THREAD_SYNCHRONIZE,
    WaitForSingleObject,
};
use windows_sys::{s, w};

/// An id, greater than 2, that no other live thread has.
pub(crate) fn thread_name() -> usize {
    // SAFETY: the call has no arguments and cannot fail.
    unsafe { GetCurrentThreadId() as usize + 2 }
}

pub(crate) fn process_id() -> usize {
    // SAFETY: the call has no arguments and cannot fail.
    unsafe { GetCurrentProcessId() as usize }
}

pub(super) fn has_ended(thread: u32) -> bool {
    // SAFETY: `handle` is used only if it is not null, and is closed once.
    keeping_errno(|| unsafe {
        let handle = OpenThread(THREAD_SYNCHRONIZE, 0, thread);
        if handle.is_null() {
            return GetLastError() == ERROR_INVALID_PARAMETER;
        }
        let has_ended = WaitForSingleObject(handle, 0) == WAIT_OBJECT_0;
        CloseHandle(handle);
        has_ended
    })
}

/// Whether `ExitProcess` has killed the other threads, wherever they were and whatever locks they held.
/// Libraries' destructors run after that, and may allocate and free.
#[inline]
pub(crate) fn has_lost_threads() -> bool {
    windows_link::link!("ntdll.dll" "system" fn RtlDllShutdownInProgress() -> u8);
    // SAFETY: the call only reads a flag.
    unsafe { RtlDllShutdownInProgress() != 0 }
}

pub(super) fn counters() -> Option<PROCESS_MEMORY_COUNTERS> {
    let mut counters = PROCESS_MEMORY_COUNTERS::default();
    let size = size_of_val(&counters) as u32;
    // SAFETY: the call writes only `counters`.
    let ask = || unsafe { K32GetProcessMemoryInfo(GetCurrentProcess(), &mut counters, size) };
    (keeping_errno(ask) != 0).then_some(counters)
}

/// The memory that the process has resident, if the system says.
pub fn resident_size() -> Option<usize> {
    counters().map(|counters| counters.WorkingSetSize)
}

/// The most that the process's job lets it commit.
pub(super) fn job_limit() -> Option<usize> {
    let mut job = JOBOBJECT_EXTENDED_LIMIT_INFORMATION::default();
    let (class, size) = (JobObjectExtendedLimitInformation, size_of_val(&job) as u32);
    // SAFETY: the call writes only `job`. With no handle it asks about our own job, and fails if we have none.
    keeping_errno(|| unsafe {
        QueryInformationJobObject(
            ptr::null_mut(),
            class,
            (&raw mut job).cast(),
            size,
            ptr::null_mut(),
        )
    });
    lowest_limit(&job)
}

fn lowest_limit(job: &JOBOBJECT_EXTENDED_LIMIT_INFORMATION) -> Option<usize> {
    let limits = [
        (JOB_OBJECT_LIMIT_JOB_MEMORY, job.JobMemoryLimit),
        (JOB_OBJECT_LIMIT_PROCESS_MEMORY, job.ProcessMemoryLimit),
    ];
    let is_set = |&(flag, _): &_| job.BasicLimitInformation.LimitFlags & flag != 0;
    limits
        .into_iter()
        .filter(is_set)
        .map(|(_, bytes)| bytes)
        .min()
}

/// The job's limit, or else the machine's memory.
pub(crate) fn memory_size() -> usize {
    let mut machine = MEMORYSTATUSEX {
        dwLength: size_of::<MEMORYSTATUSEX>() as u32,
        ullTotalPhys: u64::MAX,
        ..MEMORYSTATUSEX::default()
    };
    // SAFETY: the call writes only `machine`.
    keeping_errno(|| unsafe { GlobalMemoryStatusEx(&mut machine) });
    job_limit()
        .unwrap_or(usize::MAX)
        .min(machine.ullTotalPhys as usize)
}

/// False until [`look_for_wine`] has run, which is the safe choice: threads then fence themselves.
/// It guards no other memory.
static IS_REAL_WINDOWS: AtomicBool = AtomicBool::new(false);

#[inline(always)]
pub(super) fn may_be_wine() -> bool {
    !IS_REAL_WINDOWS.load(Relaxed)
}

/// Call it at load time: it may take the loader's lock.
pub(super) fn look_for_wine() {
    // SAFETY: both names end in 0, and `ntdll` is always loaded.
    let version =
        || unsafe { GetProcAddress(GetModuleHandleW(w!("ntdll")), s!("wine_get_version")) };
    IS_REAL_WINDOWS.store(keeping_errno(version).is_none(), Relaxed);
}

fn module_at(address: *const c_void, flags: u32) -> Option<HMODULE> {
    let (mut module, flags) = (
        ptr::null_mut(),
        flags | GET_MODULE_HANDLE_EX_FLAG_FROM_ADDRESS,
    );
    // SAFETY: with this flag the address is only compared, and the call writes only `module`.
    let find = || unsafe { GetModuleHandleExW(flags, address.cast(), &mut module) };
    (keeping_errno(find) != 0).then_some(module)
}

/// Pins the library that holds this code, so that `FreeLibrary` cannot unmap the background
/// thread's code.
pub(crate) fn stay_loaded() {
    module_at(stay_loaded as *const c_void, GET_MODULE_HANDLE_EX_FLAG_PIN);
}

/// The program or library in which `address` lies, and its first address. It allocates.
#[cfg(feature = "track")]
pub(crate) fn file_at(address: usize) -> Option<(std::path::PathBuf, usize)> {
    use windows_sys::Win32::System::LibraryLoader::{
        GET_MODULE_HANDLE_EX_FLAG_UNCHANGED_REFCOUNT, GetModuleFileNameW,
    };
    let module = module_at(address as _, GET_MODULE_HANDLE_EX_FLAG_UNCHANGED_REFCOUNT)?;
    let mut path = [0; 1024];
    // SAFETY: the call writes at most the length that it is told.
    let length = unsafe { GetModuleFileNameW(module, path.as_mut_ptr(), path.len() as u32) };
    Some((
        String::from_utf16_lossy(&path[..length as usize]).into(),
        module.addr(),
    ))
}

/// Runs statements when the program or library is loaded.
macro_rules! at_load {
    ($($statements:tt)*) => {
        #[used]
        #[unsafe(link_section = ".CRT$XCU")]
        static AT_LOAD: extern "C" fn() = {
            extern "C" fn at_load() {
                $($statements)*
            }
            at_load
        };
    };
}
pub(crate) use at_load;

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_limit_is_the_lowest_that_the_job_has_switched_on() {
        let with = |flags| {
            let mut job = JOBOBJECT_EXTENDED_LIMIT_INFORMATION {
                JobMemoryLimit: 900,
                ProcessMemoryLimit: 500,
                ..Default::default()
            };
            job.BasicLimitInformation.LimitFlags = flags;
            lowest_limit(&job)
        };
        let (job, process) = (JOB_OBJECT_LIMIT_JOB_MEMORY, JOB_OBJECT_LIMIT_PROCESS_MEMORY);
        assert_eq!(
            [0, job, process, job | process].map(with),
            [None, Some(900), Some(500), Some(500)]
        );
    }
}
