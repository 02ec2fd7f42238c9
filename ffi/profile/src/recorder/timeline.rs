//! The process's memory over time, in a bounded number of measurements.

use serde::{Deserialize, Serialize};

use super::measurement::{Measurement, Owner, Usage};

/// One for every two or three pixels of the chart.
const MOST_MEASUREMENTS: usize = 400;
const FIRST_PERIOD: f64 = 0.004;
/// Each keeps only its largest shares.
const MOST_SHARES: usize = 64;

/// The highest measurement of each period. When they are too many, the periods are doubled.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Timeline {
    pub measurements: Vec<Measurement>,
    /// In seconds.
    pub period: f64,
}

impl Timeline {
    pub fn new() -> Self {
        Self {
            measurements: Vec::new(),
            period: FIRST_PERIOD,
        }
    }

    fn same_period(&self, usage: Usage) -> Option<&Measurement> {
        let index = |usage: Usage| (usage.seconds / self.period) as u64;
        (self.measurements.last()).filter(|last| index(last.usage) == index(usage))
    }

    pub fn wants(&self, usage: Usage) -> bool {
        (self.same_period(usage)).is_none_or(|last| usage.in_use() > last.usage.in_use())
    }

    pub fn offer(&mut self, measurement: &Measurement) {
        while self.measurements.len() >= MOST_MEASUREMENTS {
            self.period *= 2.0;
            let measurements = std::mem::take(&mut self.measurements);
            measurements
                .iter()
                .for_each(|measurement| self.keep(measurement));
        }
        self.keep(measurement);
    }

    fn keep(&mut self, &Measurement { usage, ref shares }: &Measurement) {
        if self.wants(usage) {
            if self.same_period(usage).is_some() {
                self.measurements.pop();
            }
            let shares = shares[..shares.len().min(MOST_SHARES)].to_vec();
            self.measurements.push(Measurement { usage, shares });
        }
    }

    /// The owners in the measurements from `seconds` on.
    pub fn owners_since(&mut self, seconds: f64) -> impl Iterator<Item = &mut Owner> {
        let recent = self.measurements.iter_mut().rev();
        let recent = recent.take_while(move |measurement| measurement.usage.seconds >= seconds);
        recent.flat_map(Measurement::owners)
    }
}
