//! A profile as it is shown: the snapshots of its processes, merged by line.

mod advice;
mod combined;
mod files;
mod page;
mod pprof;
mod sources;
mod table;
mod text;
mod words;

use std::cmp::Reverse;
use std::ffi::OsString;
use std::sync::Arc;

use indexmap::IndexMap;
use pyo3::{FromPyObject, IntoPyObject};
use rustc_hash::FxHashMap;

use crate::lines::{Line, StackId};
use crate::recorder::Figures;
use crate::recorder::Share;
use crate::snapshot::Snapshot;
use combined::Combined;
pub(crate) use files::Format;
pub(crate) use sources::{Source, SourceFiles};
pub(crate) use table::{Order, Table};

/// The process that began the profile, and then its children.
#[derive(Default)]
pub(crate) struct Snapshots {
    pub processes: Vec<Arc<Snapshot>>,
    /// How many children there was no room for.
    pub left_out: usize,
}

/// One line. The names are those of the Python class `Line`.
#[derive(Clone, Default, FromPyObject, IntoPyObject)]
pub(crate) struct Row {
    file: OsString,
    number: u32,
    function: OsString,
    source: String,
    arrays: u64,
    allocated_bytes: u64,
    peak_bytes: u64,
    held_bytes: u64,
    temporary_bytes: u64,
    tiny_arrays: u64,
    process_bytes: u64,
    estimated_bytes: u64,
    advice: String,
    /// A short name, such as `model/fit.py:12`.
    _place: String,
    /// `process_bytes` as a part of the growth.
    _percent: f64,
    /// How `process_bytes` divides among its callers, if it has several.
    _callers: Vec<(u64, String)>,
}

/// One stack of one process.
struct Trace {
    /// Indexes of rows, innermost first.
    frames: Vec<usize>,
    charged: usize,
    figures: Figures,
    /// At the peak of all processes together, at its own process's, and at the last sample.
    combined: Share,
    alone: Share,
    last: Share,
}

impl Trace {
    fn row(&self) -> usize {
        self.frames[self.charged]
    }
}

struct Process {
    snapshot: Arc<Snapshot>,
    traces: IndexMap<StackId, Trace>,
}

pub(crate) struct Report {
    /// One line and one row for every frame, even those that are charged nothing. The two vectors
    /// are in the same order.
    lines: Vec<Line>,
    rows: Vec<Row>,
    processes: Vec<Process>,
    left_out: usize,
    combined: Combined,
}

/// By file, number and whether it is the user's.
type Lines = IndexMap<(OsString, u32, bool), Line>;

/// A comprehension or a lambda shares its row with the function in whose line it stands.
fn row_of(line: &Line, lines: &mut Lines) -> usize {
    let entry = lines.entry((line.file.clone(), line.number, line.is_users));
    let (row, known) = (entry.index(), entry.or_insert_with(|| line.clone()));
    let name = known.function.as_encoded_bytes();
    if name.starts_with(b"<") && name != b"<module>" {
        known.function = line.function.clone();
    }
    row
}

impl Process {
    fn new(snapshot: &Arc<Snapshot>, lines: &mut Lines) -> Self {
        let row = |(&id, line): (_, &Line)| (id, row_of(line, lines));
        let rows: FxHashMap<_, _> = snapshot.lines.iter().map(row).collect();
        let traces = snapshot.stacks.iter().map(|(&id, stack)| {
            let trace = Trace {
                frames: stack.frames.iter().map(|line| rows[line]).collect(),
                charged: stack.charged,
                figures: Figures::default(),
                combined: Share::default(),
                alone: Share::default(),
                last: Share::default(),
            };
            (id, trace)
        });
        let mut traces = IndexMap::from_iter(traces);
        for (id, figures) in &snapshot.arrays {
            traces[id].figures = *figures;
        }
        for (id, share) in snapshot.shares(&snapshot.peak) {
            traces[&id].alone += share;
        }
        for (id, share) in snapshot.shares(&snapshot.last) {
            traces[&id].last += share;
        }
        let snapshot = snapshot.clone();
        Self { snapshot, traces }
    }

    fn growth(&self) -> u64 {
        self.snapshot.growth(self.snapshot.peak.level)
    }
}

impl Report {
    pub fn new(family: &Snapshots, source: &mut dyn FnMut(&Line) -> Source) -> Self {
        let mut lines = Lines::new();
        // Leave out children that used little memory, such as a short command that the program ran.
        let matters = |(index, each): &(usize, &Arc<Snapshot>)| {
            *index == 0 || !each.arrays.is_empty() || each.growth(each.peak.level) >= words::MIB
        };
        let snapshots = family.processes.iter().enumerate().filter(matters);
        let mut processes =
            Vec::from_iter(snapshots.map(|(_, each)| Process::new(each, &mut lines)));
        let combined = Combined::new(&processes);
        for Process { snapshot, traces } in &mut processes {
            let moment = combined.moment_at_peak(snapshot);
            for (id, share) in moment
                .into_iter()
                .flat_map(|moment| snapshot.shares(moment))
            {
                traces[&id].combined += share;
            }
        }
        let mut report = Self {
            lines: lines.into_values().collect(),
            rows: Vec::new(),
            processes,
            left_out: family.left_out,
            combined,
        };
        report.rows = report.make_rows(source);
        for (row, callers) in report.callers() {
            report.rows[row]._callers = callers;
        }
        report
    }

    fn traces(&self) -> impl Iterator<Item = &Trace> {
        (self.processes.iter()).flat_map(|process| process.traces.values())
    }

    fn make_rows(&self, source: &mut dyn FnMut(&Line) -> Source) -> Vec<Row> {
        let mut sums = vec![None::<(Figures, Share)>; self.lines.len()];
        let mut total = Figures::default();
        for trace in self.traces() {
            let (figures, share) = sums[trace.row()].get_or_insert_default();
            *figures += trace.figures;
            *share += trace.combined;
            total += trace.figures;
        }
        let run = advice::Run {
            seconds: self.seconds().floor(),
            allocated_bytes: total.allocated_bytes,
            peak_bytes: self.growth().max(total.peak_bytes),
        };
        let (growth, folder) = (self.growth().max(1), std::env::current_dir().ok());
        let row = |(line, sum): (&Line, Option<_>)| {
            let source = (line.is_users || sum.is_some()).then(|| source(line));
            let (source, (figures, share)) = (source.unwrap_or_default(), sum.unwrap_or_default());
            let (figures, share): (Figures, Share) = (figures, share);
            Row {
                file: line.file.clone(),
                number: line.number,
                function: line.function.clone(),
                arrays: figures.arrays,
                allocated_bytes: figures.allocated_bytes,
                peak_bytes: figures.peak_bytes,
                held_bytes: figures.held_bytes,
                temporary_bytes: figures.temporary_bytes,
                tiny_arrays: figures.tiny_arrays,
                process_bytes: share.bytes,
                estimated_bytes: share.estimated,
                advice: advice::advice(&figures, &run),
                _place: source.place(line, folder.as_deref()),
                _percent: 100.0 * share.bytes as f64 / growth as f64,
                _callers: Vec::new(),
                source: source.text,
            }
        };
        self.lines.iter().zip(sums).map(row).collect()
    }

    /// For each row whose share came through several chains of the user's lines, the largest of those.
    fn callers(&self) -> Vec<(usize, Vec<(u64, String)>)> {
        const MOST_SHOWN: usize = 4;
        let mut rows = IndexMap::<usize, IndexMap<Vec<&str>, u64>>::new();
        for trace in self.traces().filter(|trace| trace.combined.bytes > 0) {
            let frames = trace.frames[trace.charged..].iter();
            let users = frames.filter(|&&row| self.lines[row].is_users);
            let mut chain = Vec::from_iter(users.map(|&row| &*self.rows[row]._place));
            chain.dedup();
            let chains = rows.entry(trace.row()).or_default();
            *chains.entry(chain).or_default() += trace.combined.bytes;
        }
        let describe = |(row, mut chains): (usize, IndexMap<Vec<&str>, u64>)| {
            chains.retain(|_, bytes| *bytes >= self.rows[row].process_bytes / 50);
            chains.sort_by_cached_key(|_, bytes| Reverse(*bytes));
            let named = chains.iter().take(MOST_SHOWN).map(|(chain, &bytes)| {
                // As many callers as it takes to tell this chain from the others.
                let is_unique = |&length: &usize| {
                    let alike = |other: &&Vec<_>| other.starts_with(&chain[..length]);
                    chains.keys().filter(alike).count() == 1
                };
                let length = (2..chain.len()).find(is_unique).unwrap_or(chain.len());
                (bytes, words::callers(chain.get(1..length).unwrap_or(&[])))
            });
            (chains.len() > 1).then(|| (row, named.collect()))
        };
        rows.into_iter().filter_map(describe).collect()
    }

    fn parent(&self) -> Option<&Snapshot> {
        self.processes.first().map(|process| &*process.snapshot)
    }

    fn seconds(&self) -> f64 {
        self.parent()
            .map_or(0.0, |parent| parent.last.level.seconds)
    }

    /// What lines held at the peak.
    fn explained(&self) -> u64 {
        self.traces().map(|trace| trace.combined.bytes).sum()
    }

    /// Lines can hold more than the process grew by, if it freed what was older than the profile.
    fn growth(&self) -> u64 {
        self.combined.growth.max(self.explained())
    }
}
