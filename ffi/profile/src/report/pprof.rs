//! A report in the pprof format.

use ndalloc::track::pprof::{Frame, Writer};

use super::words::printable;
use super::{Report, Row, Trace};

type Column = (&'static str, &'static str, fn(&Trace) -> u64);

/// The first three have the names that tools know from Go's heap profiles.
#[rustfmt::skip]
const COLUMNS: [Column; 10] = [
    ("alloc_objects", "count", |trace| trace.figures.arrays),
    ("alloc_space", "bytes", |trace| trace.figures.allocated_bytes),
    ("inuse_space", "bytes", |trace| trace.figures.held_bytes),
    ("peak_space", "bytes", |trace| trace.figures.peak_bytes),
    ("temporary_space", "bytes", |trace| trace.figures.temporary_bytes),
    ("tiny_objects", "count", |trace| trace.figures.tiny_arrays),
    ("process_space", "bytes", |trace| trace.held.peak.bytes),
    ("estimated_space", "bytes", |trace| trace.held.peak.estimated),
    ("live_space", "bytes", |trace| trace.held.end.bytes),
    ("leaked_space", "bytes", |trace| trace.held.leaked().bytes),
];

fn frame(row: &Row) -> Frame {
    let name = if row.function.is_empty() {
        &row.file
    } else {
        &row.function
    };
    Frame {
        // pprof would take `<module>` for a C++ template's arguments, and drop it.
        function: printable(name).replace('<', "[").replace('>', "]"),
        file: printable(&row.file),
        line: row.number,
    }
}

impl Report {
    /// Each stack ends at the line that is charged, so that pprof's "flat" figures are the table's.
    pub(super) fn pprof(&self) -> Vec<u8> {
        let mut writer = Writer::new(
            &COLUMNS.map(|(name, unit, _)| (name, unit)),
            "process_space",
        );
        self.partial().inspect(|partial| writer.comment(partial));
        for process in &self.processes {
            let id = process.snapshot.process.to_string();
            for trace in process.traces.values() {
                let values = COLUMNS.map(|(_, _, value)| value(trace) as i64);
                if values.iter().any(|&value| value > 0) {
                    let frames = trace.frames[trace.charged..].iter();
                    let frames = Vec::from_iter(frames.map(|&row| frame(&self.rows[row])));
                    writer.add_labelled(&frames, &values, &[("process", &id)]);
                }
            }
        }
        writer.finish()
    }
}
