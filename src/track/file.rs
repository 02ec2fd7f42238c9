//! `NDALLOC_PROFILE`: profiles the whole run of a program, and keeps a file up to date.
//!
//! The background thread saves the file, because looking up names takes locks that the caller of an
//! allocation may hold.

use super::profile::{HeapProfile, encode};
use super::samples::HAS_CHANGED;
use super::saving;
use super::symbols::Symbols;
use crate::os::{self, Os, System};
use crate::policy::tracking::{DEFAULT_INTERVAL, SAVE_CREDIT, SAVE_PERIOD, SAVE_SHARE};
use crate::process::sweeper::{CHORE, Chore};
use crate::process::{self, host};
use crate::settings::{parse_size, variable};
use crate::sync::{Lock, Recover};
use std::sync::OnceLock;
use std::time::Duration;
use std::{fs, io, mem, path, process::id};

/// Stands for the process id in the file's name.
const PID: &str = "{pid}";

/// The file's absolute path, and the process that read the variable.
static FILE: OnceLock<(String, u32)> = OnceLock::new();

/// Only the background thread and the exit handler take this lock, and hold it while they save.
static SAVER: Lock<Saver> = Lock::new(Saver::due_at(Duration::ZERO));

struct Saver {
    symbols: Symbols,
    due_at: Duration,
    /// When the saves so far will have taken no more than their share of the time.
    paid_at: Duration,
}

impl Recover for Saver {
    fn recover(&mut self) {
        mem::forget(mem::replace(self, Self::due_at(Duration::ZERO)));
    }
}

impl Saver {
    const fn due_at(due_at: Duration) -> Self {
        Self {
            symbols: Symbols::new(),
            due_at,
            paid_at: Duration::ZERO,
        }
    }

    /// Replaces the file in one step, so that a reader never finds half of it.
    fn save(&mut self, path: &str) -> io::Result<()> {
        let bytes = encode(&mut self.symbols);
        if !is_replaceable(path) {
            return fs::write(path, bytes);
        }
        let draft = format!("{path}.{}.tmp", id());
        let outcome = fs::write(&draft, bytes).and_then(|()| fs::rename(&draft, path));
        outcome.inspect_err(|_| _ = fs::remove_file(&draft))
    }
}

/// False for a pipe, a device or a link, which is written only once, at exit.
fn is_replaceable(path: &str) -> bool {
    fs::symlink_metadata(path).map_or(true, |found| found.is_file())
}

/// The pattern of this process's file. A forked child has one only if it gets a name of its own.
fn own_file() -> Option<&'static str> {
    let (path, first) = FILE.get()?;
    (path.contains(PID) || *first == id()).then_some(path)
}

os::at_load! {
    process::on_load();
    if host::get().is_none() {
        start();
    }
}

fn start() {
    let read = |text: &str| Ok(path::absolute(text.trim()).unwrap_or(text.into()));
    let Some(path) = variable(c"NDALLOC_PROFILE", read) else {
        return;
    };
    let interval = variable(c"NDALLOC_PROFILE_INTERVAL", |text| parse_size(text, 0));
    let interval = interval.map_or(DEFAULT_INTERVAL, |bytes| bytes.unwrap_or(usize::MAX));
    let profile = HeapProfile::with_interval(interval).or_else(|error| {
        os::warn(format_args!("ignoring NDALLOC_PROFILE_INTERVAL: {error}"));
        HeapProfile::start()
    });
    mem::forget(profile);
    SAVER.lock().due_at = Os.now() + SAVE_PERIOD;
    _ = FILE.set((path.to_string_lossy().into(), id()));
    _ = CHORE.set(Chore { is_pending, run });
}

fn is_pending() -> bool {
    HAS_CHANGED.get() != 0 && own_file().is_some()
}

fn run() {
    let (mut saver, start) = (SAVER.lock(), Os.now());
    if let Some(path) = own_file().filter(|_| is_pending() && start >= saver.due_at) {
        saving::apart(|| {
            let path = path.replace(PID, &id().to_string());
            // This thread has no standard error. The exit handler will report a failure.
            match is_replaceable(&path) {
                true => _ = saver.save(&path),
                false => HAS_CHANGED.set(0),
            }
        });
        let owed_from = saver.paid_at.max(start);
        let paid_at = owed_from + (Os.now() - start) * SAVE_SHARE;
        saver.paid_at = paid_at.min(start + 2 * SAVE_CREDIT);
        saver.due_at = saver
            .paid_at
            .saturating_sub(SAVE_CREDIT)
            .max(start + SAVE_PERIOD);
    }
}

os::at_exit! {
    if let Some(path) = own_file() {
        saving::apart(|| {
            let (mut saver, path) = (SAVER.lock(), path.replace(PID, &id().to_string()));
            saver.due_at = Duration::MAX;
            if let Err(error) = saver.save(&path) {
                os::warn(format_args!("cannot save the heap profile to {path}: {error}"));
            }
        });
    }
}
