//! What has become of one resource on each agent.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::ops::AddAssign;

use fairshard::{AgentId, AgentStatus, Allocator, BookedRoom, Maintenance, Placement, Role};
use serde::{Serialize, Serializer};

/// An agent that has the resource.
pub struct Agent {
    pub name: String,
    /// Its domain at each level, widest first, where it has one.
    pub path: Vec<Option<String>>,
    pub room: Room,
    /// What each role runs on, has accepted or is offered.
    pub used_by: BTreeMap<Role, f64>,
    /// The requests that have tasks on it.
    pub requests: Vec<String>,
    /// What bookings keep, whether it is free yet or not.
    pub kept: f64,
    pub is_down: bool,
    pub maintenance: Option<Maintenance>,
}

/// Amounts of the resource. The last four add up to the total, unless an agent is overdrawn.
#[derive(Clone, Copy, Default, Serialize)]
pub struct Room {
    #[serde(serialize_with = "rounded")]
    pub total: f64,
    #[serde(serialize_with = "rounded")]
    pub used: f64,
    /// Idle, and kept for a booking.
    #[serde(serialize_with = "rounded")]
    pub booked: f64,
    /// Idle, on an agent that takes no task now.
    #[serde(serialize_with = "rounded")]
    pub down: f64,
    #[serde(serialize_with = "rounded")]
    pub free: f64,
}

impl AddAssign for Room {
    fn add_assign(&mut self, other: Self) {
        self.total += other.total;
        self.used += other.used;
        self.booked += other.booked;
        self.down += other.down;
        self.free += other.free;
    }
}

/// Writes a sum without the error that adding fractions leaves.
pub fn rounded<S: Serializer>(amount: &f64, to: S) -> Result<S::Ok, S::Error> {
    match (amount * 1e6).round() / 1e6 {
        whole if whole.fract() == 0.0 && whole < 1e15 => to.serialize_u64(whole as u64),
        other => to.serialize_f64(other),
    }
}

pub fn all(
    allocator: &Allocator,
    resource: &str,
    levels: &[String],
    bookings: &[BookedRoom],
) -> fairshard::Result<Vec<Agent>> {
    let down: HashSet<_> = allocator.unusable_agents().collect();
    let mut kept = HashMap::<AgentId, f64>::new();
    for (agent, amounts) in bookings.iter().flat_map(|booking| &booking.tasks) {
        *kept.entry(*agent).or_default() += amounts.quantity(resource).to_f64();
    }
    let mut through_offers = held_through_offers(allocator, resource)?;
    let mut agents = Vec::new();
    for status in allocator.agents().filter_map(|(id, _)| allocator.agent(id)) {
        let (id, total) = (status.id, status.total.quantity(resource).to_f64());
        let (mut used_by, mut requests) =
            (through_offers.remove(&id).unwrap_or_default(), Vec::new());
        for task in allocator.tasks_on(id)? {
            let amount = amount_of(&task, resource);
            if amount > 0.0 {
                *used_by.entry(task.role).or_default() += amount;
                requests.push(task.request.to_string());
            }
        }
        let used = used_by.values().fold(0.0, |sum, amount| sum + amount);
        if total + used == 0.0 {
            continue;
        }
        requests.sort_unstable();
        requests.dedup();
        let (idle, kept) = ((total - used).max(0.0), kept.get(&id).copied().unwrap_or(0.0));
        let room = match down.contains(&id) {
            true => Room { total, used, down: idle, ..Room::default() },
            false => {
                Room { total, used, booked: idle.min(kept), down: 0.0, free: idle - idle.min(kept) }
            }
        };
        agents.push(Agent {
            name: status.name.into(),
            path: levels.iter().map(|level| domain_of(&status, level)).collect(),
            room,
            used_by,
            requests,
            kept,
            is_down: down.contains(&id),
            maintenance: status.maintenance,
        });
    }
    Ok(agents)
}

fn amount_of(task: &Placement, resource: &str) -> f64 {
    let parts = task.fractions().iter().filter(|part| part.name() == resource);
    task.resources.quantity(resource).to_f64()
        + parts.map(|part| part.amount().to_f64()).sum::<f64>()
}

fn held_through_offers(
    allocator: &Allocator,
    resource: &str,
) -> fairshard::Result<HashMap<AgentId, BTreeMap<Role, f64>>> {
    let mut held = HashMap::<_, BTreeMap<_, _>>::new();
    for (framework, _) in allocator.frameworks() {
        let offers =
            allocator.offers(framework)?.into_iter().map(|o| (o.agent, o.role, o.resources));
        let accepted =
            allocator.holdings(framework)?.into_iter().map(|h| (h.agent, h.role, h.resources));
        for (agent, role, resources) in offers.chain(accepted) {
            let amount = resources.quantity(resource).to_f64();
            if amount > 0.0 {
                *held.entry(agent).or_default().entry(role).or_default() += amount;
            }
        }
    }
    Ok(held)
}

/// An attribute or, failing that, the agent's field of the same name, as the topology reads it.
pub fn domain_of(agent: &AgentStatus<'_>, level: &str) -> Option<String> {
    let field = match level {
        "hostname" => Some(agent.hostname),
        "region" => agent.region,
        "zone" => agent.zone,
        _ => None,
    };
    agent.attributes.get(level).map(ToString::to_string).or_else(|| field.map(Into::into))
}
