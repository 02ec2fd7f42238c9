//! Estimates which lines hold the resident memory that is not in any recorded block.
//!
//! That *rest* is the resident part of ndalloc's cache, the *footprint* of small blocks, and *other*
//! memory. The footprint stays when small blocks are freed, until the process shrinks, because
//! their allocator keeps the pages for the next ones. A rise in other memory is charged to the line that is running. A fall does not say whose memory was freed. We take it
//! from a stack or a line that holds about that much, or failing that from the newest charges, as
//! if they were temporaries.

use rustc_hash::FxHashMap;

use super::measurement::Owner;
use crate::lines::{Activity, LineId, Site, StackId};

/// Smaller changes wait until they add up to this. The system's own count is no more exact.
const STEP: i64 = 512 << 10;

/// A fall has ended when nothing more has gone for this long. The freeing thread may have had to
/// wait for a core.
const FALL_SECONDS: f64 = 0.03;

struct Charge {
    line: LineId,
    stack: StackId,
    bytes: i64,
    /// Memory from an import is never freed, so a fall of the same size is a coincidence.
    is_import: bool,
}

#[derive(Default)]
pub(crate) struct Estimate {
    /// One for each stack, with the one that grew last at the end.
    charges: Vec<Charge>,
    /// The newest charge, which gets its line at the next inspection.
    unplaced: i64,
    /// The other memory: `settled` as far as it has been charged, and `latest` as the last measurement
    /// found it.
    settled: i64,
    latest: i64,
    /// When the other memory last fell.
    fell: f64,
    /// The cache, touched or not, at the last measurement.
    cache: i64,
    resident_cache: i64,
    footprint: i64,
}

/// What one measurement tells the estimate.
pub(crate) struct Input {
    pub seconds: f64,
    pub rest: i64,
    /// ndalloc's cache, touched or not.
    pub cache: i64,
    /// What small blocks take now, and the most that they have taken since the last input.
    pub small: i64,
    pub most_small: i64,
    /// Whether `rest` may be too low, because copied pages have not been counted yet.
    pub is_stale: bool,
}

impl Estimate {
    pub fn new(rest: i64, cache: i64, resident_cache: i64) -> Self {
        Self {
            settled: rest - resident_cache,
            latest: rest - resident_cache,
            cache,
            resident_cache,
            ..Self::default()
        }
    }

    /// Gives the resident memory that is free for reuse. A fall is charged once it has
    /// ended, so that its whole size is known, or earlier by [`settle`](Self::settle).
    pub fn update(&mut self, input: &Input) -> i64 {
        let &Input { seconds, cache, .. } = input;
        self.footprint = self.footprint.max(input.most_small);
        let rest = input.rest - self.footprint;
        // Blocks that were never touched enter and leave the cache without changing the rest.
        let change = rest - self.settled - self.resident_cache;
        let cache_change = cache - std::mem::replace(&mut self.cache, cache);
        self.resident_cache += change.clamp(cache_change.min(0), cache_change.max(0));
        self.resident_cache = self.resident_cache.clamp(0, cache);

        let mut other = rest - self.resident_cache;
        let returned = (self.settled - other).clamp(0, self.footprint - input.small);
        self.footprint -= returned;
        other += returned;
        if input.is_stale {
            other = other.max(self.settled);
        }

        let before = std::mem::replace(&mut self.latest, other);
        if self.latest <= before - STEP {
            self.fell = seconds;
        } else if self.latest >= before + STEP || seconds - self.fell > FALL_SECONDS {
            // During a purge the RSS falls before the cache's count does, which must not be charged
            // as a fall.
            if cache_change >= 0 {
                self.fall_to(before.min(self.latest));
            }
            self.settle();
        }
        self.resident_cache + self.footprint - input.small
    }

    pub fn settle(&mut self) {
        self.fall_to(self.latest);
        if self.latest >= self.settled + STEP {
            self.unplaced += self.latest - self.settled;
            self.settled = self.latest;
        }
    }

    /// Takes a fall in other memory off the charges. Any excess was allocated before the profile
    /// began.
    fn fall_to(&mut self, usage: i64) {
        let mut fall = self.settled - usage;
        if fall < STEP {
            return;
        }
        self.settled = usage;
        let mut lines = FxHashMap::<LineId, i64>::default();
        for charge in &self.charges {
            *lines.entry(charge.line).or_default() += charge.bytes;
        }
        let is_that_much = |bytes: i64| (bytes - fall).abs() <= fall / 16;
        let freed = (self.charges.iter().rev())
            .filter(|charge| !charge.is_import && self.unplaced < fall / 2)
            .find(|charge| is_that_much(charge.bytes) || is_that_much(lines[&charge.line]))
            .map(|charge| {
                (
                    charge.line,
                    is_that_much(charge.bytes).then_some(charge.stack),
                )
            });

        let mut take = |bytes: &mut i64| {
            let taken = fall.min(*bytes);
            (*bytes, fall) = (*bytes - taken, fall - taken);
        };
        for charge in &mut self.charges {
            if freed == Some((charge.line, None))
                || freed == Some((charge.line, Some(charge.stack)))
            {
                take(&mut charge.bytes);
            }
        }
        take(&mut self.unplaced);
        for charge in self.charges.iter_mut().rev() {
            take(&mut charge.bytes);
        }
        self.charges.retain(|charge| charge.bytes > 0);
    }

    pub fn has_unplaced(&self) -> bool {
        self.unplaced > 0
    }

    pub fn place(
        &mut self,
        Site {
            line,
            stack,
            activity,
        }: Site,
    ) {
        if self.has_unplaced() {
            let earlier = self.charges.iter().position(|each| each.stack == stack);
            let earlier = earlier.map_or(0, |index| self.charges.remove(index).bytes);
            let bytes = earlier + std::mem::take(&mut self.unplaced);
            self.charges.push(Charge {
                line,
                stack,
                bytes,
                is_import: activity == Activity::Import,
            });
        }
    }

    pub fn charges(&self) -> impl Iterator<Item = (Owner, u64)> {
        let placed = self.charges.iter();
        let placed = placed.map(|charge| (Owner::Stack(charge.stack), charge.bytes as u64));
        placed.chain((self.has_unplaced()).then_some((Owner::Busiest, self.unplaced as u64)))
    }
}
