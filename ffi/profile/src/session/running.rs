//! The one profile that is running.
//!
//! A profile is never freed, only emptied, because any thread may be about to use it. A forked
//! child forgets its parent's profile, whose locks may be held by threads that the child does not
//! have, and starts another.

use std::ptr;
use std::sync::atomic::{AtomicPtr, AtomicUsize, Ordering::*};
use std::sync::{Mutex, MutexGuard, Once, PoisonError};
use std::time::SystemTime;

use pyo3::prelude::*;

use super::saver::{Role, Saver};
use super::threads::Threads;
use super::{inspector, objects};
use crate::lines::{Libraries, Lines, Tool};
use crate::recorder::Recorder;
use crate::report::Snapshots;
use crate::snapshot::Snapshot;

/// Set with Release and read with Acquire, so that the profile is seen whole.
static RUNNING: AtomicPtr<Profile> = AtomicPtr::new(ptr::null_mut());

pub(crate) struct Profile {
    pub(crate) process: u32,
    /// What the process is called in the report.
    pub(crate) name: String,
    pub(crate) started: SystemTime,
    /// Whether it reports to the profile of another process.
    pub(crate) is_child: bool,
    pub(crate) lines: Lines,
    /// No thread calls Python or takes another lock of the profile while it holds this one.
    recorder: Mutex<Option<Box<Recorder>>>,
    /// How many large blocks are being allocated, resized or freed at this moment.
    pub(crate) moving: AtomicUsize,
    saver: Mutex<Option<Box<Saver>>>,
    pub(crate) threads: Threads,
}

#[inline]
pub(crate) fn current() -> Option<&'static Profile> {
    // SAFETY: it is null or a profile, and those are never freed.
    unsafe { RUNNING.load(Acquire).as_ref() }
}

/// Whether a profile is recording.
#[inline]
pub fn is_running() -> bool {
    current().is_some()
}

extern "C" fn forget() {
    RUNNING.store(ptr::null_mut(), Release);
}

pub(crate) fn lock<T>(lock: &Mutex<T>) -> MutexGuard<'_, T> {
    lock.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Profile {
    /// None if one is running already in this process.
    pub fn begin(
        py: Python<'_>,
        libraries: Libraries,
        name: String,
        role: Role,
    ) -> PyResult<Option<&'static Self>> {
        // Whatever imports modules comes before the first sample.
        inspector::prepare(py)?;
        objects::prepare()?;
        static FORKS: Once = Once::new();
        FORKS.call_once(|| crate::os::in_forked_child(forget));
        let lines = Lines::new(Tool::Profile);
        lines.reset(py, libraries)?;
        let profile = Box::into_raw(Box::new(Self {
            process: std::process::id(),
            name,
            started: SystemTime::now(),
            is_child: matches!(role, Role::Child(_)),
            lines,
            recorder: Mutex::new(Some(Box::new(Recorder::new()))),
            moving: AtomicUsize::new(0),
            saver: Mutex::new(Some(Box::new(Saver::new(role)))),
            threads: Threads::default(),
        }));
        if (RUNNING.compare_exchange(ptr::null_mut(), profile, AcqRel, Acquire)).is_err() {
            // SAFETY: it has just come out of a box, and no other thread has seen it.
            drop(unsafe { Box::from_raw(profile) });
            return Ok(None);
        }
        // SAFETY: it came out of a box, and is never freed.
        let profile = unsafe { &*profile };
        objects::watch(py);
        profile.start_threads(py);
        // Start the recorder again, so that the program is not charged for our threads' stacks. A
        // block that another thread is resizing must go back into the recorder that it came from.
        profile.recorder(|recorder| {
            if profile.moving.load(SeqCst) == 0 {
                *recorder = Recorder::new();
            }
        });
        Ok(Some(profile))
    }

    fn is_of_this_process(&self) -> bool {
        self.process == std::process::id()
    }

    /// None once the profile has ended.
    pub(crate) fn recorder<T>(&self, action: impl FnOnce(&mut Recorder) -> T) -> Option<T> {
        lock(&self.recorder).as_deref_mut().map(action)
    }

    /// None once the profile has ended.
    pub(crate) fn saver<T>(&self, action: impl FnOnce(&mut Saver) -> T) -> Option<T> {
        lock(&self.saver).as_deref_mut().map(action)
    }

    /// What it has recorded so far, with its children. Nothing in a forked child.
    pub fn read(&'static self, py: Python<'_>) -> Snapshots {
        let gather = |saver: &mut Saver| Some(saver.gather(Snapshot::of(self, false)?));
        if !self.is_of_this_process() {
            return Snapshots::default();
        }
        inspector::look_now(py, self);
        self.saver(gather).flatten().unwrap_or_default()
    }

    /// Ends it, and gives all that it recorded. Nothing if it had ended, or in a forked child.
    pub fn end(&'static self, py: Python<'_>) -> PyResult<Snapshots> {
        if !self.is_of_this_process() {
            return Ok(Snapshots::default());
        }
        inspector::look_now(py, self);
        self.end_threads(py);
        let Some(saver) = lock(&self.saver).take() else {
            return Ok(Snapshots::default());
        };
        let family = Snapshot::of(self, true).map(|last| saver.finish(last));
        *lock(&self.recorder) = None;
        objects::stop_watching(py);
        let forgotten = self.lines.reset(py, Libraries::NONE);
        forget();
        forgotten.map(|()| family.unwrap_or_default())
    }
}
