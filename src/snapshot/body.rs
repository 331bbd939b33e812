//! The body of a snapshot: the allocator's state as plain data, without its indexes.
//!
//! Stored snapshots must keep opening, so a field here is never renamed or removed, and a new one
//! has a default. The same holds for the event log's types and for placement's, which this borrows.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::sync::Arc;

use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use super::streamed::Streamed;
use crate::fairness::Readings;
use crate::fairness::history::saved::{SavedPast, SavedPasts};
use crate::id::{AgentId, FrameworkId, NodeId, OfferId};
use crate::offers::Notice;
use crate::placement::saved::{Saved, SavedExtras, SavedRequest, SavedTask, save};
use crate::resources::{Pieces, Taints};
use crate::time::Time;
use crate::{
    Allocator, Attributes, Config, DeviceGroups, FrameworkSpec, Maintenance, Ordering,
    PastEviction, Quota, Resources, Role,
};

/// Members and requests are named by their index in these lists, and the rest by id, oldest first.
/// The lists that may be long are vectors when they are read, and [`Streamed`] when they are written.
#[derive(Serialize, Deserialize)]
pub(super) struct Body<
    Agents = Vec<SavedAgent>,
    Requests = Vec<SavedRequest>,
    Tasks = Vec<SavedTask>,
> {
    pub config: Config,
    pub now: Time,
    /// The fields of `Counters` in order, up to `tasks_preempted`.
    pub counters: [u64; 8],
    /// The serial numbers of the newest agent, framework and task.
    pub serials: [u64; 3],
    /// The free slots between their ids. They are listed so that a short file cannot call for a
    /// huge table.
    pub gaps: [Vec<usize>; 3],
    pub allowlist: Option<Vec<String>>,
    pub weights: BTreeMap<Role, f64>,
    pub orderings: BTreeMap<Role, Ordering>,
    pub quotas: BTreeMap<Role, Quota>,
    /// The grants of each role, and of its dot.
    pub grants: BTreeMap<Role, (u64, Option<u64>)>,
    pub frameworks: Vec<SavedFramework>,
    pub members: Vec<SavedMember>,
    pub agents: Agents,
    pub requests: Requests,
    pub tasks: Tasks,
    /// Version 1 has here the request with the hold, and its agents.
    #[serde(default, skip_serializing)]
    pub hold: Option<(usize, Vec<AgentId>)>,
    pub rescinded: Vec<(OfferId, FrameworkId, Role, AgentId, Pieces)>,
    #[serde(default)]
    pub placement: SavedExtras,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub pasts: SavedPasts,
    /// Before version 4 no meter ran, so those start as the snapshot is opened.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub meters: Readings,
    /// When the meters of the roles that are gone have stopped.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub past_roles: BTreeMap<Role, Time>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub evictions: Vec<PastEviction>,
}

#[derive(Serialize, Deserialize)]
pub(super) struct SavedFramework {
    pub id: FrameworkId,
    pub spec: FrameworkSpec,
    pub active: bool,
    pub added: Time,
    /// Its recent requests that are over, each with its last task's number.
    pub spent: Vec<(Arc<str>, u64)>,
    pub closed_offers: u64,
    pub held_micros: u64,
}

#[derive(Serialize, Deserialize)]
pub(super) struct SavedMember {
    pub framework: FrameworkId,
    pub role: Role,
    pub suppressed: bool,
    pub grants: u64,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub past: Option<SavedPast>,
}

#[derive(Serialize, Deserialize)]
pub(super) struct SavedAgent {
    pub id: AgentId,
    pub name: String,
    pub total: Resources,
    pub attributes: Attributes,
    pub hostname: String,
    pub region: Option<String>,
    pub zone: Option<String>,
    pub active: bool,
    /// What each member has accepted.
    pub running: Vec<(usize, Pieces)>,
    /// Each offer's id, member, round, time and resources.
    pub offers: Vec<(OfferId, usize, u64, Time, Pieces)>,
    pub refused: Vec<Pieces>,
    /// Each filter's member, deadline, and index in `refused`.
    pub filters: Vec<(u32, Time, u32)>,
    pub window: Option<(Maintenance, Vec<(FrameworkId, Notice)>)>,
    #[serde(default, skip_serializing_if = "Taints::is_empty")]
    pub taints: Taints,
    #[serde(default, skip_serializing_if = "DeviceGroups::is_empty")]
    pub groups: DeviceGroups,
}

pub(super) fn write(allocator: &Allocator, writer: impl Write) -> io::Result<()> {
    let Allocator { cluster, fairness, offers, placer, .. } = allocator;
    let (tree, c) = (&fairness.tree, allocator.counters());
    let members: Vec<NodeId> =
        allocator.frameworks().flat_map(|(id, _)| fairness.members_of(id)).collect();
    let member_index: FxHashMap<NodeId, usize> = members.iter().copied().zip(0..).collect();
    let member = |&member: &NodeId| SavedMember {
        framework: fairness.members[member].framework,
        role: tree.role(member).clone(),
        suppressed: offers.is_suppressed(member),
        grants: tree.grants(member),
        past: fairness.saved_past(member),
    };
    let framework = |(id, _)| {
        let (framework, closed) = (&fairness.frameworks[id], offers.closed_offers(id, fairness));
        SavedFramework {
            id,
            spec: framework.spec.clone(),
            active: framework.active,
            added: framework.added,
            spent: placer.model().requests().ended(id),
            closed_offers: closed.offers,
            held_micros: closed.micros,
        }
    };
    let grants = |(role, node): (&Role, NodeId)| {
        (role.clone(), (tree.grants(node), tree.dot_of(role).map(|dot| tree.grants(dot))))
    };
    let rescinded =
        |o: &crate::Offer| (o.id, o.framework, o.role.clone(), o.agent, Pieces::of(&o.resources));
    let Saved { requests, tasks, hold, extras } =
        save(allocator.scene(), placer.is_cut_short(), &member_index);
    let agents = cluster.agents().map(|(id, _)| SavedAgent::of(id, allocator, &member_index));
    let body = Body {
        config: allocator.config().clone(),
        now: cluster.now(),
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
        serials: [
            cluster.table().serial(),
            fairness.frameworks.serial(),
            placer.model().tasks().table().serial(),
        ],
        gaps: [
            cluster.table().gaps(),
            fairness.frameworks.gaps(),
            placer.model().tasks().table().gaps(),
        ],
        allowlist: cluster.allowlist(),
        weights: tree.weights().clone().into_iter().collect(),
        orderings: tree.orderings().clone().into_iter().collect(),
        quotas: fairness.quotas.iter().map(|(role, quota)| (role.clone(), quota.clone())).collect(),
        grants: tree.roles().map(grants).collect(),
        frameworks: allocator.frameworks().map(framework).collect(),
        members: members.iter().map(member).collect(),
        agents: Streamed::new(agents),
        requests: Streamed::new(requests),
        tasks: Streamed::new(tasks),
        hold,
        rescinded: offers.rescinded().iter().map(rescinded).collect(),
        placement: extras,
        pasts: fairness.saved_pasts(),
        evictions: allocator.evictions().cloned().collect(),
        meters: fairness.meters.read(cluster.now()),
        past_roles: fairness
            .meters
            .past_roles(&fairness.tree, cluster.now())
            .map(|(role, time)| (role.clone(), time))
            .collect(),
    };
    Ok(serde_json::to_writer(writer, &body)?)
}

impl SavedAgent {
    fn of(id: AgentId, allocator: &Allocator, members: &FxHashMap<NodeId, usize>) -> Self {
        let Allocator { cluster, offers, .. } = allocator;
        let (agent, (filters, refused)) = (&cluster[id], offers.saved_filters(id, cluster));
        let ledger = cluster.pages.ledger(agent.position);
        let open = ledger.offers.iter().map(|open| {
            (
                open.id,
                members[&open.member],
                open.round,
                open.made,
                Pieces::of(&ledger.offered(open)),
            )
        });
        let accepted = offers.accepted_on(id).iter();
        Self {
            id,
            name: agent.name.to_string(),
            total: agent.total.clone(),
            attributes: agent.facts.attributes.clone(),
            hostname: agent.facts.hostname.to_string(),
            region: agent.facts.region.clone().map(Into::into),
            zone: agent.facts.zone.clone().map(Into::into),
            active: agent.active,
            taints: agent.taints.clone(),
            groups: agent.groups.clone(),
            running: accepted.map(|(member, held)| (members[member], Pieces::of(held))).collect(),
            offers: open.collect(),
            refused: refused.iter().map(Pieces::of).collect(),
            filters: filters
                .iter()
                .map(|f| (members[&f.member] as u32, f.deadline, f.refused as u32))
                .collect(),
            window: cluster.maintenance(id).map(|window| (window, offers.notices_on(id).collect())),
        }
    }
}
