//! The allocator's state as plain data, without its indexes: the body of a version 1 snapshot.
//!
//! Stored snapshots must keep opening, so a field here is never renamed or removed, and a new one
//! has a default. The same holds for the event log's types, which this borrows.

use std::collections::BTreeMap;
use std::sync::Arc;

use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use super::Allocator;
use super::maintenance::Notice;
use crate::api::RequestEvent;
use crate::id::{AgentId, FrameworkId, NodeId, OfferId, RequestId, TaskId};
use crate::resources::{Resource, Value};
use crate::time::Time;
use crate::{
    Attributes, Config, FrameworkSpec, Limits, Maintenance, Ordering, Quota, Resources, Role,
};

/// Members and requests are named by their index in these lists, and the rest by id, oldest first.
#[derive(Serialize, Deserialize)]
pub(crate) struct Image {
    pub(super) config: Config,
    pub(super) now: Time,
    /// The fields of `Counters` in order, without `filters_live`.
    pub(super) counters: [u64; 8],
    /// The serial numbers of the newest agent, framework and task.
    pub(super) serials: [u64; 3],
    /// The free slots between their ids. They are listed so that a short file cannot call for a
    /// huge table.
    pub(super) gaps: [Vec<usize>; 3],
    pub(super) allowlist: Option<Vec<String>>,
    pub(super) weights: BTreeMap<Role, f64>,
    pub(super) orderings: BTreeMap<Role, Ordering>,
    pub(super) quotas: BTreeMap<Role, Quota>,
    /// The grants of each role, and of its dot.
    pub(super) grants: BTreeMap<Role, (u64, Option<u64>)>,
    pub(super) frameworks: Vec<FrameworkImage>,
    pub(super) members: Vec<MemberImage>,
    pub(super) agents: Vec<AgentImage>,
    pub(super) requests: Vec<RequestImage>,
    pub(super) tasks: Vec<TaskImage>,
    pub(super) hold: Option<(usize, Vec<AgentId>)>,
    pub(super) rescinded: Vec<(OfferId, FrameworkId, Role, AgentId, Pieces)>,
}

#[derive(Serialize, Deserialize)]
pub(super) struct FrameworkImage {
    pub id: FrameworkId,
    pub spec: FrameworkSpec,
    pub active: bool,
    pub added: Time,
    pub spent: Vec<(Arc<str>, u64)>,
    pub closed_offers: u64,
    pub held_micros: u64,
}

#[derive(Serialize, Deserialize)]
pub(super) struct MemberImage {
    pub framework: FrameworkId,
    pub role: Role,
    pub suppressed: bool,
    pub grants: u64,
}

#[derive(Serialize, Deserialize)]
pub(super) struct AgentImage {
    pub id: AgentId,
    pub name: String,
    pub total: Resources,
    pub attributes: Attributes,
    pub hostname: String,
    pub region: Option<String>,
    pub zone: Option<String>,
    pub active: bool,
    pub running: Vec<(usize, Pieces)>,
    /// Id, member, round, time and resources.
    pub offers: Vec<(OfferId, usize, u64, Time, Pieces)>,
    pub refused: Vec<Pieces>,
    /// Member, deadline, and index in `refused`.
    pub filters: Vec<(u32, Time, u32)>,
    pub window: Option<(Maintenance, Vec<(FrameworkId, Notice)>)>,
}

#[derive(Serialize, Deserialize)]
pub(super) struct RequestImage {
    pub request: RequestEvent,
    /// Its member, age and start of waiting, if it waits.
    pub waiting: Option<(usize, u64, Time)>,
    pub numbered: u64,
    pub claim: Option<(Vec<AgentId>, Vec<TaskId>)>,
}

#[derive(Serialize, Deserialize)]
pub(super) struct TaskImage {
    pub id: TaskId,
    pub request: usize,
    pub number: u64,
    pub member: usize,
    pub agent: AgentId,
    pub resources: Pieces,
    pub leader: TaskId,
    pub preemptible: bool,
    pub doomed: bool,
}

/// Resources that the allocator has added up or cut, in pieces that are each within the limits on
/// input. Ports can fragment past those.
#[derive(Serialize, Deserialize)]
pub(super) struct Pieces(Vec<Resources>);

impl Pieces {
    fn of(resources: &Resources) -> Self {
        if resources.check().is_ok() {
            return Self(vec![resources.clone()]);
        }
        let pieces = |resource: &Resource| -> Vec<Resources> {
            let spans: Vec<_> = resource.value.spans().collect();
            let ranges = spans.chunks(Limits::ITEMS).map(|c| Value::Ranges(c.into()));
            let sets = resource.value.members().chunks(Limits::ITEMS).map(|c| Value::Set(c.into()));
            let scalar =
                Some(resource.value.clone()).filter(|value| matches!(value, Value::Scalar(_)));
            ranges
                .chain(sets)
                .chain(scalar)
                .map(|value| resource.with_value(value).into())
                .collect()
        };
        Self(resources.iter().flat_map(pieces).collect())
    }

    pub fn sum(&self) -> Resources {
        match &self.0[..] {
            [whole] => whole.clone(),
            pieces => Resources::sum(pieces.iter().flatten().cloned().collect()),
        }
    }
}

impl Allocator {
    pub(crate) fn image(&self) -> Image {
        let (tree, placer, c) = (&self.fairness.tree, &self.placer, self.counters);
        let members: Vec<NodeId> =
            self.frameworks().flat_map(|(id, _)| self.members_of(id)).collect();
        let member_index: FxHashMap<NodeId, usize> = members.iter().copied().zip(0..).collect();
        let mut requests: Vec<RequestId> = placer.requests.iter().map(|(id, _)| id).collect();
        requests.sort_unstable();
        let request_index = |id| requests.partition_point(|&other| other < id);
        let member = |&member: &NodeId| MemberImage {
            framework: self.members.recipients[member].framework,
            role: tree.role(member).clone(),
            suppressed: self.members.details[member].suppressed,
            grants: tree.grants(member),
        };
        let request = |id: &RequestId| {
            let demand = &placer.requests[*id];
            RequestImage {
                request: RequestEvent::new(
                    &self.frameworks[demand.framework].name,
                    demand.spec.clone(),
                ),
                waiting: (demand.wanted() > 0)
                    .then(|| (member_index[&demand.member], demand.age, demand.since)),
                numbered: demand.numbered,
                claim: placer
                    .claims
                    .get(id)
                    .map(|c| (c.agents.clone(), c.awaits.iter().copied().collect())),
            }
        };
        let tasks = placer.tasks.iter().map(|(id, task)| TaskImage {
            id,
            request: request_index(task.request),
            number: task.number,
            member: member_index[&task.member],
            agent: task.agent,
            resources: Pieces::of(&task.resources),
            leader: task.leader,
            preemptible: self.members.details[task.member].preemptible.contains(&id),
            doomed: placer.doomed.contains(&id),
        });
        let mut tasks: Vec<_> = tasks.collect();
        tasks.sort_unstable_by_key(|task| task.id);
        let held = placer.held.iter().map(|position| self.fleet.ledger(position).agent);
        let grants = |(role, node): (&Role, NodeId)| {
            (role.clone(), (tree.grants(node), tree.dot_of(role).map(|dot| tree.grants(dot))))
        };
        let rescinded = self.rescinded.iter();
        Image {
            config: self.config.clone(),
            now: self.now,
            counters: [
                c.rounds,
                c.offers_made,
                c.offers_accepted,
                c.offers_declined,
                c.offers_filtered,
                c.offers_rescinded,
                c.tasks_placed,
                c.tasks_preempted,
            ],
            serials: [self.agents.serial(), self.frameworks.serial(), placer.tasks.serial()],
            gaps: [self.agents.gaps(), self.frameworks.gaps(), placer.tasks.gaps()],
            allowlist: self.sorted_allowlist(),
            weights: tree.weights().clone().into_iter().collect(),
            orderings: tree.orderings().clone().into_iter().collect(),
            quotas: self
                .fairness
                .quotas
                .iter()
                .map(|(role, quota)| (role.clone(), quota.clone()))
                .collect(),
            grants: tree.roles().map(grants).collect(),
            frameworks: self.frameworks().map(|(id, _)| self.framework_image(id)).collect(),
            members: members.iter().map(member).collect(),
            agents: self.agents().map(|(id, _)| self.agent_image(id, &member_index)).collect(),
            requests: requests.iter().map(request).collect(),
            tasks,
            hold: placer.hold.map(|id| (request_index(id), held.collect())),
            rescinded: rescinded
                .map(|o| (o.id, o.framework, o.role.clone(), o.agent, Pieces::of(&o.resources)))
                .collect(),
        }
    }

    fn framework_image(&self, id: FrameworkId) -> FrameworkImage {
        let (framework, (closed_offers, held_micros)) =
            (&self.frameworks[id], self.closed_offers(id));
        let (spec, spent) = (framework.spec.clone(), framework.spent.clone().into());
        FrameworkImage {
            id,
            spec,
            active: framework.active,
            added: framework.added,
            spent,
            closed_offers,
            held_micros,
        }
    }

    fn agent_image(&self, id: AgentId, members: &FxHashMap<NodeId, usize>) -> AgentImage {
        let agent = &self.agents[id];
        let ledger = self.fleet.ledger(agent.position);
        let (mut refused, mut filters, mut seen) = (Vec::new(), Vec::new(), FxHashMap::default());
        for (column, deadline, resources) in ledger.filters.iter() {
            if !self.members.columns.retired.get(column.index()) {
                let index = *seen.entry(std::ptr::from_ref(resources)).or_insert_with(|| {
                    refused.push(Pieces::of(resources));
                    refused.len() as u32 - 1
                });
                filters.push((
                    members[&self.members.by_column[column.index()]] as u32,
                    deadline,
                    index,
                ));
            }
        }
        let offers = ledger
            .offers
            .iter()
            .map(|h| (h.id, members[&h.member], h.round, h.made, Pieces::of(&ledger.offered(h))));
        AgentImage {
            id,
            name: agent.name.to_string(),
            total: agent.total.clone(),
            attributes: agent.facts.attributes.clone(),
            hostname: agent.facts.hostname.to_string(),
            region: agent.facts.region.clone().map(Into::into),
            zone: agent.facts.zone.clone().map(Into::into),
            active: agent.active,
            running: agent
                .running
                .iter()
                .map(|(member, held)| (members[member], Pieces::of(held)))
                .collect(),
            offers: offers.collect(),
            refused,
            filters,
            window: self
                .windows
                .get(&id)
                .map(|w| (w.maintenance, w.notices.clone().into_iter().collect())),
        }
    }
}
