//! Agents coming, changing and going, and what runs on them.

use std::sync::Arc;

use smallvec::SmallVec;

use super::place::Roster;
use super::{Allocator, parse_role};
use crate::api::{Event, Used};
use crate::cluster::{AgentLedger, Position};
use crate::error::{Error, ErrorKind, Quoted, Result, check_label, check_length, check_limit};
use crate::fairness::Sign;
use crate::id::{AgentId, FrameworkId, NodeId};
use crate::resources::{Facts, Resource, Type, check_volume_ids};
use crate::{AgentSpec, Attributes, Holding, Limits, Lost, Resources, Role};

/// What rounds do not read of an agent. The rest is its [`AgentLedger`].
pub(super) struct Agent {
    pub name: Arc<str>,
    pub position: Position,
    pub facts: Facts,
    pub total: Resources,
    /// What members have accepted and not released.
    pub running: SmallVec<[(NodeId, Resources); 1]>,
    pub tasks: Roster,
    pub devices: u32,
    pub active: bool,
    pub has_gpus: bool,
    pub is_remote: bool,
}

impl Agent {
    pub fn running_of(&self, member: NodeId) -> Option<&Resources> {
        self.running.iter().find(|entry| entry.0 == member).map(|entry| &entry.1)
    }
}

fn has_gpus(total: &Resources) -> bool {
    total.iter().any(|r| r.name() == "gpus" && r.value.type_of() == Type::Scalar)
}

impl Allocator {
    /// Adds an active agent.
    ///
    /// Fails if the name is taken, or if what is [used](AgentSpec::used) is not in the agent's
    /// resources or is reserved to another role.
    pub fn add_agent(&mut self, spec: AgentSpec) -> Result<AgentId> {
        check_label("agent name", &spec.name)?;
        if self.agent_names.contains_key(&*spec.name) {
            let message = format_args!("there is already an agent {}", Quoted(&spec.name));
            return Err(Error::new(ErrorKind::AlreadyExists, message));
        }
        let context = |error: Error| error.within(format_args!("agent {}", Quoted(&spec.name)));
        let (roles, free) = self.check_agent(&spec).map_err(context)?;
        self.record(|this| this.event_for(&spec));

        let AgentSpec { name, resources: total, attributes, hostname, region, zone, used } = spec;
        let name: Arc<str> = name.into();
        let (total, free) = (self.twins.share(&total), self.twins.share(&free));
        let id = self.agents.next_id();
        let ledger = AgentLedger::new(
            id,
            free,
            total.iter().any(Resource::is_shared),
            &self.fairness.dimensions,
        );
        self.fairness.add_total(&total, Sign::Plus);
        let mut agent = Agent {
            position: self.fleet.push(ledger),
            is_remote: region.is_some() && region != self.config.region,
            facts: Facts {
                hostname: hostname.map_or_else(|| name.clone(), Into::into),
                region: region.map(Into::into),
                zone: zone.map(Into::into),
                attributes,
            },
            name: name.clone(),
            has_gpus: has_gpus(&total),
            total,
            running: SmallVec::new(),
            tasks: Roster::default(),
            devices: 0,
            active: true,
        };
        self.masks.enter(&mut agent);
        self.placer.note_agent(agent.position, None, Some(0));
        self.agents.insert(agent);
        self.agent_names.insert(name, id);
        #[cfg(feature = "service")]
        self.note_new_agent(id);
        self.reopen(id);
        for ((framework, _, resources), role) in used.iter().zip(&roles) {
            let member = self.join(*framework, role);
            self.fairness
                .tree
                .count_grant(member, &self.fairness.dimensions.exclusive_vector(resources));
            self.fairness.add_items(member, id, resources, Sign::Plus);
            let resources = self.twins.share(resources);
            self.start_running(member, id, &resources);
            self.leave_if_idle(member);
        }
        Ok(id)
    }

    /// The role of each entry of `used`, and what those leave free.
    fn check_agent(&mut self, spec: &AgentSpec) -> Result<(Vec<Role>, Resources)> {
        check_limit("agents", self.agents.len() + 1, Limits::AGENTS)?;
        check_limit("entries of `used`", spec.used.len(), Limits::ITEMS)?;
        for (what, text) in
            [("hostname", &spec.hostname), ("region", &spec.region), ("zone", &spec.zone)]
        {
            text.iter().try_for_each(|text| check_length(what, text))?;
        }
        check_volume_ids(&spec.resources)?;
        let (mut roles, mut free) = (Vec::new(), spec.resources.clone());
        for (framework, role, used) in &spec.used {
            let name = Quoted(&self.framework(*framework)?.name);
            let context = |error: Error| error.within(format_args!("used by framework {name}"));
            let role = parse_role(role)?;
            if let Some(foreign) = used.iter().find(|resource| !resource.kind.is_usable_by(&role)) {
                let message = format_args!("role {role} cannot use {foreign:?}");
                return Err(context(Error::invalid(message)));
            }
            free.require(used).map_err(context)?;
            free.subtract(&used.filter(|resource| !resource.is_shared()));
            roles.push(role);
        }
        self.check_room_for(roles.iter())?;
        self.fairness.make_room(&spec.resources)?;
        Ok((roles, free))
    }

    fn event_for(&self, spec: &AgentSpec) -> Event {
        let AgentSpec { name, resources, attributes, hostname, region, zone, used } = spec.clone();
        let entry = |(framework, role, resources)| Used {
            framework: self.name_of(framework),
            role: Some(role),
            resources,
        };
        let attributes = Some(attributes).filter(|attributes| !attributes.is_empty());
        let used = used.into_iter().map(entry).collect();
        Event::AddAgent { agent: name, resources, attributes, hostname, region, zone, used }
    }

    /// Removes an agent with all that is offered, running or filtered on it, and says what was lost.
    pub fn remove_agent(&mut self, id: AgentId) -> Result<Lost> {
        let position = self.known_agent(id)?.position;
        self.record(|this| Event::RemoveAgent { agent: this.agents[id].name.to_string() });
        #[cfg(feature = "service")]
        self.note_departing_agent(id);
        let lost = self.lost_with(id);
        lost.offers.iter().for_each(|offer| self.take_back(offer.id, None));
        lost.tasks.iter().for_each(|placement| self.end_task(placement.task));
        for (member, resources) in self.agents[id].running.clone() {
            self.stop_running(member, id, &resources);
        }
        self.drop_filters_on(id);
        self.fleet.edit(position, std::mem::take);

        let agent = self.agents.remove(id);
        self.agent_names.remove(&agent.name);
        self.fairness.add_total(&agent.total, Sign::Minus);
        self.masks.leave(&agent);
        self.masks.open.remove(position);
        self.placer.note_agent(position, Some(0), None);
        self.overcommitted.remove(&id);
        self.windows.remove(&id);
        self.rescinded.retain(|offer| offer.agent != id);
        if self.fleet.len() > self.agents.len() * 3 / 2 + 64 {
            self.masks.compact(&self.fleet.compact());
            self.fleet
                .ledgers()
                .for_each(|(position, ledger)| self.agents[ledger.agent].position = position);
            self.placer.forget_positions();
        }
        Ok(lost)
    }

    /// What removing an agent would lose.
    pub(super) fn lost_with(&self, id: AgentId) -> Lost {
        let agent = &self.agents[id];
        let mut tasks: Vec<_> = agent.tasks.iter().map(|task| self.placement(task)).collect();
        tasks.sort_unstable_by_key(|placement| placement.task);
        let mut holdings: Vec<_> =
            agent.running.iter().filter_map(|entry| self.holding(entry.0, id)).collect();
        holdings.sort_unstable_by(|a, b| (a.framework, &a.role).cmp(&(b.framework, &b.role)));
        let rescinded = self.rescinded.iter().filter(|offer| offer.agent == id).cloned().collect();
        Lost { offers: self.offers_on(id), rescinded, holdings, tasks }
    }

    pub(super) fn holding(&self, member: NodeId, agent: AgentId) -> Option<Holding> {
        let (recipient, resources) =
            (&self.members.recipients[member], self.agents[agent].running_of(member)?.clone());
        Some(Holding {
            framework: recipient.framework,
            role: recipient.role.clone(),
            agent,
            resources,
        })
    }

    /// Replaces an agent's total. It may shrink below what is held; free amounts stop at zero.
    pub fn set_agent_resources(&mut self, id: AgentId, total: Resources) -> Result<()> {
        let agent = self.known_agent(id)?.name.to_string();
        let checked = check_volume_ids(&total).and_then(|()| self.fairness.make_room(&total));
        checked.map_err(|error| error.within(format_args!("agent {}", Quoted(&agent))))?;
        self.record(|_| Event::UpdateAgent {
            agent,
            resources: Some(total.clone()),
            attributes: None,
        });
        self.replace_total(id, total);
        self.remask(id);
        Ok(())
    }

    /// Replaces an agent's attributes. If they differ, order aside, its filters are dropped.
    pub fn set_agent_attributes(&mut self, id: AgentId, attributes: Attributes) -> Result<()> {
        let agent = self.known_agent(id)?.name.to_string();
        self.record(|_| Event::UpdateAgent {
            agent,
            resources: None,
            attributes: Some(attributes.clone()),
        });
        if !self.agents[id].facts.attributes.is_permutation_of(&attributes) {
            self.drop_filters_on(id);
        }
        self.agents[id].facts.attributes = attributes;
        self.remask(id);
        Ok(())
    }

    /// Lets a deactivated agent be offered and placed on again.
    pub fn activate_agent(&mut self, id: AgentId) -> Result<()> {
        let agent = self.known_agent(id)?.name.to_string();
        self.record(|_| Event::ActivateAgent { agent });
        self.agents[id].active = true;
        self.reopen(id);
        Ok(())
    }

    /// Stops offers and placements on an agent. It keeps what it holds, and counts in the totals.
    pub fn deactivate_agent(&mut self, id: AgentId) -> Result<()> {
        let agent = self.known_agent(id)?.name.to_string();
        self.record(|_| Event::DeactivateAgent { agent });
        self.agents[id].active = false;
        self.reopen(id);
        Ok(())
    }

    /// Gives back resources that were accepted or [used](AgentSpec::used). It sets no filter.
    ///
    /// Fails with [`ErrorKind::Insufficient`] unless the framework runs on them in that role.
    pub fn release(
        &mut self,
        framework: FrameworkId,
        role: impl AsRef<str>,
        agent: AgentId,
        resources: &Resources,
    ) -> Result<()> {
        let (holder, host, role) =
            (self.framework(framework)?, self.known_agent(agent)?, parse_role(role)?);
        let member = holder.members.get(&role).copied();
        let running = member.and_then(|member| host.running_of(member));
        running.unwrap_or(&Resources::default()).require(resources).map_err(|error| {
            let (name, host) = (Quoted(&holder.name), Quoted(&host.name));
            error.within(format_args!(
                "framework {name} cannot release that in role {role} on agent {host}"
            ))
        })?;
        self.record(|this| Event::Release {
            framework: this.name_of(framework),
            agent: this.agents[agent].name.to_string(),
            role: Some(role.to_string()),
            resources: resources.clone(),
        });
        member.into_iter().for_each(|member| self.stop_running(member, agent, resources));
        Ok(())
    }

    pub(super) fn known_agent(&self, id: AgentId) -> Result<&Agent> {
        self.agents
            .get(id)
            .ok_or_else(|| Error::not_found(format_args!("{id:?} is unknown or removed")))
    }

    pub(super) fn is_open(&self, agent: &Agent) -> bool {
        agent.active
            && self.allowlist.as_ref().is_none_or(|list| list.contains(&*agent.facts.hostname))
    }

    /// Follows a change in whether the agent is active or allowed.
    pub(super) fn reopen(&mut self, id: AgentId) {
        let agent = &self.agents[id];
        self.masks.open.set(agent.position, self.is_open(agent));
        self.fleet.edit(agent.position, |_| ());
        self.placer.loosen();
    }

    fn remask(&mut self, id: AgentId) {
        let agent = &mut self.agents[id];
        agent.has_gpus = has_gpus(&agent.total);
        self.masks.leave(agent);
        self.masks.enter(agent);
        self.placer.note_agent(agent.position, None, None);
        self.reopen(id);
    }

    fn drop_filters_on(&mut self, id: AgentId) {
        let mut dropped = Vec::new();
        self.fleet.edit(self.agents[id].position, |ledger| {
            ledger.filters.retain(|_| false, &mut dropped)
        });
        self.members.columns.count_dropped(&mut dropped);
        self.windows.get_mut(&id).into_iter().for_each(|window| window.drop_filters());
    }

    pub(super) fn replace_total(&mut self, id: AgentId, total: Resources) {
        self.fairness.add_total(&total, Sign::Plus);
        self.fairness.add_total(&std::mem::replace(&mut self.agents[id].total, total), Sign::Minus);
        self.recount(id);
    }

    /// Who holds what on an agent: its offers, what was accepted, and its tasks.
    pub(super) fn holdings_on(&self, id: AgentId) -> impl Iterator<Item = (NodeId, Resources)> {
        let agent = &self.agents[id];
        let ledger = self.fleet.ledger(agent.position);
        let offers = ledger.offers.iter().map(|held| (held.member, ledger.offered(held)));
        let tasks = agent.tasks.iter().map(|task| &self.placer.tasks[task]);
        offers
            .chain(agent.running.iter().cloned())
            .chain(tasks.map(|t| (t.member, t.resources.clone())))
    }

    /// What is held on an agent, without shared volumes, which stay free.
    pub(super) fn held_on(&self, id: AgentId) -> Resources {
        let held: Vec<_> = self.holdings_on(id).collect();
        Resources::sum(held.iter().flat_map(|h| &h.1).filter(|r| !r.is_shared()).cloned().collect())
    }

    /// Works out from scratch what is free on an agent.
    pub(super) fn recount(&mut self, id: AgentId) {
        let (agent, held) = (&self.agents[id], self.held_on(id));
        let overcommitted = !agent.total.contains(&held);
        let holds_shared = self.holdings_on(id).any(|h| h.1.iter().any(Resource::is_shared));
        self.fleet.edit(agent.position, |ledger| {
            *ledger.free_mut() = agent.total.minus(&held);
            ledger.irregular =
                overcommitted || holds_shared || agent.total.iter().any(Resource::is_shared);
        });
        match overcommitted {
            true => self.overcommitted.insert(id),
            false => self.overcommitted.remove(&id),
        };
        self.placer.loosen();
    }

    /// Frees `resources`, which `member` no longer holds.
    pub(super) fn free_up(&mut self, member: NodeId, id: AgentId, resources: &Resources) {
        self.fairness.charge(member, id, resources, Sign::Minus);
        let position = self.agents[id].position;
        match self.overcommitted.contains(&id) || resources.iter().any(Resource::is_shared) {
            true => self.recount(id),
            false => self.fleet.edit(position, |ledger| ledger.free_mut().add(resources)),
        }
        self.placer.loosen();
        self.leave_if_idle(member);
    }

    /// Notes that `member` runs on `resources`, which are already in the books.
    pub(super) fn start_running(&mut self, member: NodeId, id: AgentId, resources: &Resources) {
        let running = &mut self.agents[id].running;
        match running.iter_mut().find(|entry| entry.0 == member) {
            Some((_, sum)) => sum.add(resources),
            None if resources.is_empty() => {}
            None => {
                running.push((member, resources.clone()));
                self.members.details[member].running_on.insert(id);
            }
        }
    }

    pub(super) fn stop_running(&mut self, member: NodeId, id: AgentId, resources: &Resources) {
        let running = &mut self.agents[id].running;
        if let Some(index) = running.iter().position(|entry| entry.0 == member) {
            running[index].1.subtract(resources);
            if running[index].1.is_empty() {
                running.swap_remove(index);
                self.members.details[member].running_on.remove(&id);
            }
            self.free_up(member, id, resources);
        }
    }
}
