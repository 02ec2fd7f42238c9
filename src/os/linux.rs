//! The real [`System`]. It uses only calls that Docker's and systemd's usual filters allow.

use super::{System, Thread, container, keeping_errno};
use crate::address::{HUGE_PAGE, Pages, round_up};
use libc::{c_int, c_void};
use std::mem::MaybeUninit;
use std::time::Duration;
use std::{io, ptr};

pub(crate) struct Linux;

fn pointer(pages: Pages) -> *mut c_void {
    pages.first_block().as_ptr().cast()
}

fn mapped(address: *mut c_void, bytes: usize) -> Option<Pages> {
    (address != libc::MAP_FAILED).then(|| Pages::at(address.expose_provenance(), bytes))
}

fn last_error_is(code: c_int) -> bool {
    io::Error::last_os_error().raw_os_error() == Some(code)
}

impl System for Linux {
    fn page_size(&self) -> usize {
        // SAFETY: this only reads what the kernel passed at start-up, and cannot fail.
        unsafe { libc::sysconf(libc::_SC_PAGESIZE) as usize }
    }

    fn address_space_is_scarce(&self) -> bool {
        let is_limited = |resource| {
            let mut limit = MaybeUninit::uninit();
            // SAFETY: the call fills `limit` if it succeeds.
            unsafe {
                libc::getrlimit(resource, limit.as_mut_ptr()) == 0
                    && limit.assume_init().rlim_cur != libc::RLIM_INFINITY
            }
        };
        keeping_errno(|| {
            is_limited(libc::RLIMIT_AS)
                || is_limited(libc::RLIMIT_DATA)
                || container::commits_strictly()
        })
    }

    fn map(&self, bytes: usize) -> Option<Pages> {
        if !bytes.is_multiple_of(HUGE_PAGE) {
            return self.map_records(bytes);
        }
        // Kernels before 6.7 do not align a mapping to huge pages, so take one more and trim the ends.
        let wide = self.map_records(bytes + HUGE_PAGE)?;
        let pages = Pages::at(round_up(wide.start, HUGE_PAGE), bytes);
        let (head, tail) = (
            Pages::between(wide.start, pages.start),
            Pages::between(pages.end, wide.end),
        );
        // Advice splits a mapping, and the kernel joins the parts again only if the mapping had been
        // written to before. Within `pages`, that write would rule a huge page out.
        // SAFETY: the mapping is new, and the tail is at least a page. If unmapping fails, only
        // addresses and that page are lost.
        unsafe {
            tail.first_block().as_ptr().write_volatile(0);
            let _ = (head.is_empty() || self.unmap(head), self.unmap(tail));
        }
        Some(pages)
    }

    fn map_records(&self, bytes: usize) -> Option<Pages> {
        // Without `MAP_NORESERVE`, so that the kernel refuses what it would refuse to glibc.
        let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS;
        let access = libc::PROT_READ | libc::PROT_WRITE;
        // SAFETY: the kernel chooses addresses that nothing uses.
        let map = || unsafe { libc::mmap(ptr::null_mut(), bytes, access, flags, -1, 0) };
        let pages = mapped(keeping_errno(map), bytes)?;
        // The system may be set to use huge pages everywhere.
        self.advise_huge(pages, false);
        Some(pages)
    }

    unsafe fn unmap(&self, pages: Pages) -> bool {
        // SAFETY: the caller's promise.
        keeping_errno(|| unsafe { libc::munmap(pointer(pages), pages.bytes()) }) == 0
    }

    unsafe fn remap(&self, pages: Pages, bytes: usize) -> Option<Pages> {
        let (old, flags) = (pointer(pages), libc::MREMAP_MAYMOVE);
        // SAFETY: the caller's promise; the kernel chooses new addresses that nothing uses.
        let remap = || unsafe { libc::mremap(old, pages.bytes(), bytes, flags) };
        mapped(keeping_errno(remap), bytes)
    }

    unsafe fn purge(&self, pages: Pages) -> bool {
        // SAFETY: the caller's promise.
        let purge = || unsafe { libc::madvise(pointer(pages), pages.bytes(), libc::MADV_DONTNEED) };
        keeping_errno(purge) == 0
    }

    fn advise_huge(&self, pages: Pages, huge: bool) -> bool {
        let advice = if huge {
            libc::MADV_HUGEPAGE
        } else {
            libc::MADV_NOHUGEPAGE
        };
        // SAFETY: this advice changes no contents.
        keeping_errno(|| unsafe { libc::madvise(pointer(pages), pages.bytes(), advice) }) == 0
    }

    fn page_faults(&self) -> usize {
        // SAFETY: zeros are a valid `rusage`, and the call writes only that.
        keeping_errno(|| unsafe {
            let mut usage: libc::rusage = std::mem::zeroed();
            libc::getrusage(libc::RUSAGE_SELF, &mut usage);
            usage.ru_minflt as usize
        })
    }

    fn fence_all_threads(&self) -> bool {
        // SAFETY: these commands take no pointers.
        let call =
            |command: c_int| unsafe { libc::syscall(libc::SYS_membarrier, command, 0, 0) == 0 };
        keeping_errno(|| {
            call(libc::MEMBARRIER_CMD_PRIVATE_EXPEDITED)
                || call(libc::MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED)
                    && call(libc::MEMBARRIER_CMD_PRIVATE_EXPEDITED)
        })
    }

    fn now(&self) -> Duration {
        let mut time = libc::timespec::default();
        // SAFETY: `time` is valid for writes. This clock always exists, so `errno` stays.
        unsafe { libc::clock_gettime(libc::CLOCK_MONOTONIC, &mut time) };
        Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
    }

    fn current_thread(&self) -> Thread {
        // SAFETY: neither call takes arguments or can fail.
        let (process, id) = unsafe { (libc::getpid(), libc::syscall(libc::SYS_gettid) as i32) };
        Thread { process, id }
    }

    fn is_gone(&self, thread: Thread) -> bool {
        // After a fork that skipped the handlers, a live thread goes by its parent's numbers.
        // SAFETY: signal 0 only asks whether the thread exists.
        keeping_errno(|| unsafe {
            thread.process == libc::getpid()
                && libc::syscall(libc::SYS_tgkill, thread.process, thread.id, 0) != 0
                && last_error_is(libc::ESRCH)
        })
    }
}
