//! The table of running tasks, by id, by agent, by member and by when they are to end.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Index;
use std::sync::OnceLock;

use super::agent_tasks::AgentTasks;
use super::evictable::Evictable;
use super::gangs::Gang;
use crate::cluster::{Allotment, Cluster, Levels, Position};
use crate::fairness::Note;
use crate::id::{AgentId, GangId, NodeId, RequestId, Slab, TaskId};
use crate::resources::Name;
use crate::time::Time;

/// Where a task stands with preemption.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Standing {
    /// It is never evicted.
    Firm,
    /// It is preemptible, but has not run for `min_runtime` or was placed in this round.
    Young,
    Evictable,
    /// It has been named as a victim, and has not stopped yet.
    Leaving,
}

impl Standing {
    /// Whether the task could be named as a victim, now or later.
    pub fn is_preemptible(self) -> bool {
        matches!(self, Self::Young | Self::Evictable)
    }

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
pub struct Task {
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
pub struct Tasks {
    pub(super) table: Slab<TaskId, Task>,
    pub(super) gangs: Slab<GangId, Gang>,
    pub(super) evictable: Evictable,
    /// How many victims have yet to stop on each agent that has any.
    pub(super) leaving: BTreeMap<AgentId, usize>,
    /// When each task with a duration is to end. It moves to `overdue` once a round has listed it.
    ends: BTreeSet<(Time, TaskId)>,
    overdue: BTreeSet<(Time, TaskId)>,
    by_position: Vec<AgentTasks>,
    /// The agents by their number of tasks. It is built when `spread` first needs it.
    loads: OnceLock<Levels>,
    /// The number of tasks of each member, indexed by node.
    counts: Vec<u64>,
}

impl Tasks {
    pub fn table(&self) -> &Slab<TaskId, Task> {
        &self.table
    }

    #[inline]
    pub fn get(&self, id: TaskId) -> Option<&Task> {
        self.table.get(id)
    }

    /// The tasks that have a duration: first those listed as overdue, and then the others in order.
    pub fn ends(&self) -> impl Iterator<Item = (Time, TaskId)> {
        self.overdue.iter().chain(&self.ends).copied()
    }

    /// The task that is to end first, of those that have not been listed as overdue.
    pub fn next_end(&self) -> Option<(Time, TaskId)> {
        self.ends.first().copied()
    }

    #[cfg(feature = "snapshot")]
    pub fn was_listed_as_overdue(&self, id: TaskId) -> bool {
        self.overdue.contains(&(self[id].ends, id))
    }

    pub(super) fn list_as_overdue(&mut self, id: TaskId) {
        let entry = self.ends.take(&(self[id].ends, id));
        self.overdue.extend(entry);
    }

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

    pub(super) fn add_agent(&mut self, position: Position) {
        self.by_position.resize_with(position + 1, AgentTasks::default);
        self.shift_load(position, None, Some(0));
    }

    /// Forgets an agent that has no tasks left.
    pub(super) fn remove_agent(&mut self, position: Position) {
        self.by_position[position] = AgentTasks::default();
        self.shift_load(position, Some(0), None);
    }

    pub(super) fn compact(&mut self, old: &[Position]) {
        self.by_position =
            old.iter().map(|&at| std::mem::take(&mut self.by_position[at])).collect();
        self.loads.take();
    }

    #[inline(always)]
    pub(super) fn insert(&mut self, mut task: Task, position: Position) -> TaskId {
        let (id, on_agent) = (self.table.next_id(), &mut self.by_position[position]);
        let index = on_agent.len();
        on_agent.push(id, task.request);
        self.shift_load(position, Some(index), Some(index + 1));
        *task.member.entry_in(&mut self.counts) += 1;
        task.index = index as u32;
        if task.ends != Time::NEVER {
            self.ends.insert((task.ends, id));
        }
        self.table.insert(task)
    }

    pub(super) fn remove(&mut self, id: TaskId, position: Position) -> Task {
        let (task, on_agent) = (self.table.remove(id), &mut self.by_position[position]);
        on_agent.swap_remove(task.index as usize);
        if let Some(moved) = on_agent.get(task.index as usize) {
            self.table[moved].index = task.index;
        }
        let left = on_agent.len();
        self.shift_load(position, Some(left + 1), Some(left));
        self.counts[task.member] -= 1;
        if task.ends != Time::NEVER && !self.ends.remove(&(task.ends, id)) {
            self.overdue.remove(&(task.ends, id));
        }
        task
    }

    /// Prefetches the lists of the agents after `position`, for a round that sweeps over them.
    #[inline]
    pub(super) fn prefetch_after(&self, position: Position) {
        const LEAD: usize = 12;
        if let Some(ahead) = self.by_position.get(position..=position + 2 * LEAD) {
            crate::prefetch::line(&ahead[2 * LEAD]);
            ahead[LEAD].prefetch();
        }
    }

    pub(super) fn loads_agree(&self, position: Position) -> bool {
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
