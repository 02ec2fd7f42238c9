//! How much memory this process uses and may use, from `/proc` and its control groups.

use super::file::read;
use super::keeping_errno;

/// The buffer for a list is on the stack of whichever thread allocates first, so it is small.
const LIST_BYTES: usize = 4096;

/// The container's limit, or else the machine's memory.
pub(crate) fn memory_size() -> usize {
    keeping_errno(|| {
        container_limit("")
            .unwrap_or(usize::MAX)
            .min(machine_memory())
    })
}

pub(super) fn page_size() -> usize {
    // SAFETY: this only reads what the kernel passed at start-up, and cannot fail.
    unsafe { libc::getauxval(libc::AT_PAGESZ) as usize }
}

pub(super) fn machine_memory() -> usize {
    // SAFETY: all zeros is a valid `sysinfo`, and the call writes only to `info`.
    unsafe {
        let mut info: libc::sysinfo = std::mem::zeroed();
        match libc::sysinfo(&mut info) {
            0 => info.totalram as usize * info.mem_unit as usize,
            _ => usize::MAX,
        }
    }
}

/// Whether the kernel counts every writable mapping against the machine's memory.
pub(super) fn commits_strictly() -> bool {
    read(format_args!("/proc/sys/vm/overcommit_memory"), &mut [0]) == Some("2")
}

/// The memory that the process has resident, if the system says.
pub fn resident_size() -> Option<usize> {
    let mut text = [0; 128];
    // Unlike `/proc/self`, this still works after the main thread has exited.
    let fields = read(format_args!("/proc/thread-self/statm"), &mut text)?;
    Some(fields.split(' ').nth(1)?.parse::<usize>().ok()? * page_size())
}

/// The file names that cgroup v1 or v2 uses.
struct Version {
    mount: &'static str,
    limits: &'static [&'static str],
    /// The line of `memory.stat` that has the lowest limit of the group and those above it.
    inherited_limit: Option<&'static str>,
    usage: &'static str,
    /// The lines of `memory.stat` that count what the kernel reclaims before it kills anything.
    reclaimable: &'static [&'static str],
}

const VERSION_1: Version = Version {
    mount: "/memory",
    limits: &["memory.limit_in_bytes"],
    inherited_limit: Some("hierarchical_memory_limit"),
    usage: "memory.usage_in_bytes",
    reclaimable: &["total_active_file", "total_inactive_file"],
};

const VERSION_2: Version = Version {
    mount: "",
    limits: &["memory.max", "memory.high"],
    inherited_limit: None,
    usage: "memory.current",
    reclaimable: &["active_file", "inactive_file", "slab_reclaimable"],
};

/// A control group, in the file tree under `root`.
struct Group<'a> {
    root: &'a str,
    version: &'a Version,
    name: &'a str,
}

impl Group<'_> {
    fn read<'a>(&self, file: &str, buffer: &'a mut [u8]) -> Option<&'a str> {
        let Self {
            root,
            version,
            name,
        } = self;
        read(
            format_args!("{root}/sys/fs/cgroup{}{name}/{file}", version.mount),
            buffer,
        )
    }

    fn number(&self, file: &str) -> Option<usize> {
        self.read(file, &mut [0; 32])?.trim().parse().ok()
    }

    /// The sum of those lines of `memory.stat` that have one of these names, if there are any.
    fn statistic(&self, names: &[&str]) -> Option<usize> {
        let mut text = [0; LIST_BYTES];
        let lines = self.read("memory.stat", &mut text)?.lines();
        let named = lines.filter_map(|line| {
            line.split_once(' ')
                .filter(|(name, _)| names.contains(name))
        });
        named
            .filter_map(|(_, bytes)| bytes.parse().ok())
            .reduce(usize::saturating_add)
    }

    /// Version 1 also reports a limit on a parent that the container cannot see, which is where ECS sets it.
    fn limit(&self) -> Option<usize> {
        let own = self
            .version
            .limits
            .iter()
            .filter_map(|file| self.number(file));
        let inherited = self
            .version
            .inherited_limit
            .and_then(|name| self.statistic(&[name]));
        own.chain(inherited).min()
    }

    fn unreclaimable(&self) -> Option<usize> {
        let reclaimable = self.statistic(self.version.reclaimable)?;
        Some(self.number(self.version.usage)?.saturating_sub(reclaimable))
    }
}

/// Visits this process's control group and all above it.
fn each_group(root: &str, mut visit: impl FnMut(&Group)) -> Option<()> {
    let mut list = [0; LIST_BYTES];
    let lines = read(format_args!("{root}/proc/self/cgroup"), &mut list)?.lines();
    for (controllers, name) in lines.filter_map(|line| line.split_once(':')?.1.split_once(':')) {
        let version = match controllers {
            "" => &VERSION_2,
            _ if controllers.split(',').any(|name| name == "memory") => &VERSION_1,
            _ => continue,
        };
        // Inside a container the group may be mounted at the root, whatever path the list gives, so
        // visit every prefix of the path.
        let name = name.trim_end_matches('/');
        for name in std::iter::successors(Some(name), |name| Some(name.rsplit_once('/')?.0)) {
            visit(&Group {
                root,
                version,
                name,
            });
        }
    }
    Some(())
}

/// The lowest limit on this process's control group or any above it.
fn container_limit(root: &str) -> Option<usize> {
    let mut lowest = None;
    each_group(root, |group| {
        lowest = lowest.into_iter().chain(group.limit()).min()
    });
    lowest
}

/// The unreclaimable memory and the limit of the cgroup that has the least room left. Limits of
/// `machine` bytes or more are ignored.
pub(super) fn fullest_group(root: &str, machine: usize) -> Option<(usize, usize)> {
    let mut fullest = None;
    each_group(root, |group| {
        let limit = group.limit().filter(|&limit| limit < machine);
        let figures = limit.and_then(|limit| Some((group.unreclaimable()?, limit)));
        let room = |&(used, limit): &(usize, usize)| limit.saturating_sub(used);
        fullest = fullest.into_iter().chain(figures).min_by_key(room);
    });
    fullest
}

#[cfg(all(test, not(loom)))]
mod tests {
    use std::fs;

    fn limit_with(list: &str, files: &[(&str, &str)]) -> Option<usize> {
        in_tree(list, files, super::container_limit)
    }

    fn in_tree<T>(list: &str, files: &[(&str, &str)], read: fn(&str) -> T) -> T {
        let root = tempfile::tempdir().unwrap();
        let in_mount = |&(path, text)| (format!("sys/fs/cgroup/{path}"), text);
        let list = ("proc/self/cgroup".to_owned(), list);
        for (path, text) in files.iter().map(in_mount).chain([list]) {
            let path = root.path().join(path);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, text).unwrap();
        }
        read(root.path().to_str().unwrap())
    }

    #[test]
    fn version_2_takes_the_lowest_limit_above_the_group() {
        let files = [
            ("pods/memory.max", "9000\n"),
            ("pods/a:b/memory.max", "5000\n"),
            ("pods/a:b/job/memory.max", "max\n"),
            ("pods/other/memory.max", "10\n"),
        ];
        assert_eq!(limit_with("0::/pods/a:b/job\n", &files), Some(5000));
    }

    #[test]
    fn version_2_counts_the_throttling_limit() {
        let files = [("memory.max", "9000\n"), ("memory.high", "7000\n")];
        assert_eq!(limit_with("0::/\n", &files), Some(7000));
    }

    #[test]
    fn version_1_is_found_when_the_group_is_mounted_at_the_top() {
        let list = "5:cpu,cpuacct:/docker/1f\n4:hugetlb,memory:/docker/1f\n0::/\n";
        let files = [("memory/memory.limit_in_bytes", "536870912\n")];
        assert_eq!(limit_with(list, &files), Some(512 << 20));
    }

    #[test]
    fn version_1_finds_the_limit_of_a_parent_that_is_out_of_sight() {
        let files = [
            ("memory/memory.limit_in_bytes", "9223372036854771712\n"),
            (
                "memory/memory.stat",
                "rss 7\nhierarchical_memory_limit 4096\n",
            ),
        ];
        assert_eq!(limit_with("9:memory:/ecs/task/app\n", &files), Some(4096));
    }

    #[test]
    fn the_fullest_group_is_found_and_what_the_kernel_can_reclaim_does_not_count() {
        let fullest = |root: &str| super::fullest_group(root, 10_000);
        let files = [
            ("a/memory.max", "9000\n"),
            ("a/memory.current", "8900\n"),
            (
                "a/memory.stat",
                "anon 8000\nfile 900\ninactive_file 600\nactive_file 200\n",
            ),
            ("a/b/memory.max", "5000\n"),
            ("a/b/memory.current", "5000\n"),
            (
                "a/b/memory.stat",
                "inactive_file 100\nslab_reclaimable 3900\n",
            ),
        ];
        assert_eq!(in_tree("0::/a/b\n", &files, fullest), Some((8100, 9000)));

        let mut files = [
            ("memory/memory.limit_in_bytes", "4000\n"),
            ("memory/memory.usage_in_bytes", "3900\n"),
            (
                "memory/memory.stat",
                "inactive_file 1\ntotal_inactive_file 400\n",
            ),
        ];
        assert_eq!(in_tree("4:memory:/\n", &files, fullest), Some((3500, 4000)));
        files[0].1 = "9223372036854771712\n";
        assert_eq!(in_tree("4:memory:/\n", &files, fullest), None);
    }

    #[test]
    fn missing_and_garbled_files_mean_no_limit() {
        assert_eq!(limit_with("0::/a\n", &[("a/memory.max", "max\n")]), None);
        assert_eq!(limit_with("nonsense", &[("memory.max", "1\n")]), None);
        assert_eq!(limit_with(&format!("0::/{}", "x".repeat(2000)), &[]), None);
    }
}
