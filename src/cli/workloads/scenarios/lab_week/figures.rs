//! What the lab's users would notice: work done, work lost, and waits.

use std::time::Duration;

use fairshard::Quantity;

use super::jobs::{Job, JobId, Kind};
use super::units::Cause;
use super::{HOUR, Lab, ROUND_INTERVAL, WARM_UP};

#[derive(Default)]
struct GpuHours(f64);

impl GpuHours {
    fn add(&mut self, gpus: Quantity, time: Duration) {
        self.0 += gpus.to_f64() * time.div_duration_f64(HOUR);
    }
}

#[derive(Default)]
pub struct Tally {
    allocated: GpuHours,
    lost_to_evictions: GpuHours,
    lost_to_faults: GpuHours,
    /// A gang counts once.
    pub evictions: u32,
    /// The tasks that a gang lost and asked to have replaced.
    pub repairs: u32,
}

impl Lab {
    pub fn is_warm(&self) -> bool {
        self.now > WARM_UP
    }

    pub fn count_use(&mut self) {
        if self.is_warm() {
            // A sum of integers does not depend on the map's order.
            let tasks = self.owners.values();
            let gpus = tasks.map(|unit| self.jobs[unit.job.0].gpus_per_task.thousandths()).sum();
            self.tally.allocated.add(Quantity::from_thousandths(gpus), ROUND_INTERVAL);
        }
    }

    /// Notes that one unit of a job has to do `time` of its work again. A service redoes nothing.
    pub fn count_loss(&mut self, job: JobId, cause: Cause, time: Duration) {
        let job = &self.jobs[job.0];
        if self.is_warm() && job.kind != Kind::Service {
            let lost = match cause {
                Cause::Eviction => &mut self.tally.lost_to_evictions,
                Cause::Fault => &mut self.tally.lost_to_faults,
            };
            lost.add(job.gpus_per_task, time * job.tasks_per_unit as u32);
        }
    }

    pub fn figures(&self) -> Vec<(&'static str, f64)> {
        let Tally { allocated, lost_to_evictions, lost_to_faults, evictions, repairs } =
            &self.tally;
        let mut capacity = GpuHours::default();
        capacity.add(self.site.gpus(), self.end - WARM_UP);
        let useful = allocated.0 - lost_to_evictions.0 - lost_to_faults.0;
        let figures = [
            ("jobs", self.jobs.len() as f64),
            ("useful_percent", 100.0 * useful / capacity.0),
            ("gpu_hours_lost_to_evictions", lost_to_evictions.0),
            ("gpu_hours_lost_to_faults", lost_to_faults.0),
            ("evictions", f64::from(*evictions)),
            ("repairs", f64::from(*repairs)),
            ("p95_wait_hours_notebook", self.wait_hours(Kind::Notebook, 95)),
            ("p95_wait_hours_one_node", self.wait_hours(Kind::Training(1), 95)),
            ("longest_wait_hours_largest_gangs", self.wait_hours(Kind::Training(256), 100)),
        ];
        figures.map(|(name, value)| (name, (10.0 * value).round() / 10.0)).into()
    }

    /// A percentile of the time to the first start. A job that still waits counts until now, and one
    /// that was cancelled before it started does not count.
    fn wait_hours(&self, kind: Kind, percent: usize) -> f64 {
        let wait = |job: &Job| {
            let start = job.first_start.or((!job.waiting.is_empty()).then_some(self.now))?;
            Some(start - job.submitted)
        };
        let jobs = self.jobs.iter().filter(|job| job.kind == kind && job.submitted > WARM_UP);
        let mut waits = Vec::from_iter(jobs.filter_map(wait));
        waits.sort();
        let rank = (waits.len() * percent).div_ceil(100).saturating_sub(1);
        waits.get(rank).map_or(0.0, |wait| wait.div_duration_f64(HOUR))
    }
}
