//! What allocators tell the running profiles. Each function makes the allocator's call itself.
//!
//! A block is in a recorder only while the program owns it. It is removed before it is freed, or
//! another thread could be given its address while it is still recorded.

use std::time::Instant;

use pyo3::ffi::PyThread_get_thread_ident;

use super::running::{MOST_SESSIONS, is_running, sessions};
use super::{free_lists, polling, sampler};
use crate::lines::{Activity, Detail};
use crate::os::KeptErrno;
use crate::recorder::{Block, Entry, LARGE, Moving, Owner, Recorder, filter};
use crate::recording::Recording;

/// What a block is for.
#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    /// A NumPy array. All of these are recorded.
    Array,
    /// Of any other allocator. Of the small ones, only a sample is recorded.
    Other,
}

/// `make` gives a block of `size` bytes, or null.
#[inline]
pub fn allocate(kind: Kind, size: usize, make: impl FnOnce() -> *mut u8) -> *mut u8 {
    let is_exact = kind == Kind::Array || size >= LARGE;
    if is_running() && (is_exact || polling::is_on() || !sampler::passes(size)) {
        return record(kind, size, make);
    }
    make()
}

/// Apart, so that the usual call needs no stack frame.
#[inline(never)]
fn record(kind: Kind, size: usize, make: impl FnOnce() -> *mut u8) -> *mut u8 {
    if polling::is_on() {
        polling::poll(size);
    }
    if kind == Kind::Array || size >= LARGE {
        record_block(kind, size, make)
    } else if sampler::passes(size) {
        make()
    } else {
        record_sample(size, make)
    }
}

fn record_block(kind: Kind, size: usize, make: impl FnOnce() -> *mut u8) -> *mut u8 {
    let _errno = KeptErrno::new();
    let _moving = (size >= LARGE).then(Moving::begin);
    let block = make();
    for session in sessions().filter(|_| !block.is_null()) {
        enter(&session.recording, kind, block.addr(), size);
    }
    block
}

fn enter(recording: &Recording, kind: Kind, address: usize, size: usize) {
    let site = match kind {
        Kind::Array => Some(recording.lines.attached_site()),
        Kind::Other => recording.lines.site(Detail::Whole),
    };
    recording.recorder(|recorder| {
        if let Some(site) = site {
            recorder.last_site = site;
            if kind == Kind::Array {
                recorder.arrays.allocated(address, size, site);
            }
        }
        if size >= LARGE {
            // SAFETY: this function needs neither the GIL nor a Python thread state.
            let thread = || Owner::Thread(unsafe { PyThread_get_thread_ident() });
            let owner = site.map_or_else(thread, |site| Owner::Stack(site.stack));
            recorder.enter_block(address, size, owner);
        }
    });
}

/// A block whose line is not known is left to the estimate.
fn record_sample(size: usize, make: impl FnOnce() -> *mut u8) -> *mut u8 {
    let _errno = KeptErrno::new();
    let (weight, block) = (sampler::weight(size), make());
    sampler::restart();
    for session in sessions().filter(|_| !block.is_null()) {
        if let Some(site) = session.recording.lines.site(Detail::Callers) {
            // An import is all charged to one line, so it may as well run at full speed.
            free_lists::set_emptying(site.activity != Activity::Import);
            session.recording.recorder(|recorder| {
                recorder.samples.enter(block.addr(), weight, site.stack);
                sampler::note_held(recorder.samples.bytes);
            });
        }
    }
    block
}

#[inline]
fn may_be_recorded(kind: Kind, block: *mut u8) -> bool {
    is_running() && (kind == Kind::Array || filter::may_have(block.addr()))
}

/// `release` frees the block.
#[inline]
pub fn free(kind: Kind, block: *mut u8, release: impl FnOnce()) {
    match may_be_recorded(kind, block) {
        true => record_free(kind, block.addr(), release),
        false => release(),
    }
}

#[inline(never)]
fn record_free(kind: Kind, address: usize, release: impl FnOnce()) {
    let _errno = KeptErrno::new();
    let is_large = |recorder: &Recorder| filter::may_have(address) && recorder.blocks.has(address);
    let (mut was_large, mut was_peak) = (false, false);
    for session in sessions() {
        session.recording.recorder(|recorder| {
            if is_large(recorder) {
                was_large = true;
                was_peak |= measure_before_free(recorder);
            }
            match kind {
                Kind::Array => recorder.arrays.freed(address),
                Kind::Other => recorder.samples.remove(address),
            }
        });
    }
    let moving = was_large.then(Moving::begin);
    for session in sessions().filter(|_| was_large) {
        (session.recording).recorder(|recorder| recorder.blocks.remove(address));
    }
    release();
    drop(moving);
    // A pool may kill its worker as soon as this task has returned.
    for session in sessions().filter(|_| was_peak) {
        session.tell_parent();
    }
}

/// A peak ends with a large free, and the watcher would miss it. True if this is the peak so far.
fn measure_before_free(recorder: &mut Recorder) -> bool {
    if !recorder.before_frees.has_rested() {
        return false;
    }
    let start = Instant::now();
    recorder.measure(None);
    recorder.before_frees.ran_since(start);
    recorder.last.in_use() >= recorder.peak.usage.in_use()
}

/// `reallocate` gives the block a new size, or gives null. An array or a large block stays with the
/// line that made it. Any other counts as a new block.
#[inline]
pub fn resize(
    kind: Kind,
    block: *mut u8,
    size: usize,
    reallocate: impl FnOnce() -> *mut u8,
) -> *mut u8 {
    match may_be_recorded(kind, block) {
        true => record_resize(kind, block.addr(), size, reallocate),
        false => allocate(kind, size, reallocate),
    }
}

#[inline(never)]
fn record_resize(
    kind: Kind,
    address: usize,
    size: usize,
    reallocate: impl FnOnce() -> *mut u8,
) -> *mut u8 {
    let _errno = KeptErrno::new();
    let moving = Moving::begin();
    let take_out = |recorder: &mut Recorder| {
        recorder.samples.remove(address);
        let (array, large) = (
            recorder.arrays.take_out(address),
            recorder.blocks.remove(address),
        );
        (array.is_some() || large.is_some()).then_some((array, large))
    };
    let mut taken = [const { None }; MOST_SESSIONS];
    for (slot, session) in taken.iter_mut().zip(sessions()) {
        *slot = Some((
            &session.recording,
            session.recording.recorder(take_out).flatten(),
        ));
    }
    if taken.iter().flatten().all(|(_, entries)| entries.is_none()) {
        drop(moving);
        return allocate(kind, size, reallocate);
    }
    let moved = reallocate();
    for (recording, entries) in taken.into_iter().flatten() {
        match entries {
            Some(entries) => {
                _ = recording.recorder(|it| put_back(it, entries, address, moved, size))
            }
            // It is older than this profile.
            None if !moved.is_null() => enter(recording, kind, moved.addr(), size),
            None => {}
        }
    }
    moved
}

fn put_back(
    recorder: &mut Recorder,
    (array, large): (Option<Entry>, Option<Block>),
    old_address: usize,
    moved: *mut u8,
    size: usize,
) {
    let mut owner = large.map(|large| large.owner);
    let (address, size) = match moved.is_null() {
        true => (old_address, large.map_or(0, |large| large.size)),
        false => (moved.addr(), size),
    };
    let is_array = array.is_some();
    match array {
        Some(array) if moved.is_null() => recorder.arrays.put_back(address, array),
        Some(array) => {
            owner = Some(Owner::Stack(
                recorder.arrays.resized(address, array, size).stack,
            ))
        }
        None => {}
    }
    match owner {
        Some(owner) if size >= LARGE => recorder.enter_block(address, size, owner),
        // It has shrunk, as a buffer does after a short read. It stands for itself alone.
        Some(Owner::Stack(stack)) if !is_array => {
            recorder.samples.enter(address, size.max(1) as u32, stack)
        }
        _ => {}
    }
}
