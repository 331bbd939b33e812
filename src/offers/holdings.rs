//! What members have accepted and not released.

use rustc_hash::FxHashSet;
use smallvec::SmallVec;

use super::Offers;
use crate::cluster::Cluster;
use crate::fairness::{Fairness, Sign};
use crate::id::{AgentId, Id, NodeId};
use crate::{Holding, Resources};

#[derive(Clone, Default)]
pub(super) struct Holdings {
    /// Indexed by the slot of the agent's id.
    by_agent: Vec<SmallVec<[(NodeId, Resources); 1]>>,
    by_member: Vec<FxHashSet<AgentId>>,
}

impl Holdings {
    pub fn agents_of(&self, member: NodeId) -> impl Iterator<Item = AgentId> {
        self.by_member.get(member.index()).into_iter().flatten().copied()
    }
}

impl Offers {
    /// What each member has accepted on an agent.
    pub fn accepted_on(&self, agent: AgentId) -> &[(NodeId, Resources)] {
        self.holdings.by_agent.get(agent.slot()).map_or(&[], |entries| entries)
    }

    pub fn accepted(&self, member: NodeId, agent: AgentId) -> Option<&Resources> {
        self.accepted_on(agent).iter().find(|entry| entry.0 == member).map(|entry| &entry.1)
    }

    pub fn holding(&self, member: NodeId, agent: AgentId) -> Option<Holding> {
        let (owner, resources) = (&self.members.recipients[member], self.accepted(member, agent)?);
        let (framework, role) = (owner.framework, owner.role.clone());
        Some(Holding { framework, role, agent, resources: resources.clone() })
    }

    /// What a member has accepted, in the order of the agents.
    pub fn holdings_of(&self, member: NodeId) -> Vec<Holding> {
        let mut agents: Vec<_> = self.holdings.agents_of(member).collect();
        agents.sort_unstable();
        agents.into_iter().filter_map(|agent| self.holding(member, agent)).collect()
    }

    /// Notes that `member` runs on `resources`, which are charged already and are not free.
    pub fn add_holding(&mut self, member: NodeId, agent: AgentId, resources: &Resources) {
        let Holdings { by_agent, by_member } = &mut self.holdings;
        by_agent.resize_with(by_agent.len().max(agent.slot() + 1), SmallVec::new);
        let entries = &mut by_agent[agent.slot()];
        match entries.iter_mut().find(|entry| entry.0 == member) {
            Some((_, sum)) => sum.add(resources),
            None if resources.is_empty() => {}
            None => {
                entries.push((member, resources.clone()));
                member.entry_in(by_member).insert(agent);
            }
        }
    }

    /// Frees resources that `member` has accepted on `agent`.
    pub fn release(
        &mut self,
        (member, agent): (NodeId, AgentId),
        resources: &Resources,
        cluster: &mut Cluster,
        fairness: &mut Fairness,
    ) {
        let found = self.accepted_on(agent).iter().position(|entry| entry.0 == member);
        let Some(index) = found else { return };
        let entries = &mut self.holdings.by_agent[agent.slot()];
        entries[index].1.subtract(resources);
        if entries[index].1.is_empty() {
            entries.swap_remove(index);
            self.holdings.by_member[member].remove(&agent);
        }
        fairness.charge(member, agent, resources, Sign::Minus);
        cluster.give_back(agent, &resources.clone().into());
        self.maybe_idle.push(member);
    }

    /// Takes back all that is offered, accepted or filtered on an agent that is about to go.
    pub fn clear_agent(&mut self, id: AgentId, cluster: &mut Cluster, fairness: &mut Fairness) {
        for offer in self.offers_on(id, cluster) {
            self.take_back(offer.id, None, cluster, fairness);
        }
        for (member, resources) in self.accepted_on(id).to_vec() {
            self.release((member, id), &resources, cluster, fairness);
        }
        self.drop_filters_on(id, cluster);
        self.notices.remove(&id);
        self.rescinded.retain(|offer| offer.agent != id);
    }

    /// Takes back all that a member is offered or has accepted.
    pub fn clear_member(&mut self, member: NodeId, cluster: &mut Cluster, fairness: &mut Fairness) {
        for offer in self.open_offers(member, cluster) {
            self.take_back(offer, None, cluster, fairness);
        }
        for Holding { agent, resources, .. } in self.holdings_of(member) {
            self.release((member, agent), &resources, cluster, fairness);
        }
    }
}
