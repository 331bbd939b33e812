//! The builder of a request.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::request_fields::{Request, blank};
use crate::{Constraints, Part, Resources};

impl Request {
    /// One task with these resources, under a name that is the framework's to choose.
    ///
    /// A scalar is met from scalars, set members or ranges, so `gpu:2` picks the two lowest free
    /// names. A set or ranges asks for exactly those. Name no reservations: those that the role can
    /// use are taken first. An ask under 1 that is met from a set takes that
    /// [part of one member](crate::Fraction). A task that asks for nothing fits any agent, any
    /// number of times.
    pub fn new(name: impl Into<String>, resources: Resources) -> Self {
        Self { resources, count: 1, ..blank(name.into()) }
    }

    /// A gang of several shapes, such as a leader and its workers. Its tasks are numbered through the
    /// parts. What is set on the request holds for every part, and a count of zero withdraws it.
    pub fn of_parts(name: impl Into<String>, parts: impl IntoIterator<Item = Part>) -> Self {
        Self { parts: parts.into_iter().collect(), ..Self::new(name, Resources::default()).gang() }
    }

    /// The role to run in, which is needed if the framework has several.
    pub fn role(self, role: impl AsRef<str>) -> Self {
        Self { role: Some(role.as_ref().into()), ..self }
    }

    /// How many tasks are still wanted, besides those that run. Zero withdraws the request.
    pub fn count(self, count: u64) -> Self {
        Self { count, ..self }
    }

    /// Also asks for all free members of a set, of which there must be at least one.
    pub fn all_of(mut self, set: impl Into<String>) -> Self {
        self.all_of.push(set.into());
        self
    }

    /// Which agents will do.
    pub fn constraints(self, constraints: Constraints) -> Self {
        Self { constraints, ..self }
    }

    /// Which agents to use first. The strategy chooses among them.
    pub fn prefer(self, prefer: Constraints) -> Self {
        Self { prefer, ..self }
    }

    /// Tolerates a [taint](crate::AgentSpec::taint).
    pub fn tolerates(mut self, taint: impl Into<String>) -> Self {
        self.tolerates.push(taint.into());
        self
    }

    /// How to choose among the agents that fit.
    pub fn strategy(self, strategy: Strategy) -> Self {
        Self { strategy: Some(strategy), ..self }
    }

    /// First balances the tasks over the values of an attribute; further calls nest. It makes
    /// [`Strategy::Spread`] the default. Where no attribute has the name `hostname`, `region` or
    /// `zone`, that field of the agent is read. With several attributes, or more tasks than agents,
    /// each task costs a pass over the distinct values.
    pub fn spread_over(mut self, attribute: impl Into<String>) -> Self {
        self.spread_over.push(attribute.into());
        self
    }

    /// The most tasks of this request on one agent, which is at least 1.
    pub fn max_per_agent(self, most: u64) -> Self {
        Self { max_per_agent: Some(most), ..self }
    }

    /// Places all tasks at once or none.
    pub fn gang(self) -> Self {
        Self { gang: true, ..self }
    }

    /// Makes it an elastic gang, which starts once so many tasks fit. The others are its *extras*:
    /// they join one at a time, rank just below its priority, and are evicted singly. Those that still wait when the gang ends are withdrawn.
    pub fn min_count(self, least: u64) -> Self {
        Self { min_count: Some(least), ..self.gang() }
    }

    /// Makes it a gang that lies in one domain of this level of the
    /// [topology](crate::Config::topology): the tightest that has room.
    pub fn required_level(mut self, level: impl Into<String>) -> Self {
        self.topology.required = Some(level.into());
        self.gang()
    }

    /// Makes it a gang that spans as few domains as can be, from the widest level of the
    /// [topology](crate::Config::topology) down to this one.
    pub fn preferred_level(mut self, level: impl Into<String>) -> Self {
        self.topology.preferred = Some(level.into());
        self.gang()
    }

    /// The longest that each task will run. It lets the request start ahead of a
    /// [booking](crate::Config::bookings), and keeps it off agents whose maintenance opens sooner.
    /// The allocator ends nothing: see [`overdue`](crate::PlacementRound::overdue).
    pub fn duration(self, duration: Duration) -> Self {
        Self { duration: Some(duration), ..self }
    }

    /// Lets [preemption](crate::Config::preemption) name these tasks as victims.
    pub fn preemptible(self) -> Self {
        Self { preemptible: true, ..self }
    }

    /// Undoes [`preemptible`](Self::preemptible), as when a request is [amended](crate::Allocator::amend).
    pub fn not_preemptible(self) -> Self {
        Self { preemptible: false, ..self }
    }

    /// When it began to wait, on the allocator's clock, for a scheduler that keeps no state of its own.
    /// The default is now, or for a request that waits already the time that it has.
    pub fn since(self, time: Duration) -> Self {
        Self { since: Some(time), ..self }
    }

    /// Makes its tasks the [repair](crate::Allocator::requeue) of the gang that runs under its name.
    /// This is for a scheduler that has [adopted](crate::Allocator::adopt) a gang that is short.
    pub fn repair(self) -> Self {
        Self { repair: true, ..self.gang() }
    }

    /// Whether it may name victims (default true). If not, it still goes first by its priority, and
    /// waits for room to come free.
    pub fn evicts(self, evicts: bool) -> Self {
        Self { evicts: evicts.into(), ..self }
    }

    /// Within its role the highest priority is placed first, and may evict a lower one. Between
    /// roles it decides only whose tasks are evicted first. The default is 0.
    pub fn priority(self, priority: i32) -> Self {
        Self { priority, ..self }
    }

    /// Replaces what each task asks for, as when a request is [amended](crate::Allocator::amend).
    pub fn resources(self, resources: Resources) -> Self {
        Self { resources, ..self }
    }

    pub(crate) fn has_name_and_counts_of(&self, other: &Self) -> bool {
        let [ours, theirs] = [self, other].map(|r| r.parts.iter().map(|p| (&p.name, p.count)));
        (&self.name, self.count) == (&other.name, other.count) && ours.eq(theirs)
    }
}

/// How a task's agent is chosen among those that fit. Ties go to the earliest added,
/// after `Pack` and `LeastWaste` have preferred the domains of the topology that are most in use.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Strategy {
    /// The earliest added.
    FirstFit,
    /// Of those with the fewest kinds of device that the task does not ask for, the fullest: the
    /// one whose free resources are the smallest multiple of the ask. A part of a device goes to
    /// one that is shared already, if any has room.
    #[default]
    Pack,
    /// The one with the fewest tasks of this request, then with the fewest tasks.
    Spread,
    /// The agent and the device that leave the most GPU usable by the tasks that this cluster tends
    /// to get. It learns those from its requests, and acts as `Pack` while none asks for a device.
    LeastWaste,
}
