//! One process's recorder, with the lines and the scans that it needs, for any thread to use.

use std::path::Path;
use std::sync::Mutex;
use std::time::SystemTime;

use pyo3::prelude::*;
use rustc_hash::FxHashMap;

use crate::lines::{Libraries, Lines, Site};
use crate::lock::lock;
use crate::recorder::{Moving, Recorder};
use crate::sharing::{Role, Scan, Scanner};
use crate::snapshot::Snapshot;

pub(crate) struct Recording {
    pub process: u32,
    /// What the process is called in the report.
    name: String,
    pub started: SystemTime,
    pub role: Role,
    pub lines: Lines,
    /// No thread calls Python or takes another lock of the profile while it holds one of these.
    recorder: Mutex<Option<Box<Recorder>>>,
    scanner: Mutex<Scanner>,
}

impl Recording {
    /// The processes that share `folder` count shared memory once.
    pub fn new(
        py: Python<'_>,
        name: String,
        libraries: Libraries,
        folder: Option<&Path>,
        role: Role,
    ) -> PyResult<Self> {
        let (lines, mut scanner) = (Lines::empty(), Scanner::new(folder, role));
        lines.start(py, libraries)?;
        let recorder = Recorder::new(scanner.update(true).unwrap_or_default(), role);
        Ok(Self {
            process: std::process::id(),
            name,
            started: SystemTime::now(),
            role,
            lines,
            recorder: Mutex::new(Some(Box::new(recorder))),
            scanner: Mutex::new(scanner),
        })
    }

    pub fn is_of_this_process(&self) -> bool {
        self.process == std::process::id()
    }

    /// None once the profile has ended.
    pub fn recorder<T>(&self, action: impl FnOnce(&mut Recorder) -> T) -> Option<T> {
        lock(&self.recorder).as_deref_mut().map(action)
    }

    /// For [`Recorder::measure`]. It can be slow, so the recorder is not locked meanwhile.
    pub fn scan(&self, is_urgent: bool) -> Option<Scan> {
        lock(&self.scanner).update(is_urgent)
    }

    /// Forgets all that has been recorded, unless another thread is resizing a block, which must go
    /// back into the recorder that it came from.
    pub fn restart(&self) {
        let scan = self.scan(true).unwrap_or_default();
        self.recorder(|recorder| {
            if !Moving::is_any() {
                *recorder = Recorder::new(scan, self.role);
            }
        });
    }

    /// Measures the process, and charges to `site` all memory that has no line yet.
    pub fn settle(&self, site: Site, is_urgent: bool) {
        let scan = self.scan(is_urgent);
        self.recorder(|recorder| {
            recorder.measure(scan);
            recorder.place(&FxHashMap::default(), site);
        });
    }

    /// None once the profile has ended.
    pub fn snapshot(&self, is_final: bool) -> Option<Snapshot> {
        let mut snapshot = self.recorder(|recorder| Snapshot {
            process: self.process,
            name: self.name.clone(),
            started: self.started,
            is_final,
            arrays: recorder.arrays.figures(),
            first: recorder.first,
            peak: recorder.peak.clone(),
            last: recorder.current(),
            mark: recorder.mark.clone(),
            most_resident: recorder.most_resident,
            timeline: recorder.timeline.clone(),
            stand_in: recorder.last_site.stack,
            stacks: FxHashMap::default(),
            lines: FxHashMap::default(),
        })?;
        snapshot.copy_names(&self.lines);
        Some(snapshot)
    }

    pub fn end(&self, py: Python<'_>) {
        *lock(&self.recorder) = None;
        self.lines.clear(py);
    }
}
