//! The table of running tasks, by id, by agent and by member.

use std::ops::{Index, IndexMut};
use std::sync::OnceLock;

use super::Placer;
use super::agent_tasks::AgentTasks;
use crate::Placement;
use crate::cluster::{Allotment, Cluster, Levels, Position};
use crate::fairness::{Fairness, Note};
use crate::id::{AgentId, FrameworkId, GangId, NodeId, RequestId, Slab, TaskId};
use crate::resources::Name;
use crate::time::Time;

/// Where a task stands with preemption.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Standing {
    /// It is never evicted.
    Firm,
    /// It is preemptible, but has not run for `min_runtime` or was placed in this round.
    Young,
    Evictable,
    /// It has been named as a victim, and has not stopped yet.
    Leaving,
}

impl Standing {
    /// What quota must know of the task.
    pub fn note(self) -> Option<Note> {
        match self {
            Self::Firm => None,
            Self::Young | Self::Evictable => Some(Note::Preemptible),
            Self::Leaving => Some(Note::Leaving),
        }
    }
}

#[derive(Clone)]
pub(super) struct Task {
    pub request: RequestId,
    pub number: u64,
    pub member: NodeId,
    pub agent: AgentId,
    pub allotment: Allotment,
    pub part: Option<Name>,
    pub started: Time,
    /// When its duration is over, which is never if it has none.
    pub ends: Time,
    pub priority: i32,
    pub standing: Standing,
    /// It is beyond the minimum of its gang.
    pub is_extra: bool,
    /// The default id means that it is in no gang, which saves room over an `Option`.
    pub gang: GangId,
    /// Its index in its agent's list.
    pub index: u32,
}

impl Task {
    /// A firm task of priority 0 that is in no gang.
    #[inline]
    pub fn new(
        request: RequestId,
        number: u64,
        member: NodeId,
        agent: AgentId,
        allotment: Allotment,
    ) -> Self {
        let (started, priority, is_extra, gang, index) = Default::default();
        let standing = Standing::Firm;
        Self {
            request,
            number,
            member,
            agent,
            allotment,
            part: None,
            started,
            ends: Time::NEVER,
            priority,
            standing,
            is_extra,
            gang,
            index,
        }
    }

    #[inline]
    pub fn gang(&self) -> Option<GangId> {
        Some(self.gang).filter(|&gang| gang != GangId::default())
    }
}

#[derive(Clone, Default)]
pub(super) struct Tasks {
    pub table: Slab<TaskId, Task>,
    by_position: Vec<AgentTasks>,
    /// The agents by their number of tasks. It is built when `spread` first needs it.
    loads: OnceLock<Levels>,
    /// The number of tasks of each member, indexed by node.
    counts: Vec<u64>,
}

impl Tasks {
    #[inline]
    pub fn on(&self, position: Position) -> &AgentTasks {
        &self.by_position[position]
    }

    pub fn count_of(&self, member: NodeId) -> u64 {
        self.counts.get(member.index()).copied().unwrap_or(0)
    }

    #[inline]
    pub fn loads(&self, cluster: &Cluster) -> &Levels {
        self.loads.get_or_init(|| {
            let mut loads = Levels::default();
            cluster.positions().for_each(|at| loads.shift(at, None, Some(self.on(at).len())));
            loads
        })
    }

    #[inline]
    fn shift_load(&mut self, position: Position, from: Option<usize>, to: Option<usize>) {
        if let Some(loads) = self.loads.get_mut() {
            loads.shift(position, from, to);
        }
    }

    pub fn add_agent(&mut self, position: Position) {
        self.by_position.resize_with(position + 1, AgentTasks::default);
        self.shift_load(position, None, Some(0));
    }

    /// Forgets an agent that has no tasks left.
    pub fn remove_agent(&mut self, position: Position) {
        self.by_position[position] = AgentTasks::default();
        self.shift_load(position, Some(0), None);
    }

    pub fn compact(&mut self, old: &[Position]) {
        self.by_position =
            old.iter().map(|&at| std::mem::take(&mut self.by_position[at])).collect();
        self.loads.take();
    }

    #[inline(always)]
    pub fn insert(&mut self, mut task: Task, position: Position) -> TaskId {
        let (id, on_agent) = (self.table.next_id(), &mut self.by_position[position]);
        let index = on_agent.len();
        on_agent.push(id, task.request);
        self.shift_load(position, Some(index), Some(index + 1));
        *task.member.entry_in(&mut self.counts) += 1;
        task.index = index as u32;
        self.table.insert(task)
    }

    pub fn remove(&mut self, id: TaskId, position: Position) -> Task {
        let (task, on_agent) = (self.table.remove(id), &mut self.by_position[position]);
        on_agent.swap_remove(task.index as usize);
        if let Some(moved) = on_agent.get(task.index as usize) {
            self.table[moved].index = task.index;
        }
        let left = on_agent.len();
        self.shift_load(position, Some(left + 1), Some(left));
        self.counts[task.member] -= 1;
        task
    }

    /// Prefetches the lists of the agents after `position`, for a round that sweeps over them.
    #[inline]
    pub fn prefetch_after(&self, position: Position) {
        const LEAD: usize = 12;
        if let Some(ahead) = self.by_position.get(position..=position + 2 * LEAD) {
            crate::prefetch::line(&ahead[2 * LEAD]);
            ahead[LEAD].prefetch();
        }
    }

    pub fn loads_agree(&self, position: Position) -> bool {
        self.loads.get().is_none_or(|loads| loads.agrees(position, self.on(position).len()))
    }
}

impl Index<TaskId> for Tasks {
    type Output = Task;

    #[inline]
    fn index(&self, id: TaskId) -> &Task {
        &self.table[id]
    }
}

impl IndexMut<TaskId> for Tasks {
    fn index_mut(&mut self, id: TaskId) -> &mut Task {
        &mut self.table[id]
    }
}

impl Placer {
    pub fn is_running(&self, id: TaskId) -> bool {
        self.tasks.table.get(id).is_some()
    }

    pub fn task_count(&self, member: NodeId) -> u64 {
        self.tasks.count_of(member)
    }

    pub fn placement(&self, id: TaskId, fairness: &Fairness) -> Placement {
        let task = &self.tasks[id];
        let request = &self.requests[task.request];
        Placement {
            task: id,
            framework: request.framework,
            role: fairness.tree.role(task.member).clone(),
            request: request.name.clone(),
            number: task.number,
            agent: task.agent,
            resources: task.allotment.resources.clone(),
            fractions: task.allotment.fractions.clone(),
            part: task.part.clone(),
        }
    }

    /// The tasks as placements, oldest first.
    pub fn placements(&self, mut tasks: Vec<TaskId>, fairness: &Fairness) -> Vec<Placement> {
        tasks.sort_by_cached_key(|&id| (self.tasks[id].started, id));
        tasks.into_iter().map(|id| self.placement(id, fairness)).collect()
    }

    /// A framework's running tasks, in no particular order.
    pub fn tasks_of(&self, id: FrameworkId) -> Vec<TaskId> {
        let listed = self.requests.of(id).into_iter().flat_map(|id| self.requests[id].tasks.iter());
        listed.filter(|&task| self.is_running(task)).collect()
    }

    #[cfg(feature = "log")]
    pub fn all_tasks(&self) -> Vec<TaskId> {
        self.tasks.table.iter().map(|(id, _)| id).collect()
    }

    pub fn tasks_on(&self, position: Position) -> impl Iterator<Item = TaskId> {
        self.tasks.on(position).iter()
    }

    /// Whose a task is, and what it runs on.
    pub fn holder(&self, id: TaskId) -> (NodeId, &Allotment) {
        (self.tasks[id].member, &self.tasks[id].allotment)
    }

    /// The running task with this number in the framework's request of this name.
    pub fn task_numbered(&self, id: FrameworkId, request: &str, number: u64) -> Option<TaskId> {
        let request = &self.requests[self.requests.named(id, request)?];
        request.tasks.numbered(number).find(|&task| self.is_running(task))
    }
}
