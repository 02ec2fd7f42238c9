//! A report for a terminal, and the sentences that the page shares with it.

use std::cmp::Reverse;

use rustc_hash::FxHashMap;

use super::words::{MIB, count, printable, shortened, size};
use super::{Order, Process, Report, Row, Table};

const SOURCE_WIDTH: usize = 60;
const MOST_PROCESSES: usize = 10;
const ESTIMATES: &str =
    "Estimated memory is charged to the line that was running as the process grew.";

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
            return self.when_empty().into();
        }
        let columns = self.order.columns();
        // The line comes first in the table of arrays, and after the figures in that of the process.
        let at = if self.order.of_process {
            columns.len()
        } else {
            0
        };
        let mut titles = Vec::from_iter(columns.iter().map(|column| column.title));
        titles.insert(at, "line");
        titles.push("source");
        let mut cells = Vec::new();
        for row in &self.rows {
            let mut own = Vec::from_iter(columns.iter().map(|column| column.text(row)));
            own.insert(at, row._place.clone());
            own.push(shortened(&row.source, SOURCE_WIDTH));
            cells.push(own);
            for (bytes, callers) in row._callers.iter().filter(|_| self.order.of_process) {
                let mut under = vec![String::new(); titles.len() - 1];
                under.push(format!("  {} {callers}", size(*bytes)));
                cells.push(under);
            }
        }
        let table = aligned(&titles, &cells, |index| {
            index != at && index <= columns.len()
        });
        match self.notes() {
            notes if notes.is_empty() => table,
            notes => format!("{table}\n\n{}", notes.join("\n")),
        }
    }

    fn notes(&self) -> Vec<String> {
        let rows = self.rows.iter();
        if self.order.of_process {
            let has_estimate = rows.clone().any(|row| row.estimated_bytes > 0);
            return Vec::from_iter(has_estimate.then(|| ESTIMATES.into()));
        }
        let advised = rows.filter(|row| !row.advice.is_empty());
        (advised.map(|row| format!("{}: {}", row._place, row.advice))).collect()
    }
}

impl Report {
    /// The table of arrays and then that of the process, which comes last so that it is nearest to
    /// the prompt.
    pub fn text(&self, n: Option<usize>, by: Option<Order>) -> String {
        let arrays = self.table(by.unwrap_or(Order::ALLOCATED));
        let (arrays, process) = match (n, by) {
            (None, None) => (arrays.notable(), self.table(Order::PROCESS).notable()),
            (None, _) => (arrays.first(10), self.table(Order::PROCESS).notable()),
            (Some(n), _) => (arrays.first(n), self.table(Order::PROCESS).first(n)),
        };
        let mut parts = Vec::new();
        if arrays.all > 0 {
            parts.push(self.arrays_summary(&arrays));
        }
        if arrays.all > 0 || !self.has_grown() {
            parts.push(arrays.text());
        }
        if self.has_grown() {
            parts.extend([self.process_summary(), process.text()]);
        }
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

    pub(super) fn arrays_summary(&self, shown: &Table<'_>) -> String {
        let total = |figure: fn(&Row) -> u64| self.rows.iter().map(figure).sum::<u64>();
        let arrays = total(|row| row.arrays);
        let mut summary = format!(
            "{} array{} and {} in {:.2} s; {} held at the peak, {} at the end",
            count(arrays),
            if arrays == 1 { "" } else { "s" },
            size(total(|row| row.allocated_bytes)),
            self.seconds(),
            size(total(|row| row.peak_bytes)),
            size(total(|row| row.held_bytes)),
        );
        if shown.rows.len() < shown.all {
            summary += &format!(
                " ({} of {} lines)",
                shown.rows.len(),
                count(shown.all as u64)
            );
        }
        summary
    }

    pub(super) fn process_summary(&self) -> String {
        let (growth, explained) = (self.combined.growth, self.explained());
        let (who, most) = match &self.processes[..] {
            [only] => {
                let most = size(only.snapshot.most_resident);
                ("The process".into(), format!(" (at most {most} resident)"))
            }
            all => (format!("{} processes together", all.len()), String::new()),
        };
        let held = match (100 * explained).checked_div(growth) {
            Some(percent @ ..=100) => format!("{percent}% of that"),
            _ => size(explained),
        };
        format!(
            "{who} grew by {}{most}. At the peak, lines held {held}.",
            size(growth)
        )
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
                *rows.entry(trace.row()).or_default() += trace.alone.bytes;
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
            *rows.entry(trace.row()).or_default() += trace.last.bytes.max(trace.figures.held_bytes);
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
