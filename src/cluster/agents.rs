//! Agents coming, changing and going.

use std::borrow::Cow;
use std::ops::Index;
use std::sync::Arc;

use super::groups::value_of;
use super::{Admission, AgentLedger, Bits, Cluster, Dimensions, Groups, Models, Position};
use crate::error::{Error, Result};
use crate::id::{AgentId, Id, Slab};
use crate::resources::{Amount, Facts, Name, Resource, Taints, Type};
use crate::shared_table::Slot;
use crate::{AgentSpec, Attributes, DeviceGroups, Resources};

/// How many groupings, for `spread_over` and the topology, are kept up to date.
const GROUPINGS: usize = 16;

/// What rounds seldom read of an agent. The rest is in its [`AgentLedger`].
#[derive(Clone)]
pub(crate) struct Agent {
    pub name: Arc<str>,
    pub position: Position,
    pub facts: Facts,
    pub total: Resources,
    pub active: bool,
    pub taints: Taints,
    pub groups: DeviceGroups,
    pub models: Models,
    pub(super) models_slot: Slot,
    /// It has a value at every level of the topology.
    pub has_topology: bool,
    pub(super) devices: Slot,
    pub(super) has_gpus: bool,
    pub(super) is_remote: bool,
}

impl Agent {
    /// Its total as shares and quota count it.
    pub fn counted_total(&self) -> Cow<'_, Resources> {
        self.models.count_in(Cow::Borrowed(&self.total))
    }
}

impl Index<AgentId> for Cluster {
    type Output = Agent;

    #[inline]
    fn index(&self, id: AgentId) -> &Agent {
        &self.agents[id]
    }
}

impl Cluster {
    pub fn table(&self) -> &Slab<AgentId, Agent> {
        &self.agents
    }

    #[cfg(feature = "snapshot")]
    pub fn table_mut(&mut self) -> &mut Slab<AgentId, Agent> {
        &mut self.agents
    }

    pub fn agent(&self, id: AgentId) -> Result<&Agent> {
        let missing = || Error::not_found(format_args!("{id:?} is unknown or removed"));
        self.agents.get(id).ok_or_else(missing)
    }

    #[cfg(feature = "log")]
    pub fn require_named(&self, name: &str) -> Result<AgentId> {
        self.id_named(name).ok_or_else(|| {
            Error::not_found(format_args!("there is no agent {}", crate::error::Quoted(name)))
        })
    }

    pub fn id_named(&self, name: &str) -> Option<AgentId> {
        self.names.get(name).copied()
    }

    #[inline]
    pub fn id_at(&self, position: Position) -> AgentId {
        self.pages.agents()[position]
    }

    #[inline]
    pub fn position_of(&self, id: AgentId) -> Position {
        self.positions[id.slot()] as Position
    }

    pub fn at(&self, position: Position) -> &Agent {
        &self.agents[self.id_at(position)]
    }

    /// The positions of the agents, in the order of adding.
    pub fn positions(&self) -> impl Iterator<Item = Position> {
        (0..self.pages.len()).filter(|&position| self.id_at(position) != AgentId::default())
    }

    /// The agents, in the order of adding.
    pub fn agents(&self) -> impl Iterator<Item = (AgentId, &Agent)> {
        self.positions().map(|position| (self.id_at(position), self.at(position)))
    }

    /// Moves on whenever an agent comes, goes or changes other than in what is free on it.
    pub fn version(&self) -> u64 {
        self.version
    }

    /// Every name that some agent has.
    pub fn resource_names(&self) -> impl Iterator<Item = &Name> {
        self.sizes.keys()
    }

    /// The most of `name` that any one agent has in its total.
    pub fn largest(&self, name: &Name) -> Amount {
        self.sizes.get(name).and_then(|sizes| sizes.last_key_value()).map_or(0, |last| *last.0)
    }

    /// Adds an active agent whose name is new, and on which only `free` is not in use.
    pub fn add(
        &mut self,
        spec: AgentSpec,
        facts: Facts,
        taints: Taints,
        free: &Resources,
        dimensions: &Dimensions,
    ) -> AgentId {
        let AgentSpec { name, resources, groups, region, .. } = spec;
        self.has_groups |= !groups.is_empty();
        let id = self.agents.next_id();
        let name = if *facts.hostname == name { facts.hostname.clone() } else { name.into() };
        if facts.hostname != name {
            self.other_hostnames.entry(facts.hostname.clone()).or_default().insert(id);
        }
        let total = self.equal_totals.share(&resources);
        let ledger = AgentLedger::new(id, self.equal_totals.share(free), dimensions);
        let position = self.pages.push(ledger);
        self.positions.resize(self.positions.len().max(id.slot() + 1), 0);
        self.positions[id.slot()] = position as u32;
        self.agents.insert(Agent {
            position,
            is_remote: region.is_some() && region != self.home_region,
            facts,
            name: name.clone(),
            total,
            active: true,
            taints,
            groups,
            has_topology: false,
            devices: 0,
            models: Models::default(),
            models_slot: 0,
            has_gpus: false,
        });
        self.names.insert(name, id);
        self.add_to_indexes(id);
        if resources.iter().any(Resource::is_shared) {
            self.make_irregular(id);
            self.recount(id);
        }
        id
    }

    /// Removes an agent that holds nothing. If that closes the gaps between the others, this
    /// returns the old position of each.
    pub fn remove(&mut self, id: AgentId) -> Option<Vec<Position>> {
        self.remove_from_indexes(id);
        self.forget_maintenance(id);
        let agent = self.agents.remove(id);
        self.names.remove(&agent.name);
        if let Some(ids) = self.other_hostnames.get_mut(&agent.facts.hostname)
            && ids.remove(&id)
            && ids.is_empty()
        {
            self.other_hostnames.remove(&agent.facts.hostname);
        }
        self.unusable.remove(&id);
        self.in_use.remove(&id);
        self.excess.remove(&id);
        self.shared.remove(&id);
        self.is_irregular.remove(agent.position);
        self.pages.remove(agent.position);
        (self.pages.len() > self.agents.len() * 3 / 2 + 64).then(|| self.compact())
    }

    fn compact(&mut self) -> Vec<Position> {
        let old = self.pages.compact();
        self.masks.compact(&old);
        for (position, &id) in self.pages.agents().iter().enumerate() {
            self.agents[id].position = position;
            self.positions[id.slot()] = position as u32;
        }
        self.is_irregular = self.in_use.keys().map(|&id| self.agents[id].position).collect();
        (self.index, self.closings) = Default::default();
        for groups in std::mem::take(&mut self.groupings) {
            self.keep_groups(&groups.attributes);
        }
        self.changes.reset();
        old
    }

    /// Replaces an agent's total, which may be less than it holds.
    pub fn set_total(&mut self, id: AgentId, total: Resources) {
        self.set_total_after(id, total, |_| ());
    }

    /// As [`set_total`](Self::set_total), where `change` turns an offer into part of the new total.
    pub fn set_total_after(
        &mut self,
        id: AgentId,
        total: Resources,
        change: impl FnOnce(&mut AgentLedger),
    ) {
        self.make_irregular(id);
        self.pages.edit(self.agents[id].position, change);
        self.remove_from_indexes(id);
        self.agents[id].total = total;
        self.add_to_indexes(id);
        self.recount(id);
    }

    pub fn set_attributes(&mut self, id: AgentId, attributes: Attributes) {
        self.remove_from_indexes(id);
        self.agents[id].facts.attributes = attributes;
        self.add_to_indexes(id);
    }

    pub fn set_taints(&mut self, id: AgentId, taints: Taints) {
        self.remove_from_indexes(id);
        self.agents[id].taints = taints;
        self.add_to_indexes(id);
    }

    pub fn set_groups(&mut self, id: AgentId, groups: DeviceGroups) {
        self.has_groups |= !groups.is_empty();
        self.agents[id].groups = groups;
    }

    /// Takes on other settings. It visits every agent if one that concerns agents differs.
    pub fn configure(&mut self, config: &crate::Config) {
        let settings = (&config.region, &config.topology, &config.quota_by);
        if (&self.home_region, &self.topology, &self.quota_by) == settings {
            return;
        }
        (self.home_region, self.topology) = (config.region.clone(), config.topology.clone());
        self.quota_by = config.quota_by.clone();
        for id in Vec::from_iter(self.agents().map(|(id, _)| id)) {
            self.remove_from_indexes(id);
            let agent = &mut self.agents[id];
            let region = agent.facts.region.as_deref();
            agent.is_remote = region.is_some() && region != self.home_region.as_deref();
            self.add_to_indexes(id);
        }
    }

    /// Notes that an agent has changed in what it could ever have free.
    pub fn note_lasting_change(&mut self, id: AgentId) {
        self.version += 1;
        self.note_gain(self.agents[id].position);
    }

    fn add_to_indexes(&mut self, id: AgentId) {
        let agent = &mut self.agents[id];
        let is_gpus = |r: &Resource| r.name() == "gpus" && r.value.type_of() == Type::Scalar;
        agent.has_gpus = agent.total.iter().any(is_gpus);
        agent.has_topology =
            self.topology.iter().all(|level| value_of(&agent.facts, level).is_some());
        agent.models = Models::of(&agent.facts, &self.quota_by);
        self.masks.insert(agent);
        self.groupings.iter_mut().for_each(|groups| Arc::make_mut(groups).insert(agent));
        for (name, amount) in amounts_by_name(&agent.total) {
            *self.sizes.entry(name.clone()).or_default().entry(amount).or_default() += 1;
        }
        self.update_availability(id);
        while let Some(at) = self.groupings.iter().position(|groups| groups.is_mostly_empty()) {
            let groups = self.groupings.remove(at);
            self.keep_groups(&groups.attributes);
        }
    }

    fn remove_from_indexes(&mut self, id: AgentId) {
        let agent = &self.agents[id];
        self.masks.remove(agent);
        self.groupings.iter_mut().for_each(|groups| Arc::make_mut(groups).remove(agent.position));
        for (name, amount) in amounts_by_name(&agent.total) {
            let sizes = self.sizes.get_mut(name).expect("the agent's total was counted");
            if let Some(count @ 2..) = sizes.remove(&amount) {
                sizes.insert(amount, count - 1);
            }
            if sizes.is_empty() {
                self.sizes.remove(name);
            }
        }
        self.version += 1;
    }

    pub fn acquire_offer_mask(&mut self, admission: Admission) -> Slot {
        let mut is_new = false;
        let slot = self.masks.for_offers.acquire(admission, |admission| {
            is_new = true;
            admitted(&self.agents, admission)
        });
        if is_new {
            self.masks.copy_to_words(slot);
        }
        slot
    }

    /// Requests often differ only in the hosts that they name. Those share one visit to every agent.
    pub fn acquire_request_mask(&mut self, admission: Admission) -> Slot {
        let is_new = self.masks.for_requests.find(&admission).is_none();
        if !(is_new && admission.hostnames().next().is_some()) {
            let make = |admission: &Admission| admitted(&self.agents, admission).into();
            return self.masks.for_requests.acquire(admission, make);
        }
        let mut agents = Bits::default();
        if let Some(for_others) = admission.for_other_hosts() {
            let slot = self.acquire_request_mask(for_others);
            agents.clone_from(self.masks.for_requests.get(slot).1);
            self.masks.for_requests.release(slot);
        }
        for agent in admission.hostnames().flat_map(|hostname| self.with_hostname(hostname)) {
            agents.set(agent.position, admission.admits(agent));
        }
        self.masks.for_requests.acquire(admission, |_| agents.into())
    }

    /// Every agent with this hostname. An agent that only has it as its name is listed too.
    fn with_hostname(&self, hostname: &str) -> impl Iterator<Item = &Agent> {
        let others = self.other_hostnames.get(hostname).into_iter().flatten();
        self.names.get(hostname).into_iter().chain(others).map(|&id| &self.agents[id])
    }

    /// The agents that pass. Unless some request has the mask, this visits every agent.
    pub fn admitted(&self, admission: &Admission) -> Cow<'_, Bits> {
        let kept = self.masks.for_requests.find(admission);
        kept.map_or_else(
            || Cow::Owned(admitted(&self.agents, admission)),
            |kept| Cow::Borrowed(&**kept),
        )
    }

    /// An equal value, which may share its storage with those of other agents.
    pub fn share(&mut self, resources: &Resources) -> Resources {
        self.equal_totals.share(resources)
    }

    /// The agents grouped by `attributes`. Unless the grouping is [kept](Self::keep_groups), this
    /// visits every agent.
    pub fn groups(&self, attributes: &[String]) -> Arc<Groups> {
        let kept = self.groupings.iter().find(|groups| groups.attributes == attributes).cloned();
        kept.unwrap_or_else(|| {
            Arc::new(Groups::new(attributes, self.version, self.agents().map(|a| a.1)))
        })
    }

    /// Keeps a grouping up to date from now on, in place of the one that was longest unused.
    pub fn keep_groups(&mut self, attributes: &[String]) {
        let groups = self.groups(attributes);
        self.groupings.retain(|other| !Arc::ptr_eq(other, &groups));
        self.groupings.push(groups);
        self.groupings.drain(..self.groupings.len().saturating_sub(GROUPINGS));
    }
}

fn admitted(agents: &Slab<AgentId, Agent>, admission: &Admission) -> Bits {
    let admitted = agents.iter().filter(|(_, agent)| admission.admits(agent));
    admitted.map(|(_, agent)| agent.position).collect()
}

fn amounts_by_name(total: &Resources) -> impl Iterator<Item = (&Name, Amount)> {
    let runs = total.items().chunk_by(|a, b| a.kind.name == b.kind.name);
    runs.map(|run| (&run[0].kind.name, run.iter().map(Resource::amount).sum()))
}
