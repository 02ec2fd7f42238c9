//! What Linux says of this process.

use super::super::KIB;
use std::fs;
use std::io::Read;

/// It does not allocate, which would wake the heap.
fn read<'a>(path: &str, buffer: &'a mut [u8]) -> &'a str {
    let length = fs::File::open(path).unwrap().read(buffer).unwrap();
    str::from_utf8(&buffer[..length]).unwrap()
}

/// The number in a line of `/proc/self/status`.
pub fn status(field: &str) -> usize {
    let mut text = [0; 8192];
    let (_, rest) = read("/proc/self/status", &mut text)
        .split_once(field)
        .unwrap();
    rest.split_whitespace().next().unwrap().parse().unwrap()
}

/// There, `/proc/self/status` counts the emulator's own memory and thread too.
pub const EMULATED: bool = option_env!("TEST_RUNNER").is_some();

pub fn resident() -> usize {
    if EMULATED {
        resident_in_own_mappings()
    } else {
        status("RssAnon:") * KIB
    }
}

fn resident_in_own_mappings() -> usize {
    let mut text = [0; 256 * KIB];
    let anonymous = read("/proc/self/maps", &mut text)
        .lines()
        .filter(|line| line.contains(" rw-p ") && !line.contains('/'));
    let is_resident = |&page: &usize| {
        let mut state = 0;
        // SAFETY: this writes one byte for the one page.
        unsafe { libc::mincore(page as *mut _, 1, &mut state) == 0 && state & 1 == 1 }
    };
    let pages = anonymous.flat_map(|line| {
        let mut ends = line
            .split(['-', ' '])
            .map(|end| usize::from_str_radix(end, 16).unwrap());
        (ends.next().unwrap()..ends.next().unwrap()).step_by(4 * KIB)
    });
    pages.filter(is_resident).count() * 4 * KIB
}

/// Fails unless huge pages have been asked for on at least this many bytes. Whether the kernel grants them
/// is up to its settings and its free memory.
#[track_caller]
pub fn assert_huge_pages_asked_for(bytes: usize) {
    if EMULATED
        || cfg!(ndalloc_posix)
        || !fs::exists("/sys/kernel/mm/transparent_hugepage").unwrap()
    {
        return super::super::skip("huge pages cannot be asked for here");
    }
    let (mut size, mut advised) = (0, 0);
    for line in fs::read_to_string("/proc/self/smaps").unwrap().lines() {
        let mut words = line.split_whitespace();
        match words.next() {
            Some("Size:") => size = words.next().unwrap().parse::<usize>().unwrap() * KIB,
            Some("VmFlags:") if words.any(|flag| flag == "hg") => advised += size,
            _ => {}
        }
    }
    assert!(advised >= bytes, "only {advised} bytes are advised");
}

/// The test harness's main thread allocates once more after it has started a test, and then sleeps.
pub fn wait_for_harness() {
    let mut asleep = 0;
    for _ in 0..5000 {
        let is_asleep = read("/proc/self/status", &mut [0; 8192]).contains("(sleeping)");
        asleep = if is_asleep { asleep + 1 } else { 0 };
        if asleep == 3 {
            break;
        }
        std::thread::sleep(std::time::Duration::from_millis(1));
    }
}

pub fn threads() -> usize {
    status("Threads:") - usize::from(EMULATED)
}
