//! What a schedule meant for the cluster and for its tenants.

use std::collections::BTreeMap;

use serde::Serialize;

use super::driver::{Fate, Schedule};
use super::trace::{TenantId, Trace};
use crate::Ordering;

/// Shorter jobs count as this long in the slowdown, or they would swamp it. Ten seconds is customary.
const SLOWDOWN_BOUND: f64 = 10.0;

/// A run in figures. Waits are over the jobs that ran, and are `None` if none did.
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
    /// The fraction in use, over the makespan, of the resource in most demand.
    pub utilization: f64,
    /// The same for each of the trace's [capacities](Trace::capacities).
    pub utilization_by_resource: BTreeMap<String, f64>,
    /// From the first submission to the last end.
    pub makespan_seconds: f64,
    /// The mean time from submission to start.
    pub mean_wait_seconds: Option<f64>,
    /// The least wait that half of the jobs do not exceed.
    pub median_wait_seconds: Option<f64>,
    /// The least wait that 95% of the jobs do not exceed.
    pub p95_wait_seconds: Option<f64>,
    /// The mean of max(1, (wait + run time) / max(run time, 10 s)).
    pub mean_bounded_slowdown: Option<f64>,
    /// The tenant with the longest mean wait, if anyone waited.
    pub worst_served_tenant: Option<String>,
    /// Each tenant that ran a job.
    pub tenants: BTreeMap<String, TenantFigures>,
}

/// One tenant in the [`Figures`].
#[derive(Debug, Clone, PartialEq, Serialize)]
#[non_exhaustive]
pub struct TenantFigures {
    /// Its jobs that ran.
    pub jobs: usize,
    /// Their mean wait.
    pub mean_wait_seconds: f64,
}

impl Figures {
    pub(super) fn new(trace: &Trace, ordering: Ordering, schedule: &Schedule) -> Self {
        let (mut waits, mut slowdowns, mut makespan) = (Vec::new(), Vec::new(), 0.0_f64);
        let mut by_tenant = BTreeMap::<TenantId, Vec<f64>>::new();
        let mut work = vec![0.0; trace.capacities.len()];
        for (job, fate) in trace.jobs.iter().zip(&schedule.fates) {
            let Fate::Ran(stay) = fate else { continue };
            let [wait, duration] = [stay.start - job.submit, job.duration].map(|t| t.as_secs_f64());
            waits.push(wait);
            makespan = makespan.max(stay.end.as_secs_f64());
            slowdowns.push(((wait + duration) / duration.max(SLOWDOWN_BOUND)).max(1.0));
            by_tenant.entry(trace.user_of(job).tenant).or_default().push(wait);
            for (work, capacity) in work.iter_mut().zip(&trace.capacities) {
                *work += job.size(&capacity.name) * duration / capacity.total;
            }
        }
        waits.sort_by(f64::total_cmp);

        let used = |work: f64| if makespan > 0.0 { work / makespan } else { 0.0 };
        let resources = trace.capacities.iter().zip(&work);
        let tenants = by_tenant.iter().filter_map(|(tenant, waits)| {
            let figures = TenantFigures { jobs: waits.len(), mean_wait_seconds: mean(waits)? };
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
            makespan_seconds: makespan,
            mean_wait_seconds: mean(&waits),
            median_wait_seconds: percentile(&waits, 50),
            p95_wait_seconds: percentile(&waits, 95),
            mean_bounded_slowdown: mean(&slowdowns),
            worst_served_tenant: worst_served.map(|(name, _)| name.clone()),
            tenants: tenants.into_iter().collect(),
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
