//! The columns, and which rows a table has.

use std::cmp::Reverse;

use super::words::{MIB, count, size};
use super::{Report, Row};

pub(super) struct Column {
    /// The name of the Python attribute, or empty if lines cannot be sorted by this column.
    name: &'static str,
    pub title: &'static str,
    pub meaning: &'static str,
    value: fn(&Row) -> u64,
    show: fn(u64) -> String,
}

impl Column {
    const fn new(
        [name, title, meaning]: [&'static str; 3],
        value: fn(&Row) -> u64,
        show: fn(u64) -> String,
    ) -> Self {
        Self {
            name,
            title,
            meaning,
            value,
            show,
        }
    }

    pub fn value(&self, row: &Row) -> u64 {
        (self.value)(row)
    }

    pub fn text(&self, row: &Row) -> String {
        match self.value(row) {
            0 => "-".into(),
            value => (self.show)(value),
        }
    }
}

#[rustfmt::skip]
static ARRAYS: [Column; 6] = [
    Column::new(["arrays", "arrays", "NumPy arrays made"], |row| row.arrays, count),
    Column::new(["allocated_bytes", "allocated", "Their bytes, added up"], |row| row.allocated_bytes, size),
    Column::new(["peak_bytes", "at peak", "Bytes of arrays held when all lines together held the most"], |row| row.peak_bytes, size),
    Column::new(["held_bytes", "at end", "Bytes of arrays still held at the end"], |row| row.held_bytes, size),
    Column::new(["temporary_bytes", "temporary", "Bytes of arrays that were freed almost at once"], |row| row.temporary_bytes, size),
    Column::new(["tiny_arrays", "tiny", "Arrays of less than 1 KiB"], |row| row.tiny_arrays, count),
];

#[rustfmt::skip]
static PROCESS: [Column; 3] = [
    Column::new(["process_bytes", "memory", "Resident memory of any kind that the line held at the peak of the process"], |row| row.process_bytes, size),
    Column::new(["", "share", "Its part of the growth"], |row| row._percent.round() as u64, |percent| format!("{percent}%")),
    Column::new(["estimated_bytes", "estimated", "The part that was charged to the line because the process grew while it ran"], |row| row.estimated_bytes, size),
];

/// A column to sort by. It also chooses between the table of arrays and that of the process.
#[derive(Clone, Copy)]
pub(crate) struct Order {
    pub(super) of_process: bool,
    index: usize,
}

impl Order {
    pub(super) const ALLOCATED: Self = Self::new(false, 1);
    pub(super) const PROCESS: Self = Self::new(true, 0);

    const fn new(of_process: bool, index: usize) -> Self {
        Self { of_process, index }
    }

    pub fn named(name: &str) -> Result<Self, String> {
        let arrays = (0..ARRAYS.len()).map(|index| Self::new(false, index));
        let all = arrays.chain((0..PROCESS.len()).map(|index| Self::new(true, index)));
        let all = all.filter(|order| !order.column().name.is_empty());
        let found = all.clone().find(|order| order.column().name == name);
        found.ok_or_else(|| {
            let names = Vec::from_iter(all.map(|order| order.column().name)).join(", ");
            format!("cannot sort by '{name}'; use one of {names}")
        })
    }

    pub(super) fn columns(self) -> &'static [Column] {
        if self.of_process { &PROCESS } else { &ARRAYS }
    }

    pub(super) fn column(self) -> &'static Column {
        &self.columns()[self.index]
    }
}

pub(crate) struct Table<'a> {
    pub rows: Vec<&'a Row>,
    pub(super) order: Order,
    /// How many rows there were before any was left out.
    pub(super) all: usize,
}

impl<'a> Table<'a> {
    pub fn new(rows: Vec<&'a Row>, order: Order) -> Self {
        let all = rows.len();
        Self { rows, order, all }
    }

    pub(super) fn first(mut self, n: usize) -> Self {
        self.rows.truncate(n);
        self
    }

    /// Keeps the first ten rows, and any other that has a tenth of some column's total. Sorted by
    /// bytes alone, a leak or a million tiny arrays could be far down the list. The table of the
    /// process keeps rows by their share instead: from 0.5% in the first ten, and from 2% after.
    pub(super) fn notable(mut self) -> Self {
        let tenth = |column| (column, self.total(column) / 10);
        let tenths = Vec::from_iter(self.order.columns().iter().map(tenth));
        let mut rank = 0;
        self.rows.retain(|row| {
            rank += 1;
            match self.order.of_process {
                true => row._percent >= if rank <= 10 { 0.5 } else { 2.0 },
                false => rank <= 10 || tenths.iter().any(|(each, tenth)| each.value(row) > *tenth),
            }
        });
        self
    }

    fn total(&self, column: &Column) -> u64 {
        self.rows.iter().map(|row| column.value(row)).sum()
    }

    pub(super) fn when_empty(&self) -> &'static str {
        match self.order.of_process {
            true => "No line held memory at the peak.",
            false => "No NumPy arrays were made.",
        }
    }
}

impl Report {
    /// The lines that made arrays, or those that held memory at the peak.
    pub fn table(&self, order: Order) -> Table<'_> {
        let (least, second): (fn(&Row) -> u64, _) = match order.of_process {
            true => (|row| row.process_bytes, Order::PROCESS),
            false => (|row| row.arrays, Order::ALLOCATED),
        };
        let mut rows = Vec::from_iter(self.rows.iter().filter(|row| least(row) > 0));
        rows.sort_by_key(|row| {
            let values = [order, second].map(|order| order.column().value(row));
            (Reverse(values), &row.file, row.number)
        });
        Table::new(rows, order)
    }

    /// Whether lines hold enough to report. A process varies by a MiB on its own.
    pub(super) fn has_grown(&self) -> bool {
        self.explained() >= MIB
    }
}
