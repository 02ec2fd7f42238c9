//! Lists the blocks that are still live at exit, by where they were allocated.

use super::ledger::Ledger;
use super::report;
use crate::os::warn;
use crate::policy::tracking::LISTED_LEAKS;
use crate::track::symbols::Symbols;
use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::fmt;

#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
struct Amount {
    bytes: usize,
    blocks: usize,
}

impl Amount {
    fn add(&mut self, other: Self) {
        self.bytes += other.bytes;
        self.blocks += other.blocks;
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
    report::as_a_report(|| {
        let mut sites = BTreeMap::<_, Amount>::new();
        Ledger::each_live(|site, bytes| {
            (sites.entry(site).or_default()).add(Amount { bytes, blocks: 1 })
        });
        // Stacks that differ only in the allocator's own frames are one place.
        let (mut total, mut places) = (Amount::default(), BTreeMap::<_, Amount>::new());
        let mut symbols = Symbols::new();
        for (site, amount) in sites {
            let lines = report::lines(site, &mut symbols);
            places.entry(lines).or_default().add(amount);
            total.add(amount);
        }
        if places.is_empty() {
            return;
        }
        let mut places = Vec::from_iter(places);
        places.sort_by_key(|&(_, amount)| Reverse(amount));
        warn(format_args!("not freed at exit: {total}"));
        for (lines, amount) in places.iter().take(LISTED_LEAKS) {
            warn(format_args!("leak: {amount}, allocated at:"));
            report::write(lines);
        }
        if places.len() > LISTED_LEAKS {
            let count = places.len();
            warn(format_args!(
                "these are the largest {LISTED_LEAKS} of {count} places"
            ));
        }
    });
}
