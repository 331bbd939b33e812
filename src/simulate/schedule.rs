//! What became of the jobs in one run.

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::Duration;

use super::idle::Reading;
use super::trace::{Job, JobId};
use crate::{Explanation, Reason};

#[derive(Debug)]
pub struct Schedule {
    /// One for each job of the trace.
    pub fates: Vec<Fate>,
    /// One for each job of the trace.
    pub losses: Vec<Loss>,
    /// The jobs that never started, by cause.
    pub stranded: BTreeMap<&'static str, Stranded>,
    /// All the time for which jobs held tasks.
    pub stretches: Vec<Stretch>,
    /// When the last job ended.
    pub makespan: Duration,
    /// Use is measured from the start until this time, and the meter was read then.
    pub measured: Duration,
    pub reading: Reading,
}

#[derive(Debug, Clone, Copy)]
pub enum Fate {
    /// It ran to its end, in this stay.
    Ran(Stay),
    NeverPlaced {
        cause: &'static str,
    },
}

/// A job's last run, which took it to its end.
#[derive(Debug, Clone, Copy)]
pub struct Stay {
    pub start: Duration,
    pub end: Duration,
    /// How many nodes its tasks were on.
    pub nodes: usize,
    /// How many racks those were in, if the nodes have racks.
    pub racks: Option<usize>,
}

impl Stay {
    /// How much later the job ended than if it had started at once and never been stopped.
    pub fn wait_of(&self, job: &Job) -> Duration {
        self.end - job.submit - job.duration
    }
}

/// A time for which a job held tasks.
#[derive(Debug)]
pub struct Stretch {
    pub job: JobId,
    pub span: Range<Duration>,
    /// The fraction of its tasks that it held, which is 1 unless it waited for a repair.
    pub part: f64,
    pub work: Work,
}

/// What came of a [`Stretch`].
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Work {
    /// It went into a checkpoint, or took the job to its end.
    Kept,
    /// It had to be done again, or was spent on a restart or in waiting for a repair.
    Lost,
}

impl Stretch {
    /// Its length before `end`, in seconds of the whole job.
    pub fn seconds_until(&self, end: Duration) -> f64 {
        self.span.end.min(end).saturating_sub(self.span.start).as_secs_f64() * self.part
    }
}

/// How often one job was stopped, and what that cost it.
#[derive(Debug, Clone, Copy, Default)]
pub struct Loss {
    pub evictions: usize,
    pub interruptions: usize,
    pub seconds: f64,
}

/// The jobs that one cause kept from ever starting.
#[derive(Debug)]
pub struct Stranded {
    pub jobs: usize,
    /// The line of the first, and what the allocator says of it.
    pub line: usize,
    pub explanation: String,
}

/// What keeps a job from starting on an empty cluster, in a few words.
pub fn cause(explanation: &Explanation) -> &'static str {
    let ranked = explanation.reasons.iter().filter_map(|reason| match reason {
        Reason::Limit { .. } => Some((0, "over a quota limit")),
        Reason::Guarantees { .. } => Some((1, "kept out by guarantees")),
        Reason::Held { .. } => Some((2, "behind a hold")),
        Reason::Domain { .. } | Reason::OutsideTopology { .. } => {
            Some((3, "no room where the topology allows"))
        }
        Reason::Constraint { .. } | Reason::Taint { .. } => {
            Some((4, "no room on the nodes that GPU models and taints allow"))
        }
        Reason::Gang { .. } | Reason::TooLittle { .. } => Some((5, "too large for the nodes")),
        _ => None,
    });
    ranked.min().map_or("no room", |(_, cause)| cause)
}
