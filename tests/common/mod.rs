//! What the tests of the process's heap share. Including it makes ndalloc the global allocator.

#![allow(dead_code, reason = "each test file uses a part")]

pub mod concurrent;
mod os;

#[allow(unused_imports, reason = "each test file uses a part")]
pub use os::*;

use ndalloc::NdAlloc;
use std::alloc::{GlobalAlloc, Layout};
use std::io::Write;
use std::path::PathBuf;
use std::process::{Command, Output};
use std::time::Duration;
use std::{env, slice, thread};

#[global_allocator]
static GLOBAL: NdAlloc = NdAlloc;

pub const KIB: usize = 1 << 10;
pub const MIB: usize = 1 << 20;

/// Runs `body` in a process of its own, with these variables set, and gives what that process did. In
/// that process it does not return.
pub fn output_of(variables: &[(&str, &str)], body: impl FnOnce()) -> Output {
    const MARK: &str = "TEST_RUNS_ALONE";
    if env::var_os(MARK).is_some() {
        wait_for_harness();
        body();
        println!("{MARK}");
        // SAFETY: no other thread is exiting. Unlike Rust's, this one runs exit handlers on Windows too.
        unsafe { libc::exit(0) };
    }
    // Under an emulator, the new process needs the same runner.
    let runner = env::var("TEST_RUNNER").unwrap_or_default();
    let mut words = (runner.split_whitespace().map(PathBuf::from)).chain(env::current_exe());
    let output = Command::new(words.next().unwrap())
        .args(words)
        .args([
            thread::current().name().unwrap(),
            "--exact",
            "--nocapture",
            "--include-ignored",
        ])
        .env(MARK, "1")
        .envs(variables.iter().copied())
        .output()
        .unwrap();
    let finished = String::from_utf8_lossy(&output.stdout).contains(MARK);
    assert_eq!(finished, output.status.success(), "{output:?}");
    output
}

/// As [`output_of`], for a body that must succeed. The result is what it wrote to standard error.
pub fn alone(variables: &[(&str, &str)], body: impl FnOnce()) -> String {
    let output = output_of(variables, body);
    let errors = String::from_utf8_lossy(&output.stderr).into_owned();
    assert!(output.status.success(), "{}\n{errors}", output.status);
    if let Some(reason) = errors
        .lines()
        .find_map(|line| line.strip_prefix("skipped: "))
    {
        skip(reason);
    }
    errors
}

/// Waits up to 10 s for something that must happen by itself. That memory goes back within 2 s is checked
/// on a fake clock, in `src/process/background/tests/promise.rs`.
#[track_caller]
pub fn eventually(what: &str, condition: impl Fn() -> bool) {
    // Naps are counted, and not the clock, so that a machine that stalls does not fail the test.
    for _ in 0..500 {
        if condition() {
            return;
        }
        thread::sleep(Duration::from_millis(20));
    }
    panic!("{what}: {:?}", ndalloc::stats());
}

/// Says that a test is left out on this machine. The harness would hide what `eprintln!` says.
pub fn skip(reason: &str) {
    let line = format!("skipped: {reason}\n");
    std::io::stderr().write_all(line.as_bytes()).unwrap();
}

/// A size for which each doubling is equally likely.
pub fn log_uniform(random: &mut fastrand::Rng, low: usize, high: usize) -> usize {
    (low as f64 * (high as f64 / low as f64).powf(random.f64())) as usize
}

/// Blocks of such sizes that, with the list of them, add up to `total`.
pub fn fill(seed: u64, total: usize, low: usize, high: usize) -> Vec<Filled> {
    let random = &mut fastrand::Rng::with_seed(seed);
    let (mut blocks, mut bytes) = (Vec::new(), 0);
    while bytes < total {
        let size = log_uniform(random, low, high);
        blocks.push(Filled::new(size, 8, false, random.u8(1..)));
        bytes += size + size_of::<Filled>();
    }
    blocks
}

/// A block full of one byte, which is checked whenever it is resized or dropped.
pub struct Filled {
    start: *mut u8,
    layout: Layout,
    byte: u8,
}

// SAFETY: it owns its block.
unsafe impl Send for Filled {}

impl Filled {
    pub fn new(size: usize, align: usize, zeroed: bool, byte: u8) -> Self {
        Self::try_new(size, align, zeroed, byte).expect("memory")
    }

    pub fn try_new(size: usize, align: usize, zeroed: bool, byte: u8) -> Option<Self> {
        let layout = Layout::from_size_align(size, align).unwrap();
        // SAFETY: no test asks for size 0.
        let start = unsafe {
            if zeroed {
                NdAlloc.alloc_zeroed(layout)
            } else {
                NdAlloc.alloc(layout)
            }
        };
        if start.is_null() {
            return None;
        }
        let mut block = Self {
            start,
            layout,
            byte: 0,
        };
        block.check(if zeroed { size } else { 0 });
        block.byte = byte;
        block.fill_from(0);
        Some(block)
    }

    pub fn resize(&mut self, size: usize) {
        assert!(self.try_resize(size));
    }

    pub fn try_resize(&mut self, size: usize) -> bool {
        let kept = size.min(self.layout.size());
        // SAFETY: this is the block's layout.
        let start = unsafe { NdAlloc.realloc(self.start, self.layout, size) };
        if !start.is_null() {
            self.start = start;
            self.layout = Layout::from_size_align(size, self.layout.align()).unwrap();
            self.fill_from(kept);
        }
        !start.is_null()
    }

    pub fn start(&self) -> *mut u8 {
        self.start
    }

    fn fill_from(&mut self, offset: usize) {
        assert!(self.start.addr().is_multiple_of(self.layout.align()));
        // SAFETY: this stays within the block.
        unsafe {
            self.start
                .add(offset)
                .write_bytes(self.byte, self.layout.size() - offset)
        };
    }

    fn check(&self, length: usize) {
        // SAFETY: this much of the block has been written.
        let bytes = unsafe { slice::from_raw_parts(self.start, length) };
        let same =
            |(&first, rest): (&u8, &[u8])| first == self.byte && rest == &bytes[..rest.len()];
        assert!(
            bytes.split_first().is_none_or(same),
            "a block of {:?} has changed",
            self.layout
        );
    }
}

impl Drop for Filled {
    fn drop(&mut self) {
        self.check(self.layout.size());
        // SAFETY: this is the block's layout.
        unsafe { NdAlloc.dealloc(self.start, self.layout) };
    }
}
