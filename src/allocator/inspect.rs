//! Reading the allocator's state.

use std::collections::BTreeSet;
use std::time::Duration;

use super::Allocator;
use super::operating::Standing;
use crate::cluster::Position;
use crate::error::{Result, ensure};
use crate::fairness::{ROOT, Usage};
use crate::id::{AgentId, FrameworkId, NodeId, TaskId};
use crate::offers::Keeper;
use crate::placement::{Scene, kept_for};
use crate::{
    AgentStatus, Counters, Explanation, FrameworkSpec, FrameworkStatus, Holding, Offer, Placement,
    Reason, RequestStatus, Role, RoleStatus, Status, TaskStatus,
};

impl Allocator {
    /// The id of the agent with this name.
    pub fn agent_id(&self, name: &str) -> Option<AgentId> {
        self.cluster.id_named(name)
    }

    /// An agent's name, unless it is removed.
    pub fn agent_name(&self, id: AgentId) -> Option<&str> {
        self.cluster.table().get(id).map(|agent| &*agent.name)
    }

    /// The number of agents, inactive ones included.
    pub fn agent_count(&self) -> usize {
        self.cluster.table().len()
    }

    /// The agents and their names, in the order of adding.
    pub fn agents(&self) -> impl Iterator<Item = (AgentId, &str)> {
        self.cluster.agents().map(|(id, agent)| (id, &*agent.name))
    }

    /// What is known of an agent, unless it is removed.
    pub fn agent(&self, id: AgentId) -> Option<AgentStatus<'_>> {
        let agent = self.cluster.table().get(id)?;
        Some(AgentStatus {
            id,
            name: &agent.name,
            hostname: &agent.facts.hostname,
            region: agent.facts.region.as_deref(),
            zone: agent.facts.zone.as_deref(),
            attributes: &agent.facts.attributes,
            taints: agent.taints.names(),
            groups: &agent.groups,
            active: agent.active,
            total: &agent.total,
            free: self.cluster.free(agent.position).into_owned(),
            maintenance: self.cluster.maintenance(id),
        })
    }

    /// The id of the framework with this name.
    pub fn framework_id(&self, name: &str) -> Option<FrameworkId> {
        self.fairness.framework_named(name)
    }

    /// A framework's name, unless it is removed.
    pub fn framework_name(&self, id: FrameworkId) -> Option<&str> {
        self.fairness.frameworks.get(id).map(|framework| &*framework.name)
    }

    /// The frameworks and their names, in the order of adding.
    pub fn frameworks(&self) -> impl Iterator<Item = (FrameworkId, &str)> {
        let mut all: Vec<_> =
            self.fairness.frameworks.iter().map(|(id, f)| (id, &*f.name)).collect();
        all.sort_unstable();
        all.into_iter()
    }

    /// What was last said of a framework, unless it is removed.
    pub fn framework_spec(&self, id: FrameworkId) -> Option<&FrameworkSpec> {
        self.fairness.frameworks.get(id).map(|framework| &framework.spec)
    }

    /// A framework's unanswered offers, oldest first.
    pub fn offers(&self, id: FrameworkId) -> Result<Vec<Offer>> {
        let members = self.fairness.framework(id)?.members.values();
        let ids = members.flat_map(|&member| self.offers.open_offers(member, &self.cluster));
        let mut offers: Vec<_> =
            ids.filter_map(|id| self.offers.offer(id, &self.cluster)).collect();
        offers.sort_by_key(|offer| offer.id);
        Ok(offers)
    }

    /// What a framework has accepted and not released, by role and then by agent.
    pub fn holdings(&self, id: FrameworkId) -> Result<Vec<Holding>> {
        let members = self.fairness.framework(id)?.members.values();
        Ok(members.flat_map(|&member| self.offers.holdings_of(member)).collect())
    }

    /// A framework's tasks that are not finished, oldest first.
    pub fn tasks(&self, id: FrameworkId) -> Result<Vec<Placement>> {
        self.fairness.framework(id)?;
        Ok(self.placer.model().report(&self.fairness).placements(self.placer.model().tasks_of(id)))
    }

    /// All that is known of a task, unless it is finished. It can be [adopted](Self::adopt) again.
    pub fn task(&self, id: TaskId) -> Option<TaskStatus> {
        let model = self.placer.model();
        model.tasks().get(id).map(|_| model.report(&self.fairness).task_status(id, &self.cluster))
    }

    /// The tasks on an agent that are not finished, oldest first.
    pub fn tasks_on(&self, id: AgentId) -> Result<Vec<Placement>> {
        let tasks =
            self.placer.model().tasks().on(self.cluster.agent(id)?.position).iter().collect();
        Ok(self.placer.model().report(&self.fairness).placements(tasks))
    }

    /// The tasks that a round has told to stop and that are not finished, oldest first.
    pub fn victims(&self) -> Vec<Placement> {
        self.placer
            .model()
            .report(&self.fairness)
            .placements(self.placer.model().victims().collect())
    }

    /// The tasks that have outlasted their durations and are not finished, oldest first. A round lists
    /// each only once.
    pub fn overdue(&self) -> Vec<Placement> {
        self.placer
            .model()
            .report(&self.fairness)
            .placements(self.placer.model().due_before(self.cluster.now()))
    }

    /// A framework's requests that still want tasks, in the order that they are tried.
    pub fn requests(&self, id: FrameworkId) -> Result<Vec<RequestStatus>> {
        self.fairness.framework(id)?;
        let (model, fairness) = (self.placer.model(), &self.fairness);
        Ok(model
            .waiting_of(id)
            .into_iter()
            .map(|id| model.report(fairness).request_status(id))
            .collect())
    }

    /// Says why a framework gets no offers, or that it could get one.
    ///
    /// With several roles, the explanation is for the role that comes nearest to an offer.
    pub fn explain_offers(&self, framework: FrameworkId) -> Result<Explanation> {
        self.fairness.framework(framework)?;
        Ok(self.offers.explain(framework, &self.scene(), &self.cluster, &self.fairness))
    }

    /// Running totals.
    pub fn counters(&self) -> Counters {
        self.placer.model().counters(Counters { rounds: self.rounds, ..self.offers.counters() })
    }

    /// Usage, share and quota by role and by framework. Its cost does not depend on the agents.
    pub fn status(&self) -> Status {
        let (tree, roles) = (&self.fairness.tree, self.known_roles());
        Status {
            now: self.now(),
            agents: self.cluster.table().len(),
            total: self.fairness.quantities(tree.total()),
            usage: self.fairness.quantities(tree.usage(ROOT)),
            roles: roles.into_iter().map(|role| self.role_status(role)).collect(),
            frameworks: self.frameworks().map(|(id, _)| self.framework_status(id)).collect(),
            counters: self.counters(),
            sequence: self.recorder.sequence,
        }
    }

    /// The roles with members, a setting of their own or a past that has not faded.
    pub(super) fn known_roles(&self) -> BTreeSet<&Role> {
        let tree = &self.fairness.tree;
        tree.roles()
            .map(|(role, _)| role)
            .chain(tree.weights().keys())
            .chain(self.placer.model().min_runtimes().keys())
            .chain(tree.departed_roles())
            .chain(self.fairness.quotas.iter().map(|(role, _)| role))
            .collect()
    }

    fn role_status(&self, role: &Role) -> RoleStatus {
        let (tree, nothing) = (&self.fairness.tree, Usage::default());
        let usage = tree.node_of(role).map_or(&nothing, |node| tree.usage(node));
        let held = self.fairness.quantities(usage);
        let Standing { guarantee, borrowed, lent, owed } = self.standing_of(role, &held);
        RoleStatus {
            guarantee,
            borrowed,
            lent,
            owed,
            role: role.clone(),
            weight: tree.weights().get(role).copied().unwrap_or(1.0),
            usage: held,
            share: tree.share(usage),
            average_usage: self.fairness.average_of_role(role),
            quota: self.fairness.quotas.get(role).cloned().unwrap_or_default(),
            min_runtime: self.placer.model().min_runtimes().get(role).copied(),
        }
    }

    fn framework_status(&self, id: FrameworkId) -> FrameworkStatus {
        let Self { cluster, fairness, offers, placer, .. } = self;
        let (framework, tree) = (&fairness.frameworks[id], &fairness.tree);
        let members = || framework.members.values().copied();
        let mut usage = Usage::default();
        members().for_each(|member| usage.add(tree.usage(member)));
        let oldest = members().filter_map(|member| offers.oldest_offer(member, cluster)).min();
        let closed = offers.closed_offers(id, fairness);
        FrameworkStatus {
            id,
            name: framework.name.to_string(),
            active: framework.active,
            roles: fairness
                .subscribed_members(id)
                .map(|member| tree.role(member).clone())
                .collect(),
            usage: fairness.quantities(&usage),
            share: tree.share(&usage),
            average_usage: fairness.average_of_members(members()),
            tasks: members().map(|member| placer.model().tasks().count_of(member)).sum(),
            waiting_tasks: members()
                .map(|member| {
                    u64::try_from(placer.model().queues()[member].wanted()).unwrap_or(u64::MAX)
                })
                .fold(0, u64::saturating_add),
            open_offers: members().map(|member| offers.open_count(member) as u64).sum(),
            oldest_offer: oldest.map(|made| self.now() - made.elapsed()),
            closed_offers: closed.offers,
            offer_hold_time: Duration::from_micros(closed.micros),
        }
    }

    /// Recomputes all sums and indexes from what each agent has and holds, and compares.
    ///
    /// An error means a bug in fairshard. This is for tests: it visits everything, several times.
    pub fn check_invariants(&self) -> Result<()> {
        let Self { cluster, fairness, offers, placer, .. } = self;
        let tasks_on = |id: AgentId| {
            self.scene()
                .tasks_on(cluster[id].position)
                .map(|(_, task)| (task.member, &task.allotment))
        };
        cluster.check(&fairness.dimensions, |id| {
            let accepted = offers.accepted_on(id).iter().map(|entry| entry.1.clone().into());
            accepted.chain(tasks_on(id).map(|(_, held)| held.clone())).collect()
        })?;
        let held_on = |id: AgentId| {
            let ledger = cluster.pages.ledger(cluster[id].position);
            let offered = ledger.offers.iter().map(|open| (open.member, ledger.offered(open)));
            let tasks = tasks_on(id).map(|(member, held)| (member, held.charged().into_owned()));
            offered.chain(offers.accepted_on(id).iter().cloned()).chain(tasks).collect()
        };
        fairness.check(cluster, held_on, self.scene().notes().collect())?;
        let mut members =
            fairness.frameworks.iter().flat_map(|(_, framework)| framework.members.values());
        let is_needed = |&m: &NodeId| {
            fairness.members[m].is_subscribed
                || !offers.is_idle(m)
                || placer.model().tasks().count_of(m) > 0
        };
        ensure(members.all(is_needed), "a member subscribes or holds")?;
        offers.check(cluster, fairness)?;
        placer.check(cluster, fairness)
    }
}

impl Keeper for Scene<'_> {
    fn keeps(&self, position: Position) -> bool {
        self.bookings.agents().get(position)
    }

    fn reasons(&self, kept: &[Position]) -> Vec<Reason> {
        kept_for(*self, kept, None)
    }
}
