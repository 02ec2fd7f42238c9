//! A report for a terminal, and the sentences that the page shares with it.

use std::cmp::Reverse;

use rustc_hash::FxHashMap;

use super::words::{MIB, count, printable, shortened, size};
use super::{Order, Process, Report, Row, Table};

const SOURCE_WIDTH: usize = 60;
const MOST_PROCESSES: usize = 10;
pub(super) const ESTIMATES: &str =
    "~ marks an estimate: the line was running when the process grew, but may not be the cause.";
pub(super) const NO_LINES: &str = "No line held memory or made a NumPy array.";

pub(super) const PROCESS_TITLES: [&str; 4] = ["process", "grew by", "most resident", "held most"];

/// Columns under a heading. Those for which `is_number` holds are set to the right.
fn aligned(titles: &[&str], rows: &[Vec<String>], is_number: impl Fn(usize) -> bool) -> String {
    let titles = Vec::from_iter(titles.iter().map(|&title| title.to_owned()));
    let widest = |index: usize| {
        let widths = rows.iter().map(|row| row[index].chars().count());
        widths.fold(titles[index].len(), usize::max)
    };
    let widths = Vec::from_iter((0..titles.len()).map(widest));
    let rule = Vec::from_iter(widths.iter().map(|&width| "-".repeat(width)));
    let line = |row: &Vec<String>| {
        let cells = row.iter().zip(&widths).enumerate();
        let cells = cells.map(|(index, (cell, &width))| match is_number(index) {
            true => format!("{cell:>width$}"),
            false => format!("{cell:<width$}"),
        });
        Vec::from_iter(cells).join("  ").trim_end().to_owned()
    };
    Vec::from_iter([&titles, &rule].into_iter().chain(rows).map(line)).join("\n")
}

impl Table<'_> {
    pub fn text(&self) -> String {
        if self.rows.is_empty() {
            return NO_LINES.into();
        }
        let columns = self.columns();
        let titles = columns.iter().map(|column| column.title);
        let titles = Vec::from_iter(["line"].into_iter().chain(titles).chain(["source"]));
        let mut cells = Vec::new();
        for row in &self.rows {
            let mut own = vec![row._place.clone()];
            own.extend(columns.iter().map(|column| column.text(row)));
            own.push(shortened(&row.source, SOURCE_WIDTH));
            cells.push(own);
            for (bytes, callers) in &row._callers {
                let mut under = vec![String::new(); titles.len() - 1];
                under.push(format!("  {} {callers}", size(*bytes)));
                cells.push(under);
            }
        }
        let table = aligned(&titles, &cells, |index| {
            (1..=columns.len()).contains(&index)
        });
        let advised = self.rows.iter().filter(|row| !row.advice.is_empty());
        let advice = advised.map(|row| format!("{}: {}", row._place, row.advice));
        let notes = self
            .has_estimate()
            .then(|| ESTIMATES.into())
            .into_iter()
            .chain(advice);
        match Vec::from_iter(notes) {
            notes if notes.is_empty() => table,
            notes => format!("{table}\n\n{}", notes.join("\n")),
        }
    }
}

impl Report {
    pub fn text(&self, n: Option<usize>, by: Option<Order>) -> String {
        let table = match n {
            Some(n) => self.table(by).first(n),
            None => self.table(by).notable(),
        };
        if table.all == 0 {
            return table.text();
        }
        let mut parts = vec![self.summary(&table), table.text()];
        if self.processes.len() > 1 {
            let mut rows = self.process_rows();
            let more = rows.len().saturating_sub(MOST_PROCESSES);
            rows.truncate(MOST_PROCESSES);
            parts.push(aligned(&PROCESS_TITLES, &rows, |index| {
                index == 1 || index == 2
            }));
            parts.extend(self.more_processes(more));
        }
        parts.join("\n\n")
    }

    /// What stands above the table.
    pub(super) fn summary(&self, shown: &Table<'_>) -> String {
        let total = |figure: fn(&Row) -> u64| self.rows.iter().map(figure).sum::<u64>();
        let (growth, seconds) = (size(self.combined.growth), self.seconds());
        let mut summary = match &self.processes[..] {
            [only] => {
                let most = size(only.snapshot.most_resident);
                format!("The process grew by {growth} in {seconds:.2} s (at most {most} resident).")
            }
            all => format!(
                "{} processes together grew by {growth} in {seconds:.2} s.",
                all.len()
            ),
        };
        let (peak, end) = (size(self.explained()), size(total(|row| row.live_bytes)));
        summary += &format!("\nLines held {peak} at the peak, and {end} at the end.");
        if self.parent().is_some_and(|parent| parent.mark.is_some()) {
            summary += &format!(
                " They leaked {} since the mark.",
                size(total(|row| row.leaked_bytes))
            );
        }
        if let arrays @ 1.. = total(|row| row.arrays) {
            let (plural, bytes) = (
                if arrays == 1 { "" } else { "s" },
                total(|row| row.allocated_bytes),
            );
            summary += &format!(
                " They made {} array{plural} of {}.",
                count(arrays),
                size(bytes)
            );
        }
        if shown.rows.len() < shown.all {
            summary += &format!(
                " ({} of {} lines)",
                shown.rows.len(),
                count(shown.all as u64)
            );
        }
        summary
    }

    /// What to say if the profile had not ended.
    pub(super) fn partial(&self) -> Option<String> {
        self.parent().filter(|parent| !parent.is_final).map(|_| {
            format!(
                "This profile is partial. It was saved after {:.1} s, while the program still ran.",
                self.seconds()
            )
        })
    }

    pub(super) fn process_name(process: &Process) -> String {
        let snapshot = &process.snapshot;
        format!("{} {}", snapshot.process, printable(&snapshot.name))
    }

    /// Under `PROCESS_TITLES`, with each process at its own peak and the largest first.
    pub(super) fn process_rows(&self) -> Vec<Vec<String>> {
        let mut processes = Vec::from_iter(&self.processes);
        processes.sort_by_key(|process| Reverse(process.growth()));
        let cells = |process: &Process| {
            let mut rows = FxHashMap::<usize, u64>::default();
            for trace in process.traces.values() {
                *rows.entry(trace.row()).or_default() += trace.held.own_peak.bytes;
            }
            let most = rows.into_iter().max_by_key(|&(_, bytes)| bytes);
            let held =
                |(row, bytes): (usize, _)| format!("{} ({})", self.rows[row]._place, size(bytes));
            vec![
                Self::process_name(process),
                size(process.growth()),
                size(process.snapshot.most_resident),
                most.filter(|most| most.1 > 0).map_or("-".into(), held),
            ]
        };
        processes.into_iter().map(cells).collect()
    }

    pub(super) fn more_processes(&self, not_shown: usize) -> Option<String> {
        let shown = (not_shown > 0).then(|| format!("{not_shown} more are counted above."));
        let left_out = (self.left_out > 0).then(|| {
            format!(
                "{} that grew less are left out of the report.",
                self.left_out
            )
        });
        let sentences = Vec::from_iter(shown.into_iter().chain(left_out));
        (!sentences.is_empty()).then(|| sentences.join(" "))
    }

    /// For a `MemoryError`. The limit counts an array whether or not it has been touched.
    pub fn holders(&self) -> Option<String> {
        let mut rows = FxHashMap::<usize, u64>::default();
        for trace in self.traces() {
            *rows.entry(trace.row()).or_default() +=
                trace.held.end.bytes.max(trace.figures.held_bytes);
        }
        let mut rows = Vec::from_iter(rows.into_iter().filter(|&(_, bytes)| bytes >= MIB));
        rows.sort_by_key(|&(_, bytes)| Reverse(bytes));
        let lines = rows.iter().take(3).map(|&(row, bytes)| {
            let Row { _place, source, .. } = &self.rows[row];
            let line = format!(
                "\n{:>12}  {_place}  {}",
                size(bytes),
                shortened(source, SOURCE_WIDTH)
            );
            line.trim_end().to_owned()
        });
        let lines = String::from_iter(lines);
        (!lines.is_empty()).then(|| format!("ndalloc: the lines that hold the most memory:{lines}"))
    }
}
