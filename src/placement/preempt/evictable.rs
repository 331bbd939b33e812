//! The index of the tasks that could be evicted, and the only code that changes a task's standing.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use crate::fairness::{Fairness, Sign};
use crate::id::{FrameworkId, NodeId, TaskId};
use crate::placement::tasks::{Standing, Task};
use crate::placement::{Placer, State};
use crate::resources::{Amount, Name, Resources};
use crate::time::Time;

/// How much harm it does to evict a task, least first.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Rank {
    pub priority: i32,
    /// A gang's extras go before any other task.
    pub is_essential: bool,
    pub age: Reverse<(Time, TaskId)>,
}

impl Rank {
    pub fn of(id: TaskId, task: &Task) -> Self {
        Self {
            priority: task.priority,
            is_essential: !task.is_extra,
            age: Reverse((task.started, id)),
        }
    }

    pub fn task(self) -> TaskId {
        self.age.0.1
    }
}

/// One member's evictable tasks.
#[derive(Clone, Default, PartialEq)]
pub(super) struct Candidates {
    pub ranks: BTreeSet<Rank>,
    /// For each name: how many of the tasks hold it, and how many hold each amount.
    sizes: Vec<(Name, usize, BTreeMap<Amount, usize>)>,
}

impl Candidates {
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

    fn count(&mut self, held: &Resources, is_added: bool) {
        for run in held.items().chunk_by(|a, b| a.kind.name == b.kind.name) {
            let (name, amount) = (&run[0].kind.name, run.iter().map(|item| item.amount()).sum());
            let at = self.sizes.binary_search_by(|size| size.0.cmp(name)).unwrap_or_else(|at| {
                self.sizes.insert(at, (name.clone(), 0, BTreeMap::new()));
                at
            });
            let (_, holders, amounts) = &mut self.sizes[at];
            let count = amounts.entry(amount).or_default();
            match is_added {
                true => (*holders, *count) = (*holders + 1, *count + 1),
                false => (*holders, *count) = (*holders - 1, *count - 1),
            }
            if *count == 0 {
                amounts.remove(&amount);
            }
            if *holders == 0 {
                self.sizes.remove(at);
            }
        }
    }
}

#[derive(Clone, Default, PartialEq)]
pub(in crate::placement) struct Evictable {
    /// The preemptible tasks that are not evictable yet, by when they started.
    young: BTreeSet<(Time, TaskId)>,
    pub(super) by_member: BTreeMap<NodeId, Candidates>,
}

impl Evictable {
    /// Enters a task under its standing, or takes it out.
    pub fn count(&mut self, id: TaskId, task: &Task, is_added: bool) {
        match (task.standing, is_added) {
            (Standing::Young, true) => _ = self.young.insert((task.started, id)),
            (Standing::Young, false) => _ = self.young.remove(&(task.started, id)),
            (Standing::Evictable, _) => {
                let candidates = self.by_member.entry(task.member).or_default();
                candidates.count(&task.allotment.charged(), is_added);
                match is_added {
                    true => candidates.ranks.insert(Rank::of(id, task)),
                    false => candidates.ranks.remove(&Rank::of(id, task)),
                };
                if candidates.ranks.is_empty() {
                    self.by_member.remove(&task.member);
                }
            }
            (Standing::Firm | Standing::Leaving, _) => {}
        }
    }
}

impl State<'_> {
    #[inline]
    pub(in crate::placement) fn may_anyone_evict(self) -> bool {
        !self.placer.evictable.by_member.is_empty() || !self.placer.claims.is_settled()
    }
}

impl Placer {
    #[inline]
    pub(in crate::placement) fn set_standing(
        &mut self,
        id: TaskId,
        new: Standing,
        fairness: &mut Fairness,
    ) {
        let (task, old) = (&self.tasks[id], self.tasks[id].standing);
        if old == new {
            return;
        }
        if old.note() != new.note() {
            let notes = [(old.note(), Sign::Minus), (new.note(), Sign::Plus)];
            for (note, sign) in notes.into_iter().filter_map(|(note, sign)| Some((note?, sign))) {
                fairness.note(task.member, &task.allotment.charged(), note, sign);
            }
        }
        self.change_task(id, |task| task.standing = new);
    }

    /// Changes what a task is ranked by, and keeps the index and its gang in step.
    pub(in crate::placement) fn change_task(&mut self, id: TaskId, change: impl FnOnce(&mut Task)) {
        self.count_evictable(id, false);
        change(&mut self.tasks[id]);
        self.count_evictable(id, true);
    }

    fn count_evictable(&mut self, id: TaskId, is_added: bool) {
        let task = &self.tasks[id];
        self.evictable.count(id, task, is_added);
        if let Some(gang) = task.gang().filter(|_| task.standing == Standing::Evictable) {
            let gang = &mut self.gangs[gang];
            gang.evictable = if is_added { gang.evictable + 1 } else { gang.evictable - 1 };
            match (task.is_extra, is_added) {
                (true, _) => {}
                (false, true) => gang.held.add(&task.allotment.amounts()),
                (false, false) => gang.held.subtract(&task.allotment.amounts()),
            }
        }
    }

    /// When the next young task will have run for `min_runtime`.
    pub(in crate::placement) fn next_maturity(&self) -> Option<(Time, TaskId)> {
        let &(started, id) = self.evictable.young.first()?;
        Some((started.after(self.config.min_runtime), id))
    }

    /// Makes evictable the tasks that have run for `min_runtime`. It is never called within a round,
    /// so no round can name a task that it has placed. Returns whether there were any.
    pub fn mature(&mut self, now: Time, fairness: &mut Fairness) -> bool {
        let before = self.evictable.young.len();
        while let Some((_, id)) = self.next_maturity().filter(|next| next.0 <= now) {
            self.set_standing(id, Standing::Evictable, fairness);
        }
        self.evictable.young.len() < before
    }

    /// Gives a priority to all running tasks of a request.
    pub fn set_running_priority(&mut self, framework: FrameworkId, request: &str, priority: i32) {
        let Some(id) = self.requests.named(framework, request) else { return };
        for task in self.requests[id].tasks.iter().collect::<Vec<_>>() {
            if self.tasks.table.get(task).is_some_and(|task| task.priority != priority) {
                self.change_task(task, |task| task.priority = priority);
            }
        }
    }
}
