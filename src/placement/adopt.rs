//! Entering tasks that already run, and finding those that a shrunken agent has hit.

use super::spec::check_duration;
use super::tasks::{Standing, Task};
use super::{Placer, State, World};
use crate::cluster::{Allotment, Cluster, is_for_tasks};
use crate::error::{Error, ErrorKind, Quoted, Result, check_label, check_limit};
use crate::id::{AgentId, FrameworkId, NodeId, TaskId};
use crate::resources::{Name, Resource, Role, UNIT};
use crate::time::{RunTime, Time};
use crate::{Adoption, Fraction, Limits};

/// Task numbers stay below this, so that numbering can go on after any of them.
pub(super) const MAX_NUMBER: u64 = 1 << 61;

/// The request's name and the number in a task's name, such as `web.1`.
pub(crate) fn split_task_name(name: &str) -> Option<(&str, u64)> {
    let (request, number) = name.rsplit_once('.')?;
    Some((request, number.parse().ok()?))
}

impl Adoption {
    fn request_and_number(&self) -> Result<(&str, u64)> {
        let is_canonical = |&(request, number): &(&str, u64)| {
            (1..MAX_NUMBER).contains(&number) && self.task == format!("{request}.{number}")
        };
        split_task_name(&self.task).filter(is_canonical).ok_or_else(|| {
            Error::invalid("a task's name is its request's, a dot and a number from 1, as in web.1")
        })
    }

    /// A fraction is of the agent's device of that name, whatever that is reserved to.
    fn allotment(&self, cluster: &Cluster) -> Result<Allotment> {
        check_limit("fractions", self.fractions.len(), Limits::RESOURCE_NAMES)?;
        let mut fractions = Vec::new();
        for (name, members) in &self.fractions {
            let mut members = members.iter();
            let only = members.next().filter(|(_, amount)| {
                members.next().is_none() && (1..UNIT).contains(&amount.amount())
            });
            let name = Name::new(name)?;
            let (member, &amount) = only.filter(|_| self.resources.amount(&name) == 0).ok_or_else(|| {
                Error::invalid(format_args!("a fraction is a part, between 0 and 1, of one {name}, and is all the {name} that a task has"))
            })?;
            let wanted = Resource::set(name.as_str(), [member])?;
            let mut sets = cluster[self.agent].total.iter();
            let set = sets.find(|set| set.kind.name == name && set.value.contains(&wanted.value));
            let set = set.ok_or_else(|| {
                Error::new(ErrorKind::Insufficient, format_args!("the agent has no {wanted:?}"))
            })?;
            fractions.push(Fraction { device: set.with_value(wanted.value), amount });
        }
        Ok(Allotment { resources: self.resources.clone(), fractions: fractions.into() })
    }
}

impl State<'_> {
    pub fn check_adoption(
        self,
        framework: FrameworkId,
        role: &Role,
        task: &Adoption,
    ) -> Result<()> {
        let State { placer, cluster, fairness } = self;
        let (agent, (request, number)) = (cluster.agent(task.agent)?, task.request_and_number()?);
        check_label("request name", request)?;
        placer.check_room_for(framework, request)?;
        check_limit("tasks", placer.tasks.table.len() + 1, Limits::TASKS)?;
        if placer.task_numbered(framework, request, number).is_some() {
            return Err(Error::new(ErrorKind::AlreadyExists, "it is running already"));
        }
        if task.started.is_some_and(|started| Time::default().after(started) > cluster.now()) {
            return Err(Error::invalid("it cannot have started later than the allocator's clock"));
        }
        let is_barred = |r: &&Resource| !is_for_tasks(r) || !r.kind.is_usable_by(role);
        check_duration(task.duration)?;
        task.part.iter().try_for_each(|part| Name::new(part).map(drop))?;
        let allotment = task.allotment(cluster)?;
        if let Some(barred) = allotment.occupied().iter().find(is_barred) {
            return Err(Error::invalid(format_args!(
                "a task in role {role} cannot use {barred:?}"
            )));
        }
        let on_agent = |error: Error| error.within(format_args!("agent {}", Quoted(&agent.name)));
        cluster.free(agent.position).require(&task.resources).map_err(on_agent)?;
        if !cluster.whole_room(agent.position).contains(&allotment) {
            return Err(on_agent(Error::new(
                ErrorKind::Insufficient,
                "too little of the device is free",
            )));
        }
        let request = placer.requests.named(framework, request).map(|id| &placer.requests[id]);
        let (gang, waiting) =
            (request.and_then(|r| r.open_gang), request.and_then(|r| r.waiting.as_ref()));
        let is_unlike_its_request =
            waiting.filter(|w| task.gang && w.spec.is_elastic()).is_some_and(|w| {
                fairness.tree.role(w.member) != role
                    || (w.spec.request.priority, w.spec.request.preemptible)
                        != (task.priority, task.preemptible)
            });
        let peer = gang.filter(|_| task.gang).and_then(|gang| placer.gangs[gang].tasks().next());
        let differs = |peer: &Task| {
            let is_preemptible = placer.config.preemption && task.preemptible;
            fairness.tree.role(peer.member) != role
                || peer.priority != task.priority
                || (peer.standing != Standing::Firm) != is_preemptible
        };
        match is_unlike_its_request || peer.is_some_and(|peer| differs(&placer.tasks[peer])) {
            true => {
                Err(Error::invalid("a gang's tasks must agree in role, priority and preemptible"))
            }
            false => Ok(()),
        }
    }

    /// The tasks on an agent that hold something of which it now has too little.
    pub fn tasks_over_total(self, agent: AgentId) -> Vec<TaskId> {
        let position = self.cluster[agent].position;
        let excess = self.cluster.whole_room(position).excess;
        let is_hit = |&task: &TaskId| {
            let held = self.placer.tasks[task].allotment.occupied();
            held.minus(&excess) != *held
        };
        self.placer.tasks.on(position).iter().filter(is_hit).collect()
    }
}

impl Placer {
    /// Enters a task that has passed [`State::check_adoption`].
    pub fn adopt(&mut self, member: NodeId, task: &Adoption, world: &mut World<'_>) -> TaskId {
        let (name, number) = task.request_and_number().expect("the name was checked");
        let request = self.requests.open(world.fairness.members[member].framework, name);
        let position = world.cluster[task.agent].position;
        let allotment = task.allotment(world.cluster).expect("the fractions were checked");
        // Claims count on the room that is free, and are made afresh in the next round.
        self.drop_claims_on(task.agent, world);
        world.cluster.take_from_ledger(position, &allotment);
        world.fairness.grant(member, &allotment.charged());
        let gang = task.gang.then(|| {
            let gang = self.open_gang(request, 0);
            // Only a request can say that a gang is elastic.
            if !self.requests[request]
                .waiting
                .as_ref()
                .is_some_and(|waiting| waiting.spec.is_elastic())
            {
                let core = self.gangs[gang].core.len() as u64;
                self.gangs[gang].minimum = self.gangs[gang].minimum.max(core + 1);
            }
            self.gangs[gang].minimum = self.gangs[gang].minimum.max(1);
            gang
        });
        let started = task.started.map_or(world.cluster.now(), |time| Time::default().after(time));
        let entry = Task {
            started,
            ends: started + RunTime::of(task.duration),
            part: task.part.as_deref().map(Name::known),
            priority: task.priority,
            ..Task::new(request, number, member, task.agent, allotment)
        };
        let id = self.start(entry, position, gang);
        if self.config.preemption && task.preemptible {
            self.set_standing(id, Standing::Young, world.fairness);
            self.mature(world.cluster.now(), world.fairness);
        }
        match self.requests[request]
            .waiting
            .as_ref()
            .is_some_and(|waiting| waiting.spec.is_elastic())
        {
            true => self.start_over(request, world),
            false => self.requeue(request, world),
        }
        self.replan_booking(request, world);
        id
    }
}
