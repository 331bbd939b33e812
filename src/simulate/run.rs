//! The outcome of playing a trace under one policy.

use std::ops::Range;
use std::time::Duration;

use serde::Serialize;

use super::schedule::{Fate, Loss, Schedule, Work};
use super::topology::Topology;
use super::trace::Job;
use super::{Figures, Policy, Trace, wording};
use crate::Resources;

/// What became of a trace's jobs under one policy.
#[derive(Debug)]
pub struct Run<'a> {
    trace: &'a Trace,
    schedule: Schedule,
    hold_after: Option<Duration>,
    bookings: Option<u32>,
    figures: Figures,
    notes: Vec<String>,
}

/// One job of a [`Run`]. Times are counted from the first submission.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[non_exhaustive]
pub struct JobRow<'a> {
    /// Where it is in its file.
    pub line: usize,
    /// Its id, if the file gives one.
    pub id: Option<&'a str>,
    /// Whose it is.
    pub tenant: &'a str,
    /// The role that a policy knows it by. It is the tenant, except in Standard Workload Format.
    pub role: &'a str,
    /// Who submitted it, if the file says.
    pub user: Option<&'a str>,
    /// How many tasks start together.
    pub tasks: u64,
    /// What one task needs, or the mean if they differ. A job with `cpus` and no memory figure has
    /// 1,024 MB for each.
    pub resources: &'a Resources,
    /// Its priority in the file, or 0. Higher is more urgent.
    pub priority: i32,
    /// Its time limit, if the file gives one.
    pub time_limit_seconds: Option<f64>,
    /// Whether it may be evicted, if the file says.
    pub preemptible: Option<bool>,
    /// When it arrived.
    pub submit_seconds: f64,
    /// The run time that it needs.
    pub duration_seconds: f64,
    /// When it started for the last time, if it ran to its end.
    pub start_seconds: Option<f64>,
    /// When it ended, if it did.
    pub end_seconds: Option<f64>,
    /// How much later it ended than if it had started on arrival and never been stopped. Without
    /// checkpoints, that is the time from its arrival to its last start.
    pub wait_seconds: Option<f64>,
    /// How many nodes it ran on.
    pub nodes: usize,
    /// How many racks it ran in, if it ran and the nodes have racks.
    pub racks: Option<usize>,
    /// How often it was evicted.
    pub evictions: usize,
    /// How often a failure or maintenance stopped it.
    pub interruptions: usize,
    /// The run time that it spent on work that it did again, on restarts and in waiting for repairs.
    pub lost_seconds: f64,
    /// If it never started, the cause, as in [`Figures::never_placed_by_cause`].
    pub never_placed: Option<&'a str>,
}

/// A time for which a job held tasks.
#[derive(Debug, Clone)]
#[non_exhaustive]
#[doc(hidden)]
pub struct Held<'a> {
    pub job: JobRow<'a>,
    pub seconds: Range<f64>,
    /// Whether the job had all its tasks, and whether its work was kept.
    pub is_running: bool,
    pub is_kept: bool,
}

impl JobRow<'_> {
    /// What all its tasks need of a resource.
    #[doc(hidden)]
    pub fn size(&self, resource: &str) -> f64 {
        self.resources.quantity(resource).to_f64() * self.tasks as f64
    }
}

impl<'a> Run<'a> {
    pub(super) fn new(
        trace: &'a Trace,
        policy: &Policy,
        topology: &Topology,
        schedule: Schedule,
    ) -> Self {
        let mut notes = policy.notes(trace);
        if let (Some(level), outside @ 1..) = (topology.rack_level(), topology.nodes_outside()) {
            notes.push(format!(
                "Nodes that are in no {}: {outside} of {}. They take no job that asks for a level, \
                 and each counts as one where spans are counted.",
                wording::quoted(level),
                trace.node_count()
            ));
        }
        for (cause, group) in &schedule.stranded {
            let why = &group.explanation[..group.explanation.floor_char_boundary(500)];
            let (jobs, line) = (wording::jobs(group.jobs), group.line);
            notes.push(format!("{jobs} never placed: {cause}. Line {line}: {why}."));
        }
        let figures = Figures::new(trace, policy.ordering, topology, &schedule);
        let (hold_after, bookings) = (policy.hold_after, policy.bookings);
        Self { trace, schedule, hold_after, bookings, figures, notes }
    }

    /// The run in figures.
    pub fn figures(&self) -> &Figures {
        &self.figures
    }

    /// Each job that was not skipped, in order of submission.
    pub fn jobs(&self) -> impl ExactSizeIterator<Item = JobRow<'a>> {
        let outcomes = self.schedule.fates.iter().zip(&self.schedule.losses);
        self.trace.jobs.iter().zip(outcomes).map(|(job, (&fate, &loss))| self.row(job, fate, loss))
    }

    /// Each time for which a job held tasks.
    #[doc(hidden)]
    pub fn held(&self) -> impl Iterator<Item = Held<'a>> {
        let Schedule { fates, losses, stretches, .. } = &self.schedule;
        stretches.iter().map(|stretch| Held {
            job: self.row(self.trace.job(stretch.job), fates[stretch.job.0], losses[stretch.job.0]),
            seconds: stretch.span.start.as_secs_f64()..stretch.span.end.as_secs_f64(),
            is_running: stretch.part == 1.0,
            is_kept: stretch.work == Work::Kept,
        })
    }

    /// How long a job had to wait before it could hold nodes, if it could at all.
    #[doc(hidden)]
    pub fn hold_after(&self) -> Option<Duration> {
        self.hold_after
    }

    /// How many jobs could have a booking at once, if the run had [backfill](Policy::backfill).
    #[doc(hidden)]
    pub fn bookings(&self) -> Option<u32> {
        self.bookings.filter(|_| self.hold_after.is_some())
    }

    /// Sentences on what of the policy had no effect, and on why jobs never started.
    pub fn notes(&self) -> &[String] {
        &self.notes
    }

    fn row(&self, job: &'a Job, fate: Fate, loss: Loss) -> JobRow<'a> {
        let (stay, never_placed) = match fate {
            Fate::Ran(stay) => (Some(stay), None),
            Fate::NeverPlaced { cause } => (None, Some(cause)),
        };
        let user = self.trace.user_of(job);
        JobRow {
            line: job.line,
            id: Some(&*job.name).filter(|name| !name.is_empty()),
            tenant: &self.trace.tenants[user.tenant.0],
            role: user.role.as_str(),
            user: Some(&*user.name).filter(|name| !name.is_empty()),
            tasks: job.tasks,
            resources: &job.shape,
            priority: job.priority,
            time_limit_seconds: job.time_limit.map(|limit| limit.as_secs_f64()),
            preemptible: job.is_preemptible,
            submit_seconds: job.submit.as_secs_f64(),
            duration_seconds: job.duration.as_secs_f64(),
            start_seconds: stay.map(|stay| stay.start.as_secs_f64()),
            end_seconds: stay.map(|stay| stay.end.as_secs_f64()),
            wait_seconds: stay.map(|stay| stay.wait_of(job).as_secs_f64()),
            nodes: stay.map_or(0, |stay| stay.nodes),
            racks: stay.and_then(|stay| stay.racks),
            evictions: loss.evictions,
            interruptions: loss.interruptions,
            lost_seconds: loss.seconds,
            never_placed,
        }
    }
}
