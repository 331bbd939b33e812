//! Calls about agents.

use std::borrow::Cow;

use super::{Allocator, Change, parse_role};
use crate::api::{Event, Used};
use crate::cluster::{Cluster, Models};
use crate::error::{Error, ErrorKind, Quoted, Result, check_label, check_length, check_limit};
use crate::fairness::Sign;
use crate::id::AgentId;
use crate::offers::convert;
use crate::placement;
use crate::resources::{Facts, Taints, check_volume_ids};
use crate::time::Time;
use crate::{
    AgentSpec, Attributes, DeviceGroups, Disruption, Limits, Lost, Maintenance, Operation,
    Resources, Role,
};

fn on_agent(name: &str) -> impl Fn(Error) -> Error {
    move |error| error.within(format_args!("agent {}", Quoted(name)))
}

impl Allocator {
    /// Adds an active agent.
    ///
    /// Fails if the name is taken, or if what is [used](AgentSpec::used) is not in the agent's
    /// resources or is reserved to another role.
    pub fn add_agent(&mut self, mut spec: AgentSpec) -> Result<AgentId> {
        check_label("agent name", &spec.name)?;
        if self.cluster.id_named(&spec.name).is_some() {
            let message = format_args!("there is already an agent {}", Quoted(&spec.name));
            return Err(Error::new(ErrorKind::AlreadyExists, message));
        }
        let taints = Taints::new(&spec.taints).map_err(on_agent(&spec.name))?;
        let facts = spec.facts();
        let (roles, free) = self.check_agent(&spec, &facts).map_err(on_agent(&spec.name))?;
        self.record(|this| this.event_for(&spec));

        let used = std::mem::take(&mut spec.used);
        let id = self.cluster.add(spec, facts, taints, &free, &self.fairness.dimensions);
        self.fairness.add_total(&self.cluster[id].counted_total(), Sign::Plus);
        self.writer().add_agent(id);
        self.recorder.report(|| Change::AgentAdded(id, self.cluster[id].name.clone()));
        for ((framework, _, resources), role) in used.iter().zip(&roles) {
            let (member, fairness) = (self.join(*framework, role), &mut self.fairness);
            fairness.grant_in_shares(member, resources);
            fairness.add_items(member, id, resources, Sign::Plus);
            self.offers.add_holding(member, id, &self.cluster.share(resources));
            self.remove_if_idle(member);
        }
        Ok(id)
    }

    /// The role of each entry of `used`, and what those leave free.
    fn check_agent(&mut self, spec: &AgentSpec, facts: &Facts) -> Result<(Vec<Role>, Resources)> {
        check_limit("agents", self.agent_count() + 1, Limits::AGENTS)?;
        check_limit("entries of `used`", spec.used.len(), Limits::ITEMS)?;
        for (what, text) in
            [("hostname", &spec.hostname), ("region", &spec.region), ("zone", &spec.zone)]
        {
            text.iter().try_for_each(|text| check_length(what, text))?;
        }
        check_volume_ids(&spec.resources)?;
        let (mut roles, mut free) = (Vec::new(), spec.resources.clone());
        for (framework, role, used) in &spec.used {
            let name = Quoted(&self.fairness.framework(*framework)?.name);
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
        self.fairness.check_room_for(roles.iter())?;
        self.fairness
            .add_names(&self.cluster.models_of(facts).count_in(Cow::Borrowed(&spec.resources)))?;
        Ok((roles, free))
    }

    fn event_for(&self, spec: &AgentSpec) -> Event {
        let AgentSpec { name, resources, attributes, hostname, region, zone, used, taints, groups } =
            spec.clone();
        let entry = |(framework, role, resources)| Used {
            framework: self.name_of(framework),
            role: Some(role),
            resources,
        };
        let attributes = Some(attributes).filter(|attributes| !attributes.is_empty());
        let used = used.into_iter().map(entry).collect();
        Event::AddAgent {
            agent: name,
            resources,
            attributes,
            hostname,
            region,
            zone,
            used,
            taints,
            groups,
        }
    }

    /// Removes an agent with all that is offered, running or filtered on it, and says what was lost.
    pub fn remove_agent(&mut self, id: AgentId) -> Result<Lost> {
        self.remove_agent_with(id, false)
    }

    /// As [`remove_agent`](Self::remove_agent), and [requeues](Self::requeue) each task that can be.
    pub fn remove_agent_and_requeue(&mut self, id: AgentId) -> Result<Lost> {
        self.remove_agent_with(id, true)
    }

    pub(crate) fn remove_agent_with(&mut self, id: AgentId, requeue: bool) -> Result<Lost> {
        let name = self.cluster.agent(id)?.name.clone();
        self.record(|_| Event::RemoveAgent {
            agent: name.to_string(),
            requeue: requeue.then_some(true),
        });
        let mut lost = self.lost_with(id);
        self.offers.clear_agent(id, &mut self.cluster, &mut self.fairness);
        let owners = self.writer().clear_agent(id, requeue);
        lost.broken_gangs
            .retain(|gang| !(requeue && self.placer.model().awaits_repair(gang.tasks[0].task)));
        self.recorder.report(|| Change::AgentRemoved(id, name, lost.clone()));
        self.fairness.add_total(&self.cluster[id].counted_total(), Sign::Minus);
        if let Some(old_positions) = self.cluster.remove(id) {
            self.writer().compact(&old_positions);
            self.placer.forget();
        }
        owners.into_iter().for_each(|member| self.remove_if_idle(member));
        self.remove_idle_members();
        Ok(lost)
    }

    fn lost_with(&self, id: AgentId) -> Lost {
        let Self { cluster, fairness, offers, placer, .. } = self;
        let tasks: Vec<_> = placer.model().tasks().on(cluster[id].position).iter().collect();
        let accepted = offers.accepted_on(id).iter();
        let mut holdings: Vec<_> =
            accepted.filter_map(|entry| offers.holding(entry.0, id)).collect();
        holdings.sort_unstable_by(|a, b| (a.framework, &a.role).cmp(&(b.framework, &b.role)));
        Lost {
            offers: offers.offers_on(id, cluster),
            rescinded: offers
                .rescinded()
                .iter()
                .filter(|offer| offer.agent == id)
                .cloned()
                .collect(),
            holdings,
            broken_gangs: placer.model().report(fairness).gangs_broken_by(&tasks),
            tasks: placer.model().report(fairness).placements(tasks),
        }
    }

    /// Replaces an agent's total, and says which of its tasks hold something that it no longer has,
    /// such as a failed GPU. They stay charged until you [`finish`](Self::finish) or
    /// [`requeue`](Self::requeue) them.
    ///
    /// The total may shrink below what is held; free amounts stop at zero.
    pub fn resize_agent(&mut self, id: AgentId, total: Resources) -> Result<Disruption> {
        let agent = self.cluster.agent(id)?.name.to_string();
        let counted = self.cluster[id].models.count_in(Cow::Borrowed(&total));
        check_volume_ids(&total)
            .and_then(|()| self.fairness.add_names(&counted))
            .map_err(on_agent(&agent))?;
        self.record(|_| Event::UpdateAgent {
            agent,
            resources: Some(total.clone()),
            attributes: None,
            taints: None,
            groups: None,
        });
        self.replace_total(id, total);
        let tasks = placement::tasks_over_total(
            self.placer.model(),
            self.cluster[id].position,
            &self.cluster,
            &self.fairness,
        );
        let broken_gangs = self.placer.model().report(&self.fairness).gangs_broken_by(&tasks);
        let disruption = Disruption {
            tasks: self.placer.model().report(&self.fairness).placements(tasks),
            broken_gangs,
        };
        self.recorder.report(|| Change::AgentResized(disruption.clone()));
        Ok(disruption)
    }

    fn replace_total(&mut self, id: AgentId, total: Resources) {
        self.writer().shrink_agent(id, &total);
        self.fairness.replace_total(&self.cluster[id], &total);
        self.cluster.set_total(id, total);
    }

    /// Replaces an agent's attributes. If they differ, order aside, its filters are dropped.
    pub fn set_agent_attributes(&mut self, id: AgentId, attributes: Attributes) -> Result<()> {
        let agent = self.cluster.agent(id)?.name.to_string();
        let facts = Facts { attributes: attributes.clone(), ..self.cluster[id].facts.clone() };
        let models = vec![(id, self.cluster.models_of(&facts))];
        let remodelled = self.check_models(models).map_err(on_agent(&agent))?;
        self.record(|_| Event::UpdateAgent {
            agent,
            resources: None,
            attributes: Some(attributes.clone()),
            taints: None,
            groups: None,
        });
        if !self.cluster[id].facts.attributes.is_permutation_of(&attributes) {
            self.offers.drop_filters_on(id, &mut self.cluster);
        }
        let bookings = (!remodelled.is_empty()).then(|| self.writer().lift_bookings());
        self.change_models(&remodelled, |cluster| cluster.set_attributes(id, attributes));
        bookings.into_iter().for_each(|bookings| self.writer().put_back(bookings));
        Ok(())
    }

    /// Those of the agents whose models would change. It fails if the new ones would be too many.
    pub(super) fn check_models(&mut self, mut new: Vec<(AgentId, Models)>) -> Result<Vec<AgentId>> {
        new.retain(|(id, models)| *models != self.cluster[*id].models);
        let mut names = Resources::default();
        for (id, models) in &new {
            let agent = &self.cluster[*id];
            // Tasks may still hold a name that the agent has lost.
            for held in [&agent.total, &self.cluster.room(agent.position).held_beyond_total()] {
                names.add(&models.count_in(Cow::Borrowed(held)).minus(held));
            }
        }
        self.fairness.add_names(&names)?;
        Ok(new.into_iter().map(|entry| entry.0).collect())
    }

    /// Makes a change that gives the `agents` other models. The bookings must be lifted.
    pub(super) fn change_models(&mut self, agents: &[AgentId], change: impl FnOnce(&mut Cluster)) {
        for &id in agents {
            self.fairness.add_total(&self.cluster[id].counted_total(), Sign::Minus);
        }
        change(&mut self.cluster);
        for &id in agents {
            self.fairness.add_total(&self.cluster[id].counted_total(), Sign::Plus);
            self.writer().follow_models_on(id);
        }
    }

    /// Replaces an agent's [taints](AgentSpec::taint). What runs on it stays.
    pub fn set_agent_taints(
        &mut self,
        id: AgentId,
        taints: impl IntoIterator<Item = impl Into<String>>,
    ) -> Result<()> {
        let agent = self.cluster.agent(id)?.name.to_string();
        let names: Vec<String> = taints.into_iter().map(Into::into).collect();
        let taints = Taints::new(&names).map_err(on_agent(&agent))?;
        self.record(|_| Event::UpdateAgent {
            agent,
            resources: None,
            attributes: None,
            taints: Some(names),
            groups: None,
        });
        self.cluster.set_taints(id, taints);
        Ok(())
    }

    /// Replaces the groups of an agent's devices. What runs on it stays.
    pub fn set_agent_groups(&mut self, id: AgentId, groups: DeviceGroups) -> Result<()> {
        let agent = self.cluster.agent(id)?.name.to_string();
        self.record(|_| Event::UpdateAgent {
            agent,
            resources: None,
            attributes: None,
            taints: None,
            groups: Some(groups.clone()),
        });
        self.cluster.set_groups(id, groups);
        Ok(())
    }

    /// Lets a deactivated agent be offered and placed on again.
    pub fn activate_agent(&mut self, id: AgentId) -> Result<()> {
        let agent = self.cluster.agent(id)?.name.to_string();
        self.record(|_| Event::ActivateAgent { agent });
        self.cluster.set_active(id, true);
        Ok(())
    }

    /// Stops offers and placements on an agent. It keeps what it holds, and counts in the totals.
    pub fn deactivate_agent(&mut self, id: AgentId) -> Result<()> {
        let agent = self.cluster.agent(id)?.name.to_string();
        self.record(|_| Event::DeactivateAgent { agent });
        self.cluster.set_active(id, false);
        Ok(())
    }

    /// Sets or clears an agent's maintenance, and forgets its inverse offers and their answers.
    ///
    /// The agent takes no task while the maintenance lasts. It is still offered, and each offer
    /// round asks the frameworks on it to leave.
    pub fn set_maintenance(&mut self, id: AgentId, maintenance: Option<Maintenance>) -> Result<()> {
        let agent = self.cluster.agent(id)?.name.to_string();
        let round = |time| Time::default().after(time).elapsed();
        let maintenance =
            maintenance.map(|m| Maintenance::new(round(m.start), m.duration.map(round)));
        let (start, duration) =
            (maintenance.map(|m| m.start), maintenance.and_then(|m| m.duration));
        self.record(|_| Event::SetMaintenance { agent, start, duration });
        self.offers.forget_notices(id);
        self.cluster.set_maintenance(id, maintenance);
        Ok(())
    }

    /// Applies `operations` in order to an agent's free resources. If any step is impossible,
    /// nothing changes.
    pub fn apply(&mut self, id: AgentId, operations: &[Operation]) -> Result<()> {
        let agent = self.cluster.agent(id)?;
        let (name, free) = (agent.name.to_string(), self.cluster.free(agent.position).into_owned());
        let converted = convert((id, free), None, operations, &self.cluster, &self.fairness);
        let total = converted.map_err(on_agent(&name))?.total;
        self.record(|_| Event::Apply { agent: name, operations: operations.to_vec() });
        self.replace_total(id, total);
        Ok(())
    }
}
