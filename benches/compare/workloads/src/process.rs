//! What the kernel says about this process.

use std::fs::File;
use std::io::{Cursor, Read, Write};
use std::time::Instant;

use serde_json::{Value, json};

/// Times `work` and counts its page faults. The peak is that of the whole process.
///
/// `work` returns a digest of what it computed, which must not depend on the allocator.
pub fn timed(work: impl FnOnce() -> u64) -> Value {
    let (faults_before, start) = (page_faults(), Instant::now());
    let result = work();
    let (elapsed, faults) = (start.elapsed(), page_faults() - faults_before);
    json!({"time": elapsed.as_secs_f64(), "peak": peak(), "faults": faults, "result": result})
}

/// Has the runner measure this process from outside, and waits for a line of input that says it has.
///
/// Does not allocate, as the standard streams would.
pub fn mark(name: &str) {
    let mut line = Cursor::new([0; 64]);
    writeln!(line, "mark {name} {}", std::process::id()).expect("the name is short");
    let (length, mut line) = (line.position() as usize, line.into_inner());
    // SAFETY: both calls stay within `line`.
    unsafe {
        assert_eq!(
            libc::write(1, line.as_ptr().cast(), length),
            length as isize
        );
        assert!(libc::read(0, line.as_mut_ptr().cast(), 1) >= 0);
    }
}

/// Resident bytes.
pub fn resident() -> i64 {
    status("VmRSS:")
}

/// The most resident bytes so far. Unlike `ru_maxrss`, this does not carry over from the parent.
pub fn peak() -> i64 {
    status("VmHWM:")
}

/// Does not allocate, since any call could wake the allocator whose rest is being measured.
fn status(field: &str) -> i64 {
    let mut buffer = [0; 4096];
    let length = File::open("/proc/self/status")
        .and_then(|mut file| file.read(&mut buffer))
        .expect("/proc is mounted");
    let text = str::from_utf8(&buffer[..length]).expect("the status is text");
    let kib = text.lines().find_map(|line| line.strip_prefix(field));
    kib.and_then(|kib| kib.trim_end_matches("kB").trim().parse::<i64>().ok())
        .expect("the status has this field, in kB")
        * 1024
}

fn page_faults() -> i64 {
    // SAFETY: `rusage` is all integers, and `getrusage` is given a whole one to fill.
    let usage = unsafe {
        let mut usage = std::mem::zeroed();
        libc::getrusage(libc::RUSAGE_SELF, &mut usage);
        usage
    };
    usage.ru_minflt + usage.ru_majflt
}
