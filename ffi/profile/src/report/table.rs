//! The table: its columns, and which rows it has.

use std::cmp::Reverse;

use super::words::{MIB, count, size};
use super::{Report, Row};
use Kind::{Arrays, Memory};

/// A line that made no array is listed if it holds this much. Less is within the sampling's noise.
const LEAST_BYTES: u64 = 128 << 10;

#[derive(Clone, Copy)]
enum Kind {
    /// Memory of any kind. The function gives the part that is an estimate.
    Memory(fn(&Row) -> u64),
    /// A figure of NumPy's arrays. The function shows it.
    Arrays(fn(u64) -> String),
}

pub(crate) struct Column {
    /// The name of the Python attribute.
    name: &'static str,
    pub(super) title: &'static str,
    pub(super) meaning: &'static str,
    value: fn(&Row) -> u64,
    kind: Kind,
    /// The table has the column if this holds for any row, or if it is sorted by the column.
    is_needed: fn(&Row) -> bool,
}

impl Column {
    const fn new(
        [name, title, meaning]: [&'static str; 3],
        value: fn(&Row) -> u64,
        kind: Kind,
        is_needed: fn(&Row) -> bool,
    ) -> Self {
        Self {
            name,
            title,
            meaning,
            value,
            kind,
            is_needed,
        }
    }

    pub fn named(name: &str) -> Result<Order, String> {
        COLUMNS
            .iter()
            .find(|column| column.name == name)
            .ok_or_else(|| {
                let names = Vec::from_iter(COLUMNS.iter().map(|column| column.name)).join(", ");
                format!("cannot sort by '{name}'; use one of {names}")
            })
    }

    pub(super) fn value(&self, row: &Row) -> u64 {
        (self.value)(row)
    }

    /// Whether more than a tenth of the figure is an estimate.
    pub(super) fn is_estimate(&self, row: &Row) -> bool {
        matches!(self.kind, Kind::Memory(estimated) if estimated(row) > self.value(row) / 10)
    }

    pub(super) fn text(&self, row: &Row) -> String {
        match (self.value(row), self.kind) {
            (0, _) => "-".into(),
            (value, Kind::Arrays(show)) => show(value),
            (value, _) if self.is_estimate(row) => format!("~{}", size(value)),
            (value, _) => size(value),
        }
    }
}

#[rustfmt::skip]
static COLUMNS: [Column; 10] = [
    Column::new(["process_bytes", "at peak", "Memory of any kind that the line held at the peak"],
        |row| row.process_bytes, Memory(|row| row.estimated_bytes), |_| true),
    Column::new(["estimated_bytes", "estimated", "The part of that which is an estimate"],
        |row| row.estimated_bytes, Memory(|_| 0), |_| false),
    Column::new(["live_bytes", "at end", "Memory of any kind that it still held at the end"],
        |row| row.live_bytes, Memory(|row| row._estimated_live), |_| true),
    Column::new(["leaked_bytes", "leaked", "How much that had grown since the mark, or else the start"],
        |row| row.leaked_bytes, Memory(|row| row._estimated_leaked), |row| row.leaked_bytes != row.live_bytes),
    Column::new(["arrays", "arrays", "NumPy arrays made"],
        |row| row.arrays, Arrays(count), |row| row.arrays > 0),
    Column::new(["allocated_bytes", "allocated", "Their bytes, added up"],
        |row| row.allocated_bytes, Arrays(size), |row| row.arrays > 0),
    Column::new(["peak_bytes", "arrays at peak", "Bytes of arrays held when all arrays together were largest"],
        |row| row.peak_bytes, Arrays(size), |_| false),
    Column::new(["held_bytes", "arrays at end", "Bytes of arrays still held at the end"],
        |row| row.held_bytes, Arrays(size), |_| false),
    Column::new(["temporary_bytes", "temporary", "Bytes of arrays that were freed almost at once"],
        |row| row.temporary_bytes, Arrays(size), |row| row.temporary_bytes > 0),
    Column::new(["tiny_arrays", "tiny", "Arrays of less than 1 KiB"],
        |row| row.tiny_arrays, Arrays(count), |row| row.tiny_arrays > 0),
];

/// A column to sort by. Without one, the line that held the most comes first.
pub(crate) type Order = &'static Column;

pub(crate) struct Table<'a> {
    pub rows: Vec<&'a Row>,
    pub(super) order: Option<Order>,
    /// How many rows there were before any was left out.
    pub(super) all: usize,
}

impl<'a> Table<'a> {
    pub fn new(rows: Vec<&'a Row>, order: Option<Order>) -> Self {
        let all = rows.len();
        Self { rows, order, all }
    }

    pub(super) fn is_sorted_by(&self, column: &Column) -> bool {
        self.order.unwrap_or(&COLUMNS[0]).name == column.name
    }

    pub(super) fn columns(&self) -> Vec<&'static Column> {
        let is_shown = |column: &&Column| {
            self.is_sorted_by(column) || self.rows.iter().any(|row| (column.is_needed)(row))
        };
        COLUMNS.iter().filter(is_shown).collect()
    }

    pub(super) fn has_estimate(&self) -> bool {
        let has = |column: &&Column| self.rows.iter().any(|row| column.is_estimate(row));
        self.columns().iter().any(has)
    }

    pub(super) fn first(mut self, n: usize) -> Self {
        self.rows.truncate(n);
        self
    }

    /// Keeps the first ten rows, and any other that has advice or a large part of some column's
    /// total. Otherwise a slow leak or a million tiny arrays could be far down the list.
    pub(super) fn notable(mut self) -> Self {
        let least = |column: &'static Column| {
            let total: u64 = self.rows.iter().map(|row| column.value(row)).sum();
            match column.kind {
                Memory(_) => (column, (total / 50).max(MIB)),
                Arrays(_) => (column, total / 10),
            }
        };
        let leasts = Vec::from_iter(self.columns().into_iter().map(least));
        let mut rank = 0;
        self.rows.retain(|row| {
            rank += 1;
            rank <= 10
                || !row.advice.is_empty()
                || leasts
                    .iter()
                    .any(|(column, least)| column.value(row) > *least)
        });
        self
    }
}

impl Report {
    /// Sorted by a figure of arrays, it has only the lines that made arrays.
    pub fn table(&self, order: Option<Order>) -> Table<'_> {
        let most = |row: &Row| row.process_bytes.max(row.live_bytes);
        let of_arrays = order.is_some_and(|order| matches!(order.kind, Arrays(_)));
        let is_listed = |row: &&Row| row.arrays > 0 || !of_arrays && most(row) >= LEAST_BYTES;
        let mut rows = Vec::from_iter(self.rows.iter().filter(is_listed));
        rows.sort_by_key(|row| {
            let first = order.map_or(most(row), |order| order.value(row));
            (Reverse([first, row.allocated_bytes]), &row.file, row.number)
        });
        Table::new(rows, order)
    }

    /// Whether lines hold enough to draw. A process varies by a MiB on its own.
    pub(super) fn has_grown(&self) -> bool {
        self.explained() >= MIB
    }
}
