//! Turns return addresses into functions, files and lines. This allocates, and reads the program's files.

use super::pprof::Frame;
use std::collections::BTreeMap;
use std::ptr;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};

/// How many threads are inside `backtrace`. It has a lock and a cache, which a fork would copy in
/// mid-use.
static RESOLVING: AtomicUsize = AtomicUsize::new(0);

/// Set in a child that was forked while `RESOLVING` was not 0. It cannot use `backtrace`, so it
/// names frames by file and offset.
static IS_LOCKED_FOR_GOOD: AtomicBool = AtomicBool::new(false);

fn in_backtrace(call: impl FnOnce()) {
    // If this is a child of a fork that ran no handlers, starting sets `IS_LOCKED_FOR_GOOD`.
    crate::process::start();
    if !IS_LOCKED_FOR_GOOD.load(SeqCst) {
        RESOLVING.fetch_add(1, SeqCst);
        call();
        RESOLVING.fetch_sub(1, SeqCst);
    }
}

pub(super) fn forget_other_threads() {
    if RESOLVING.load(SeqCst) > 0 {
        IS_LOCKED_FOR_GOOD.store(true, SeqCst);
    }
}

/// Looks each address up once.
pub(super) struct Symbols(BTreeMap<usize, Vec<Frame>>);

impl Symbols {
    pub(super) const fn new() -> Self {
        Self(BTreeMap::new())
    }

    /// The frames of a stack, inlined ones too, from the innermost that is the program's own.
    pub(super) fn frames(&mut self, stack: &[usize]) -> Vec<Frame> {
        let mut frames = Vec::new();
        for &address in stack {
            frames.extend_from_slice(self.0.entry(address).or_insert_with(|| resolve(address)));
        }
        let plumbing = frames.iter().take_while(|frame| is_plumbing(frame));
        // Cut after the last frame that allocates. Frames from `core` may lie between those that
        // do.
        let last = plumbing
            .enumerate()
            .filter(|(_, frame)| allocates(frame))
            .last();
        frames.split_off(last.map_or(0, |(index, _)| index + 1))
    }

    /// Frees the parsed debugging information, which can be larger than the program's own data.
    pub(super) fn release_files(&self) {
        in_backtrace(backtrace::clear_symbol_cache);
    }
}

fn is_in(frame: &Frame, crates: &[&str]) -> bool {
    let name = &frame.function;
    let owner = name.trim_start_matches('<');
    let as_trait = name.split_once(" as ").map_or("", |(_, name)| name);
    let is_ours = |name: &str| crates.iter().any(|prefix| name.starts_with(prefix));
    // `<T as alloc::..>` belongs to the trait's crate, but `<user::Type as core::..>` belongs to
    // the type's.
    is_ours(owner)
        || is_ours(as_trait)
            && !owner
                .split(' ')
                .next()
                .is_some_and(|own| own.contains("::"))
}

/// Whether it is ours or the unwinder's, or one of the standard library's containers.
fn allocates(frame: &Frame) -> bool {
    const MALLOC: [&str; 5] = [
        "malloc",
        "calloc",
        "realloc",
        "posix_memalign",
        "aligned_alloc",
    ];
    // The last two are the mangled names of C++'s `new` and `new[]`.
    let prefixes = [
        "ndalloc",
        "libndalloc",
        "backtrace::",
        "__rust",
        "alloc::",
        "_Znw",
        "_Zna",
    ];
    is_in(frame, &prefixes) || MALLOC.contains(&&*frame.function)
}

fn is_plumbing(frame: &Frame) -> bool {
    allocates(frame) || is_in(frame, &["core::"])
}

fn resolve(address: usize) -> Vec<Frame> {
    let mut frames = Vec::new();
    let add = |symbol: &backtrace::Symbol| {
        frames.extend(symbol.name().map(|name| Frame {
            // The alternate form leaves out the hash.
            function: format!("{name:#}"),
            file: (symbol.filename()).map_or_else(String::new, |file| file.display().to_string()),
            line: symbol.lineno().unwrap_or(0),
        }));
    };
    in_backtrace(|| backtrace::resolve(ptr::without_provenance_mut(address), add));
    if frames.is_empty() {
        frames.push(Frame {
            function: place_in_file(address).unwrap_or_else(|| format!("{address:#x}")),
            ..Frame::default()
        });
    }
    frames
}

/// `file+offset`, which `addr2line` can look up in a copy that was not stripped.
fn place_in_file(address: usize) -> Option<String> {
    let (file, start) = crate::os::file_at(address)?;
    Some(format!(
        "{}+{:#x}",
        file.file_name()?.display(),
        address - start
    ))
}
