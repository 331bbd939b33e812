//! What a schedule meant for the cluster and for its tenants.

use std::collections::BTreeMap;

use serde::Serialize;

use super::idle::{Obstacle, Reading};
use super::schedule::{Fate, Schedule, Work};
use super::topology::Topology;
use super::trace::{TenantId, Trace};
use crate::Ordering;

/// Shorter jobs count as this long in the slowdown, or they would swamp it. Ten seconds is customary.
const SLOWDOWN_BOUND: f64 = 10.0;

const SECONDS_PER_HOUR: f64 = 3600.0;

/// A run in figures. Waits are over the jobs that ran, and are `None` if none did. The work that a
/// stopped job loses counts as waiting, and is no utilization.
///
/// Its serde form is what `fairshard simulate --json` prints for each run.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Figures {
    /// The ordering in force.
    pub ordering: Ordering,
    /// The jobs that ran.
    pub jobs: usize,
    /// The jobs of the file that were not submitted.
    pub skipped: usize,
    /// Those, by cause.
    pub skipped_by_cause: BTreeMap<String, usize>,
    /// The jobs that still waited at the end.
    pub never_placed: usize,
    /// Those, by cause.
    pub never_placed_by_cause: BTreeMap<String, usize>,
    /// The fraction in use, over the [measured time](Self::measured_seconds), of the resource in most
    /// demand.
    pub utilization: f64,
    /// The same for each of the trace's [capacities](Trace::capacities).
    pub utilization_by_resource: BTreeMap<String, f64>,
    /// From the first submission to the last end.
    pub makespan_seconds: f64,
    /// The time over which use is measured: from the first submission to the last. It is the makespan
    /// if the jobs all arrive within their median run time.
    pub measured_seconds: f64,
    /// The mean of the jobs' [waits](super::JobRow::wait_seconds).
    pub mean_wait_seconds: Option<f64>,
    /// The least wait that half of the jobs do not exceed.
    pub median_wait_seconds: Option<f64>,
    /// The least wait that 95% of the jobs do not exceed.
    pub p95_wait_seconds: Option<f64>,
    /// The longest wait.
    pub longest_wait_seconds: Option<f64>,
    /// The mean of max(1, (wait + run time) / max(run time, 10 s)).
    pub mean_bounded_slowdown: Option<f64>,
    /// The tenant with the longest mean wait, if anyone waited.
    pub worst_served_tenant: Option<String>,
    /// Each tenant that ran a job.
    pub tenants: BTreeMap<String, TenantFigures>,
    /// How many times a job was evicted.
    pub evictions: usize,
    /// How many times a failure or maintenance stopped a job.
    pub interruptions: usize,
    /// What became of the cluster's time.
    pub hours: ResourceHours,
    /// How far jobs were spread, if the nodes have racks.
    pub racks: Option<RackFigures>,
}

/// The hours of one resource over the [measured time](Figures::measured_seconds). The parts add up to
/// the total.
///
/// Idle hours are divided among bookings, guarantees, limits and fragmentation by a sample of
/// moments and of waiting jobs, so in a long run those four are estimates. Their sum is exact.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[non_exhaustive]
pub struct ResourceHours {
    /// The GPUs if the jobs ask for any, and otherwise the cpus or the resource in most demand.
    pub resource: String,
    /// All that the cluster had.
    pub total: f64,
    /// Used for work that was kept.
    pub used: f64,
    /// Used for work that had to be done again, for restarts, and by gangs that waited for a repair.
    pub lost: f64,
    /// On nodes that had failed or were in maintenance.
    pub down: f64,
    /// Idle, and more than the waiting jobs asked for. A job that can never run asks for nothing.
    pub no_demand: f64,
    /// Idle, but too few, too scattered or on the wrong nodes for the jobs that waited.
    pub fragmentation: f64,
    /// Idle, and kept from a waiting job for another's booking, hold or preemption.
    pub booking: f64,
    /// Idle, and kept from a waiting job for another role's guarantee.
    pub guarantee: f64,
    /// Idle, and kept from a waiting job by its own role's limit.
    pub limit: f64,
}

/// The racks that jobs of several tasks spanned.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[non_exhaustive]
pub struct RackFigures {
    /// The level that counts as racks: the narrowest of the policy's topology, or else `rack`.
    pub level: String,
    /// The jobs of several tasks that ran.
    pub jobs: usize,
    /// Those that were in more than one rack.
    pub jobs_across_racks: usize,
    /// The mean number of racks that one was in.
    pub mean_spanned: Option<f64>,
}

/// One tenant in the [`Figures`].
#[derive(Debug, Clone, PartialEq, Serialize)]
#[non_exhaustive]
pub struct TenantFigures {
    /// Its jobs that ran.
    pub jobs: usize,
    /// Their mean wait.
    pub mean_wait_seconds: f64,
    /// How many times they were evicted.
    pub evictions: usize,
}

impl Figures {
    pub(super) fn new(
        trace: &Trace,
        ordering: Ordering,
        topology: &Topology,
        schedule: &Schedule,
    ) -> Self {
        let (mut waits, mut slowdowns) = (Vec::new(), Vec::new());
        let mut by_tenant = BTreeMap::<TenantId, Vec<f64>>::new();
        let mut work = vec![0.0; trace.capacities.len()];
        let mut evictions = vec![0; trace.tenants.len()];
        for ((job, fate), loss) in trace.jobs.iter().zip(&schedule.fates).zip(&schedule.losses) {
            evictions[trace.user_of(job).tenant.0] += loss.evictions;
            let Fate::Ran(stay) = fate else { continue };
            let [wait, duration] = [stay.wait_of(job), job.duration].map(|t| t.as_secs_f64());
            waits.push(wait);
            slowdowns.push(((wait + duration) / duration.max(SLOWDOWN_BOUND)).max(1.0));
            by_tenant.entry(trace.user_of(job).tenant).or_default().push(wait);
        }
        waits.sort_by(f64::total_cmp);
        for stretch in schedule.stretches.iter().filter(|stretch| stretch.work == Work::Kept) {
            let (job, seconds) = (trace.job(stretch.job), stretch.seconds_until(schedule.measured));
            for (work, capacity) in work.iter_mut().zip(&trace.capacities) {
                *work += job.size(&capacity.name) * seconds / capacity.total;
            }
        }

        let measured = schedule.measured.as_secs_f64();
        let used = |work: f64| if measured > 0.0 { work / measured } else { 0.0 };
        let resources = trace.capacities.iter().zip(&work);
        let tenants = by_tenant.iter().filter_map(|(tenant, waits)| {
            let figures = TenantFigures {
                jobs: waits.len(),
                mean_wait_seconds: mean(waits)?,
                evictions: evictions[tenant.0],
            };
            Some((trace.tenants[tenant.0].clone(), figures))
        });
        let tenants: Vec<_> = tenants.collect();
        let worst_served = tenants
            .iter()
            .filter(|(_, figures)| figures.mean_wait_seconds > 0.0)
            .max_by(|(_, a), (_, b)| a.mean_wait_seconds.total_cmp(&b.mean_wait_seconds));
        let stranded = schedule.stranded.iter();
        Self {
            ordering,
            jobs: waits.len(),
            skipped: trace.skipped.values().sum(),
            skipped_by_cause: trace.skipped.iter().map(|(&why, &n)| (why.into(), n)).collect(),
            never_placed: trace.jobs.len() - waits.len(),
            never_placed_by_cause: stranded.map(|(&why, group)| (why.into(), group.jobs)).collect(),
            utilization: used(work[0]),
            utilization_by_resource: resources.map(|(c, &w)| (c.name.clone(), used(w))).collect(),
            makespan_seconds: schedule.makespan.as_secs_f64(),
            measured_seconds: measured,
            mean_wait_seconds: mean(&waits),
            median_wait_seconds: percentile(&waits, 50),
            p95_wait_seconds: percentile(&waits, 95),
            longest_wait_seconds: waits.last().copied(),
            mean_bounded_slowdown: mean(&slowdowns),
            worst_served_tenant: worst_served.map(|(name, _)| name.clone()),
            tenants: tenants.into_iter().collect(),
            evictions: evictions.iter().sum(),
            interruptions: schedule.losses.iter().map(|loss| loss.interruptions).sum(),
            hours: ResourceHours::new(trace, schedule),
            racks: topology.rack_level().map(|level| RackFigures::new(trace, schedule, level)),
        }
    }
}

impl ResourceHours {
    fn new(trace: &Trace, schedule: &Schedule) -> Self {
        let (resource, Reading { wanted, down }) = (trace.metered.as_str(), schedule.reading);
        let total = trace.cluster.total(resource) * schedule.measured.as_secs_f64();
        let (mut used, mut lost) = (0.0, 0.0);
        for stretch in &schedule.stretches {
            let sum = if stretch.work == Work::Kept { &mut used } else { &mut lost };
            *sum +=
                trace.job(stretch.job).size(resource) * stretch.seconds_until(schedule.measured);
        }
        let hours = |seconds: f64| seconds.max(0.0) / SECONDS_PER_HOUR;
        Self {
            resource: resource.into(),
            total: hours(total),
            used: hours(used),
            lost: hours(lost),
            down: hours(down),
            no_demand: hours(total - used - lost - down - wanted.sum()),
            fragmentation: hours(wanted.get(Obstacle::Fragmentation)),
            booking: hours(wanted.get(Obstacle::Booking)),
            guarantee: hours(wanted.get(Obstacle::Guarantee)),
            limit: hours(wanted.get(Obstacle::Limit)),
        }
    }
}

impl RackFigures {
    fn new(trace: &Trace, schedule: &Schedule, level: &str) -> Self {
        let spans = trace.jobs.iter().zip(&schedule.fates).filter_map(|(job, fate)| match fate {
            Fate::Ran(stay) if job.tasks > 1 => stay.racks.map(|racks| racks as f64),
            _ => None,
        });
        let spans: Vec<_> = spans.collect();
        Self {
            level: level.into(),
            jobs: spans.len(),
            jobs_across_racks: spans.iter().filter(|&&racks| racks > 1.0).count(),
            mean_spanned: mean(&spans),
        }
    }
}

fn mean(values: &[f64]) -> Option<f64> {
    (!values.is_empty()).then(|| values.iter().sum::<f64>() / values.len() as f64)
}

/// The least value that so many percent of the values do not exceed.
fn percentile(sorted: &[f64], percent: usize) -> Option<f64> {
    sorted.get((sorted.len() * percent).div_ceil(100).saturating_sub(1)).copied()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn percentile_is_the_nearest_rank() {
        let values: Vec<f64> = (1..=20).map(f64::from).collect();
        assert_eq!(
            [50, 95, 96, 100].map(|p| percentile(&values, p)),
            [10.0, 19.0, 20.0, 20.0].map(Some)
        );
        assert_eq!(percentile(&[], 50), None);
    }
}
