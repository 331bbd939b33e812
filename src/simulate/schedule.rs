//! What became of the jobs in one run.

use std::collections::BTreeMap;
use std::time::Duration;

use super::idle::ByObstacle;
use crate::{Explanation, Reason};

#[derive(Debug)]
pub struct Schedule {
    /// One for each job of the trace.
    pub fates: Vec<Fate>,
    /// One for each job of the trace.
    pub losses: Vec<Loss>,
    /// The jobs that never started, by cause.
    pub stranded: BTreeMap<&'static str, Stranded>,
    /// The idle time that waiting jobs wanted, up to the last end.
    pub wanted_idle_seconds: ByObstacle,
}

#[derive(Debug, Clone, Copy)]
pub enum Fate {
    /// It ran to its end, in this stay.
    Ran(Stay),
    NeverPlaced {
        cause: &'static str,
    },
}

/// A stretch of time for which a job ran.
#[derive(Debug, Clone, Copy)]
pub struct Stay {
    pub start: Duration,
    pub end: Duration,
    /// How many nodes its tasks were on.
    pub nodes: usize,
    /// How many racks those were in, if the nodes have racks.
    pub racks: Option<usize>,
}

/// The stays of one job that an eviction cut short.
#[derive(Debug, Clone, Copy, Default)]
pub struct Loss {
    pub evictions: usize,
    pub time: Duration,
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
