//! How much memory this process may use: its container's limit, or else the machine's memory.

use super::keeping_errno;
use std::fmt::Arguments;
use std::io::Write;

/// Room for a path, and for `/proc/self/cgroup`. Both are on the stack of some thread's first call.
const PATH_BYTES: usize = 1024;
const LIST_BYTES: usize = 4096;

pub(crate) fn memory_size() -> usize {
    keeping_errno(|| {
        // SAFETY: zeros are a valid `sysinfo`, and the call writes only that.
        let machine = unsafe {
            let mut info: libc::sysinfo = std::mem::zeroed();
            (libc::sysinfo(&mut info) == 0).then(|| info.totalram as usize * info.mem_unit as usize)
        };
        let sizes = [machine, container_limit("")];
        sizes.into_iter().flatten().min().unwrap_or(usize::MAX)
    })
}

/// Whether the kernel counts every writable mapping against the machine's memory.
pub(super) fn commits_strictly() -> bool {
    read(format_args!("/proc/sys/vm/overcommit_memory"), &mut [0]) == Some("2")
}

/// The lowest limit on this process's control group or any above it, in the file tree under `root`.
fn container_limit(root: &str) -> Option<usize> {
    let mut list = [0; LIST_BYTES];
    let list = read(format_args!("{root}/proc/self/cgroup"), &mut list)?;
    let lowest_in_hierarchy = |line: &str| {
        let (controllers, group) = line.split_once(':')?.1.split_once(':')?;
        let (mount, files): (_, &[_]) = if controllers.is_empty() {
            ("", &["memory.max", "memory.high"])
        } else if controllers.split(',').any(|name| name == "memory") {
            ("/memory", &["memory.limit_in_bytes"])
        } else {
            return None;
        };
        // A container may see its group at the top of the mount, whatever the list calls it.
        let group = group.trim_end_matches('/');
        let groups = std::iter::successors(Some(group), |group| Some(group.rsplit_once('/')?.0));
        let limit = |(group, file)| {
            let path = format_args!("{root}/sys/fs/cgroup{mount}{group}/{file}");
            read(path, &mut [0; 32])?.trim().parse().ok()
        };
        let places = groups.flat_map(|group| files.iter().map(move |file| (group, file)));
        places.filter_map(limit).min()
    };
    list.lines().filter_map(lowest_in_hierarchy).min()
}

/// The start of a text file.
fn read<'a>(path: Arguments, buffer: &'a mut [u8]) -> Option<&'a str> {
    let mut c_path = [0_u8; PATH_BYTES];
    write!(&mut c_path[..], "{path}\0").ok()?;
    // Raw calls, because a preloaded wrapper of `open` may allocate, and a thread must not be
    // cancelled in here.
    // SAFETY: the path ends in NUL, `buffer` is valid for its length, and the file is ours to close.
    let length = unsafe {
        let flags = libc::O_RDONLY | libc::O_CLOEXEC;
        let file = libc::syscall(libc::SYS_openat, libc::AT_FDCWD, c_path.as_ptr(), flags);
        if file < 0 {
            return None;
        }
        let length = libc::syscall(libc::SYS_read, file, buffer.as_mut_ptr(), buffer.len());
        libc::syscall(libc::SYS_close, file);
        length
    };
    str::from_utf8(buffer.get(..usize::try_from(length).ok()?)?).ok()
}

#[cfg(all(test, not(loom)))]
mod tests {
    use std::fs;

    fn limit_with(list: &str, files: &[(&str, &str)]) -> Option<usize> {
        let root = tempfile::tempdir().unwrap();
        let in_mount = |&(path, text)| (format!("sys/fs/cgroup/{path}"), text);
        let list = ("proc/self/cgroup".to_owned(), list);
        for (path, text) in files.iter().map(in_mount).chain([list]) {
            let path = root.path().join(path);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, text).unwrap();
        }
        super::container_limit(root.path().to_str().unwrap())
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
    fn missing_and_garbled_files_mean_no_limit() {
        assert_eq!(limit_with("0::/a\n", &[("a/memory.max", "max\n")]), None);
        assert_eq!(limit_with("nonsense", &[("memory.max", "1\n")]), None);
        assert_eq!(limit_with(&format!("0::/{}", "x".repeat(2000)), &[]), None);
    }
}
