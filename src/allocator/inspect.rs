//! Reading the allocator's state.

use std::collections::BTreeSet;
use std::time::Duration;

use super::Allocator;
use crate::error::Result;
use crate::fairness::{ROOT, Usage};
use crate::id::{AgentId, FrameworkId, NodeId};
use crate::{
    AgentStatus, Counters, FrameworkStatus, Holding, Offer, Placement, Role, RoleStatus, Status,
};

impl Allocator {
    /// The id of the agent with this name.
    pub fn agent_id(&self, name: &str) -> Option<AgentId> {
        self.agent_names.get(name).copied()
    }

    /// An agent's name, unless it is removed.
    pub fn agent_name(&self, id: AgentId) -> Option<&str> {
        self.agents.get(id).map(|agent| &*agent.name)
    }

    /// The number of agents, inactive ones included.
    pub fn agent_count(&self) -> usize {
        self.agents.len()
    }

    /// The agents and their names, in the order of adding.
    pub fn agents(&self) -> impl Iterator<Item = (AgentId, &str)> {
        self.fleet.ledgers().map(|(_, ledger)| (ledger.agent, &*self.agents[ledger.agent].name))
    }

    /// What is known of an agent, unless it is removed.
    pub fn agent(&self, id: AgentId) -> Option<AgentStatus<'_>> {
        let agent = self.agents.get(id)?;
        Some(AgentStatus {
            id,
            name: &agent.name,
            hostname: &agent.facts.hostname,
            region: agent.facts.region.as_deref(),
            zone: agent.facts.zone.as_deref(),
            attributes: &agent.facts.attributes,
            active: agent.active,
            total: &agent.total,
            free: self.fleet.ledger(agent.position).free().into_owned(),
            maintenance: self.windows.get(&id).map(|window| window.maintenance),
        })
    }

    /// The id of the framework with this name.
    pub fn framework_id(&self, name: &str) -> Option<FrameworkId> {
        self.framework_names.get(name).copied()
    }

    /// A framework's name, unless it is removed.
    pub fn framework_name(&self, id: FrameworkId) -> Option<&str> {
        self.frameworks.get(id).map(|framework| &*framework.name)
    }

    /// The frameworks and their names, in the order of adding.
    pub fn frameworks(&self) -> impl Iterator<Item = (FrameworkId, &str)> {
        let mut all: Vec<_> = self.frameworks.iter().map(|(id, f)| (id, &*f.name)).collect();
        all.sort_unstable();
        all.into_iter()
    }

    /// A framework's unanswered offers, oldest first.
    pub fn offers(&self, id: FrameworkId) -> Result<Vec<Offer>> {
        let members = self.framework(id)?.members.values();
        let ids = members.flat_map(|&member| &self.members.inboxes[member].offers);
        let mut offers: Vec<_> = ids.filter_map(|&offer| self.offer(offer)).collect();
        offers.sort_by_key(|offer| offer.id);
        Ok(offers)
    }

    /// What a framework has accepted and not released, by role and then by agent.
    pub fn holdings(&self, id: FrameworkId) -> Result<Vec<Holding>> {
        let of = |&member: &NodeId| {
            let agents: BTreeSet<_> = self.members.details[member].running_on.iter().collect();
            agents.into_iter().filter_map(move |&agent| self.holding(member, agent))
        };
        Ok(self.framework(id)?.members.values().flat_map(of).collect())
    }

    /// A framework's tasks that are not finished, oldest first.
    pub fn tasks(&self, id: FrameworkId) -> Result<Vec<Placement>> {
        self.framework(id)?;
        let mut tasks: Vec<_> = self.tasks_of(id).map(|task| self.placement(task)).collect();
        tasks.sort_by_key(|placement| placement.task);
        Ok(tasks)
    }

    /// Running totals.
    pub fn counters(&self) -> Counters {
        Counters { filters_live: self.members.columns.live_filters, ..self.counters }
    }

    /// Usage, share and quota by role and by framework. Its cost does not depend on the agents.
    pub fn status(&self) -> Status {
        let tree = &self.fairness.tree;
        let roles = tree.roles().map(|(role, _)| role).chain(tree.weights().keys());
        let roles: BTreeSet<_> =
            roles.chain(self.fairness.quotas.iter().map(|(role, _)| role)).collect();
        Status {
            now: self.now(),
            agents: self.agents.len(),
            total: self.fairness.quantities(tree.total()),
            usage: self.fairness.quantities(tree.usage(ROOT)),
            roles: roles.into_iter().map(|role| self.role_status(role)).collect(),
            frameworks: self.frameworks().map(|(id, _)| self.framework_status(id)).collect(),
            counters: self.counters(),
        }
    }

    fn role_status(&self, role: &Role) -> RoleStatus {
        let (tree, nothing) = (&self.fairness.tree, Usage::default());
        let usage = tree.node_of(role).map_or(&nothing, |node| tree.usage(node));
        RoleStatus {
            role: role.clone(),
            weight: tree.weights().get(role).copied().unwrap_or(1.0),
            usage: self.fairness.quantities(usage),
            share: tree.share(usage),
            quota: self.fairness.quotas.get(role).cloned().unwrap_or_default(),
        }
    }

    /// How many of a framework's offers have ended, and for how many microseconds it held them.
    pub(super) fn closed_offers(&self, id: FrameworkId) -> (u64, u64) {
        let framework = &self.frameworks[id];
        let inboxes = framework.members.values().map(|&member| &self.members.inboxes[member]);
        inboxes.fold((framework.closed_offers, framework.held_micros), |(closed, held), inbox| {
            (closed + inbox.closed, held.saturating_add(inbox.held_micros))
        })
    }

    fn framework_status(&self, id: FrameworkId) -> FrameworkStatus {
        let (framework, tree) = (&self.frameworks[id], &self.fairness.tree);
        let members = || framework.members.values().copied();
        let inboxes = || members().map(|member| &self.members.inboxes[member]);
        let mut usage = Usage::default();
        members().for_each(|member| usage.add(tree.usage(member)));
        let oldest =
            inboxes().filter_map(|inbox| inbox.offers.iter().find_map(|&o| self.find_offer(o)));
        let oldest = oldest.map(|at| self.fleet.ledger(at.position).offers[at.index].made).min();
        let waiting = members().flat_map(|member| self.members.details[member].waiting.values());
        let (closed_offers, held) = self.closed_offers(id);
        FrameworkStatus {
            id,
            name: framework.name.to_string(),
            active: framework.active,
            roles: self.subscribed_members(id).map(|member| tree.role(member).clone()).collect(),
            usage: self.fairness.quantities(&usage),
            share: tree.share(&usage),
            tasks: members().map(|member| self.members.details[member].tasks).sum(),
            waiting_tasks: waiting
                .map(|&r| self.placer.requests[r].wanted())
                .fold(0, u64::saturating_add),
            open_offers: inboxes().map(|inbox| inbox.open as u64).sum(),
            oldest_offer: oldest.map(|made| self.now() - made.elapsed()),
            closed_offers,
            offer_hold_time: Duration::from_micros(held),
        }
    }
}
