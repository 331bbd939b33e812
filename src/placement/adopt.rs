//! Entering tasks that already run, and finding those that a shrunken agent has hit.

use super::gangs::Gang;
use super::tasks::{Standing, Task};
use super::{Placer, State, World};
use crate::cluster::{Allotment, is_for_tasks};
use crate::error::{Error, ErrorKind, Quoted, Result, check_label, check_limit};
use crate::id::{AgentId, FrameworkId, NodeId, TaskId};
use crate::resources::{Resource, Role};
use crate::time::Time;
use crate::{Adoption, Limits};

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

    fn allotment(&self) -> Allotment {
        self.resources.clone().into()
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
        if let Some(barred) = task.resources.iter().find(is_barred) {
            return Err(Error::invalid(format_args!(
                "a task in role {role} cannot use {barred:?}"
            )));
        }
        let on_agent = |error: Error| error.within(format_args!("agent {}", Quoted(&agent.name)));
        cluster.free(agent.position).require(&task.resources).map_err(on_agent)?;
        let gang =
            placer.requests.named(framework, request).and_then(|id| placer.requests[id].open_gang);
        let peer = gang.filter(|_| task.gang).and_then(|gang| placer.gangs[gang].tasks().next());
        let differs = |peer: &Task| {
            let is_preemptible = placer.config.preemption && task.preemptible;
            fairness.tree.role(peer.member) != role
                || peer.priority != task.priority
                || (peer.standing != Standing::Firm) != is_preemptible
        };
        match peer.is_some_and(|peer| differs(&placer.tasks[peer])) {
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
        let (position, allotment) = (world.cluster[task.agent].position, task.allotment());
        // Claims count on the room that is free, and are made afresh in the next round.
        self.drop_claims_on(task.agent, world);
        world.cluster.take_from_ledger(position, &allotment);
        world.fairness.grant(member, &allotment.charged());
        let gang = task.gang.then(|| {
            let open = &mut self.requests[request].open_gang;
            let gang = *open.get_or_insert_with(|| self.gangs.insert(Gang::new(request, 0)));
            self.gangs[gang].minimum =
                self.gangs[gang].minimum.max(self.gangs[gang].len() as u64 + 1);
            gang
        });
        let entry = Task {
            started: task.started.map_or(world.cluster.now(), |time| Time::default().after(time)),
            priority: task.priority,
            ..Task::new(request, number, member, task.agent, allotment)
        };
        let id = self.start(entry, position, gang);
        if self.config.preemption && task.preemptible {
            self.set_standing(id, Standing::Young, world.fairness);
            self.mature(world.cluster.now(), world.fairness);
        }
        self.requeue(request, world);
        id
    }
}
