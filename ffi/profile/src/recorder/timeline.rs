//! The process's memory over time, in a bounded number of moments.

use serde::{Deserialize, Serialize};

use super::sample::{Owner, Sample, Usage};

/// One for every two or three pixels of the chart.
const MOST_MOMENTS: usize = 400;
const FIRST_PERIOD: f64 = 0.004;
/// Each keeps only its largest shares.
const MOST_SHARES: usize = 40;

/// The highest moment of each period. When they are too many, the periods are doubled.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Timeline {
    pub moments: Vec<Sample>,
    /// In seconds.
    pub period: f64,
}

impl Timeline {
    pub fn new() -> Self {
        Self {
            moments: Vec::new(),
            period: FIRST_PERIOD,
        }
    }

    fn same_period(&self, level: Usage) -> Option<&Sample> {
        let index = |level: Usage| (level.seconds / self.period) as u64;
        (self.moments.last()).filter(|last| index(last.level) == index(level))
    }

    pub fn wants(&self, level: Usage) -> bool {
        (self.same_period(level)).is_none_or(|last| level.in_use() > last.level.in_use())
    }

    pub fn offer(&mut self, moment: &Sample) {
        while self.moments.len() >= MOST_MOMENTS {
            self.period *= 2.0;
            let moments = std::mem::take(&mut self.moments);
            moments.iter().for_each(|moment| self.keep(moment));
        }
        self.keep(moment);
    }

    fn keep(&mut self, &Sample { level, ref shares }: &Sample) {
        if self.wants(level) {
            if self.same_period(level).is_some() {
                self.moments.pop();
            }
            let shares = shares[..shares.len().min(MOST_SHARES)].to_vec();
            self.moments.push(Sample { level, shares });
        }
    }

    /// The owners in the moments from `seconds` on.
    pub fn owners_since(&mut self, seconds: f64) -> impl Iterator<Item = &mut Owner> {
        let recent = self.moments.iter_mut().rev();
        let recent = recent.take_while(move |moment| moment.level.seconds >= seconds);
        recent.flat_map(Sample::owners)
    }
}
