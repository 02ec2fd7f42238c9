//! Saves a running profile regularly, because its process may be killed at any time.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::mailbox::{Inbox, Outbox};
use super::running::Profile;
use crate::report::{Report, Snapshots, SourceFiles};
use crate::snapshot::{Snapshot, report_period};
use crate::throttle::Throttle;

/// The parent saves its outputs this often.
const PERIOD: Duration = Duration::from_secs(1);
/// A child also reports once its peak has risen by one part in this many.
const NEWS: u64 = 50;
/// Saving takes at most one part in this many of a core.
const RESTS: u32 = 20;

pub(crate) enum Role {
    /// It began the profile, and keeps these files up to date.
    Parent(Vec<PathBuf>),
    /// It reports to this folder.
    Child(PathBuf),
}

pub(crate) struct Saver {
    outputs: Vec<PathBuf>,
    /// A parent has none only if no folder could be made.
    inbox: Option<Inbox>,
    outbox: Option<Outbox>,
    /// The growth that the parent has been told of.
    told: u64,
    pace: Throttle,
}

impl Saver {
    pub fn new(role: Role) -> Self {
        let (outputs, inbox, outbox) = match role {
            Role::Parent(outputs) => (outputs, Inbox::new().ok(), None),
            Role::Child(folder) => (Vec::new(), None, Some(Outbox::new(folder))),
        };
        Self {
            outputs,
            inbox,
            outbox,
            told: 0,
            pace: Throttle::new(RESTS),
        }
    }

    /// False if this is a child whose parent's profile is over.
    pub fn save_if_due(&mut self, profile: &Profile) -> bool {
        if self.outbox.is_some() {
            let age = profile.started.elapsed().unwrap_or_default();
            let is_due = (self.pace).has_rested_for(report_period(age));
            return !(is_due || self.pace.has_rested() && self.has_news(profile))
                || self.send(profile);
        }
        if self.pace.has_rested_for(PERIOD) {
            let start = Instant::now();
            self.save_outputs(profile);
            self.pace.ran_since(start);
        }
        true
    }

    /// Reports a new peak at once. That is rare, because each peak must be 2% above the last one
    /// reported.
    pub fn tell_parent(&mut self, profile: &Profile) {
        if self.has_news(profile) {
            self.send(profile);
        }
    }

    fn has_news(&self, profile: &Profile) -> bool {
        let growth = profile.recorder(|recorder| recorder.growth()).unwrap_or(0);
        growth > self.told + (self.told / NEWS).max(1 << 20)
    }

    fn send(&mut self, profile: &Profile) -> bool {
        let start = Instant::now();
        let Some((outbox, snapshot)) = self.outbox.as_mut().zip(Snapshot::of(profile, false))
        else {
            return true;
        };
        self.told = snapshot.growth(snapshot.peak.level);
        let is_wanted = outbox.send(&snapshot);
        self.pace.ran_since(start);
        is_wanted
    }

    fn save_outputs(&mut self, profile: &Profile) {
        if self.outputs.is_empty() {
            // This keeps the folder small.
            self.inbox.iter_mut().for_each(|inbox| _ = inbox.collect());
        } else if let Some(own) = Snapshot::of(profile, false) {
            let (family, mut files) = (self.gather(own), SourceFiles::default());
            let report = Report::new(&family, &mut |line| files.source(line));
            // An error that lasts is reported when the profile ends.
            self.outputs
                .iter()
                .for_each(|path| _ = report.replace(path));
        }
    }

    pub fn gather(&mut self, own: Snapshot) -> Snapshots {
        let mut family = Snapshots::default();
        family.processes.push(Arc::new(own));
        if let Some(inbox) = &mut self.inbox {
            family.processes.extend(inbox.collect());
            family.processes[1..].sort_by_key(|child| child.started);
            family.left_out = inbox.left_out;
        }
        family
    }

    pub fn finish(mut self, last: Snapshot) -> Snapshots {
        self.outbox.as_mut().map(|outbox| outbox.send(&last));
        self.gather(last)
    }
}

impl Profile {
    /// Where its children are to report.
    pub fn folder(&self) -> Option<PathBuf> {
        self.saver(|saver| Some(saver.inbox.as_ref()?.folder().to_owned()))?
    }
}
