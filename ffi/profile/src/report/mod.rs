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
use crate::recorder::{Figures, Measurement, Share};
use crate::snapshot::{Snapshot, Snapshots};
use combined::Combined;
pub(crate) use files::Format;
pub(crate) use sources::{Source, SourceFiles};
pub(crate) use table::{Column, Order, Table};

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
    live_bytes: u64,
    leaked_bytes: u64,
    advice: String,
    /// A short name, such as `model/fit.py:12`.
    _place: String,
    /// The parts of `live_bytes` and `leaked_bytes` that are estimates.
    _estimated_live: u64,
    _estimated_leaked: u64,
    /// How `process_bytes` divides among its callers, if it has several.
    _callers: Vec<(u64, String)>,
}

/// One stack of one process.
struct Trace {
    /// Indexes of rows, innermost first.
    frames: Vec<usize>,
    charged: usize,
    figures: Figures,
    held: Held,
}

/// What a stack or a line held at different times.
#[derive(Clone, Copy, Default)]
struct Held {
    /// At the peak of all processes together, and at that of its own.
    peak: Share,
    own_peak: Share,
    /// At the mark and at the end, if its process was there.
    mark: Share,
    end: Share,
}

impl Held {
    fn leaked(&self) -> Share {
        self.end.since(self.mark)
    }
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
    fn new(
        snapshot: &Arc<Snapshot>,
        combined: &Combined,
        mark_time: Option<f64>,
        lines: &mut Lines,
    ) -> Self {
        let row = |(&id, line): (_, &Line)| (id, row_of(line, lines));
        let rows: FxHashMap<_, _> = snapshot.lines.iter().map(row).collect();
        let traces = snapshot.stacks.iter().map(|(&id, stack)| {
            let trace = Trace {
                frames: stack.frames.iter().map(|line| rows[line]).collect(),
                charged: stack.charged,
                figures: Figures::default(),
                held: Held::default(),
            };
            (id, trace)
        });
        let mut traces = IndexMap::from_iter(traces);
        for (id, figures) in &snapshot.arrays {
            traces[id].figures = *figures;
        }
        let mut add = |measurement: Option<&Measurement>, time: fn(&mut Held) -> &mut Share| {
            for (id, share) in measurement.into_iter().flat_map(|it| snapshot.shares(it)) {
                *time(&mut traces[&id].held) += share;
            }
        };
        let is_there = combined.ends(snapshot).is_infinite();
        let at_mark = || combined.measurement(snapshot, mark_time?);
        add(combined.at_peak(snapshot), |held| &mut held.peak);
        add(Some(&snapshot.peak), |held| &mut held.own_peak);
        if is_there {
            add(snapshot.mark.as_ref().or_else(at_mark), |held| {
                &mut held.mark
            });
            add(Some(&snapshot.last), |held| &mut held.end);
        }
        let snapshot = snapshot.clone();
        Self { snapshot, traces }
    }

    fn growth(&self) -> u64 {
        self.snapshot.growth(self.snapshot.peak.usage)
    }
}

impl Report {
    pub fn new(snapshots: &Snapshots, source: &mut dyn FnMut(&Line) -> Source) -> Self {
        let mut lines = Lines::new();
        // Leave out children that used little memory, such as a short command that the program ran.
        let matters = |(index, each): &(usize, &Arc<Snapshot>)| {
            *index == 0 || !each.arrays.is_empty() || each.growth(each.peak.usage) >= words::MIB
        };
        let all = snapshots.processes.iter().enumerate().filter(matters);
        let all = Vec::from_iter(all.map(|(_, each)| each));
        let combined = Combined::new(&Vec::from_iter(all.iter().map(|each| &***each)));
        let mark_time = all
            .first()
            .and_then(|parent| Some(parent.mark.as_ref()?.usage.seconds));
        let process = |each| Process::new(each, &combined, mark_time, &mut lines);
        let processes = all.into_iter().map(process).collect();
        let mut report = Self {
            lines: lines.into_values().collect(),
            rows: Vec::new(),
            processes,
            left_out: snapshots.left_out,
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
        let mut sums = vec![None::<(Figures, Held)>; self.lines.len()];
        let mut total = Figures::default();
        for trace in self.traces() {
            let (figures, held) = sums[trace.row()].get_or_insert_default();
            *figures += trace.figures;
            held.peak += trace.held.peak;
            held.mark += trace.held.mark;
            held.end += trace.held.end;
            total += trace.figures;
        }
        let run = advice::Run {
            seconds: self.seconds().floor(),
            allocated_bytes: total.allocated_bytes,
            peak_bytes: self.growth().max(total.peak_bytes),
        };
        let folder = std::env::current_dir().ok();
        let row = |(line, sum): (&Line, Option<(Figures, Held)>)| {
            let source = (line.is_users || sum.is_some()).then(|| source(line));
            let (source, (figures, held)) = (source.unwrap_or_default(), sum.unwrap_or_default());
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
                process_bytes: held.peak.bytes,
                estimated_bytes: held.peak.estimated,
                live_bytes: held.end.bytes,
                leaked_bytes: held.leaked().bytes,
                advice: advice::advice(&figures, &run),
                _place: source.place(line, folder.as_deref()),
                _estimated_live: held.end.estimated,
                _estimated_leaked: held.leaked().estimated,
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
        for trace in self.traces().filter(|trace| trace.held.peak.bytes > 0) {
            let frames = trace.frames[trace.charged..].iter();
            let users = frames.filter(|&&row| self.lines[row].is_users);
            let mut chain = Vec::from_iter(users.map(|&row| &*self.rows[row]._place));
            chain.dedup();
            let chains = rows.entry(trace.row()).or_default();
            *chains.entry(chain).or_default() += trace.held.peak.bytes;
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
            .map_or(0.0, |parent| parent.last.usage.seconds)
    }

    /// What lines held at the peak.
    fn explained(&self) -> u64 {
        self.traces().map(|trace| trace.held.peak.bytes).sum()
    }

    /// Lines can hold more than the process grew by, if it freed what was older than the profile.
    pub fn growth(&self) -> u64 {
        self.combined.growth.max(self.explained())
    }
}
