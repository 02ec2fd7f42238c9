//! What allocators tell the running profile. Each function makes the allocator's call itself.
//!
//! A block is in the recorder only while the program owns it. It is removed before it is freed, or
//! another thread could be given its address while it is still recorded.

use std::sync::atomic::Ordering::SeqCst;
use std::time::Instant;

use pyo3::ffi::PyThread_get_thread_ident;

use super::running::{Profile, current};
use crate::lines::{Frame, Site, if_attached};
use crate::recorder::Owner;
use crate::recorder::Recorder;
use crate::recorder::{LARGE, may_be_entered};

/// What a block is for.
#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    /// A NumPy array. All of these are recorded.
    Array,
    /// Of any other allocator. A small one is left to the estimate.
    Other,
}

/// While this guard lives, a large block may be counted by its allocator but not by the recorder.
struct Moving(&'static Profile);

impl Moving {
    fn new(profile: &'static Profile) -> Self {
        profile.moving.fetch_add(1, SeqCst);
        Self(profile)
    }
}

impl Drop for Moving {
    fn drop(&mut self) {
        self.0.moving.fetch_sub(1, SeqCst);
    }
}

/// Where the calling thread is, if it may read its frames.
fn site(profile: &Profile, kind: Kind) -> Option<Site> {
    match kind {
        Kind::Array => Some(profile.lines.site()),
        Kind::Other => if_attached(|py| profile.lines.site_of(Frame::innermost(py)?)),
    }
}

fn enter(recorder: &mut Recorder, kind: Kind, address: usize, size: usize, site: Option<Site>) {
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
}

/// `make` gives a block of `size` bytes, or null.
#[inline]
pub fn allocate(kind: Kind, size: usize, make: impl FnOnce() -> *mut u8) -> *mut u8 {
    match (kind == Kind::Array || size >= LARGE)
        .then(current)
        .flatten()
    {
        Some(profile) => record_allocation(profile, kind, size, make),
        None => make(),
    }
}

#[inline(never)]
fn record_allocation(
    profile: &'static Profile,
    kind: Kind,
    size: usize,
    make: impl FnOnce() -> *mut u8,
) -> *mut u8 {
    let site = site(profile, kind);
    let _moving = (size >= LARGE).then(|| Moving::new(profile));
    let block = make();
    if !block.is_null() {
        profile.recorder(|recorder| enter(recorder, kind, block.addr(), size, site));
    }
    block
}

/// `release` frees the block.
#[inline]
pub fn free(kind: Kind, block: *mut u8, release: impl FnOnce()) {
    match current().filter(|_| kind == Kind::Array || may_be_entered(block.addr())) {
        Some(profile) => record_free(profile, block.addr(), release),
        None => release(),
    }
}

#[inline(never)]
fn record_free(profile: &'static Profile, address: usize, release: impl FnOnce()) {
    let take_out = |recorder: &mut Recorder| {
        let was_large = may_be_entered(address) && recorder.blocks.get(address).is_some();
        let was_peak = was_large && sample_before_free(profile, recorder);
        recorder.arrays.freed(address);
        let moving = was_large.then(|| {
            recorder.blocks.remove(address);
            Moving::new(profile)
        });
        (moving, was_peak)
    };
    let (moving, was_peak) = profile.recorder(take_out).unwrap_or_default();
    release();
    drop(moving);
    if was_peak && profile.is_child {
        // A pool may kill its worker as soon as this task has returned.
        profile.saver(|saver| saver.tell_parent(profile));
    }
}

/// Samples just before a large free, because that is when a peak ends and the watcher would miss
/// it. True if this is the peak so far.
fn sample_before_free(profile: &Profile, recorder: &mut Recorder) -> bool {
    if !recorder.free_pace.has_rested() {
        return false;
    }
    let start = Instant::now();
    recorder.sample(&profile.moving);
    recorder.free_pace.ran_since(start);
    recorder.last.in_use() >= recorder.peak.level.in_use()
}

/// `reallocate` gives the block a new size, or gives null. It stays with the line that made it.
#[inline]
pub fn resize(
    kind: Kind,
    block: *mut u8,
    size: usize,
    reallocate: impl FnOnce() -> *mut u8,
) -> *mut u8 {
    match current().filter(|_| kind == Kind::Array || may_be_entered(block.addr())) {
        Some(profile) => record_resize(profile, kind, block.addr(), size, reallocate),
        None => allocate(kind, size, reallocate),
    }
}

#[inline(never)]
fn record_resize(
    profile: &'static Profile,
    kind: Kind,
    address: usize,
    size: usize,
    reallocate: impl FnOnce() -> *mut u8,
) -> *mut u8 {
    let take_out = |recorder: &mut Recorder| {
        let (array, large) = (
            recorder.arrays.take_out(address),
            recorder.blocks.remove(address),
        );
        (array.is_some() || large.is_some()).then(|| (array, large, Moving::new(profile)))
    };
    let Some((array, large, _moving)) = profile.recorder(take_out).flatten() else {
        // It is small, or older than the profile.
        return allocate(kind, size, reallocate);
    };
    let moved = reallocate();
    profile.recorder(|recorder| {
        let mut owner = large.map(|large| large.owner);
        let (address, size) = match moved.is_null() {
            true => (address, large.map_or(0, |large| large.size)),
            false => (moved.addr(), size),
        };
        match array {
            Some(array) if moved.is_null() => recorder.arrays.put_back(address, array),
            Some(array) => {
                owner = Some(Owner::Stack(
                    recorder.arrays.resized(address, array, size).stack,
                ));
            }
            None => {}
        }
        if let Some(owner) = owner.filter(|_| size >= LARGE) {
            recorder.enter_block(address, size, owner);
        }
    });
    moved
}
