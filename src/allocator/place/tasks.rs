//! Tasks starting and ending.

use crate::api::Event;
use crate::cluster::Position;
use crate::error::{Error, Result};
use crate::id::{AgentId, FrameworkId, NodeId, RequestId, TaskId};
use crate::{Allocator, Placement, Resources};

pub(in crate::allocator) struct Task {
    pub request: RequestId,
    pub number: u64,
    pub member: NodeId,
    pub agent: AgentId,
    /// Its index in the agent's list.
    pub index: u32,
    pub resources: Resources,
    /// The first task of its gang, or itself. A gang's ids are consecutive.
    pub leader: TaskId,
}

impl Allocator {
    /// Ends a task, preempted or not, and frees what it ran on.
    pub fn finish(&mut self, task: TaskId) -> Result<()> {
        if self.placer.tasks.get(task).is_none() {
            return Err(Error::not_found(format_args!("{task:?} is unknown, finished or lost")));
        }
        self.record(|this| {
            let placement = this.placement(task);
            Event::Finish { framework: this.name_of(placement.framework), task: placement.name() }
        });
        self.end_task(task);
        Ok(())
    }

    /// Sets `resources` aside on an agent for the request's next task. The books come later, so
    /// that a gang which does not fit after all is simply [dropped](Self::unseat) again.
    pub(in crate::allocator) fn seat(
        &mut self,
        id: RequestId,
        position: Position,
        resources: Resources,
    ) -> Placement {
        self.placer.room.take(&mut self.fleet, position, &resources);
        let agent = self.fleet.agents()[position];
        let (task, demand) = (self.placer.tasks.next_id(), &mut self.placer.requests[id]);
        let (number, member) = (demand.numbered + 1, demand.member);
        // Cloning is atomic, and would wait for the writes to cold memory below.
        let placement = Placement {
            task,
            framework: demand.framework,
            role: self.members.recipients[member].role.clone(),
            request: demand.name.clone(),
            number,
            agent,
            resources: resources.clone(),
        };
        if demand.tasks.is_empty() {
            // A request that fits once mostly fits again, and growing from nothing is slow.
            demand.tasks.reserve(demand.wanted().min(256) as usize);
        }
        demand.numbered = number;
        demand.running += 1;
        demand.tasks.push((number, task));
        let tasks = &mut self.agents[agent].tasks;
        let index = tasks.len();
        tasks.push(task, id);
        self.placer.room.move_load(position, Some(index), Some(index + 1));
        self.members.details[member].tasks += 1;
        self.placer.tasks.insert(Task {
            request: id,
            number,
            member,
            agent,
            index: index as u32,
            resources,
            leader: task,
        });
        placement
    }

    /// Must come between [`seat`](Self::seat) and whatever trusts a ledger without the gauges.
    pub(super) fn settle_room(&mut self) {
        self.placer.room.settle(&mut self.fleet);
    }

    /// Undoes the latest [`seat`](Self::seat).
    pub(super) fn unseat(&mut self, id: TaskId) {
        self.settle_room();
        let task = self.unlist_task(id);
        let demand = &mut self.placer.requests[task.request];
        demand.numbered -= 1;
        demand.tasks.pop();
        let position = self.agents[task.agent].position;
        self.fleet.edit_free(position, |free| {
            free.add(&task.resources);
            self.placer.room.update(position, free);
        });
    }

    fn unlist_task(&mut self, id: TaskId) -> Task {
        let task = self.placer.tasks.remove(id);
        let agent = &mut self.agents[task.agent];
        agent.tasks.swap_remove(task.index as usize);
        if let Some(moved) = agent.tasks.get(task.index as usize) {
            self.placer.tasks[moved].index = task.index;
        }
        self.placer.room.move_load(
            agent.position,
            Some(agent.tasks.len() + 1),
            Some(agent.tasks.len()),
        );
        self.placer.requests[task.request].running -= 1;
        self.members.details[task.member].tasks -= 1;
        task
    }

    pub(in crate::allocator) fn end_task(&mut self, id: TaskId) {
        let task = self.unlist_task(id);
        self.members.details[task.member].preemptible.remove(&id);
        self.placer.doomed.remove(&id);
        let demand = &mut self.placer.requests[task.request];
        if demand.tasks.len() > 2 * demand.running + 16 {
            demand.tasks.retain(|entry| self.placer.tasks.get(entry.1).is_some());
        }
        self.tidy_request(task.request);
        self.free_up(task.member, task.agent, &task.resources);
    }

    pub(in crate::allocator) fn placement(&self, id: TaskId) -> Placement {
        let task = &self.placer.tasks[id];
        let recipient = &self.members.recipients[task.member];
        Placement {
            task: id,
            framework: recipient.framework,
            role: recipient.role.clone(),
            request: self.placer.requests[task.request].name.clone(),
            number: task.number,
            agent: task.agent,
            resources: task.resources.clone(),
        }
    }

    /// A framework's running tasks, in no particular order.
    pub(in crate::allocator) fn tasks_of(&self, id: FrameworkId) -> impl Iterator<Item = TaskId> {
        let requests = self.frameworks[id].requests.values();
        let listed = requests.flat_map(|&request| &self.placer.requests[request].tasks);
        listed.map(|entry| entry.1).filter(|&task| self.placer.tasks.get(task).is_some())
    }

    /// The running task with a name such as `web.1`.
    #[cfg(feature = "log")]
    pub(crate) fn task_named(&self, id: FrameworkId, name: &str) -> Option<TaskId> {
        let (request, number) = name.rsplit_once('.')?;
        let tasks = &self.placer.requests[*self.frameworks[id].requests.get(request)?].tasks;
        let task =
            tasks[tasks.binary_search_by_key(&number.parse().ok()?, |entry| entry.0).ok()?].1;
        self.placer.tasks.get(task).map(|_| task)
    }
}
