//! The kernel's figures for this process's memory. Only Linux divides it by kind.

use std::fs::File;
use std::io::Read;
use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use ndalloc::entry::{resident_size, watch::page_size};
use rustc_hash::FxHashSet;

/// The bytes in a line such as `RssAnon:  12 kB`.
fn field(line: &str, name: &str) -> Option<u64> {
    let value = line.strip_prefix(name)?.strip_suffix("kB")?;
    Some(value.trim().parse::<u64>().ok()? << 10)
}

/// Empty if it cannot be read.
fn read(name: &str) -> String {
    // These files have no length, so `fs::read` would begin with several tiny reads.
    let mut bytes = Vec::with_capacity(4096);
    if cfg!(target_os = "linux") {
        let file = File::open(format!("/proc/self/{name}"));
        _ = file.and_then(|file| file.take(u64::MAX).read_to_end(&mut bytes));
    }
    String::from_utf8_lossy(&bytes).into()
}

#[derive(Clone, Copy, Default)]
pub(crate) struct Resident {
    /// With the pages of files, which the kernel can drop at any time.
    pub total: u64,
    pub anonymous: u64,
    pub shared: u64,
}

impl Resident {
    pub fn now() -> Self {
        /// The last figures for pages that are not anonymous, and for the shared ones among them.
        /// A race between two threads only costs another reading, or leaves one slightly old.
        static LAST: [AtomicU64; 2] = [const { AtomicU64::new(0) }; 2];
        let statm = read("statm");
        let mut figures = statm
            .split(' ')
            .skip(1)
            .map_while(|pages| pages.parse::<u64>().ok());
        let mut next = || Some(figures.next()? * page_size() as u64);
        let total = next().unwrap_or_else(|| resident_size().unwrap_or(0) as u64);
        let named = next().unwrap_or(0);
        // Only `status` tells shared memory from files, and it takes several times as long.
        if LAST[0].swap(named, Relaxed) != named {
            let shared = read("status")
                .lines()
                .find_map(|line| field(line, "RssShmem:"));
            LAST[1].store(shared.unwrap_or(0), Relaxed);
        }
        Self {
            total,
            anonymous: total.saturating_sub(named),
            shared: LAST[1].load(Relaxed),
        }
    }
}

/// How many minor page faults there have been. Copying a page after a fork is one.
pub(crate) fn page_faults() -> u64 {
    let stat = read("stat");
    let after_name = stat.rsplit(')').next().unwrap_or_default();
    (after_name.split_whitespace().nth(7)).map_or(0, |faults| faults.parse().unwrap_or(0))
}

#[derive(Default)]
pub(crate) struct Mapping {
    /// For shared memory: the offset, device and inode, which are the same in every process.
    pub segment: Option<String>,
    /// The resident part that is not anonymous.
    pub resident: u64,
    /// The part that no other process maps.
    pub exclusive: u64,
    /// The anonymous part that another process maps too, since a fork.
    pub inherited: u64,
}

/// This is slow: the kernel visits every page.
pub(crate) fn mappings() -> Vec<Mapping> {
    /// These lie on a tmpfs that is not mounted anywhere.
    const UNMOUNTED: [&str; 4] = ["/dev/zero", "/SYSV", "/memfd:", "[anon_shmem"];
    let (mounts, mut mappings) = (read("mountinfo"), Vec::<Mapping>::new());
    let tmpfs = mounts.lines().filter(|mount| mount.contains(" - tmpfs "));
    let tmpfs =
        FxHashSet::from_iter(tmpfs.filter_map(|mount| device(mount.split(' ').nth(2)?, 10)));
    for line in read("smaps").lines() {
        if !line.starts_with(|first: char| first.is_ascii_uppercase()) {
            let words = Vec::from_iter(line.split_whitespace());
            let is_shared = words.get(5).is_some_and(|path| {
                UNMOUNTED.iter().any(|start| path.starts_with(start))
                    || device(words[3], 16).is_some_and(|device| tmpfs.contains(&device))
            });
            mappings.push(Mapping {
                segment: is_shared.then(|| words[2..5].join(" ")),
                ..Mapping::default()
            });
        } else if let Some(mapping) = mappings.last_mut() {
            let value = |name| field(line, name).unwrap_or(0);
            mapping.resident += value("Rss:");
            mapping.exclusive += value("Private_Clean:") + value("Private_Dirty:");
            mapping.inherited += value("Shared_Dirty:");
            // This field comes after those. It is not 0 in shared memory that is mapped privately.
            if let Some(anonymous) = field(line, "Anonymous:") {
                mapping.inherited = mapping.inherited.min(anonymous);
                mapping.resident = mapping.resident.saturating_sub(anonymous);
            }
        }
    }
    mappings
}

/// From `major:minor`.
fn device(text: &str, radix: u32) -> Option<[u32; 2]> {
    let (major, minor) = text.split_once(':')?;
    let number = |digits| u32::from_str_radix(digits, radix).ok();
    Some([number(major)?, number(minor)?])
}

/// None where we cannot tell.
pub(crate) fn is_alive(process: u32) -> Option<bool> {
    cfg!(target_os = "linux").then(|| Path::new(&format!("/proc/{process}")).exists())
}
