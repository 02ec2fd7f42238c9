//! Saves a running profile regularly, because its process may be killed at any time.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::mailbox::{Inbox, Outbox};
use crate::recording::Recording;
use crate::report::{Order, Report, SourceFiles};
use crate::snapshot::{Snapshot, Snapshots, report_period};
use crate::throttle::Throttle;

/// The parent saves its outputs this often.
const PERIOD: Duration = Duration::from_secs(1);
/// A child also reports once its peak has risen by one part in this many.
const NEWS: u64 = 50;
/// Saving takes at most one part in this many of a core.
const RESTS: u32 = 20;

pub(crate) struct Saver {
    /// The files that a parent keeps up to date.
    outputs: Vec<PathBuf>,
    /// A parent has none only if no folder could be made.
    inbox: Option<Inbox>,
    /// A child has one for each profile that it reports to.
    outboxes: Vec<Outbox>,
    /// How many lines to print after SIGTERM, and in what order, if this profile is to print then.
    pub last_words: Option<(Option<usize>, Option<Order>)>,
    /// The growth that the parent has been told of.
    told: u64,
    throttle: Throttle,
}

impl Saver {
    pub fn of_parent(outputs: Vec<PathBuf>) -> Self {
        Self {
            outputs,
            inbox: Inbox::new().ok(),
            ..Self::of_child(&[])
        }
    }

    pub fn of_child(folders: &[PathBuf]) -> Self {
        Self {
            outputs: Vec::new(),
            inbox: None,
            outboxes: folders.iter().cloned().map(Outbox::new).collect(),
            last_words: None,
            told: 0,
            throttle: Throttle::new(RESTS),
        }
    }

    /// Where its children are to report.
    pub fn folder(&self) -> Option<&Path> {
        self.inbox.as_ref().map(Inbox::folder)
    }

    /// False if this is a child whose parent's profile is over.
    pub fn save_if_due(&mut self, recording: &Recording) -> bool {
        if !self.outboxes.is_empty() {
            let age = recording.started.elapsed().unwrap_or_default();
            let is_due = self.throttle.has_rested_for(report_period(age));
            return !(is_due || self.throttle.has_rested() && self.has_news(recording))
                || self.send(recording);
        }
        if self.throttle.has_rested_for(PERIOD) {
            let start = Instant::now();
            if self.outputs.is_empty() {
                // This keeps the folder small.
                self.inbox.iter_mut().for_each(|inbox| _ = inbox.collect());
            } else if let Some(own) = recording.snapshot(false) {
                self.save_outputs(own);
            }
            self.throttle.ran_since(start);
        }
        true
    }

    /// A child reports a new peak at once. That is rare, because each peak must be 2% above the last
    /// one reported.
    pub fn tell_parent(&mut self, recording: &Recording) {
        if !self.outboxes.is_empty() && self.has_news(recording) {
            self.send(recording);
        }
    }

    fn has_news(&self, recording: &Recording) -> bool {
        let growth = recording
            .recorder(|recorder| recorder.growth())
            .unwrap_or(0);
        growth > self.told + (self.told / NEWS).max(1 << 20)
    }

    fn send(&mut self, recording: &Recording) -> bool {
        let start = Instant::now();
        let Some(snapshot) = recording.snapshot(false) else {
            return true;
        };
        self.told = snapshot.growth(snapshot.peak.usage);
        let sent = self
            .outboxes
            .iter_mut()
            .map(|outbox| outbox.send(&snapshot));
        let is_wanted = sent.filter(|&is_wanted| is_wanted).count() > 0;
        self.throttle.ran_since(start);
        is_wanted
    }

    fn save_outputs(&mut self, own: Snapshot) -> Report {
        let mut files = SourceFiles::default();
        let report = Report::new(&self.gather(own), &mut |line| files.source(line));
        // An error that lasts is reported when the profile ends.
        self.outputs
            .iter()
            .for_each(|path| _ = report.replace(path));
        report
    }

    pub fn gather(&mut self, own: Snapshot) -> Snapshots {
        let mut all = Snapshots::default();
        all.processes.push(Arc::new(own));
        if let Some(inbox) = &mut self.inbox {
            all.processes.extend(inbox.collect());
            all.processes[1..].sort_by_key(|child| child.started);
            all.left_out = inbox.left_out;
        }
        all
    }

    pub fn finish(mut self, last: Snapshot) -> Snapshots {
        self.outboxes
            .iter_mut()
            .for_each(|outbox| _ = outbox.send(&last));
        self.gather(last)
    }

    /// Saves the last report with no help from Python, and gives its text.
    pub fn finish_alone(mut self, recording: &Recording) -> String {
        let (n, by) = self.last_words.unwrap_or_default();
        let report = recording.snapshot(true).map(|last| self.save_outputs(last));
        report
            .map(|report| report.text(n, by) + "\n")
            .unwrap_or_default()
    }
}
