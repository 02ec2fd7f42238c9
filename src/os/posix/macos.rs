//! What is particular to macOS.

use super::memory::Advice;
use libc::{kern_return_t, mach_port_t};
use std::ffi::c_char;

pub(super) use super::memory::real::{map, page_size};

pub(super) const ADVICE: Option<Advice> = Some(Advice {
    free: libc::MADV_FREE_REUSABLE,
    reuse: libc::MADV_FREE_REUSE,
});

/// x86 code may be running under Rosetta, where two threads cannot safely read registers at once.
pub(super) const FENCE_OTHER_THREADS: Option<fn() -> bool> = match cfg!(target_arch = "aarch64") {
    true => Some(interrupt_each_thread),
    false => None,
};

/// To read a thread's registers, the kernel must take the thread off its core, and that is a full fence.
fn interrupt_each_thread() -> bool {
    const BUFFER_TOO_SMALL: kern_return_t = 52;
    unsafe extern "C" {
        static mach_task_self_: mach_port_t;
        fn mach_port_deallocate(task: mach_port_t, port: mach_port_t) -> kern_return_t;
        fn thread_get_register_pointer_values(
            thread: mach_port_t,
            stack: *mut usize,
            length: *mut usize,
            values: *mut usize,
        ) -> kern_return_t;
    }
    // SAFETY: each call is given places for its results. The kernel maps the list for us, and gives us a
    // reference to each port in it. We release both once, after their last use.
    unsafe {
        let (task, mut list, mut count) = (mach_task_self_, std::ptr::null_mut(), 0);
        if libc::task_threads(task, &mut list, &mut count) != libc::KERN_SUCCESS {
            return false;
        }
        let (threads, mut is_done) = (std::slice::from_raw_parts(list, count as usize), true);
        for &thread in threads {
            // With no room for values, the call still reads them. It fails if the thread has just exited,
            // and the next sweep then tries again.
            let status = thread_get_register_pointer_values(thread, &mut 0, &mut 0, &mut 0);
            is_done &= matches!(status, libc::KERN_SUCCESS | BUFFER_TOO_SMALL);
            mach_port_deallocate(task, thread);
        }
        libc::vm_deallocate(task, list.addr(), size_of_val(threads));
        is_done
    }
}

/// The unit of `ru_maxrss`, in bytes.
pub(super) const PEAK_UNIT: usize = 1;

pub(super) fn environment() -> *const *const c_char {
    // SAFETY: `_NSGetEnviron` returns the address of `environ`, which is always valid.
    unsafe { *libc::_NSGetEnviron() }.cast_const().cast()
}

pub(super) fn name_thread(name: &std::ffi::CStr) {
    // SAFETY: the name is a C string, which the call copies.
    unsafe { libc::pthread_setname_np(name.as_ptr()) };
}

/// The memory that the process has resident, if the system says.
pub fn resident_size() -> Option<usize> {
    // This is the footprint. The RSS also counts the pages that we have freed, until the system needs them.
    // SAFETY: all zeros is a valid `rusage_info_v0`, and the call writes only to `info`.
    super::keeping_errno(|| unsafe {
        let mut info: libc::rusage_info_v0 = std::mem::zeroed();
        let status =
            libc::proc_pid_rusage(libc::getpid(), libc::RUSAGE_INFO_V0, (&raw mut info).cast());
        (status == 0).then_some(info.ri_phys_footprint as usize)
    })
}
