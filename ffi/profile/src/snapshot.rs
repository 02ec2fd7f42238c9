//! One process's profile so far, in a form that needs nothing else and can go into a file.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use crate::lines::{Line, LineId, Lines, Stack, StackId};
use crate::recorder::Figures;
use crate::recorder::Timeline;
use crate::recorder::{Measurement, Owner, Share, Usage};

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Snapshot {
    pub process: u32,
    pub name: String,
    pub started: SystemTime,
    /// False while the process runs, and if it was killed.
    pub is_final: bool,
    pub arrays: Vec<(StackId, Figures)>,
    pub first: Usage,
    pub peak: Measurement,
    pub last: Measurement,
    pub mark: Option<Measurement>,
    pub most_resident: u64,
    pub timeline: Timeline,
    /// The stack that is charged for memory that has no line yet.
    pub stand_in: StackId,
    /// Those that the figures above refer to.
    pub stacks: FxHashMap<StackId, Stack>,
    pub lines: FxHashMap<LineId, Line>,
}

impl Snapshot {
    /// Copies from `lines` those that the figures refer to.
    pub fn copy_names(&mut self, lines: &Lines) {
        let measurements = [&self.peak, &self.last].into_iter().chain(&self.mark);
        let owners =
            (measurements.chain(&self.timeline.measurements)).flat_map(|each| self.shares(each));
        let mut stacks = FxHashMap::default();
        for id in (owners.map(|(id, _)| id)).chain(self.arrays.iter().map(|&(id, _)| id)) {
            stacks.entry(id).or_insert_with(|| lines.stack(id));
        }
        for &id in stacks.values().flat_map(|stack| &stack.frames) {
            (self.lines.entry(id)).or_insert_with(|| lines.get(id).unwrap_or_else(|| unnamed(id)));
        }
        self.stacks = stacks;
    }

    pub fn shares(&self, measurement: &Measurement) -> impl Iterator<Item = (StackId, Share)> {
        measurement
            .shares
            .iter()
            .map(|&(owner, share)| match owner {
                Owner::Stack(stack) => (stack, share),
                Owner::Thread(_) | Owner::Busiest => (self.stand_in, share),
            })
    }

    /// By how much the memory in use had grown at that usage.
    pub fn growth(&self, usage: Usage) -> u64 {
        usage.in_use().saturating_sub(self.first.in_use())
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

/// The process that began the profile, and then its children.
#[derive(Default)]
pub(crate) struct Snapshots {
    pub processes: Vec<Arc<Snapshot>>,
    /// How many children there was no room for.
    pub left_out: usize,
}
