//! Beginning, reading and ending a session.

use std::path::PathBuf;
use std::sync::Once;

use pyo3::exceptions::PyRuntimeError;
use pyo3::prelude::*;

use super::running::{self, MOST_SESSIONS};
use super::saver::Saver;
use super::threads::Session;
use super::{free_lists, inspector, objects, polling};
use crate::lines::Libraries;
use crate::recorder::{Moving, filter};
use crate::recording::Recording;
use crate::sharing::Role;
use crate::snapshot::Snapshots;

extern "C" fn forget_parents_sessions() {
    running::sessions().for_each(running::remove);
    Moving::forget_all();
    free_lists::set_emptying(false);
}

impl Session {
    /// `outermost` is the folder of the outermost profile that this one is inside or reports to.
    pub fn begin(
        py: Python<'_>,
        name: String,
        libraries: Libraries,
        saver: Saver,
        outermost: Option<&PathBuf>,
        role: Role,
    ) -> PyResult<&'static Self> {
        // Whatever imports modules comes before the first measurement.
        inspector::prepare(py)?;
        objects::prepare(py);
        static FORKS: Once = Once::new();
        FORKS.call_once(|| crate::os::in_forked_child(forget_parents_sessions));
        let folder = outermost.map(PathBuf::as_path).or(saver.folder());
        let recording = Recording::new(py, name, libraries, folder, role)?;
        let session: &Self = Box::leak(Box::new(Self::new(recording, saver)));
        if !running::add(session) {
            session.saver.lock().take();
            let full = format!("a process can run only {MOST_SESSIONS} profiles at a time");
            return Err(PyRuntimeError::new_err(full));
        }
        objects::watch(py);
        if role == Role::Forked {
            polling::start();
        } else {
            session.start_threads(py);
            // The program is not charged for our filter, or our threads' stacks.
            filter::touch();
            session.recording.restart();
        }
        Ok(session)
    }

    /// Brings the figures up to date. False in a forked child, whose session this is not.
    fn settle(&self, _: Python<'_>) -> bool {
        let recording = &self.recording;
        let is_own = recording.is_of_this_process();
        if is_own {
            recording.settle(recording.lines.attached_site(), true);
        }
        is_own
    }

    pub fn mark(&self, py: Python<'_>) {
        if self.settle(py) {
            (self.recording).recorder(|recorder| recorder.mark = Some(recorder.current()));
        }
    }

    /// What it has recorded so far, with its children.
    pub fn read(&self, py: Python<'_>) -> Snapshots {
        let gather = || {
            Some(
                self.saver
                    .lock()
                    .as_mut()?
                    .gather(self.recording.snapshot(false)?),
            )
        };
        self.settle(py).then(gather).flatten().unwrap_or_default()
    }

    /// Ends it, and gives all that it recorded. Nothing if it had ended.
    pub fn end(&self, py: Python<'_>) -> Snapshots {
        if !self.settle(py) {
            return Snapshots::default();
        }
        self.hold_threads(py);
        let Some(saver) = self.saver.lock().take() else {
            return Snapshots::default();
        };
        let last = self.recording.snapshot(true);
        running::remove(self);
        if !running::is_running() {
            objects::stop_watching(py);
        }
        self.recording.end(py);
        last.map(|last| saver.finish(last)).unwrap_or_default()
    }
}
