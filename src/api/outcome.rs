//! What rounds and removals return.

use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::Fractions;
use crate::resources::Name;
use crate::{AgentId, Fraction, FrameworkId, Maintenance, OfferId, Resources, Role, TaskId};

/// Resources on one agent that one framework may use in one role. They count as used until the
/// offer is answered.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Offer {
    /// What to answer with.
    pub id: OfferId,
    /// Who may use the resources.
    pub framework: FrameworkId,
    /// The role that is charged.
    pub role: Role,
    /// Where the resources are.
    pub agent: AgentId,
    /// What is offered.
    pub resources: Resources,
}

/// Asks a framework to leave an agent before its maintenance.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct InverseOffer {
    /// Who is asked.
    pub framework: FrameworkId,
    /// The agent to leave.
    pub agent: AgentId,
    /// When it will be unavailable.
    pub maintenance: Maintenance,
}

/// A framework's latest answer to an [`InverseOffer`].
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct InverseAnswer {
    /// Who answered.
    pub framework: FrameworkId,
    /// Whether it agreed to leave in time.
    pub accepted: bool,
    /// When it answered, on the allocator's clock.
    pub at: Duration,
}

/// The outcome of [`Allocator::allocate`](crate::Allocator::allocate).
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
#[must_use = "offered resources count as used until each offer is answered"]
pub struct OfferRound {
    /// Rounds of both kinds are numbered together, from 1.
    pub number: u64,
    /// The new offers, by agent in the order of adding.
    pub offers: Vec<Offer>,
    /// The new inverse offers.
    pub inverse_offers: Vec<InverseOffer>,
    /// The offers that have timed out since the last offer round, and can no longer be answered.
    pub rescinded: Vec<Offer>,
}

/// A task, and what it runs on.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Placement {
    /// What to [finish](crate::Allocator::finish) it with.
    pub task: TaskId,
    /// Whose it is.
    pub framework: FrameworkId,
    /// The role that is charged.
    pub role: Role,
    /// The name of its request.
    pub request: Arc<str>,
    /// Its number within that request, from 1.
    pub number: u64,
    /// Where it runs.
    pub agent: AgentId,
    /// Exactly what it gets, with the devices and ports that were picked for it, apart from its
    /// [`fractions`](Self::fractions).
    pub resources: Resources,
    pub(crate) fractions: Fractions,
    pub(crate) part: Option<Name>,
}

impl Placement {
    /// The request's name and the number, such as `web.1`.
    pub fn name(&self) -> String {
        format!("{}.{}", self.request, self.number)
    }

    /// The parts of devices that it gets.
    pub fn fractions(&self) -> &[Fraction] {
        &self.fractions
    }

    /// The name of its [part](crate::Part), if its gang has parts.
    pub fn part(&self) -> Option<&str> {
        self.part.as_ref().map(Name::as_str)
    }
}

/// The outcome of [`Allocator::place`](crate::Allocator::place).
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
#[must_use = "placed tasks count as running until each is finished"]
pub struct PlacementRound {
    /// Rounds of both kinds are numbered together, from 1.
    pub number: u64,
    /// The tasks to start, in the order they were placed.
    pub placements: Vec<Placement>,
    /// The tasks to stop, with why and for whom. Each is named once, and stays charged until it is
    /// finished.
    pub evictions: Vec<Eviction>,
    /// The tasks that have outlasted their [duration](crate::Request::duration). Each is listed once,
    /// and stays charged until it is finished. It may be a victim too.
    pub overdue: Vec<Placement>,
    /// The gangs whose [repair](crate::Allocator::requeue) cannot be made, or has had no time for
    /// [`hold_limit`](crate::Config::hold_limit). Each is listed once, for you to
    /// [requeue whole](crate::Allocator::requeue_request).
    pub broken_gangs: Vec<BrokenGang>,
}

/// A task that must stop to make room for a request.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Eviction {
    /// The victim.
    pub task: Placement,
    /// The rule that lets the request evict it.
    pub cause: EvictionCause,
    /// The framework whose request gets the room.
    pub for_framework: FrameworkId,
    /// The name of that request.
    pub for_request: Arc<str>,
}

/// Why a task is evicted.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum EvictionCause {
    /// It had borrowed room, and the request is within a guarantee.
    Guarantee,
    /// The request is in the same role, and has a higher priority, or the same one as this extra of a gang.
    Priority,
    /// Its side has more than its fair share, and still has no less than the request's afterwards.
    Share,
    /// It was let into the room that the request had booked, and is now all that is in the way.
    Booking,
}

impl EvictionCause {
    pub(crate) const ALL: [Self; 4] = [Self::Guarantee, Self::Priority, Self::Share, Self::Booking];
}

/// When a waiting request is expected to start, from [`Allocator::forecast`](crate::Allocator::forecast).
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Forecast {
    /// Whose it is.
    pub framework: FrameworkId,
    /// Its name.
    pub request: Arc<str>,
    /// The time on the allocator's clock, unless durations do not tell.
    pub starts_at: Option<Duration>,
}

/// A gang that is left with fewer tasks than it needs. Its other tasks go on running until you
/// [finish](crate::Allocator::finish) them.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct BrokenGang {
    /// Whose it is.
    pub framework: FrameworkId,
    /// The name of its request.
    pub request: Arc<str>,
    /// How many tasks it needs.
    pub minimum: u64,
    /// Its tasks that were not hit, oldest first.
    pub tasks: Vec<Placement>,
}

/// What an agent's [new total](crate::Allocator::resize_agent) has taken from under its tasks.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Disruption {
    /// The tasks that hold a device or a port that is gone, oldest first. If a scalar has shrunk
    /// below what is in use, the fewest and least harmful tasks that must go are listed.
    pub tasks: Vec<Placement>,
    /// The gangs that have too few tasks without those.
    pub broken_gangs: Vec<BrokenGang>,
}

/// What a framework has accepted and not released, in one role on one agent.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Holding {
    /// Whose it is.
    pub framework: FrameworkId,
    /// The role that is charged.
    pub role: Role,
    /// Where it is.
    pub agent: AgentId,
    /// The sum of it.
    pub resources: Resources,
}

/// What went with a removed agent or framework.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Lost {
    /// Its unanswered offers, which can no longer be answered.
    pub offers: Vec<Offer>,
    /// Its offers that had timed out, and that no round has listed.
    pub rescinded: Vec<Offer>,
    /// What was accepted and not released.
    pub holdings: Vec<Holding>,
    /// Its tasks, oldest first. They are finished, and are asked for again only if they were
    /// [requeued](crate::Allocator::remove_agent_and_requeue).
    pub tasks: Vec<Placement>,
    /// The gangs that those tasks were in, and that now have too few and wait for no repair.
    pub broken_gangs: Vec<BrokenGang>,
}
