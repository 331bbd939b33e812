//! The index of the tasks that could be evicted now or later, and the only code that changes a task's standing.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::tasks::{Standing, Task, Tasks};
use crate::fairness::{Fairness, Sign};
use crate::id::{AgentId, NodeId, TaskId};
use crate::resources::{Amount, Name, Resources};
use crate::time::Time;

/// How much harm it does to evict a task, least first.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct VictimRank {
    /// When a young task's protection ends. Tasks that can be evicted now come first.
    pub protected_until: Option<Time>,
    pub priority: i32,
    /// A gang's extras go before any other task.
    pub is_essential: bool,
    pub age: Reverse<(Time, TaskId)>,
}

impl VictimRank {
    pub fn task(self) -> TaskId {
        self.age.0.1
    }
}

/// One member's preemptible tasks.
#[derive(Clone, Default, PartialEq)]
pub struct Candidates {
    pub ranks: BTreeSet<VictimRank>,
    /// How many of the tasks have each priority.
    priorities: BTreeMap<i32, usize>,
    /// For each name: how many of the tasks hold it, and how many hold each amount.
    sizes: Vec<(Name, usize, BTreeMap<Amount, usize>)>,
}

impl Candidates {
    pub fn lowest_priority(&self) -> i32 {
        self.priorities.keys().next().copied().unwrap_or(i32::MAX)
    }

    /// What every one of the tasks holds at least.
    pub fn smallest(&self) -> impl Iterator<Item = (&Name, Amount)> {
        let held_by_all = self.sizes.iter().filter(|size| size.1 == self.ranks.len());
        held_by_all.filter_map(|(name, _, amounts)| Some((name, *amounts.keys().next()?)))
    }

    /// The most of `name` that one of the tasks holds.
    pub fn largest(&self, name: &Name) -> Amount {
        let amounts = self.sizes.iter().find(|size| size.0 == *name);
        amounts.and_then(|size| size.2.keys().next_back().copied()).unwrap_or(0)
    }

    fn count(&mut self, held: &Resources, priority: i32, is_added: bool) {
        count_in(&mut self.priorities, priority, is_added);
        for run in held.items().chunk_by(|a, b| a.kind.name == b.kind.name) {
            let (name, amount) = (&run[0].kind.name, run.iter().map(|item| item.amount()).sum());
            let at = self.sizes.binary_search_by(|size| size.0.cmp(name)).unwrap_or_else(|at| {
                self.sizes.insert(at, (name.clone(), 0, BTreeMap::new()));
                at
            });
            let (_, holders, amounts) = &mut self.sizes[at];
            *holders = if is_added { *holders + 1 } else { *holders - 1 };
            count_in(amounts, amount, is_added);
            if *holders == 0 {
                self.sizes.remove(at);
            }
        }
    }
}

/// Adds one to a key's count, or takes one away. No key stays with a count of 0.
pub(super) fn count_in<K: Ord + Copy>(counts: &mut BTreeMap<K, usize>, key: K, is_added: bool) {
    let count = counts.entry(key).or_default();
    *count = if is_added { *count + 1 } else { *count - 1 };
    if *count == 0 {
        counts.remove(&key);
    }
}

#[derive(Clone, Default, PartialEq)]
pub(super) struct Evictable {
    min_runtime: Duration,
    /// The young tasks, by when their protection ends.
    young: BTreeSet<(Time, TaskId)>,
    by_member: BTreeMap<NodeId, Candidates>,
}

impl Evictable {
    pub fn new(min_runtime: Duration) -> Self {
        Self { min_runtime, ..Self::default() }
    }

    fn rank(&self, id: TaskId, task: &Task) -> VictimRank {
        let is_young = task.standing == Standing::Young;
        VictimRank {
            protected_until: is_young.then(|| task.started.after(self.min_runtime)),
            priority: task.priority,
            is_essential: !task.is_extra,
            age: Reverse((task.started, id)),
        }
    }

    /// Enters a preemptible task, or takes it out.
    pub fn count(&mut self, id: TaskId, task: &Task, is_added: bool) {
        let rank = self.rank(id, task);
        let candidates = self.by_member.entry(task.member).or_default();
        candidates.count(&task.allotment.charged(), task.priority, is_added);
        if is_added {
            candidates.ranks.insert(rank);
            self.young.extend(rank.protected_until.map(|until| (until, id)));
        } else {
            candidates.ranks.remove(&rank);
            self.young.remove(&(rank.protected_until.unwrap_or_default(), id));
        }
        if candidates.ranks.is_empty() {
            self.by_member.remove(&task.member);
        }
    }
}

impl Tasks {
    /// The preemptible tasks of each member that has any.
    #[inline]
    pub fn candidates(&self) -> &BTreeMap<NodeId, Candidates> {
        &self.evictable.by_member
    }

    pub fn victim_rank(&self, id: TaskId) -> VictimRank {
        self.evictable.rank(id, &self[id])
    }

    /// The agents on which some victim has yet to stop.
    pub fn agents_with_victims(&self) -> impl Iterator<Item = AgentId> {
        self.leaving.keys().copied()
    }

    #[inline]
    pub fn has_victims(&self) -> bool {
        !self.leaving.is_empty()
    }

    /// When the next young task will have run for `min_runtime`.
    pub fn next_maturity(&self) -> Option<Time> {
        self.evictable.young.first().map(|first| first.0)
    }

    #[inline]
    pub(super) fn set_standing(&mut self, id: TaskId, new: Standing, fairness: &mut Fairness) {
        let (task, old) = (&self.table[id], self.table[id].standing);
        if old == new {
            return;
        }
        for (standing, sign) in [(old, Sign::Minus), (new, Sign::Plus)] {
            if let Some(note) = standing.note() {
                fairness.note(task.member, &task.allotment.charged(), note, sign);
            }
            if standing == Standing::Leaving {
                count_in(&mut self.leaving, task.agent, sign == Sign::Plus);
            }
        }
        self.change(id, |task| task.standing = new);
    }

    /// Changes what a task is ranked by, and keeps the index and its gang in step.
    pub(super) fn change(&mut self, id: TaskId, change: impl FnOnce(&mut Task)) {
        self.count_preemptible(id, false);
        change(&mut self.table[id]);
        self.count_preemptible(id, true);
    }

    fn count_preemptible(&mut self, id: TaskId, is_added: bool) {
        let task = &self.table[id];
        if task.standing.is_preemptible() {
            self.evictable.count(id, task, is_added);
            if let Some(gang) = task.gang() {
                self.gangs[gang].count(task, is_added);
            }
        }
    }

    /// Makes evictable the tasks that have run for `min_runtime`. It is never called within a round,
    /// so no round can name a task that it has placed. Returns whether there were any.
    pub(super) fn mature(&mut self, now: Time) -> bool {
        let before = self.evictable.young.len();
        while let Some(&(_, id)) = self.evictable.young.first().filter(|first| first.0 <= now) {
            self.evictable.young.pop_first();
            let (young, task) = (self.victim_rank(id), &mut self.table[id]);
            task.standing = Standing::Evictable;
            let ranks = &mut self.evictable.by_member.entry(task.member).or_default().ranks;
            ranks.remove(&young);
            ranks.insert(VictimRank { protected_until: None, ..young });
            if let Some(gang) = task.gang() {
                self.gangs[gang].young -= 1;
            }
        }
        self.evictable.young.len() < before
    }
}
