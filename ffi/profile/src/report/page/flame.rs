//! The trees that the page draws as flame graphs.

use indexmap::IndexMap;
use serde::Serialize;

use crate::recorder::Share;
use crate::report::words::{printable, shortened, size};
use crate::report::{Report, Trace};

/// Frames with less than one part in this many of the whole are left out. They would be too narrow
/// to click.
const LEAST_PART: u64 = 2000;

/// A frame, as d3-flame-graph wants it.
#[derive(Serialize)]
pub(super) struct Flame {
    pub name: String,
    value: u64,
    /// Its tooltip.
    details: String,
    kind: &'static str,
    children: Vec<Flame>,
}

#[derive(Default)]
struct Tree {
    share: Share,
    /// By row.
    children: IndexMap<usize, Tree>,
}

impl Tree {
    fn of<'a>(traces: impl Iterator<Item = &'a Trace>, share: fn(&Trace) -> Share) -> Self {
        let mut root = Self::default();
        for trace in traces.filter(|trace| share(trace).bytes > 0) {
            let mut node = &mut root;
            node.share += share(trace);
            for &row in trace.frames.iter().rev() {
                node = node.children.entry(row).or_default();
                node.share += share(trace);
            }
        }
        root
    }

    fn amount(&self) -> String {
        match self.share {
            Share {
                bytes,
                estimated: 0,
            } => size(bytes),
            Share { bytes, estimated } => {
                format!("{} ({} estimated)", size(bytes), size(estimated))
            }
        }
    }

    fn children(&self, report: &Report, least: u64) -> Vec<Flame> {
        let flame = |(&index, child): (&usize, &Self)| {
            let (row, is_users) = (&report.rows[index], report.lines[index].is_users);
            let is_estimate = child.share.estimated > child.share.bytes / 2;
            let source = shortened(&row.source, 200);
            Flame {
                name: match is_users && !source.is_empty() {
                    true => format!("{} {source}", row._place),
                    false => format!("{} {}", printable(&row.function), row._place),
                },
                value: child.share.bytes,
                details: format!("{}: {} {source}", child.amount(), row.heading()),
                kind: match (is_users, is_estimate) {
                    (false, _) => "library",
                    (true, true) => "estimate",
                    (true, false) => "own",
                },
                children: child.children(report, least),
            }
        };
        let wide = |(_, child): &(_, &Self)| child.share.bytes >= least;
        self.children.iter().filter(wide).map(flame).collect()
    }

    fn flame(&self, report: &Report, name: String) -> Flame {
        Flame {
            details: format!("{}: {name}", self.amount()),
            name,
            value: self.share.bytes,
            kind: "library",
            children: self.children(report, self.share.bytes / LEAST_PART),
        }
    }
}

impl Flame {
    /// The peak of all processes together, and then that of each, if there are several.
    pub fn all(report: &Report) -> Vec<Self> {
        let several = report.processes.len() > 1;
        let name = if several {
            "all processes"
        } else {
            "all lines"
        };
        let combined = Tree::of(report.traces(), |trace| trace.held.peak);
        let each = report.processes.iter().filter(|_| several).map(|process| {
            let name = format!("process {}", Report::process_name(process));
            Tree::of(process.traces.values(), |trace| trace.held.own_peak).flame(report, name)
        });
        [combined.flame(report, name.into())]
            .into_iter()
            .chain(each)
            .collect()
    }
}
