//! The [`System`] for Linux. It uses only calls that Docker's and systemd's usual seccomp filters
//! allow.

use super::file::File;
use super::{container, keeping_errno};
use crate::address::{HUGE_PAGE, KIB, PAGE, Pages, round_up};
use crate::os::unix::{advise, pointer};
use crate::os::{System, Thread, Touch, unix};
use libc::{c_int, c_void};
use std::sync::atomic::{AtomicU8, Ordering::Relaxed};
use std::time::Duration;
use std::{io, ptr};

pub(crate) struct Os;

fn mapped(address: *mut c_void, bytes: usize) -> Option<Pages> {
    (address != libc::MAP_FAILED).then(|| Pages::at(address.expose_provenance(), bytes))
}

fn last_error_is(code: c_int) -> bool {
    io::Error::last_os_error().raw_os_error() == Some(code)
}

/// Whether a new mapping is locked, which makes the kernel refuse to purge it.
///
/// # Safety
/// Nothing has been written to the pages.
unsafe fn is_locked(pages: Pages) -> bool {
    // SAFETY: nothing has been written to the pages, so no contents are lost. The call is raw so
    // that wrappers of `madvise` do not see this probe.
    let purge = || unsafe {
        libc::syscall(
            libc::SYS_madvise,
            pages.start,
            pages.bytes(),
            libc::MADV_DONTNEED,
        )
    };
    keeping_errno(|| purge() != 0 && last_error_is(libc::EINVAL))
}

/// Tests `MADV_DONTNEED` on a scratch page. `None` if it is refused, as it is under `mlockall`.
/// False if it succeeds but does not zero the page, as under `qemu-user` before 7.1.
fn try_purge() -> Option<bool> {
    let page = Os.map_metadata(Os.page_size())?;
    let byte = page.first_block().as_ptr();
    // SAFETY: the page is new, and nobody else knows of it.
    unsafe {
        byte.write_volatile(1);
        let works = advise(page, libc::MADV_DONTNEED).then(|| byte.read_volatile() == 0);
        Os.unmap(page);
        works
    }
}

/// A fact about the system, which is found out once.
struct Fact(AtomicU8, fn() -> Option<bool>);

impl Fact {
    const UNKNOWN: u8 = 2;

    fn holds(&self) -> bool {
        // `Relaxed` is enough, because threads that race to find it out get the same answer.
        if self.0.load(Relaxed) == Self::UNKNOWN {
            self.0
                .store(self.1().map_or(Self::UNKNOWN, u8::from), Relaxed);
        }
        self.0.load(Relaxed) == 1
    }
}

static PURGE_GIVES_ZEROS: Fact = Fact(AtomicU8::new(Fact::UNKNOWN), try_purge);
static COMMITS_STRICTLY: Fact = Fact(AtomicU8::new(Fact::UNKNOWN), || {
    Some(container::commits_strictly())
});

impl System for Os {
    fn page_size(&self) -> usize {
        container::page_size()
    }

    fn cores(&self) -> usize {
        // SAFETY: all zeros is a valid `cpu_set_t`, and the call writes only to `set`. It fails
        // with more than 1,024 cores.
        keeping_errno(|| unsafe {
            let mut set: libc::cpu_set_t = std::mem::zeroed();
            match libc::sched_getaffinity(unix::process_id() as i32, size_of_val(&set), &mut set) {
                0 => libc::CPU_COUNT(&set) as usize,
                _ => libc::CPU_SETSIZE as usize,
            }
        })
    }

    fn address_limit(&self) -> Option<usize> {
        let limits =
            [libc::RLIMIT_AS, libc::RLIMIT_DATA].map(|name| unix::resource_limit(name as c_int));
        // Under `mlockall`, reserved addresses count against `RLIMIT_MEMLOCK`.
        let is_counted = COMMITS_STRICTLY.holds() || try_purge().is_none();
        let machine = is_counted.then(|| keeping_errno(container::machine_memory));
        limits.into_iter().chain([machine]).flatten().min()
    }

    fn reserve(&self, bytes: usize) -> Option<Pages> {
        // `mprotect` and `madvise` split a mapping into several VMAs, and `mremap` needs them
        // merged again. The kernel merges them only if the mapping was written to before the split.
        // So we write to one page, make it inaccessible, and grow it with `mremap`. Unlike a plain
        // `PROT_NONE` mapping, this also fails the overcommit check wherever glibc's `mmap` would.
        let seed = self.map_metadata(self.page_size())?;
        let align = if bytes.is_multiple_of(HUGE_PAGE) {
            HUGE_PAGE
        } else {
            seed.bytes()
        };
        // SAFETY: the mapping is new, and nobody else knows of it. If unmapping fails, only addresses and
        // one page are lost.
        unsafe {
            seed.first_block().as_ptr().write_volatile(0);
            keeping_errno(|| libc::mprotect(pointer(seed), seed.bytes(), libc::PROT_NONE));
            let Some(wide) = self.remap(seed, bytes + align) else {
                self.unmap(seed);
                return None;
            };
            let pages = Pages::at(round_up(wide.start + 1, align), bytes);
            let (head, tail) = (
                Pages::between(wide.start, pages.start),
                Pages::between(pages.end, wide.end),
            );
            let _ = (self.unmap(head), tail.is_empty() || self.unmap(tail));
            Some(pages)
        }
    }

    fn commit(&self, pages: Pages) -> bool {
        unix::make_usable(pages)
    }

    unsafe fn decommit(&self, pages: Pages) -> bool {
        let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_FIXED;
        // SAFETY: the pages are ours, and nothing needs them, as this function requires.
        let map =
            || unsafe { libc::mmap(pointer(pages), pages.bytes(), libc::PROT_NONE, flags, -1, 0) };
        let is_done = keeping_errno(map) != libc::MAP_FAILED;
        self.advise_huge(pages, false);
        is_done
    }

    fn map_metadata(&self, bytes: usize) -> Option<Pages> {
        // Without `MAP_NORESERVE`, so that the kernel refuses what it would refuse to glibc.
        let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS;
        // SAFETY: the kernel chooses addresses that nothing uses.
        let map = || unsafe { libc::mmap(ptr::null_mut(), bytes, libc::PROT_NONE, flags, -1, 0) };
        let pages = mapped(keeping_errno(map), bytes)?;
        // With THP set to `always`, the kernel would otherwise put this on huge pages.
        self.advise_huge(pages, false);
        // Most metadata is never touched. Under `mlockall`, committing would make all of it
        // resident, so `MLOCK_ONFAULT` locks each page only when it is touched.
        // SAFETY: the mapping is new, and nobody else knows of it.
        unsafe {
            if bytes > self.page_size() && is_locked(pages) {
                keeping_errno(|| {
                    libc::syscall(libc::SYS_mlock2, pages.start, bytes, libc::MLOCK_ONFAULT)
                });
            }
            if !self.commit(pages) {
                self.unmap(pages);
                return None;
            }
        }
        Some(pages)
    }

    unsafe fn unmap(&self, pages: Pages) -> bool {
        // SAFETY: nothing uses the pages again, as this function requires.
        keeping_errno(|| unsafe { libc::munmap(pointer(pages), pages.bytes()) }) == 0
    }

    unsafe fn remap(&self, pages: Pages, bytes: usize) -> Option<Pages> {
        let (old, flags) = (pointer(pages), libc::MREMAP_MAYMOVE);
        // SAFETY: nothing uses the old addresses again, and the kernel chooses new addresses that nothing uses.
        let remap = || unsafe { libc::mremap(old, pages.bytes(), bytes, flags) };
        mapped(keeping_errno(remap), bytes)
    }

    unsafe fn purge(&self, pages: Pages) -> bool {
        // SAFETY: nothing needs the contents, as this function requires.
        PURGE_GIVES_ZEROS.holds() && unsafe { advise(pages, libc::MADV_DONTNEED) }
    }

    fn has_zero_page(&self) -> bool {
        true
    }

    fn has_huge_pages(&self) -> bool {
        self.page_size() == PAGE
    }

    fn advise_huge(&self, pages: Pages, huge: bool) -> bool {
        let advice = if huge {
            libc::MADV_HUGEPAGE
        } else {
            libc::MADV_NOHUGEPAGE
        };
        // SAFETY: this advice changes no contents.
        unsafe { advise(pages, advice) }
    }

    fn split_huge_page(&self, chunk: Pages) {
        // From Linux 5.4, `MADV_COLD` on part of a huge page splits it. We mark both ends of the
        // chunk, because after `mremap` they can lie in different huge pages.
        for start in [chunk.start, chunk.end - self.page_size()] {
            // SAFETY: this advice changes no contents.
            unsafe { advise(Pages::at(start, self.page_size()), libc::MADV_COLD) };
        }
    }

    fn reset_advice(&self, pages: Pages) {
        for advice in [libc::MADV_DOFORK, libc::MADV_KEEPONFORK, libc::MADV_DODUMP] {
            // SAFETY: each of these restores a default, and changes no contents.
            unsafe { advise(pages, advice) };
        }
        self.commit(pages);
    }

    fn residency(&self, touch: Touch) -> impl Fn(Pages) -> usize {
        // systemd's usual filter kills a process for `mincore`. The page table has a word for each page.
        // A page that was only read is present, but it is the shared page of zeros, and so not exclusive.
        const PRESENT: u64 = 1 << 63;
        const EXCLUSIVE: u64 = 1 << 56;
        let bit = match touch {
            Touch::Written => EXCLUSIVE,
            Touch::ReadOrWritten => PRESENT,
        };
        let (table, page) = (
            File::open(format_args!("/proc/thread-self/pagemap")),
            self.page_size(),
        );
        move |pages| {
            let (mut words, pages) = ([[0; 8]; HUGE_PAGE / PAGE], pages.inner(page));
            let words = &mut words[..pages.bytes().min(HUGE_PAGE) / page];
            (table.as_ref())
                .map(|table| table.read_at(words.as_flattened_mut(), pages.start / page * 8));
            let is_resident = |word: &&[u8; 8]| u64::from_ne_bytes(**word) & bit != 0;
            words.iter().filter(is_resident).count() * page
        }
    }

    fn process_peak(&self) -> usize {
        unix::peak_rss(libc::RUSAGE_THREAD, KIB)
    }

    fn process_resident(&self) -> Option<usize> {
        container::resident_size()
    }

    unsafe fn prepare_to_watch(&self, may_close_files: bool) -> bool {
        // This gives the thread an empty table of descriptors, of its own (Linux 5.9).
        let flags = libc::CLOSE_RANGE_UNSHARE;
        // SAFETY: no code on this thread needs a descriptor, and other threads keep theirs.
        may_close_files
            && keeping_errno(|| unsafe { libc::syscall(libc::SYS_close_range, 0, u32::MAX, flags) })
                == 0
    }

    fn container_use(&self) -> Option<(usize, usize)> {
        container::fullest_group("", keeping_errno(container::machine_memory))
    }

    fn fence_all_threads(&self) -> bool {
        unix::membarrier()
    }

    fn now(&self) -> Duration {
        unix::now()
    }

    fn current_thread(&self) -> Thread {
        // SAFETY: `gettid` takes no arguments and cannot fail.
        let id = unsafe { libc::syscall(libc::SYS_gettid) as i32 };
        let process = unix::process_id() as i32;
        Thread { process, id }
    }

    fn is_gone(&self, thread: Thread) -> bool {
        // After a fork that ran no handlers, the surviving thread is still recorded under the
        // parent's pid and tid, so the pid is checked too.
        // SAFETY: signal 0 only asks whether the thread exists.
        keeping_errno(|| unsafe {
            thread.process == unix::process_id() as i32
                && libc::syscall(libc::SYS_tgkill, thread.process, thread.id, 0) != 0
                && last_error_is(libc::ESRCH)
        })
    }
}
