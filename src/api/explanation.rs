//! Why a request waits, or why a framework gets no offers.

use std::fmt;
use std::time::Duration;

use serde::Serialize;

use crate::time::{optional_seconds, seconds};
use crate::{Advice, Quantity, Role};

/// The causes as data. It prints as a short sentence with the first causes and the first advice, whose
/// wording may improve.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Explanation {
    /// Whether waiting can help.
    pub verdict: Verdict,
    /// The causes, first the one whose removal would bring the start nearest. What is no obstacle is left out. An agent counts
    /// under one cause, except that it counts under each resource that it has too little of.
    pub reasons: Vec<Reason>,
    /// When the request's booking expects it to start, on the allocator's clock, as of the last round.
    #[serde(with = "optional_seconds", skip_serializing_if = "Option::is_none")]
    pub starts_at: Option<Duration>,
    /// The changes that would each let the request start or evict now, the mildest first.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub advice: Vec<Advice>,
}

impl Explanation {
    pub(crate) fn new(verdict: Verdict, reasons: Vec<Reason>) -> Self {
        Self { verdict, reasons, starts_at: None, advice: Vec::new() }
    }
}

/// Whether waiting can help.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Verdict {
    /// The next round would serve it, were it first in the order.
    Fits,
    /// It could fit on these agents under this quota, once something ends or expires.
    NotNow,
    /// It would not fit even if the cluster were empty.
    Never,
}

/// One cause. A field named `agents` counts those that the cause rules out.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[serde(tag = "cause", rename_all = "snake_case")]
#[non_exhaustive]
#[allow(missing_docs, reason = "each variant's comment covers its fields")]
pub enum Reason {
    /// The framework is deactivated.
    Inactive,
    /// The framework subscribes to no role.
    NoRoles,
    /// The framework has suppressed offers in `role`, or only makes requests.
    #[non_exhaustive]
    Suppressed { role: Role },
    /// The cluster has no agents.
    NoAgents,
    /// Deactivated, or not on the allow list.
    #[non_exhaustive]
    Unavailable { agents: usize },
    /// Failing the constraints. If it is the same one on all of them, that is the one `failing`.
    #[non_exhaustive]
    Constraint {
        agents: usize,
        #[serde(skip_serializing_if = "Option::is_none")]
        failing: Option<String>,
    },
    /// Needing a capability that the framework lacks.
    #[non_exhaustive]
    Capability { agents: usize },
    /// Kept for another `request` of `framework`, by its booking or its preemption.
    #[non_exhaustive]
    Held { agents: usize, framework: String, request: String },
    /// Declined. The first of them comes back after `until`, on the allocator's clock.
    #[non_exhaustive]
    Filter {
        agents: usize,
        #[serde(rename = "until_seconds", with = "seconds")]
        until: Duration,
    },
    /// Having enough only with what is reserved to other roles.
    #[non_exhaustive]
    Reservation { agents: usize },
    /// Having nothing free.
    #[non_exhaustive]
    Full { agents: usize },
    /// Having less free than the minimum shapes.
    #[non_exhaustive]
    BelowMinimum { agents: usize },
    /// Having less of `resource` than is `wanted`, or not the very members or ports. Over the
    /// agents that lack room, `free` is the sum of what one task could take, and `most` the greatest.
    #[non_exhaustive]
    TooLittle { agents: usize, resource: String, wanted: Quantity, free: Quantity, most: Quantity },
    /// Running as many of the request's tasks as it allows.
    #[non_exhaustive]
    MaxPerAgent { agents: usize },
    /// The gang has `wanted` tasks, and there is `room` for fewer.
    #[non_exhaustive]
    Gang { wanted: u64, room: u64 },
    /// The `limit` of `role` leaves too little of `resource`, by `missing`.
    #[non_exhaustive]
    Limit { role: Role, resource: String, limit: Quantity, missing: Quantity },
    /// Other roles' guarantees hold back `resource`, of which `missing` more must be free.
    #[non_exhaustive]
    Guarantees { resource: String, missing: Quantity },
    /// It would have enough quota, had an earlier `request` of `framework` not booked some.
    #[non_exhaustive]
    QuotaIsBooked { framework: String, request: String },
    /// It has preempted `tasks` that are not finished yet.
    #[non_exhaustive]
    Victims { tasks: usize },
    /// So many `frameworks` come before it, starting with `first`.
    #[non_exhaustive]
    Ahead { frameworks: usize, first: String },
    /// Having the room in the framework's own unanswered offers.
    #[non_exhaustive]
    OwnOffers { agents: usize },
    /// The request is within the guarantee of `role`, so it may evict tasks that are borrowed.
    #[non_exhaustive]
    Owed { role: Role },
    /// The next round would evict so many `tasks` for it, were it first in the order.
    #[non_exhaustive]
    WouldEvict { tasks: usize },
    /// So many `tasks` in its way are not preemptible.
    #[non_exhaustive]
    NotPreemptible { tasks: usize },
    /// So many `tasks` in its way have not run for `min_runtime`.
    #[non_exhaustive]
    MinRuntime { tasks: usize },
    /// So many `tasks` in its way are protected by the guarantees of their roles.
    #[non_exhaustive]
    ProtectedByGuarantee { tasks: usize },
    /// Against so many `tasks` in its way it has neither a higher priority nor a lower share.
    #[non_exhaustive]
    NoBetterRight { tasks: usize },
    /// Having a taint that is not tolerated. `taint` is one of them.
    #[non_exhaustive]
    Taint { agents: usize, taint: String },
    /// Lacking a level of the topology.
    #[non_exhaustive]
    OutsideTopology { agents: usize },
    /// The gang's `wanted` tasks must lie in one domain of `level`, and the best has `room` for fewer.
    #[non_exhaustive]
    Domain { level: String, wanted: u64, room: u64 },
    /// Having `resource` as whole devices, of which more than one and a fraction is `wanted`.
    #[non_exhaustive]
    NotWholeDevices { agents: usize, resource: String, wanted: Quantity },
    /// The causes that follow are those of this `part` of the gang.
    #[non_exhaustive]
    Part { part: String },
    /// Each part of the gang has room, but no way was found to place them together.
    #[non_exhaustive]
    PartsConflict {},
    /// In maintenance, or going into it before the request's duration would end.
    #[non_exhaustive]
    Maintenance { agents: usize },
    /// So many `tasks` in its way have been [spared](crate::Allocator::spare).
    #[non_exhaustive]
    Spared { tasks: usize },
    /// So many `tasks` in its way are on agents that give up no victim for now, since victims kept
    /// taking each other's place there.
    #[non_exhaustive]
    Settling { tasks: usize },
    /// So many `tasks` in its way could go by share, once it has waited `share_after`.
    #[non_exhaustive]
    ShareAfter { tasks: usize },
    /// So many `tasks` in its way could go only for a cause that `evict_for` leaves out.
    #[non_exhaustive]
    EvictFor { tasks: usize },
    /// The request says that it names no victim.
    #[non_exhaustive]
    NeverEvicts {},
    /// It evicts nobody, since durations will soon make its room.
    #[non_exhaustive]
    RoomIsComing {},
    /// Its gang waits again whole once so many `tasks` of it that are stopping have been finished.
    #[non_exhaustive]
    GangIsStopping { tasks: usize },
    /// So many `tasks` in its way could go for its guarantee, once it has waited `guarantee_after`.
    #[non_exhaustive]
    GuaranteeAfter { tasks: usize },
}

/// A sentence leaves out the causes that would make it longer than this.
const SENTENCE_BYTES: usize = 200;

impl fmt::Display for Explanation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut text = String::from(match self.verdict {
            Verdict::Fits => "fits now",
            Verdict::NotNow => "not now",
            Verdict::Never => "never fits",
        });
        let start = self.starts_at.map(|time| {
            format!("; it is expected to start when the clock reads {} s", time.as_secs_f64())
        });
        let advice = self.advice.first().map(|advice| format!("; {advice}"));
        let end = String::from_iter(start.into_iter().chain(advice));
        // The name of a part is no cause by itself.
        let least = 1 + usize::from(matches!(self.reasons.first(), Some(Reason::Part { .. })));
        for (at, reason) in self.reasons.iter().enumerate() {
            let next = format!("{} {reason}", if at == 0 { ':' } else { ';' });
            if at >= least && text.len() + next.len() + end.len() > SENTENCE_BYTES {
                return write!(f, "{text} (and {} more){end}", self.reasons.len() - at);
            }
            text += &next;
        }
        write!(f, "{text}{end}")
    }
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let count = |n: &usize, noun: &str, one: &str, many: &str| match n {
            1 => format!("1 {noun} {one}"),
            _ => format!("{n} {noun}s {many}"),
        };
        let (are, have) =
            (|n| count(n, "agent", "is", "are"), |n| count(n, "agent", "has", "have"));
        let blockers_are = |n| count(n, "task", "in its way is", "in its way are");
        let blockers_have = |n| count(n, "task", "in its way has", "in its way have");
        match self {
            Self::Inactive => write!(f, "the framework is deactivated"),
            Self::NoRoles => write!(f, "the framework has no roles"),
            Self::Suppressed { role } => write!(f, "offers are suppressed in role {role}"),
            Self::NoAgents => write!(f, "there are no agents"),
            Self::Unavailable { agents } => {
                write!(f, "{} deactivated or not on the allow list", are(agents))
            }
            Self::Constraint { agents, failing } => match failing {
                Some(constraint) => write!(f, "{} ruled out by `{constraint}`", are(agents)),
                None => write!(f, "{} ruled out by constraints", are(agents)),
            },
            Self::Capability { agents } => {
                write!(f, "{} only for frameworks with a capability that it lacks", are(agents))
            }
            Self::Held { agents, framework, request } => {
                write!(f, "{} booked for request {request:?} of {framework:?}", are(agents))
            }
            Self::Filter { agents, until } => {
                write!(f, "{} under a decline filter, the first until {until:?}", are(agents))
            }
            Self::Reservation { agents } => {
                write!(f, "{} the room reserved to other roles", have(agents))
            }
            Self::Full { agents } => write!(f, "{} nothing free", have(agents)),
            Self::BelowMinimum { agents } => {
                write!(f, "{} less free than the minimum shape", have(agents))
            }
            Self::TooLittle { agents, resource, wanted, free, most } => write!(
                f,
                "{} too little {resource} ({wanted} wanted; {free} free, at most {most} on one agent)",
                have(agents)
            ),
            Self::MaxPerAgent { agents } => {
                write!(f, "{} as many of its tasks as one agent may", have(agents))
            }
            Self::Gang { wanted, room } => {
                write!(f, "there is room for {room} of the gang's {wanted} tasks")
            }
            Self::Limit { role, resource, limit, missing } => {
                write!(
                    f,
                    "role {role} is limited to {limit} {resource}, and {missing} more is needed"
                )
            }
            Self::QuotaIsBooked { framework, request } => {
                write!(f, "that quota is booked for request {request:?} of {framework:?}")
            }
            Self::Guarantees { resource, missing } => {
                write!(
                    f,
                    "guarantees of other roles hold back {resource}, and {missing} more is needed"
                )
            }
            Self::Victims { tasks } => {
                write!(f, "{} not finished yet", count(tasks, "preempted task", "is", "are"))
            }
            Self::OwnOffers { agents } => {
                write!(f, "{} the room in the framework's own unanswered offers", have(agents))
            }
            Self::Owed { role } => write!(f, "it is within the guarantee of role {role}"),
            Self::WouldEvict { tasks: 0 } => write!(f, "it would get the room of earlier victims"),
            Self::WouldEvict { tasks } => {
                write!(f, "{} evicted for it", count(tasks, "task", "would be", "would be"))
            }
            Self::NotPreemptible { tasks } => write!(f, "{} not preemptible", blockers_are(tasks)),
            Self::MinRuntime { tasks } => {
                write!(f, "{} not run for min_runtime", blockers_have(tasks))
            }
            Self::ProtectedByGuarantee { tasks } => {
                write!(f, "{} protected by a guarantee", blockers_are(tasks))
            }
            Self::NoBetterRight { tasks } => {
                write!(f, "{} as good a right by priority and share", blockers_have(tasks))
            }
            Self::Spared { tasks } => write!(f, "{} been spared", blockers_have(tasks)),
            Self::Settling { tasks } => {
                write!(f, "{} where evictions are paused until they settle", blockers_are(tasks))
            }
            Self::ShareAfter { tasks } => {
                write!(f, "{} safe until it has waited share_after", blockers_are(tasks))
            }
            Self::GuaranteeAfter { tasks } => {
                write!(f, "{} safe until it has waited guarantee_after", blockers_are(tasks))
            }
            Self::EvictFor { tasks } => {
                write!(f, "{} safe from the causes in evict_for", blockers_are(tasks))
            }
            Self::GangIsStopping { tasks } => {
                write!(
                    f,
                    "{} not finished yet",
                    count(tasks, "task", "of its gang is", "of its gang are")
                )
            }
            Self::NeverEvicts {} => write!(f, "it never evicts"),
            Self::RoomIsComing {} => write!(f, "it evicts nobody, since tasks end soon enough"),
            Self::Taint { agents, taint } => {
                write!(f, "{} a taint that it does not tolerate, such as {taint:?}", have(agents))
            }
            Self::OutsideTopology { agents } => {
                write!(f, "{} a level of the topology", count(agents, "agent", "lacks", "lack"))
            }
            Self::Domain { level, wanted, room } => {
                write!(f, "no {level} has room for more than {room} of the gang's {wanted} tasks")
            }
            Self::NotWholeDevices { agents, resource, wanted } => write!(
                f,
                "{} {resource} as devices, and {wanted} is neither a whole number nor a part of one",
                have(agents)
            ),
            Self::Maintenance { agents } => {
                write!(f, "{} maintenance now or before it would end", have(agents))
            }
            Self::Part { part } => write!(f, "part {part:?} has no room"),
            Self::PartsConflict {} => write!(f, "each part has room, but they do not fit together"),
            Self::Ahead { frameworks, first } => {
                write!(f, "{} ahead, {first:?} first", count(frameworks, "framework", "is", "are"))
            }
        }
    }
}
