//! The table of running tasks, by id, by agent, by member and by when they are to end.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Index;
use std::sync::OnceLock;
use std::time::Duration;

use rustc_hash::FxHashMap;

use super::agent_tasks::AgentTasks;
use super::evictable::Evictable;
use super::gangs::Gangs;
use super::reclaimable::Reclaimable;
use super::{Grade, Stop};
use crate::cluster::{Allotment, Bits, Cluster, Levels, Position};
use crate::fairness::{Fairness, Note, Sign, plain_amount};
use crate::id::{AgentId, GangId, Id, NodeId, RequestId, Slab, TaskId};
use crate::resources::{Amount, Name, Resources, Role};
use crate::time::Time;

/// Where a task stands with preemption.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Standing {
    /// It is never evicted.
    Firm,
    /// It can be evicted, now or once its protection ends.
    Preemptible,
    /// It is a victim or stops for a reason of its own, and has not been finished yet.
    Leaving,
}

impl Standing {
    /// Whether the task could be named as a victim, now or later.
    pub fn is_preemptible(self) -> bool {
        self == Self::Preemptible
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
    /// Its request has said so. It is firm all the same while preemption is off.
    pub is_preemptible: bool,
    /// It never ends, unless it is stopping.
    pub is_permanent: bool,
    pub standing: Standing,
    /// It is beyond the minimum of its gang.
    pub is_extra: bool,
    /// The default id means that it is in no gang, which saves room over an `Option`.
    pub gang: GangId,
    /// Its index in its agent's list.
    pub index: u32,
}

impl Task {
    /// What quota must know of it.
    #[inline]
    pub fn note(&self) -> Option<Note> {
        match self.standing {
            Standing::Firm => None,
            Standing::Preemptible => Some(Note::Preemptible),
            Standing::Leaving => Some(Note::Leaving { preemptible: self.is_preemptible }),
        }
    }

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
            is_preemptible: false,
            is_permanent: false,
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

    /// The gang that goes whole if this task is evicted.
    #[inline]
    pub fn whole_gang(&self) -> Option<GangId> {
        self.gang().filter(|_| !self.is_extra && self.standing != Standing::Leaving)
    }

    /// Whether it may stay for long, and cannot be evicted.
    #[inline]
    pub fn is_lasting(&self) -> bool {
        self.ends == Time::NEVER && !self.is_preemptible && !self.is_permanent
    }

    /// Tells the cluster that its end is now expected at another time.
    pub(super) fn note_gain(&self, cluster: &mut Cluster) {
        match self.is_permanent {
            true => cluster.note_lasting_change(self.agent),
            false => cluster.note_gain(cluster[self.agent].position),
        }
    }

    pub fn duration(&self) -> Option<Duration> {
        (self.ends != Time::NEVER).then(|| self.ends.elapsed() - self.started.elapsed())
    }

    #[inline]
    pub fn grade(&self) -> Grade {
        Grade { priority: self.priority, is_essential: !self.is_extra }
    }
}

/// The agents that have a task which is not permanent, and those that have a lasting one.
#[derive(Clone, Default)]
pub struct UsedAgents {
    pub busy: Bits,
    pub lasting: Bits,
}

impl UsedAgents {
    #[inline(always)]
    fn count(&mut self, task: &Task, position: Position, on_agent: &mut AgentTasks, sign: Sign) {
        let step = |count: &mut u32, agents: &mut Bits| {
            let before = std::mem::replace(count, count.wrapping_add_signed(sign as i32));
            if before == 0 || *count == 0 {
                agents.set(position, *count > 0);
            }
        };
        if !task.is_permanent {
            step(&mut on_agent.passing, &mut self.busy);
        }
        if task.is_lasting() {
            step(&mut on_agent.lasting, &mut self.lasting);
        }
    }
}

#[derive(Clone, Default)]
pub struct Tasks {
    pub(super) table: Slab<TaskId, Task>,
    pub(super) gangs: Gangs,
    pub(super) evictable: Evictable,
    /// Why each task that is stopping does, and how many such tasks each agent has.
    pub(super) stops: BTreeMap<TaskId, Stop>,
    pub(super) leaving: BTreeMap<AgentId, usize>,
    /// The slots of those agents.
    leaving_slots: Bits,
    /// How many permanent tasks each agent has that has any, and what those of each role hold.
    permanent: BTreeMap<AgentId, usize>,
    permanent_by_role: FxHashMap<Role, Resources>,
    /// When each task with a duration is to end. It moves to `overdue` once a round has listed it.
    ends: BTreeSet<(Time, TaskId)>,
    overdue: BTreeSet<(Time, TaskId)>,
    by_position: Vec<AgentTasks>,
    used: UsedAgents,
    reclaimable: Reclaimable,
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

    pub fn stops(&self) -> &BTreeMap<TaskId, Stop> {
        &self.stops
    }

    /// The agents on which some task is stopping.
    pub fn agents_with_stops(&self) -> impl Iterator<Item = AgentId> {
        self.leaving.keys().copied()
    }

    #[inline]
    pub fn has_stopping_on(&self, agent: AgentId) -> bool {
        self.leaving_slots.get(agent.slot())
    }

    #[inline]
    pub fn is_any_stopping(&self) -> bool {
        !self.leaving.is_empty()
    }

    #[inline]
    pub fn has_permanent_on(&self, agent: AgentId) -> bool {
        !self.permanent.is_empty() && self.permanent.contains_key(&agent)
    }

    /// How much of a plain `name` the permanent tasks in and beneath `role` hold.
    pub fn permanent_in(&self, role: &Role, name: &Name) -> Amount {
        let beneath = self.permanent_by_role.iter().filter(|(own, _)| own.is_within(role));
        beneath.map(|(_, held)| plain_amount(held, name)).sum()
    }

    pub(super) fn follow_move(&mut self, from: &Role, to: &Role) {
        let sums = self.permanent_by_role.drain();
        self.permanent_by_role = sums.map(|(role, sum)| (role.moved(from, to), sum)).collect();
    }

    pub(super) fn set_end(&mut self, id: TaskId, ends: Time) {
        let old = (std::mem::replace(&mut self.table[id].ends, ends), id);
        self.ends.remove(&old);
        self.overdue.remove(&old);
        self.ends.extend((ends != Time::NEVER).then_some((ends, id)));
    }

    /// Whether some task's duration is over within these times.
    pub fn does_any_end(&self, from: Time, until: Time) -> bool {
        self.ends.range((from, TaskId::default())..).next().is_some_and(|next| next.0 <= until)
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

    #[inline]
    pub fn used_agents(&self) -> &UsedAgents {
        &self.used
    }

    pub fn reclaimable(&self) -> &Reclaimable {
        &self.reclaimable
    }

    /// Changes when a task is to end, or whether it is preemptible.
    pub(super) fn change_outlook(
        &mut self,
        id: TaskId,
        position: Position,
        change: impl FnOnce(&mut Self),
    ) {
        self.used.count(&self.table[id], position, &mut self.by_position[position], Sign::Minus);
        change(self);
        self.used.count(&self.table[id], position, &mut self.by_position[position], Sign::Plus);
    }

    pub(super) fn is_use_right(&self, position: Position) -> bool {
        let has = |test: fn(&Task) -> bool| self.on(position).iter().any(|id| test(&self[id]));
        self.used.busy.get(position) == has(|task| !task.is_permanent)
            && self.used.lasting.get(position) == has(Task::is_lasting)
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
        for agents in [&mut self.used.busy, &mut self.used.lasting] {
            *agents = (0..old.len()).filter(|&new| agents.get(old[new])).collect();
        }
    }

    #[inline(always)]
    pub(super) fn insert(&mut self, mut task: Task, position: Position) -> TaskId {
        let (id, on_agent) = (self.table.next_id(), &mut self.by_position[position]);
        let index = on_agent.len();
        on_agent.push(id, task.request);
        self.used.count(&task, position, on_agent, Sign::Plus);
        self.shift_load(position, Some(index), Some(index + 1));
        *task.member.entry_in(&mut self.counts) += 1;
        task.index = index as u32;
        if task.ends != Time::NEVER {
            self.ends.insert((task.ends, id));
        }
        self.table.insert(task)
    }

    /// Changes what a task is ranked by, and keeps the index and its gang in step.
    pub(super) fn change(&mut self, id: TaskId, change: impl FnOnce(&mut Task)) {
        self.count(id, Sign::Minus);
        change(&mut self.table[id]);
        self.count(id, Sign::Plus);
    }

    pub(super) fn set_standing(&mut self, id: TaskId, standing: Standing, fairness: &mut Fairness) {
        if self[id].standing != standing {
            self.note(id, Sign::Minus, fairness);
            self.change(id, |task| task.standing = standing);
            self.note(id, Sign::Plus, fairness);
        }
    }

    /// Counts a task's standing in quota and in the sums here, or takes that back.
    #[inline]
    pub(super) fn note(&mut self, id: TaskId, sign: Sign, fairness: &mut Fairness) {
        let task = &self.table[id];
        if task.is_permanent && task.standing != Standing::Leaving {
            sign.count(&mut self.permanent, task.agent);
            let sum =
                self.permanent_by_role.entry(fairness.tree.role(task.member).clone()).or_default();
            match sign {
                Sign::Plus => sum.add(&task.allotment.amounts()),
                Sign::Minus => sum.subtract(&task.allotment.amounts()),
            }
            self.permanent_by_role.retain(|_, sum| !sum.is_empty());
        }
        let Some(note) = task.note() else { return };
        fairness.note(task.member, &task.allotment.charged(), note, sign);
        self.reclaimable.count(task.agent, &task.allotment, sign);
        if task.standing == Standing::Leaving {
            sign.count(&mut self.leaving, task.agent);
            self.leaving_slots.set(task.agent.slot(), self.leaving.contains_key(&task.agent));
        }
    }

    pub(super) fn remove(&mut self, id: TaskId, position: Position) -> Task {
        self.stops.remove(&id);
        self.evictable.spared.remove(&id);
        let (task, on_agent) = (self.table.remove(id), &mut self.by_position[position]);
        on_agent.swap_remove(task.index as usize);
        self.used.count(&task, position, on_agent, Sign::Minus);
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

    /// Prefetches what the tasks on an agent hold. This loop is so short that its waits for memory overlap.
    #[inline]
    pub fn prefetch_on(&self, position: Position) {
        self.on(position).iter().for_each(|id| self.table.prefetch(id));
        for id in self.on(position).iter() {
            let items = self[id].allotment.resources.items().as_ptr_range();
            crate::prefetch::line(items.start);
            crate::prefetch::line(items.end.wrapping_sub(1));
        }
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
