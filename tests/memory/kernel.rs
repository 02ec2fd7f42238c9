//! What the kernel says about this process, and memory straight from it.

use crate::common::{KIB, resident, status};
use std::collections::HashMap;
use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::ptr;

pub fn page_size() -> usize {
    // SAFETY: this only reads a constant.
    unsafe { libc::sysconf(libc::_SC_PAGESIZE) as usize }
}

/// Resident memory above what there was when this was made.
#[derive(Clone, Copy)]
pub struct Growth(usize);

impl Growth {
    pub fn from_now() -> Self {
        Self(resident())
    }

    pub fn now(self) -> usize {
        resident().saturating_sub(self.0)
    }

    pub fn peak(self) -> usize {
        (status("VmHWM:").saturating_sub(status("RssFile:")) * KIB).saturating_sub(self.0)
    }
}

pub fn page_faults() -> usize {
    // SAFETY: zeros are a valid `rusage`, and the call writes only that.
    unsafe {
        let mut usage: libc::rusage = std::mem::zeroed();
        assert_eq!(libc::getrusage(libc::RUSAGE_SELF, &mut usage), 0);
        usage.ru_minflt as usize
    }
}

/// How many bytes are resident in the pages of this range, or `None` if some are not mapped.
pub fn resident_in(start: *mut u8, size: usize) -> Option<usize> {
    let offset = start.addr() % page_size();
    let mut states = vec![0; (offset + size).div_ceil(page_size())];
    let first = start.wrapping_sub(offset).cast();
    // SAFETY: this writes one byte for each page, and `states` has as many.
    let mapped = unsafe { libc::mincore(first, offset + size, states.as_mut_ptr()) } == 0;
    mapped.then(|| states.iter().filter(|&state| state & 1 == 1).count() * page_size())
}

/// Bytes that RSS leaves out: the unmapped parts of huge pages that this process still maps in part.
/// `None` without the right to see page frames, which root has.
pub fn hidden_in_huge_pages() -> Option<usize> {
    const PRESENT: u64 = 1 << 63;
    const FRAME: u64 = (1 << 55) - 1;
    /// `KPF_ANON`, `KPF_COMPOUND_TAIL` and `KPF_THP`.
    const HUGE_PAGE_TAIL: u64 = 1 << 12 | 1 << 16 | 1 << 22;

    let flags = File::open("/proc/kpageflags").ok()?;
    let pagemap = File::open("/proc/self/pagemap").unwrap();
    let (page, pages_in_huge_page) = (page_size(), page_size() as u64 / 8);
    let mut mapped = HashMap::<u64, u64>::new();
    let mut entries = [[0; 8]; 512];
    let maps = fs::read_to_string("/proc/self/maps").unwrap();
    for line in maps.lines().filter(|line| line.contains(" rw-p ")) {
        let mut ends = line
            .split(['-', ' '])
            .map(|end| usize::from_str_radix(end, 16).unwrap() / page);
        let (start, end) = (ends.next().unwrap(), ends.next().unwrap());
        for first in (start..end).step_by(entries.len()) {
            let entries = &mut entries[..(end - first).min(512)];
            pagemap
                .read_exact_at(entries.as_flattened_mut(), first as u64 * 8)
                .unwrap();
            for entry in entries.iter().map(|&entry| u64::from_ne_bytes(entry)) {
                if entry & PRESENT != 0 {
                    *mapped
                        .entry((entry & FRAME) / pages_in_huge_page)
                        .or_default() += 1;
                }
            }
        }
    }
    // Without the right, every frame reads as 0.
    if mapped.keys().all(|&group| group == 0) {
        return None;
    }
    // The middle frame is a tail only in a page that covers the whole group.
    let is_huge = |group: u64| {
        let (middle, mut bits) = (group * pages_in_huge_page + pages_in_huge_page / 2, [0; 8]);
        flags.read_at(&mut bits, middle * 8).unwrap();
        u64::from_ne_bytes(bits) & HUGE_PAGE_TAIL == HUGE_PAGE_TAIL
    };
    let huge = mapped.iter().filter(|&(&group, _)| is_huge(group));
    Some(
        huge.map(|(_, &count)| pages_in_huge_page.saturating_sub(count) as usize * page)
            .sum(),
    )
}

/// Filled memory that no allocator knows of.
pub struct Mapping(*mut libc::c_void, usize);

impl Mapping {
    pub fn filled(size: usize) -> Self {
        let (access, kind) = (
            libc::PROT_READ | libc::PROT_WRITE,
            libc::MAP_PRIVATE | libc::MAP_ANONYMOUS,
        );
        // SAFETY: the kernel chooses a free place, and only that is written.
        unsafe {
            let start = libc::mmap(ptr::null_mut(), size, access, kind, -1, 0);
            assert_ne!(start, libc::MAP_FAILED);
            start.cast::<u8>().write_bytes(1, size);
            Self(start, size)
        }
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: this value owns the mapping, and lends no pointer to it.
        unsafe { libc::munmap(self.0, self.1) };
    }
}
