//! The memory of several processes, added up over time.
//!
//! Each process counts with its growth, since a forked one begins with its parent's pages.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use super::Process;
use crate::recorder::Sample;
use crate::snapshot::Snapshot;
use crate::snapshot::report_period;

pub(super) struct Combined {
    /// Times are in seconds from this, the start of the parent's profile.
    start: SystemTime,
    end: f64,
    /// The growth from each of these times on.
    pub steps: Vec<(f64, u64)>,
    /// The highest total growth, and when it was reached. The time is `None` if there is only one
    /// process.
    pub growth: u64,
    peak_time: Option<f64>,
}

impl Combined {
    pub fn new(processes: &[Process]) -> Self {
        let parent = processes.first().map(|parent| &parent.snapshot);
        let mut combined = Self {
            start: parent.map_or(SystemTime::UNIX_EPOCH, |parent| parent.started),
            end: parent.map_or(0.0, |parent| parent.last.level.seconds),
            steps: Vec::new(),
            growth: processes.first().map_or(0, Process::growth),
            peak_time: None,
        };
        let changes = processes
            .iter()
            .map(|each| combined.changes(&each.snapshot));
        let mut changes = Vec::from_iter(changes.flatten());
        changes.sort_by(|a, b| a.0.total_cmp(&b.0));
        let mut sum = 0;
        for same_time in changes.chunk_by(|a, b| a.0 == b.0) {
            sum += same_time.iter().map(|(_, change)| change).sum::<i64>();
            combined.steps.push((same_time[0].0, sum as u64));
        }
        if processes.len() > 1
            && let Some(&(time, growth)) = combined.steps.iter().max_by_key(|step| step.1)
        {
            (combined.peak_time, combined.growth) = (Some(time), growth);
        }
        combined
    }

    fn offset(&self, process: &Snapshot) -> f64 {
        let offset = process.started.duration_since(self.start);
        offset.unwrap_or_default().as_secs_f64()
    }

    /// A moment stands for all of its period.
    fn begins(&self, process: &Snapshot, moment: &Sample) -> f64 {
        let period = process.timeline.period;
        self.offset(process) + (moment.level.seconds / period).floor() * period
    }

    /// A child that has reported lately is taken to be still there.
    fn ends(&self, process: &Snapshot) -> f64 {
        let age = process.last.level.seconds;
        let (heard, period) = (self.offset(process) + age, Duration::from_secs_f64(age));
        let is_there = self.end - heard < 2.0 * report_period(period).as_secs_f64();
        match heard >= self.end || is_there && !process.is_final {
            true => f64::INFINITY,
            false => heard.next_up(),
        }
    }

    fn changes(&self, process: &Snapshot) -> Vec<(f64, i64)> {
        let moments = process.timeline.moments.iter();
        let levels = moments.map(|each| (self.begins(process, each), process.growth(each.level)));
        let end = Some((self.ends(process), 0)).filter(|end| end.0.is_finite());
        let mut before = 0;
        let change = |(time, growth)| {
            (
                time,
                growth as i64 - std::mem::replace(&mut before, growth as i64),
            )
        };
        levels.chain(end).map(change).collect()
    }

    /// None before the process began, and after it ended.
    pub fn moment<'a>(&self, process: &'a Snapshot, time: f64) -> Option<&'a Sample> {
        let moments = &process.timeline.moments;
        let begun = moments.partition_point(|moment| self.begins(process, moment) <= time);
        (moments[..begun].last()).filter(|_| time < self.ends(process))
    }

    pub fn moment_at_peak<'a>(&self, process: &'a Arc<Snapshot>) -> Option<&'a Sample> {
        let Some(time) = self.peak_time else {
            return Some(&process.peak);
        };
        // The process's own peak has all its shares, and not just the largest.
        self.moment(process, time).map(|moment| {
            let is_own_peak = moment.level.seconds == process.peak.level.seconds;
            if is_own_peak { &process.peak } else { moment }
        })
    }
}
