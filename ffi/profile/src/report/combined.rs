//! The memory of several processes, added up over time.
//!
//! Each process counts with its growth, since a forked one begins with its parent's pages.

use std::time::{Duration, SystemTime};

use crate::os::is_alive;
use crate::recorder::Measurement;
use crate::snapshot::{Snapshot, report_period};

pub(super) struct Combined {
    /// Times are in seconds from this, the start of the parent's profile.
    start: SystemTime,
    end: f64,
    /// The growth from each of these times on.
    pub steps: Vec<(f64, u64)>,
    /// The highest total growth, and when it was reached.
    pub growth: u64,
    pub peak_time: f64,
    is_one_process: bool,
}

impl Combined {
    pub fn new(processes: &[&Snapshot]) -> Self {
        let parent = processes.first();
        let mut combined = Self {
            start: parent.map_or(SystemTime::UNIX_EPOCH, |parent| parent.started),
            end: parent.map_or(0.0, |parent| parent.last.usage.seconds),
            steps: Vec::new(),
            growth: 0,
            peak_time: 0.0,
            is_one_process: processes.len() == 1,
        };
        let changes = processes.iter().map(|each| combined.changes(each));
        let mut changes = Vec::from_iter(changes.flatten());
        changes.sort_by(|a, b| a.0.total_cmp(&b.0));
        let mut sum = 0;
        for same_time in changes.chunk_by(|a, b| a.0 == b.0) {
            sum += same_time.iter().map(|(_, change)| change).sum::<i64>();
            combined.steps.push((same_time[0].0, sum as u64));
        }
        if let Some(&(time, growth)) = combined.steps.iter().max_by_key(|step| step.1) {
            (combined.peak_time, combined.growth) = (time, growth);
        }
        combined
    }

    fn offset(&self, process: &Snapshot) -> f64 {
        let offset = process.started.duration_since(self.start);
        offset.unwrap_or_default().as_secs_f64()
    }

    /// A measurement stands for all of its period.
    fn begins(&self, process: &Snapshot, measurement: &Measurement) -> f64 {
        let period = process.timeline.period;
        self.offset(process) + (measurement.usage.seconds / period).floor() * period
    }

    /// Infinite for a process that is still there. Where the system cannot tell, that is any that has
    /// reported lately.
    pub fn ends(&self, process: &Snapshot) -> f64 {
        let age = process.last.usage.seconds;
        let (heard, period) = (self.offset(process) + age, Duration::from_secs_f64(age));
        let is_recent = self.end - heard < 2.0 * report_period(period).as_secs_f64();
        match heard >= self.end
            || !process.is_final && is_alive(process.process).unwrap_or(is_recent)
        {
            true => f64::INFINITY,
            false => heard.next_up(),
        }
    }

    fn changes(&self, process: &Snapshot) -> Vec<(f64, i64)> {
        let measurements = process.timeline.measurements.iter();
        let usages =
            measurements.map(|each| (self.begins(process, each), process.growth(each.usage)));
        let end = Some((self.ends(process), 0)).filter(|end| end.0.is_finite());
        let mut before = 0;
        let change = |(time, growth)| {
            (
                time,
                growth as i64 - std::mem::replace(&mut before, growth as i64),
            )
        };
        usages.chain(end).map(change).collect()
    }

    /// None before the process began, and after it ended.
    pub fn measurement<'a>(&self, process: &'a Snapshot, time: f64) -> Option<&'a Measurement> {
        let measurements = &process.timeline.measurements;
        let begun =
            measurements.partition_point(|measurement| self.begins(process, measurement) <= time);
        (measurements[..begun].last()).filter(|_| time < self.ends(process))
    }

    pub fn at_peak<'a>(&self, process: &'a Snapshot) -> Option<&'a Measurement> {
        if self.is_one_process {
            return Some(&process.peak);
        }
        // The process's own peak has all its shares, and not just the largest.
        self.measurement(process, self.peak_time)
            .map(|measurement| {
                let is_own_peak = measurement.usage.seconds == process.peak.usage.seconds;
                if is_own_peak {
                    &process.peak
                } else {
                    measurement
                }
            })
    }
}
