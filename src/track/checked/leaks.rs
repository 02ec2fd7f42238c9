//! Lists the blocks that are still live at exit, by where they were allocated.

use super::ledger::Ledger;
use super::{LEDGER, report};
use crate::os::warn;
use crate::track::symbols::Symbols;
use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::fmt;

/// Only the largest leaks are listed. A program that frees nothing at exit has thousands.
const MOST_SITES: usize = 20;

#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
struct Amount {
    bytes: usize,
    blocks: usize,
}

impl Amount {
    fn add(&mut self, size: usize) {
        self.bytes += size;
        self.blocks += 1;
    }
}

impl fmt::Display for Amount {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let Self { bytes, blocks } = *self;
        let plural = |count| if count == 1 { "" } else { "s" };
        write!(
            formatter,
            "{bytes} byte{} in {blocks} block{}",
            plural(bytes),
            plural(blocks)
        )
    }
}

/// Writes nothing if there are none.
pub(super) fn list() {
    // Copy the ledger first, so that the report's own allocations are not listed.
    let (live, origins) = Ledger::live(&LEDGER);
    report::as_a_report(|| {
        let (mut total, mut sites) = (Amount::default(), BTreeMap::<_, Amount>::new());
        for (site, size) in live {
            total.add(size);
            sites.entry(site).or_default().add(size);
        }
        if sites.is_empty() {
            return;
        }
        let mut sites = Vec::from_iter(sites);
        sites.sort_by_key(|&(_, amount)| Reverse(amount));
        warn(format_args!("not freed at exit: {total}"));
        let mut symbols = Symbols::default();
        for &(site, amount) in sites.iter().take(MOST_SITES) {
            warn(format_args!("leak: {amount}, allocated at:"));
            report::write_origin(&origins.origin(site), &mut symbols);
        }
        if sites.len() > MOST_SITES {
            let count = sites.len();
            warn(format_args!(
                "these are the largest {MOST_SITES} of {count} places"
            ));
        }
    });
}
