//! Read-only accounts of the allocator's state.

use std::sync::Arc;
use std::time::Duration;

use serde::Serialize;

use crate::time::{optional_seconds, seconds};
use crate::{
    Adoption, AgentId, Attributes, DeviceGroups, EvictionCause, FrameworkId, Maintenance,
    Placement, Quantities, Quota, Request, Resources, Role,
};

/// Usage, shares and quota at one moment.
#[derive(Debug, Clone, Default, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Status {
    /// The allocator's clock.
    #[serde(rename = "seconds", with = "seconds")]
    pub now: Duration,
    /// The number of agents, inactive ones included.
    pub agents: usize,
    /// Their scalars and set members.
    pub total: Quantities,
    /// How much of that is offered or running.
    pub usage: Quantities,
    /// Each role with members, a setting of its own or a past that has not faded, by path.
    pub roles: Vec<RoleStatus>,
    /// Each framework, in the order of adding.
    pub frameworks: Vec<FrameworkStatus>,
    /// Running totals.
    pub counters: Counters,
    /// The number of the latest change, if the allocator is kept in a state directory.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sequence: Option<u64>,
}

/// One role in a [`Status`].
#[derive(Debug, Clone, PartialEq, Serialize)]
#[non_exhaustive]
pub struct RoleStatus {
    /// The role.
    pub role: Role,
    /// Its weight.
    pub weight: f64,
    /// The scalars and set members that are offered or running in it and beneath it.
    pub usage: Quantities,
    /// The greatest fraction of the cluster that it uses of any name, not divided by its weight.
    pub share: f64,
    /// Its usage averaged over the past, if there is a [half-life](crate::Config::usage_half_life).
    #[serde(skip_serializing_if = "Option::is_none")]
    pub average_usage: Option<Quantities>,
    /// Its quota, as it was set.
    pub quota: Quota,
    /// Its guarantee in effect, which for a role that sets none is the sum of those beneath it. This and
    /// the next three have each name that any role is guaranteed.
    #[serde(skip_serializing_if = "Quantities::is_empty", serialize_with = "as_numbers")]
    pub guarantee: Quantities,
    /// What it uses beyond that.
    #[serde(skip_serializing_if = "Quantities::is_empty", serialize_with = "as_numbers")]
    pub borrowed: Quantities,
    /// How much of its idle guarantee others use. All idle guarantees lend in proportion.
    #[serde(skip_serializing_if = "Quantities::is_empty", serialize_with = "as_numbers")]
    pub lent: Quantities,
    /// How much of its idle guarantee its waiting requests could use now.
    #[serde(skip_serializing_if = "Quantities::is_empty", serialize_with = "as_numbers")]
    pub owed: Quantities,
    /// Its own [`min_runtime`](crate::Allocator::set_min_runtime), if it has one.
    #[serde(with = "optional_seconds", skip_serializing_if = "Option::is_none")]
    pub min_runtime: Option<Duration>,
}

fn as_numbers<S: serde::Serializer>(
    amounts: &Quantities,
    serializer: S,
) -> Result<S::Ok, S::Error> {
    serializer.collect_map(amounts.iter())
}

/// One framework in a [`Status`].
#[derive(Debug, Clone, PartialEq, Serialize)]
#[non_exhaustive]
pub struct FrameworkStatus {
    /// Its id.
    #[serde(skip)]
    pub id: FrameworkId,
    /// Its name.
    #[serde(rename = "framework")]
    pub name: String,
    /// Whether it is active.
    pub active: bool,
    /// The roles that it subscribes to.
    pub roles: Vec<Role>,
    /// The scalars and set members that it is offered or runs on, in all roles.
    pub usage: Quantities,
    /// The greatest fraction of the cluster that it uses of any name.
    pub share: f64,
    /// Its usage averaged over the past, if there is a [half-life](crate::Config::usage_half_life).
    #[serde(skip_serializing_if = "Option::is_none")]
    pub average_usage: Option<Quantities>,
    /// Its placed tasks that are not finished.
    pub tasks: u64,
    /// The tasks that its requests still want.
    pub waiting_tasks: u64,
    /// Its unanswered offers.
    pub open_offers: u64,
    /// The age of the oldest of those.
    #[serde(rename = "oldest_offer_seconds", with = "optional_seconds")]
    pub oldest_offer: Option<Duration>,
    /// Its offers that have ended, in whatever way.
    pub closed_offers: u64,
    /// How long it held those, added up.
    #[serde(rename = "offer_hold_seconds", with = "seconds")]
    pub offer_hold_time: Duration,
}

/// One request that still wants tasks, from [`Allocator::requests`](crate::Allocator::requests).
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct RequestStatus {
    /// Its name.
    pub name: Arc<str>,
    /// The role that it waits in.
    pub role: Role,
    /// Its priority.
    pub priority: i32,
    /// How many tasks it still wants.
    pub wanted: u64,
    /// How many of its tasks run.
    pub running: u64,
    /// When it began to wait, on the allocator's clock.
    pub since: Duration,
    /// All of it, with the count that is still wanted, so that sending this again changes nothing.
    pub request: Request,
}

/// One task that is not finished, from [`Allocator::task`](crate::Allocator::task).
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct TaskStatus {
    /// Whose it is, and what it runs on.
    pub placement: Placement,
    pub(crate) adoption: Adoption,
}

impl TaskStatus {
    /// Its priority.
    pub fn priority(&self) -> i32 {
        self.adoption.priority
    }

    /// Whether it is preemptible.
    pub fn is_preemptible(&self) -> bool {
        self.adoption.preemptible
    }

    /// When it started, on the allocator's clock.
    pub fn started(&self) -> Duration {
        self.adoption.started.unwrap_or_default()
    }

    /// The longest that it runs, if that is known.
    pub fn duration(&self) -> Option<Duration> {
        self.adoption.duration
    }

    /// Whether it is a victim, or is [stopping](crate::Allocator::stopping) for a reason of its own.
    pub fn is_stopping(&self) -> bool {
        self.adoption.stopping
    }

    /// Why it is a victim, if it is one.
    pub fn cause(&self) -> Option<EvictionCause> {
        self.adoption.named_for.as_ref().map(|named| named.cause)
    }

    /// The names of the framework and the request that it is a victim for, if it is one.
    pub fn victim_for(&self) -> Option<(&str, &str)> {
        let to = &self.adoption.named_for.as_ref()?.beneficiary;
        Some((&to.framework, &to.request))
    }
}

/// All that is known of the task. For another allocator, give it that one's [agent](Adoption::agent).
impl From<TaskStatus> for Adoption {
    fn from(status: TaskStatus) -> Self {
        status.adoption
    }
}

/// Running totals since the allocator was made. A snapshot keeps them.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Counters {
    /// Rounds of both kinds.
    pub rounds: u64,
    /// Offers made.
    pub offers_made: u64,
    /// Offers answered by keeping or changing something.
    pub offers_accepted: u64,
    /// Offers given back whole.
    pub offers_declined: u64,
    /// Answers that set a filter.
    pub offers_filtered: u64,
    /// Offers that timed out.
    pub offers_rescinded: u64,
    /// Tasks placed.
    pub tasks_placed: u64,
    /// Tasks named as victims.
    pub tasks_preempted: u64,
    /// How often an agent has been kept from giving up victims for a while, since they kept taking
    /// each other's place. On an ordinary cluster it stays 0.
    pub brakes_applied: u64,
    /// Filters in force, which also falls. An expired one counts until the next offer round.
    pub filters_live: u64,
}

/// One agent, from [`Allocator::agent`](crate::Allocator::agent).
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct AgentStatus<'a> {
    /// Its id.
    pub id: AgentId,
    /// Its name.
    pub name: &'a str,
    /// Its hostname.
    pub hostname: &'a str,
    /// Its region.
    pub region: Option<&'a str>,
    /// Its zone.
    pub zone: Option<&'a str>,
    /// Its attributes.
    pub attributes: &'a Attributes,
    /// Its taints, in order.
    pub taints: &'a [String],
    /// Which of its devices are linked.
    pub groups: &'a DeviceGroups,
    /// Whether it is active.
    pub active: bool,
    /// All its resources, with the reservations and volumes that operations have made.
    pub total: &'a Resources,
    /// What is neither offered nor running.
    pub free: Resources,
    /// When it will be unavailable.
    pub maintenance: Option<Maintenance>,
}
