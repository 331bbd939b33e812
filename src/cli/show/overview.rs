//! All that is shown, as data. Its serde form is what `--json` prints.

use std::collections::{BTreeMap, HashMap};
use std::error::Error;
use std::iter::successors;
use std::sync::Arc;
use std::time::Duration;

use fairshard::{Allocator, BookedRoom, FrameworkId, Quantities, Role, RoleStatus, WaitCause};
use serde::{Serialize, Serializer};

use super::agents::{self, Agent, Room, domain_of, rounded};

/// The resource that is counted unless another is named is the first of these that agents have.
const USUAL_RESOURCES: [&str; 4] = ["gpu", "gpus", "nvidia.com/gpu", "cpus"];

/// The attributes that group the agents of an allocator with no topology.
const USUAL_LEVELS: [&str; 2] = ["block", "rack"];

/// Times are seconds on the allocator's clock.
#[derive(Serialize)]
pub struct Overview {
    #[serde(serialize_with = "rounded")]
    pub seconds: f64,
    pub sequence: Option<u64>,
    pub resource: String,
    pub levels: Vec<String>,
    pub teams: Vec<Team>,
    /// How many requests wait. The queue may list fewer.
    pub waiting_requests: usize,
    pub queue: Vec<Queued>,
    /// The whole cluster, and then the domains of each level in turn.
    pub domains: Vec<Domain>,
    pub bookings: Vec<Booking>,
    #[serde(skip)]
    pub agents: Vec<Agent>,
    /// How many agents have none of the resource.
    #[serde(skip)]
    pub other_agents: usize,
}

/// A role, with all that is beneath it.
#[derive(Serialize)]
pub struct Team {
    pub role: Role,
    #[serde(serialize_with = "as_numbers")]
    pub guarantee: Quantities,
    #[serde(serialize_with = "as_numbers")]
    pub limit: Quantities,
    #[serde(serialize_with = "as_numbers")]
    pub used: Quantities,
    #[serde(serialize_with = "as_numbers")]
    pub borrowed: Quantities,
    #[serde(serialize_with = "as_numbers")]
    pub lent: Quantities,
    #[serde(serialize_with = "as_numbers")]
    pub owed: Quantities,
    /// How much of the resource its waiting requests ask for.
    #[serde(serialize_with = "rounded")]
    pub waiting: f64,
    pub waiting_requests: usize,
}

#[derive(Serialize)]
pub struct Queued {
    pub framework: String,
    pub request: String,
    pub role: Role,
    pub wanted: u64,
    /// What those tasks ask for of the resource.
    #[serde(serialize_with = "rounded")]
    pub amount: f64,
    #[serde(serialize_with = "rounded")]
    pub since: f64,
    pub starts_at: Option<f64>,
    pub cause: WaitCause,
}

#[derive(Default, Serialize)]
pub struct Domain {
    /// Its name at each level, down to its own.
    pub path: Vec<Option<String>>,
    pub agents: usize,
    /// The agents on which all of the resource is free.
    pub free_agents: usize,
    #[serde(flatten)]
    pub room: Room,
    #[serde(serialize_with = "rounded")]
    pub most_free_on_one: f64,
}

#[derive(Serialize)]
pub struct Booking {
    pub framework: String,
    pub request: String,
    pub role: Role,
    #[serde(serialize_with = "rounded")]
    pub amount: f64,
    /// There are none if it keeps quota alone.
    pub agents: Vec<String>,
    pub starts_at: Option<f64>,
    pub ends_at: Option<f64>,
}

/// The role of each waiting request, and how much of the resource it asks for.
struct Demand(BTreeMap<(FrameworkId, Arc<str>), (Role, f64)>);

fn as_numbers<S: Serializer>(amounts: &Quantities, to: S) -> Result<S::Ok, S::Error> {
    to.collect_map(amounts.iter())
}

impl Overview {
    /// The queue has at most `queued` requests.
    pub fn new(
        allocator: &Allocator,
        resource: Option<&str>,
        by: &[String],
        queued: Option<usize>,
    ) -> Result<Self, Box<dyn Error>> {
        let status = allocator.status();
        let (resource, levels) =
            (pick_resource(&status.total, resource)?, pick_levels(allocator, by)?);
        let (booked, demand) = (allocator.booked_room(), Demand::of(allocator, &resource)?);
        let agents = agents::all(allocator, &resource, &levels, &booked)?;
        Ok(Self {
            seconds: status.now.as_secs_f64(),
            sequence: status.sequence,
            teams: teams(status.roles, &demand),
            waiting_requests: demand.0.len(),
            queue: queue(allocator, &demand, queued),
            domains: (0..=levels.len()).flat_map(|depth| domains(&agents, depth)).collect(),
            bookings: booked.iter().map(|room| Booking::new(allocator, room, &resource)).collect(),
            other_agents: status.agents - agents.len(),
            agents,
            resource,
            levels,
        })
    }
}

fn pick_resource(total: &Quantities, named: Option<&str>) -> Result<String, String> {
    let names = || total.iter().filter(|(_, amount)| amount.to_f64() > 0.0).map(|(name, _)| name);
    let is_there = |name: &&str| names().any(|known| known == *name);
    match named {
        Some(name) if is_there(&name) || names().next().is_none() => Ok(name.into()),
        Some(name) => {
            let known = names().take(10).collect::<Vec<_>>().join(", ");
            Err(format!("no agent has the resource {name:?}; they have {known}"))
        }
        None => {
            let name = USUAL_RESOURCES.into_iter().find(is_there).or_else(|| names().next());
            Ok(name.unwrap_or(USUAL_RESOURCES[0]).into())
        }
    }
}

fn pick_levels(allocator: &Allocator, by: &[String]) -> Result<Vec<String>, String> {
    let is_there = |level: &str| {
        let mut agents = allocator.agents().filter_map(|(id, _)| allocator.agent(id));
        agents.any(|agent| domain_of(&agent, level).is_some())
    };
    if let Some(level) = by.iter().find(|level| allocator.agent_count() > 0 && !is_there(level)) {
        return Err(format!("no agent has the attribute {level:?}"));
    }
    let usual =
        USUAL_LEVELS.into_iter().filter(|level| is_there(level)).map(String::from).collect();
    let mut choices = [by.to_vec(), allocator.levels(), usual].into_iter();
    Ok(choices.find(|levels| !levels.is_empty()).unwrap_or_default())
}

impl Demand {
    fn of(allocator: &Allocator, resource: &str) -> fairshard::Result<Self> {
        let mut demand = BTreeMap::new();
        for (id, _) in allocator.frameworks() {
            for request in allocator.requests(id)? {
                let amount = request.amount(resource);
                demand.insert((id, request.name), (request.role, amount));
            }
        }
        Ok(Self(demand))
    }
}

fn teams(roles: Vec<RoleStatus>, demand: &Demand) -> Vec<Team> {
    let mut waiting = HashMap::<&Role, Vec<f64>>::new();
    for (role, amount) in demand.0.values() {
        for role in successors(Some(role), |role| role.parent()) {
            waiting.entry(role).or_default().push(*amount);
        }
    }
    let team = |status: RoleStatus| {
        let amounts = waiting.get(&status.role).map_or(&[][..], Vec::as_slice);
        Team {
            waiting: amounts.iter().fold(0.0, |sum, amount| sum + amount),
            waiting_requests: amounts.len(),
            role: status.role,
            guarantee: status.guarantee,
            limit: status.quota.limits,
            used: status.usage,
            borrowed: status.borrowed,
            lent: status.lent,
            owed: status.owed,
        }
    };
    roles.into_iter().map(team).collect()
}

fn queue(allocator: &Allocator, demand: &Demand, limit: Option<usize>) -> Vec<Queued> {
    let described = allocator.queue(limit.unwrap_or(usize::MAX)).into_iter().map(|queued| Queued {
        framework: allocator.framework_name(queued.framework).unwrap_or_default().into(),
        request: queued.request.to_string(),
        role: queued.role,
        wanted: queued.wanted,
        amount: demand
            .0
            .get(&(queued.framework, queued.request))
            .map_or(0.0, |(_, amount)| *amount),
        since: queued.since.as_secs_f64(),
        starts_at: queued.starts_at.as_ref().map(Duration::as_secs_f64),
        cause: queued.cause,
    });
    described.collect()
}

/// The domains at one depth, in the order of their first agents. Depth 0 is the whole cluster.
fn domains(agents: &[Agent], depth: usize) -> Vec<Domain> {
    let (mut domains, mut places) = (Vec::new(), HashMap::new());
    for Agent { path, room, .. } in agents {
        let place = *places.entry(&path[..depth]).or_insert(domains.len());
        if place == domains.len() {
            domains.push(Domain { path: path[..depth].to_vec(), ..Domain::default() });
        }
        let domain = &mut domains[place];
        domain.agents += 1;
        domain.free_agents += usize::from(room.free > 0.0 && room.free == room.total);
        domain.room += *room;
        domain.most_free_on_one = domain.most_free_on_one.max(room.free);
    }
    domains
}

impl Booking {
    fn new(allocator: &Allocator, room: &BookedRoom, resource: &str) -> Self {
        let mut agents: Vec<_> = room.tasks.iter().map(|(agent, _)| *agent).collect();
        agents.sort_unstable();
        agents.dedup();
        Self {
            framework: allocator.framework_name(room.framework).unwrap_or_default().into(),
            request: room.request.to_string(),
            role: room.role.clone(),
            amount: room.amounts.quantity(resource).to_f64(),
            agents: agents
                .into_iter()
                .filter_map(|id| allocator.agent_name(id))
                .map(Into::into)
                .collect(),
            starts_at: room.starts_at.as_ref().map(Duration::as_secs_f64),
            ends_at: room.ends_at.as_ref().map(Duration::as_secs_f64),
        }
    }
}
