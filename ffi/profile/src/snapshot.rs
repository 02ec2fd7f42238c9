//! One process's profile so far, in a form that needs nothing else and can go into a file.

use std::time::{Duration, SystemTime};

use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use crate::lines::{Line, LineId, Lines, Stack, StackId};
use crate::recorder::Figures;
use crate::recorder::Timeline;
use crate::recorder::{Owner, Sample, Share, Usage};
use crate::session::running::Profile;

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Snapshot {
    pub process: u32,
    pub name: String,
    pub started: SystemTime,
    /// False while the process runs, and if it was killed.
    pub is_final: bool,
    pub arrays: Vec<(StackId, Figures)>,
    pub first: Usage,
    pub peak: Sample,
    pub last: Sample,
    pub most_resident: u64,
    pub timeline: Timeline,
    /// The stack that is charged for memory that has no line yet.
    stand_in: StackId,
    /// Those that the figures above refer to.
    pub stacks: FxHashMap<StackId, Stack>,
    pub lines: FxHashMap<LineId, Line>,
}

impl Snapshot {
    /// None once the profile has ended.
    pub fn of(profile: &Profile, is_final: bool) -> Option<Self> {
        let mut snapshot = profile.recorder(|recorder| Self {
            process: profile.process,
            name: profile.name.clone(),
            started: profile.started,
            is_final,
            arrays: recorder.arrays.figures(),
            first: recorder.first,
            peak: recorder.peak.clone(),
            last: recorder.moment(),
            most_resident: recorder.most_resident,
            timeline: recorder.timeline.clone(),
            stand_in: recorder.last_site.stack,
            stacks: FxHashMap::default(),
            lines: FxHashMap::default(),
        })?;
        snapshot.copy_names(&profile.lines);
        Some(snapshot)
    }

    fn copy_names(&mut self, lines: &Lines) {
        let moments = [&self.peak, &self.last].into_iter();
        let owners = (moments.chain(&self.timeline.moments)).flat_map(|each| self.shares(each));
        let mut stacks = FxHashMap::default();
        for id in (owners.map(|(id, _)| id)).chain(self.arrays.iter().map(|&(id, _)| id)) {
            stacks.entry(id).or_insert_with(|| lines.stack(id));
        }
        for &id in stacks.values().flat_map(|stack| &stack.frames) {
            (self.lines.entry(id)).or_insert_with(|| lines.get(id).unwrap_or_else(|| unnamed(id)));
        }
        self.stacks = stacks;
    }

    pub fn shares(&self, moment: &Sample) -> impl Iterator<Item = (StackId, Share)> {
        moment.shares.iter().map(|&(owner, share)| match owner {
            Owner::Stack(stack) => (stack, share),
            Owner::Thread(_) | Owner::Busiest => (self.stand_in, share),
        })
    }

    /// By how much the memory in use had grown at that level.
    pub fn growth(&self, level: Usage) -> u64 {
        level.in_use().saturating_sub(self.first.in_use())
    }
}

fn unnamed(id: LineId) -> Line {
    let name = match id {
        LineId::NATIVE => "<native code>",
        LineId::IMPORTS => "<imports by libraries>",
        _ => "<other lines>",
    };
    Line {
        file: name.into(),
        number: 0,
        function: "".into(),
        is_users: false,
    }
}

/// How often a child of this age reports. A young one does so often, since a pool kills its workers
/// without warning.
pub(crate) fn report_period(age: Duration) -> Duration {
    (age / 20).clamp(Duration::from_millis(20), Duration::from_secs(1))
}
